"""Breeding values, from the effects' values.

The arithmetic works on NumPy arrays and on PyTensor variables alike, with levels on the last axis,
so the PyMC model and the fast path share one definition.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.labels import levels_of
from bayesgs.errors import ModelError, preview
from bayesgs.models.effect import BoundTerm
from bayesgs.models.placement import level_labels
from bayesgs.models.trial import Trial


class Breeding:
    """The sum of some effects for the lines that all of them know, centred on phenotyped lines."""

    def __init__(self, trial: Trial, summed: Sequence[BoundTerm], key: str | None) -> None:
        self.summed = summed
        deciding = [effect for effect in summed if not effect.is_remainder]
        columns = list(dict.fromkeys(c for effect in summed for c in effect.placement.columns))
        rows, records = trial.rows, trial.records
        if key is None:
            key = ":".join(columns)
            rows = rows.assign(**{key: level_labels(rows, tuple(columns))})
            records = records.assign(**{key: level_labels(records, tuple(columns))})
        if columns == [key]:
            table = pd.DataFrame({key: deciding[0].placement.levels})
        else:
            table = rows[list(dict.fromkeys([key, *columns]))].dropna().drop_duplicates()
            if len(varying := table[key][table[key].duplicated()].unique()):
                raise ModelError(
                    f"Additive terms must give each line one value, but {preview(varying)} have "
                    f"several combinations of {preview(columns)}. Give such a term role='other', "
                    "and read its size from variance_shares()."
                )
        for effect in deciding:
            table = table[effect.placement.locate(table)[0] >= 0]
        self.lines = pd.Index(table[key].to_numpy(object), dtype=object, name=key)
        self._places = [effect.placement.locate_seen(table) for effect in summed]
        phenotyped = self.lines.isin(levels_of(records[key].to_numpy()))
        self._mean = (phenotyped / phenotyped.sum()).astype(np.float32)

    def values(self, values: Mapping[str, Any]) -> Any:
        """Return the breeding values, given each effect's values by its name."""
        total: Any = None
        for effect, (level, loading) in zip(self.summed, self._places, strict=True):
            part = values[effect.name]
            if (
                not np.array_equal(level, np.arange(len(effect.placement.levels)))
                or not loading.all()
            ):
                part = part[..., level] * loading.astype(np.float32)
            total = part if total is None else total + part
        return total - (total @ self._mean)[..., None]

    def variance(self, breeding_values: Any) -> Any:
        """Return their variance among the phenotyped lines."""
        return (breeding_values * breeding_values) @ self._mean

    def centre(self, effect: BoundTerm) -> np.ndarray:
        """Return the weights on an effect's levels that average the phenotyped lines."""
        level, loading = self._places[list(self.summed).index(effect)]
        return np.bincount(level, loading * self._mean, len(effect.placement.levels))

    def prior_variance(self, variances: Mapping[str, float]) -> np.ndarray:
        """Return each line's prior variance, given each effect's variance by its name."""
        total = np.zeros(len(self.lines))
        for effect, (level, loading) in zip(self.summed, self._places, strict=True):
            mean = self.centre(effect)
            diagonal, towards_mean = effect.unit_covariance(mean)
            centred = loading * (diagonal[level] - 2 * towards_mean[level]) + mean @ towards_mean
            total += variances[effect.name] * centred
        return total
