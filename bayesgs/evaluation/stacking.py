"""A weighted mean of methods, with the weights that predict best in cross-validation."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from bayesgs.data.long_form import TRAIT
from bayesgs.diagnostics.summaries import normal_reach
from bayesgs.errors import DataError, ModelError, silenced
from bayesgs.evaluation.candidates import Candidate, as_candidate, common_records
from bayesgs.evaluation.hidden import Predicted
from bayesgs.evaluation.schemes import KFold, Scheme
from bayesgs.files import replacing
from bayesgs.fit import Fit
from bayesgs.loading import load
from bayesgs.models.fingerprint import fingerprint
from bayesgs.samplers.compiled import one_blas_thread

WEIGHTS = "weights.json"
_SUMS_TO_ONE = 1e4  # the weight of that constraint, as one more equation


class Stack:
    """Several models as one method. `cross_validate` finds its weights again inside each fold.

    Parameters
    ----------
    models
        A dict by name of `Model` and `REML`, of the same rows, traits and family.
    scheme
        The folds that set the weights. By default `KFold(5)`.
    """

    def __init__(self, models: Mapping[str, Any], scheme: Scheme | None = None) -> None:
        if not (
            isinstance(models, Mapping) and len(models) > 1 and isinstance(scheme, Scheme | None)
        ):
            raise ModelError(
                "Stack takes a dict of two or more models, and a scheme such as KFold(5)."
            )
        if any(isinstance(model, Stack) for model in models.values()):
            raise ModelError("A stack cannot hold another. List all their models in one.")
        self.models, self.scheme = {str(k): x for k, x in models.items()}, scheme or KFold()
        self._stacked = _Stacked(self)

    def candidate(self) -> Candidate:
        return self._stacked

    def fit(self, seed: int | None = None, **options: Any) -> "StackFit":
        """Find the weights, and fit each model, with these options of `Model.fit`."""
        seed = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        with silenced(), one_blas_thread():
            weights = self._stacked.weights(np.zeros(0, int), np.zeros(0, int), seed)
        table = pd.DataFrame(weights, pd.Index(self._stacked.traits, name=TRAIT), list(self.models))
        return StackFit({k: x.fit(seed=seed, **options) for k, x in self.models.items()}, table)


class _Stacked(Candidate):
    def __init__(self, stack: Stack) -> None:
        named = {name: as_candidate(name, model) for name, model in stack.models.items()}
        self._members, self._scheme = [*named.values()], stack.scheme
        kinds = {(*own.traits, own.arguments.get("family")) for own in self._members}
        if len(kinds) > 1 or "family" not in self._members[0].arguments:
            raise ModelError("A stack's members must be models of the same traits and family.")
        with silenced():
            self._records, self._scored = common_records(named)
        first = self._members[0]
        self.data, self.arguments, self.traits, self.y = (
            first.data,
            first.arguments,
            first.traits,
            first.y,
        )
        self.line, self.env, self.classes = first.line, first.env, first.classes
        self.usable = np.all([own.usable for own in self._members], axis=0)
        self.exact = np.all([own.exact for own in self._members], axis=0)
        self.has_covariates = any(own.has_covariates for own in self._members)

    def inputs(self) -> list[Any]:
        return [repr(self._scheme), *(own.inputs() for own in self._members)]

    def weights(self, row: np.ndarray, trait: np.ndarray, seed: int) -> np.ndarray:
        """Return traits × members, from all records but these."""
        present, found = self._records.present.copy(), []
        present[row, trait] = False
        for *fold, hidden in self._scheme.splits(self._records._replace(present=present)):
            inner = np.nonzero(hidden.reshape(len(hidden), -1) & present)
            if len(inner[0]):
                both = np.append(inner[0], row), np.append(inner[1], trait)
                own_seed = int(fingerprint([seed, fold])[:15], 16)
                predicted = [
                    own.predict(*both, own_seed).total[: len(inner[0])] for own in self._members
                ]
                table = pd.DataFrame(np.column_stack([self._scored[inner], *predicted]))
                table.loc[table[0].isna()] = np.nan
                # As in an accuracy, the level of an environment plays no part.
                table -= table.groupby([inner[1], self.env[inner[0]]], dropna=False).transform(
                    "mean"
                )
                found.append(table.set_axis(inner[1]))
        pooled = pd.concat(found).dropna()
        return np.array(
            [_simplex(pooled[pooled.index == k].to_numpy()) for k in range(len(self.traits))]
        )

    def predict(self, row: np.ndarray, trait: np.ndarray, seed: int) -> Predicted:
        weights = self.weights(row, trait, seed)
        each = [own.predict(row, trait, seed) for own in self._members]
        parts = np.einsum("mpr,rm->pr", [own[:3] for own in each], weights[trait])
        probabilities = np.tensordot(weights[0], [own.probabilities for own in each], 1)
        effort = max(own.draws for own in each), all(own.precise for own in each)
        return Predicted(*parts, np.zeros(0), *effort, each[0].classes, probabilities)  # type: ignore[call-arg]


def _simplex(table: np.ndarray) -> np.ndarray:
    """Return the weights, none negative and summing to 1, that best give the first column."""
    size = _SUMS_TO_ONE * max(float(np.linalg.norm(table[:, 0])), 1e-300)
    table = np.vstack([table, np.full(table.shape[1], size)])
    weights = optimize.nnls(table[:, 1:], table[:, 0])[0]
    return weights / weights.sum()


class StackFit:
    """Results are the mean and SD of the members' weighted mixture, with normal intervals.

    Attributes
    ----------
    fits : dict of Fit
    weights : pandas.DataFrame
        Traits × members.
    """

    def __init__(self, fits: dict[str, Fit], weights: pd.DataFrame) -> None:
        self.fits, self.weights = fits, weights

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits.values())

    @property
    def verdict(self) -> str:
        return "\n".join(f"{name}: {fit.verdict}" for name, fit in self.fits.items())

    def predict(
        self, rows: pd.DataFrame | None = None, *arguments: Any, level: float = 0.95, **options: Any
    ) -> pd.DataFrame:
        """As `Fit.predict`, by default for the rows that no member left out."""
        fits = self.fits.values()
        shared, tables = np.all([fit.model._kept for fit in fits], axis=0), []
        for fit in fits:
            narrowed = rows is None and (fit.model._kept != shared).any()
            own = fit.model._data[shared] if narrowed else rows
            tables.append(fit.predict(own, *arguments, **options))
        return self._mixed(tables, level)

    def breeding_values(self, level: float = 0.95, **options: Any) -> pd.DataFrame:
        """As `Fit.breeding_values`, for the lines that all members have, with no reliability."""
        tables = [
            fit.breeding_values(**options).drop(columns="reliability") for fit in self.fits.values()
        ]
        shared = np.all([tables[0].index.isin(table.index) for table in tables], axis=0)
        return self._mixed([table.loc[tables[0].index[shared]] for table in tables], level)

    def _mixed(self, tables: list[pd.DataFrame], level: float) -> pd.DataFrame:
        mixed, traits = tables[0].copy(), self.weights.index[[0] * len(tables[0])]
        if len(self.weights) > 1:
            traits = mixed[TRAIT] if TRAIT in mixed else mixed.index.get_level_values(TRAIT)
        weights = self.weights.loc[traits].to_numpy().T
        for column in mixed.filter(regex="^(mean$|p_)"):
            mixed[column] = np.sum(weights * [table[column] for table in tables], axis=0)
        squares = [table["sd"] ** 2 + (table["mean"] - mixed["mean"]) ** 2 for table in tables]
        mixed["sd"] = np.sqrt(np.sum(weights * squares, axis=0))
        reach = normal_reach(level) * mixed["sd"]
        return mixed.assign(lower=mixed["mean"] - reach, upper=mixed["mean"] + reach)

    def save(self, folder: str | os.PathLike[str], **options: Any) -> None:
        """Write a folder that `load` opens: the weights, and a saved fit of each member."""
        folder = Path(folder).expanduser()
        try:
            folder.mkdir(exist_ok=True)
            (folder / WEIGHTS).unlink(missing_ok=True)  # so that no mix of two stacks ever opens
        except OSError as error:
            raise DataError(f"Cannot write {folder}: {error.strerror}.") from error
        for number, fit in enumerate(self.fits.values(), 1):
            fit.save(folder / f"member{number}.nc", **options)
        with replacing(folder / WEIGHTS) as temporary:
            temporary.write_text(self.weights.to_json(orient="split", double_precision=15), "utf-8")

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one page with the weights and the highest lines. Each of `fits` has its own too."""
        from bayesgs.display.report import stack_html

        with replacing(path) as temporary:
            temporary.write_text(stack_html(self), encoding="utf-8")

    def __repr__(self) -> str:
        return f"{self.verdict}\n\nWeights:\n{self.weights.to_string(float_format='{:.3f}'.format)}"


def load_stack(folder: Path, terms: Any) -> StackFit:
    try:
        saved = json.loads((folder / WEIGHTS).read_text("utf-8"))
        weights = pd.DataFrame(**saved).rename_axis(TRAIT)
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"{folder} is a folder, but no saved stack ({error}).") from error
    fits = {name: load(folder / f"member{k}.nc", terms) for k, name in enumerate(weights, 1)}
    return StackFit(fits, weights)
