"""Any PyMC code as a term."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from bayesgs.errors import ModelError
from bayesgs.models.term import Term


class Custom(Term):
    """A random effect that a function declares in PyMC.

    NUTS samples its variables, and the other terms keep their fast updates.

    Parameters
    ----------
    name
        Its contribution is `<name>_value`. Its variables keep the names that it gives them.
    function
        Takes the records without the response, runs inside a PyMC model, and returns one value
        for each row. Factors are Categoricals. A variable with a value for each level declares
        `dims=<column>`, and is indexed by `records[column].cat.codes`. To predict, the function
        runs again with the new rows after the records, and the new levels after theirs.
    factors
        Numeric columns to take for factors. Text columns, lines and environments always are.
    role
        An "additive" term counts in breeding values. Its function gets one row for each line, with
        the columns that do not vary within lines.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[pd.DataFrame], Any],
        *,
        factors: str | Sequence[str] = (),
        role: str = "other",
    ) -> None:
        if not (isinstance(name, str) and callable(function)):
            raise ModelError("Custom takes a name, and a function of the records.")
        super().__init__(name, role)
        self.function, self._factors = (
            function,
            [factors] if isinstance(factors, str) else [*factors],
        )

    def contribution(self, records: pd.DataFrame) -> Any:
        return self.function(records)

    def factors(self) -> Sequence[str]:
        return self._factors
