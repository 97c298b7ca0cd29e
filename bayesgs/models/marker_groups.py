"""Markers that deserve their own prior: groups of them, and known QTL."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from bayesgs.data.genotypes import Genotypes, as_genotypes
from bayesgs.data.labels import as_labels, levels_of, listed
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.brr import BRR, Ridge
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.placement import Placement, Shares
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.moments import pool_covariance

_WIDTH = 100.0  # the prior SD of a known QTL's contribution, in SDs of the response


def marker_groups(
    method: type[GenomicTerm], genotypes: Genotypes | pd.DataFrame, groups: Any, **options: Any
) -> list[GenomicTerm]:
    """Return a term for each group of markers, named after it, and so with its own parameters.

    Parameters
    ----------
    method
        Such as `BayesC`.
    groups
        A Series or dict of each marker's group. Markers that it lacks form the group "rest".
    options
        The method's. Each may be a dict by group.
    """
    genotypes = as_genotypes(genotypes).usable()
    if not isinstance(groups, pd.Series | Mapping) or any(pd.Series(groups).map(is_list_like)):
        raise ModelError("groups must be a Series or a dict that gives each marker's group.")
    if not (isinstance(method, type) and issubclass(method, GenomicTerm)):
        raise ModelError(f"method must be a class, such as gs.BayesC; got {method!r}.")
    given = pd.Series(groups)
    labels = np.full(len(genotypes.markers), None)
    labels[genotypes.places(given.index)] = as_labels(given)
    labels[pd.isna(labels)] = "rest"
    names, terms = levels_of(labels), []
    by_group = {
        k: dict(zip(as_labels([*x]), x.values(), strict=True))
        for k, x in options.items()
        if isinstance(x, Mapping)
    }
    if strays := {group for own in by_group.values() for group in own} - set(names):
        raise ModelError(f"There is no group {preview(strays)}. There are {preview(names, 20)}.")
    for name in names:
        own = {key: value for key, value in options.items() if key not in by_group}
        own |= {key: values[name] for key, values in by_group.items() if name in values}
        terms.append(method(genotypes.part(np.flatnonzero(labels == name)), name=name, **own))  # type: ignore[call-arg]
    return terms


class KnownQTL(GenomicTerm):
    """Markers as fixed effects: they are not shrunk, and they count in breeding values.

    Parameters
    ----------
    markers
        Their names.
    genotypes, on, name
        As for `BRR`.
    """

    is_method = False

    def __init__(
        self,
        genotypes: Genotypes | pd.DataFrame,
        markers: str | Sequence[str],
        *,
        on: str | None = None,
        name: str = "qtl",
    ) -> None:
        genotypes, self.markers = as_genotypes(genotypes).usable(), listed(markers)
        super().__init__(
            genotypes.part(genotypes.places(self.markers)), None, None, on, name, "additive"
        )

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        if not source.varies.all():
            raise DataError(f"The known QTL {preview(source.markers[~source.varies])} do not vary.")
        wide = None, _WIDTH**2 * context.unexplained * len(self.markers)
        effect = _Unshrunk(
            context, self.name, self.role, placement, shares, source, wide, BRR.declare
        )
        if np.count_nonzero(effect.spectrum[0] > 1e-7 * effect.spectrum[0].max()) < len(
            self.markers
        ):
            raise DataError(
                f"The records cannot tell the known QTL {preview(self.markers)} from each other, "
                "or from the fixed effects. Keep one of each linked set."
            )
        dosages = sparse.csr_array(source.centred()[effect.level])
        try:
            context.family.check(sparse.hstack([context.regression.design, dosages], "csr"))
        except ModelError:
            raise ModelError(
                f"The known QTL {preview(self.markers)} set apart records that all lie at one end, "
                "so nothing bounds their effects. Give them a prior of their own instead, with "
                "marker_groups (--groups)."
            ) from None
        return effect


class _Unshrunk(Ridge):
    """Its variance is no parameter of interest, so results use that of the effects as drawn."""

    @property
    def realised(self) -> str:
        return f"{self.name}_realised_variance"

    @cached_property
    def _shares(self) -> Shares:
        return Shares.among(self.context.trial.line_rows(self.placement.columns), self.placement)

    def from_values(self, values: Any) -> dict[str, Any]:
        return {self.realised: self._shares.variance(values)}

    def expected_variance(self, scalars: Draws) -> Any:
        return scalars.get(self.realised, 0 * scalars[self.variance.name])

    def component_variance(self, scalars: Draws) -> np.ndarray:
        return scalars[self.realised]

    def typical_variance(self, scalars: Draws, tallies: Sequence[Any]) -> float:
        mean, covariance = pool_covariance(tallies)
        return float(np.mean(mean**2 + covariance.diagonal()))

    def settings(self) -> list[str]:
        return [f"flat: each has a prior SD of about {_WIDTH:g} times the response's"]
