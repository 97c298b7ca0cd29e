"""Gaussian effects whose levels are independent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.models.context import Context
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.parameters import Parameter
from bayesgs.models.placement import Placement
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.independent import IndependentBlock


class IndependentEffect(Effect):
    """Values ~ N(0, variance/spread · I)."""

    sampler = "variances with the levels integrated out, then the levels"

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        z = pm.Normal(f"{self.name}_z", dims=self.dim)
        return pt.sqrt(scalars[self.variance.name] / self.spread) * z

    def block(self, slots: Mapping[str, int]) -> Block:
        levels = len(self.placement.levels)
        incidence = self.context.regression.incidence(self.level, self.loading, levels)
        owned = self.variance in self.parameters
        return IndependentBlock(incidence, slots[self.variance.name], 1 / self.spread, owned)

    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        return sampled["values"] * np.float32(unit), {}

    def level_sd(self, scalars: Draws) -> np.ndarray:
        return np.sqrt(scalars[self.variance.name] / self.spread, dtype=np.float32)[..., None]

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        return {f"{self.name}_z": (self.dim, values / self.level_sd(scalars))}

    def latent(self, posterior: Draws) -> Draws:
        return {}

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(mean_loading), 1 / self.spread), mean_loading / self.spread


class UnrelatedEffect(IndependentEffect):
    """What sets ungenotyped lines apart from the genotyped lines' mean.

    It has the variance of the genomic term that it completes, and is 0 for genotyped lines.
    """

    def __init__(
        self, context: Context, name: str, role: str, placement: Placement, variance: Parameter
    ) -> None:
        super().__init__(context, name, role, placement)
        self.variance, self.parameters, self.spread = variance, [], 1.0
        self.latent_bytes = 4 * len(placement.levels)

    @property
    def is_remainder(self) -> bool:
        return True

    def component_variance(self, scalars: Draws) -> np.ndarray:
        return np.zeros_like(scalars[self.variance.name])

    def unseen(self, labels: pd.Index, scalars: Draws, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((len(scalars[self.variance.name]), len(labels)), np.float32)
