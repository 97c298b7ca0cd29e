"""How a term covaries between the levels of a factor that `by=` crosses it with."""

import re
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgs.data.kinship import checked_kinship
from bayesgs.data.labels import match_column
from bayesgs.data.missing_codes import CODES, far_codes
from bayesgs.errors import DataError, ModelError, preview, whole_number
from bayesgs.models.parameters import Parameter, Prior
from bayesgs.models.relationship import checked_root
from bayesgs.models.trial import numeric_column
from bayesgs.samplers.covariances import Factor

_UNNAMED = re.compile(r"Unnamed: \d+|column \d+|")


class Structure:
    """A bare column: its levels are independent, and share one variance.

    Attributes
    ----------
    own_variances
        Whether each level has its own variance.
    correlated, estimated
        Whether levels covary, and whether the data say how.
    """

    own_variances: ClassVar[bool] = False
    correlated: ClassVar[bool] = False
    estimated: ClassVar[bool] = False

    def __init__(self, column: str) -> None:
        if not isinstance(column, str):
            raise ModelError(
                "by= takes a column's name, a structure of one column, or a list of those, such as "
                f"[Unstructured('env'), 'trait']. A {type(column).__name__} is no column's name."
            )
        self.column = column

    def levels(self, recorded: pd.Index) -> pd.Index:
        """Return the levels that the term has values at."""
        return recorded

    def factor(self, recorded: pd.Index, note: Callable[[str], None]) -> Factor:
        """Return a root of the matrix between those levels."""
        return Factor(np.eye(len(recorded)), np.full((len(recorded),) * 2, False))

    def beta_shapes(self, free: np.ndarray) -> np.ndarray:
        """Return b for each partial correlation p, whose prior is (1 + p)/2 ~ Beta(b, b)."""
        return np.zeros(0)

    def concentration(self, stem: str) -> Parameter | None:
        """Return a free η, if there is one. Each b then grows by η − 1."""
        return None

    def prior(self) -> str:
        """Describe the prior of the correlations."""
        return ""

    def __repr__(self) -> str:
        kind = type(self)
        return repr(self.column) if kind is Structure else f"{kind.__name__}({self.column!r})"


class Diagonal(Structure):
    """Independent levels, each with its own variance."""

    own_variances = True


class Unstructured(Structure):
    """A variance for each level and a correlation for each pair, with an LKJ prior.

    Parameters
    ----------
    eta
        The LKJ concentration: a number or a prior. At 1 all correlation matrices are equally
        likely; more pulls correlations towards 0.
    """

    own_variances = correlated = estimated = True

    def __init__(self, column: str, eta: Prior = 1.0) -> None:
        super().__init__(column)
        self.eta = eta
        self.concentration(column)  # so that a bad one is refused here

    def concentration(self, stem: str) -> Parameter | None:
        eta = Parameter(f"{stem}_eta", self.eta, f"{stem}_eta", "variance", unit=1.0, start=2.0)
        return None if eta.is_fixed else eta

    def factor(self, recorded: pd.Index, note: Callable[[str], None]) -> Factor:
        return Factor(np.eye(len(recorded)), np.tri(len(recorded), k=-1, dtype=bool))

    def beta_shapes(self, free: np.ndarray) -> np.ndarray:
        # Lewandowski, Kurowicka and Joe's (2009) vine: these independent Betas make the LKJ prior.
        eta = float(self.eta) if isinstance(self.eta, Real) else 1.0
        return eta + (len(free) - 2 - np.nonzero(free)[1]) / 2

    def prior(self) -> str:
        return f"LKJ({self.eta:g})" if isinstance(self.eta, Real) else "LKJ(eta)"


class FactorAnalytic(Structure):
    """A variance for each level, and correlations ΛΛᵀ that come from a few common factors.

    The first level loads on one factor, the second on two, and so on, which fixes their rotation.
    Each level's loadings are uniform over those that explain at most all of its variance.

    Parameters
    ----------
    rank
        The number of factors, which must be less than the number of levels.
    """

    own_variances = correlated = estimated = True

    def __init__(self, column: str, rank: int = 1) -> None:
        super().__init__(column)
        self.rank = whole_number("rank", rank, 1)

    def factor(self, recorded: pd.Index, note: Callable[[str], None]) -> Factor:
        size = len(recorded)
        if self.rank >= size:
            raise ModelError(
                f"{self!r} needs more levels than factors, but the records have {size}. Lower the "
                "rank, or use Unstructured."
            )
        free = np.hstack([np.tri(size, self.rank, dtype=bool), np.full((size, size), False)])
        return Factor(np.eye(size, self.rank + size, self.rank), free)

    def beta_shapes(self, free: np.ndarray) -> np.ndarray:
        level, factor = np.nonzero(free)
        return (free.sum(axis=1)[level] + 1 - factor) / 2

    def prior(self) -> str:
        return f"{self.rank} factor{'s' * (self.rank > 1)}, with uniform loadings"

    def __repr__(self) -> str:
        return f"FactorAnalytic({self.column!r}, {self.rank})"


class Known(Structure):
    """One variance times a given matrix, such as a kernel of environmental covariates.

    Parameters
    ----------
    matrix
        A labelled covariance matrix. The term gets values at all of its levels, with records or
        without. It is divided by its mean diagonal at the levels that have records.
    """

    correlated = True

    def __init__(self, column: str, matrix: pd.DataFrame) -> None:
        super().__init__(column)
        self.matrix = checked_kinship(matrix, f"matrix of {column!r}")

    def levels(self, recorded: pd.Index) -> pd.Index:
        if len(unknown := recorded.difference(self.matrix.index, sort=False)):
            raise DataError(
                f"The matrix of {self.column!r} lacks the levels {preview(unknown)}; it has "
                f"{preview(self.matrix.index)}. Add them, or remove their records."
            )
        return self.matrix.index.rename(None)

    def factor(self, recorded: pd.Index, note: Callable[[str], None]) -> Factor:
        places = self.matrix.index.get_indexer(recorded)
        root = checked_root(self.matrix.to_numpy(), places, self.column, note)[0]
        if not root[places].any():
            raise DataError(f"The matrix of {self.column!r} is 0 at all levels with records.")
        return Factor(root, np.full(root.shape, False))


class Covariates(Known):
    """Reaction norms: a known matrix WWᵀ/p, for p covariates W standardised over the levels.

    Parameters
    ----------
    table
        A row for each level, named in the factor's own column or in the index. Every other named,
        numeric column that varies is a covariate.
    """

    def __init__(self, column: str, table: pd.DataFrame) -> None:
        if not isinstance(table, pd.DataFrame):
            raise DataError(f"The covariates must be a DataFrame; got {type(table).__name__}.")
        table, covariates = _by_level(table, column), {}
        for place, name in enumerate(table.columns):
            one = table.iloc[:, [place]]
            if (
                _UNNAMED.fullmatch(str(name))
                or pd.to_numeric(one[name], errors="coerce").isna().all()
            ):
                continue  # row numbers, remarks or nothing
            values = numeric_column(one, name, "Covariate")
            # −9 may be a frost, and 999 a rainfall if the others are near it.
            codes = [code for code in CODES if code < -9]
            codes += [int(code) for code, _ in far_codes(values, CODES) if code > 0]
            if (absent := np.isnan(values) | np.isin(values, codes)).any():
                raise DataError(
                    f"Covariate {name!r} is missing for {preview(table.index[absent])}. Fill it "
                    "in, or remove the covariate."
                )
            if len(values) and np.ptp(values) > 0:
                covariates[name] = (values - values.mean()) / values.std()
        if not covariates:
            raise DataError(f"No covariate varies between the levels of {column!r}.")
        self.covariates, values = list(covariates), np.column_stack([*covariates.values()])
        kernel = pd.DataFrame(values @ values.T / values.shape[1], table.index, table.index)
        self.table = pd.DataFrame(covariates, table.index).rename_axis(column)
        super().__init__(column, kernel)

    def __repr__(self) -> str:
        return f"Covariates({self.column!r}: {preview(self.covariates)})"


def _by_level(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Index a table by its levels, which are never taken from the rows' positions."""
    if (key := match_column(table.columns, column)) is not None:
        return table.set_index(key)
    named = [name for name in table.columns if not _UNNAMED.fullmatch(str(name))]
    if not isinstance(table.index, pd.RangeIndex) or table.index.name or table.index.start:
        return table
    for name in [*named[:1], *table.columns[:1]]:
        if pd.to_numeric(table[name], errors="coerce").isna().all() and table[name].notna().all():
            return table.set_index(name)
    if "line" in table.attrs and named:  # from a file, whose first column names the rows
        return table.set_index(named[0])
    raise DataError(
        f"The covariates have no column {column!r}. Give that name to the column of its levels, or "
        "make that column the index."
    )


def as_structures(by: Any) -> tuple[Structure, ...]:
    """Return what `by=` was given as structures."""
    given = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    return tuple(each if isinstance(each, Structure) else Structure(each) for each in given)


def default_name(stem: str, by: tuple[Structure, ...]) -> str:
    return "_".join([stem, *(structure.column for structure in by)])
