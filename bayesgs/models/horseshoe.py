"""The regularised horseshoe (Piironen and Vehtari 2017): βⱼ ~ N(0, c²·sⱼ).

sⱼ = r²λⱼ²/(1 + r²λⱼ²), with λⱼ half-Cauchy and r = τ/c. Its mean is π = r/(1 + r), so π is the
effective share of markers with an effect, and the slab's c² is what BayesC's variance would be.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.data.genotypes import Genotypes
from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.marker_term import WEAK_SHARE, MarkerTerm, share_parameter
from bayesgs.models.parameters import Parameter, Prior

_NEAREST_ONE = 1e-7  # of s, in float32


class Horseshoe(MarkerTerm):
    """Most effects are shrunk to nearly 0, and the few that escape are hardly shrunk at all.

    Parameters
    ----------
    pi
        The prior of the effective share of markers with an effect, or a number below 1.
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    by_trait = ("priors", "pi")
    slabs = np.zeros(0)

    def __init__(
        self, genotypes: Genotypes | pd.DataFrame, *, pi: Prior = None, **options: Any
    ) -> None:
        super().__init__(genotypes, **options)
        self.pi = pi

    def shapes(self) -> list[Parameter]:
        return [share_parameter(self.name, self.pi, WEAK_SHARE, whole=False)]

    def declare(self, v: Any, pi: Any, dim: str, *shapes: Any) -> Any:
        (pi,) = shapes
        odds = (pm.HalfCauchy(f"{self.name}_local", 1, dims=dim) * pi / (1 - pi)) ** 2
        scale = pm.Deterministic(f"{self.name}_scale", odds / (1 + odds) / pi, dims=dim)
        return pt.sqrt(v * scale) * pm.Normal(f"{self.name}_z", dims=dim)

    def further_variables(self, scales: np.ndarray, *shapes: Any) -> dict[str, np.ndarray]:
        (pi,) = shapes
        inverse_odds = np.maximum(1 / (scales * pi) - 1, _NEAREST_ONE)
        return {"local": ((1 - pi) / pi / np.sqrt(inverse_odds)).astype(np.float32)}

    def bglr_prior(self, context: Context, pi: Parameter | None) -> tuple[Prior, Parameter | None]:
        return scaled_inverse_chi2(context.bglr_variance), None  # BGLR has none, so BRR's
