"""Gaussian effects with a known covariance between their levels."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import MarkerRelationship, Relationship, relationship_of
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.moments import CrossMoments
from bayesgs.samplers.spectral import SpectralBlock, diagonalise

Declare = Callable[[str, Any, Any, str], Any]
"""Takes a name, a root of K, the multiplier of K and the root's dimension; returns the values."""


class _Tally(CrossMoments):
    def add(self, latent: Any) -> None:
        super().add(latent["components"])


class KernelEffect(Effect):
    """Values ~ N(0, coefficient·K).

    K is divided by the variance that it implies among the rows of `shares`, mean(diag K) − mean(K),
    so `variance` does not depend on how K was scaled. The latents are the `components` a, which
    give the values root·a/√spread and have that variance a priori.
    """

    relationship: Relationship
    sampler = "variances with the effects integrated out, then the effects, in K's eigenbasis"

    def __init__(
        self,
        context: Context,
        name: str,
        role: str,
        placement: Placement,
        shares: Shares,
        source: Any,
        priors: tuple[Prior, Prior],
        declare: Declare,
    ) -> None:
        super().__init__(context, name, role, placement)
        self._declare = declare
        self.relationship = relationship_of(source, self.recorded, name, context.note)
        self.reached, self.components = self.relationship.reached, self.relationship.factor.shape[1]
        self.genotypes = self.relationship.genotypes
        self.mean_diagonal, self.spread = self.relationship.sizes(shares)
        self._require_information(self.spread, self.mean_diagonal)
        self.variance = context.variance(name, *priors, self._bglr_prior)
        self.parameters = [self.variance]
        self.latent_bytes = 8 * self.components

    def _bglr_prior(self) -> tuple[Prior, None]:
        mode = self.context.bglr_variance / self.mean_diagonal * self.spread
        return scaled_inverse_chi2(mode), None

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal, product = self.relationship.products(mean_loading)
        return diagonal / self.spread, product / self.spread

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The information on each component, and the rotation of the columns that are reached."""
        reaching = self.relationship.factor[self.recorded, : self.reached]
        eigenvalues, rotation = diagonalise(reaching, self.recorded_incidence())
        return np.pad(eigenvalues / self.spread, (0, self.components - self.reached)), rotation

    @cached_property
    def root(self) -> np.ndarray:
        """The root of K whose columns the data inform independently."""
        return self.relationship.rotated(self.relationship.factor, self.spectrum[1])

    @cached_property
    def _basis(self) -> np.ndarray:
        return np.ascontiguousarray(self.root.T / np.sqrt(self.spread), np.float32)

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        coefficient = scalars[f"{self.name}_coefficient"]
        return self._declare(self.name, self.root, coefficient, f"{self.name}_component")

    def coords(self) -> dict[str, pd.Index]:
        return {f"{self.name}_component": pd.RangeIndex(self.components)}

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.name}_coefficient": scalars[self.variance.name] / self.spread}

    def block(self, slots: Mapping[str, int]) -> Block:
        basis = self._basis[: self.reached, self.recorded]
        slot = slots[self.variance.name]
        return SpectralBlock(self.recorded_incidence(), basis, self.spectrum[0], slot)

    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        components = sampled["components"] * np.float32(unit)
        return components @ self._basis, {"components": components}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        sd = np.sqrt(scalars[self.variance.name], dtype=np.float32)[..., None]
        return {f"{self.name}_z": (f"{self.name}_component", latent["components"] / sd)}

    def latent(self, posterior: Draws) -> Draws:
        sd = np.sqrt(posterior[self.variance.name])[:, None]
        return {"components": posterior[f"{self.name}_z"] * sd}

    def resumed(self, point: Draws, unit: float) -> Draws:
        return {"values": point[f"{self.name}_value"][self.recorded] / unit}

    def tally(self) -> _Tally | None:
        has_markers = isinstance(self.relationship, MarkerRelationship)
        return _Tally(self.components) if has_markers else None

    def marker_effects(self, tallies: Sequence[Any], scalars: Draws) -> pd.DataFrame:
        assert isinstance(self.relationship, MarkerRelationship)
        variance = self.typical_variance(scalars, tallies)
        return self.relationship.marker_effects(self.spectrum[1], tallies, variance, self.spread)
