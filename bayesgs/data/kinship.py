"""Relationship matrices: made from markers, or checked as given."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.linalg import blas

from bayesgs.data import kernels
from bayesgs.data.genotypes import Genotypes, as_genotypes, centre
from bayesgs.data.labels import unique_labels
from bayesgs.errors import DataError, preview, tell
from bayesgs.memory import require_memory

MOST_LINES = 25_000
"""A kinship of more lines would take over 5 GB, and its decomposition hours."""

_MOST_LINES_KEPT = 4000
_products = WeakKeyDictionary[Genotypes, np.ndarray]()  # so that folds and terms share them
_ASYMMETRY_ALLOWED = 1e-4  # of the mean diagonal: rounding, in a file


def kinship(
    genotypes: Genotypes | pd.DataFrame,
    kind: Literal["additive", "dominance", "epistasis", "gaussian"] = "additive",
    *,
    bandwidth: float = 1.0,
) -> pd.DataFrame:
    """Return VanRaden's genomic relationship matrix, WWᵀ / (ploidy · Σ pⱼ(1 − pⱼ)).

    W holds the dosages less their marker's mean over all the lines given.

    Parameters
    ----------
    kind, bandwidth
        For the matrix of `Dominance`, `Epistasis` or `RKHS` instead.
    """
    if kind not in (kinds := ("additive", "dominance", "epistasis", "gaussian")):
        raise DataError(f"kind must be one of {preview(kinds)}, not {kind!r}.")
    given = as_genotypes(genotypes)
    genotypes = given.usable()
    if len(empty := given.lines.difference(genotypes.lines, sort=False)):
        tell(f"Lines with no calls are left out: {preview(empty)}.")
    for note in genotypes.notes():
        tell(note)
    matrix = products(
        genotypes, (kernels.dominance if kind == "dominance" else kernels.additive)(genotypes)
    )
    if kind in ("epistasis", "gaussian"):
        transform = (
            kernels.epistatic if kind == "epistasis" else kernels.gaussian(matrix, bandwidth)
        )
        matrix = kernels.transformed(matrix, transform)
    return pd.DataFrame(matrix, genotypes.lines, genotypes.lines.rename(None), copy=False)


def products(genotypes: Genotypes, coding: kernels.Coding) -> np.ndarray:
    """Return WWᵀ over the coding's divisor, without a float copy of all of W."""
    if coding.code is centre and genotypes in _products:
        return _products[genotypes].copy()
    lines = len(genotypes.lines)
    check_size(lines)
    require_memory(24 * lines**2, "This kinship", "Use fewer lines, or a term such as BayesC.")
    product = np.zeros((lines, lines), order="F")
    for _, coded in genotypes.centred_chunks(code=coding.code):
        product = blas.dsyrk(1 / coding.divisor, coded, beta=1.0, c=product, overwrite_c=True)
    product += np.triu(product, 1).T
    if coding.code is centre and lines <= _MOST_LINES_KEPT:
        _products[genotypes] = product.T.copy()
    return product.T


def check_size(lines: int) -> None:
    if lines > MOST_LINES:
        raise DataError(
            f"A kinship of {lines:,} lines is over the limit of {MOST_LINES:,}. Use fewer lines, "
            "or a marker term that needs none, such as BayesC."
        )


def checked_kinship(frame: Any, what: str = "kinship") -> pd.DataFrame:
    """Return a symmetric float copy, with text labels and the columns in the order of the rows."""
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"The {what} must be a DataFrame with the same IDs on its rows and columns, as "
            f"kinship(), read_kinship() and pedigree.kinship() return; "
            f"got {type(frame).__name__}."
        )
    check_size(len(frame))
    rows = unique_labels(frame.index, f"row IDs of the {what}")
    columns = unique_labels(frame.columns, f"column IDs of the {what}")
    if len(strays := rows.symmetric_difference(columns, sort=False)) or frame.empty:
        raise DataError(
            f"The {what} has {len(rows):,} rows and {len(columns):,} columns, which must carry the "
            f"same IDs, but {preview(strays)} are on one side only. If this is a table of markers, "
            "give it as genotypes: Genotypes(frame), read_genotypes(path) or --genotypes."
        )
    try:
        matrix = frame.to_numpy(float, na_value=np.nan)[:, columns.get_indexer(rows)]
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} holds text where numbers belong: {error}.") from None
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise DataError(f"The {what} of {rows[i]!r} and {rows[j]!r} is missing or infinite.")
    asymmetry = np.abs(matrix - matrix.T)
    if asymmetry.max() > _ASYMMETRY_ALLOWED * np.abs(matrix.diagonal()).mean():
        i, j = np.argwhere(asymmetry == asymmetry.max())[0]
        raise DataError(
            f"The {what} is not symmetric: row {rows[i]!r} has {matrix[i, j]:.6g} under "
            f"{rows[j]!r}, but the reverse is {matrix[j, i]:.6g}. Check that its rows and columns "
            "kept their labels when it was sorted or cut."
        )
    return pd.DataFrame((matrix + matrix.T) / 2, rows.rename("line"), rows, copy=False)
