"""Pictures of draws: priors, posteriors, chains and replicates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from bayesgs.data.long_form import TRAIT
from bayesgs.display.figure import ACCENT, GREY, INK, Figure, panels, short, title

_SHARES = np.linspace(0, 1, 51)
_POINTS_PER_TRACE = 1000
_RANK_BINS = 20
_REPLICATES_SHOWN = 30


def plot_priors(draws: pd.DataFrame) -> Figure:
    free = draws.loc[:, draws.nunique() > 1] if draws.nunique().max() > 1 else draws
    shown = free.filter(regex=r"(^h2|_qtl)($|\[)")
    shown = free.filter(like="_variance") if shown.empty else shown
    figure, grid = panels(shown.shape[1], 3, 3.6, 2.6)
    for axes, (name, values) in zip(grid, shown.items(), strict=True):
        bins = np.linspace(0, values.quantile(0.99) or 1, 41)
        axes.hist(values, _SHARES if str(name).startswith("h2") else bins, density=True, color=GREY)
        axes.set(yticks=[], ylabel="Prior density")
        title(axes, name)
    return figure


def plot_heritability(posterior: Mapping[str, np.ndarray], prior: pd.DataFrame | None) -> Figure:
    figure, grid = panels(len(posterior), 3, 4.2, 2.8)
    for axes, (trait, draws) in zip(grid, posterior.items(), strict=True):
        axes.hist(draws.ravel(), _SHARES, density=True, color=INK, alpha=0.8, label="Posterior")
        if prior is not None:
            style = {"histtype": "step", "color": ACCENT, "linewidth": 1.5, "label": "Prior"}
            axes.hist(prior[trait], _SHARES[::2], density=True, **style)
        axes.set(xlim=(0, 1), yticks=[], xlabel="Heritability, per plot", ylabel="Density")
        title(axes, trait)
    grid[0].legend(frameon=False)
    return figure


def plot_trace(scalars: Mapping[str, np.ndarray]) -> Figure:
    figure, grid = panels(len(scalars), 2, 4.8, 1.7, sharex=True)
    for axes, (name, draws) in zip(grid, scalars.items(), strict=True):
        at = np.arange(0, draws.shape[1], -(-draws.shape[1] // _POINTS_PER_TRACE))
        axes.plot(at, draws[:, at].T, linewidth=0.5, alpha=0.7)
        title(axes, name)
    figure.supxlabel("Draw, with a colour for each chain", fontsize="medium")
    return figure


def plot_ranks(scalars: Mapping[str, np.ndarray]) -> Figure:
    figure, grid = panels(len(scalars), 3, 3.2, 1.9, sharex=True)
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    for axes, (name, draws) in zip(grid, scalars.items(), strict=True):
        ranks = (array_stats.compute_ranks(draws.ravel()) - 0.5).reshape(draws.shape) / draws.size
        for chain, own in enumerate(ranks):
            heights = np.histogram(own, edges, density=True)[0] / 2
            axes.stairs(chain + heights, edges, baseline=chain, fill=True, alpha=0.7)
        axes.hlines(np.arange(len(draws)) + 0.5, 0, 1, "0.2", "dotted", linewidth=0.8)
        axes.set_yticks([])
        title(axes, name)
    label = "Rank among all draws. Chains that agree are level with their dotted lines"
    figure.supxlabel(label if len(scalars) > 1 else "Rank among all draws", fontsize="medium")
    return figure


def _outline(values: np.ndarray, observed: Any) -> Any:
    if observed.dtype.kind != "i":
        return array_stats.kde(values)[:2]
    shares = np.bincount(values.astype(int), minlength=int(observed.max()) + 1) / len(values)
    return np.arange(len(shares)), shares  # of the classes, in order


def plot_replicates(idata: xr.DataTree) -> Figure:
    (observed,), (replicates,) = (
        idata[group].data_vars.values() for group in ("observed_data", "posterior_predictive")
    )
    traits, drawn = observed[TRAIT].values, replicates.values.reshape(-1, observed.size)
    drawn = drawn[:: -(-len(drawn) // _REPLICATES_SHOWN)]
    figure, grid = panels(len(set(traits)), 3, 4.2, 2.8)
    for axes, trait in zip(grid, dict.fromkeys(traits), strict=True):
        for own in drawn[:, traits == trait]:
            (line,) = axes.plot(*_outline(own, observed), color=GREY, linewidth=0.6)
        line.set_label("Replicates")
        axes.plot(*_outline(observed.values[traits == trait], observed), color=INK, label="Records")
        axes.set(yticks=[], ylabel="Density")
        if classes := observed.attrs.get("classes"):
            axes.set_xticks(range(len(classes)), map(short, classes))
            axes.set(xlabel="Class", ylabel="Share of the records")
        title(axes, trait)
    grid[0].legend(frameon=False)
    return figure
