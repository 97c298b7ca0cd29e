"""A marker's prior as a mixture of several normal *slabs* and 0, integrated out within the sweep.

With rⱼ what the marker sees of the data, slab k wins if rⱼ²·shrinkₖ exceeds its random threshold by
the most. That is the Gumbel-max rule, whose logarithms are all taken before the sweep.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, helper, inlined
from bayesgs.samplers.elementary import decay32, log32

f32 = np.float32


class Slabs(NamedTuple):
    """The slabs' rising `sizes`, and the slots of the `splits` that break a stick into shares."""

    sizes: Array
    splits: Array
    shrink: Array  # chain × slab × marker
    threshold: Array
    chosen: Array  # chain × marker
    shares: Array  # the rest is scratch
    work: Array
    scale_draws: Array

    @classmethod
    def of(cls, sizes: Array, splits: Sequence[int], markers: int, pair: Pair) -> "Slabs":
        """Make room for a pair of chains."""
        return cls(
            sizes,
            np.array(splits, np.int64),
            aligned_zeros((PAIR, len(sizes), markers)),
            aligned_zeros((PAIR, len(sizes), markers)),
            np.zeros((PAIR, markers), np.uint32),
            np.zeros(len(sizes)),
            aligned_zeros((2, markers)),
            pair.buffer(markers),
        )


@helper
def _set_shares(slabs: Slabs, theta: Array) -> float:
    """Write each slab's share of the included markers, and return their mean size."""
    left, mean = 1.0, 0.0
    for k in range(len(slabs.sizes)):
        logit = theta[slabs.splits[k]] if k < len(slabs.splits) else np.inf
        slabs.shares[k] = left / (1 + math.exp(-logit))
        left /= 1 + math.exp(logit)
        mean += slabs.shares[k] * slabs.sizes[k]
    return mean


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
    ratio /= _set_shares(slabs, theta)
    null, own = slabs.work[0], slabs.work[1]
    for j in range(len(diagonal)):
        null[j] = rng.standard_exponential() + 1e-15
    for k in range(len(slabs.sizes)):
        for j in range(len(diagonal)):
            own[j] = rng.standard_exponential() + 1e-15
        size, log_odds = f32(ratio * slabs.sizes[k]), f32(logit_share + math.log(slabs.shares[k]))
        shrink, threshold = slabs.shrink[chain, k], slabs.threshold[chain, k]
        for j in range(len(diagonal)):
            inflation = f32(1) + size * diagonal[j]
            shrink[j] = size / inflation
            cost = log32(own[j] / null[j] * math.sqrt(inflation)) - log_odds
            threshold[j] = f32(2 * noise) * cost


@inlined
def choose(slabs: Slabs, chain: int, marker: np.uintp, seen: np.float32) -> tuple[f32, f32]:
    """Return the best slab's shrinkage and threshold."""
    best, lead = np.uintp(0), f32(-np.inf)
    for k in range(len(slabs.sizes)):
        slab = np.uintp(k)
        own = seen * seen * slabs.shrink[chain, slab, marker] - slabs.threshold[chain, slab, marker]
        best, lead = (slab, own) if own > lead else (best, lead)
    slabs.chosen[chain, marker] = best
    return slabs.shrink[chain, best, marker], slabs.threshold[chain, best, marker]


@helper
def log_evidence(
    slabs: Slabs,
    diagonal: Array,
    seen: Array,
    theta: Array,
    share: float,
    ratio: float,
    noise: float,
) -> float:
    """Return Σ log mⱼ, each marker's likelihood with its slab and its effect integrated out."""
    ratio /= _set_shares(slabs, theta)
    widest, rest, size = slabs.work[0], slabs.work[1], f32(ratio * slabs.sizes[-1])
    for j in range(len(diagonal)):
        widest[j] = seen[j] * seen[j] * f32(0.5 / noise) * size / (f32(1) + size * diagonal[j])
        rest[j] = f32(1 - share) * decay32(widest[j])
    for k in range(len(slabs.sizes)):
        size, weight = f32(ratio * slabs.sizes[k]), f32(share * slabs.shares[k])
        for j in range(len(diagonal)):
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
    mean = _set_shares(slabs, theta)
    for j in range(len(scales)):
        left, drawn = rng.random(), 0
        for k in range(len(slabs.splits)):
            left -= slabs.shares[k]
            drawn += left > 0
        scales[j] = slabs.sizes[np.intp(slabs.chosen[chain, j]) if effects[j] else drawn] / mean
