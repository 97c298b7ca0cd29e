"""What a record's residual borrows from the fitted records that it covaries with."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.data.labels import match_column
from bayesgs.models.placement import level_labels
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.plots import ABSENT
from bayesgs.store import FIXED

Read = Callable[[str, np.ndarray], np.ndarray]
"""Takes an effect's name and places among its flattened values, and returns draws × places."""


class Borrowing:
    """Rows of one trait, matched to the plots of a correlated residual.

    Between environments a plot is a line, and a row borrows from the line's other records. Between
    traits alone it is a row of the data, and only a trait that is missing there borrows.
    """

    def __init__(self, assembly: Assembly, rows: pd.DataFrame, inverse_weights: np.ndarray) -> None:
        self._assembly, self._scale, residual = (
            assembly,
            np.sqrt(inverse_weights),
            assembly.residual,
        )
        column, news = residual.crossing.locate(rows)
        plot = np.where(news == "", _plots(assembly, rows), ABSENT)
        records = np.where(plot[:, None] == ABSENT, ABSENT, residual.records[plot])
        own = (records != ABSENT) & (residual.column[records] == column[:, None])
        records[own if residual.plot_columns else own.any(axis=1)] = ABSENT
        columns = np.where(records == ABSENT, ABSENT, residual.column[records])
        patterns, pattern = np.unique(
            np.column_stack([column, columns]), axis=0, return_inverse=True
        )
        self._records, self._groups = np.setdiff1d(records, [ABSENT]), []
        for number, (target, *sources) in enumerate(patterns):
            used, chosen = np.not_equal(sources, ABSENT), np.flatnonzero(pattern.ravel() == number)
            if used.any():
                places = np.searchsorted(self._records, records[chosen][:, used])
                self._groups.append((target, np.array(sources)[used], chosen, places))

    def draws(self, scalars: Draws, read: Read) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals' conditional means, and the share of their variance that is left."""
        residuals = self._residuals(read)
        shift, left = (
            np.zeros((len(residuals), len(self._scale))),
            np.ones((len(residuals), len(self._scale))),
        )
        first = 0
        for root in self._assembly.residual.crossing.roots(scalars):
            some, covariance = slice(first, first := first + len(root)), root @ root.mT
            for target, sources, chosen, places in self._groups:
                towards = covariance[:, sources, target, None]
                slopes = np.linalg.solve(covariance[:, sources[:, None], sources], towards)
                shift[some, chosen] = (residuals[some][:, places] @ slopes)[..., 0]
                left[some, chosen] -= (towards.mT @ slopes)[:, 0] / covariance[
                    :, target, target, None
                ]
        return shift * self._scale, left

    def _residuals(self, read: Read) -> np.ndarray:
        """Return draws × the records borrowed from, at a weight of 1."""
        assembly, records, pieces = self._assembly, self._records, []
        for part in assembly.parts:
            own = records[(part.records.start <= records) & (records < part.records.stop)]
            own, fixed = own - part.records.start, np.r_[part.coefficients]
            mean = (part.fixed.records[own] @ read(FIXED, fixed).T).T
            for effect in part.effects:
                mean = mean + effect.loading[own] * read(effect.name, effect.level[own])
            pieces.append(mean)
        fitted = np.hstack(pieces) + sum(read(e.name, e.cell[records]) for e in assembly.crossed)
        return (assembly.y[records] - fitted) * np.sqrt(assembly.residual.weights[records])


def _plots(assembly: Assembly, rows: pd.DataFrame) -> np.ndarray:
    """Return each row's plot, or `ABSENT`."""
    residual, trial = assembly.residual, assembly.traits.trial
    columns = residual.plot_columns or tuple(filter(None, [trial.line, trial.env]))
    if any(match_column(rows.columns, name) is None for name in columns):
        return np.full(len(rows), ABSENT)
    one = trial.records.iloc[residual.records[:, 0]]
    fitted, wanted = (
        pd.Index(level_labels(each, columns) if columns else np.zeros(len(each)), dtype=object)
        for each in (one, rows)
    )
    among = (
        fitted
        if residual.plot_columns
        else level_labels(trial.rows, columns)
        if columns
        else fitted
    )
    if pd.Index(among).has_duplicates:  # repeated plots, which only their index tells apart
        fitted, wanted = (
            pd.Index(list(zip(labels, each.index, strict=True)), tupleize_cols=False)
            for labels, each in ((fitted, one), (wanted, rows))
        )
    distinct = np.flatnonzero(~fitted.duplicated(keep=False))
    return np.append(distinct, ABSENT)[fitted[distinct].get_indexer(wanted)]
