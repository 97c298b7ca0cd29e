"""The restricted likelihood of one Gaussian term, in the basis that makes the data independent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from bayesgs.samplers.compiled import Array
from bayesgs.samplers.regression import Incidence, Regression

LOG_RATIO_REACH = 16.0
"""How far from 1 the ratio of the term's variance to the residual's is sought, as a log."""


class Maximum(NamedTuple):
    """`ratio` is the variance of a component over the residual's."""

    log_likelihood: float
    ratio: float
    residual_variance: float


def level_scores(regression: Regression, incidence: Incidence) -> Array:
    """Return ZᵀW times what the fixed effects leave of the response."""
    scores = incidence.weighted_loading * regression.leftover
    return np.bincount(incidence.level, scores, len(incidence.information))


def profile(log_determinant: Array | float, squares: Array | float, degrees: float) -> Array:
    """Return the log likelihood at the best residual variance, which is squares/degrees."""
    return -(log_determinant + degrees * (1 + np.log(2 * np.pi * squares / degrees))) / 2


def refine(height: Callable[[float], float], lower: float, upper: float) -> float:
    """Return where a function peaks between two bounds."""
    options = {"bounds": (lower, upper), "method": "bounded", "options": {"xatol": 1e-4}}
    return float(optimize.minimize_scalar(lambda x: -height(x), **options).x)


def maximise(eigenvalues: Array, scores: Array, regression: Regression) -> Maximum:
    """Maximise over both variances, given each component's information and score."""
    informed = eigenvalues > 0
    d, degrees = eigenvalues[informed], regression.degrees_of_freedom
    squares, total = scores[informed] ** 2 / d, regression.leftover**2 @ regression.weights
    rest = max(total - squares.sum(), 1e-14 * total)
    unit = degrees / max(d.sum(), 1e-300)

    def sums(log_ratio: Array | float) -> tuple[Array, Array]:
        inflation = 1 + np.multiply.outer(unit * np.exp(log_ratio), d)
        return np.log(inflation).sum(axis=-1), rest + (1 / inflation) @ squares

    grid = np.arange(-LOG_RATIO_REACH, LOG_RATIO_REACH + 1)
    near = grid[np.argmax(profile(*sums(grid), degrees))]
    best = refine(lambda x: float(profile(*sums(x), degrees)), near - 1, near + 1)
    log_determinant, left = sums(best)
    height = float(profile(log_determinant, left, degrees))
    return Maximum(height, unit * float(np.exp(best)), float(left / degrees))


def projector(covariance: Array, design: Array) -> tuple[float, Array]:
    """Return log |V| + log |FᵀV⁻¹F|, and V⁻¹ − V⁻¹F(FᵀV⁻¹F)⁻¹FᵀV⁻¹. It overwrites V."""
    lower = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * np.log(lower.diagonal()).sum()
    inverse = linalg.lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
    inverse += np.tril(inverse, -1).T
    weighted = inverse @ design
    information = design.T @ weighted
    inverse -= weighted @ np.linalg.solve(information, weighted.T)
    return log_determinant + np.linalg.slogdet(information)[1], inverse
