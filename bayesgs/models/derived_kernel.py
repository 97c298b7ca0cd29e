"""Terms whose kernel is a function of the markers' products, and so extends to new lines."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data import kernels
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import products
from bayesgs.data.matching import Matched
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect
from bayesgs.models.gblup import GBLUP
from bayesgs.models.genomic import GenomicTerm, OnMarkers
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.newcomers import FromMarkers, FromMatrix, Kinships, Transformed
from bayesgs.models.placement import Placement, Shares


class DerivedEffect(KernelEffect):
    """`base` has the products under `coding`, which is None if the user gave the matrix."""

    def __init__(
        self,
        term: GenomicTerm,
        context: Context,
        placement: Placement,
        shares: Shares,
        source: Any,
        coding: kernels.Coding | None,
        base: np.ndarray,
        transform: kernels.Transform,
    ) -> None:
        matrix = pd.DataFrame(
            kernels.transformed(base, transform), placement.levels, placement.levels
        )
        given = context, term.name, term.role, placement, shares, matrix
        super().__init__(*given, term.priors, GBLUP.declare)
        self.genotypes, self._coding, self._transform = coding and source, coding, transform
        self._given = None if coding else base

    def kinships(self, given: Matched | pd.DataFrame) -> Kinships:
        if isinstance(given, Matched):
            return Transformed(FromMarkers(given, self.recorded, self._coding), self._transform)
        if self._given is None:
            return super().kinships(given)
        fitted = self._given[np.ix_(self.recorded, self.recorded)]
        base = FromMatrix(given, self.placement.levels[self.recorded], fitted, self.name)
        return Transformed(base, self._transform)


class _NonAdditive(OnMarkers):
    is_method = False

    def __init__(
        self, genotypes: Genotypes | pd.DataFrame, *, role: str = "nonadditive", **options: Any
    ) -> None:
        super().__init__(genotypes, role=role, **options)


class Dominance(_NonAdditive):
    """Dominance deviations. They count in predictions, and not in breeding values.

    Parameters
    ----------
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        coding = kernels.dominance(source)
        given = source, coding, products(source, coding), kernels.unchanged
        return DerivedEffect(self, context, placement, shares, *given)


class Epistasis(_NonAdditive):
    """Additive × additive effects of all pairs of markers: the kinship, squared entry by entry.

    Parameters
    ----------
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        coding = kernels.additive(source)
        given = source, coding, products(source, coding), kernels.epistatic
        return DerivedEffect(self, context, placement, shares, *given)
