"""A marker term's update: a sweep that carries a proposal, then the scalars."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.carrying import Carrier, accepts, propose
from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, helper, kernel
from bayesgs.samplers.local_scales import ScaleMoves, Scales
from bayesgs.samplers.marker_scalars import (
    Slots,
    Summary,
    draw_scalars,
    log_effect_variance,
)
from bayesgs.samplers.products import combine_rows
from bayesgs.samplers.regression import (
    Incidence,
    add_scaled,
    copy,
    dot,
    shift_residuals,
    take_out,
)
from bayesgs.samplers.slabs import Slabs
from bayesgs.samplers.swapping import Swapping
from bayesgs.samplers.sweep import (
    Markers,
    Sweep,
    allocate_sweep,
    prepare_markers,
    run_sweep,
)
from bayesgs.samplers.transport import Transport, make_guide, suits

_SWEEPS_PER_SCALES = 2  # a draw of the local scales costs half a sweep, and they mix faster
_SWEEPS_PER_TRANSPORT = 2 * _SWEEPS_PER_SCALES
_SWEEPS_PER_SWAPS, _SWEEPS_PER_GROUPS = 8, 16
_ROUNDING = 1e-6  # of a sweep's change in the values, relative to that change
_DRIFT_ALLOWED = 1e-4


class _Data(NamedTuple):
    incidence: Incidence
    markers: Markers
    slots: Slots


class _Work(NamedTuple):
    values: Array  # Xβ by level, centred
    drift: Array  # a bound on the values' rounding error
    score: Array
    totals: Array
    squares: Array  # βⱼ²/v
    effect_draws: Array
    value_draws: Array


class MarkerBlock:
    """Values Xβ, with βⱼ ~ N(0, v·wⱼ) with probability π and otherwise 0.

    Its draws are the `effects`, the `values` centred on the incidence's levels, and any `scales`.
    The fixed effects must hold an intercept, since the matrix is not centred.

    Parameters
    ----------
    matrix, fills
        Padded genotypes, markers × levels, as `products` takes them.
    """

    def __init__(
        self,
        incidence: Incidence,
        matrix: Array,
        fills: Array | None,
        slots: Slots,
        scales: Scales | None,
        variance_is_free: bool,
    ) -> None:
        self.data = _Data(incidence, prepare_markers(matrix, fills, incidence), slots)
        self.fills, self.scales = fills, scales
        dense = variance_is_free and suits(slots.markers, len(incidence.information))
        self.guide = make_guide(matrix, fills, incidence, slots) if dense else None

    def start(self, pair: Pair) -> "_MarkerUpdate":
        return _MarkerUpdate(self, pair)


class _MarkerUpdate:
    def __init__(self, block: MarkerBlock, pair: Pair) -> None:
        data = block.data
        markers, levels = data.slots.markers, len(data.incidence.information)
        self.work = _Work(
            values=np.zeros((PAIR, levels)),
            drift=np.zeros(PAIR),
            score=np.zeros((PAIR, levels)),
            totals=np.zeros(PAIR),
            squares=np.zeros((PAIR, markers), np.float32),
            effect_draws=pair.buffer(markers),
            value_draws=pair.buffer(levels),
        )
        padded, prior, splits = len(data.markers.diagonal), block.scales, list[int]()
        self._scales, slabs = None, None
        if prior and prior.sizes is not None:
            slabs, splits = Slabs.of(prior.sizes, prior.slots, padded, pair), [*prior.slots]
        elif prior:
            self._scales = ScaleMoves(prior, pair)
        self.carrier = Carrier.of(data.slots.share, splits, markers, padded, pair)
        self.sweep, self._iteration = allocate_sweep(data.markers), 0
        self._given = data, block.fills, self.carrier, slabs, pair.state, pair.boxed_rng
        self._is_swept = False  # and so has worked out the squares
        self._swapping = Swapping(data.markers, block.fills, data.incidence, pair)
        self._with_effects = [
            self.carrier.scales,
            *([slabs.held, *slabs.quantiles.swapaxes(0, 1)] if slabs else []),
        ]
        self._transport = block.guide and Transport(
            block.guide, data.markers.matrix, block.fills, data.incidence, data.slots, pair
        )
        self.draws = {"effects": self.work.effect_draws, "values": self.work.value_draws}
        if block.scales is not None:
            self.draws["scales"] = (
                slabs.scale_draws[..., :markers] if slabs else pair.buffer(markers)
            )

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        scales = self.carrier.scales[:, : self.work.squares.shape[1]]
        while start < stop:
            if self._scales and self._is_swept and self._iteration % _SWEEPS_PER_SCALES == 0:
                self._scales.draw(self.work.squares, scales, tuning)
            if self._transport is not None and self._iteration % _SWEEPS_PER_TRANSPORT == 0:
                self._try_transport(tuning)
            if tuning and self._iteration % _SWEEPS_PER_GROUPS == 0:
                self._swapping.grow(self.sweep.previous)
            if self._swapping.has_groups and self._iteration % _SWEEPS_PER_SWAPS == 0:
                self._swap()
            end, every = stop, _SWEEPS_PER_SCALES if self._scales or self._transport else 0
            if every := every or (tuning or self._swapping.has_groups) * _SWEEPS_PER_SWAPS:
                end = min(stop, start + every - self._iteration % every)
            _advance(start, end, tuning, self.work, self.sweep, *self._given)
            self._iteration, self._is_swept = self._iteration + end - start, True
            if self._scales:
                self.draws["scales"][:, start:end] = scales[:, None]
            start = end

    def _swap(self) -> None:
        for chain, j, k in self._swapping.move(self.sweep.previous, self.work.values).tolist():
            for own in self._with_effects:
                own[chain, j], own[chain, k] = own[chain, k], own[chain, j]

    def load(self, given: Any) -> None:
        markers, values = self.work.squares.shape[1], given["values"]
        self.sweep.previous[:, :markers], self.work.drift[:] = given["effects"], 0
        self.carrier.scales[:, :markers] = given.get("scales", 1)
        _, _, _, slabs, state, _ = self._given
        if slabs is not None:
            slabs.load(state.theta[0], given["scales"])
        self.work.values[:] = values - values.mean()
        self._is_swept = False

    def _try_transport(self, tuning: bool) -> None:
        """Make the move, or drop it for good if warm-up showed that sweeps do as well."""
        assert self._transport is not None
        if not (tuning or self._transport.pays()):
            self._transport = None
            return
        work = self.work
        c = self._transport.move(self.sweep.previous, self.carrier.scales, work.values, tuning)
        work.drift[:] = c * work.drift + _ROUNDING * np.linalg.norm(work.values, axis=1)


@kernel
def _advance(
    start: int,
    stop: int,
    tuning: bool,
    work: _Work,
    sweep: Sweep,
    data: _Data,
    fills: Array | None,
    carrier: Carrier,
    slabs: Slabs | None,
    state: State,
    boxed: Any,
) -> None:
    rng, incidence, slots, diagonal = boxed[0], data.incidence, data.slots, data.markers.diagonal
    for chain in range(PAIR):
        values, score = work.values[chain], work.score[chain]
        work.totals[chain] = take_out(state.residuals, incidence, chain, values, score)
    for iteration in range(start, stop):
        for chain in range(PAIR):
            propose(rng, carrier, slabs, sweep, slots, diagonal, state.theta[chain], chain)
            _set_score(work, sweep, incidence, chain)
        run_sweep(data.markers, fills, slabs, sweep, rng.random() < 0.5)
        stale = False
        for chain in range(PAIR):
            if accepts(rng, carrier, slabs, sweep, slots, diagonal, state, chain, tuning):
                stale |= _keep_sweep(work, sweep, chain)
        if stale:
            _recompute_values(work, sweep, data.markers, fills)
        for chain in range(PAIR):
            _update_scalars(rng, work, sweep, carrier, data, state, chain)
            if slabs is not None:
                copy(slabs.scale_draws[chain, iteration], carrier.scales[chain])
            copy(work.effect_draws[chain, iteration], sweep.previous[chain])
            copy(work.value_draws[chain, iteration], work.values[chain])
            copy(state.trace[chain, iteration], state.theta[chain])
    for chain in range(PAIR):
        shift_residuals(state.residuals, incidence, chain, work.values[chain], -1.0)
        effects, squares = sweep.previous[chain], work.squares[chain]
        precision = np.float32(math.exp(-log_effect_variance(data.slots, state.theta[chain]) / 2))
        for j in range(len(squares)):
            squares[j] = (effects[j] * precision) ** 2


@helper
def _set_score(work: _Work, sweep: Sweep, incidence: Incidence, chain: int) -> None:
    score, whole_score, values = sweep.score[chain], work.score[chain], work.values[chain]
    for level in range(len(values)):
        score[level] = whole_score[level] - incidence.information[level] * values[level]
    for k in range(len(incidence.confounding)):
        add_scaled(score, dot(incidence.confounding[k], values), incidence.confounding[k])


@helper
def _keep_sweep(work: _Work, sweep: Sweep, chain: int) -> bool:
    """Take up the sweep's effects, and say whether the values are due to be recomputed.

    Rescaling multiplies the values' rounding error, so its bound is tracked, not the iterations.
    """
    values, change = work.values[chain], sweep.change[chain, : work.values.shape[1]]
    copy(sweep.previous[chain], sweep.effects[chain])
    add_scaled(values, 1.0, change)
    _centre(values)
    work.drift[chain] = math.hypot(work.drift[chain], _ROUNDING * math.sqrt(dot(change, change)))
    return work.drift[chain] > _DRIFT_ALLOWED * math.sqrt(dot(values, values))


@helper
def _recompute_values(work: _Work, sweep: Sweep, markers: Markers, fills: Array | None) -> None:
    combine_rows(markers.matrix, fills, sweep.previous, sweep.rows, sweep.change)
    for chain in range(PAIR):
        copy(work.values[chain], sweep.change[chain])
        _centre(work.values[chain])
        work.drift[chain] = 0


@helper
def _centre(values: Array) -> None:
    total = 0.0
    for level in range(len(values)):
        total += values[level]
    for level in range(len(values)):
        values[level] -= total / len(values)


@helper
def _update_scalars(
    rng: np.random.Generator,
    work: _Work,
    sweep: Sweep,
    carrier: Carrier,
    data: _Data,
    state: State,
    chain: int,
) -> None:
    effects, scales, values = sweep.previous[chain], carrier.scales[chain], work.values[chain]
    included, effect_squares, value_squares = 0, 0.0, 0.0
    for j in range(data.slots.markers):
        included += effects[j] != 0
        effect_squares += effects[j] / scales[j] * effects[j]
    for level in range(len(values)):
        value_squares += data.incidence.information[level] * values[level] ** 2
    for k in range(len(data.incidence.confounding)):
        value_squares -= dot(data.incidence.confounding[k], values) ** 2
    cross = dot(values, work.score[chain])
    summary = Summary(included, effect_squares, work.totals[chain], cross, max(value_squares, 0.0))
    c = draw_scalars(rng, data.slots, summary, state, chain, carrier.proposed[chain])
    for j in range(len(effects)):
        effects[j] *= np.float32(c)
    for level in range(len(values)):
        values[level] *= np.float32(c)
    work.drift[chain] *= c
