"""Differences in each update's target equal differences in the PyMC model's log density."""

import numpy as np
import pytest
from numba import njit
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

from bayesgs.fast_chains import FastChains
from bayesgs.samplers import marker_scalars, variances
from bayesgs.samplers.hyperprior import log_prior
from proofs import cases, oracles
from simulated import METHODS

TOLERANCE = 2e-5  # tables hold 1e-6 per prior, and some sums have float32 terms


@njit
def marker_target(*arguments):
    return marker_scalars.log_density(*arguments)


@njit
def gaussian_target(x, move, spectrum, state, moved):
    sums = variances.sums_at(spectrum, state.theta[0, spectrum.slot] - state.theta[0, 0])
    return variances.log_density(x, move, spectrum, sums, state, 0, moved)


@njit
def hyperprior(state, theta):
    return log_prior(state.prior, theta, state.ties[0])


class Declaration:
    """The PyMC model's log density, in the samplers' coordinates θ."""

    def __init__(self, name):
        self.case = cases.build(name)
        self.assembly = self.case.model._assembly
        self.pair = FastChains(self.assembly, 2, seed=4, cores=1).pairs[0]
        self.pair.advance(10, tuning=True)
        self.theta = self.pair.state.theta[0]
        self.model = remove_value_transforms(self.case.model.to_pymc())
        self.free = [p for p in self.assembly.parameters if not p.is_fixed]
        self.options = {"mode": oracles.UNCOMPILED, "on_unused_input": "ignore"}
        self.start = {
            rv.name: np.ones(rv.shape.eval(mode=oracles.UNCOMPILED), rv.dtype)
            for rv in self.model.free_RVs
        }

    def scalars(self, theta):
        return {
            p.name: p.from_theta(x) for p, x in zip(self.assembly.parameters, theta, strict=True)
        }

    def point(self, theta):
        """Return the PyMC point, and the log Jacobian of its scalars with respect to θ."""
        point, jacobian = dict(self.start), 0.0
        for parameter in self.free:
            value = parameter.variable_draws(self.scalars(theta))[parameter.variable]
            point[parameter.variable] = np.array(value)
            above = value - parameter.floor
            jacobian += np.log(above * (1 - value) if parameter.on == "share" else above)
        return point, jacobian

    def log_prior(self, theta):
        point, jacobian = self.point(theta)
        variables = [self.model[parameter.variable] for parameter in self.free]
        return self.model.compile_logp(variables, **self.options)(point) + jacobian


@pytest.mark.parametrize("name", [name for name in cases.NAMES if "unrelated" not in name])
def test_hyperprior(name):
    declared = Declaration(name)
    thetas = declared.pair.state.trace[:, 9].copy()
    ours = [hyperprior(declared.pair.state, theta) for theta in thetas]
    theirs = [declared.log_prior(theta) for theta in thetas]
    assert np.diff(ours) == pytest.approx(np.diff(theirs), abs=TOLERANCE)


@pytest.mark.parametrize("method", METHODS)
def test_the_bglr_preset_is_the_published_table(method):
    """The table's priors are on each method's own parameter, here taken on the log scale."""
    declared = Declaration(f"{method}-bglr")
    name, (incidence, basis) = next(iter(declared.case.parts.items()))
    grown, variance = basis[incidence.any(axis=0)], declared.case.data.y.var()
    spread = grown.var(axis=0).sum()
    scale = 7 * variance * 0.5 / spread / (0.5 if method in ("BayesB", "BayesC") else 1)

    def published(theta):
        scalars = declared.scalars(theta)
        pi, residual = scalars.get(f"{name}_pi"), scalars["residual_variance"]
        v = scalars[f"{name}_variance"] / spread / (pi or 1)
        x, prior = {
            "GBLUP": (
                v,
                stats.invgamma(2.5, scale=7 * variance * 0.5 / np.sum(grown**2, 1).mean() / 2),
            ),
            "BayesA": (3 * v, stats.gamma(1.1, scale=scale / 0.1)),
            "BLASSO": (2 * residual / v, stats.gamma(1.1, scale=2 * 0.5 * spread / 0.5 / 0.1)),
        }.get(method.replace("BayesB", "BayesA"), (v, stats.invgamma(2.5, scale=scale / 2)))
        density = prior.logpdf(x) + stats.invgamma.logpdf(residual, 2.5, scale=7 * variance / 4)
        density += np.log(x * residual)
        return density + (stats.beta.logpdf(pi, 5, 5) + np.log(pi * (1 - pi)) if pi else 0)

    thetas = declared.pair.state.trace[:, 9]
    expected = np.diff([published(theta) for theta in thetas])
    assert np.diff([declared.log_prior(theta) for theta in thetas]) == pytest.approx(
        expected, abs=1e-4
    )


MARKER_CASES = [
    name
    for name in cases.NAMES
    if name.startswith(("Bayes", "BLASSO")) and not name.endswith(("unrelated", "dense"))
]


@pytest.mark.parametrize("name", MARKER_CASES)
def test_marker_moves(name):
    declared = Declaration(name)
    case, state, update = declared.case, declared.pair.state, declared.pair.updates[0]
    (term, (incidence, basis)), unit = (
        next(iter(case.parts.items())),
        declared.assembly.parts[0].unit,
    )
    rng, markers = np.random.default_rng(0), basis.shape[1]
    has_spike, has_scales = f"{term}_included" in declared.start, f"{term}_scale" in declared.start
    included = np.arange(markers) % 3 != 1 if has_spike else np.full(markers, True)
    scales = rng.uniform(0.3, 2, markers) if has_scales else np.ones(markers)
    effects, spare = rng.normal(0, 0.3, markers) * included, rng.normal(size=markers)
    spread = basis[incidence.any(axis=0)].var(axis=0).sum()
    joint = declared.model.compile_logp(**declared.options)

    root = np.sqrt(case.data.weight.to_numpy())
    fixed, y = case.fixed * root[:, None], case.data.y.to_numpy() * root
    solver = np.linalg.pinv(fixed)

    def pymc_target(theta, effects, holds_z):
        (point, jacobian), scalars = declared.point(theta), declared.scalars(theta)
        sd = np.sqrt(scalars[f"{term}_variance"] / scalars.get(f"{term}_pi", 1) / spread * scales)
        best = solver @ (y - root * (incidence @ basis @ effects))
        point |= {"intercept": np.array(best[0]), "fixed_effect": best[1:]}
        point[f"{term}_z"] = np.where(included, effects / sd, spare)
        extras = {f"{term}_included": included.astype(int), f"{term}_scale": scales}
        point |= {key: value for key, value in extras.items() if key in point}
        fixed_integrated = 3 / 2 * np.log(scalars["residual_variance"])
        from_z_to_effects = 0 if holds_z else -np.log(sd[included]).sum()
        return joint(point) + jacobian + fixed_integrated + from_z_to_effects

    left, values = (
        (x - fixed @ solver @ x) / unit for x in (y, root * (incidence @ basis @ effects))
    )
    squares = np.sum(effects**2 / scales) / unit**2
    summary = marker_scalars.Summary(
        int(included.sum()), squares, left @ left, left @ values, values @ values
    )
    slots, free = update._given[0].slots, {parameter.name for parameter in declared.free}
    moves = {
        marker_scalars.VARIANCE: f"{term}_variance",
        marker_scalars.SHARE: f"{term}_pi",
        marker_scalars.RESCALE: f"{term}_variance",
        marker_scalars.NOISE: "residual_variance",
    }
    for move in (move for move, moved in moves.items() if moved in free):
        ours, theirs = [], []
        for step in (-0.02, 0.0, 0.02):
            moved, rescales = np.empty_like(declared.theta), move == marker_scalars.RESCALE
            ours.append(marker_target(step, move, slots, summary, state, 0, moved))
            theirs.append(pymc_target(moved, effects * np.exp(step * rescales), rescales))
        assert np.diff(ours) == pytest.approx(np.diff(theirs), abs=TOLERANCE)
        assert np.ptp(theirs) > 10 * TOLERANCE


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in cases.NAMES
        if name.startswith(("GBLUP", "BRR", "Random-cov")) and not name.endswith("unrelated")
    ],
)
def test_gaussian_moves(name):
    declared = Declaration(name)
    case, update = declared.case, declared.pair.updates[0]
    (term, (incidence, _)), data = next(iter(case.parts.items())), update._given[0]
    value = declared.model.replace_rvs_by_values([declared.model[f"{term}_value"]])[0]
    value_of = declared.model.compile_fn(
        value, inputs=declared.model.value_vars, **declared.options
    )

    def dense_marginal(theta):
        """The declared values are linear in z, so unit vectors give a root of their covariance."""
        point = declared.point(theta)[0]
        units = np.eye(len(point[f"{term}_z"]))
        root = np.column_stack([value_of(point | {f"{term}_z": z}) for z in units])
        dense = cases.Case(case.model, case.data, {term: (incidence, root)})
        residual = np.atleast_1d(declared.scalars(theta)["residual_variance"])
        likelihood = oracles.integrate_gaussians(dense, {term: np.ones((1, len(units)))}, residual)
        return likelihood[0][0] + declared.log_prior(theta)

    leftover = (
        declared.assembly.parts[0].context.regression.leftover / declared.assembly.parts[0].unit
    )
    squares = update._work.squares[0]
    rest = leftover**2 @ case.data.weight - squares.sum()
    spectrum = variances.Spectrum(data.eigenvalues, squares, rest, len(leftover) - 3.0, 1)
    moves = [variances.RATIO, variances.SCALE, variances.TERM_ONLY, variances.RESIDUAL_ONLY]
    if len(declared.free) == 1:
        moves = [moves[2] if declared.free[0].name.startswith(term) else moves[3]]
    for move in moves:
        ours, theirs = [], []
        for step in (-0.02, 0.0, 0.02):
            moved = np.empty(2)
            ours.append(gaussian_target(step, move, spectrum, declared.pair.state, moved))
            theirs.append(dense_marginal(moved))
        assert np.diff(ours) == pytest.approx(np.diff(theirs), abs=TOLERANCE)
        assert np.ptp(theirs) > 10 * TOLERANCE
