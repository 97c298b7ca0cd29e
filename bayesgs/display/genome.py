"""Pictures of markers and of kinship."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse.linalg import eigsh

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import checked_kinship, kinship
from bayesgs.data.maps import checked_map
from bayesgs.display.figure import INK, Figure, panels, short, title
from bayesgs.errors import DataError

_SECOND_INK = "#7fa6c9"
_MOST_CHROMOSOMES_NAMED = 40
_GAP = 0.01


def plot_along_genome(
    rows: Mapping[str, pd.Series], markers: pd.Index, table: pd.DataFrame | None, size: int = 3
) -> Figure:
    """Draw each series in a panel, by position or, without a map, in the markers' order."""
    figure, grid = panels(len(rows), 1, 9.6, 2.0, sharex=True)
    x, second = pd.Series(np.arange(len(markers)), markers), np.full(len(markers), False)
    grid[-1].set_xlabel("Marker, in the order given")
    if table is not None:
        places = checked_map(table, markers, complete=False)
        groups = places.groupby("chromosome", observed=True)["position"]
        first, lengths = groups.min(), groups.max() - groups.min()
        widths = lengths + max(_GAP * lengths.sum(), 1e-9)
        starts = widths.cumsum() - widths
        x = places["position"] + places["chromosome"].map(starts - first).astype(float)
        second = places["chromosome"].cat.codes.to_numpy() % 2 == 1
        named = lengths.nlargest(_MOST_CHROMOSOMES_NAMED).index
        grid[-1].set_xticks((starts + lengths / 2)[named], map(short, named), fontsize="small")
        unplaced = f"; {x.isna().sum():,} markers without a place are not shown" * bool(x.hasnans)
        grid[-1].set_xlabel(f"Chromosome{unplaced}")
    for axes, (label, values) in zip(grid, rows.items(), strict=True):
        for chosen, colour in ((~second, INK), (second, _SECOND_INK)):
            axes.plot(x[chosen], values[chosen], ".", color=colour, markersize=size)
        axes.axhline(0, color="0.6", linewidth=0.6)
        axes.set_title(label, fontsize="medium", loc="left")
    return figure


def plot_kinship(source: Genotypes | pd.DataFrame) -> Figure:
    """Draw the lines on a kinship's first two principal components, and its diagonal.

    Clusters are families or subpopulations. A line far out on the diagonal is often mislabelled,
    contaminated or poorly called.

    Parameters
    ----------
    source
        `Genotypes`, or a labelled kinship matrix.
    """
    frame = kinship(source) if isinstance(source, Genotypes) else checked_kinship(source)
    matrix = frame.to_numpy()
    if len(matrix) < 3:
        raise DataError("Principal components need three or more lines.")
    centred = matrix - matrix.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    sizes, vectors = eigsh(centred, 2, which="LA", v0=np.sin(np.arange(len(matrix))))
    figure, (left, right) = panels(2, 2, 4.8, 3.6)
    left.plot(*(vectors * np.sqrt(np.maximum(sizes, 0))).T[::-1], ".", color=INK, alpha=0.6)
    second, first = sizes / centred.trace()
    left.set(xlabel=f"Component 1 ({first:.1%})", ylabel=f"Component 2 ({second:.1%})")
    title(left, "Principal components")
    diagonal = np.round(matrix.diagonal(), 10)
    right.hist(diagonal, 40, color=INK)
    right.set(xlabel=f"Highest: {short(frame.index[diagonal.argmax()])}", ylabel="Lines")
    title(right, "Diagonal")
    return figure
