"""A field's smooth trend: values ~ N(0, s·AR1(ρ₁) ⊗ AR1(ρ₂)) on each of some grids.

The inverse of that covariance links only neighbouring plots, so the posterior precision is banded
whatever plots are missing, repeated or weighted. One banded Cholesky factor integrates the values
out, and the fixed effects follow by Woodbury's identity.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array
from bayesgs.samplers.hyperprior import RESIDUAL, free_slots
from bayesgs.samplers.regression import Incidence, put_back_pair, take_out_pair
from bayesgs.samplers.walk import Walk

_STEPS = 3
_LEAP = 1.5


def powers(rho: Any, count: int) -> Any:
    """Return 1, ρ, ρ², … on a new last axis. As ρ⁰, the first would have no gradient at 0."""
    exponents = np.arange(count)
    return rho[..., None] ** np.maximum(exponents, 1) * (exponents > 0) + (exponents == 0)


def spread_at(lags: Array, first: Any, second: Any) -> Any:
    """Return the variance among the records of a field with s = 1, from arrays or tensors.

    `lags[a, b]` is the share of all pairs of records that lie a and b steps apart in one grid.
    """
    return 1 - ((powers(first, len(lags)) @ lags) * powers(second, lags.shape[1])).sum(axis=-1)


def _patterns(size: int) -> list[Any]:
    """Return the matrices that 1, ρ and ρ² multiply in (1 − ρ²)·AR1(ρ)⁻¹."""
    neighbours = sparse.csr_array(np.eye(size, k=1) + np.eye(size, k=-1))
    return [sparse.eye_array(size), -neighbours, sparse.diags_array(neighbours.sum(axis=0) - 1)]


class _Factors(NamedTuple):
    band: Array
    score: Array
    fixed: Array
    small: Array
    fixed_score: Array


class FieldBlock:
    """Its draws are the `values`, grid by grid and row by row.

    Parameters
    ----------
    shapes
        The grids'. The work goes as the square of the second size.
    slots
        Of the variance, which is s times the spread, and of each logit((1 + ρ)/2).
    """

    def __init__(
        self,
        incidence: Incidence,
        shapes: Sequence[tuple[int, int]],
        lags: Array,
        slots: Sequence[int],
    ) -> None:
        self.incidence, self.slots, self._lags = incidence, slots, lags
        self._cells, self._height = len(incidence.information), max(b for _, b in shapes) + 2
        self._links = np.sum([[(a - 1) * b, a * (b - 1)] for a, b in shapes], axis=0)
        products = [
            [sparse.kron(along, across) for along in _patterns(a) for across in _patterns(b)]
            for a, b in shapes
        ]
        columns = []
        for blocks in zip(*products, strict=True):
            lower = sparse.coo_array(sparse.tril(sparse.block_diag(blocks)))
            lower.eliminate_zeros()
            place = lower.col * np.int64(self._height) + lower.row - lower.col
            shape = self._cells * self._height, 1
            columns.append(sparse.coo_array((lower.data, (place, 0 * place)), shape))
        banded = sparse.hstack(columns, "csr")
        self._places = np.flatnonzero(np.diff(banded.indptr))
        self._entries = banded[self._places].toarray()

    def start(self, pair: Pair) -> "_FieldUpdate":
        return _FieldUpdate(self, pair)

    def likelihood(
        self, score: Array, total: float, degrees: float, theta: Array
    ) -> tuple[float, _Factors | None]:
        rho = np.tanh(theta[self.slots[1:]] / 2)
        innovation, spread = (1 - rho) * (1 + rho), spread_at(self._lags, *rho)
        if not (spread > 0 and innovation.all()):
            return -math.inf, None
        ratio = math.exp(theta[RESIDUAL] - theta[self.slots[0]]) * spread
        along, across = powers(rho, 3) / innovation[:, None]
        band = np.zeros((self._cells, self._height))
        band.ravel()[self._places] = self._entries @ (ratio * np.outer(along, across).ravel())
        band[:, 0] += self.incidence.information
        band, failed = lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
        if failed:
            return -math.inf, None
        sides = np.vstack([score, self.incidence.confounding]).T
        solved = lapack.dtbtrs(band, sides, uplo="L", overwrite_b=True)[0]
        own, fixed = solved[:, 0], solved[:, 1:]
        small, failed = lapack.dpotrf(np.eye(fixed.shape[1]) - fixed.T @ fixed, lower=True)
        if failed:
            return -math.inf, None
        fixed_score = lapack.dtrtrs(small, own @ fixed, lower=True)[0]
        deviance = 2 * (np.log(band[0]).sum() + np.log(small.diagonal()).sum())
        deviance += self._links @ np.log(innovation) - self._cells * math.log(ratio)
        squares = total - own @ own - fixed_score @ fixed_score
        deviance += degrees * theta[RESIDUAL] + squares * math.exp(-theta[RESIDUAL])
        return -deviance / 2, _Factors(band, own, fixed, small, fixed_score)


class _FieldUpdate:
    def __init__(self, block: FieldBlock, pair: Pair) -> None:
        self._block, self._state, self._rng = block, pair.state, pair.rng
        self._walks = [Walk(pair, chain, [RESIDUAL, *block.slots]) for chain in range(PAIR)]
        self._correlations = free_slots(pair.state.prior, block.slots[1:])
        has_ridge = len(free_slots(pair.state.prior, [RESIDUAL, block.slots[0]])) == 2
        self._leaps = [self._leap, self._leap] * has_ridge
        self.values = np.zeros((PAIR, len(block.incidence.information)))
        self.draws = {"values": pair.buffer(self.values.shape[1])}

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        block, state, scores = self._block, self._state, np.empty_like(self.values)
        totals = take_out_pair(state.residuals, block.incidence, self.values, scores)
        for iteration in range(start, stop):
            for chain, walk in enumerate(self._walks):
                given = scores[chain], totals[chain], state.residuals.degrees_of_freedom
                factors = walk.move(partial(block.likelihood, *given), _STEPS, tuning, self._leaps)
                self.values[chain] = self._draw(factors, math.exp(state.theta[chain, RESIDUAL] / 2))
            self.draws["values"][:, iteration] = self.values
            state.trace[:, iteration] = state.theta
        put_back_pair(state.residuals, block.incidence, self.values)

    def _leap(self, theta: Array) -> float:
        """Trade variance with the residual, at about the same covariance between neighbours.

        Without a trend, the field may have any variance if its correlations are near 0, and any
        correlations if its variance is. No one step size suits both ends of that funnel.
        """
        slots = [self._block.slots[0], RESIDUAL]
        before, total = theta[slots[0]], np.logaddexp(*theta[slots])
        log_ratio = before - theta[RESIDUAL] + _LEAP * self._rng.standard_normal()
        theta[slots] = total - np.logaddexp(0, [-log_ratio, log_ratio])
        log_factor = (before - theta[slots[0]]) * self._rng.random()
        theta[self._correlations] *= math.exp(log_factor)
        return log_factor * len(self._correlations)

    def _draw(self, factors: _Factors, sd: float) -> Array:
        band, score, fixed, small, fixed_score = factors
        noisy, noisy_fixed = (self._rng.normal(mean, sd) for mean in (score, fixed_score))
        noisy += fixed @ lapack.dtrtrs(small, noisy_fixed, lower=True, trans=1)[0]
        return lapack.dtbtrs(band, noisy[:, None], uplo="L", trans="T")[0][:, 0]

    def load(self, given: Any) -> None:
        self.values[:] = given["values"]
