"""From the arguments of `Model` to a family."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesgs.data.labels import find_column
from bayesgs.errors import ModelError, preview
from bayesgs.models.families.censored import Censored
from bayesgs.models.families.family import Family
from bayesgs.models.families.ordinal import Ordinal, class_numbers
from bayesgs.models.families.student import Student
from bayesgs.models.residual import Residual
from bayesgs.models.trial import Trial

NAMES = ("gaussian", "binary", "ordinal", "student")


class Choice:
    """Checks the arguments.

    Attributes
    ----------
    data, labels
        The data with any classes as numbers, and their labels by number.
    residual
        The one to use, or None for the default of a Gaussian model.
    """

    def __init__(
        self,
        family: str,
        censored: Any,
        data: pd.DataFrame,
        response: Any,
        residual: Residual | None,
    ) -> None:
        if not isinstance(family, str) or family not in NAMES:
            raise ModelError(f"family must be one of {preview(NAMES)}, not {family!r}.")
        self._family, self._censored, self.data, self.residual = family, censored, data, residual
        self.labels: dict[float, str] = {}
        if residual is not None and residual.df is not None and family != "student":
            raise ModelError("Residual(df=) needs family='student'.")
        if family == "gaussian" and censored is None:
            return
        if family != "gaussian" and censored is not None:
            raise ModelError("Censored records need family='gaussian'.")
        if not pd.api.types.is_scalar(response) or (residual and residual.by):
            raise ModelError(
                "Classes, Student-t residuals and censored records take one trait, not a list, "
                "and a residual without by=."
            )
        self.residual = residual or Residual()
        if family in ("binary", "ordinal"):
            if residual is not None:
                raise ModelError("The residual variance of a liability is 1. Leave out residual=.")
            column = find_column(data.columns, response, "the response")
            numbers, self.labels = class_numbers(data[column], family)
            self.data, self.residual = data.copy(), Residual(variance=1.0)
            self.data[column] = numbers

    def bind(self, trials: Sequence[Trial]) -> Family:
        if self.labels:
            return Ordinal(trials[0], self._family, self.labels)
        if self._family == "student":
            return Student(trials[0], self.residual and self.residual.df)
        return Family(trials[0]) if self._censored is None else Censored(trials[0], self._censored)
