"""A random effect of any factor: u ~ N(0, σ²·I), or N(0, σ²·K) with a given K."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.kinship import checked_kinship
from bayesgs.data.labels import levels_of
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import Effect
from bayesgs.models.gblup import GBLUP
from bayesgs.models.independent import IndependentEffect
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares, level_labels
from bayesgs.models.structures import as_structures, default_name
from bayesgs.models.term import Term, one_prior
from bayesgs.models.traits import Traits
from bayesgs.models.trial import Trial
from bayesgs.samplers.chains import Draws


class Random(Term):
    """A normal effect for each level of a factor.

    Parameters
    ----------
    column
        The factor. "env:block" gives each block of each environment its own effect.
    covariance
        A labelled covariance matrix of the levels. By default they are independent.
    slope
        A numeric column. Each level then has a slope on it, in place of a mean.
    by
        As for `GBLUP`.
    sd, variance
        The prior of what the term contributes among the records, in the trait's units: a PyMC
        `.dist()`, or a number that fixes it. Give at most one.
    name
        By default the column, followed by any `by` factors.
    role
        "additive" counts the term in breeding values.
    """

    def __init__(
        self,
        column: str,
        covariance: pd.DataFrame | None = None,
        slope: str | None = None,
        *,
        by: Any = None,
        sd: Prior = None,
        variance: Prior = None,
        name: str | None = None,
        role: str = "other",
    ) -> None:
        if not isinstance(column, str):
            raise ModelError(f"Random takes a column's name, such as 'env:block'; got {column!r}.")
        self.by, stem = as_structures(by), column if slope is None else f"{column}_{slope}"
        super().__init__(default_name(stem, self.by) if name is None else name, role)
        if slope is not None and self.by:
            raise ModelError("A random slope cannot take by=. Nest its factor, as in 'env:line'.")
        if slope is not None and role == "additive":
            raise ModelError(
                "A random slope has no single value per line, so it cannot be additive."
            )
        self.column, self.slope = column, slope
        self.source = None if covariance is None else checked_kinship(covariance, "covariance")
        self.priors = one_prior(self.name, sd, variance)

    def _parts(self) -> list[str]:
        return [part.strip() for part in self.column.split(":")]

    def factors(self) -> Sequence[str]:
        return [*self._parts(), *(structure.column for structure in self.by)]

    def level_columns(self, trial: Trial) -> tuple[str, ...]:
        return () if self.slope else tuple(map(trial.column, self._parts()))

    def bind(self, context: Context) -> Sequence[Effect]:
        arguments = context, self.name, self.role, *self._place(context, context.trial)
        if self.source is None:
            return [_RandomEffect(*arguments, self.priors)]
        return [KernelEffect(*arguments, self.source, self.priors, GBLUP.declare)]

    def cross(self, traits: Traits) -> CrossedEffect:
        placement, shares = self._place(traits.contexts[0], traits.trial)
        return CrossedEffect(traits, self, placement, shares, self.source)

    def _place(self, context: Context, trial: Trial) -> tuple[Placement, Shares]:
        columns = tuple(map(trial.column, self._parts()))
        levels = levels_of(level_labels(trial.rows, columns))
        if self.source is not None:
            recorded = levels_of(level_labels(trial.records, columns))
            if len(unknown := recorded.difference(self.source.index, sort=False)):
                raise DataError(
                    f"The covariance of {self.name!r} lacks the levels {preview(unknown)}; it has "
                    f"{preview(self.source.index)}. Add them, or remove their records."
                )
            levels = self.source.index
        by_env = trial.env in [trial.column(structure.column) for structure in self.by]
        if self.slope is None and not by_env and _recurs_across_environments(trial, columns):
            context.note(
                f"Labels of {self.column!r} recur across environments, and each gets one effect "
                f"for all of them. If they are separate blocks, use '{trial.env}:{self.column}'."
            )
        placement = Placement(columns, levels, self.slope and trial.column(self.slope))
        rows = trial.records if self.role == "other" else trial.line_rows(columns)
        return placement, Shares.among(rows, placement)

    def __repr__(self) -> str:
        slope = f", slope={self.slope!r}" if self.slope else ""
        return f"Random({self.column!r}{slope}{f', by={list(self.by)}' if self.by else ''})"


def _recurs_across_environments(trial: Trial, columns: tuple[str, ...]) -> bool:
    if trial.env is None or trial.env in columns or trial.line in columns or len(columns) > 1:
        return False
    records, column = trial.records, columns[0]

    def follows_from(other: str | None) -> bool:
        return other is not None and records.groupby(other)[column].nunique().max() == 1

    recurs = records.groupby(column)[trial.env].nunique().max() > 1
    return recurs and not follows_from(trial.line) and not follows_from(trial.env)


class _RandomEffect(IndependentEffect):
    def __init__(
        self,
        context: Context,
        name: str,
        role: str,
        placement: Placement,
        shares: Shares,
        priors: tuple[Prior, Prior],
    ) -> None:
        super().__init__(context, name, role, placement)
        self.spread = float(shares.second.sum() - shares.first @ shares.first)
        self._require_information(self.spread, shares.second.sum())
        mode = context.bglr_variance
        self.variance = context.variance(name, *priors, lambda: (scaled_inverse_chi2(mode), None))
        self.parameters = [self.variance]
        self.latent_bytes = 4 * len(placement.levels)

    @property
    def is_independent(self) -> bool:
        return self.placement.slope is None

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.name}_coefficient": scalars[self.variance.name] / self.spread}

    def unseen(self, labels: pd.Index, scalars: Draws, rng: np.random.Generator) -> np.ndarray:
        sd = self.level_sd(scalars)
        return sd * rng.standard_normal((len(sd), len(labels)), np.float32)
