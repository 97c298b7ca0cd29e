"""The result of fitting a Gaussian model by restricted maximum likelihood."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.diagnostics.convergence import Check, diagnose
from bayesgs.errors import ModelError
from bayesgs.fit import Fit
from bayesgs.restricted import Restricted
from bayesgs.samplers.chains import Draws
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

    def __init__(self, model: "Model", store: Store, log_likelihood: float, found: bool) -> None:
        settings = Settings(store.draws, 0, 1, 0, 1, False, store.draws, 0)
        super().__init__(model, Run(store, Check(diagnose({}), 1, store.draws), settings))
        self.log_likelihood, self._found = log_likelihood, found
        self._h2 = heritabilities(
            store.assembly, {k: x.mean(axis=1) for k, x in store.scalars.arrays.items()}
        )

    @classmethod
    def of(cls, model: "Model", restricted: Restricted, memory_bytes: float) -> Self:
        store, rng = Store(restricted.assembly, 1, memory_bytes), np.random.default_rng(0)
        for number in range(_BATCHES):
            batch = restricted.draw(_PAIRS, rng)
            if number == 0:
                store.make_room(2 * _PAIRS * _BATCHES, batch)
            store.add(0, 2 * _PAIRS * number, batch)
        return cls(model, store, restricted.solution.log_likelihood, restricted.solution.converged)

    def _extras(self) -> dict[str, Any]:
        return {"reml": [self.log_likelihood, self._found]}

    @property
    def converged(self) -> bool:
        return self._found

    @property
    def verdict(self) -> str:
        state = "at its maximum" if self.converged else "where the search stalled; try fit()"
        return f"REML: the restricted log likelihood is {self.log_likelihood:.3f} {state}."

    def check(self, *, markers: bool = False) -> Check:
        raise ModelError("REML has no chains or posterior. Read converged and verdict.")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each scalar's estimate, in the column mean."""
        table = super().summary(level)[["mean"]]
        for part, h2 in zip(self._assembly.parts, self._h2, strict=False):
            table.loc[self._assembly.names.label(part.h2)] = h2
        return table

    def heritability(self, kind: Any = "plot", level: float = 0.95, **options: Any) -> pd.DataFrame:
        table = _points(super().heritability(kind, level, **options))
        if kind == "plot" and all(option is None for option in options.values()):
            table["mean"] = self._h2
            table["definition"] += ", as expected from the variance components"
        return table

    def variance_shares(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        return _points(super().variance_shares(*arguments, **options))

    def genetic_correlations(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        return _points(super().genetic_correlations(*arguments, **options))


def heritabilities(assembly: Assembly, scalars: Draws) -> list[float]:
    """Return each trait's h² on a plot basis, from the terms' expected variances."""
    sections = [part.section for part in assembly.parts if part.section.breeding]
    return [section.expected_heritability(scalars).item() for section in sections]


def _points(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: np.nan for name in table if name.endswith(_UNCERTAINTY)})
