"""Bayesian ridge regression: βⱼ ~ N(0, v).

It has the same posterior as GBLUP on these markers, and takes GBLUP's route to it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.genomic import OnMarkers
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.marker_term import declare_values
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import MarkerRelationship
from bayesgs.samplers.chains import Draws


class BRR(OnMarkers):
    """Bayesian ridge regression: all marker effects come from one normal distribution.

    Parameters
    ----------
    genotypes
        `Genotypes`, or a DataFrame of dosages with lines in rows.
    sd, variance
        The prior of what the term contributes among the phenotyped lines, in the trait's units:
        a PyMC `.dist()`, or a number that fixes it. Give at most one.
    on
        The column of IDs to join on. By default the model's line column.
    name
        Starts the names of the term's variables. By default the class name in lower case.
    role
        "additive" terms make up the breeding value; "nonadditive" and "other" ones do not.
    """

    @staticmethod
    def declare(name: str, genotypes: Any, v: Any, dim: str) -> Any:
        z = pm.Normal(f"{name}_z", dims=dim)
        return declare_values(name, genotypes, pt.sqrt(v) * z, dim)

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        return Ridge(
            context, self.name, self.role, placement, shares, source, self.priors, self.declare
        )


class Ridge(KernelEffect):
    """Sampled as a kernel, declared and stored as marker effects."""

    relationship: MarkerRelationship
    has_effect_draws = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.marker_spread = self.spread * self.genotypes.heterozygosity
        markers = self.genotypes.markers[self.genotypes.varies]
        self._marker_dim = self.context.names.dimension("marker", markers, self.name)
        self.latent_bytes = 4 * self.components + 8 * len(markers)

    def loadings(self) -> Iterator[tuple[slice, np.ndarray]]:
        return self.relationship.loadings(self.spectrum[1])

    def _bglr_prior(self) -> tuple[Prior, None]:
        return scaled_inverse_chi2(self.context.bglr_variance), None

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        v = scalars[self.variance.name] / self.marker_spread
        return self._declare(self.name, self.genotypes, v, self._marker_dim)

    def coords(self) -> dict[str, pd.Index]:
        return {}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        sd = np.sqrt(scalars[self.variance.name], dtype=np.float32)[..., None]
        z = rng.standard_normal((*sd.shape[:-1], self.genotypes.varies.sum()), np.float32)
        # Keep the prior draw where the lines do not reach, and swap in the components elsewhere.
        swap = latent["components"] / sd
        for place, loadings in self.loadings():
            swap -= z[..., place] @ loadings.astype(np.float32)
        for place, loadings in self.loadings():
            z[..., place] += swap @ loadings.T.astype(np.float32)
        effects = z * (sd / np.float32(np.sqrt(self.marker_spread)))
        return {
            f"{self.name}_z": (self._marker_dim, z),
            f"{self.name}_effect": (self._marker_dim, effects),
        }

    def effect_draws(self, latent: Draws, scalars: Draws) -> np.ndarray:
        drawn = self.variables(np.zeros(0), latent, scalars, np.random.default_rng(0))
        return drawn[f"{self.name}_effect"][1]

    def latent(self, posterior: Draws) -> Draws:
        effects = posterior[f"{self.name}_effect"] * np.sqrt(self.marker_spread)
        return {
            "components": np.sum([effects[:, at] @ part for at, part in self.loadings()], axis=0)
        }
