"""The weighted regression that all terms share, with the fixed effects integrated out.

The model is y = Fb + Σ Zₖuₖ + e, with e ~ N(0, σ²W⁻¹) and b flat. Let the columns of Q span F, with
QᵀWQ = I. Integrating b out leaves the sum of squares ρᵀWρ − |QᵀWρ|² for ρ = y − Σ Zₖuₖ. So a term
cannot trade slowly against the fixed effects, and its update needs only sums by level.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesgs.samplers.compiled import PAIR, Array, helper, kernel


class Incidence(NamedTuple):
    """One term's Z, which has a single entry per record."""

    level: Array
    loading: Array
    weighted_loading: Array
    information: Array  # the diagonal of ZᵀWZ
    confounding: Array  # QᵀWZ, so that the term's precision is diag(information) − its square


class Residuals(NamedTuple):
    """What the terms leave of the response, for each chain of a pair."""

    records: Array  # ρ
    fixed: Array  # QᵀWρ
    weights: Array
    degrees_of_freedom: float


class Regression:
    """A response, its weights, and a fixed design of full column rank."""

    def __init__(self, response: Array, weights: Array, design: sparse.csr_array) -> None:
        self.weights, self.design = weights, design
        self._weighted_design = sparse.csr_array(design.T * weights)
        self._factor = linalg.cholesky((self._weighted_design @ design).toarray(), lower=True)
        self.least_squares = linalg.cho_solve(
            (self._factor, True), self._weighted_design @ response
        )
        self.leftover = response - design @ self.least_squares
        self.degrees_of_freedom = design.shape[0] - design.shape[1]

    def project(self, columns: Array | sparse.csr_array) -> Array:
        """Return QᵀW·columns."""
        products = self._weighted_design @ columns
        dense = products.toarray() if sparse.issparse(products) else products
        return np.ascontiguousarray(linalg.blas.dtrsm(1.0, self._factor, dense, lower=True))

    def coefficients(self, projections: Array) -> Array:
        """Return the b for which QᵀWFb is each row of `projections`."""
        return linalg.blas.dtrsm(1.0, self._factor, projections.T, lower=True, trans_a=True).T

    def fitted(self, projections: Array) -> Array:
        return (self.design @ self.coefficients(projections).T).T

    def incidence(self, level: Array, loading: Array, levels: int) -> Incidence:
        records = len(level)
        matrix = sparse.csr_array((loading, (np.arange(records), level)), (records, levels))
        weighted = self.weights * loading
        information = np.bincount(level, weighted * loading, levels)
        return Incidence(
            level.astype(np.uint32), loading, weighted, information, self.project(matrix)
        )

    def start(self, unit: float) -> Residuals:
        """Return the residuals with every term at zero, in multiples of `unit`."""
        records = np.tile(self.leftover / unit, (PAIR, 1))
        fixed = np.ascontiguousarray(self.project(records.T).T)
        return Residuals(records, fixed, self.weights, float(self.degrees_of_freedom))


@helper
def shift_residuals(
    residuals: Residuals, incidence: Incidence, chain: int, values: Array, sign: float
) -> None:
    """Add sign · Zu to one chain's residuals."""
    records = residuals.records[chain]
    for i in range(len(records)):
        records[i] += sign * incidence.loading[i] * values[incidence.level[i]]
    for k in range(len(incidence.confounding)):
        residuals.fixed[chain, k] += sign * dot(incidence.confounding[k], values)


@helper
def sum_of_squares(residuals: Residuals, chain: int) -> float:
    records, total = residuals.records[chain], 0.0
    for i in range(len(records)):
        total += residuals.weights[i] * records[i] * records[i]
    return total - dot(residuals.fixed[chain], residuals.fixed[chain])


@helper
def take_out(
    residuals: Residuals, incidence: Incidence, chain: int, values: Array, score: Array
) -> float:
    """Hand a term's values back to the residuals; write its score, and return the sum of squares.

    For any new values u, the sum of squares is then that − 2 uᵀscore + uᵀCu, with C the term's
    precision. `shift_residuals` with sign −1 puts the new values in.
    """
    shift_residuals(residuals, incidence, chain, values, 1.0)
    records = residuals.records[chain]
    score[:] = 0
    for i in range(len(records)):
        score[incidence.level[i]] += incidence.weighted_loading[i] * records[i]
    for k in range(len(incidence.confounding)):
        add_scaled(score, -residuals.fixed[chain, k], incidence.confounding[k])
    return sum_of_squares(residuals, chain)


@kernel
def take_out_pair(
    residuals: Residuals, incidence: Incidence, values: Array, scores: Array
) -> Array:
    totals = np.empty(PAIR)
    for chain in range(PAIR):
        totals[chain] = take_out(residuals, incidence, chain, values[chain], scores[chain])
    return totals


@kernel
def put_back_pair(residuals: Residuals, incidence: Incidence, values: Array) -> None:
    for chain in range(PAIR):
        shift_residuals(residuals, incidence, chain, values[chain], -1.0)


@helper
def dot(a: Array, b: Array) -> float:
    """Return the float64 inner product over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * b[i]
    return total


@helper
def add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@helper
def copy(target: Array, source: Array) -> None:
    """Copy as much as both hold. Numba's slice assignment is slow to compile and to run."""
    for i in range(min(len(target), len(source))):
        target[i] = source[i]
