"""A marker's prior as a mixture of several normal *slabs* and 0, integrated out within the sweep.

With rⱼ what the marker sees of the data, slab k wins if rⱼ²·shrinkₖ exceeds its random threshold by
the most. That is the Gumbel-max rule, whose logarithms are all taken before the sweep.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, helper, ordered
from bayesgs.samplers.elementary import decay32, log32
from bayesgs.samplers.regression import copy
from bayesgs.samplers.strata import STRATA, locate, set_strata

f32 = np.float32


class Slabs(NamedTuple):
    """The slabs' rising `sizes`, and the slots of the `splits` that break a stick into shares.

    Without sizes they are the horseshoe's strata, and the one split is its π.
    """

    sizes: Array
    splits: Array
    shrink: Array  # chain × slab × marker
    threshold: Array
    quantiles: Array
    chosen: Array  # chain × marker: by the last sweep, and by the last that was accepted
    held: Array
    scale_draws: Array
    shares: Array  # the rest is scratch
    scales: Array
    work: Array

    @classmethod
    def of(cls, sizes: Array, splits: Sequence[int], markers: int, pair: Pair) -> "Slabs":
        """Make room for a pair of chains."""
        count = len(sizes) or STRATA
        shrink, threshold, quantiles = aligned_zeros((3, PAIR, count, markers))
        quantiles[:] = 0.5
        chosen, held = np.zeros((2, PAIR, markers), np.uint32)
        scratch = np.zeros(count), aligned_zeros((count, markers)), aligned_zeros((2, markers))
        state = shrink, threshold, quantiles, chosen, held, pair.buffer(markers)
        return cls(sizes, np.array(splits, np.int64), *state, *scratch)

    def load(self, theta: Array, scales: Array) -> None:
        if not len(self.sizes):
            stratum, quantiles = locate(expit(theta[self.splits[0]]), scales)
            self.held[:, : len(scales)] = stratum
            self.quantiles[:, stratum, np.arange(len(scales))] = quantiles


@helper
def _set_prior(slabs: Slabs, chain: int, theta: Array) -> None:
    """Write each slab's share of the included markers, and each marker's local scale in it."""
    if not len(slabs.sizes):
        pi = 1 / (1 + math.exp(-theta[slabs.splits[0]]))
        set_strata(pi, slabs.quantiles[chain], slabs.shares, slabs.scales)
        return
    left, mean = 1.0, 0.0
    for k in range(len(slabs.sizes)):
        logit = theta[slabs.splits[k]] if k < len(slabs.splits) else np.inf
        slabs.shares[k] = left / (1 + math.exp(-logit))
        left /= 1 + math.exp(logit)
        mean += slabs.shares[k] * slabs.sizes[k]
    for k in range(len(slabs.sizes)):
        scale, scales = f32(slabs.sizes[k] / mean), slabs.scales[k]
        for j in range(len(scales)):
            scales[j] = scale


@helper
def set_slabs(
    rng: np.random.Generator,
    slabs: Slabs,
    chain: int,
    diagonal: Array,
    theta: Array,
    ratio: float,
    noise: float,
    logit_share: float,
) -> None:
    """Set each slab's shrinkage and threshold, for a mean effect variance of ratio·noise."""
    null, own, held = slabs.work[0], slabs.work[1], slabs.held[chain]
    for k in range(0 if len(slabs.sizes) else STRATA):
        quantiles = slabs.quantiles[chain, k]
        for j in range(len(quantiles)):
            fresh = f32(rng.random())
            quantiles[j] = quantiles[j] if held[j] == k else fresh
    _set_prior(slabs, chain, theta)
    for j in range(len(diagonal)):
        null[j] = rng.standard_exponential() + 1e-15 if len(slabs.sizes) else 1.0
    for k in range(len(slabs.shares)):
        for j in range(len(diagonal)):
            own[j] = rng.standard_exponential() + 1e-15
        scales, log_odds = slabs.scales[k], f32(logit_share + math.log(slabs.shares[k]))
        shrink, threshold = slabs.shrink[chain, k], slabs.threshold[chain, k]
        for j in range(len(diagonal)):
            inflation = f32(1) + f32(ratio) * scales[j] * diagonal[j]
            shrink[j] = f32(ratio) * scales[j] / inflation
            cost = log32(own[j] / null[j] * math.sqrt(inflation)) - log_odds
            threshold[j] = f32(2 * noise) * cost


@ordered
def choose(slabs: Slabs, chain: int, marker: np.uintp, seen: np.float32) -> tuple[f32, f32]:
    """Return the best slab's shrinkage and threshold."""
    best, lead = np.uintp(0), f32(-np.inf)
    for k in range(len(slabs.shares)):
        slab = np.uintp(k)
        own = seen * seen * slabs.shrink[chain, slab, marker] - slabs.threshold[chain, slab, marker]
        best, lead = (slab, own) if own > lead else (best, lead)
    slabs.chosen[chain, marker] = best
    return slabs.shrink[chain, best, marker], slabs.threshold[chain, best, marker]


@helper
def log_evidence(
    slabs: Slabs,
    chain: int,
    diagonal: Array,
    seen: Array,
    theta: Array,
    share: float,
    ratio: float,
    noise: float,
) -> float:
    """Return Σ log mⱼ, each marker's likelihood with its slab and its effect integrated out."""
    _set_prior(slabs, chain, theta)
    widest, rest = slabs.work[0], slabs.work[1]
    for j in range(len(diagonal)):
        size = f32(ratio) * max(slabs.scales[-1, j], slabs.scales[-2, j])
        widest[j] = seen[j] * seen[j] * f32(0.5 / noise) * size / (f32(1) + size * diagonal[j])
        rest[j] = f32(1 - share) * decay32(widest[j])
    for k in range(len(slabs.shares)):
        scales, weight = slabs.scales[k], f32(share * slabs.shares[k])
        for j in range(len(diagonal)):
            size = f32(ratio) * scales[j]
            kept = f32(1) / (f32(1) + size * diagonal[j])
            behind = abs(widest[j] - seen[j] * seen[j] * f32(0.5 / noise) * size * kept)
            rest[j] += weight * math.sqrt(kept) * decay32(behind)
    total = np.float64(0)
    for j in range(len(diagonal)):
        total += widest[j] + log32(rest[j])
    return total


@helper
def keep_slabs(
    rng: np.random.Generator, slabs: Slabs, chain: int, theta: Array, effects: Array, scales: Array
) -> None:
    """Set the scales to those of the slabs chosen. An excluded marker's comes from the prior."""
    _set_prior(slabs, chain, theta)
    held = slabs.held[chain]
    copy(held, slabs.chosen[chain])
    for j in range(len(scales) if len(slabs.sizes) else 0):
        left, drawn = rng.random(), 0
        for k in range(len(slabs.splits)):
            left -= slabs.shares[k]
            drawn += left > 0
        held[j] = np.intp(held[j]) if effects[j] else drawn
    for j in range(len(scales)):
        scales[j] = slabs.scales[held[j], j]
