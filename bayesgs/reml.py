"""The result of fitting a Gaussian model by restricted maximum likelihood."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgs.diagnostics.convergence import Check, diagnose
from bayesgs.errors import ModelError
from bayesgs.fit import Fit
from bayesgs.restricted import Restricted
from bayesgs.sampling import Run, Settings
from bayesgs.store import Store

if TYPE_CHECKING:
    from bayesgs.model import Model

_BATCHES, _PAIRS = 8, 125
_UNCERTAINTY = ("sd", "lower", "upper")


class REMLFit(Fit):
    """Point estimates of the variances, and best linear unbiased predictions at them.

    Means are exact. SDs and intervals of effects and predictions take the variances as known, and
    come from 2,000 draws. Variances, heritabilities and correlations have none.

    Attributes
    ----------
    log_likelihood : float
        The restricted log likelihood. It compares models that have the same fixed effects.
    """

    is_sampled = False

    def __init__(self, model: "Model", restricted: Restricted, memory_bytes: float) -> None:
        store, rng = Store(restricted.assembly, 1, memory_bytes), np.random.default_rng(0)
        for number in range(_BATCHES):
            batch = restricted.draw(_PAIRS, rng)
            if number == 0:
                store.make_room(2 * _PAIRS * _BATCHES, batch)
            store.add(0, 2 * _PAIRS * number, batch)
        settings = Settings(store.draws, 0, 1, 0, 1, False, store.draws, memory_bytes)
        super().__init__(model, Run(store, Check(diagnose({}), 1, store.draws), settings))
        self._restricted, self.log_likelihood = restricted, restricted.solution.log_likelihood

    @property
    def converged(self) -> bool:
        return self._restricted.solution.converged

    @property
    def verdict(self) -> str:
        state = "at its maximum" if self.converged else "where the search stalled; try fit()"
        return f"REML: the restricted log likelihood is {self.log_likelihood:.3f} {state}."

    def check(self, *, markers: bool = False) -> Check:
        raise ModelError("REML has no chains or posterior. Read converged and verdict.")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each scalar's estimate, in the column mean."""
        table = super().summary(level)[["mean"]]
        for part, h2 in zip(self._assembly.parts, heritabilities(self._restricted), strict=False):
            table.loc[self._assembly.names.label(part.h2)] = h2
        return table

    def heritability(self, kind: Any = "plot", level: float = 0.95, **options: Any) -> pd.DataFrame:
        table = _points(super().heritability(kind, level, **options))
        if kind == "plot" and all(option is None for option in options.values()):
            table["mean"] = heritabilities(self._restricted)
        return table

    def variance_shares(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        return _points(super().variance_shares(*arguments, **options))

    def genetic_correlations(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        return _points(super().genetic_correlations(*arguments, **options))


def heritabilities(restricted: Restricted) -> list[float]:
    """Return each trait's h² on a plot basis, from the terms' expected variances."""
    sections = [part.section for part in restricted.assembly.parts if part.section.breeding]
    return [section.expected_heritability(restricted.scalars()).item() for section in sections]


def _points(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: np.nan for name in table if name.endswith(_UNCERTAINTY)})
