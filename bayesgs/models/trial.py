"""The records of a model: checked, with their IDs and factors as text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgs.data.labels import as_labels, find_column, match_column
from bayesgs.data.long_form import columns_by_environment
from bayesgs.data.readers.tables import MISSING_NUMBER
from bayesgs.errors import DataError, RowsError, preview

ROW, WEIGHTS = "(row)", "(weights)"
"""Columns that a model may add: each row's position, and weights that were given as values."""

_FEWEST_RECORDS = 3
_UNEVEN_WEIGHTS = 3
_WIDEST_WEIGHTS = 1e5  # times the median; far beyond that, float32 sums lose the other records
_LARGEST_VALUE = 1e15  # draws are float32, and their squares must not overflow


@dataclass(frozen=True, eq=False)
class Trial:
    """A private copy of the user's table, and the parts that its columns play.

    Attributes
    ----------
    rows
        All rows, including those with no response.
    records
        The rows with a response.
    factors
        The columns that are factors whatever they hold.
    """

    rows: pd.DataFrame
    records: pd.DataFrame
    response: str
    line: str | None
    env: str | None
    weight: str | None
    factors: tuple[str, ...]

    @classmethod
    def build(
        cls,
        data: pd.DataFrame,
        response: str,
        line: str | None,
        env: str | None,
        weights: Any,
        factors: Iterable[str],
    ) -> Self:
        """Check the table. `line` must be one of its columns, or None."""
        rows = data.copy()
        if match_column(rows.columns, response) is None:
            _refuse_wide(rows, response)
        response = find_column(rows.columns, response, "the response")
        if env is not None or match_column(rows.columns, "env") is not None:
            env = find_column(rows.columns, env or "env", "the environments")
        named = [find_column(rows.columns, name, "a term") for name in factors]
        factors = tuple(dict.fromkeys(name for name in [line, env, *named] if name is not None))
        if response in factors:
            raise DataError(f"Column {response!r} cannot be both the response and a factor.")
        for name in factors:
            rows[name] = as_labels(rows[name])
        rows[response] = numeric_column(rows, response, "The response")

        weight = None
        if isinstance(weights, str):
            weight = find_column(rows.columns, weights, "the weights")
        elif weights is not None:
            weight = WEIGHTS
            rows[weight] = _aligned(weights, rows.index)
        if weight in (*factors, response):
            raise DataError(f"Column {weight!r} holds the weights, so it can play no other part.")
        if weight is not None:
            rows[weight] = numeric_column(rows, weight, "The weight column")
        trial = cls(rows, rows, response, line, env, weight, factors).keeping(
            np.full(len(rows), True)
        )
        for name in factors:
            require_complete(trial.records, name)
        if weight is not None:
            given = checked_weights(trial.records, weight)
            if (heavy := given > _WIDEST_WEIGHTS * np.median(given)).any():
                raise DataError(
                    f"The weights of rows {preview(trial.records.index[heavy])} are over "
                    f"{_WIDEST_WEIGHTS:,.0f} times the median weight. Check them, or cap them."
                )
        return trial

    def keeping(self, kept: np.ndarray) -> Self:
        """Return the trial with only the rows marked."""
        rows = self.rows[kept]
        records = rows[rows[self.response].notna().to_numpy()]
        values = records[self.response].to_numpy()
        if len(values) < _FEWEST_RECORDS:
            raise DataError(
                f"The response {self.response!r} has {len(values)} usable values; a model needs "
                f"at least {_FEWEST_RECORDS}."
            )
        if np.ptp(values) == 0:
            raise DataError(
                f"The response {self.response!r} is constant (every value is {values[0]:g}), so "
                "there is no variation to explain. Choose another column."
            )
        if np.abs(values).max() > _LARGEST_VALUE or np.ptp(values) < 1 / _LARGEST_VALUE:
            raise DataError(
                f"The response {self.response!r} is too large or small; change its units."
            )
        return replace(self, rows=rows, records=records)

    @property
    def y(self) -> np.ndarray:
        return self.records[self.response].to_numpy(float)

    @property
    def weights(self) -> np.ndarray:
        if self.weight is None:
            return np.ones(len(self.records))
        return self.records[self.weight].to_numpy(float)

    @property
    def mean_inverse_weight(self) -> float:
        """An average record's residual variance, as a multiple of σ²."""
        return float(np.mean(1 / self.weights))

    def notes(self) -> list[str]:
        """Point out weights that dominate h2, and levels that differ only in case."""
        notes = []
        if (excess := self.mean_inverse_weight * np.median(self.weights)) > _UNEVEN_WEIGHTS:
            notes.append(
                f"Small weights make the average record's residual variance {excess:,.0f} times "
                "the median record's, which lowers h2. To leave a record out, blank its response."
            )
        for name in self.factors:
            levels = pd.Series(self.records[name].unique(), dtype=object)
            if len(alike := levels[levels.str.casefold().duplicated(keep=False)]):
                notes.append(
                    f"Column {name!r} has labels that differ only in case, and are taken as "
                    f"different: {preview(sorted(alike, key=str.casefold), 6)}."
                )
        return notes

    def column(self, name: str) -> str:
        return find_column(self.rows.columns, name, "a term")

    def line_rows(self, columns: tuple[str, ...]) -> pd.DataFrame:
        """Return one record for each phenotyped line at each of its levels of `columns`."""
        return self.records.drop_duplicates([*filter(None, [self.line]), *columns])


def _refuse_wide(rows: pd.DataFrame, response: str) -> None:
    if len(spread := columns_by_environment(rows.columns, response)) > 1:
        raise DataError(
            f"There is no column {response!r}, but there are {preview(spread)}. If those are its "
            f"environments, read the file with wide={response!r} (--wide)."
        )


def _aligned(weights: Any, index: pd.Index) -> np.ndarray:
    if isinstance(weights, pd.Series) and not weights.index.equals(index):
        if not (weights.index.is_unique and index.isin(weights.index).all()):
            raise DataError("The weights' index does not match the data's. Name a column instead.")
        weights = weights.reindex(index)
    if np.shape(weights) != (len(index),):
        raise DataError(f"Weights must be a column's name, or {len(index):,} values: one per row.")
    return np.asarray(weights)


def numeric_column(rows: pd.DataFrame, name: str, what: str) -> np.ndarray:
    """Return a column as floats, refusing text and infinities."""
    column = rows[name]
    if column.dtype.kind in "mM":
        raise DataError(f"{what} {name!r} holds dates or times. Turn them into numbers of days.")
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    unread = column[np.isnan(numbers) & column.notna().to_numpy()].astype(str).unique()
    if text := [cell for cell in unread if cell.strip().lower() not in MISSING_NUMBER]:
        raise DataError(
            f"{what} {name!r} must be numeric, but holds text: {preview(text)}. Correct those "
            "cells, or leave them blank if they are missing."
        )
    if (infinite := np.isinf(numbers)).any():
        raise DataError(
            f"{what} {name!r} is infinite in rows {preview(rows.index[infinite])}. Correct those "
            "cells, or leave them blank."
        )
    return numbers


def require_complete(rows: pd.DataFrame, name: str) -> None:
    if (absent := rows[name].isna().to_numpy()).any():
        raise RowsError(
            f"Column {name!r} is missing in {absent.sum():,} of the rows that need it (rows "
            f"{preview(rows.index[absent])}). Fill it in, or remove those rows.",
            absent,
        )


def checked_weights(rows: pd.DataFrame, name: str) -> np.ndarray:
    weights = numeric_column(rows, name, "The weight column")
    if (bad := ~(weights > 0)).any():
        raise DataError(
            f"Weights must be positive, but {name!r} is zero, negative or missing in rows "
            f"{preview(rows.index[bad])}. To leave a record out, blank its response."
        )
    return weights
