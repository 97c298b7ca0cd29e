"""Cross-validate methods on identical splits."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.errors import ModelError, preview, tell, whole_number
from bayesgs.evaluation.candidates import as_candidate, common_records
from bayesgs.evaluation.folds import Checkpoint, Fold, Outcome, Study, Task
from bayesgs.evaluation.metrics import FEWEST_LINES
from bayesgs.evaluation.results import CrossValidation
from bayesgs.evaluation.schemes import KFold, LeaveGroupOut, Records, Scheme
from bayesgs.evaluation.workers import run_tasks
from bayesgs.model import available_cores
from bayesgs.results.prediction import class_columns
from bayesgs.samplers.compiled import one_blas_thread
from bayesgs.terminal import progress_bar

MOST_PREDICTIONS = 50_000_000


def cross_validate(
    models: Any,
    scheme: Scheme | str | None = None,
    *,
    seed: int = 0,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Hide records, fit each method to the rest, and predict them.

    Each fold builds its model afresh, so prior scales, standardisation, variance components and
    any choice of groups or markers come from training records alone.

    Parameters
    ----------
    models
        A dict by name of `Model`, `REML`, `Stack` and `IBCF`, or one. All need the same rows.
    scheme
        `KFold` (by default with 5 folds), `SparseTesting`, `LeaveTraitOut`, `LeaveGroupOut`, or the
        name of a column of your own folds.
    seed
        For the samplers; a scheme has its own. Results do not depend on `cores` or `executor`.
    cores
        By default all.
    executor
        A `concurrent.futures` executor or a Dask client, to use in place of this machine's cores.
    checkpoint
        A folder to keep finished folds in. A later call reuses those whose inputs are unchanged.
    progress
        Show a progress bar in a terminal or notebook.
    """
    if isinstance(models, list | tuple):
        raise ModelError("Name the methods in a dict, as in {'GBLUP': one, 'BayesB': other}.")
    named = dict(models) if isinstance(models, Mapping) else {"model": models}
    if not named:
        raise ModelError("Give at least one model, as in {'GBLUP': model}.")
    scheme = (
        LeaveGroupOut(scheme) if isinstance(scheme, str) else KFold() if scheme is None else scheme
    )
    if not isinstance(scheme, Scheme):
        raise ModelError(
            f"scheme must be such as KFold(5), or the name of a column that holds your folds; got "
            f"{type(scheme).__name__}."
        )
    if not (executor is None or hasattr(executor, "submit")):
        raise ModelError("executor must be a concurrent.futures executor, or a Dask client.")
    cores = available_cores() if cores is None else whole_number("cores", cores, 1)
    candidates = {str(name): as_candidate(name, method) for name, method in named.items()}
    records, y = common_records(candidates)
    folds = _folds(scheme, records, len(candidates))
    study = Study(candidates, records.traits, folds, whole_number("seed", seed, 0))

    tasks = [(name, number) for name in candidates for number in range(len(folds))]
    tasks = [task for task in tasks if len(study.hidden(task)[0])]
    kept = None if checkpoint is None else Checkpoint(checkpoint, study)
    outcomes = {task: outcome for task in tasks if kept and (outcome := kept.load(task))}
    left = [task for task in tasks if task not in outcomes]
    with progress_bar(progress) as stage, one_blas_thread():
        report = stage("Fitting folds", len(tasks), len(outcomes))
        with closing(run_tasks(study, left, executor, cores)) as running:  # type: ignore[type-var]
            for task, outcome in running:
                outcomes[task] = outcome
                if kept:
                    kept.save(task, outcome)
                report(1)
    result = _tabulate(study, records, y, {task: outcomes[task] for task in tasks})
    _report_shortfalls(result)
    return result


def _folds(scheme: Scheme, records: Records, methods: int) -> list[Fold]:
    folds, total = [], 0
    for repeat, fold, hidden in scheme.splits(records):
        row, trait = np.nonzero(hidden.reshape(len(hidden), -1) & records.present)
        folds += [Fold(repeat, fold, row, trait)] if len(row) else []
        if (total := total + methods * len(row)) > MOST_PREDICTIONS:
            raise ModelError(
                f"That makes over {MOST_PREDICTIONS:,} predictions. Use fewer repeats."
            )
    if not folds:
        raise ModelError(f"{scheme} hides no records.")
    return folds


def _tabulate(
    study: Study, records: Records, y: np.ndarray, outcomes: Mapping[Task, Outcome]
) -> CrossValidation:
    starts = np.cumsum([0, *(len(fold.row) for fold in study.folds)])
    numbers, parts, fits = [], [], []
    for (name, number), (predicted, seconds, error) in outcomes.items():
        fold, traits = study.folds[number], study.candidates[name].traits
        numbers.append(starts[number] + np.flatnonzero(study.hidden((name, number))[2]))
        parts.append(np.full((3, len(numbers[-1])), np.nan) if predicted is None else predicted[:3])
        h2 = predicted.h2 if predicted and len(predicted.h2) else np.full(len(traits), np.nan)
        effort = (int(predicted.draws), bool(predicted.precise)) if predicted else (0, False)
        fits += [
            (name, *fold[:2], *own, seconds, *effort, error) for own in zip(traits, h2, strict=True)
        ]
    record, counts = np.concatenate(numbers), [len(own) for own in numbers]
    row, trait = (np.concatenate([fold[k] for fold in study.folds])[record] for k in (2, 3))  # type: ignore[index]
    labels = pd.DataFrame(
        [(name, *study.folds[k][:2]) for name, k in outcomes], columns=["model", "repeat", "fold"]
    )
    predictions = labels.iloc[np.repeat(np.arange(len(labels)), counts)].reset_index(drop=True)
    predictions = predictions.assign(
        row=records.data.index.to_flat_index()[row],
        line=records.line[row],
        env=records.env[row],
        trait=np.array(records.traits, object)[trait],
        observed=y[row, trait],
        **dict(zip(("predicted", "genetic", "fixed"), np.hstack(parts), strict=True)),
    )
    predictions = predictions.join(_class_scores(study, outcomes, predictions["observed"], counts))
    env = pd.factorize(records.env, use_na_sentinel=False)[0]
    sizes = np.concatenate([np.bincount(env, own) for own in records.present.T])
    cell = trait * (env.max() + 1) + env[row]
    columns = [*labels.columns, "trait", "h2", "seconds", "draws", "precise", "error"]
    has_covariates = any(own.has_covariates for own in study.candidates.values())
    return CrossValidation(
        predictions, pd.DataFrame(fits, columns=columns), record, cell, sizes, has_covariates
    )


def _class_scores(
    study: Study, outcomes: Mapping[Task, Outcome], observed: pd.Series, counts: list[int]
) -> pd.DataFrame:
    """Return each class's probability and the Brier score, for the predictions that have them."""
    tables = []
    for (name, _), outcome, end in zip(outcomes, outcomes.values(), np.cumsum(counts), strict=True):
        if (found := outcome.predicted) is not None and len(found.classes):
            classes, rows = (
                dict(sorted(study.candidates[name].classes.items())),
                range(end - len(found.total), end),
            )
            table = pd.DataFrame(found.probabilities, rows, found.classes).reindex(
                columns=[*classes], fill_value=0.0
            )
            errors = table - np.equal.outer(observed.to_numpy()[rows], [*classes])
            tables.append(
                table.set_axis(class_columns(classes), axis=1).assign(
                    brier=(errors**2).sum(axis=1) / 2
                )
            )
    return pd.concat(tables) if tables else pd.DataFrame()


def _report_shortfalls(result: CrossValidation) -> None:
    fits, failures = result.fits.drop_duplicates(["model", "repeat", "fold"]), result.failures
    if len(failures) == len(fits):
        raise ModelError(f"Every fold failed. {failures['error'][0]}")
    if len(failures):
        tell(
            f"{len(failures):,} of {len(fits):,} folds failed and are left out; see failures. The "
            f"first, of {failures['model'][0]!r}: {failures['error'][0]}"
        )
    if len(rough := fits[~fits["precise"] & (fits["error"] == "")]):
        tell(
            f"{len(rough):,} folds of {preview(rough['model'].unique())} stopped before their "
            "predictions were precise, which lowers their accuracy a little; see fits."
        )
    keys = ["model", "repeat", "fold", "trait", "env"]
    lines = result.predictions.groupby(keys, dropna=False)["line"].nunique()
    if (few := lines < FEWEST_LINES).any():
        tell(
            f"{few.mean():.0%} of the folds hide under {FEWEST_LINES} lines in an environment, and "
            "have no correlation or slope there. Use fewer folds, or pool the predictions."
        )
    fitted = result.predictions.merge(fits[fits["error"] == ""][["model", "repeat", "fold"]])
    if len(blank := fitted[fitted["predicted"].isna()]):
        tell(
            f"{preview(blank['model'].unique())} could not predict {len(blank):,} hidden records, "
            "such as those of lines with no other records. They are counted as unpredicted."
        )
