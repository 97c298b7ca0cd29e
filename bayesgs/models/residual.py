"""The residual: e ~ N(0, σ²/w) for a record of weight w, or with a covariance between columns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesgs.data.long_form import TRAIT
from bayesgs.errors import ModelError, preview
from bayesgs.models.context import BGLR_R2, Context, scaled_inverse_chi2
from bayesgs.models.crossing import Crossing
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.placement import group_numbers
from bayesgs.models.structures import as_structures
from bayesgs.models.term import one_prior
from bayesgs.models.traits import Traits
from bayesgs.samplers.joint import Noise
from bayesgs.samplers.plots import ABSENT, by_plot

_SINGULAR = 1e-8


class Residual:
    """The covariance and the prior of the residual of a record with weight 1.

    Parameters
    ----------
    by
        As for `GBLUP`. Between traits, the residuals of one row covary. Between the levels of any
        other factor those of one line do, so a line may have only one record at each.
    sd, variance
        A PyMC `.dist()`, or a number that fixes it, in the trait's units. Give at most one.
    df
        For family="student": a number or a prior, above 2. By default 1/df is uniform.
    """

    def __init__(
        self, *, by: Any = None, sd: Prior = None, variance: Prior = None, df: Prior = None
    ) -> None:
        self.df = df
        self.by, self.priors = as_structures(by), one_prior("Residual", sd, variance)

    def __repr__(self) -> str:
        return f"Residual(by={list(self.by)})" if self.by else "Residual()"


def _variance(context: Context, name: str, sd: Prior, variance: Prior) -> Parameter:
    mode = context.response_variance * (1 - BGLR_R2)
    whole = context.weighted_unexplained
    return context.variance(name, sd, variance, lambda: (scaled_inverse_chi2(mode), None), whole)


class BoundResidual:
    """The residual of all records.

    Attributes
    ----------
    column, plot
        Each record's column of the covariance, and the number that it shares with the records
        whose residuals covary with its own.
    plot_columns
        The columns that name a plot, unless it is a row of the data.
    """

    def __init__(self, residual: Residual, traits: Traits) -> None:
        self._traits, trial = traits, traits.trial
        self.crossing = crossing = Crossing(
            traits, "residual", residual.by, residual.priors, _variance
        )
        self.column, self.weights = crossing.locate(trial.records)[0], trial.weights
        by_column = dict(zip(crossing.columns, crossing.structures, strict=True))
        correlated = [column for column, structure in by_column.items() if structure.correlated]
        self.is_correlated = bool(correlated)
        self.plot_columns: tuple[str, ...] = ()
        if not correlated:
            self.plot = np.arange(len(self.column))
        elif correlated == [TRAIT] and traits.listed:
            self.plot = np.unique(traits.row_numbers, return_inverse=True)[1]
        else:
            self.plot = self._by_line([name for name in by_column if name not in correlated])
        for structure, factor, level in zip(
            crossing.structures, crossing.factors, crossing.grid, strict=True
        ):
            root = factor.constant[np.unique(level[self.column])]
            if np.linalg.eigvalsh(root @ root.T)[0] < _SINGULAR:
                raise ModelError(
                    f"The matrix of {structure.column!r} is singular, so it cannot be the "
                    "residual's. Put it on a Random term, beside an independent residual."
                )

    def _by_line(self, independent: list[str]) -> np.ndarray:
        trial = self._traits.trial
        if trial.line is None:
            raise ModelError("A residual that covaries within lines needs their column: set line=.")
        self.plot_columns = (trial.line, *independent)
        plot = group_numbers(trial.records, self.plot_columns)
        if (repeats := pd.Index(plot * self.crossing.size + self.column).duplicated()).any():
            raise ModelError(
                f"Lines {preview(trial.records[trial.line][repeats].unique())} have several "
                f"records at one level of {self.crossing}, so it is unclear which residuals "
                f"covary. Put that structure on Random({trial.line!r}, by=...), and give the "
                "residual Diagonal."
            )
        return plot

    def noise(self, slots: Mapping[str, Any]) -> Noise:
        return Noise(self.crossing.covariance(slots), self.column, self.plot, self.weights)

    @cached_property
    def records(self) -> np.ndarray:
        """Each plot's records, padded with `ABSENT`."""
        return by_plot(self.plot, self.column)

    def observed(self, y: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the dimensions and the values of the observed variable."""
        if not self.is_correlated:
            return ("record",), y
        return ("plot", "record"), np.where(self.records == ABSENT, 0.0, y[self.records])

    def declare(self, name: str, mean: Any, scalars: Mapping[str, Any], y: np.ndarray) -> None:
        root, (dims, observed) = self.crossing.root(scalars), self.observed(y)
        if not self.is_correlated:
            sd = ((root**2).sum(axis=1)[self.column] / self.weights) ** 0.5
            pm.Normal(name, mean, sd, observed=observed, dims=dims)
            return
        mean = mean[self.records] * (self.records != ABSENT)
        pm.MvNormal(name, mean, self.plot_covariances(root), observed=observed, dims=dims)

    def plot_covariances(self, root: Any) -> Any:
        """Return each plot's, from an array or a tensor."""
        present, column = self.records != ABSENT, self.column[self.records]
        scale = present / np.sqrt(self.weights[self.records])
        covariance = (root @ root.T)[column[:, :, None], column[:, None]]
        covariance *= scale[:, :, None] * scale[:, None]
        # Short plots are padded with zeros, whose variance of 1/2π gives them a density of 1.
        return covariance + ~present[:, None] * np.eye(present.shape[1]) / (2 * np.pi)
