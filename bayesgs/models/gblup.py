"""GBLUP: g ~ N(0, σg²·G), for a kinship G."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kernels import additive
from bayesgs.data.kinship import products
from bayesgs.models.context import Context
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import Effect
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.structures import as_structures, default_name
from bayesgs.models.traits import Traits
from bayesgs.models.trial import Trial


class GBLUP(GenomicTerm):
    """Genomic BLUP: line values are normal, with a covariance proportional to their kinship.

    Parameters
    ----------
    source
        `Genotypes`, which also gives marker effects, or a labelled kinship matrix.
    by
        Factors to cross the term with, so that each of their levels has its own values: a column,
        whose levels are then independent, or `Diagonal`, `Unstructured`, `FactorAnalytic` or
        `Known`, or a list of these.
    sd, variance, on, name, role
        As for `BRR`. The multiplier of the kinship as given is `<name>_coefficient`.
    """

    def __init__(
        self,
        source: Genotypes | pd.DataFrame,
        *,
        by: Any = None,
        sd: Prior = None,
        variance: Prior = None,
        on: str | None = None,
        name: str | None = None,
        role: str = "additive",
    ) -> None:
        self.by = as_structures(by)
        name = default_name(type(self).__name__.lower(), self.by) if name is None else name
        super().__init__(source, sd, variance, on, name, role)

    @staticmethod
    def declare(name: str, root: np.ndarray, coefficient: Any, dim: str) -> Any:
        """Declare g through G = root·rootᵀ, because real kinships are singular."""
        z = pm.Normal(f"{name}_z", dims=dim)
        return pt.sqrt(coefficient) * pt.dot(root, z)

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        return KernelEffect(
            context, self.name, self.role, placement, shares, source, self.priors, self.declare
        )

    def level_columns(self, trial: Trial) -> tuple[str, ...]:
        return (trial.column(self.on or str(trial.line)),)

    def cross(self, traits: Traits) -> CrossedEffect:
        placement, shares, source = self._place(traits.contexts[0], traits.trial)
        if len(placement.levels) > len(self.lines):
            # Each unrelated line differs from the others as much as genotyped lines do.
            if isinstance(source, Genotypes):
                matrix = products(source, additive(source))
            else:
                matrix = source.to_numpy().copy()
            spread = shares.second @ matrix.diagonal() - shares.first @ matrix @ shares.first
            unrelated = np.arange(len(self.lines), len(matrix))
            matrix[unrelated, unrelated] += spread
            source = pd.DataFrame(matrix, placement.levels, placement.levels)
        return CrossedEffect(traits, self, placement, shares, source)
