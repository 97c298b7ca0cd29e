"""BayesB: βⱼ is as in BayesA with probability π, and otherwise exactly 0."""

from typing import Any

import numpy as np
import pymc as pm

from bayesgs.models.bayes_a import BayesA
from bayesgs.models.marker_term import SpikeAndSlab


class BayesB(SpikeAndSlab, BayesA):
    """A share of the markers have an effect, from a Student-t distribution.

    Parameters
    ----------
    pi
        The prior of the share of markers **with** an effect, or a number that fixes it.
    df
        As for `BayesA`.
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    by_trait = ("priors", "pi", "df")

    def declare(self, v: Any, pi: Any, dim: str, df: Any = None) -> Any:
        included = pm.Bernoulli(f"{self.name}_included", pi, dims=dim)
        return included * super().declare(v, pi, dim, df)

    def _informed(self, squares: np.ndarray) -> Any:
        # An excluded marker's scale comes from the prior: it has no degree of freedom to add.
        return squares > 0
