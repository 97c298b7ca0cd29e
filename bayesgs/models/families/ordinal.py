"""Classes in order: a record shows between which thresholds its liability, mean + N(0, 1), lies."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from scipy.special import ndtr, ndtri

from bayesgs.data.labels import as_labels, levels_of
from bayesgs.data.readers.tables import MISSING_NUMBER
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.families.family import Family, require_bounded
from bayesgs.models.trial import Trial
from bayesgs.samplers.chains import Draws, Pair
from bayesgs.samplers.responses import Ordered, Redraw

MOST_CLASSES = 50


def class_numbers(column: pd.Series, family: str) -> tuple[np.ndarray, dict[float, str]]:
    """Return a number for each row's class, and the labels by number. Numbers keep their value."""
    labels = pd.Series(as_labels(column), dtype=object)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        order = list(as_labels(column.cat.categories))
    else:
        labels = labels.mask(labels.str.lower().isin(MISSING_NUMBER - {"none"}))
        order = sorted(levels_of(labels.to_numpy()))
        if not (numbers := pd.to_numeric(pd.Series(order, dtype=object), errors="coerce")).hasnans:
            by_label = dict(zip(order, numbers.astype(float), strict=True))
            return labels.map(by_label).to_numpy(float), {x: k for k, x in by_label.items()}
        if family != "binary":
            raise DataError(
                f"The order of {preview(order, 10)} in {column.name!r} is not known. Use numbers, "
                "or pd.Categorical(column, [lowest, ..., highest], ordered=True) (--classes)."
            )
    by_label = {label: float(code) for code, label in enumerate(order)}
    return labels.map(by_label).to_numpy(float), {x: k for k, x in by_label.items()}


class Ordinal(Family):
    """The threshold nearest the middle of the records is 0, and the intercept stands in for it."""

    def __init__(self, trial: Trial, name: str, labels: Mapping[float, str]) -> None:
        super().__init__(trial)
        values, self.observed, counts = np.unique(trial.y, return_inverse=True, return_counts=True)
        self.name, self.classes = name, {value: labels[value] for value in values}
        if len(values) > (most := 2 if name == "binary" else MOST_CLASSES):
            raise DataError(
                f"family={name!r} takes up to {most} classes, but {trial.response!r} has "
                f"{preview(self.classes.values(), 6)}."
            )
        if trial.weight is not None:
            raise ModelError(f"family={name!r} takes no weights. Repeat the rows instead.")
        below = np.cumsum(counts) / counts.sum()
        self._anchor = int(np.abs(below[:-1] - 0.5).argmin())
        origin = ndtri(below[self._anchor])
        self._first = ndtri(below[:-1]) - origin
        self.working = (ndtri(below - counts / counts.sum() / 2) - origin)[self.observed]
        self.restated = [f"threshold_gap_{k}" for k in range(1, len(values) - 1)]
        self._thresholds = [f"threshold_{k}" for k in range(1, len(values))] * (len(values) > 2)
        self.scalars = [*self.restated, *self._thresholds]
        self.description = f"normal, on the liability of {' < '.join(self.classes.values())}"

    def check(self, design: sparse.csr_array) -> None:
        side = 1.0 * (self.observed == len(self.classes) - 1) - (self.observed == 0)
        require_bounded(self.trial, design, side, "in the lowest class or in the highest")

    def declare(
        self, name: str, mean: Any, sd: Any, scalars: Mapping[str, Any], width: Any
    ) -> None:
        starts = zip(self.restated, np.diff(self._first), strict=True)
        edges = pt.cumsum(pt.stack([0.0, *(pm.HalfNormal(k, width, initval=x) for k, x in starts)]))
        edges = edges - edges[self._anchor]
        for k, own in enumerate(self._thresholds):
            pm.Deterministic(own, edges[k])
        pm.OrderedProbit(name, mean, edges, compute_p=False, observed=self.observed, dims="record")

    def redraw(self, unit: float, slots: Mapping[str, int]) -> Callable[[Pair], Redraw]:
        return partial(Ordered, self.observed, self._first, self._anchor)

    def read(self, thresholds: np.ndarray) -> Draws:
        return dict(zip(self.scalars, [*np.diff(thresholds).T, *thresholds.T], strict=False))

    def _edges(self, scalars: Draws) -> np.ndarray:
        zero = 0 * scalars["residual_variance"]
        inner = [scalars[name] for name in self._thresholds] or [zero]
        return np.column_stack([zero - np.inf, *inner, zero + np.inf])

    def bounds(self, scalars: Draws) -> tuple[Any, Any]:
        edges = self._edges(scalars)
        return edges[:, self.observed], edges[:, self.observed + 1]

    def measure(self, latent: np.ndarray, scalars: Draws) -> np.ndarray:
        return sum(latent > edge[:, None] for edge in self._edges(scalars).T[1:])  # type: ignore[return-value]

    def probabilities(self, mean: np.ndarray, scalars: Draws) -> np.ndarray:
        below = [ndtr(edge[:, None] - mean).mean(axis=0) for edge in self._edges(scalars).T[1:-1]]
        return np.diff(np.column_stack(below), prepend=0, append=1)
