"""IDs and column names. IDs are text, so `001` is not `1`, and the integer 1 is `1`."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.errors import DataError, preview


def _label(value: Any) -> str | None:
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)  # an integer column with a gap arrives as floats
    return str(value).strip() or None


def as_labels(values: Any) -> np.ndarray:
    """Return the values as an object array of text, with None for missing ones."""
    codes, distinct = pd.factorize(pd.Series(values))
    return np.array([*map(_label, distinct), None], object)[codes]


def listed(given: Any) -> list[Any]:
    """Return one name, or any collection of them, as a list."""
    if isinstance(given, set | frozenset):
        return sorted(given, key=str)
    return list(given) if pd.api.types.is_list_like(given) else [given]


def unique_labels(values: Any, what: str) -> pd.Index:
    """Return the values as an index of text, refusing blanks and repeats."""
    labels = pd.Index(as_labels(values), dtype=object)
    if labels.hasnans:
        place = np.flatnonzero(labels.isna())[0] + 1
        raise DataError(f"Number {place} of the {what} is blank. Give each one a name.")
    if labels.has_duplicates:
        repeated = preview(labels[labels.duplicated()].unique())
        raise DataError(
            f"Duplicate {what}: {repeated}. Keep one of each, or rename them. If these are not "
            "names, the table lacks a header or a column of IDs."
        )
    return labels


def distinct_names(given: Any, chromosomes: Any, positions: Any, alleles: Any) -> pd.Index:
    """Name a marker that has no name by its place, and a site's further alleles by letter."""
    names = pd.Series(np.asarray(given, object))
    places = pd.Series(
        [f"{a}:{b}" for a, b in zip(chromosomes, positions, strict=True)], dtype=object
    )
    names = names.mask(names.isin([".", ""]), places)
    further = pd.DataFrame({"name": names, "place": places}).duplicated()
    return pd.Index(names.mask(further, names + "_" + np.asarray(alleles, object)), dtype=object)


def _outline(label: str) -> tuple[str, ...]:
    """Drop case, punctuation, leading zeros and the x of a cross or of R's names."""
    text = re.sub(r"(?<=\D)[\W_]+(?=\D)", "", re.sub("[x×]", " ", label.casefold()))
    return tuple(part.lstrip("0") for part in re.findall(r"[^\W\d_]+|\d+", text))


def near_matches(absent: Iterable[str], known: Iterable[str]) -> str:
    """Return a sentence on the labels that differ from a known one only in spelling, if any do."""
    outlines = {_outline(label): label for label in known}
    pairs = [(label, outlines[key]) for label in absent if (key := _outline(label)) in outlines]
    if not pairs:
        return ""
    shown = ", ".join(f"{a[:60]!r} and {b[:60]!r}" for a, b in pairs[:3])
    return f" The likely cause is spelling, in which alone {len(pairs):,} differ: {shown}."


def levels_of(labels: np.ndarray) -> pd.Index:
    """Return the distinct labels in order of appearance."""
    return pd.Index(pd.unique(labels), dtype=object).dropna()


def match_column(columns: Iterable[Any], name: str) -> Any:
    """Return the column of this name, or the only one that differs in case alone, or None."""
    columns = list(columns)
    if name in columns:
        return name
    wanted = str(name).strip().casefold()
    alike = [column for column in columns if str(column).strip().casefold() == wanted]
    return alike[0] if len(alike) == 1 else None


def find_column(columns: Iterable[Any], name: str, purpose: str) -> Any:
    """As `match_column`, for a column that must be there exactly once."""
    columns = list(columns)
    found = match_column(columns, name)
    if found is None:
        raise DataError(
            f"There is no column {name!r} for {purpose}. The columns are {preview(columns, 20)}."
        )
    if columns.count(found) > 1:
        raise DataError(f"Two columns are called {found!r}. Rename or remove one.")
    return found


def with_index_as_column(rows: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """Return the rows with a column of this name, if only their index has it."""
    if name is None or rows.index.name != name or match_column(rows.columns, name) is not None:
        return rows
    return rows.assign(**{name: rows.index}).rename_axis(index=None)


def natural_levels(column: pd.Series) -> pd.Index:
    """Return the labels that occur: in a Categorical's own order, else by number, else by text."""
    levels = levels_of(as_labels(column))
    if isinstance(column.dtype, pd.CategoricalDtype):
        own = levels_of(as_labels(column.cat.categories))
        return own[own.isin(levels)]
    numbers = pd.to_numeric(levels, errors="coerce")
    return levels.sort_values() if numbers.hasnans else levels[np.argsort(numbers)]
