"""One Gibbs sweep over the markers, for every prior of the form βⱼ ~ N(0, v·wⱼ) or exactly 0.

Marker j sees the data through rⱼ = xⱼᵀe + xⱼᵀxⱼβⱼ, and takes the effect rⱼ·shrinkⱼ + noise if
rⱼ²·shrinkⱼ exceeds a random threshold, else 0. Shrinkage and thresholds are made beforehand in
vectorised loops, so the serial loop has no exp, log, division or branch. A block of markers gets
its xⱼᵀe together, and passes changes along through its Gram matrix: exactly the single-site chain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, helper, ordered
from bayesgs.samplers.elementary import decay32, log32
from bayesgs.samplers.products import BLOCK, add_block, block_dots, decoded_chunks
from bayesgs.samplers.regression import Incidence
from bayesgs.samplers.simd import LANES, load, multiply_add, splat, store, total
from bayesgs.samplers.slabs import Slabs, choose

f32 = np.float32
_ENTRIES_PER_CHUNK = 2**18


class Markers(NamedTuple):
    """Genotypes, and their products under the term's precision C = diag(information) − AᵀA."""

    matrix: Array  # markers × levels, padded
    information: Array
    gram: Array  # row j: xⱼᵀCx for the markers of its block
    diagonal: Array  # xⱼᵀCxⱼ
    confounding: Array  # blocks × fixed effects × markers of the block: Axⱼ


class Sweep(NamedTuple):
    """The inputs, outputs and scratch of a sweep, with a row per chain."""

    shrink: Array
    spread: Array  # the conditional SD of an included effect; with slabs, the residual's
    threshold: Array
    normals: Array  # used from the front, one for each marker included
    score: Array  # by level, before the sweep
    previous: Array  # effects before the sweep
    effects: Array
    seen: Array  # rⱼ
    change: Array  # X·(effects − previous)
    used: Array  # how many normals
    remaining: Array
    fixed_change: Array
    dots: Array
    steps: Array
    rows: Array


def prepare_markers(matrix: Array, fills: Array | None, incidence: Incidence) -> Markers:
    """Work out the block products of a padded matrix, in float64, a few blocks at a time."""
    (markers, columns), levels = matrix.shape, len(incidence.information)
    information = aligned_zeros((columns,))
    information[:levels] = incidence.information
    gram = aligned_zeros((markers // BLOCK, BLOCK, BLOCK))
    confounding = aligned_zeros((markers // BLOCK, len(incidence.confounding), BLOCK))
    for place, entries in decoded_chunks(matrix, fills, levels, float, _ENTRIES_PER_CHUNK):
        shared = (entries @ incidence.confounding.T).reshape(-1, BLOCK, confounding.shape[1])
        entries *= np.sqrt(incidence.information)
        blocks = entries.reshape(-1, BLOCK, levels)
        gram[place] = blocks @ blocks.mT - shared @ shared.mT
        confounding[place] = shared.mT
    diagonal = np.maximum(gram.diagonal(axis1=1, axis2=2), 0).ravel()
    return Markers(matrix, information, gram.reshape(markers, BLOCK), diagonal, confounding)


def allocate_sweep(markers: Markers) -> Sweep:
    count, levels = markers.matrix.shape
    widths: dict[str, Any] = dict.fromkeys(Sweep._fields, count)
    widths |= dict.fromkeys(("score", "change", "remaining"), levels)
    widths |= {"fixed_change": markers.confounding.shape[1], "dots": BLOCK, "steps": BLOCK}
    arrays = {name: aligned_zeros((PAIR, width)) for name, width in widths.items()}
    return Sweep(**arrays | {"used": np.full(PAIR, count), "rows": np.zeros(BLOCK, np.int64)})


@helper
def set_conditionals(
    diagonal: Array, scales: Array, ratio: float, residual_variance: float, sweep: Sweep, chain: int
) -> None:
    """Set each marker's shrinkage and spread, for effect variances ratio·σ²·scales."""
    shrink, spread = sweep.shrink[chain], sweep.spread[chain]
    for j in range(len(diagonal)):
        own_ratio = f32(ratio) * scales[j]
        shrink[j] = own_ratio / (f32(1) + own_ratio * diagonal[j])
        spread[j] = math.sqrt(shrink[j] * f32(residual_variance))


@helper
def set_thresholds(
    diagonal: Array,
    scales: Array,
    ratio: float,
    residual_variance: float,
    logit_share: float,
    uniforms: Array,
    threshold: Array,
) -> None:
    """Turn uniforms into the thresholds that include each marker with its effect integrated out."""
    for j in range(len(diagonal)):
        odds = f32(uniforms[j] + 1e-17) / f32(1.0 - uniforms[j])
        inflation = math.sqrt(f32(1) + f32(ratio) * scales[j] * diagonal[j])
        threshold[j] = f32(2 * residual_variance) * (log32(odds * inflation) - f32(logit_share))


@helper
def run_sweep(
    markers: Markers, fills: Array | None, slabs: Slabs | None, sweep: Sweep, backward: bool
) -> None:
    """Draw new effects for both chains, in marker order or against it."""
    blocks = len(markers.confounding)
    dots, steps, fixed_change = sweep.dots, sweep.steps, sweep.fixed_change
    sweep.change[:] = 0
    fixed_change[:] = 0
    used0 = used1 = 0
    for turn in range(blocks):
        block = blocks - 1 - turn if backward else turn
        first = block * BLOCK
        for chain in range(PAIR):
            for i in range(0, len(markers.information), LANES):
                lost = multiply_add(load(sweep.change, (chain, i)), splat(-1), splat(0))
                weight, score = load(markers.information, (i,)), load(sweep.score, (chain, i))
                store(sweep.remaining, (chain, i), multiply_add(lost, weight, score))
        block_dots(markers.matrix, fills, first, sweep.remaining, dots)
        shared = markers.confounding[block]
        for k in range(len(shared)):
            for chain in range(PAIR):
                _add_row(dots, chain, fixed_change[chain, k], shared, k)

        for place in range(BLOCK):
            j = BLOCK - 1 - place if backward else place
            used0 += _draw_marker(markers, slabs, sweep, 0, first, j, used0)
            used1 += _draw_marker(markers, slabs, sweep, 1, first, j, used1)

        add_block(markers.matrix, fills, first, steps, sweep.rows, sweep.change)
        for k in range(len(shared)):
            for chain in range(PAIR):
                left = multiply_add(load(shared, (k, 0)), load(steps, (chain, 0)), splat(0))
                both = multiply_add(load(shared, (k, LANES)), load(steps, (chain, LANES)), left)
                fixed_change[chain, k] += total(both)
    sweep.used[0], sweep.used[1] = used0, used1


@ordered
def _add_row(dots: Array, chain: int, factor: float, matrix: Array, row: int) -> None:
    for i in (0, LANES):
        added = multiply_add(splat(factor), load(matrix, (row, i)), load(dots, (chain, i)))
        store(dots, (chain, i), added)


@ordered
def _draw_marker(
    markers: Markers, slabs: Slabs | None, sweep: Sweep, chain: int, first: int, j: int, used: int
) -> bool:
    marker = np.uintp(first + j)  # unsigned indices need no check for wrapping around
    previous = sweep.previous[chain, marker]
    seen = sweep.dots[chain, np.uintp(j)] + markers.diagonal[marker] * previous
    spread = sweep.spread[chain, marker]
    if slabs is None:
        shrink, threshold = sweep.shrink[chain, marker], sweep.threshold[chain, marker]
    else:
        shrink, threshold = choose(slabs, chain, marker, seen)
        spread *= math.sqrt(shrink)
    mean = seen * shrink
    included = seen * mean > threshold
    noise = spread * sweep.normals[chain, np.uintp(used)]
    effect = (mean + noise) * f32(included)
    sweep.seen[chain, marker], sweep.effects[chain, marker] = seen, effect
    sweep.steps[chain, np.uintp(j)] = effect - previous
    _add_row(sweep.dots, chain, previous - effect, markers.gram, first + j)
    return included


@helper
def log_evidence_ratio(
    diagonal: Array,
    scales: Array,
    seen: Array,
    residual_variance: float,
    old: tuple[float, float],
    new: tuple[float, float],
) -> float:
    """Return Σ log mⱼ(new)/mⱼ(old), for two pairs (share, v/σ²).

    mⱼ = 1 − π + π·exp(qⱼ)/√(1 + aⱼ) is marker j's likelihood with its effect integrated out.
    exp(qⱼ) overflows for a large QTL, so it is taken out of the logarithm.
    """
    log_ratio = np.float64(0)
    for j in range(len(diagonal)):
        signal = seen[j] * seen[j] * f32(0.5 / residual_variance)
        old_q, old_rest = _evidence(f32(old[0]), f32(old[1]) * scales[j], diagonal[j], signal)
        new_q, new_rest = _evidence(f32(new[0]), f32(new[1]) * scales[j], diagonal[j], signal)
        log_ratio += new_q - old_q + log32(new_rest / old_rest)
    return log_ratio


@ordered
def _evidence(
    share: np.float32, ratio: np.float32, diagonal: np.float32, signal: np.float32
) -> tuple[np.float32, np.float32]:
    kept = f32(1) / (f32(1) + ratio * diagonal)
    q = signal * ratio * kept
    excluded = decay32(q)
    return q, excluded + share * (math.sqrt(kept) - excluded)
