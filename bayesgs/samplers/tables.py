"""A log density of one variable as a table, which kernels can read whatever the density is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesgs.samplers.compiled import Array, helper

TOLERANCE = 1e-6
"""Largest error in the log density at the points checked, relative to its fall from the peak where
that is more than 1."""

_FIRST_STEP = 0.125
_NARROWEST = 1e-10
_MOST_PIECES = 100_000
_NEGLIGIBLE_FALL = 30.0


@dataclass(frozen=True)
class Table:
    """Quadratic pieces between knots. The density is zero outside them."""

    knots: Array
    left: Array
    middle: Array
    right: Array

    def packed(self) -> Array:
        """Return rows of (start, constant, slope, curvature), and a closing row."""
        width = np.diff(self.knots)
        inside = np.isfinite(self.left + self.middle + self.right)
        left, middle, right = np.where(inside, [self.left, self.middle, self.right], 0.0)
        slope = (4 * middle - 3 * left - right) / width
        curvature = 2 * (left - 2 * middle + right) / width**2
        pieces = [self.knots[:-1], np.where(inside, left, -np.inf), slope, curvature]
        return np.vstack([np.column_stack(pieces), [self.knots[-1], -np.inf, 0, 0]])

    def masses(self) -> Array:
        """Return the probability within each piece."""
        left, middle, right = np.exp([self.left, self.middle, self.right])
        inside = np.isfinite(self.left + self.middle + self.right)
        return np.where(inside, np.diff(self.knots) * (left + 4 * middle + right) / 6, 0.0)

    def shifted(self, offset: float) -> "Table":
        return replace(self, knots=self.knots + offset)

    def support(self) -> tuple[float, float]:
        inside = np.flatnonzero(np.isfinite(self.left + self.middle + self.right))
        return float(self.knots[inside[0]]), float(self.knots[inside[-1] + 1])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        below = np.append(0, np.cumsum(self.masses()))
        return np.interp(rng.uniform(0, below[-1], count), below, self.knots)

    def centres(self) -> Array:
        return (self.knots[:-1] + self.knots[1:]) / 2


def tabulate(
    log_density: Callable[[Array], Array], reach: float, through: float | None = None
) -> Table:
    """Tabulate a log density on (−reach, reach), halving pieces until they fit.

    Halving also finds kinks and the edges of a bounded support. `through` is a point to include,
    for a density so narrow that the first grid would miss it.
    """

    def evaluate(points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = log_density(points.ravel()).reshape(points.shape)
        return np.where(np.isfinite(values), values, -np.inf)

    knots = np.arange(-reach, reach + _FIRST_STEP, _FIRST_STEP)
    if through is not None:
        knots = np.union1d(knots, [through])
    starts, widths = knots[:-1], np.diff(knots)
    finished, peak = [], -np.inf
    while len(starts):
        values = evaluate(starts + widths * np.linspace(0, 1, 5)[:, None])
        peak = max(peak, values.max())
        split = _misfits(values, peak) & (widths > _NARROWEST) & (len(starts) < _MOST_PIECES)
        finished.append(np.vstack([starts, values[::2]])[:, ~split])
        starts = np.concatenate([starts[split], starts[split] + widths[split] / 2])
        widths = np.tile(widths[split] / 2, 2)
    pieces = np.hstack(finished)
    starts, left, middle, right = pieces[:, np.argsort(pieces[0])]
    return Table(np.append(starts, knots[-1]), left, middle, right)


def _misfits(values: Array, peak: float) -> Array:
    """Mark pieces that hold an edge, that their parabola misses, or too steep to integrate."""
    inside = np.isfinite(values)
    left, first_quarter, middle, last_quarter, right = np.where(inside, values, 0.0)
    error = np.maximum(
        np.abs((3 * left + 6 * middle - right) / 8 - first_quarter),
        np.abs((3 * right + 6 * middle - left) / 8 - last_quarter),
    )
    missed = error > TOLERANCE * np.maximum(1, peak - middle)
    highest = values.max(axis=0)
    steep = (highest > peak - _NEGLIGIBLE_FALL) & (highest > values.min(axis=0) + 1)
    return np.where(inside.all(axis=0), missed | steep, inside.any(axis=0))


@helper
def look_up(pieces: Array, first: int, last: int, x: float) -> tuple[float, float]:
    """Return the value and the slope of the table that is packed in rows first to last."""
    if not pieces[first, 0] <= x < pieces[last, 0]:
        return -np.inf, 0.0
    while last - first > 1:
        half = (first + last) >> 1
        if x < pieces[half, 0]:
            last = half
        else:
            first = half
    offset = x - pieces[first, 0]
    slope, curvature = pieces[first, 2], pieces[first, 3]
    return pieces[first, 1] + offset * (slope + offset * curvature), slope + 2 * offset * curvature
