"""Where markers lie in the genome, and which alleles they have."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.labels import as_labels, match_column
from bayesgs.errors import DataError, preview

NAMES = {
    "marker": ("marker", "markers", "snp", "snp_id", "rs#", "rs", "rsid", "locus", "name", "id"),
    "chromosome": ("chromosome", "chrom", "chr", "#chrom"),
    "position": ("position", "pos", "bp", "cm", "(c)m"),
}


def map_column(columns: Any, wanted: str) -> Any:
    return next(filter(None, (match_column(columns, name) for name in NAMES[wanted])), None)


def checked_map(table: Any, markers: pd.Index, complete: bool = True) -> pd.DataFrame:
    """Return these markers' position, and chromosome as a Categorical in natural order."""
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"The map must be a DataFrame; got {type(table).__name__}.")
    named, chromosome, position = (map_column(table.columns, wanted) for wanted in NAMES)
    if chromosome is None or position is None:
        raise DataError(
            f"The map needs the columns chromosome and position; it has {preview(table.columns)}."
        )
    table = table.set_axis(as_labels(table.index if named is None else table[named]))
    table = table[~table.index.duplicated()].reindex(markers)
    positions = pd.to_numeric(table[position], errors="coerce").astype(float)
    labels = pd.Series(as_labels(table[chromosome]), markers).mask(~np.isfinite(positions))
    if labels.isna().all() or (complete and labels.hasnans):
        raise DataError(f"The map has no place for the markers {preview(markers[labels.isna()])}.")
    order = sorted(labels.dropna().unique(), key=_natural)
    columns = {"chromosome": pd.Categorical(labels, order), "position": positions[labels.notna()]}
    return pd.DataFrame(columns, markers)


def checked_alleles(table: Any, markers: pd.Index) -> pd.DataFrame:
    """Return these markers' counted and other allele, in capitals, with "" where not known."""
    if not (isinstance(table, pd.DataFrame) and {"counted", "other"} <= set(table.columns)):
        raise DataError(
            "The alleles must be a DataFrame by marker, with columns counted and other."
        )
    table = table[["counted", "other"]].set_axis(as_labels(table.index))
    table = table[~table.index.duplicated()].reindex(markers).fillna("").astype(str)
    return table.apply(lambda x: x.str.strip().str.upper()).replace(["0", ".", "N", "NA"], "")


def _natural(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), label)
