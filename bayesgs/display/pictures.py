"""A fit's pictures."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgs.data.long_form import TRAIT
from bayesgs.display import distributions
from bayesgs.display.figure import Figure, intervals, panels, short, title
from bayesgs.display.genome import plot_along_genome
from bayesgs.errors import ModelError, preview, whole_number
from bayesgs.judging import labelled_scalars

if TYPE_CHECKING:
    from bayesgs.fit import Fit

_SCALARS_SHOWN = 6
_MOST_CELLS_NUMBERED = 12


def by_trait(fit: "Fit", table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if table.index.nlevels == 1:
        return {fit.model.traits[0]: table}
    return {trait: table.xs(trait, level=TRAIT) for trait in fit.model.traits}  # type: ignore[misc]


class Pictures:
    """`fit.plot`. Each method returns a Matplotlib figure, which `savefig` writes."""

    def __init__(self, fit: "Fit") -> None:
        self._fit = fit

    def trace(self, names: str | Sequence[str] | None = None) -> Figure:
        """Draw each chain's course, by default for h2 and the slowest scalars."""
        return distributions.plot_trace(self._scalars(names))

    def ranks(self, names: str | Sequence[str] | None = None) -> Figure:
        """Draw where each chain's draws rank among all, for the same scalars as `trace`."""
        return distributions.plot_ranks(self._scalars(names))

    def _scalars(self, names: str | Sequence[str] | None) -> dict[str, np.ndarray]:
        fit = self._fit
        shortfall, scalars = fit.check().shortfall, labelled_scalars(fit._store, every_pair=True)
        if names is None:
            slow = shortfall[shortfall.index.isin(fit.summary().index)].sort_values(ascending=False)
            names = [name for name in slow.index if "_coefficient" not in name]
            names = sorted(names, key=lambda name: name != "h2")[:_SCALARS_SHOWN]
        names = [names] if isinstance(names, str) else names
        if unknown := [name for name in names if name not in scalars]:
            raise ModelError(f"There is no {preview(unknown)}. There are {preview(scalars, 20)}.")
        return {name: scalars[name] for name in names}

    def heritability(self) -> Figure:
        """Draw the posterior of each trait's h2 over its prior."""
        fit, prior = self._fit, None
        fit.check()
        fit.heritability()
        names = {fit._assembly.names.label(part.h2): part.h2 for part in fit._assembly.parts}
        with contextlib.suppress(ModelError):  # a flat prior cannot be drawn
            prior = fit.model.prior_predictive(20_000, seed=0).draws[list(names)]
            prior = prior.set_axis(fit.model.traits, axis=1)
        draws = [fit._store.scalars.arrays[name] for name in names.values()]
        return distributions.plot_heritability(
            dict(zip(fit.model.traits, draws, strict=True)), prior
        )

    def variance_shares(self, level: float = 0.95) -> Figure:
        """Draw each term's share of the variance, with its interval."""
        tables = by_trait(self._fit, self._fit.variance_shares(level))
        figure, grid = panels(len(tables), 2, 4.2, 0.9 + 0.3 * max(map(len, tables.values())))
        for axes, (trait, table) in zip(grid, tables.items(), strict=True):
            intervals(axes, table)
            axes.set(xlim=(0, 1), xlabel="Share of the variance")
            title(axes, trait)
        return figure

    def breeding_values(self, top: int = 25, level: float = 0.95) -> Figure:
        """Draw the highest lines by name, and beside them all lines in order, with intervals."""
        tables, top = (
            by_trait(self._fit, self._fit.breeding_values(level)),
            whole_number("top", top, 1),
        )
        rows = min(top, max(map(len, tables.values())))
        figure, grid = panels(2 * len(tables), 2, 4.8, 1.2 + 0.17 * rows)
        for named, every, (trait, table) in zip(grid[::2], grid[1::2], tables.items(), strict=True):
            table = table.sort_values("mean", ascending=False)
            intervals(named, table[:top], linewidth=1)
            named.tick_params(axis="y", labelsize="small")
            named.set_xlabel(f"Breeding value, with its {level:.0%} interval")
            title(named, f"{trait}: the highest {len(table[:top])}")
            ranks = np.arange(1, len(table) + 1)
            every.fill_between(ranks, table["lower"], table["upper"], color="0.8", linewidth=0)
            every.plot(ranks, table["mean"], color=distributions.INK)
            every.set(xlabel="Rank", ylabel="Breeding value")
            title(every, f"All {len(table):,} lines")
        return figure

    def markers(self, term: str | None = None, map: pd.DataFrame | None = None) -> Figure:
        """Draw marker effects, and any inclusion probabilities, along the genome.

        Parameters
        ----------
        term
            As for `Fit.marker_effects`.
        map
            A table of chromosome and position, by marker. By default the genotypes' own, if any.
        """
        fit, rows = self._fit, {}
        for trait, table in by_trait(fit, fit.marker_effects(term)).items():
            rows[f"{short(trait)}: mean effect per unit of dosage"] = table["mean"]
            if "pip" in table:
                rows[f"{short(trait)}: probability of inclusion"] = table["pip"]
        source = next(t.source for t in fit.model.terms if t.name == (term or fit.marker_terms[0]))
        return plot_along_genome(
            rows, table.index, getattr(source, "map", None) if map is None else map
        )

    def windows(self, term: str | None = None, **options: Any) -> Figure:
        """Draw each window's share of the variance, and its wppa. See `Fit.windows`."""
        rows = {}
        for trait, table in by_trait(self._fit, self._fit.windows(term, **options)).items():
            rows[f"{short(trait)}: share of the variance, by window"] = table["mean"]
            rows[f"{short(trait)}: probability of association"] = table["wppa"]
        places = table[["chromosome"]].assign(position=(table["start"] + table["end"]) / 2)
        labels = table.index.astype(str)
        mapped = (table["chromosome"] != "").any()
        figure = plot_along_genome(rows, labels, places.set_axis(labels) if mapped else None, 6)
        if not mapped:
            figure.axes[-1].set_xlabel("Window, in the markers' order")
        return figure

    def genetic_correlations(self, between: str | Sequence[str] | None = None) -> Figure:
        """Draw the posterior mean correlations. `between` is as for `Fit.genetic_correlations`."""
        means = self._fit.genetic_correlations(between)["mean"]
        matrices = {"": means}
        if means.index.names[-1] == TRAIT:
            matrices = {trait: means.xs(trait, level=TRAIT) for trait in self._fit.model.traits}
        matrices = {trait: _matrix(pairs) for trait, pairs in matrices.items()}
        side = min(2.6 + 0.4 * max(map(len, matrices.values())), 9)
        figure, grid = panels(len(matrices), 2, side + 0.6, side - 0.4, margin=0.9)
        for axes, (trait, matrix) in zip(grid, matrices.items(), strict=True):
            image = axes.imshow(matrix, "RdBu", vmin=-1, vmax=1, aspect="auto")
            labels = [short(label) for label in matrix.index]
            axes.set_xticks(range(len(matrix)), labels, rotation=45, ha="right", fontsize="small")
            axes.set_yticks(range(len(matrix)), labels, fontsize="small")
            title(axes, trait)
            for (i, j), value in np.ndenumerate(matrix):
                if len(matrix) <= _MOST_CELLS_NUMBERED and i != j and np.isfinite(value):
                    colour = "white" if abs(value) > 0.6 else "black"
                    axes.text(j, i, f"{value:.2f}", ha="center", va="center", color=colour, size=8)
        figure.colorbar(image, ax=grid, label="Genetic correlation", shrink=0.8)
        return figure


def _matrix(pairs: pd.Series) -> Any:
    half = pairs.index.nlevels // 2
    levels = list(dict.fromkeys(part for key in pairs.index for part in (key[:half], key[half:])))
    matrix = np.eye(len(levels))
    for key, value in zip(pairs.index, pairs, strict=True):
        i, j = levels.index(key[:half]), levels.index(key[half:])
        matrix[i, j] = matrix[j, i] = value
    return pd.DataFrame(matrix, pd.Index(levels, tupleize_cols=False))
