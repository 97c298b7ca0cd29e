"""The Bayesian LASSO: βⱼ ~ N(0, v·wⱼ) with wⱼ ~ Exponential(1), so effects are Laplace.

Park and Casella's regularisation parameter is λ = √(2σ²/v), with σ² the residual variance.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgs.errors import ModelError
from bayesgs.models.context import BGLR_R2, Context
from bayesgs.models.marker_term import MarkerTerm
from bayesgs.models.parameters import Parameter, Prior


class BLASSO(MarkerTerm):
    """Every marker has an effect, from a Laplace distribution, which shrinks small ones hardest.

    Parameters
    ----------
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    def declare(self, v: Any, pi: Any, dim: str) -> Any:
        scale = pm.Exponential(f"{self.name}_scale", 1, dims=dim)
        z = pm.Normal(f"{self.name}_z", dims=dim)
        return pt.sqrt(v * scale) * z

    def bglr_prior(self, context: Context, pi: Parameter | None) -> tuple[Prior, Parameter | None]:
        if context.residual is None:
            raise ModelError(
                "The 'bglr' prior of BLASSO is relative to one residual variance, and this model "
                "has several. Give the term sd=, or use the weak priors."
            )
        # BGLR gives λ² a Gamma prior of shape 1.1, and the term's variance over σ² goes as 1/λ².
        expected_ratio = BGLR_R2 / context.random_terms / (1 - BGLR_R2)
        return pm.InverseGamma.dist(1.1, 0.1 * expected_ratio), context.residual

    def derived(self, v: Any, residual_variance: Any, pi: Any, *shapes: Any) -> dict[str, Any]:
        if residual_variance is None:
            return {}
        return {f"{self.name}_lambda": (2 * residual_variance / v) ** 0.5}

    def draw_scales(self, rng: Any, squares: np.ndarray) -> np.ndarray:
        # 1/w is inverse Gaussian. This is Michael, Schucany and Haas's method written for w, which
        # unlike `rng.wald` is stable as an effect nears 0.
        middle = np.sqrt(squares / 2)
        spread = rng.standard_normal(squares.shape, np.float32) ** 2 / 4 + np.float32(1e-15)
        upper = middle + spread + np.sqrt(spread * (spread + 2 * middle))
        takes_upper = rng.random(squares.shape, np.float32) * (upper + middle) <= upper
        return np.where(takes_upper, upper, middle * middle / upper)
