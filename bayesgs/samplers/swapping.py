"""Move a large effect between markers that nearly repeat each other.

A sweep can only do that through a state with both effects or neither, which a large QTL makes
improbable. Warm-up forms groups around the markers with large effects. After it, a group's largest
effect changes places with that of another member. The prior does not see that, so only the
likelihood judges it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, helper, kernel
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.products import BLOCK, MISSING, block_dots
from bayesgs.samplers.regression import Incidence, add_scaled, dot, put_back_pair, take_out_pair
from bayesgs.samplers.sweep import Markers

_LARGE = 16.0  # χ², of an effect that sweeps move slowly
_LINKED = 0.7  # correlation
_TRIES_PER_GROUP, _MOST_TRIES = 4, 16


class _Groups(NamedTuple):
    starts: Array
    members: Array
    signs: Array


class Swapping:
    """The move for one pair of chains."""

    def __init__(
        self, markers: Markers, fills: Array | None, incidence: Incidence, pair: Pair
    ) -> None:
        self._markers, self._fills, self._incidence, self._pair = markers, fills, incidence, pair
        self._free = markers.diagonal > 1e-6 * markers.diagonal.max()
        self._groups = _Groups(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))

    @property
    def has_groups(self) -> bool:
        return len(self._groups.members) > 0

    def grow(self, effects: Array) -> None:
        """Form a group around each chain's largest effect that has none yet."""
        (matrix, _, _, diagonal, _), incidence = self._markers, self._incidence
        signal = (
            effects**2 * (diagonal * self._free) / np.exp(self._pair.state.theta[:, [RESIDUAL]])
        )
        if signal.max() < _LARGE:
            return
        seeds, levels = signal.argmax(axis=1), len(incidence.information)
        x = matrix[seeds, :levels].astype(float)
        if self._fills is not None:
            x = np.where(x == MISSING, self._fills[seeds, None], x)
        vectors, products = aligned_zeros((PAIR, matrix.shape[1])), np.empty_like(effects)
        shared = x @ incidence.confounding.T @ incidence.confounding
        vectors[:, :levels] = x * incidence.information - shared
        _all_dots(matrix, self._fills, vectors, products)
        for seed, own, size in zip(seeds, products, signal.max(axis=1), strict=True):
            linked = own**2 > _LINKED**2 * diagonal * diagonal[seed]
            if size >= _LARGE and self._free[seed]:
                self._add(np.flatnonzero(linked & self._free), own)
                self._free[seed] = False

    def _add(self, found: Array, products: Array) -> None:
        if len(found) > 1:
            self._free[found], (starts, members, signs) = False, self._groups
            self._groups = _Groups(
                np.append(starts, starts[-1] + len(found)),
                np.append(members, found),
                np.append(signs, np.sign(products[found])),
            )

    def move(self, effects: Array, values: Array) -> Array:
        """Update the effects, values and residuals. Return each swap's chain and markers."""
        state, scores = self._pair.state, np.empty_like(values)
        take_out_pair(state.residuals, self._incidence, values, scores)
        given = self._markers.matrix, self._fills, self._incidence, self._groups
        swaps = _swap(effects, values, scores, state.theta, *given, self._pair.boxed_rng)
        values -= values.mean(axis=1, keepdims=True)
        put_back_pair(state.residuals, self._incidence, values)
        return swaps


@kernel
def _all_dots(matrix: Array, fills: Array | None, vectors: Array, out: Array) -> None:
    for first in range(0, len(matrix), BLOCK):
        block_dots(matrix, fills, first, vectors, out[:, first:])


@helper
def _add_marker(out: Array, factor: float, matrix: Array, fills: Array | None, row: int) -> None:
    for level in range(len(out)):
        x = np.float64(matrix[row, level])
        if fills is not None:
            x = fills[row] if x == MISSING else x
        out[level] += factor * x


@helper
def _change_in_squares(incidence: Incidence, score: Array, values: Array, change: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += change[i] * (incidence.information[i] * (2 * values[i] + change[i]) - 2 * score[i])
    for row in incidence.confounding:
        moved = dot(row, change)
        total -= moved * (2 * dot(row, values) + moved)
    return total


@kernel
def _swap(
    effects: Array,
    values: Array,
    scores: Array,
    theta: Array,
    matrix: Array,
    fills: Array | None,
    incidence: Incidence,
    groups: _Groups,
    boxed: Any,
) -> Array:
    rng, (starts, members, signs) = boxed[0], groups
    tries, made = min(_TRIES_PER_GROUP * (len(starts) - 1), _MOST_TRIES), 0
    change, swaps = np.empty(values.shape[1]), np.empty((PAIR * tries, 3), np.int64)
    for attempt in range(PAIR * tries):
        chain, group = attempt % PAIR, int(rng.random() * (len(starts) - 1))
        own, first, size = effects[chain], starts[group], starts[group + 1] - starts[group]
        largest = first
        for place in range(first, first + size):
            largest = place if abs(own[members[place]]) > abs(own[members[largest]]) else largest
        other = first + int(rng.random() * size)  # itself too, or a pair would only alternate
        j, k, sign = members[largest], members[other], signs[largest] * signs[other]
        if own[j] == 0 or j == k:
            continue
        change[:] = 0
        _add_marker(change, sign * own[k] - own[j], matrix, fills, j)
        _add_marker(change, sign * own[j] - own[k], matrix, fills, k)
        squares = _change_in_squares(incidence, scores[chain], values[chain], change)
        if rng.standard_exponential() > squares * math.exp(-theta[chain, RESIDUAL]) / 2:
            own[j], own[k] = sign * own[k], sign * own[j]
            add_scaled(values[chain], 1.0, change)
            swaps[made, 0], swaps[made, 1], swaps[made, 2], made = chain, j, k, made + 1
    return swaps[:made]
