"""Pictures of cross-validation, with a panel for each trait and environment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.display.figure import INK, Figure, panels, title

_PER_ROW = 4
_REACH = 1.96


def _panels(
    table: pd.DataFrame, label: str
) -> tuple[Figure, Iterator[tuple[Any, Any, pd.DataFrame]]]:
    cells = table.groupby(["trait", "env"], sort=False, dropna=False)
    names = list(table["model"].unique())
    figure, grid = panels(
        cells.ngroups, _PER_ROW, 2.8, 0.9 + 0.3 * len(names), 1.8, sharex=True, sharey=True
    )
    figure.supxlabel(label, fontsize="medium")
    grid[0].set_yticks(range(len(names)), names)
    grid[0].set_ylim(len(names) - 0.5, -0.5)
    found = []
    for axes, (key, cell) in zip(grid, cells, strict=True):
        title(axes, ", ".join(str(part) for part in key if pd.notna(part)))
        axes.tick_params(labelbottom=True)
        axes.locator_params(axis="x", nbins=4)
        found.append((axes, key, cell.assign(place=cell["model"].map(names.index))))
    return figure, iter(found)


def plot_accuracy(summary: pd.DataFrame, folds: pd.DataFrame, metric: str) -> Figure:
    figure, cells = _panels(
        summary, f"Accuracy ({metric}): folds, and the mean with its 95% interval"
    )
    for axes, (trait, env), cell in cells:
        axes.axvline(0, color="0.6", linewidth=1)
        own = folds[(folds["trait"] == trait) & (pd.isna(env) or folds["env"] == env)]
        own = own.merge(cell[["model", "place"]])
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(own))
        axes.scatter(own[metric], own["place"] + jitter, 6, "0.7", linewidths=0)
        reach = _REACH * cell[f"{metric}_se"]
        axes.errorbar(cell[metric], cell["place"], xerr=reach, fmt="o", color=INK)
    return figure


def plot_differences(differences: pd.DataFrame) -> Figure:
    baseline = ", ".join(differences["baseline"].unique())
    figure, cells = _panels(differences, f"Accuracy less that of {baseline}, with its 95% interval")
    for axes, _, cell in cells:
        axes.axvline(0, color="0.6", linewidth=1)
        reach = cell["upper"] - cell["difference"]
        axes.errorbar(cell["difference"], cell["place"], xerr=reach, fmt="o", color=INK)
    return figure
