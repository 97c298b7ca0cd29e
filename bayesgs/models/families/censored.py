"""Normal records, some of which are known only to lie beyond their value, or in an interval."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf, normal_lccdf, normal_lcdf
from scipy import sparse

from bayesgs.data.labels import as_labels
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.families.family import Family, require_bounded
from bayesgs.models.trial import Trial, numeric_column
from bayesgs.samplers import responses
from bayesgs.samplers.chains import Draws, Pair

_WORDS = {
    "left": ("left", "-1", "<", "<="),
    "right": ("right", "1", ">", ">=", "true", "yes"),
    "interval": ("interval", "2"),
    "exact": ("", "0", "none", "false", "no", "exact", "="),
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}


class Censored(Family):
    name = "censored"

    def __init__(self, trial: Trial, columns: Any) -> None:
        super().__init__(trial)
        columns = [columns] if isinstance(columns, str) else columns
        if not (isinstance(columns, list | tuple) and len(columns) in (1, 2)):
            raise ModelError("censored must name a column, or that and one of upper bounds.")
        self.columns, records = [trial.column(name) for name in columns], trial.records
        words = pd.Series(as_labels(records[self.columns[0]]), dtype=object).fillna("").str.lower()
        if len(strays := words[~words.isin(_KINDS)].unique()):
            raise DataError(
                f"Column {self.columns[0]!r} holds {preview(strays)}. Write 'right' where the true "
                "value is above the response, 'left' where it is below, 'interval', or nothing."
            )
        kind = words.map(_KINDS).to_numpy()
        self._lower = np.where(kind == "left", -np.inf, trial.y)
        self._upper = np.where(kind == "right", np.inf, trial.y)
        if (within := kind == "interval").any():
            if len(columns) == 2:
                self._upper[within] = numeric_column(records, self.columns[1], "The bound")[within]
            if (bad := within & ~(self._upper > self._lower)).any():
                raise DataError(
                    f"The intervals of rows {preview(records.index[bad])} need an upper bound "
                    "above the response, in the second column of censored=[..., ...]."
                )
        self.description = f"normal, with {np.sum(kind != 'exact'):,} records censored"
        if np.isinf(self._upper - self._lower).all():
            raise DataError(
                f"Column {self.columns[0]!r} leaves no record that is bounded on both sides."
            )

    @property
    def is_exact(self) -> np.ndarray:
        return self._lower == self._upper

    def check(self, design: sparse.csr_array) -> None:
        side = 1.0 * np.isinf(self._upper) - np.isinf(self._lower)
        require_bounded(self.trial, design, side, "censored on one side")

    def declare(
        self, name: str, mean: Any, sd: Any, scalars: Mapping[str, Any], width: Any
    ) -> None:
        lower, upper = self._lower, self._upper
        left, right = np.isinf(lower), np.isinf(upper)
        within = ~(left | right | self.is_exact)

        def logp(value: Any, mean: Any, sd: Any) -> Any:
            densities = pm.logp(pm.Normal.dist(mean, sd), value)
            for chosen, log_probability, *ends in (
                (left, normal_lcdf, upper),
                (right, normal_lccdf, lower),
                (within, log_diff_normal_cdf, upper, lower),
            ):
                if len(at := np.flatnonzero(chosen)):
                    own = log_probability(mean[at], sd[at], *(end[at] for end in ends))
                    densities = pt.set_subtensor(densities[at], own)
            return densities

        pm.CustomDist(
            name, mean, sd, logp=logp, random=_uncensored, observed=self.observed, dims="record"
        )

    def redraw(self, unit: float, slots: Mapping[str, int]) -> Callable[[Pair], responses.Redraw]:
        return partial(
            responses.Censored, self._lower / unit, self._upper / unit, self.trial.weights
        )

    def bounds(self, scalars: Draws) -> tuple[Any, Any]:
        return self._lower, self._upper


def _uncensored(mean: Any, sd: Any, rng: Any = None, size: Any = None) -> Any:
    return rng.normal(mean, sd, size)
