"""A sweep that carries a proposal for π, or for one of the shapes of the markers' prior.

Given the indicators, π is pinned to about 1/√p. So each sweep runs under a proposed π′, at the same
term variance, and is accepted as an annealed Metropolis move that hands the markers over one at a
time; a fair coin for the order of the markers makes that reversible. Proposals keep their heading
until one is refused, so π crosses its posterior in runs, not by diffusion (Gustafson 1998).

With several classes of effects, each in turn trades markers with the class of no effect. The data
can pin the large classes' shares and say little of the smallest's, which then moves alone. Other
shapes, and the classes under a fixed π, take steps in their logits.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, helper
from bayesgs.samplers.hyperprior import NO_SLOT, RESIDUAL, free_slots, log_prior, log_sigmoid
from bayesgs.samplers.marker_scalars import Slots, log_effect_variance, log_share
from bayesgs.samplers.regression import copy
from bayesgs.samplers.slabs import Slabs, keep_slabs, log_evidence, set_slabs
from bayesgs.samplers.sweep import Sweep, log_evidence_ratio, set_conditionals, set_thresholds

_TARGET_ACCEPTANCE = 0.7
_LONGEST_STRIDE = 4.0
_CERTAIN = 60.0  # as a logit
_STRONGEST_SIGNAL = 30.0


class Carrier(NamedTuple):
    """The proposals of a pair of chains. From `moving` to `scales`, each has a row per chain."""

    turns: Array  # the free slots that the sweeps propose for
    stick: Array  # those that break all markers into classes: a free π, and then any splits
    moving: Array  # the slot proposed for
    proposed: Array
    stride: Array  # by slot; its sign is the heading
    tuned: Array
    reflected: Array  # whether the proposal bounced off π = 1
    scales: Array
    uniforms: Array
    shares: Array

    @classmethod
    def of(cls, share: int, shapes: list[int], markers: int, padded: int, pair: Pair) -> "Carrier":
        """Make room for the proposals of π, which may be NO_SLOT, and of the slabs' shapes."""
        turns = free_slots(pair.state.prior, [*{share} - {NO_SLOT}, *shapes])
        stick = [share, *shapes] if share in turns else []
        theta, scales = pair.state.theta, np.zeros((PAIR, padded), np.float32)
        scales[:, :markers] = 1  # padding has no effect
        return cls(
            turns=np.array(turns, np.int64),
            stick=np.array(stick, np.int64),
            moving=np.full(PAIR, NO_SLOT),
            proposed=theta.copy(),
            stride=pair.rng.choice([-0.5, 0.5], theta.shape),
            tuned=np.zeros(theta.shape),
            reflected=np.zeros(PAIR, bool),
            scales=scales,
            uniforms=np.zeros(padded),
            shares=np.zeros(len(stick)),
        )


@helper
def _share_and_ratio(slots: Slots, theta: Array) -> tuple[float, float]:
    log_ratio = log_effect_variance(slots, theta) - theta[RESIDUAL]
    return math.exp(log_share(slots, theta)), math.exp(log_ratio)


@helper
def _trade(stick: Array, shares: Array, moved: int, step: float, theta: Array) -> bool:
    """Step in the log of one class's share, at the cost of the markers with no effect.

    Say whether it bounced off the point where none of those are left.
    """
    null, left = 1 / (1 + math.exp(theta[stick[0]])), 1 / (1 + math.exp(-theta[stick[0]]))
    for k in range(1, len(stick)):
        shares[k - 1] = left / (1 + math.exp(-theta[stick[k]]))
        left /= 1 + math.exp(theta[stick[k]])
    shares[-1] = left
    both, log_part = null + shares[moved], step - math.log1p(null / shares[moved])
    bounced, log_part = log_part > 0, -max(abs(log_part), 1e-300)
    null, shares[moved] = -both * math.expm1(log_part), both * math.exp(log_part)
    larger = shares[-1]
    for k in range(len(stick) - 1, 0, -1):
        theta[stick[k]] = math.log(shares[k - 1] / larger)
        larger += shares[k - 1]
    theta[stick[0]] = math.log(larger / null)
    return bounced


@helper
def _take_turn(rng: np.random.Generator, carrier: Carrier, slots: Slots, chain: int) -> None:
    proposed = carrier.proposed[chain]
    turn = int(rng.random() * len(carrier.turns))
    slot = carrier.moving[chain] = carrier.turns[turn]
    # Short steps among the long ones keep a chain moving where few markers are included.
    step = carrier.stride[chain, slot] * 2 * rng.random()
    # The stronger the signal, the more the sweep can tell; the move leaves the signal as it is.
    step /= 1 + min(math.exp(proposed[slots.variance] - proposed[RESIDUAL]), _STRONGEST_SIGNAL)
    if len(carrier.stick):
        carrier.reflected[chain] = _trade(carrier.stick, carrier.shares, turn, step, proposed)
    else:
        proposed[slot] += step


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
        if len(carrier.stick):  # the step is symmetric in a log share; the prior is of logits
            log_ratio += log_sigmoid(-theta[slots.share]) - log_sigmoid(-proposed[slots.share])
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
