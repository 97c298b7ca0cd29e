"""A Gaussian term with any covariance, sampled in the basis that makes the data independent."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, kernel
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.products import BLOCK, block_dots, combine_rows, padded_zeros
from bayesgs.samplers.regression import Incidence, copy, shift_residuals, take_out
from bayesgs.samplers.variances import Spectrum, draw_components, draw_variances

_NEGLIGIBLE = 1e-10
_FLOAT32_NOISE = 1e-7


def diagonalise(root: Array, incidence: Incidence) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of rootᵀ·C·root, C being the term's precision.

    `root` has a row for each level of the incidence. Values root·rotation·a, with a ~ N(0, I), have
    the covariance root·rootᵀ, and the data inform the elements of a independently.
    """
    weighted = root * np.sqrt(incidence.information)[:, None]
    confounded = incidence.confounding @ root
    information = weighted.T @ weighted
    scale = information.diagonal().max(initial=0)
    information -= confounded.T @ confounded
    eigenvalues, rotation = linalg.eigh(information, overwrite_a=True, driver="evd")
    return np.where(eigenvalues > _NEGLIGIBLE * scale, eigenvalues, 0.0), rotation


class _Data(NamedTuple):
    incidence: Incidence
    basis: Array
    eigenvalues: Array
    slot: int


class _Work(NamedTuple):
    values: Array
    score: Array
    narrow_score: Array
    projections: Array
    squares: Array
    components: Array
    rows: Array
    moved: Array
    draws: Array


class SpectralBlock:
    """Values basisᵀ·a with a ~ N(0, exp(θ[slot])·I). Its draws are the `components` a.

    Parameters
    ----------
    basis
        Components × levels of the incidence, as `diagonalise` rotates them.
    eigenvalues
        One for each component. There may be more than the basis has rows: those are components
        that no record reaches, and have eigenvalue 0.
    """

    def __init__(self, incidence: Incidence, basis: Array, eigenvalues: Array, slot: int) -> None:
        padded = padded_zeros(*basis.shape)
        padded[: basis.shape[0], : basis.shape[1]] = basis
        self.data = _Data(incidence, padded, eigenvalues, slot)

    def start(self, pair: Pair) -> "_SpectralUpdate":
        return _SpectralUpdate(self.data, pair)


class _SpectralUpdate:
    def __init__(self, data: _Data, pair: Pair) -> None:
        size, (rows, columns) = len(data.eigenvalues), data.basis.shape
        self._given = data, pair.state, pair.boxed_rng
        self._work = _Work(
            values=aligned_zeros((PAIR, columns)),
            score=np.zeros(columns),
            narrow_score=aligned_zeros((PAIR, columns)),
            projections=aligned_zeros((PAIR, max(rows, size))),
            squares=np.zeros((PAIR, size)),
            components=aligned_zeros((PAIR, max(rows, size))),
            rows=np.zeros(BLOCK, np.int64),
            moved=pair.state.theta[0].copy(),
            draws=pair.buffer(size),
        )
        self.draws = {"components": self._work.draws}

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        _advance(start, stop, self._work, *self._given)

    def load(self, given: Any) -> None:
        self._work.values[:, : len(given["values"])] = given["values"]


@kernel
def _advance(start: int, stop: int, work: _Work, data: _Data, state: State, boxed: Any) -> None:
    rng, residuals = boxed[0], state.residuals
    totals = np.empty(PAIR)
    for chain in range(PAIR):
        totals[chain] = take_out(residuals, data.incidence, chain, work.values[chain], work.score)
        copy(work.narrow_score[chain], work.score)
    for first in range(0, len(data.basis), BLOCK):
        block_dots(data.basis, None, first, work.narrow_score, work.projections[:, first:])

    for chain in range(PAIR):
        theta, squares, scores = state.theta[chain], work.squares[chain], work.projections[chain]
        rest, unreached = totals[chain], residuals.degrees_of_freedom
        for i in range(len(squares)):
            if data.eigenvalues[i] > 0:
                squares[i] = np.float64(scores[i]) ** 2 / data.eigenvalues[i]
                rest -= squares[i]
                unreached -= 1
            else:
                scores[i] = 0
        rest = max(rest, _FLOAT32_NOISE * totals[chain]) if unreached > 0 else 0.0
        spectrum = Spectrum(
            data.eigenvalues, squares, rest, residuals.degrees_of_freedom, data.slot
        )
        for iteration in range(start, stop):
            draw_variances(rng, spectrum, True, state, chain, work.moved)
            variance, residual_variance = math.exp(theta[data.slot]), math.exp(theta[RESIDUAL])
            components = work.draws[chain, iteration]
            draw_components(rng, data.eigenvalues, scores, variance, residual_variance, components)
            copy(state.trace[chain, iteration], theta)
        copy(work.components[chain], work.draws[chain, stop - 1])

    combine_rows(data.basis, None, work.components, work.rows, work.values)
    for chain in range(PAIR):
        shift_residuals(residuals, data.incidence, chain, work.values[chain], -1.0)
