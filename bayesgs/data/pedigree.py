"""Pedigrees, the numerator relationship A, and its blend with markers, H.

A = T·D·Tᵀ, where T⁻¹ is I less a half at each parent, and D holds the Mendelian variances. So any
columns of A take two sparse solves (Colleau 2002), and nothing is as large as the pedigree squared.
"""

import graphlib
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import check_size, kinship
from bayesgs.data.labels import as_labels, levels_of, listed, near_matches
from bayesgs.errors import DataError, preview, tell, whole_number
from bayesgs.memory import require_memory

_PARENTS = (
    ("mother", "dam", "female", "femaleparent", "parent1", "p1", "mom"),
    ("father", "sire", "male", "maleparent", "parent2", "p2", "dad"),
)
_IDS = ("line", "id", "animal", "gid", "genotype", "clone", "individual", "progeny", "name")
_UNKNOWN = ("0", "0.0", "na", "nan", ".", "-", "?", "*", "unknown", "none", "null", "-9", "-999")
_VALUES_PER_CHUNK = 2**23


class Pedigree:
    """Lines and their parents. Rows may be in any order, and a parent needs no row of its own.

    Parameters
    ----------
    frame
        The columns are the line and its two parents, in that order unless their headings say
        otherwise. An unknown parent is blank, 0 or NA.
    ploidy
        An even number. Double reduction is taken to be absent.

    Attributes
    ----------
    lines : pandas.Index
        All of them, parents before their offspring.
    inbreeding : pandas.Series
    """

    def __init__(self, frame: pd.DataFrame, ploidy: int = 2) -> None:
        self.ploidy = whole_number("ploidy", ploidy, 2)
        if ploidy % 2:
            raise DataError(f"A pedigree's ploidy must be even; got {ploidy}.")
        self.frame = table = _checked(frame)
        named = (
            pd.Index(table["line"]).append(levels_of(table.iloc[:, 1:].to_numpy().ravel())).unique()
        )
        table = table.set_index("line").reindex(named)
        parents = np.column_stack([named.get_indexer(table[name]) for name in table])
        depth = _generations(parents, named)
        order = np.argsort(depth, kind="stable")
        self.lines, place = named[order].rename("line"), np.append(np.argsort(order), -1)
        self._parents, self._depth = place[parents[order]], depth[order]
        child, side = np.nonzero(self._parents >= 0)
        halves = np.full(len(child), 0.5), (child, self._parents[child, side])
        self._inverse = sparse.csr_array(
            sparse.eye_array(len(order)) - sparse.csr_array(halves, (len(order),) * 2)
        )
        self._mendelian = np.ones(len(order))
        self.inbreeding = pd.Series(self._inbreed(), self.lines, name="inbreeding")

    def _inbreed(self) -> np.ndarray:
        """Fill in the Mendelian variances, a generation at a time."""
        ploidy, inbreeding = self.ploidy, np.zeros(len(self.lines) + 1)  # the last is unknown's
        for depth in range(1, self._depth.max() + 1):
            own = slice(*np.searchsorted(self._depth, [depth, depth + 1]))
            parents = self._parents[own]
            parents = parents[:, np.argsort([len(np.unique(side)) for side in parents.T])]
            known, between = np.flatnonzero((parents >= 0).all(axis=1)), np.zeros(len(parents))
            fewer, which = np.unique(parents[known, 0], return_inverse=True)
            for first, columns in self._columns(fewer, own.start):
                chosen = (which >= first) & (which < first + columns.shape[1])
                between[known[chosen]] = columns[parents[known[chosen], 1], which[chosen] - first]
            within = (ploidy - 2) / 4 * inbreeding[parents].sum(axis=1)
            inbreeding[own] = (within + between / 2) / (ploidy - 1)
            diagonals = (1 + (ploidy - 1) * inbreeding[parents]) * (parents >= 0)
            self._mendelian[own] = 1 + within - diagonals.sum(axis=1) / 4
        return inbreeding[:-1]

    def _columns(self, places: np.ndarray, size: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield some columns of A among the first lines, with the number of the first of them."""
        inverse, step = self._inverse[:size, :size], max(1, _VALUES_PER_CHUNK // size)
        for first in range(0, len(places), step):
            units = 1.0 * (np.arange(size)[:, None] == places[first : first + step])
            ancestry = spsolve_triangular(inverse.T, units, lower=False, unit_diagonal=True)
            yield (
                first,
                spsolve_triangular(
                    inverse, ancestry * self._mendelian[:size, None], unit_diagonal=True
                ),
            )

    def kinship(self, lines: Any = None) -> pd.DataFrame:
        """Return the numerator relationship A, whose diagonal is 1 + (ploidy − 1)·inbreeding.

        Parameters
        ----------
        lines
            Those to give it for; by default all. One that the pedigree lacks is unrelated.
        """
        lines = self.lines if lines is None else levels_of(as_labels(lines)).rename("line")
        check_size(len(lines))
        require_memory(8 * len(lines) ** 2, "This relationship matrix", "Ask for fewer lines.")
        places, matrix = self.lines.get_indexer(lines), np.eye(len(lines))
        if len(absent := lines[places < 0]):
            message = f"{len(absent):,} lines are not in the pedigree ({preview(absent)})."
            message += near_matches(absent, self.lines.difference(lines, sort=False))
            if len(absent) == len(lines):
                raise DataError(message)
            tell(f"{message} They are taken for unrelated founders.")
        known = np.flatnonzero(places >= 0)
        for first, columns in self._columns(places[known], places.max() + 1):
            matrix[np.ix_(known[first : first + columns.shape[1]], known)] = columns[
                places[known]
            ].T
        return pd.DataFrame(matrix, lines, lines.rename(None), copy=False)

    def __repr__(self) -> str:
        return (
            f"Pedigree({len(self.lines):,} lines, {np.sum(self._depth == 0):,} founders, "
            f"{self._depth.max() + 1} generations, mean inbreeding {self.inbreeding.mean():.3f})"
        )


def pedigree_columns(columns: Any) -> list[Any]:
    """Return the columns of the line, the mother and the father."""
    plain = {re.sub(r"[\W_]|(?<=..)id$", "", str(name).casefold()): name for name in columns}
    line, *parents = (
        next((plain[name] for name in names if name in plain), None) for names in (_IDS, *_PARENTS)
    )
    others = [name for name in columns if name not in (line, *parents)]
    # One named parent beside another heading is as likely to be a sire and a sex.
    if len(columns) < 3 or parents.count(None) == 1 or (len(columns) > 3 and None in parents):
        raise DataError(
            "A pedigree needs the columns of the line and both parents, in that order or with "
            f"headings such as line, mother and father; it has {preview(columns, 10)}."
        )
    return [others.pop(0) if name is None else name for name in (line, *parents)]


def _checked(frame: Any) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise DataError("A pedigree must be a DataFrame with rows, or come from read_pedigree.")
    labels = (as_labels(frame[name]) for name in pedigree_columns(list(frame.columns)))
    table = pd.DataFrame(dict(zip(("line", "mother", "father"), labels, strict=True)), dtype=object)
    for name in ("mother", "father"):
        table[name] = table[name].mask(
            table[name].fillna("").astype(str).str.lower().isin(_UNKNOWN)
        )
    table = table.dropna(how="all").drop_duplicates()
    if table["line"].hasnans:
        raise DataError(f"Row {table.index[table['line'].isna()][0] + 1} has parents but no line.")
    if len(twice := table["line"][table["line"].duplicated()]):
        raise DataError(f"Lines {preview(twice.unique())} have several rows, with other parents.")
    return table


def _generations(parents: np.ndarray, lines: pd.Index) -> np.ndarray:
    sorter = graphlib.TopologicalSorter(
        {k: {*own} - {-1} for k, own in enumerate(parents.tolist())}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        loop = " → ".join(repr(lines[k]) for k in error.args[1][:20])
        raise DataError(
            f"The pedigree has a loop, in which each is a parent of the next: {loop}. Correct one "
            "of those rows; a selfed line needs a name other than its parent's."
        ) from None
    depth, level = np.zeros(len(parents), int), 0
    while ready := sorter.get_ready():
        depth[list(ready)], level = level, level + 1
        sorter.done(*ready)
    return depth


def single_step(
    pedigree: Pedigree, genotypes: Genotypes | pd.DataFrame, lines: Any = None, blend: float = 0.05
) -> pd.DataFrame:
    """Return H, which carries what the markers say of genotyped lines over to their relatives.

    G is first shifted and scaled to the mean diagonal and the mean of A among the genotyped lines
    (Christensen et al. 2012). H is that of Legarra et al. (2009).

    Parameters
    ----------
    lines
        Those to give it for, besides the genotyped ones. By default all of the pedigree.
    blend
        A's share in the genotyped lines' relationship.
    """
    if not (isinstance(pedigree, Pedigree) and isinstance(blend, Real) and 0 <= blend <= 1):
        raise DataError("single_step takes a Pedigree, genotypes, and a blend from 0 to 1.")
    markers = kinship(genotypes)
    if not markers.index.isin(pedigree.lines).any():
        pedigree.kinship(markers.index)  # which says so
    whole = pedigree.kinship(
        [*(pedigree.lines if lines is None else listed(lines)), *markers.index]
    )
    places, g = whole.index.get_indexer(markers.index), markers.to_numpy()
    towards = whole.to_numpy()[places]
    a = towards[:, places]
    scale = (a.diagonal().mean() - a.mean()) / (g.diagonal().mean() - g.mean())
    excess = (1 - blend) * (a.mean() + scale * (g - g.mean()) - a)
    weights = linalg.solve(a, towards, assume_a="pos")
    return whole + weights.T @ excess @ weights
