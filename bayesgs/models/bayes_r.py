"""BayesR: each βⱼ is 0, or normal with one of a few variances. The classes' shares are Dirichlet.

A Dirichlet is a run of independent Betas: π for the share with an effect, and then `split_k` for
the share of class k among it and the larger ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError
from bayesgs.models.bayes_c import BayesC
from bayesgs.models.context import Context
from bayesgs.models.parameters import Parameter, beta_table

_LEAST_CONCENTRATION = 0.3  # below it, shares too small to sample have a mass that matters


class BayesR(BayesC):
    """Marker effects come from a mixture of normals, from exactly 0 to large.

    Parameters
    ----------
    classes
        The variances of the classes that have an effect, relative to each other.
    concentration
        Of the Dirichlet prior: one number, or one for no effect and then one for each class.
    pi
        A prior or a number for the share with an effect, in place of what the Dirichlet implies.
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    def __init__(
        self,
        genotypes: Genotypes | pd.DataFrame,
        *,
        classes: Sequence[float] = (0.01, 0.1, 1.0),
        concentration: float | Sequence[float] = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(genotypes, **options)
        try:
            self.slabs = self.classes = np.array(classes, float).ravel()
            self.concentration = np.broadcast_to(concentration, len(self.classes) + 1).astype(float)
            valid = len(self.classes) > 1 and (np.diff(self.classes, prepend=0) > 0).all()
        except (TypeError, ValueError):
            valid = False
        if not (valid and (self.concentration >= _LEAST_CONCENTRATION).all()):
            raise ModelError(
                "BayesR takes two or more rising, positive classes, without the class of 0, and a "
                f"concentration of {_LEAST_CONCENTRATION} or more: one number, or one more than "
                "there are classes."
            )

    def preset_share(self, context: Context) -> tuple[float, float]:
        return self.concentration[1:].sum(), self.concentration[0]

    def shapes(self) -> list[Parameter]:
        splits = []
        for k in range(1, len(self.classes)):
            name, a, b = (
                f"{self.name}_split_{k}",
                self.concentration[k],
                self.concentration[k + 1 :].sum(),
            )
            splits.append(
                Parameter(name, pm.Beta.dist(a, b), name, "share", 1.0, 0.5, table=beta_table(a, b))
            )
        return splits

    def _shares(self, splits: Sequence[Any]) -> list[Any]:
        shares, left = [], 1.0
        for split in splits:
            shares.append(left * split)
            left = left * (1 - split)
        return [*shares, left]

    def _mean_size(self, *splits: Any) -> Any:
        return sum(x * size for x, size in zip(self._shares(splits), self.classes, strict=True))

    def declare(self, v: Any, pi: Any, dim: str, *splits: Any) -> Any:
        own = pm.Categorical(f"{self.name}_class", pt.stack(self._shares(splits)), dims=dim)
        scale = pt.constant(self.classes)[own] / self._mean_size(*splits)
        return super().declare(v * pm.Deterministic(f"{self.name}_scale", scale, dims=dim), pi, dim)

    def further_variables(self, scales: np.ndarray, *splits: Any) -> dict[str, np.ndarray]:
        between = np.sqrt(self.classes[1:] * self.classes[:-1])
        own = np.searchsorted(between, scales * self._mean_size(*splits))
        return {"class": own.astype(np.int8)}

    def derived(self, v: Any, residual_variance: Any, pi: Any, *splits: Any) -> dict[str, Any]:
        return {f"{self.name}_share_{k}": pi * x for k, x in enumerate(self._shares(splits), 1)}

    def settings(self) -> list[str]:
        return [f"classes = 0, {', '.join(f'{size:g}' for size in self.classes)}"]
