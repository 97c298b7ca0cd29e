"""A marker term's update: a sweep that carries a proposal for π, then the scalars.

Given the indicators, π is pinned to about 1/√p. So each sweep runs under a proposed π′, at the same
term variance, and is accepted as an annealed Metropolis move that hands the markers over one at a
time; a fair coin for the order of the markers makes that reversible. Proposals keep their heading
until one is refused, so π crosses its posterior in runs, not by diffusion (Gustafson 1998).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, helper, kernel
from bayesgs.samplers.hyperprior import NO_SLOT, RESIDUAL, is_free, log_prior, log_sigmoid
from bayesgs.samplers.local_scales import ScaleMoves, Scales
from bayesgs.samplers.marker_scalars import (
    Slots,
    Summary,
    draw_scalars,
    log_effect_variance,
    log_share,
)
from bayesgs.samplers.products import combine_rows, multiply
from bayesgs.samplers.regression import (
    Incidence,
    add_scaled,
    copy,
    dot,
    put_back_pair,
    shift_residuals,
    take_out,
    take_out_pair,
)
from bayesgs.samplers.sweep import (
    Markers,
    Sweep,
    allocate_sweep,
    log_evidence_ratio,
    prepare_markers,
    run_sweep,
    set_conditionals,
    set_thresholds,
)
from bayesgs.samplers.transport import Transport, make_guide, suits

_TARGET_ACCEPTANCE = 0.7
_LONGEST_STRIDE = 4.0
_STRONGEST_SIGNAL = 30.0
_SWEEPS_PER_SCALES = 2  # a draw of the local scales costs half a sweep, and they mix faster
_SWEEPS_PER_TRANSPORT = 2 * _SWEEPS_PER_SCALES
_ROUNDING = 1e-6  # of a sweep's change in the values, relative to that change
_DRIFT_ALLOWED = 1e-4


class _Data(NamedTuple):
    incidence: Incidence
    markers: Markers
    slots: Slots


class _Work(NamedTuple):
    values: Array  # Xβ by level, centred
    drift: Array  # a bound on the values' rounding error
    scales: Array
    score: Array
    totals: Array
    uniforms: Array
    proposed: Array
    stride: Array  # of log π; its sign is the heading
    reflected: Array  # whether the proposal bounced off π = 1
    tuned: Array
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
        scales = np.zeros((PAIR, len(data.markers.diagonal)), np.float32)  # padding has no effect
        scales[:, :markers] = 1
        self.work = _Work(
            values=np.zeros((PAIR, levels)),
            drift=np.zeros(PAIR),
            scales=scales,
            score=np.zeros((PAIR, levels)),
            totals=np.zeros(PAIR),
            uniforms=np.zeros(scales.shape[1]),
            proposed=pair.state.theta.copy(),
            stride=pair.rng.choice([-0.5, 0.5], PAIR),
            reflected=np.zeros(PAIR, bool),
            tuned=np.zeros(PAIR),
            squares=np.zeros((PAIR, markers), np.float32),
            effect_draws=pair.buffer(markers),
            value_draws=pair.buffer(levels),
        )
        self._scales = block.scales and ScaleMoves(block.scales, data.slots.variance, pair)
        self.sweep, self._iteration = allocate_sweep(data.markers), 0
        self._given = data, block.fills, pair.state, pair.boxed_rng
        self._transport = block.guide and Transport(
            block.guide, data.markers.matrix, block.fills, data.incidence, data.slots, pair
        )
        self.draws = {"effects": self.work.effect_draws, "values": self.work.value_draws}
        if block.scales is not None:
            self.draws["scales"] = pair.buffer(markers)

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        scales = self.work.scales[:, : self.work.squares.shape[1]]
        while start < stop:
            if self._scales and self._iteration and self._iteration % _SWEEPS_PER_SCALES == 0:
                self._scales.draw(self.work.squares, scales, tuning)
                if self._scales.moves and self._scales.prior.carried is not None:
                    self._carry(self._scales, scales, tuning)
            if self._transport is not None and self._iteration % _SWEEPS_PER_TRANSPORT == 0:
                self._try_transport(tuning)
            end = stop
            if self._scales or self._transport is not None:
                end = min(stop, start + _SWEEPS_PER_SCALES - self._iteration % _SWEEPS_PER_SCALES)
            _advance(start, end, tuning, self.work, self.sweep, *self._given)
            self._iteration += end - start
            if self._scales:
                self.draws["scales"][:, start:end] = scales[:, None]
            start = end

    def _carry(self, moves: ScaleMoves, scales: Array, tuning: bool) -> None:
        (data, fills, state, _), work = self._given, self.work
        incidence, values = data.incidence, work.values
        take_out_pair(state.residuals, incidence, values, work.score)

        def gain(effects: Array) -> tuple[Array, Array]:
            change = multiply(effects, data.markers.matrix, fills)[:, : values.shape[1]].astype(
                float
            )
            middle = values + change / 2
            pull = work.score - incidence.information * middle
            pull += middle @ incidence.confounding.T @ incidence.confounding
            return np.sum(change * pull, axis=1) * np.exp(-state.theta[:, RESIDUAL]), change

        accepted, change = moves.carry(
            self.sweep.previous[:, : scales.shape[1]], scales, gain, tuning
        )
        values += accepted[:, None] * (change - change.mean(axis=1, keepdims=True))
        work.drift[:] = np.hypot(work.drift, _ROUNDING * np.linalg.norm(values, axis=1))
        put_back_pair(state.residuals, incidence, values)

    def load(self, given: Any) -> None:
        markers, values = self.work.squares.shape[1], given["values"]
        self.sweep.previous[:, :markers], self.work.drift[:] = given["effects"], 0
        self.work.scales[:, :markers] = given.get("scales", 1)
        self.work.values[:] = values - values.mean()
        self._iteration = 1  # so that a sweep comes first, and works out the squares

    def _try_transport(self, tuning: bool) -> None:
        """Make the move, or drop it for good if warm-up showed that sweeps do as well."""
        assert self._transport is not None
        if not (tuning or self._transport.pays()):
            self._transport = None
            return
        work = self.work
        c = self._transport.move(self.sweep.previous, work.scales, work.values, tuning)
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
    state: State,
    boxed: Any,
) -> None:
    rng, incidence = boxed[0], data.incidence
    for chain in range(PAIR):
        values, score = work.values[chain], work.score[chain]
        work.totals[chain] = take_out(state.residuals, incidence, chain, values, score)
    for iteration in range(start, stop):
        for chain in range(PAIR):
            _propose(rng, work, sweep, data, state, chain)
        run_sweep(data.markers, fills, sweep, rng.random() < 0.5)
        stale = False
        for chain in range(PAIR):
            if _accepts(rng, tuning, work, sweep, data, state, chain):
                stale |= _keep_sweep(work, sweep, chain)
        if stale:
            _recompute_values(work, sweep, data.markers, fills)
        for chain in range(PAIR):
            _update_scalars(rng, work, sweep, data, state, chain)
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
def _share_and_ratio(slots: Slots, theta: Array) -> tuple[float, float]:
    log_ratio = log_effect_variance(slots, theta) - theta[RESIDUAL]
    return math.exp(log_share(slots, theta)), math.exp(log_ratio)


@helper
def _propose(
    rng: np.random.Generator, work: _Work, sweep: Sweep, data: _Data, state: State, chain: int
) -> None:
    """Choose the θ that the next sweep runs under, and make all that the sweep reads."""
    slots, incidence, diagonal = data.slots, data.incidence, data.markers.diagonal
    proposed, scales, values = work.proposed[chain], work.scales[chain], work.values[chain]
    copy(proposed, state.theta[chain])
    if is_free(state.prior, slots.share):
        # Short steps among the long ones keep a chain moving where few markers are included.
        step = work.stride[chain] * 2 * rng.random()
        # The stronger the signal, the more the sweep can tell; the move leaves the signal as it is.
        step /= 1 + min(math.exp(proposed[slots.variance] - proposed[RESIDUAL]), _STRONGEST_SIGNAL)
        log_pi = log_share(slots, proposed) + step
        work.reflected[chain] = log_pi > 0
        log_pi = -max(abs(log_pi), 1e-300)
        proposed[slots.share] = log_pi - math.log(-math.expm1(log_pi))
    ratio, noise = _share_and_ratio(slots, proposed)[1], math.exp(proposed[RESIDUAL])
    set_conditionals(diagonal, scales, ratio, noise, sweep, chain)
    normals, threshold = sweep.normals[chain], sweep.threshold[chain]
    for j in range(sweep.used[chain]):
        normals[j] = rng.standard_normal()
    if slots.share == NO_SLOT:
        threshold[:] = -1
    else:
        for j in range(len(threshold)):
            work.uniforms[j] = rng.random()
        logit = proposed[slots.share]
        set_thresholds(diagonal, scales, ratio, noise, logit, work.uniforms, threshold)

    score, whole_score = sweep.score[chain], work.score[chain]
    for level in range(len(values)):
        score[level] = whole_score[level] - incidence.information[level] * values[level]
    for k in range(len(incidence.confounding)):
        add_scaled(score, dot(incidence.confounding[k], values), incidence.confounding[k])


@helper
def _accepts(
    rng: np.random.Generator,
    tuning: bool,
    work: _Work,
    sweep: Sweep,
    data: _Data,
    state: State,
    chain: int,
) -> bool:
    """Judge the proposal that the sweep carried, and move θ to it if it is accepted."""
    if not is_free(state.prior, data.slots.share):
        return True
    theta, proposed, ties = state.theta[chain], work.proposed[chain], state.ties[chain]
    log_ratio = log_prior(state.prior, proposed, ties) - log_prior(state.prior, theta, ties)
    # The step is symmetric in log π, and the prior is the density of logit π.
    log_ratio += log_sigmoid(-theta[data.slots.share]) - log_sigmoid(-proposed[data.slots.share])
    log_ratio += log_evidence_ratio(
        data.markers.diagonal,
        work.scales[chain],
        sweep.seen[chain],
        math.exp(theta[RESIDUAL]),
        _share_and_ratio(data.slots, theta),
        _share_and_ratio(data.slots, proposed),
    )
    accepted = math.log1p(-rng.random()) < log_ratio
    if accepted:
        copy(theta, proposed)
    if not accepted or work.reflected[chain]:
        work.stride[chain] *= -1
    if tuning:
        work.tuned[chain] += 1
        gain = 2 / (work.tuned[chain] + 10) ** 0.7
        growth = math.exp(gain * (accepted - _TARGET_ACCEPTANCE))
        work.stride[chain] *= min(growth, _LONGEST_STRIDE / abs(work.stride[chain]))
    return accepted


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
    rng: np.random.Generator, work: _Work, sweep: Sweep, data: _Data, state: State, chain: int
) -> None:
    effects, scales, values = sweep.previous[chain], work.scales[chain], work.values[chain]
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
    c = draw_scalars(rng, data.slots, summary, state, chain, work.proposed[chain])
    for j in range(len(effects)):
        effects[j] *= np.float32(c)
    for level in range(len(values)):
        values[level] *= np.float32(c)
    work.drift[chain] *= c
