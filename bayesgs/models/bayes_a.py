"""BayesA: βⱼ ~ N(0, v·wⱼ) with wⱼ ~ InverseGamma(ν/2, (ν − 2)/2), so effects are Student-t."""

import math
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import betaln

from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.marker_term import MarkerTerm
from bayesgs.models.parameters import Parameter, Prior

_USUAL_DF = 5


class BayesA(MarkerTerm):
    """Every marker has an effect, from a Student-t distribution, so a few can be large.

    Parameters
    ----------
    df
        The degrees of freedom ν: a number or a prior, above 2. Fewer give heavier tails.
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    by_trait: ClassVar[tuple[str, ...]] = ("priors", "df")

    def __init__(
        self, genotypes: Genotypes | pd.DataFrame, *, df: Prior = _USUAL_DF, **options: Any
    ) -> None:
        super().__init__(genotypes, **options)
        if isinstance(df, Real) and not 2 < float(df) < math.inf:
            raise ModelError(
                f"df of {self.name!r} must be above 2, or the effects have no variance; got {df}."
            )
        self.df = df

    @property
    def _constant_df(self) -> float:
        return float(self.df) if isinstance(self.df, Real) else _USUAL_DF

    def shapes(self) -> list[Parameter]:
        if self.df is None:  # a trait that a dict leaves out
            return []
        name = f"{self.name}_df"
        df = Parameter(name, self.df, name, "variance", unit=1.0, start=_USUAL_DF, floor=2)
        return [] if df.is_fixed else [df]

    def declare(self, v: Any, pi: Any, dim: str, df: Any = None) -> Any:
        df = self._constant_df if df is None else df
        scale = pm.InverseGamma(f"{self.name}_scale", df / 2, (df - 2) / 2, dims=dim)
        z = pm.Normal(f"{self.name}_z", dims=dim)
        return pt.sqrt(v * scale) * z

    def settings(self) -> list[str]:
        return [f"df = {self._constant_df:g}"] if isinstance(self.df, Real | None) else []

    def bglr_prior(self, context: Context, pi: Parameter | None) -> tuple[Prior, Parameter | None]:
        # BGLR gives the scale S = (ν − 2)·v a Gamma prior of shape 1.1, whose mode makes the mode
        # of each marker's variance, S/(ν + 2), its expected part of the term's.
        df = self._constant_df
        mode = context.bglr_variance * (df + 2) / (df - 2) / (pi.prior_mean() if pi else 1)
        return pm.Gamma.dist(1.1, 0.1 / mode), pi

    def log_marginal(self, squares: np.ndarray, shape: float) -> float:
        constant = -betaln(shape / 2, 0.5) - math.log(shape - 2) / 2
        return len(squares) * constant - (shape + 1) / 2 * np.log1p(squares / (shape - 2)).sum()

    def draw_scales(self, rng: Any, squares: np.ndarray, df: Any = None) -> Any:
        df = self._constant_df if df is None else df
        gammas = rng.standard_gamma((df + self._informed(squares)) / 2, squares.shape)
        return (squares + (df - 2)) / (2 * gammas)

    def _informed(self, squares: np.ndarray) -> Any:
        return 1
