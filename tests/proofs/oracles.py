"""Slow, obvious posteriors, and the comparison of draws with them within Monte Carlo error."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph

UNCOMPILED = Mode(linker="py", optimizer=None)
Z_LIMIT = 4.5
"""A right sampler exceeds this in about 1 of 150,000 comparisons; the suite makes about 2,800."""


def integrate_gaussians(case, sds, residual_variance):
    """Integrate out the fixed effects and the normal x, for many settings of their SDs at once.

    Return the log likelihood of each setting, and the conditional mean and variance of each term's
    values, of its x, and of the fixed effects.
    """
    y, fixed = case.data.y.to_numpy(), case.fixed
    covariance = residual_variance[:, None, None] * np.diag(1 / case.data.weight.to_numpy())
    designs = {name: incidence @ basis for name, (incidence, basis) in case.parts.items()}
    for name, design in designs.items():
        covariance = covariance + (design * sds[name][:, None] ** 2) @ design.T
    precision = np.linalg.inv(covariance)
    fixed_covariance = np.linalg.inv(fixed.T @ precision @ fixed)
    estimator = fixed_covariance @ fixed.T @ precision
    projector = precision - precision @ fixed @ estimator
    log_likelihood = np.linalg.slogdet(fixed_covariance)[1] - np.linalg.slogdet(covariance)[1]
    log_likelihood = (log_likelihood - projector @ y @ y) / 2

    conditionals = {"fixed": (estimator @ y, np.diagonal(fixed_covariance, axis1=1, axis2=2))}
    for name, (_, basis) in case.parts.items():
        ends = basis[[0, -1]]  # for genomic terms, a phenotyped line and an unphenotyped one
        for part, readers in (("value", ends), ("x", np.eye(basis.shape[1])[:2])):
            weighted = readers * sds[name][:, None] ** 2
            with_records = weighted @ designs[name].T
            explained = np.sum(with_records @ projector * with_records, axis=2)
            mean = (with_records @ (projector @ y)[..., None])[..., 0]
            conditionals[f"{name}_{part}"] = mean, np.sum(weighted * readers, axis=2) - explained
    return log_likelihood, conditionals


def prior_settings(case, count, seed):
    """Draw scalars, indicators and local scales from the PyMC declaration, with each z at 1."""
    declared = case.model.to_pymc()
    ones = {
        rv: np.ones(rv.shape.eval(mode=UNCOMPILED))
        for rv in declared.free_RVs
        if rv.name.endswith("_z")
    }
    declared = pm.do(declared, ones)
    wanted = [
        rv
        for rv in declared.unobserved_RVs
        if rv.name.endswith(("_variance", "_pi", "_df", "_coefficient", "_effect", "_included"))
    ]
    wanted = [rv for rv in wanted if rv.name != "fixed_effect"]
    drawn = draw_many(declared, wanted, count, seed)
    sds = {}
    for name, (_, basis) in case.parts.items():
        if f"{name}_effect" in drawn:
            sds[name] = drawn[f"{name}_effect"]
            continue
        variance = drawn.get(
            f"{name}_coefficient", drawn.get(name.replace("unrelated", "variance"))
        )
        sds[name] = np.sqrt(variance)[:, None] * np.ones(basis.shape[1])
    return drawn, sds


def draw_many(declared, variables, count, seed):
    """Draw from the prior in one vectorised call: PyMC's own loop is too slow uncompiled."""
    batched = {}
    for rv in declared.free_RVs:
        if rv.name.endswith("_included"):
            pi = vectorize_graph(rv.owner.op.dist_params(rv.owner)[0].squeeze(), batched)
            shape = (count, int(rv.shape[0].eval(mode=UNCOMPILED)))
            batched[rv] = pm.Bernoulli.dist(pt.broadcast_to(pi, (count,))[:, None], shape=shape)
        elif rv.name.endswith("_scale") and rv.name.replace("scale", "df") in declared:
            df = batched[declared[rv.name.replace("scale", "df")]][:, None]
            shape = (count, int(rv.shape[0].eval(mode=UNCOMPILED)))
            batched[rv] = pm.InverseGamma.dist(df / 2, df / 2 - 1, shape=shape)
        else:
            batched[rv] = change_dist_size(rv, (count,), expand=True)
    outputs = vectorize_graph(variables, batched)
    values = pm.draw(outputs, random_seed=seed, mode=UNCOMPILED)
    return {
        variable.name: value
        if value.ndim > variable.ndim
        else np.broadcast_to(value, (count, *value.shape))
        for variable, value in zip(variables, values, strict=True)
    }


def posterior_moments(case, drawn, sds, log_weights=0.0, exact=False):
    """Return {quantity: [(moment, standard error), ...]}: its mean, and its spread about that.

    The settings are weighted by their likelihood: quadrature if they are `exact` nodes with
    `log_weights`, and importance sampling if they are draws from the prior.
    """
    residual = drawn["residual_variance"]
    pieces = [
        integrate_gaussians(
            case, {name: sd[i : i + 2000] for name, sd in sds.items()}, residual[i : i + 2000]
        )
        for i in range(0, len(residual), 2000)
    ]
    log_weights = log_weights + np.concatenate([log_likelihood for log_likelihood, _ in pieces])
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    assert exact or 1 / (weights @ weights) > 1000, "too few prior draws matter to be an oracle"

    quantities = {}
    for name in pieces[0][1]:
        mean, variance = (np.concatenate([piece[name][k] for _, piece in pieces]) for k in (0, 1))
        quantities |= {(name, j): (mean[:, j], variance[:, j]) for j in range(mean.shape[1])}
    for name, values in drawn.items():
        if name.endswith(("_variance", "_pi", "_df")) and np.ptp(values) > 0:
            quantities[name, None] = np.log(values), 0.0
        elif name.endswith("_included"):
            quantities |= {(name, j): (values[:, j], 0.0) for j in (0, 1)}

    def expectation(values):
        mean = weights @ values
        return mean, 0.0 if exact else np.linalg.norm(weights * (values - mean))

    moments = {}
    for key, (mean, variance) in quantities.items():
        first = expectation(mean)
        moments[key] = [first, expectation(variance + (mean - first[0]) ** 2)]
    return moments


def draws_of(fit, key):
    """Return the chain × draw array of one of the oracle's quantities, or None."""
    posterior, (name, j) = fit.idata["posterior"], key
    if j is None:
        return np.log(posterior[name].values)
    if name == "fixed":
        return (
            posterior["intercept"].values
            if j == 0
            else posterior["fixed_effect"].values[..., j - 1]
        )
    if name.endswith("_value"):  # unrelated lines come after the genotyped ones
        extra = posterior.get(name.replace("_value", "_unrelated_value"))
        return posterior[name].values[..., -j * (1 + (0 if extra is None else extra.shape[-1]))]
    name = name.removesuffix("_x") + "_effect" if name.endswith("_x") else name
    return posterior[name].values[..., j] if name in posterior else None


def estimate(draws):
    draws = np.asarray(draws, float)
    return draws.mean(), float(array_stats.mcse(draws)) if np.ptp(draws) else 1 / draws.size


def z_scores(fit, moments):
    scores = {}
    for key, expected in moments.items():
        if (draws := draws_of(fit, key)) is None:
            continue
        measured = [estimate(draws), estimate((draws - expected[0][0]) ** 2)]
        for kind, (found, error), (wanted, own_error) in zip(
            ("mean", "spread"), measured, expected, strict=True
        ):
            scores[(*key, kind)] = (found - wanted) / np.hypot(error, own_error)
    return scores


def assert_agrees(fit, moments):
    scores = z_scores(fit, moments)
    assert len(scores) >= 8
    wrong = {key: round(z, 1) for key, z in scores.items() if not abs(z) < Z_LIMIT}
    assert not wrong, f"further than Monte Carlo error allows: {wrong}"
