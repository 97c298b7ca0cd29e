"""The declaration and the collapsed target of trial models equal their dense Gaussian twins."""

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import linalg, special, stats

import bayesgs as gs
from bayesgs.fast_chains import FastChains
from bayesgs.planning import Plan
from bayesgs.samplers.hamiltonian import evaluate
from bayesgs.samplers.joint import ResidualStep, TraitStep
from bayesgs.samplers.kronecker import KroneckerStep
from proofs import trial_cases
from proofs.oracles import UNCOMPILED
from proofs.trial_cases import BOUNDED, BY_ENV, ENV, FACTOR, TRAIT, Case, G, power, trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")

TOLERANCE = 1e-4  # tables are rotated in float32, and the log densities are around 30


def path_of(case):
    steps = Plan(case.model._assembly)._steps()
    tables = [step for step in steps if isinstance(step, KroneckerStep)]
    by_trait = [step for step in steps if isinstance(step, TraitStep)]
    found = {
        "no-table": not tables,
        "two-tables": len(tables) == 2,
        "held": any(table.noise_column is not None for table in tables),
        "unheld": any(table.noise_column is None for table in tables),
        "joined": any(table.independent for table in tables),
        "traded": any(m.trades for table in tables for m in [*table.related, *table.independent]),
        "rescaled": any(table.rescales for table in tables),
        "crowded": any(table.plots.crowded.any() for table in tables),
        "uneven": any(np.ptp(table.layout.row_weights) for table in tables),
        "row-shifts": any(len(table.shifts.rows) > 1 for table in tables),
        "fixed-apart": any(not all(table.shifts.exhaustive) for table in tables),
        "plain": any(part.effects for part in case.model._assembly.parts),
        "split": any(step.part for step in by_trait),
        "residual-step": any(isinstance(step, ResidualStep) for step in steps),
    }
    return {name for name, taken in found.items() if taken}


@pytest.mark.parametrize("name", trial_cases.NAMES)
def test_cases_take_the_paths_that_they_are_there_for(name):
    case = trial_cases.build(name)
    assert set(case.path.split()) <= path_of(case)


def settings_of(case, count):
    rng = np.random.default_rng(1)
    return {
        name: prior.ppf(rng.uniform(0.1, 0.9, (count, np.size(prior.median()))))
        ** (1 / power(name))
        for name, prior in case.priors.items()
    }


def log_prior(case, setting):
    """Return the density of each variance, not of its SD, and of each share."""
    return sum(case.priors[k].logpdf(x ** power(k)).sum(axis=1) for k, x in setting.items())


def assert_declares_the_dense_model(case):
    declared, rng = remove_value_transforms(case.model.to_pymc()), np.random.default_rng(2)
    setting, start = settings_of(case, 1), {}
    for rv in declared.free_RVs:
        shape = [len(declared.coords[dim]) for dim in declared.named_vars_to_dims.get(rv.name, ())]
        start[rv.name] = rng.normal(size=shape)
        if rv.name in setting:
            start[rv.name] = setting[rv.name].reshape(shape)
        elif rv.name.endswith("_included"):
            stem = rv.name.removesuffix("_included")
            start[rv.name] = (setting[f"{stem}_uniforms"] < setting[f"{stem}_pi"])[0].astype(int)
    values = [each for each in declared.deterministics if each.name.endswith("_value")]
    options = {"inputs": declared.value_vars, "mode": UNCOMPILED, "on_unused_input": "ignore"}
    values_at = declared.compile_fn(declared.replace_rvs_by_values(values), **options)
    rows = case.rows.reset_index(drop=True)
    recorded, pieces = rows.y.notna().to_numpy(), {piece.name: piece for piece in case.pieces}
    owners = [pieces[v.name.removesuffix("_value").removesuffix("_unrelated")] for v in values]
    places = [
        piece.places(rows, declared.named_vars_to_dims[value.name], declared.coords)
        for piece, value in zip(owners, values, strict=True)
    ]

    def by_row(point):
        return [x[at] * has for x, (at, has) in zip(values_at(point), places, strict=True)]

    # Each term's values are linear in its own z, so unit vectors give a root of their covariance.
    normals = {name: x for name, x in start.items() if name.endswith("_z")}
    roots = np.array(
        [
            by_row(
                start
                | {k: 1.0 * (np.arange(z.size) == j).reshape(z.shape) for k, z in normals.items()}
            )
            for j in range(max(z.size for z in normals.values()))
        ]
    )
    sds = np.sqrt(case.sizes.within[rows.trait].to_numpy())
    for piece in case.pieces:
        root = (
            np.concatenate([roots[:, k] for k, owner in enumerate(owners) if owner is piece]) / sds
        )
        wanted = piece.covariance(setting, rows)[0] / np.outer(sds, sds)
        np.testing.assert_allclose(root.T @ root, wanted, atol=1e-5, err_msg=piece.name)

    mean = case.design(case.records) @ case.coefficients(start) + sum(by_row(start))[recorded]
    noise = stats.Covariance.from_cholesky(
        np.linalg.cholesky(case.residual.covariance(setting, case.records)[0])
    )
    scalars = {name: x for name, x in setting.items() if name in start}
    to_sds = sum(np.log(2 * x).sum() for name, x in scalars.items() if power(name) == 2)
    densities = [
        declared.logp(declared.observed_RVs),
        declared.logp([declared[k] for k in scalars]),
    ]
    likelihood, prior = declared.compile_fn(densities, **options)(start)
    assert likelihood == pytest.approx(stats.multivariate_normal(mean, noise).logpdf(case.y), 1e-7)
    assert prior == pytest.approx(log_prior(case, scalars)[0] + to_sds, abs=1e-5)


@pytest.mark.parametrize("name", trial_cases.NAMES)
def test_the_declaration_is_the_dense_model(name):
    assert_declares_the_dense_model(trial_cases.build(name))


@pytest.mark.parametrize(
    "structure",
    [ENV, gs.Unstructured("env", 2.5), FACTOR, gs.FactorAnalytic("env", 3)],
    ids=repr,
)
def test_partial_correlations_give_the_stated_prior(structure):
    """That is LKJ on the correlations, or else uniform on the loadings."""
    recorded = pd.Index([*"abcde"])
    factor = structure.factor(recorded, print)
    shapes, is_lkj = structure.beta_shapes(factor.free), isinstance(structure, gs.Unstructured)

    def image(shares):
        root = factor.root(2 * shares - 1)
        return (root @ root.mT if is_lkj else root)[..., factor.free]

    ratios, nudges = [], 1e-6 * np.eye(len(shapes))
    for shares in np.random.default_rng(3).uniform(0.1, 0.9, (5, len(shapes))):
        root, matrix = (
            factor.root(2 * shares - 1),
            trial_cases.correlation(structure, 5, shares[None]),
        )
        np.testing.assert_allclose(root @ root.T, matrix[0], atol=1e-12)
        jacobian = np.linalg.slogdet((image(shares + nudges) - image(shares - nudges)) / 2e-6)[1]
        stated = (structure.eta - 1) * np.linalg.slogdet(matrix[0])[1] if is_lkj else 0
        ratios.append(stats.beta.logpdf(shares, shapes, shapes).sum() - jacobian - stated)
    assert np.ptp(ratios) < 1e-6


def setting_at(case, slots, thetas):
    """Return the setting for each row of θ, and the log Jacobian of `log_prior`'s variables."""
    parameters, setting, jacobian = case.model._assembly.parameters, {}, 0
    for parameter in (each for each in parameters if each.variable in case.priors):
        variance = parameter.from_theta(thetas[:, [slots[parameter.name]]])
        setting[parameter.variable] = variance ** (1 / power(parameter.variable))
        jacobian += np.log(variance[:, 0])
    for name in (name for name in case.priors if name.endswith("_partial")):
        setting[name] = special.expit(thetas[:, slots[name]])
        jacobian += np.log(setting[name] * (1 - setting[name])).sum(axis=1)
    return setting, jacobian


def assert_target_is_the_dense_density(case):
    """With nothing to impute, the first step sees the records less the previous fixed effects."""
    chains = FastChains(case.model._assembly, 2, seed=4, cores=1)
    pair = chains.pairs[0]
    pair.advance(12, tuning=True)
    moves, fixed = pair.turns[0].moves[0], chains.batch(pair, 0, 12, pair.rng).values["(fixed)"][-2]
    assert_density(case, chains, moves, case.y - case.design(case.records) @ fixed, case.everything)


def assert_density(case, chains, moves, left, pieces):
    theta = chains.pairs[0].state.theta[0]

    def dense(thetas):
        setting, jacobian = setting_at(case, chains.slots, thetas)
        roots = np.linalg.cholesky(sum(piece.covariance(setting, case.records) for piece in pieces))
        white = np.array([linalg.solve_triangular(root, left, lower=True) for root in roots])
        likelihood = -np.sum(np.log(np.einsum("sii->si", roots)) + white**2 / 2, axis=1)
        return likelihood + log_prior(case, setting) + jacobian

    thetas, gradient = np.tile(theta, (12, 1)), np.empty(len(theta))
    thetas[:, moves.slots] = chains.pairs[0].state.trace[:, 6:12].reshape(12, -1)[:, moves.slots]
    wanted, found = dense(thetas), [evaluate(moves.target, each, gradient) for each in thetas]
    assert np.ptp(wanted) > 1
    assert np.diff(found) == pytest.approx(np.diff(wanted), rel=TOLERANCE, abs=TOLERANCE)
    nudges = 1e-5 * np.eye(len(theta))[moves.slots]
    slopes = (dense(thetas[-1] + nudges) - dense(thetas[-1] - nudges)) / 2e-5
    assert gradient[moves.slots] == pytest.approx(slopes, abs=2e-3)  # priors are tabulated


def _complete(plots, traits, *terms, by=None, **options):
    data = trial(" ".join(str(count) * 7 + "0" for count in plots), traits)
    return lambda: Case(data, terms, gs.Residual(by=by), **options)


def _proportional():
    """A check with three times the plots, and a trait that one environment lacks."""
    data = trial("31211110 62422220 31211110", 2, absent="c")
    return Case(data, [gs.GBLUP(G, by=[BY_ENV, TRAIT])], gs.Residual(by=[BY_ENV, TRAIT]))


COMPLETE = {
    "singular": _complete([1, 1, 1], 1, gs.GBLUP(trial_cases.SINGULAR, by=ENV), by=FACTOR),
    "uncentred": _complete(
        [2, 2, 2],
        1,
        gs.GBLUP(trial_cases.UNCENTRED, variance=BOUNDED),
        gs.GBLUP(trial_cases.UNCENTRED, by=trial_cases.CLIMATE),
        gs.Random("line", by=gs.FactorAnalytic("env", 2)),
        by=BY_ENV,
    ),
    "product": _complete([1, 1, 1], 2, gs.GBLUP(G, by=[FACTOR, TRAIT]), by=[ENV, TRAIT]),
    "pooled": _complete(
        [2, 1, 3],
        2,
        gs.GBLUP(G, by=trial_cases.ALIKE),
        gs.GBLUP(G, by=["env", "trait"], sd=0.5),
        by="trait",
        priors="bglr",
    ),
    "independent": _complete([2, 2], 2, gs.Random("line"), gs.Random("line", by="env"), by=TRAIT),
    "proportional": _proportional,
}


@pytest.mark.parametrize("name", COMPLETE)
def test_the_collapsed_target_and_its_gradient(name):
    assert_target_is_the_dense_density(COMPLETE[name]())


def test_the_residual_steps_target_and_its_gradient():
    data = trial(trial_cases.GAPPY, 2, weighted=True, gaps=True)
    case = Case(data, [], gs.Residual(by=[ENV, TRAIT]), fixed="env + age")
    chains = FastChains(case.model._assembly, 2, seed=4, cores=1)
    pair = chains.pairs[0]
    pair.advance(12, tuning=True)
    fixed = chains.batch(pair, 0, 12, pair.rng).values["(fixed)"][-1]
    left = case.y - case.design(case.records) @ fixed
    assert_density(case, chains, pair.turns[-1].moves[0], left, [case.residual])


def test_a_real_kinship(shared):
    kinship = gs.read_kinship(shared / "data/wheat_ibcf/kinship.csv.gz").iloc[:25, :25]
    assert (kinship < 0).mean(axis=None) > 0.2
    data = trial(" ".join(["1" * 23 + "00"] * 3), lines=kinship.index)
    terms = [gs.GBLUP(kinship), gs.GBLUP(kinship, by=ENV, sd=trial_cases.HALF_NORMAL)]
    case = Case(data, terms, gs.Residual(by=ENV))
    assert_declares_the_dense_model(case)
    assert_target_is_the_dense_density(case)
