"""What a family does, and the normal one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse, stats

from bayesgs.errors import ModelError, preview
from bayesgs.models.parameters import Parameter
from bayesgs.models.trial import Trial
from bayesgs.samplers.chains import Draws, Pair
from bayesgs.samplers.responses import Redraw


class Family:
    """Normal residuals. In methods, means and SDs are draws × records, and scalars are by draw.

    Attributes
    ----------
    observed, working
        The declaration's observed values, and a normal response from which the chains start.
    columns
        Those of the data that it reads, besides the response.
    classes
        Their labels by value, if the response has classes. The mean is then a liability.
    scalars, restated
        The names of those that it has besides its `parameters`, and of those that repeat others.
    """

    name = "gaussian"
    description = "normal"
    parameters: Sequence[Parameter] = ()
    columns: Sequence[str] = ()
    classes: Mapping[float, str] = {}
    scalars: Sequence[str] = ()
    restated: Sequence[str] = ()

    def __init__(self, trial: Trial) -> None:
        self.trial, self.observed, self.working = trial, trial.y, trial.y

    @property
    def is_gaussian(self) -> bool:
        return type(self) is Family

    @property
    def is_exact(self) -> np.ndarray:
        """Mark the records whose response is what was there to be measured."""
        return np.full(len(self.observed), True)

    def check(self, design: sparse.csr_array) -> None:
        """Refuse fixed effects with flat priors that the records do not bound."""

    def declare(
        self, name: str, mean: Any, sd: Any, scalars: Mapping[str, Any], width: Any
    ) -> None:
        """Add the likelihood. `width` is the SD of a prior that counts as flat."""
        raise NotImplementedError

    def redraw(self, unit: float, slots: Mapping[str, int]) -> Callable[[Pair], Redraw]:
        raise NotImplementedError

    def read(self, thresholds: np.ndarray) -> Draws:
        """Return its `scalars`."""
        return {}

    def error(self, scalars: Draws) -> Any:
        """Return the distribution of a residual with variance 1."""
        return stats.norm()

    def bounds(self, scalars: Draws) -> tuple[Any, Any]:
        """Return what each record says that its mean plus its residual lies between."""
        return self.observed, self.observed

    def measure(self, latent: np.ndarray, scalars: Draws) -> np.ndarray:
        """Return what would be recorded of these means plus residuals."""
        return latent

    def probabilities(self, mean: np.ndarray, scalars: Draws) -> np.ndarray:
        """Return records × classes, averaged over the draws."""
        return np.zeros((mean.shape[1], 0))

    def log_density(self, mean: np.ndarray, sd: np.ndarray, scalars: Draws) -> np.ndarray:
        error, (low, high) = self.error(scalars), ((x - mean) / sd for x in self.bounds(scalars))
        between = np.where(
            low > 0, error.sf(low) - error.sf(high), error.cdf(high) - error.cdf(low)
        )
        return np.where(
            low < high, np.log(np.maximum(between, 1e-300)), error.logpdf(low) - np.log(sd)
        )

    def normal_scores(
        self, mean: np.ndarray, sd: np.ndarray, scalars: Draws, rng: Any
    ) -> np.ndarray:
        """Return quantile residuals (Dunn and Smyth 1996): standard normal if the model holds."""
        low, high = (self.error(scalars).cdf((x - mean) / sd) for x in self.bounds(scalars))
        return stats.norm.ppf(np.clip(low + (high - low) * rng.random(low.shape), 1e-16, 1 - 1e-16))


def require_bounded(trial: Trial, design: sparse.csr_array, side: np.ndarray, what: str) -> None:
    """`side` is 1 for a record that any higher mean fits better, −1 for lower, and else 0."""
    if not side.any():
        return
    design = sparse.csr_array(design * (1 / abs(design).max(axis=0).toarray().ravel()))
    signed = sparse.csr_array(design * np.where(side, side, 1)[:, None])
    limits = optimize.LinearConstraint(signed, 0, np.abs(side))
    best = optimize.milp(-(side @ design), constraints=limits, bounds=(-np.inf, np.inf))
    if best.x is not None and (unbounded := signed @ best.x > 1e-6).any():
        raise ModelError(
            f"The fixed effects set apart rows {preview(trial.records.index[unbounded])}, which "
            f"are all {what}, so nothing bounds their mean. Give those effects a prior, as in "
            "Fixed('env', prior=pm.Normal.dist(0, 2)), or make the factor Random."
        )
