"""Fixed effects: a formula of covariates and factors, with a flat prior or the user's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, sparse

from bayesgs.errors import ModelError, RowsError, preview
from bayesgs.models.formula import Formula
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.term import Term
from bayesgs.models.traits import Traits

PRIOR_WIDTH = 1e6
"""The prior SD of a coefficient, in SDs of the response per SD of its column. The fast path takes
this for flat: over any posterior, the log density varies by less than 1e-10."""

MOST_COLUMNS = 5000
_ALIASED = 1e-10


class Fixed(Term):
    """Fixed effects. The intercept is always in the model.

    Parameters
    ----------
    formula
        The right-hand side of a formula, such as "env", "sex + I(age)" or "env * C(treatment)".
        Text columns, the environment and columns used in `Random` are factors. An integer column
        with 3 to 50 values must be written C(x) for a factor or I(x) for a slope.
    prior
        Of each coefficient, in the trait's units per unit of its column: a PyMC `.dist()`, or a
        number that fixes it. By default flat.
    name
        The coefficients are `<name>_effect` in the posterior. Terms without a prior may share it.
        By default "fixed", or with a prior the formula.
    """

    is_random = False
    is_trusted = True  # a formula from a file is not, and may then only do arithmetic

    def __init__(
        self, formula: str, *, prior: Prior = None, name: str | None = None, role: str = "other"
    ) -> None:
        super().__init__(formula if name is None and prior is not None else name, role)
        self.priors = prior, None
        if role != "other":
            raise ModelError("Fixed effects are no part of a breeding value: role must be 'other'.")
        if not isinstance(formula, str) or "~" in formula:
            raise ModelError(
                f"Fixed takes a formula's right-hand side, such as 'env'; got {formula!r}."
            )
        self._formula = formula

    def formula(self) -> str:
        return self._formula

    def __repr__(self) -> str:
        return f"Fixed({self._formula!r})"


class FixedDesign:
    """The intercept and all fixed effects as one matrix of full rank.

    Covariates are centred, so the intercept is the mean at their means and at the first level of
    each factor. A column that earlier ones determine is left out.

    Attributes
    ----------
    intercept
        Its name.
    columns
        Those of the data that it uses.
    labels
        By variable, the names of its columns. They follow the intercept, in this order.
    aliased
        The columns left out.
    flat, informed
        How many leading columns have a flat prior, and the other variables' priors and columns.
    """

    def __init__(self, terms: Sequence[Term], traits: Traits, number: int, y: np.ndarray) -> None:
        trial, self.intercept = traits.trials[number], traits.family("intercept")[number]
        terms = [term.for_trait(traits, number) for term in terms]
        priors = {term.name: term.priors[0] for term in terms}
        names = sorted(priors, key=lambda name: priors[name] is not None)
        terms = sorted(terms, key=lambda term: names.index(term.name))
        self._formulas = [
            Formula(str(term.formula()), trial, getattr(term, "is_trusted", True)) for term in terms
        ]
        self.columns = {name for formula in self._formulas for name in formula.columns}
        columns = [("", "Intercept")] + [
            (f"{term.name}_effect", label)
            for term, formula in zip(terms, self._formulas, strict=True)
            for label in formula.labels
        ]
        if len(columns) > MOST_COLUMNS:
            raise ModelError(
                f"The fixed effects have {len(columns):,} columns, over the limit of "
                f"{MOST_COLUMNS:,}. Make the factor with the most levels Random."
            )
        raw = self._raw(trial.records)
        is_covariate = (raw != 0).sum(axis=0) > raw.shape[0] / 2
        is_covariate &= (raw == 1).sum(axis=0) < (raw != 0).sum(axis=0)
        self._centres = np.where(is_covariate, raw.mean(axis=0), 0)
        whole = self._centred(raw)
        self._sizes = np.sqrt(whole.power(2).mean(axis=0))
        self._sizes[self._sizes <= 1e-13 * np.abs(self._centres)] = np.inf  # constant
        unit_columns = sparse.csr_array(whole * (1 / self._sizes))
        gram = (unit_columns.T @ unit_columns).toarray() / whole.shape[0]
        self._kept = _independent_columns(gram)
        self._aliases = linalg.solve(
            gram[np.ix_(self._kept, self._kept)], gram[np.ix_(self._kept, ~self._kept)]
        )
        self.records = whole[:, self._kept]
        self.labels: dict[str, list[str]] = {}
        self.aliased = []
        for (variable, label), kept in list(zip(columns, self._kept, strict=True))[1:]:
            if kept:
                self.labels.setdefault(variable, []).append(label)
            elif label != "Intercept":
                self.aliased.append(label)
        self._mean, self._sd = y.mean(), y.std()
        self.informed: list[tuple[Parameter, np.ndarray]] = []
        for name, places in self.split(np.arange(self.records.shape[1])).items():
            if name in self.labels and (prior := priors[name.removesuffix("_effect")]) is not None:
                unit = self._sd / self._sizes[self._kept][places].mean()
                self.informed.append((Parameter(name, prior, name, "real", unit, 0.0), places))
        self.flat = self.records.shape[1] - sum(len(places) for _, places in self.informed)

    def _raw(self, rows: pd.DataFrame) -> sparse.csr_array:
        parts = [sparse.csr_array(np.ones((len(rows), 1)))]
        return sparse.hstack(parts + [formula.matrix(rows) for formula in self._formulas], "csr")

    def _centred(self, raw: sparse.csr_array) -> sparse.csr_array:
        return raw - raw[:, [0]] @ sparse.csr_array(self._centres[None])

    def matrix(self, rows: pd.DataFrame) -> sparse.csr_array:
        """Return the design of any rows whose means the records determine."""
        whole = self._centred(self._raw(rows))
        if not self._kept.all():
            sizes = np.where(
                np.isinf(self._sizes), np.maximum(np.abs(self._centres), 1), self._sizes
            )
            scaled = sparse.csr_array(whole * (1 / sizes))
            departure = scaled[:, ~self._kept].toarray() - scaled[:, self._kept] @ self._aliases
            if (unknown := np.abs(departure).max(axis=1) > 1e-4).any():
                raise RowsError(
                    f"Rows {preview(rows.index[unknown])} combine fixed effects in a way that no "
                    "records do, so their means are unknown. Simplify the Fixed formula.",
                    unknown,
                )
        return whole[:, self._kept]

    def split(self, coefficients: Any) -> dict[str, Any]:
        """Return coefficients, which are on the last axis, by variable."""
        parts, first = {self.intercept: coefficients[..., 0]}, 1
        for variable, labels in self.labels.items():
            parts[variable] = coefficients[..., first : first + len(labels)]
            first += len(labels)
        return parts

    def declare(self, width: Any) -> Any:
        """Add the coefficients to the PyMC model in context, and return each record's mean."""
        widths = self.split(width * self._sd / self._sizes[self._kept])
        parts = [pm.Normal(self.intercept, self._mean, widths[self.intercept])[None]]
        informed = {parameter.name: parameter for parameter, _ in self.informed}
        for name in self.labels:
            if name in informed:
                parts.append(informed[name].declare({}, f"{name}_column"))
            else:
                parts.append(pm.Normal(name, 0, widths[name], dims=f"{name}_column"))
        return pt.dot(self.records.toarray(), pt.concatenate(parts))


def _independent_columns(gram: np.ndarray) -> np.ndarray:
    """Mark the columns that those before them do not determine, by Cholesky without pivoting."""
    factor, kept = np.zeros_like(gram), np.zeros(len(gram), bool)
    for j in range(len(gram)):
        remainder = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if remainder[0] > _ALIASED:
            factor[j:, j], kept[j] = remainder / np.sqrt(remainder[0]), True
    return kept
