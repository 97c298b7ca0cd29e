"""A field's trend: plots a rows and b columns apart have the correlation ρ_rowᵃ · ρ_columnᵇ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import signal

from bayesgs.data.labels import find_column, levels_of
from bayesgs.errors import DataError, ModelError, RowsError, preview
from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.placement import UNSEEN, Placement, Shares, level_labels
from bayesgs.models.term import Term, one_prior
from bayesgs.models.trial import numeric_column, require_complete
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.field import FieldBlock, powers, spread_at

MOST_WORK = 50_000_000
"""Plots in all fields, times the narrower side: 360 × 360 in one field, or 1,800 of 30 × 30."""

_MOST_PLOTS_PER_ROW = 20


class AR1(Term):
    """A smooth trend over the plots of a field: AR1 × AR1, beside the independent residual.

    Parameters
    ----------
    row, column
        The columns that number the plots' rows and columns. Plots may be missing.
    field
        The column that tells fields apart; by default the environment. Fields are independent,
        and share their variance and correlations.
    row_correlation, column_correlation
        Between plots in neighbouring rows, and in neighbouring columns: a prior within −1 to 1,
        or a number. By default uniform from 0 to 1.
    sd, variance
        As for `Random`.
    """

    by_trait = ("priors", "row_correlation", "column_correlation")

    def __init__(
        self,
        row: str = "row",
        column: str = "column",
        *,
        field: str | None = None,
        row_correlation: Prior = None,
        column_correlation: Prior = None,
        sd: Prior = None,
        variance: Prior = None,
        name: str | None = None,
        role: str = "other",
    ) -> None:
        super().__init__(name, role)
        if role != "other":
            raise ModelError("A field's trend is not genetic: role must be 'other'.")
        if not (isinstance(row, str) and isinstance(column, str)) or row == column:
            raise ModelError("AR1 takes the names of two columns, as in AR1('row', 'column').")
        self.row, self.column, self.axes, self.field = row, column, (row, column), field
        self.row_correlation, self.column_correlation = row_correlation, column_correlation
        self.priors = one_prior(self.name, sd, variance)

    def factors(self) -> Sequence[str]:
        return [*filter(None, [self.field])]

    def bind(self, context: Context) -> Sequence[Effect]:
        return [_FieldEffect(context, self)]

    def __repr__(self) -> str:
        return f"AR1{self.axes}"


def _positions(rows: pd.DataFrame, axes: Sequence[str]) -> np.ndarray:
    names = [find_column(rows.columns, axis, "AR1") for axis in axes]
    positions = np.column_stack([numeric_column(rows, name, "Position") for name in names])
    for name, own in zip(names, positions.T, strict=True):
        if (own % 1 > 0).any():
            raise DataError(f"AR1 needs whole numbers in {name!r}: number the plots 1, 2, 3, …")
    return positions


@dataclass(frozen=True, eq=False, kw_only=True)
class _Grids(Placement):
    """Each field's whole rectangle. The last two `columns` are the axes, the wider one first."""

    fields: pd.Index
    corners: np.ndarray
    shapes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.shapes.prod(axis=1)))

    def locate(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        for name in self.columns:
            require_complete(rows, find_column(rows.columns, name, "AR1"))
        field = self.fields.get_indexer(pd.Index(_field_labels(rows, self.columns[:-2])))
        place = _positions(rows, self.columns[-2:]) - self.corners[field]
        inside = ((place >= 0) & (place < self.shapes[field])).all(axis=1)
        if (outside := ~inside & (field != UNSEEN)).any():
            raise RowsError(
                f"Rows {preview(rows.index[outside])} lie outside their field. To predict such "
                "plots, have them in the data, without a response.",
                outside,
            )
        level = self.starts[field] + place[:, 0] * self.shapes[field, 1] + place[:, 1]
        return np.where(field == UNSEEN, UNSEEN, level).astype(int), np.ones(len(rows))

    def split(self, values: Any) -> list[Any]:
        """Return each field's grid, from values on the last axis."""
        leading = [values.shape[axis] for axis in range(values.ndim - 1)]
        return [
            values[..., start : start + a * b].reshape((*leading, a, b))
            for start, (a, b) in zip(self.starts.tolist(), self.shapes.tolist(), strict=False)
        ]


def _field_labels(rows: pd.DataFrame, columns: tuple[str, ...]) -> np.ndarray:
    return level_labels(rows, columns) if columns else np.full(len(rows), "", object)


def _lay_out(context: Context, term: AR1) -> _Grids:
    trial = context.trial
    field = tuple(filter(None, [trial.column(term.field) if term.field else trial.env]))
    axes = [trial.column(axis) for axis in term.axes]
    for axis in axes:
        require_complete(trial.records, axis)
    fields = levels_of(_field_labels(trial.records, field))
    grouped = pd.DataFrame(_positions(trial.rows, axes)).groupby(_field_labels(trial.rows, field))
    corners = grouped.min().loc[fields].to_numpy()
    shapes = grouped.max().loc[fields].to_numpy() - corners + 1
    if shapes[:, 1].max() > shapes[:, 0].max():
        axes, corners, shapes = axes[::-1], corners[:, ::-1], shapes[:, ::-1]
    plots = shapes.prod(axis=1).sum()
    if plots > _MOST_PLOTS_PER_ROW * len(trial.rows) or plots * shapes[:, 1].max() > MOST_WORK:
        raise DataError(
            f"{preview(axes)} span {plots:,.0f} plots for {len(trial.rows):,} rows, which is too "
            "many for AR1. Number the plots 1, 2, 3, … within each field, and name it in field=."
        )
    corners, shapes = corners.astype(int), shapes.astype(int)
    levels = [
        ":".join([*[name] * len(field), str(corner[0] + a), str(corner[1] + b)])
        for name, corner, shape in zip(fields, corners, shapes, strict=True)
        for a, b in np.ndindex(*shape)
    ]
    return _Grids(
        (*field, *axes),
        pd.Index(levels, dtype=object),
        fields=fields,
        corners=corners,
        shapes=shapes,
    )


def _root(size: int, rho: Any) -> Any:
    """Return the Cholesky factor of AR1(ρ)."""
    lag = np.subtract.outer(np.arange(size), np.arange(size))
    innovations = pt.switch(np.arange(size) == 0, 1, pt.sqrt(1 - rho**2))
    return powers(rho, size)[np.abs(lag)] * (lag >= 0) * innovations


class _FieldEffect(Effect):
    sampler = "variance and correlations with the plots integrated out, then the plots"
    placement: _Grids

    def __init__(self, context: Context, term: AR1) -> None:
        grids = _lay_out(context, term)
        super().__init__(context, term.name, term.role, grids)
        self._lags = np.zeros(grids.shapes.max(axis=0))
        for shares in grids.split(Shares.among(context.trial.records, grids).first):
            lags = np.ix_(*(np.abs(np.arange(1 - size, size)) for size in shares.shape))
            np.add.at(self._lags, lags, signal.correlate(shares, shares))
        self._require_information(1 - self._lags[0, 0], 1)
        if len(self.recorded) < 0.6 * len(self.level):
            context.note(
                f"The {len(self.level):,} records lie in only {len(self.recorded):,} plots of "
                f"{self.name!r}. If they are from separate fields, name those in field=."
            )
        mode = context.bglr_variance
        self.variance = context.variance(
            self.name, *term.priors, lambda: (scaled_inverse_chi2(mode), None)
        )
        given = {}
        for axis, word, prior in zip(
            term.axes,
            ("row", "column"),
            (term.row_correlation, term.column_correlation),
            strict=True,
        ):
            name, prior = (
                f"{self.name}_{word}_correlation",
                pm.Uniform.dist(0, 1) if prior is None else prior,
            )
            given[context.trial.column(axis)] = rho = Parameter(
                name, prior, name, "share", unit=1.0, start=0.5, floor=-1
            )
            if rho.is_fixed and prior == 1:
                raise ModelError(f"{name} is fixed at 1, but must be below it.")
        self._correlations = [given[axis] for axis in grids.columns[-2:]]
        self.parameters = [self.variance, *given.values()]
        self.latent_bytes = 4 * len(grids.levels)

    def extent(self) -> str:
        fields = len(self.placement.fields)
        return f"{len(self.placement.levels):,} plots in {fields:,} field{'s' * (fields > 1)}"

    def _rhos(self, scalars: Mapping[str, Any]) -> list[Any]:
        return [scalars[parameter.name] for parameter in self._correlations]

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        spread = spread_at(self._lags, *self._rhos(scalars))
        return {f"{self.name}_coefficient": scalars[self.variance.name] / spread}

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        z = pm.Normal(f"{self.name}_z", dims=self.dim)
        along, across = map(_root, self._lags.shape, self._rhos(scalars))
        grids = [
            (along[:a, :a] @ own @ across[:b, :b].T).ravel()
            for own, (a, b) in zip(self.placement.split(z), self.placement.shapes, strict=True)
        ]
        return pt.sqrt(scalars[f"{self.name}_coefficient"]) * pt.concatenate(grids)

    def block(self, slots: Mapping[str, int]) -> Block:
        levels, shapes = len(self.placement.levels), self.placement.shapes.tolist()
        incidence = self.context.regression.incidence(self.level, self.loading, levels)
        own = [slots[parameter.name] for parameter in (self.variance, *self._correlations)]
        return FieldBlock(incidence, shapes, self._lags, own)

    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        return sampled["values"] * np.float32(unit), {}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        z = values / np.sqrt(scalars[f"{self.name}_coefficient"])[..., None]
        for grid in self.placement.split(z):
            for view, rho in zip((grid, grid.mT), self._rhos(scalars), strict=True):
                rho = rho[..., None, None]
                view[..., 1:, :] = (view[..., 1:, :] - rho * view[..., :-1, :]) / (
                    1 - rho**2
                ) ** 0.5
        return {f"{self.name}_z": (self.dim, z)}

    def latent(self, posterior: Draws) -> Draws:
        return {}

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError("a field's trend is in no breeding value")

    def record_covariance(self) -> Callable[[Draws, Draws], np.ndarray]:
        grids = self.placement
        field = np.searchsorted(grids.starts, self.level, "right") - 1
        places = np.divmod(self.level - grids.starts[field], grids.shapes[field, 1])
        along, across = (np.abs(np.subtract.outer(own, own)) for own in places)
        lag = np.where(field[:, None] == field, along * self._lags.shape[1] + across, -1)

        def covariance(scalars: Draws, latent: Draws) -> np.ndarray:
            by_lag = np.outer(*map(powers, self._rhos(scalars), self._lags.shape))
            return (scalars[f"{self.name}_coefficient"] * np.append(by_lag, 0))[lag]

        return covariance

    def unseen(self, labels: pd.Index, scalars: Draws, rng: np.random.Generator) -> np.ndarray:
        # Rows are summarised one by one, so a new field's correlations play no part.
        sd = np.sqrt(scalars[f"{self.name}_coefficient"], dtype=np.float32)[:, None]
        return sd * rng.standard_normal((len(sd), len(labels)), np.float32)
