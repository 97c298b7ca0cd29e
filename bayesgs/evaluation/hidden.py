"""Predict a fold's hidden records: their means only, and from no more draws than those need."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly, Part
from bayesgs.data.long_form import TRAIT
from bayesgs.errors import RowsError
from bayesgs.fast_chains import FastChains
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.crossing import Crossing
from bayesgs.models.effect import BoundTerm
from bayesgs.models.placement import UNSEEN, group_numbers
from bayesgs.results.borrowing import Borrowing
from bayesgs.results.prediction import designs_of, row_inverse_weights
from bayesgs.samplers.compiled import PAIR
from bayesgs.store import FIXED, Batch

TOLERANCE = 0.005
"""Sampling stops when the predictions' Monte Carlo variance is this share of their variance within
an environment. That lowers an accuracy by half as much, of itself."""

_ENOUGH_DRAWS = 1000  # effective ones, which end it too, for predictions that hardly vary
_TUNE, _LONG_TUNE = 100, 200
_FIRST_DRAWS, _MOST_DRAWS = 128, 8192
_STEP = 32
_GROUPS = 4  # of consecutive draws in each chain, whose means show the error


class Predicted(NamedTuple):
    """Hidden records' predictions, their additive and non-genetic parts, and each trait's h².

    With `classes`, which are their values, a prediction is the mean of those under `probabilities`.
    """

    total: np.ndarray
    genetic: np.ndarray
    fixed: np.ndarray
    h2: np.ndarray
    draws: int = 0
    precise: bool = True
    classes: np.ndarray = np.zeros(0)
    probabilities: np.ndarray = np.zeros(0)


class Predictor:
    """The hidden records as linear functions of a model's values."""

    def __init__(self, assembly: Assembly, rows: pd.DataFrame, trait: np.ndarray) -> None:
        self._assembly, self._size, self._parts = assembly, len(rows), []
        self._borrowings, self._rng = [], np.random.default_rng(0)
        for number, part in enumerate(assembly.parts):
            chosen = np.flatnonzero(trait == number)
            own = rows.iloc[chosen]
            if assembly.traits.listed:
                own = own.assign(**{TRAIT: assembly.traits.labels[number]})
            if len(own):
                readers = [(effect, *_locate(effect, own)) for effect in part.section.effects]
                self._parts.append((part, chosen, _design(assembly, part, own), readers))
                if assembly.residual.is_correlated:
                    known = _has_levels(assembly.residual.crossing, own, every=True)
                    if not known.any():
                        continue
                    inverse_weights = row_inverse_weights(part.trial, own[known])
                    borrowing = Borrowing(assembly, own[known], inverse_weights)
                    self._borrowings.append((chosen[known], borrowing))
        env = assembly.traits.trial.env
        self.cell = group_numbers(
            rows.assign(**{"(trait)": trait}), [*filter(None, [env]), "(trait)"]
        )

    def read(self, batch: Batch) -> np.ndarray:
        """Return the total, the additive part and the non-genetic part, each as draws × records."""
        count = len(batch.values[FIXED])
        total, genetic, fixed = read = np.zeros((3, count, self._size))
        for part, chosen, design, readers in self._parts:
            total[:, chosen] = fixed[:, chosen] = (
                design @ batch.values[FIXED][:, part.coefficients].T
            ).T
            for effect, place, loading, new in readers:
                values = batch.values[effect.name].reshape(count, -1)[:, place] * loading
                if len(new):
                    drawn, at = effect.draw_unseen(new, batch.scalars | batch.values, self._rng)
                    values[:, loading == 0] = drawn[:, at]
                total[:, chosen] += values
                if effect.role == "additive":
                    genetic[:, chosen] += values
                elif effect.role == "other":
                    fixed[:, chosen] += values
        for chosen, borrowing in self._borrowings:
            total[:, chosen] += borrowing.draws(
                batch.scalars, lambda name, at: batch.values[name].reshape(count, -1)[:, at]
            )[0]
        return read


def _has_levels(crossing: Crossing, rows: pd.DataFrame, every: bool) -> np.ndarray:
    """Mark the rows at known levels of every factor, or of every factor that is independent."""
    known = np.full(len(rows), True)
    for structure, column, levels in zip(
        crossing.structures, crossing.columns, crossing.levels, strict=True
    ):
        known &= (structure.correlated and not every) | rows[column].isin(levels).to_numpy()
    return known


def _locate(effect: BoundTerm, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return places, loadings, and the rows whose values the effect must work out.

    An independent level without records has a mean of 0, whatever its variance.
    """
    place, loading = np.zeros(len(rows), int), np.zeros(len(rows))
    known = np.full(len(rows), True)
    if isinstance(effect, CrossedEffect):
        known = _has_levels(effect.crossing, rows, every=False)
    if known.any():
        place[known], loading[known] = effect.locate(rows[known])
    new = rows[(place == UNSEEN) & effect.extrapolates]
    return np.maximum(place, 0), np.where(place == UNSEEN, 0, loading), new


def _design(assembly: Assembly, part: Part, rows: pd.DataFrame) -> np.ndarray:
    """Rows whose fixed effects the training records do not determine get an average record's."""
    design = np.tile(part.fixed.records.mean(axis=0), (len(rows), 1))
    known = np.full(len(rows), True)
    while known.any():
        try:
            designs = designs_of(assembly, part, rows[known])
        except RowsError as error:
            known[known] = ~error.marked
        else:
            design[known] = sum(designs[1:], designs[0]).toarray() / len(designs)
            break
    return design


def sample_hidden(assembly: Assembly, predictor: Predictor, seed: int) -> Predicted:
    """Run two chains until the predictions are precise."""
    chains = FastChains(assembly, PAIR, seed, cores=1)
    pair, names = chains.pairs[0], [part.h2 for part in assembly.parts if part.section.breeding]

    def run(iterations: int, tuning: bool) -> list[list[Batch]]:
        batches: list[list[Batch]] = [[] for _ in range(PAIR)]
        for first in range(0, iterations, pair.batch):
            pair.advance(size := min(pair.batch, iterations - first), tuning)
            for member, own in enumerate(batches):
                own += [] if tuning else [chains.batch(pair, member, size, pair.rng)]
        return batches

    run(max(_LONG_TUNE if assembly.correlations else _TUNE, chains.warm_up), tuning=True)
    family, probabilities = assembly.family, list[np.ndarray]()
    means, squares, h2, draws = [], 0.0, np.zeros(len(names)), 0
    while True:
        batches = run(_FIRST_DRAWS, tuning=False)
        read = np.array(
            [np.concatenate([predictor.read(b) for b in own], axis=1) for own in batches]
        )
        means.append(read.reshape(PAIR, 3, -1, _STEP, read.shape[-1]).mean(axis=3))
        squares += np.sum(read[:, 0] ** 2, axis=(0, 1))
        h2 += [sum(b.scalars[name].sum() for own in batches for b in own) for name in names]
        draws += _FIRST_DRAWS
        for own, liabilities in zip(batches, read[:, 0], strict=True) if family.classes else ():
            scalars = {k: np.concatenate([b.scalars[k] for b in own]) for k in own[0].scalars}
            probabilities.append(family.probabilities(liabilities, scalars))
        pooled = np.concatenate(means, axis=2)
        precise = _is_precise(pooled[:, 0], squares / (PAIR * draws), predictor.cell)
        if precise or draws >= _MOST_DRAWS:
            total, genetic, fixed = pooled.mean(axis=(0, 2))
            found = Predicted(total, genetic, fixed, h2 / (PAIR * draws), draws, precise)
            if not family.classes:
                return found
            classes, mean = np.array([*family.classes]), np.mean(probabilities, axis=0)
            return found._replace(
                total=mean @ classes, fixed=0 * fixed, classes=classes, probabilities=mean
            )


def _is_precise(means: np.ndarray, mean_squares: np.ndarray, cell: np.ndarray) -> bool:
    """Judge chain × step × record means. As in an accuracy, a cell's level plays no part."""
    groups = means.reshape(PAIR * _GROUPS, -1, means.shape[2]).mean(axis=1)
    mean, counts = groups.mean(axis=0), np.bincount(cell)
    uncertainty = np.mean(mean_squares - mean**2)
    if counts.max() > 1:
        groups = groups - np.array([np.bincount(cell, own) / counts for own in groups])[:, cell]
    error = groups.var(axis=0, ddof=1).mean() / len(groups)
    signal = np.mean(groups.mean(axis=0) ** 2) if counts.max() > 1 else 0.0
    return bool(error <= max(TOLERANCE * signal, uncertainty / _ENOUGH_DRAWS))
