"""Draws for lines that the fit never saw, from their genotypes or their kinship."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import checked_kinship
from bayesgs.data.matching import Matched, as_new_genotypes
from bayesgs.errors import DataError, ModelError, preview, tell
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm
from bayesgs.models.marker_term import MarkerEffect
from bayesgs.models.newcomers import Extension, Reach
from bayesgs.models.placement import level_labels
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.moments import pool
from bayesgs.store import FIXED, MOST_DRAWS, Store

LINES_PER_CHUNK = 4000
_FEW_DRAWS = 100


class Drawn(NamedTuple):
    """Draws × lines, and their mean from all the fit's draws."""

    draws: np.ndarray
    mean: np.ndarray


class NewLines:
    """New data, offered to each of a fit's terms that can use them.

    Attributes
    ----------
    reaches
        By effect.
    step
        Of the stored values, at which all that the reaches need was kept.
    """

    def __init__(self, store: Store, genotypes: Any, kinship: Any, min_overlap: float) -> None:
        if not 0 <= min_overlap <= 1:
            raise ModelError(f"min_overlap must be a share from 0 to 1; got {min_overlap!r}.")
        self._store, self.reaches, self._matched = store, dict[BoundTerm, Reach](), {}  # type: ignore[var-annotated]
        assembly, self._min_overlap = store.assembly, min_overlap
        genotypes, kinship = (
            _checked(genotypes, as_new_genotypes),
            _checked(kinship, checked_kinship),
        )
        names = {effect: assembly.names.bare(effect.name) for effect in assembly.effects}
        for given in (genotypes, kinship):
            if isinstance(given, Mapping) and (unknown := set(given) - set(names.values())):
                raise ModelError(f"There is no term {preview(unknown)}.")
        for effect, name in names.items():
            markers, matrix = (
                x.get(name) if isinstance(x, Mapping) else x for x in (genotypes, kinship)
            )
            if markers is not None and effect.genotypes is not None:
                self.reaches[effect] = effect.reach(self._match(markers, effect.genotypes))
            elif effect.relationship and matrix is not None and _shares_levels(matrix, effect):
                self.reaches[effect] = effect.reach(matrix)
        if not self.reaches and not (genotypes is None and kinship is None):
            raise ModelError(
                "No term can use these. One that was fitted to markers takes genotypes=, and one "
                "that was fitted to a matrix takes a kinship= that covers old and new lines."
            )
        self.step = store.step_for(MOST_DRAWS // 2)
        if any(reach.by_markers for reach in self.reaches.values()):
            self.step = max(self.step, store.latent_stride // store.values.stride)
            if (count := store.values.arrays[FIXED][:, :: self.step, 0].size) < _FEW_DRAWS:
                tell(
                    f"New lines' SDs and intervals rest on {count} draws. Fit with more memory_mb."
                )

    def _match(self, new: Genotypes, training: Genotypes) -> Matched:
        key = id(new), id(training)
        if key not in self._matched:
            self._matched[key] = Matched(new, training, self._min_overlap)
        return self._matched[key]

    def covers(self, effect: BoundTerm, rows: pd.DataFrame) -> np.ndarray:
        """Mark the rows whose lines the effect lacks, and the new data have."""
        if effect not in self.reaches:
            return np.full(len(rows), False)
        labels = pd.Index(level_labels(rows, effect.placement.columns), dtype=object)
        return labels.isin(self.reaches[effect].lines) & ~labels.isin(effect.placement.levels)

    def draw(
        self,
        effect: BoundTerm,
        extension: Extension,
        weights: np.ndarray,
        scalars: Draws,
        rng: np.random.Generator,
    ) -> Drawn:
        """Return the new lines' values, averaged with these weights over the effect's columns."""
        store = self._store
        if self.reaches[effect].by_markers:
            known = store.latents_at(effect, self.step)["effects"]
            mean = pool(store.tallies[effect.name]).mean
        else:
            shape = len(weights), len(effect.placement.levels)
            values = store.values.flat(self.step, [effect.name])[effect.name]
            known = weights @ values.reshape(-1, *shape)
            mean = weights @ pool(store.value_moments[effect.name]).mean.reshape(shape)
        draws = extension.apply(known)
        sd = np.sqrt(np.outer(effect.variance_of(scalars, weights), extension.remainder))
        if isinstance(effect, MarkerEffect) and effect.pi and np.any(extension.markers):
            pi, count = scalars[effect.pi.name][:, None], extension.markers
            sd *= np.sqrt(rng.binomial(count, pi) / (pi * np.maximum(count, 1)))
        return Drawn(draws + sd * rng.standard_normal(draws.shape), extension.apply(mean))

    def draw_rows(
        self, effect: BoundTerm, rows: pd.DataFrame, scalars: Draws, rng: np.random.Generator
    ) -> Drawn:
        """Return the effect's value in each of some rows that it covers."""
        line, labels = pd.factorize(level_labels(rows, effect.placement.columns))
        extension = self.reaches[effect].to(pd.Index(labels, dtype=object))
        column, untested, columns = np.zeros(len(rows), int), np.full(len(rows), False), np.eye(1)
        if isinstance(effect, CrossedEffect):
            column, news = effect.crossing.locate(rows)
            untested, columns = news != "", np.eye(effect.crossing.size)
        drawn = Drawn(
            np.empty((len(scalars[effect.parameters[0].name]), len(rows))), np.empty(len(rows))
        )
        for number, is_untested in dict.fromkeys(zip(column, untested, strict=True)):
            own, chosen = extension, (column == number) & (untested == is_untested)
            if is_untested:  # an independent copy of the term, of which nothing is known
                whole = extension.distance(np.zeros(len(effect.placement.levels)))
                own = Extension(lambda x: 0 * extension.apply(x), whole, extension.distance)
            draws, mean = self.draw(effect, own, columns[number], scalars, rng)
            drawn.draws[:, chosen], drawn.mean[chosen] = draws[:, line[chosen]], mean[line[chosen]]
        return drawn

    def lines(self, summed: list[BoundTerm], key: str) -> pd.Index:
        """Return the lines that breeding values are asked for."""
        reaches = [self.reaches[effect] for effect in summed if effect in self.reaches]
        if not reaches or any(effect.placement.columns != (key,) for effect in summed):
            raise DataError(
                "These breeding values are not a function of each line's own genotypes or kinship "
                "alone. Use predict(rows, ...) with the columns that the terms need."
            )
        return reaches[0].lines


def _shares_levels(matrix: pd.DataFrame, effect: BoundTerm) -> bool:
    return bool(matrix.index.isin(effect.placement.levels).any())


def _checked(given: Any, check: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: check(each) for name, each in given.items()}
    return None if given is None else check(given)
