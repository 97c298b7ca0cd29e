"""One trait, over all its environments or within one: its breeding values and its variances.

`breeding_values` and `heritability` work on NumPy arrays and on PyTensor variables alike, so the
PyMC model and the fast path share one definition.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgs.models.breeding import Breeding
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm, Effect
from bayesgs.models.placement import Shares, group_numbers
from bayesgs.models.residual import BoundResidual
from bayesgs.models.trial import Trial
from bayesgs.samplers.chains import Draws


class Section:
    """The effects of one trait, averaged over the environments of some of its records.

    Attributes
    ----------
    weights
        For each crossed effect, the weights on its columns that make that average.
    """

    def __init__(
        self,
        trial: Trial,
        plain: Sequence[Effect],
        crossed: Sequence[CrossedEffect],
        residual: BoundResidual,
        breeding: Breeding | None,
    ) -> None:
        self.trial, self.plain, self.crossed = trial, plain, crossed
        self.effects: list[BoundTerm] = [*plain, *crossed]
        self.residual, self.breeding = residual, breeding
        self.genetic = breeding.summed if breeding else []
        self.weights = {effect.name: effect.weights(trial.records) for effect in crossed}

    def within(self, where: Mapping[str, str]) -> "Section":
        """Return the section at one level of some factors.

        If it has no records, only the additive effects are kept.
        """
        records, crossed = self.trial.records, self.crossed
        for column, level in where.items():
            chosen = (records[column] == level).to_numpy()
            records = records[chosen] if chosen.any() else records.assign(**{column: level})
            crossed = [effect for effect in crossed if chosen.any() or effect.role == "additive"]
        return Section(
            replace(self.trial, records=records), self.plain, crossed, self.residual, self.breeding
        )

    def counting(self, genetic: Sequence[BoundTerm], others: Sequence[BoundTerm]) -> "Section":
        """Return the section that has only these effects, and takes the first for genetic."""
        plain = [effect for effect in self.plain if effect in (*genetic, *others)]
        crossed = [effect for effect in self.crossed if effect in (*genetic, *others)]
        breeding = self.breeding
        if set(genetic) != set(self.genetic):
            breeding = Breeding(self.trial, genetic, self.trial.line)
        return Section(self.trial, plain, crossed, self.residual, breeding)

    def _columns(self, effect: CrossedEffect, values: Any) -> tuple[Any, np.ndarray]:
        """Return an effect's values in the columns that count, and their weights."""
        weights, leading = self.weights[effect.name], values.ndim - len(effect.shape)
        values = values.reshape((*(values.shape[k] for k in range(leading)), len(weights), -1))
        used = np.flatnonzero(weights)
        return values if weights.all() else values[..., used, :], weights[used].astype(np.float32)

    def averaged(self, values: Mapping[str, Any], effects: Sequence[BoundTerm]) -> dict[str, Any]:
        """Return each effect's value for each of its levels."""
        averaged = {effect.name: values[effect.name] for effect in effects}
        for effect in self.crossed:
            if effect.name in averaged:
                columns, weights = self._columns(effect, values[effect.name])
                averaged[effect.name] = (
                    columns[..., 0, :] if len(weights) == 1 else weights @ columns
                )
        return averaged

    def breeding_values(self, values: Mapping[str, Any]) -> Any:
        return self.breeding and self.breeding.values(self.averaged(values, self.breeding.summed))

    @cached_property
    def _shares(self) -> dict[str, Shares]:
        shares = {}
        for effect in self.effects:
            lines = self.trial.line_rows(effect.placement.columns)
            rows = lines if effect in self.genetic else self.trial.records
            among = Shares.among(rows, effect.placement)
            shares[effect.name] = Shares(among.first.astype("f4"), among.second.astype("f4"))
        return shares

    def variance(self, effect: BoundTerm, values: Mapping[str, Any]) -> Any:
        """Return the variance of an effect's values, within each column if it is crossed."""
        shares, own = self._shares[effect.name], values[effect.name]
        if not isinstance(effect, CrossedEffect):
            return shares.variance(own)
        columns, weights = self._columns(effect, own)
        return shares.variance(columns) @ weights

    def _interaction(self, effect: BoundTerm, values: Mapping[str, Any]) -> Any:
        """Return the part of that variance which averaging over the columns removes."""
        if np.count_nonzero(self.weights.get(effect.name, 0)) < 2:
            return 0.0
        main = self._shares[effect.name].variance(self.averaged(values, [effect])[effect.name])
        return self.variance(effect, values) - main

    @cached_property
    def _residual_columns(self) -> np.ndarray:
        return self.residual.crossing.locate(self.trial.records)[0]

    @cached_property
    def _residual_weights(self) -> np.ndarray:
        column, size = self._residual_columns, self.residual.crossing.size
        return np.bincount(column, 1 / self.trial.weights, size) / len(column)

    def residual_variance(self, scalars: Mapping[str, Any]) -> Any:
        """Return an average record's."""
        return self.residual.crossing.mean_variance(scalars, self._residual_weights)

    def heritability(
        self, scalars: Mapping[str, Any], values: Mapping[str, Any], breeding_values: Any
    ) -> Any:
        """Return h² on a plot basis, from the variances that each draw's values have."""
        assert self.breeding is not None
        genetic = self.breeding.variance(breeding_values)
        rest = sum(
            (self._interaction if effect in self.genetic else self.variance)(effect, values)
            for effect in self.effects
        )
        return genetic / (genetic + rest + self.residual_variance(scalars))

    def expected_heritability(self, scalars: Draws) -> np.ndarray:
        """Return h² on a plot basis, from the variances that the terms are expected to have."""
        total = self.residual_variance(scalars)
        total = total + sum(effect.expected_variance(scalars) for effect in self.plain)
        for effect in self.crossed:
            total = total + effect.crossing.mean_variance(scalars, self.weights[effect.name])
        return genetic_covariances([self], scalars)[:, 0, 0] / total

    def entry_mean_heritability(self, scalars: Draws, values: Draws) -> np.ndarray:
        """Return h² with what is left of each other variance in a line's mean over its records.

        Environments are taken as a sample, so their mean interaction does not count as genetic.
        """
        assert self.breeding is not None
        trial, records = self.trial, self.trial.records
        keys = [trial.line] if trial.line else self.breeding.summed[0].placement.columns
        line = group_numbers(records, keys)
        share = 1 / np.bincount(line)[line]

        genetic = total = self.breeding.variance(self.breeding_values(values))
        for effect in self.effects:
            place, loading = effect.locate(records)
            shape = line.max() + 1, math.prod(effect.shape)
            means = sparse.csr_array(
                (share * loading * (place >= 0), (line, np.maximum(place, 0))), shape
            )
            if effect in self.genetic:
                own_part = np.sum(self.weights.get(effect.name, np.ones(1)) ** 2)
                interaction = self._interaction(effect, values) / max(1 - own_part, 1e-9)
                genetic = genetic - interaction * own_part
                total = total + interaction * (means.power(2).sum() / shape[0] - own_part)
            elif effect.placement.columns != (trial.env,):  # entries are compared within those
                own = values[effect.name]
                if isinstance(effect, CrossedEffect):
                    own = own - (own @ self._shares[effect.name].first)[..., None]
                total = total + np.var(means @ own.reshape(len(own), -1).T, axis=0)

        crossing = self.residual.crossing
        linked = any(
            structure.correlated and len(np.unique(level[self._residual_columns])) > 1
            for structure, level in zip(crossing.structures, crossing.grid, strict=True)
        )
        plot = line if linked else np.arange(len(line))
        loadings = share / np.sqrt(trial.weights), (plot, self._residual_columns)
        by_plot = sparse.csr_array(loadings, (plot.max() + 1, crossing.size))
        weights = (by_plot.T @ by_plot).toarray() / (line.max() + 1)
        rest = total - genetic + crossing.weighted_sum(scalars, weights)
        return np.maximum(genetic, 0) / (np.maximum(genetic, 0) + rest)

    def component_heritability(self, scalars: Draws) -> np.ndarray:
        """Return h² from the multipliers of the kernels as given.

        What a crossed effect has in common between environments is its mean covariance there.
        """
        genetic, total = 0.0, self.residual_variance(scalars)
        for plain in self.plain:
            total = total + (variance := plain.component_variance(scalars))
            genetic = genetic + variance * (plain in self.genetic)
        for effect in self.crossed:
            weights, divisor = self.weights[effect.name], effect.divisor
            total = total + effect.crossing.mean_variance(scalars, weights) / divisor
            pairs = np.outer(weights, weights)
            if np.count_nonzero(weights) > 1:
                np.fill_diagonal(pairs, 0)
            common = effect.crossing.weighted_sum(scalars, pairs / pairs.sum()) / divisor
            genetic = genetic + common * (effect in self.genetic)
        return np.maximum(genetic, 0) / total

    def prior_variances(self, scalars: Draws, tallies: Mapping[str, Any]) -> dict[str, float]:
        """Return the variance of each effect's average, against which reliability is set."""
        variances = {
            effect.name: effect.typical_variance(scalars, tallies.get(effect.name, []))
            for effect in self.plain
        }
        for effect in self.crossed:
            weights = np.outer(self.weights[effect.name], self.weights[effect.name])
            variances[effect.name] = float(effect.crossing.weighted_sum(scalars, weights).mean())
        return variances


def genetic_covariances(sections: Sequence[Section], scalars: Draws) -> np.ndarray:
    """Return draws × sections × sections of the covariance that the additive terms give them."""
    total = np.zeros((len(next(iter(scalars.values()))), len(sections), len(sections)))
    for effect in sections[0].crossed:
        if effect.role == "additive":
            weights = np.array([section.weights[effect.name] for section in sections])
            parts = (weights @ root for root in effect.crossing.roots(scalars))
            total += np.concatenate([part @ part.mT for part in parts])
    for plain in dict.fromkeys(effect for section in sections for effect in section.plain):
        if plain.role == "additive" and not plain.is_remainder:
            has = pd.Series([plain in section.plain for section in sections]).to_numpy()
            total += plain.expected_variance(scalars)[:, None, None] * np.outer(has, has)
    return total
