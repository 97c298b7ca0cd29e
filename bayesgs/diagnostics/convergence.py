"""Whether chains have converged, by ArviZ's rank-normalised R-hat and effective sample sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayesgs.errors import preview

MOST_RHAT = 1.01
LEAST_ESS = 400
MARKER_RHAT, MARKER_ESS = 1.05, 100  # looser, as the worst of thousands would fail by chance
_DIVERGENT_SHARE = 0.002
_FEWEST_DRAWS = 8
_SCREENED = 5
_BATCHES = 16


def diagnose(draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return R-hat and bulk and tail ESS of each chain × draw array, leaving out constant ones."""
    rows = {name: _diagnose(x) for name, x in draws.items() if x.size == 1 or np.ptp(x) != 0}
    columns = ["ess_bulk", "ess_tail", "r_hat"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows)), columns, dtype=float)


def _diagnose(chains: np.ndarray) -> list[float]:
    if chains.shape[1] < _FEWEST_DRAWS:
        return [np.nan] * 3
    chains = chains.astype(float)
    # R-hat needs two chains; the halves of a single one still show drift.
    compared = chains if len(chains) > 1 else chains[:, : chains.shape[1] // 2 * 2].reshape(2, -1)
    with np.errstate(all="ignore"):
        return [
            float(array_stats.ess(chains, method="bulk")),
            float(array_stats.ess(chains, method="tail", prob=(0.05, 0.95))),
            float(array_stats.rhat(compared)),
        ]


def slowest(draws: np.ndarray, count: int = _SCREENED) -> np.ndarray:
    """Pick the few worst-mixing variables of chain × draw × variable, for ArviZ to judge.

    ArviZ takes milliseconds for each, which over all lines would outlast the sampling. Batch means
    about the pooled mean show both slow drift and chains that sit apart.
    """
    chains, length, variables = draws.shape
    size = length // _BATCHES
    if variables <= count or size == 0:
        return np.arange(min(variables, count))
    batches = draws[:, : size * _BATCHES].reshape(chains, _BATCHES, size, variables)
    between = batches.mean(axis=2).var(axis=(0, 1))
    total = draws[:, :: max(1, length // 256)].var(axis=(0, 1))
    return np.argsort(-between / np.where(total > 0, total, np.inf), kind="stable")[:count]


@dataclass(frozen=True, eq=False)
class Check:
    """A verdict on the chains. It prints in plain words, and is true if they converged.

    Attributes
    ----------
    table
        R-hat and ESS of every free scalar, and of the slowest breeding values and fixed effects.
    draws
        Per chain.
    unsettled_markers
        Markers whose inclusion probability differs by more than 0.25 between chains.
    divergences
        How many NUTS transitions diverged. More than one in 500 draws is a failure.
    markers
        R-hat and bulk ESS of the slowest markers, if they were asked for.
    """

    table: pd.DataFrame
    chains: int
    draws: int
    unsettled_markers: Sequence[str] = ()
    divergences: int = 0
    markers: pd.DataFrame | None = None
    interrupted: bool = False

    @property
    def shortfall(self) -> pd.Series:
        """By what factor each variable's run is too short. Over 1 is a failure."""
        ess = self.table[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False)
        by_rhat = (self.table["r_hat"] - 1) / (MOST_RHAT - 1)
        return (LEAST_ESS / ess).combine(by_rhat, np.maximum).fillna(np.inf)

    @property
    def long_enough(self) -> bool:
        return bool((self.shortfall <= 1).all())

    @property
    def _diverges(self) -> bool:
        return self.divergences > _DIVERGENT_SHARE * self.chains * self.draws

    @property
    def _slow_markers(self) -> list[str]:
        if (table := self.markers) is None:
            return []
        return list(table.index[~((table.ess_bulk >= MARKER_ESS) & (table.r_hat <= MARKER_RHAT))])

    @property
    def converged(self) -> bool:
        return self.long_enough and not (self._diverges or self._slow_markers)

    def __bool__(self) -> bool:
        return self.converged

    def __repr__(self) -> str:
        run = f"{self.chains} chain{'s' * (self.chains > 1)} of {self.draws:,} draws"
        state = "Converged" if self.converged else "Not converged, though the scalars mixed"
        if self.table.empty:
            lines = [f"{state}: {run}, and no free scalars."]
        elif self.long_enough:
            lines = [
                f"{state}: {run}; R-hat at most {self.table['r_hat'].max():.3f}, bulk and tail "
                f"ESS at least {self.table[['ess_bulk', 'ess_tail']].min(axis=None):,.0f}."
            ]
        else:
            lines = self._failures(run)
        if self.interrupted:
            lines.append(
                "The run was interrupted. These draws are usable, and fit.extend() goes on."
            )
        if self.divergences:
            lines.append(
                f"{self.divergences:,} NUTS transitions diverged, "
                + ("so part of the posterior may be missed" if self._diverges else "which is few")
                + ". To be rid of them, write effects as sd * z, or tighten their priors."
            )
        if self._slow_markers:
            lines.append(
                f"The stored draws of {preview(self._slow_markers)} fall short of R-hat <= "
                f"{MARKER_RHAT} and ESS >= {MARKER_ESS}. Use fit.extend(draws), or a larger "
                "memory_mb if they were thinned."
            )
        elif self.markers is not None:
            lines.append(
                f"Markers: R-hat at most {self.markers['r_hat'].max():.3f}, bulk ESS at least "
                f"{self.markers['ess_bulk'].min():,.0f}."
            )
        if self.unsettled_markers and self.long_enough:  # else a slow pi is the likelier cause
            lines.append(
                f"The chains disagree on whether to include {preview(self.unsettled_markers)}. "
                "Tightly linked markers stand in for each other, so read their pip together."
            )
        return "\n".join(lines)

    def _failures(self, run: str) -> list[str]:
        failing = self.shortfall[self.shortfall > 1].sort_values(ascending=False)
        failing = failing[
            ~failing.round(6).duplicated() | np.isinf(failing)
        ]  # an SD and its square
        lines = [f"Not converged after {run} (wanted: R-hat <= {MOST_RHAT}, ESS >= {LEAST_ESS})."]
        for name, row in self.table.loc[failing.index[:5]].iterrows():
            lines.append(
                f"  {name}: R-hat {row['r_hat']:.3f}, bulk ESS {row['ess_bulk']:,.0f}, "
                f"tail ESS {row['ess_tail']:,.0f}"
            )
        if len(failing) > 5:
            lines.append(f"  and {len(failing) - 5} more")
        longer = max(1000, int(self.draws * np.clip(2 * failing.iloc[0], 2, 20)))
        advice = f"Try a longer run: fit.extend(), or fit with max_draws of {longer:,} or more."
        if any(str(name).endswith("_pi") for name in failing.index):
            advice += " If pi stays slow, fix it or give it a tighter prior."
            advice += " With h2 near 1, marker priors are slow and GBLUP is not."
        if any(str(name).endswith("_variance") for name in failing.index):
            advice += " If a variance stays slow, look for two terms that explain the same thing."
        return [*lines, advice]
