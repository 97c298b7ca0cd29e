"""The horseshoe as a few slabs: one in each stratum of the half-Cauchy's tail probability t.

A marker keeps its own quantile in its own stratum, and draws one from the prior in each of the
others. Choosing among those is exact (Carlin and Chib 1995), and can switch a QTL on in one sweep.
The strata end at powers of π/2. The farthest comes twice, so that a marker can move within it.
"""

import math

import numpy as np

from bayesgs.samplers.compiled import Array, helper, ordered

f32 = np.float32
STRATA = 5
_TOP = np.array([0.0, 1.0, 2.0, 3.0, 3.0]) / 3
_SMALLEST = f32(1e-20)


@helper
def set_strata(pi: float, quantiles: Array, shares: Array, scales: Array) -> None:
    """Write each stratum's probability, and each marker's local scale in it."""
    odds, inverse_pi = f32((pi / (1 - pi)) ** 2), f32(1 / pi)
    for k in range(STRATA):
        top, is_farthest = (pi / 2) ** _TOP[k], _TOP[k] == 1
        bottom = 0.0 if is_farthest else (pi / 2) ** _TOP[k + 1]
        shares[k] = (top - bottom) / (1 + is_farthest)
        low, width, own, out = f32(bottom), f32(top - bottom), quantiles[k], scales[k]
        for j in range(len(out)):
            t = low + width * own[j]
            slab, spike = odds * _sine(f32(1) - t) ** 2, _sine(t) ** 2
            out[j] = slab / (slab + spike) * inverse_pi + _SMALLEST


@ordered
def _sine(t: np.float32) -> np.float32:
    """Return sin(t·π/2) for t from 0 to 1, by a series that LLVM can vectorise."""
    x = t * f32(math.pi / 2)
    y = x * x
    tail = f32(-1 / 5040) + y * (f32(1 / 362880) - y * f32(1 / 39916800))
    return x * (f32(1) + y * (f32(-1 / 6) + y * (f32(1 / 120) + y * tail)))


def locate(pi: float, scales: Array) -> tuple[Array, Array]:
    """Return the strata and the quantiles that give these local scales."""
    t = np.arctan(pi / (1 - pi) * np.sqrt(np.maximum(1 / (scales * pi) - 1, 0))) * 2 / np.pi
    edges = np.append((pi / 2) ** _TOP[:-1], 0)
    stratum = np.sum(t[:, None] < edges[1:], axis=1)
    return stratum, (t - edges[stratum + 1]) / (edges[stratum] - edges[stratum + 1])
