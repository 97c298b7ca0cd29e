"""The methods under comparison, each as what it takes to build it again on fewer records."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.labels import as_labels, match_column
from bayesgs.data.long_form import TRAIT
from bayesgs.errors import DataError, ModelError, tell
from bayesgs.evaluation import shared_basis
from bayesgs.evaluation.hidden import Predicted, Predictor, sample_hidden
from bayesgs.evaluation.schemes import Records
from bayesgs.ibcf import IBCF
from bayesgs.model import Model
from bayesgs.models.families.ordinal import class_numbers
from bayesgs.models.fingerprint import fingerprint
from bayesgs.models.placement import level_labels
from bayesgs.models.trial import ROW, numeric_column
from bayesgs.reml import REMLFit, heritabilities
from bayesgs.restricted import Restricted, require_gaussian


class REML:
    """A Gaussian model that `cross_validate` fits by REML, and not by sampling."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"REML takes a Model; got {type(model).__name__}.")
        require_gaussian(model._assembly)
        self.model = model

    def fit(self, *arguments: Any, **options: Any) -> REMLFit:
        """Call the model's `fit_reml`. Arguments of `Model.fit` are ignored."""
        return self.model.fit_reml()


class Candidate(ABC):
    """A method and its data.

    Attributes
    ----------
    line, env, y
        Each row's labels, and its responses as rows × traits.
    usable, exact
        Mark the rows that it has not left out for want of genotypes, and that are not censored.
    classes
        Their labels by value, if the response has classes.
    has_covariates
        Whether it has non-genetic effects besides the environments' means.
    """

    has_covariates = False

    def __init__(self, method: Any, line: str | None, env: str | None, traits: Any) -> None:
        self.data, self.arguments, self.traits = method._data, method._arguments, list(traits)
        data = self.data
        self._columns: list[Any] = [
            match_column(data.columns, trait) or int(trait) for trait in self.traits
        ]
        self.classes: dict[float, str] = {}
        if (family := self.arguments.get("family")) in ("binary", "ordinal"):
            numbers, self.classes = class_numbers(data[self._columns[0]], family)
            self.y = numbers[:, None]
        else:
            self.y = np.column_stack(
                [numeric_column(data, x, "The response") for x in self._columns]
            )
        self.line = as_labels(np.arange(len(data)) if line is None else data[line])
        self.env = np.full(len(data), None) if env is None else as_labels(data[env])
        self.usable, self.exact = np.full((2, len(data)), True)

    def inputs(self) -> list[Any]:
        """Return all that its predictions depend on."""
        return [type(self).__name__, self.data, self.arguments]

    def training(self, row: np.ndarray, trait: np.ndarray) -> pd.DataFrame:
        """Return the data without some responses."""
        hidden, data = np.full(self.y.shape, False), self.data.copy()
        hidden[row, trait] = True
        for name, numbers, own in zip(self._columns, self.y.T, hidden.T, strict=True):
            data[name] = data[name].mask(own) if self.classes else np.where(own, np.nan, numbers)
        return data

    @abstractmethod
    def predict(self, row: np.ndarray, trait: np.ndarray, seed: int) -> Predicted:
        """Fit without these records, and predict them."""


class _Baseline(Candidate):
    def __init__(self, ibcf: IBCF) -> None:
        super().__init__(ibcf, ibcf._table.line, ibcf._table.env, ibcf.traits)

    def predict(self, row: np.ndarray, trait: np.ndarray, seed: int) -> Predicted:
        data = self.training(row, trait)
        ibcf, rows = IBCF(data, **self.arguments), data.iloc[row]
        if ibcf._table.listed:
            rows = rows.assign(**{TRAIT: np.array(self.traits)[trait]})
        total = ibcf.fit().predict(rows)["mean"].to_numpy()
        return Predicted(total, total * np.nan, total * np.nan, np.zeros(0))


class _Sampled(Candidate):
    def __init__(self, model: Model) -> None:
        assembly = model._assembly
        super().__init__(model, assembly.traits.trial.line, model.env, model.traits)
        self.usable = model._kept
        if not assembly.family.is_exact.all():
            self.exact[np.flatnonzero(self.usable)[assembly.traits.row_numbers]] = (
                assembly.family.is_exact
            )
        self._identity = fingerprint(model._identity())
        lines = [effect.placement.columns for effect in assembly.effects if effect.role != "other"]
        lines = [columns for columns in lines if columns != (ROW,)]
        if assembly.traits.trial.line is None and lines:  # such as a hybrid's two parents
            self.line = level_labels(self.data, tuple(dict.fromkeys(itertools.chain(*lines))))
        columns = {name for part in assembly.parts for name in part.fixed.columns}
        columns |= {
            name for e in assembly.effects if e.role == "other" for name in e.placement.columns
        }
        self.has_covariates = bool(lines) and not columns <= {model.env, TRAIT}

    def inputs(self) -> list[Any]:
        return [type(self).__name__, self._identity]

    def _bind(self, row: np.ndarray, trait: np.ndarray) -> tuple[Any, Predictor]:
        # A new model, so that nothing which it works out from the responses can see hidden ones.
        assembly = Model(self.training(row, trait), **self.arguments)._assembly
        rows = assembly.traits.trial.rows.iloc[np.cumsum(self.usable)[row] - 1]
        return assembly, Predictor(assembly, rows, trait)

    def predict(self, row: np.ndarray, trait: np.ndarray, seed: int) -> Predicted:
        return sample_hidden(*self._bind(row, trait), seed)


class _Maximised(_Sampled):
    def __init__(self, reml: REML) -> None:
        super().__init__(reml.model)
        self._shares_basis = shared_basis.suits(reml.model._assembly)

    @cached_property
    def _basis(self) -> shared_basis.SharedBasis:
        """Built on stand-in responses, since even a rounding error must not depend on real ones."""
        data, stand_in = self.data.copy(), np.sin(np.arange(len(self.y)))[:, None]
        data[self._columns] = np.where(np.isnan(self.y), np.nan, stand_in)
        return shared_basis.SharedBasis(Model(data, **self.arguments)._assembly)

    def predict(self, row: np.ndarray, trait: np.ndarray, seed: int) -> Predicted:
        if self._shares_basis:
            y, recorded = self.y[:, 0].copy(), self.usable & ~np.isnan(self.y[:, 0])
            y[row] = np.nan
            if predicted := self._basis.predict(y[recorded], np.isnan(y[recorded])):
                order = row.argsort().argsort()  # it answers in the order of the data
                total, genetic, fixed = (part[order] for part in predicted[:3])
                return Predicted(total, genetic, fixed, predicted.h2)
        assembly, predictor = self._bind(row, trait)
        restricted = Restricted(assembly)
        total, genetic, fixed = predictor.read(restricted.draw(1, None))[:, 0]
        h2 = np.array(heritabilities(assembly, restricted.scalars()))
        return Predicted(total, genetic, fixed, h2, 0, restricted.solution.converged)


def as_candidate(name: str, method: Any) -> Candidate:
    kinds: dict[type, Any] = {Model: _Sampled, REML: _Maximised, IBCF: _Baseline}
    for kind, candidate in kinds.items():
        if isinstance(method, kind):
            return candidate(method)
    if hasattr(method, "candidate"):
        return method.candidate()
    raise ModelError(f"{name!r} must be a Model, REML, Stack or IBCF; got {type(method).__name__}.")


def common_records(candidates: Mapping[str, Candidate]) -> tuple[Records, np.ndarray]:
    """Return the records that every method can use, and their responses as rows × traits.

    A censored record is hidden like any other, but has no response to be scored against.
    """
    (first_name, first), columns = next(iter(candidates.items())), dict[str, np.ndarray]()
    for name, own in candidates.items():
        labels = zip((own.line, own.env), (first.line, first.env), strict=True)
        if not all(np.array_equal(*pair) for pair in labels):
            raise DataError(
                f"{name!r} and {first_name!r} have different rows, so they cannot share splits. "
                "Build all methods from one table, with the same line and env columns."
            )
        for trait, values in zip(own.traits, own.y.T, strict=True):
            if not np.array_equal(columns.setdefault(trait, values), values, equal_nan=True):
                raise DataError(f"{name!r} has other values of {trait!r} than an earlier method.")
    y = np.column_stack(list(columns.values()))
    usable = np.all([own.usable for own in candidates.values()], axis=0)
    if unusable := np.count_nonzero(~usable & np.isfinite(y).any(axis=1)):
        tell(f"{unusable:,} rows are never hidden or scored, as some method lacks their genotypes.")
    present = np.isfinite(y) & usable[:, None]
    y[~np.all([own.exact for own in candidates.values()], axis=0)] = np.nan
    others = first.data.drop(columns=[name for name in first.data if str(name) in columns])
    return Records(others, first.line, first.env, list(columns), present), y
