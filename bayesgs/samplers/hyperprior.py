"""The joint prior of the scalars θ: each a log variance or the logit of a share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesgs.samplers.compiled import Array, helper
from bayesgs.samplers.tables import Table, look_up

RESIDUAL = 0
"""The slot of θ that holds the log residual variance."""

NO_SLOT = -1
_FIRST, _LAST, _PER, _IS_SHARE, _TILT, _TWICE_SHAPE = range(6)


@dataclass(frozen=True)
class Coordinate:
    """One element of θ.

    Attributes
    ----------
    table
        Its log prior density, or None if it is fixed.
    centre, spread
        Where chains start around, or the fixed value, and how far from it they may start.
    per
        If set, the table describes this variance divided by the variance or share in that slot.
    tilt, shape
        If set, the table is that of Beta(shape, shape), and both shapes grow by exp(θ[tilt]) − 1.
    weight, power, slope
        The residual's coordinate adds −slope·θ − power·log(1 + Σ weight·variance/σ²) to the prior.
    """

    table: Table | None
    centre: float
    is_share: bool = False
    per: int = NO_SLOT
    spread: float = 2.0
    tilt: int = NO_SLOT
    shape: float = 0.0  # a multiple of ½
    weight: float = 0.0
    power: float = 0.0
    slope: float = 0.0

    def bounds(self) -> tuple[float, float]:
        if self.table is None or self.per != NO_SLOT:
            return -np.inf, np.inf
        return self.table.support()


class Hyperprior(NamedTuple):
    """Coordinates packed for kernels."""

    pieces: Array
    layout: Array
    total: Array  # the power, the slope, and each slot's weight


def pack(coordinates: Sequence[Coordinate]) -> Hyperprior:
    pieces, layout, first = [np.empty((0, 4))], [], 0
    for coordinate in coordinates:
        table = np.empty((0, 4)) if coordinate.table is None else coordinate.table.packed()
        links = coordinate.per, coordinate.is_share, coordinate.tilt, round(2 * coordinate.shape)
        layout.append([first, first + len(table) - 1, *links])
        pieces.append(table)
        first += len(table)
    total = [
        coordinates[RESIDUAL].power,
        coordinates[RESIDUAL].slope,
        *(x.weight for x in coordinates),
    ]
    return Hyperprior(np.vstack(pieces), np.array(layout, np.int64), np.array(total, float))


def free_slots(prior: Hyperprior, slots: Sequence[int]) -> list[int]:
    return [slot for slot in slots if prior.layout[slot, _LAST] >= prior.layout[slot, _FIRST]]


def dispersed_start(coordinates: Sequence[Coordinate], rng: np.random.Generator) -> Array:
    """Draw θ widely around the centres, then move it into the body of its prior."""
    theta = np.array([coordinate.centre for coordinate in coordinates])
    for slot in np.argsort([coordinate.per != NO_SLOT for coordinate in coordinates]):
        table, per = coordinates[slot].table, coordinates[slot].per
        if table is None:
            continue
        divisor = 0.0 if per == NO_SLOT else theta[per]
        if per != NO_SLOT and coordinates[per].is_share:
            divisor = -np.logaddexp(0, -divisor)
        wanted = theta[slot] - divisor + rng.uniform(-1, 1) * coordinates[slot].spread
        masses = table.masses()
        body = table.centres()[masses > 1e-12 * masses.max()]
        theta[slot] = divisor + body[np.argmin(np.abs(body - wanted))]
    return theta


@helper
def log_sigmoid(x: float) -> float:
    return min(x, 0.0) - math.log1p(math.exp(-abs(x)))


@helper
def is_free(prior: Hyperprior, slot: int) -> bool:
    return slot != NO_SLOT and prior.layout[slot, _LAST] >= prior.layout[slot, _FIRST]


@helper
def _total_ratio(prior: Hyperprior, theta: Array) -> float:
    ratio = 1.0
    for slot in range(len(theta)):
        if prior.total[2 + slot]:
            ratio += prior.total[2 + slot] * math.exp(theta[slot] - theta[RESIDUAL])
    return ratio


@helper
def log_prior(prior: Hyperprior, theta: Array, ties: Array) -> float:
    """Return the log density of θ, up to a constant.

    `ties[slot]` is the count and the sum of squares of normal effects that borrow that slot's
    variance from the term that owns it; every update of the variance has to see them.
    """
    total = -prior.total[1] * theta[RESIDUAL]
    if prior.total[0]:
        total -= prior.total[0] * math.log(_total_ratio(prior, theta))
    for slot in range(len(theta)):
        if not is_free(prior, slot):
            continue
        if ties[slot, 0] > 0:
            total -= (ties[slot, 0] * theta[slot] + ties[slot, 1] * math.exp(-theta[slot])) / 2
        total += log_prior_of(prior, theta, slot)[0]
    return total


@helper
def log_prior_and_gradient(prior: Hyperprior, theta: Array, gradient: Array) -> float:
    """As `log_prior`, for moves of slots that have no ties or slope, and tilt no others."""
    total = 0.0
    gradient[:] = 0
    if prior.total[0]:
        ratio = _total_ratio(prior, theta)
        total -= prior.total[0] * math.log(ratio)
        for slot in range(len(theta)):
            own = prior.total[2 + slot] * math.exp(theta[slot] - theta[RESIDUAL])
            gradient[slot] -= prior.total[0] * own / ratio
    for slot in range(len(theta)):
        if not is_free(prior, slot):
            continue
        (value, slope), per = log_prior_of(prior, theta, slot), prior.layout[slot, _PER]
        total += value
        gradient[slot] += slope
        if per != NO_SLOT:
            gradient[per] -= slope / (1 + math.exp(theta[per]) * prior.layout[per, _IS_SHARE])
    return total


@helper
def log_prior_of(prior: Hyperprior, theta: Array, slot: int) -> tuple[float, float]:
    """Return one free slot's log density, and its slope."""
    x, per = theta[slot], prior.layout[slot, _PER]
    if per != NO_SLOT:
        x -= log_sigmoid(theta[per]) if prior.layout[per, _IS_SHARE] else theta[per]
    value, slope = look_up(prior.pieces, prior.layout[slot, _FIRST], prior.layout[slot, _LAST], x)
    if prior.layout[slot, _TILT] != NO_SLOT:
        eta = math.exp(theta[prior.layout[slot, _TILT]])
        shape = eta + (prior.layout[slot, _TWICE_SHAPE] - 2) / 2
        value += (eta - 1) * (2 * log_sigmoid(x) - x)
        value += math.lgamma(2 * shape) - 2 * math.lgamma(shape)
        slope -= (eta - 1) * math.tanh(x / 2)
    return value, slope
