"""A Gaussian term crossed with factors: values ~ N(0, A ⊗ K), as columns × levels."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.data.labels import levels_of
from bayesgs.data.long_form import TRAIT
from bayesgs.errors import ModelError
from bayesgs.models.context import Context, scaled_inverse_chi2
from bayesgs.models.crossing import Crossing
from bayesgs.models.effect import BoundTerm, Variables, require_information
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.placement import UNSEEN, Placement, Shares, level_labels
from bayesgs.models.relationship import MarkerRelationship
from bayesgs.models.term import Term
from bayesgs.models.traits import Traits
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.moments import CrossMoments

if TYPE_CHECKING:
    from bayesgs.models.tables import Table


class _Tally:
    def __init__(self, traits: int, size: int) -> None:
        self.by_trait = [CrossMoments(size) for _ in range(traits)]

    def add(self, latent: Draws) -> None:
        for number, sums in enumerate(self.by_trait):
            sums.add(latent["components"][:, number])


class CrossedEffect(BoundTerm):
    """K is the source's, or I if there is none, divided by the variance that it implies.

    So each variance is what the term contributes within one column. The latents are the standard
    normals `z` and, if there are marker effects, each trait's `components`.

    Attributes
    ----------
    table
        The terms that it is sampled with.
    """

    sampler = "covariances with the effects integrated out, then the effects, as one table"
    table: "Table"

    def __init__(
        self, traits: Traits, term: Term, placement: Placement, shares: Shares, source: Any
    ) -> None:
        super().__init__(traits.names, traits.trial, term.name, term.role, placement)
        self._traits, self.relationship, self._multiple = traits, None, 1.0
        if isinstance(source, pd.DataFrame) and (multiple := source.iloc[0, 0]) > 0:
            matrix = source.to_numpy()
            if np.count_nonzero(matrix) == len(matrix) and (matrix.diagonal() == multiple).all():
                source, self._multiple = None, multiple
        if source is None:
            self.mean_diagonal = self.spread = float(
                shares.second.sum() - shares.first @ shares.first
            )
        else:
            self.relationship = traits.relationship(source, self.recorded, self.name)
            self.genotypes = self.relationship.genotypes
            self.mean_diagonal, self.spread = self.relationship.sizes(shares)
        self.crossing = crossing = Crossing(traits, self.name, term.by, term.priors, self._variance)
        if twice := set(crossing.columns) & set(placement.columns) - {TRAIT}:
            raise ModelError(f"{self.name!r} has a value for each {twice.pop()!r} without by=.")
        self.column = crossing.locate(traits.trial.records)[0]
        self.cell = self.column * len(placement.levels) + self.level
        for context, place in zip(traits.contexts, traits.places, strict=True):
            cells, cell = np.unique(self.cell[place], return_inverse=True)
            incidence = context.regression.incidence(cell, np.ones(len(cell)), len(cells))
            require_information(self.name, incidence, self.spread, self.mean_diagonal)

        self.parameters, self.correlations = crossing.parameters, [*crossing.correlations.values()]
        self.dims, self.shape = (*crossing.dims, self.dim), (*crossing.shape, *self.shape)
        self.components = self.shape[-1] if source is None else self.relationship.factor.shape[1]  # type: ignore[union-attr]
        component_dim = self.dim if source is None else f"{self.name}_component"
        self._z_dims = f"{self.name}_factor", component_dim
        self.other_factors = [
            structure
            for structure, column in zip(crossing.structures, crossing.columns, strict=True)
            if not (traits.listed and column == TRAIT)
        ]
        # Averaged over independent environments, marker effects would be little but noise.
        self.has_markers = isinstance(self.relationship, MarkerRelationship) and all(
            structure.correlated for structure in self.other_factors
        )
        self.averages = np.array([self.weights(c.trial.records) for c in traits.contexts])
        self.latent_bytes = 4 * self.components * (crossing.width + len(self.averages))

    def _variance(self, context: Context, name: str, sd: Prior, variance: Prior) -> Parameter:
        mode = context.bglr_variance / self.mean_diagonal * self.spread
        return context.variance(name, sd, variance, lambda: (scaled_inverse_chi2(mode), None))

    @property
    def divisor(self) -> float:
        """What turns a variance into the multiplier of the matrices as given."""
        return self.spread * self._multiple * self.crossing.divisor

    def weights(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the weights on the columns that average over the environments of some rows."""
        keys = [
            key for key in dict.fromkeys([self._traits.trial.env, *self.crossing.columns]) if key
        ]
        distinct = rows.drop_duplicates(keys) if keys else rows.iloc[:1]
        column = self.crossing.locate(distinct)[0]
        return np.bincount(column, minlength=self.crossing.size) / len(column)

    @property
    def is_independent(self) -> bool:
        known = any(s.correlated and not s.estimated for s in self.crossing.structures)
        return self.relationship is None and not known

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        z = pm.Normal(f"{self.name}_z", dims=self._z_dims)
        values = pt.dot(self.crossing.root(scalars), z) / np.sqrt(self.spread)
        if self.relationship is not None:
            values = pt.dot(values, self.table.root.T)
        return values.reshape(self.shape)

    def coords(self) -> dict[str, pd.Index]:
        sizes = dict(zip(self._z_dims, (self.crossing.width, self.components), strict=True))
        return {dim: pd.RangeIndex(size) for dim, size in sizes.items() if dim != self.dim}

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        derived, divisor = self.crossing.derived(scalars), self.divisor
        for prefix in self.crossing.prefixes:
            name = f"{prefix}_variance"
            variance = derived[name] if name in derived else scalars[name]
            derived[f"{prefix}_coefficient"] = variance / divisor
        return derived

    def settings(self) -> list[str]:
        return self.crossing.settings()

    def interpret(self, sampled: Draws, scalars: Draws) -> tuple[np.ndarray, Draws]:
        """Turn the step's draws, which are in each trait's unit, into values and latents."""
        units = self._traits.units[self.crossing.traits, None].astype(np.float32)
        values = (sampled["values"] * units).reshape(-1, *self.shape)
        return values, self.latent({f"{self.name}_z": sampled["z"], **scalars})

    def latent(self, posterior: Draws) -> Draws:
        z = posterior[f"{self.name}_z"]
        if not self.has_markers:
            return {"z": z}
        averaged = np.concatenate([self.averages @ root for root in self.crossing.roots(posterior)])
        return {"z": z, "components": averaged.astype(np.float32) @ z}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        return {f"{self.name}_z": (self._z_dims, latent["z"])}

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal, product = np.ones(len(mean_loading)), mean_loading
        if self.relationship is not None:
            diagonal, product = self.relationship.products(mean_loading)
        return diagonal / self.spread, product / self.spread

    def record_covariance(self) -> Callable[[Draws, Draws], np.ndarray]:
        kernel = self.record_kernel()

        def covariance(scalars: Draws, latent: Draws) -> np.ndarray:
            root = self.crossing.root(scalars)
            return (root @ root.T)[self.column][:, self.column] * kernel

        return covariance

    def variance_of(self, scalars: Draws, weights: np.ndarray) -> np.ndarray:
        return self.crossing.weighted_sum(scalars, np.outer(weights, weights))

    def tally(self) -> _Tally | None:
        return _Tally(len(self.averages), self.components) if self.has_markers else None

    def trait_marker_effects(
        self, number: int, tallies: Sequence[Any], scalars: Draws
    ) -> pd.DataFrame:
        assert isinstance(self.relationship, MarkerRelationship)
        weights = np.outer(self.averages[number], self.averages[number])
        variance = float(self.crossing.weighted_sum(scalars, weights).mean())
        sums = [tally.by_trait[number] for tally in tallies]
        return self.relationship.marker_effects(self.table.spectrum[1], sums, variance, self.spread)

    def locate(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        (level, loading), (column, news) = self.placement.locate(rows), self.crossing.locate(rows)
        unseen = (level == UNSEEN) | (news != "")
        return np.where(unseen, UNSEEN, column * len(self.placement.levels) + level), loading

    def draw_unseen(
        self, rows: pd.DataFrame, scalars: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, (column, news) = (
            level_labels(rows, self.placement.columns),
            self.crossing.locate(rows),
        )
        level = self.placement.locate(rows)[0]
        if self.relationship is not None and (level == UNSEEN).any():
            raise self.unknown(levels_of(labels[level == UNSEEN]))
        place, parts = np.zeros(len(rows), int), list[np.ndarray]()
        # Each new level of a bare factor is an independent copy of the term.
        for new in dict.fromkeys(news):
            chosen = news == new
            columns, column_place = np.unique(column[chosen], return_inverse=True)
            _, first, level_place = np.unique(
                labels[chosen], return_index=True, return_inverse=True
            )
            place[chosen] = sum(part.shape[1] for part in parts) + column_place * len(first)
            place[chosen] += level_place
            parts.append(self._draw_prior(columns, level[chosen][first], scalars, rng))
        return np.hstack(parts), place

    def _draw_prior(
        self, columns: np.ndarray, levels: np.ndarray, scalars: Draws, rng: np.random.Generator
    ) -> np.ndarray:
        narrow = [
            np.asarray(np.linalg.qr(r[:, columns].mT, "r")).mT for r in self.crossing.roots(scalars)
        ]
        root = (np.concatenate(narrow) / np.sqrt(self.spread)).astype(np.float32)
        if self.relationship is None:
            z = rng.standard_normal((len(root), root.shape[2], len(levels)), np.float32)
        else:
            factor = self.relationship.factor[levels].astype(np.float32)
            z = rng.standard_normal((len(root), root.shape[2], self.components), np.float32)
            z = np.tensordot(z, factor.T, 1)
        return (root @ z).reshape(len(root), -1)
