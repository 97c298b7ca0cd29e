"""Predict rows from stored draws."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgs.assembly import Assembly, Part
from bayesgs.data.labels import as_labels, levels_of, match_column, with_index_as_column
from bayesgs.data.long_form import TRAIT, by_trait
from bayesgs.diagnostics.summaries import column_chunks, describe
from bayesgs.errors import DataError, ModelError, RowsError, preview, tell
from bayesgs.models.placement import UNSEEN, level_labels
from bayesgs.models.trial import Trial, checked_weights
from bayesgs.results.borrowing import Borrowing
from bayesgs.results.new_lines import LINES_PER_CHUNK, NewLines
from bayesgs.samplers.moments import pool
from bayesgs.store import FIXED, Store

if TYPE_CHECKING:
    from bayesgs.model import Model


def predict_rows(
    model: "Model", store: Store, rows: Any, new: NewLines, interval: str, level: float, seed: int
) -> pd.DataFrame:
    assembly, own = store.assembly, rows is None
    traits, with_residual = assembly.traits, interval == "record"
    if rows is None and new.reaches and not model.ungenotyped:
        raise ModelError("Give the rows to predict, or use breeding_values(genotypes=...).")
    if rows is None:
        rows = traits.trial.rows.drop(columns=[TRAIT] * traits.listed)
    if not isinstance(rows, pd.DataFrame):
        raise DataError(f"The rows to predict must be a DataFrame; got {type(rows).__name__}.")
    if interval not in ("mean", "record"):
        raise ModelError(f"interval must be 'mean' or 'record', not {interval!r}.")
    line = traits.trial.line
    rows = with_index_as_column(rows, line)
    if line is not None and match_column(rows.columns, line) is None:
        # Result tables say "line", and read_phenotypes knows what a file said.
        other = rows.attrs.get("line", "line")
        rows = with_index_as_column(rows, other).rename(columns={other: line})
    rows = by_trait(rows, traits.labels) if traits.listed else rows
    known = ~_left_out(model, assembly, rows, new)
    if not known.all():
        tell(f"Rows whose lines have no genotypes cannot be predicted: {(~known).sum():,}.")
    columns = ["mean", "sd", "lower", "upper", *class_columns(assembly.family.classes)]
    numbers = np.full((len(rows), len(columns)), np.nan)
    for part, label in zip(assembly.parts, traits.labels, strict=True):
        chosen = known & (rows[TRAIT].to_numpy() == label if traits.listed else True)
        # A trait may be absent from a whole environment, and that is no mistake.
        if own and not new.reaches:
            chosen[chosen] = predictable(assembly, part, rows[chosen], with_residual)
        places, size = np.flatnonzero(chosen), LINES_PER_CHUNK if new.reaches else max(len(rows), 1)
        for some in np.split(places, range(size, len(places), size)) if len(places) else ():
            numbers[some] = predict(store, part, rows.iloc[some], new, with_residual, level, seed)[
                columns
            ]
    table = identify(traits.trial, rows, traits.listed)
    table[columns] = numbers
    return table


def _left_out(model: "Model", assembly: Assembly, rows: pd.DataFrame, new: NewLines) -> np.ndarray:
    left_out = np.full(len(rows), False)
    genomic = {term.name for term in model.terms if term.coverage()}
    for effect in assembly.effects:
        if assembly.names.bare(effect.name) in genomic:
            labels = pd.Index(level_labels(rows, effect.placement.columns), dtype=object)
            unseen = effect.placement.levels.get_indexer(labels) == UNSEEN
            left_out |= unseen & labels.isin(model.ungenotyped) & ~new.covers(effect, rows)
    return left_out


def predict(
    store: Store,
    part: Part,
    rows: pd.DataFrame,
    new: NewLines,
    with_residual: bool,
    level: float,
    seed: int,
) -> pd.DataFrame:
    """Return the mean, SD and interval of one trait in each row."""
    assembly, rng = store.assembly, np.random.default_rng([seed, 2])
    step = new.step
    scalars = store.kept_at(step)
    fixed = store.values.arrays[FIXED][:, ::step, part.coefficients]
    fixed = fixed.reshape(-1, fixed.shape[2])

    designs = designs_of(assembly, part, rows)
    coefficients = store.fixed_sums.sum(axis=0)[part.coefficients] / (store.chains * store.draws)
    design = sum(designs[1:], designs[0]) / len(designs)
    levels = np.array([each @ coefficients for each in designs])
    mean = levels.mean(axis=0)
    level_variance = levels.var(axis=0) * (len(levels) + 1) / max(len(levels) - 1, 1)
    if (guessed := level_variance > 1e-12 * part.context.unexplained).any():
        tell(
            f"{guessed.sum():,} rows are in environments with no records of "
            f"{part.trial.response!r}. Their level is the mean of the trait's other environments, "
            "give or take the spread of those. Their ranking does not depend on it."
        )
    readers = []
    for effect in part.section.effects:
        (place, loading), means = effect.locate(rows), pool(store.value_moments[effect.name]).mean
        stored, unseen = store.values.arrays[effect.name], place == UNSEEN
        mean += np.where(unseen, 0, loading * means[place])
        readers.append((stored.reshape(*stored.shape[:2], -1)[:, ::step], place, loading * ~unseen))
        if (covered := new.covers(effect, rows)).any():
            drawn, own_mean = new.draw_rows(effect, rows[covered], scalars, rng)
            mean[covered] += loading[covered] * own_mean
            readers.append((drawn, np.maximum(np.cumsum(covered) - 1, 0), loading * covered))
        if (unseen := unseen & ~covered).any():
            drawn, new_place = effect.draw_unseen(rows[unseen], scalars, rng)
            place = np.zeros(len(rows), int)
            place[unseen] = new_place
            if effect.extrapolates:
                mean += unseen * loading * drawn.mean(axis=0, dtype=float)[place]
            readers.append((drawn, place, loading * unseen))

    def read(name: str, places: np.ndarray) -> np.ndarray:
        stored = store.values.arrays[name]
        return stored.reshape(*stored.shape[:2], -1)[:, ::step, places].reshape(len(fixed), -1)

    crossing, correlated = assembly.residual.crossing, assembly.residual.is_correlated
    if with_residual or correlated:
        inverse_weights = row_inverse_weights(part.trial, rows)
    if with_residual:
        used, column = np.unique(crossing.locate(rows)[0], return_inverse=True)
        variances = np.array(
            [crossing.mean_variance(scalars, x) for x in np.eye(crossing.size)[used]]
        )
    summaries = []
    for chunk in column_chunks(len(fixed), len(rows)):
        draws = design[chunk] @ fixed.T
        for values, place, loading in readers:
            draws += loading[chunk, None] * values[..., place[chunk]].reshape(len(fixed), -1).T
        variance = level_variance[chunk, None] * guessed[chunk, None]
        left: Any = np.ones(1)
        if correlated:
            borrowing = Borrowing(assembly, rows.iloc[chunk], inverse_weights[chunk])
            shift, left = borrowing.draws(scalars, read)
            draws += shift.T
            mean[chunk] += shift.mean(axis=0)
        probabilities = assembly.family.probabilities(draws.T, scalars).T
        if with_residual and not assembly.family.is_gaussian:
            errors = assembly.family.error(scalars).rvs(draws.T.shape, random_state=rng).T
            draws += errors * np.sqrt(inverse_weights[chunk, None] * variances[column[chunk]])
        elif with_residual:
            variance = variance + inverse_weights[chunk, None] * variances[column[chunk]] * left.T
        if variance.any():
            draws += np.sqrt(variance) * rng.standard_normal(draws.shape)
        summaries.append(
            pd.DataFrame(
                describe(draws.T, level)
                | dict(zip(class_columns(assembly.family.classes), probabilities, strict=True))
            )
        )
    return pd.concat(summaries, ignore_index=True).assign(mean=mean)


def class_columns(classes: Mapping[float, str]) -> list[str]:
    return [f"p_{label}" for label in classes.values()]


def designs_of(assembly: Assembly, part: Part, rows: pd.DataFrame) -> list[sparse.csr_array]:
    """Return the rows' fixed design.

    If some are in environments where only other traits have records, return one design for each
    environment of this trait, with those rows moved there.
    """
    env = part.trial.env
    column = env and match_column(rows.columns, env)
    if column is None:
        return [part.fixed.matrix(rows)]
    labels, fitted = pd.Series(as_labels(rows[column])), part.trial.records[env].unique()
    other = (labels.notna() & ~labels.isin(fitted)).to_numpy()
    if len(fitted) == 1 and other.any():  # such a fit needs no term for the environment's mean
        raise RowsError(
            f"All records of {part.trial.response!r} are from {fitted[0]!r}, so the means of "
            f"{preview(levels_of(labels[other].to_numpy()))} are unknown. Use breeding_values(), "
            "or fit those environments too.",
            other,
        )
    absent = other & labels.isin(assembly.traits.trial.records[env].unique()).to_numpy()
    if not absent.any():
        return [part.fixed.matrix(rows)]
    moved = (rows.assign(**{column: np.where(absent, level, labels)}) for level in fitted)
    return [part.fixed.matrix(each) for each in moved]


def predictable(
    assembly: Assembly, part: Part, rows: pd.DataFrame, with_residual: bool
) -> np.ndarray:
    """Mark the rows that have all that the terms need, and say why the others do not."""
    usable = np.full(len(rows), True)
    while usable.any():
        try:
            designs_of(assembly, part, rows[usable])
            for effect in part.section.effects:
                effect.locate(rows[usable])
            if with_residual or assembly.residual.is_correlated:
                assembly.residual.crossing.locate(rows[usable])
        except RowsError as error:
            tell(f"{error.marked.sum():,} rows are not predicted. {error}")
            usable[usable] = ~error.marked
        else:
            break
    return usable


def identify(trial: Trial, rows: pd.DataFrame, listed: bool) -> pd.DataFrame:
    """Return the rows' line, environment and trait, where they have them."""
    columns: dict[str, Any] = {}
    for name, column in (
        ("line", trial.line),
        ("env", trial.env),
        (TRAIT, TRAIT if listed else None),
    ):
        if column is not None and (found := match_column(rows.columns, column)) is not None:
            columns[name] = as_labels(rows[found])
    return pd.DataFrame(columns, rows.index)


def row_inverse_weights(trial: Trial, rows: pd.DataFrame) -> np.ndarray:
    """Take a row's own weight where it has one, and else an average record's."""
    inverse = np.full(len(rows), trial.mean_inverse_weight)
    if (
        trial.weight is not None
        and (column := match_column(rows.columns, trial.weight)) is not None
    ):
        given = rows[column].notna().to_numpy()
        inverse[given] = 1 / checked_weights(rows[given], column)
    return inverse
