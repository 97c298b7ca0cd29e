"""A sweep that carries a proposal for π, or for one of the shapes of the markers' prior.

Given the indicators, π is pinned to about 1/√p. So each sweep runs under a proposed π′, at the same
term variance, and is accepted as an annealed Metropolis move that hands the markers over one at a
time; a fair coin for the order of the markers makes that reversible. Proposals keep their heading
until one is refused, so π crosses its posterior in runs, not by diffusion (Gustafson 1998).

The shapes of slabs take turns with π.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, helper
from bayesgs.samplers.hyperprior import NO_SLOT, RESIDUAL, log_prior, log_sigmoid
from bayesgs.samplers.marker_scalars import Slots, log_effect_variance, log_share
from bayesgs.samplers.regression import copy
from bayesgs.samplers.slabs import Slabs, keep_slabs, log_evidence, set_slabs
from bayesgs.samplers.sweep import Sweep, log_evidence_ratio, set_conditionals, set_thresholds

_TARGET_ACCEPTANCE = 0.7
_LONGEST_STRIDE = 4.0
_CERTAIN = 60.0  # as a logit
_STRONGEST_SIGNAL = 30.0


class Carrier(NamedTuple):
    """The proposals of a pair of chains. All but `turns` and `uniforms` have a row per chain."""

    turns: Array  # the free slots that the sweeps propose for
    moving: Array  # the slot proposed for
    proposed: Array
    stride: Array  # by slot; its sign is the heading
    tuned: Array
    reflected: Array  # whether the proposal bounced off π = 1
    scales: Array
    uniforms: Array

    @classmethod
    def of(cls, turns: list[int], markers: int, padded: int, pair: Pair) -> "Carrier":
        theta, scales = pair.state.theta, np.zeros((PAIR, padded), np.float32)
        scales[:, :markers] = 1  # padding has no effect
        return cls(
            turns=np.array(turns, np.int64),
            moving=np.full(PAIR, NO_SLOT),
            proposed=theta.copy(),
            stride=pair.rng.choice([-0.5, 0.5], theta.shape),
            tuned=np.zeros(theta.shape),
            reflected=np.zeros(PAIR, bool),
            scales=scales,
            uniforms=np.zeros(padded),
        )


@helper
def _share_and_ratio(slots: Slots, theta: Array) -> tuple[float, float]:
    log_ratio = log_effect_variance(slots, theta) - theta[RESIDUAL]
    return math.exp(log_share(slots, theta)), math.exp(log_ratio)


@helper
def _take_turn(rng: np.random.Generator, carrier: Carrier, slots: Slots, chain: int) -> None:
    proposed = carrier.proposed[chain]
    slot = carrier.moving[chain] = carrier.turns[int(rng.random() * len(carrier.turns))]
    # Short steps among the long ones keep a chain moving where few markers are included.
    step = carrier.stride[chain, slot] * 2 * rng.random()
    # The stronger the signal, the more the sweep can tell; the move leaves the signal as it is.
    step /= 1 + min(math.exp(proposed[slots.variance] - proposed[RESIDUAL]), _STRONGEST_SIGNAL)
    if slot != slots.share:
        proposed[slot] += step
        return
    log_pi = log_share(slots, proposed) + step
    carrier.reflected[chain] = log_pi > 0
    log_pi = -max(abs(log_pi), 1e-300)
    proposed[slot] = log_pi - math.log(-math.expm1(log_pi))


@helper
def propose(
    rng: np.random.Generator,
    carrier: Carrier,
    slabs: Slabs | None,
    sweep: Sweep,
    slots: Slots,
    diagonal: Array,
    theta: Array,
    chain: int,
) -> None:
    """Choose the θ that the next sweep runs under, and make all that the sweep reads of it."""
    proposed, scales = carrier.proposed[chain], carrier.scales[chain]
    carrier.reflected[chain] = False
    copy(proposed, theta)
    if len(carrier.turns):
        _take_turn(rng, carrier, slots, chain)
    ratio, noise = _share_and_ratio(slots, proposed)[1], math.exp(proposed[RESIDUAL])
    normals, threshold = sweep.normals[chain], sweep.threshold[chain]
    for j in range(sweep.used[chain]):
        normals[j] = rng.standard_normal()
    if slabs is not None:
        logit = _CERTAIN if slots.share == NO_SLOT else proposed[slots.share]
        set_slabs(rng, slabs, chain, diagonal, proposed, ratio, noise, logit)
        for j in range(len(diagonal)):
            sweep.spread[chain, j] = math.sqrt(noise) * (j < slots.markers)
        return
    set_conditionals(diagonal, scales, ratio, noise, sweep, chain)
    if slots.share == NO_SLOT:
        threshold[:] = -1
        return
    for j in range(len(threshold)):
        carrier.uniforms[j] = rng.random()
    set_thresholds(
        diagonal, scales, ratio, noise, proposed[slots.share], carrier.uniforms, threshold
    )


@helper
def accepts(
    rng: np.random.Generator,
    carrier: Carrier,
    slabs: Slabs | None,
    sweep: Sweep,
    slots: Slots,
    diagonal: Array,
    state: State,
    chain: int,
    tuning: bool,
) -> bool:
    """Judge the proposal that the sweep carried, and take up its θ and scales if it is accepted."""
    theta, proposed, ties = state.theta[chain], carrier.proposed[chain], state.ties[chain]
    slot, scales, accepted = carrier.moving[chain], carrier.scales[chain], True
    if slot != NO_SLOT:
        log_ratio = log_prior(state.prior, proposed, ties) - log_prior(state.prior, theta, ties)
        if slot == slots.share:  # the step is symmetric in log π; the prior is of logit π
            log_ratio += log_sigmoid(-theta[slot]) - log_sigmoid(-proposed[slot])
        seen, noise = sweep.seen[chain], math.exp(theta[RESIDUAL])
        old, new = _share_and_ratio(slots, theta), _share_and_ratio(slots, proposed)
        if slabs is None:
            log_ratio += log_evidence_ratio(diagonal, scales, seen, noise, old, new)
        else:
            log_ratio += log_evidence(slabs, chain, diagonal, seen, proposed, new[0], new[1], noise)
            log_ratio -= log_evidence(slabs, chain, diagonal, seen, theta, old[0], old[1], noise)
        accepted = math.log1p(-rng.random()) < log_ratio
        _steer(carrier, chain, accepted, tuning)
    if accepted:
        copy(theta, proposed)
        if slabs is not None:
            keep_slabs(rng, slabs, chain, theta, sweep.effects[chain], scales[: slots.markers])
    return accepted


@helper
def _steer(carrier: Carrier, chain: int, accepted: bool, tuning: bool) -> None:
    slot, stride = carrier.moving[chain], carrier.stride[chain]
    if not accepted or carrier.reflected[chain]:
        stride[slot] *= -1
    if tuning:
        carrier.tuned[chain, slot] += 1
        gain = 2 / (carrier.tuned[chain, slot] + 10) ** 0.7
        growth = math.exp(gain * (accepted - _TARGET_ACCEPTANCE))
        stride[slot] *= min(growth, _LONGEST_STRIDE / abs(stride[slot]))
