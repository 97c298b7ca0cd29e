"""Posterior predictive checks: the records beside replicates of them, drawn from the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayesgs.assembly import Part
from bayesgs.data.long_form import TRAIT
from bayesgs.models.placement import group_numbers
from bayesgs.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXTREME = 0.01
_FEWEST_IN_ENVIRONMENT = 10
_MEANINGS = {
    "sd": "the records' spread is not the model's",
    "skewness": "the residuals are skewed: try a transformation",
    "kurtosis": "the residuals' tails are not a normal's: look for outliers",
    "largest residual": "a record is far from its fitted value",
    "spread against mean": "the residuals' size follows the mean: try a transformation",
    "spread by env": "environments differ in residual variance: try Residual(by=Diagonal('env'))",
}


@dataclass(frozen=True, eq=False)
class PosteriorPredictive:
    """Statistics of the records beside those of replicates. It prints in plain words.

    Attributes
    ----------
    table
        By trait and statistic, its `observed` and `replicated` means over the draws, and `p`, the
        share of draws in which the replicate's is the larger. All but "sd" are of the quantile
        residuals.
    idata
        The groups `observed_data` and `posterior_predictive`, for ArviZ. Classes are numbered from
        0, and the observed variable's attribute `classes` has their labels.
    """

    table: pd.DataFrame
    idata: xr.DataTree

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows whose p is under 0.01 or over 0.99."""
        return self.table[np.minimum(self.table["p"], 1 - self.table["p"]) < _EXTREME]

    def plot(self) -> "Figure":
        """Draw the distribution of each trait's records over those of some replicates."""
        from bayesgs.display.distributions import plot_replicates

        return plot_replicates(self.idata)

    @property
    def verdict(self) -> str:
        lines = [
            f"{trait}: {_MEANINGS[name]} ({name}: {row.observed:.3g} against {row.replicated:.3g})."
            for (trait, name), row in self.flagged.iterrows()
        ]
        return "\n".join(lines) or "No statistic tells the records from data drawn from the fit."

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table.to_string(float_format='{:.3g}'.format)}"


def posterior_predictive(store: Store, count: int, rng: np.random.Generator) -> PosteriorPredictive:
    assembly, step = store.assembly, store.step_for(count)
    means, residual = store.record_means(store.values_at(step)), assembly.residual
    noise, sds = np.empty((2, *means.shape))
    family, scalars = assembly.family, store.kept_at(step)
    roots = (root for some in residual.crossing.roots(scalars) for root in some)
    for draw, root in enumerate(roots):
        sds[draw] = np.sqrt(np.sum(root**2, axis=1)[residual.column] / residual.weights)
        if residual.is_correlated:
            z = rng.standard_normal((residual.plot.max() + 1, root.shape[1]))
            noise[draw] = (z @ root.T)[residual.plot, residual.column] / np.sqrt(residual.weights)
        else:
            noise[draw] = rng.normal(0, sds[draw])
    normals, seen_scores = noise / sds, (assembly.y - means) / sds
    if not family.is_gaussian:
        seen_scores = family.normal_scores(means, sds, scalars, rng)
        noise = sds * family.error(scalars).ppf(stats.norm.cdf(normals))
    measured, rows = family.measure(means + noise, scalars), {}
    for part, trait in zip(assembly.parts, assembly.traits.labels, strict=True):
        if family.is_exact.all():
            seen, drawn = assembly.y[part.records].std(), measured[:, part.records].std(axis=1)
            rows[trait, "sd"] = (
                seen,
                drawn.mean(),
                np.mean(drawn > seen) + np.mean(drawn == seen) / 2,
            )
        for name, statistic in _statistics(part, means[:, part.records]).items():
            seen, drawn = (statistic(z[:, part.records]) for z in (seen_scores, normals))
            rows[trait, name] = seen.mean(), drawn.mean(), np.mean(drawn > seen)
    table = pd.DataFrame(rows, ["observed", "replicated", "p"]).T.rename_axis([TRAIT, "statistic"])
    traits = np.repeat(assembly.traits.labels, [len(part.trial.y) for part in assembly.parts])
    name, coords = assembly.observed, {TRAIT: ("record", traits)}
    replicates = ("chain", "draw", "record"), measured.reshape(store.chains, -1, len(traits))
    about = {"classes": list(family.classes.values())} if family.classes else {}
    groups = {
        "observed_data": xr.Dataset({name: ("record", assembly.y, about)}, coords),
        "posterior_predictive": xr.Dataset({name: replicates}, coords),
    }
    return PosteriorPredictive(table, xr.DataTree.from_dict(groups))


def _statistics(part: Part, mean: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Return functions of draws × standardised residuals."""
    statistics: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "skewness": lambda z: stats.skew(z, axis=1),
        "kurtosis": lambda z: stats.kurtosis(z, axis=1),
        "largest residual": lambda z: np.abs(z).max(axis=1),
    }
    if np.ptp(mean, axis=1).any():
        centred = mean - mean.mean(axis=1, keepdims=True)
        centred /= np.maximum(centred.std(axis=1, keepdims=True), 1e-300)
        statistics["spread against mean"] = lambda z: np.mean(centred * np.abs(z), axis=1)
    env = group_numbers(part.trial.records, filter(None, [part.trial.env]))
    if len(large := np.flatnonzero(np.bincount(env) >= _FEWEST_IN_ENVIRONMENT)) > 1:
        statistics["spread by env"] = lambda z: np.std(
            [np.log(np.mean(z[:, env == k] ** 2, axis=1)) / 2 for k in large], axis=0
        )
    return statistics
