"""A Gaussian term with independent levels, too many to decompose.

Given the fixed effects, the levels are their own eigenbasis. So each iteration draws the fixed
effects, then the variances with the levels integrated out, then the levels. That alone would trade
slowly against the fixed effects, so a last step redraws the levels along the directions that
the fixed effects share with them, with the fixed effects integrated out again.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, helper, kernel
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.regression import (
    Incidence,
    add_scaled,
    copy,
    dot,
    shift_residuals,
    take_out,
)
from bayesgs.samplers.spectral import diagonalise
from bayesgs.samplers.variances import Spectrum, draw_components, draw_variances


class _Data(NamedTuple):
    incidence: Incidence
    shared: Array  # orthonormal directions × levels
    shared_eigenvalues: Array
    slot: int
    owned: bool
    scale: float


class IndependentBlock:
    """Values ~ N(0, scale·exp(θ[slot])·I), which are its draws.

    A block that has not `owned` the variance borrows it from another term, which updates it.
    """

    def __init__(self, incidence: Incidence, slot: int, scale: float, owned: bool = True) -> None:
        information = incidence.information
        level_means = incidence.confounding / np.where(information > 0, information, np.inf)
        shared = linalg.orth(level_means.T)
        eigenvalues, rotation = diagonalise(shared, incidence)
        shared = np.ascontiguousarray((shared @ rotation).T)
        self.data = _Data(incidence, shared, eigenvalues, slot, owned, scale)

    def start(self, pair: Pair) -> "_IndependentUpdate":
        return _IndependentUpdate(self.data, pair)


class _IndependentUpdate:
    def __init__(self, data: _Data, pair: Pair) -> None:
        levels = len(data.incidence.information)
        self.draws = {"values": pair.buffer(levels)}
        self._given = (
            np.zeros((PAIR, levels)),
            self.draws["values"],
            data,
            pair.state,
            pair.boxed_rng,
        )

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        _advance(start, stop, *self._given)

    def load(self, given: Any) -> None:
        self._given[0][:] = given["values"]


@helper
def _redraw_shared(
    rng: np.random.Generator,
    data: _Data,
    score: Array,
    variance: float,
    residual_variance: float,
    values: Array,
    work: Array,
) -> None:
    """Redraw the values' coordinates along the shared directions, given the rest of them."""
    incidence, (remaining, scores, components) = data.incidence, (work[0], work[1], work[2])
    for direction in data.shared:
        add_scaled(values, -dot(direction, values), direction)
    for level in range(len(values)):
        remaining[level] = score[level] - incidence.information[level] * values[level]
    for row in incidence.confounding:
        add_scaled(remaining, dot(row, values), row)
    for k in range(len(data.shared)):
        scores[k] = dot(data.shared[k], remaining)
    draw_components(rng, data.shared_eigenvalues, scores, variance, residual_variance, components)
    for k in range(len(data.shared)):
        add_scaled(values, components[k], data.shared[k])


@kernel
def _advance(
    start: int, stop: int, pair_values: Array, draws: Array, data: _Data, state: State, boxed: Any
) -> None:
    rng, incidence, information = boxed[0], data.incidence, data.incidence.information
    levels, records = len(information), float(len(incidence.level))
    score, given_fixed, squares = np.empty(levels), np.empty(levels), np.zeros(levels)
    work, moved = np.empty((3, levels)), np.empty(state.theta.shape[1])
    eigenvalues = np.empty(levels)
    for level in range(levels):
        eigenvalues[level] = data.scale * information[level]

    for chain in range(PAIR):
        theta, values = state.theta[chain], pair_values[chain]
        total = take_out(state.residuals, incidence, chain, values, score)
        for iteration in range(start, stop):
            rest = total
            copy(given_fixed, score)
            for row in incidence.confounding:
                # The fixed effect, less its estimate without this term.
                fixed = math.exp(theta[RESIDUAL] / 2) * rng.standard_normal() - dot(row, values)
                add_scaled(given_fixed, -fixed, row)
                rest += fixed * fixed
            for level in range(levels):
                if information[level] > 0:
                    squares[level] = given_fixed[level] ** 2 / information[level]
                    rest -= squares[level]
            spectrum = Spectrum(eigenvalues, squares, max(rest, 0.0), records, data.slot)
            draw_variances(rng, spectrum, data.owned, state, chain, moved)
            variance, noise = data.scale * math.exp(theta[data.slot]), math.exp(theta[RESIDUAL])
            draw_components(rng, information, given_fixed, variance, noise, values)
            _redraw_shared(rng, data, score, variance, noise, values, work)
            copy(draws[chain, iteration], values)
            copy(state.trace[chain, iteration], theta)
        shift_residuals(state.residuals, incidence, chain, values, -1.0)
        if not data.owned:
            # Levels without records are integrated out: they are redrawn before they are read.
            tie = state.ties[chain, data.slot]
            tie[:] = 0
            for level in range(levels):
                if information[level] > 0:
                    tie[0] += 1
                    tie[1] += values[level] ** 2 / data.scale
