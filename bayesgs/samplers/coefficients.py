"""Fixed effects that have a prior: a slice step on each, with the flat ones integrated out."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array, helper, kernel
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.regression import Regression, add_scaled
from bayesgs.samplers.slicing import slice_sampler
from bayesgs.samplers.tables import Table, look_up

COEFFICIENTS = "coefficients"


class _Data(NamedTuple):
    precision: Array
    pieces: Array
    widest: float


class CoefficientBlock:
    """Values design·b, where each asinh(b) has the table's density. Its draws are b.

    Without a table, b stays at `start`.
    """

    def __init__(
        self, regression: Regression, design: sparse.csr_array, table: Table | None, start: Array
    ) -> None:
        self.design, self.weighted = design, sparse.csr_array(design.T * regression.weights)
        self.confounding, self.first, self.data = regression.project(design), start, None
        if table is not None:
            precision = (self.weighted @ design).toarray() - self.confounding.T @ self.confounding
            points, masses = np.sinh(table.centres()), table.masses()
            quartiles = np.interp([0.25, 0.75], np.cumsum(masses) / masses.sum(), points)
            self.data = _Data(precision, table.packed(), 3 * float(np.ptp(quartiles)))
            # Near the best value that the prior allows, which may be far from the data's own.
            inside = np.isfinite(table.left + table.right)
            heights = np.where(inside, table.middle, -np.inf) - np.log(np.cosh(table.centres()))
            self.first = np.array(
                [
                    points[np.argmax(heights - information * (points - best) ** 2 / 2)]
                    for best, information in zip(start, precision.diagonal(), strict=True)
                ]
            )

    def start(self, pair: Pair) -> "_CoefficientUpdate":
        return _CoefficientUpdate(self, pair)


class _CoefficientUpdate:
    def __init__(self, block: CoefficientBlock, pair: Pair) -> None:
        self._block, self._state, self._boxed = block, pair.state, pair.boxed_rng
        self._held = np.zeros((PAIR, len(block.first)))  # what the residuals have had taken off
        self._values = np.tile(block.first, (PAIR, 1))
        self.draws = {COEFFICIENTS: np.zeros((PAIR, pair.batch, len(block.first)))}

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        block, (theta, _, trace, _, residuals) = self._block, self._state
        if not self._held.any():
            self._settle()
        if block.data is not None:
            scores = (block.weighted @ residuals.records.T).T - residuals.fixed @ block.confounding
            _sweep(self._values, np.ascontiguousarray(scores), theta, block.data, self._boxed)
            self._settle()
        self.draws[COEFFICIENTS][:, start:stop] = self._values[:, None]
        trace[:, start:stop] = theta[:, None]

    def _settle(self) -> None:
        change, residuals = self._values - self._held, self._state.residuals
        residuals.records[:] -= (self._block.design @ change.T).T
        residuals.fixed[:] -= change @ self._block.confounding.T
        self._held[:] = self._values


@helper
def log_density(x: float, value: float, score: float, information: float, pieces: Array) -> float:
    b = value + x
    prior = look_up(pieces, 0, len(pieces) - 1, math.asinh(b))[0] - math.log1p(b * b) / 2
    return prior + x * (score - information * x / 2)


_slice = slice_sampler(log_density)


@kernel
def _sweep(values: Array, scores: Array, theta: Array, data: _Data, boxed: Any) -> None:
    for chain in range(PAIR):
        noise = math.exp(theta[chain, RESIDUAL])
        for j in range(values.shape[1]):
            information, score = data.precision[j, j] / noise, scores[chain, j] / noise
            width = min(3 / math.sqrt(information), data.widest)
            step = _slice(boxed[0], width, values[chain, j], score, information, data.pieces)
            values[chain, j] += step
            add_scaled(scores[chain], -step, data.precision[j])
