"""Turn a formula into columns, the same way for the records and for any later rows."""

import ast
import re
import warnings
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from scipy import sparse

from bayesgs.data.labels import as_labels, find_column, levels_of, match_column, natural_levels
from bayesgs.errors import DataError, ModelError, RowsError, preview
from bayesgs.models.trial import Trial, numeric_column, require_complete

_AMBIGUOUS_COUNTS = range(3, 51)
_MATHEMATICS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "pi")
_FUNCTIONS = {"C", "I", "center", "scale", "poly", "bs", "cr", "cc", *_MATHEMATICS[:3], "exp"}
_FUNCTIONS |= {f"np.{name}" for name in _MATHEMATICS} | {"contr.sum", "contr.treatment"}
_HARMLESS = ast.Name | ast.Constant | ast.UnaryOp | ast.Compare | ast.keyword | ast.expr_context
_HARMLESS |= ast.operator | ast.unaryop | ast.cmpop
_R_HABITS = {
    r"\|": "Random effects are terms of their own: Random('block'), or --random block.",
    r"\bfactor\(": "Write C(x) for a factor.",
}


class Formula:
    """One formula, with the coding that it learnt from the records."""

    def __init__(self, text: str, trial: Trial, is_trusted: bool) -> None:
        self._text, records = text, trial.records
        if match_column(records.columns, text) is not None:
            text = f"`{text}`"  # a column's name may hold spaces or signs
        text, quoted = _with_plain_names(text, records.columns)
        for habit, mend in _R_HABITS.items():
            if re.search(habit, text):
                raise ModelError(f"Cannot use Fixed({self._text!r}). {mend}")
        try:
            formula: Any = formulaic.Formula(f"{text} + 1")  # the intercept is always there
            if not (is_trusted or all(_is_arithmetic(x) for term in formula for x in term.factors)):
                raise ModelError(
                    f"The saved formula {self._text!r} is more than arithmetic, so it is not run. "
                    "If you trust it, hand it back: gs.load(path, terms=[gs.Fixed(...)])."
                )
            names = sorted(_variables(formula, [*records.columns, *quoted]))
        except (FormulaicError, SyntaxError) as error:
            raise ModelError(f"Cannot parse Fixed({self._text!r}): {_first_line(error)}") from None
        self._columns = {
            name: find_column(records.columns, quoted.get(name, name), f"Fixed({self._text!r})")
            for name in names
        }
        if trial.response in self._columns.values():
            raise ModelError(f"The response {trial.response!r} cannot also be a fixed effect.")
        self.columns = set(self._columns.values())
        self._levels = {
            name: natural_levels(records[column])
            for name, column in self._columns.items()
            if column in trial.factors or not _is_numeric(records, column)
        }
        bare = {factor.expr for term in formula for factor in term.factors}
        for name in sorted(bare & self._columns.keys() - self._levels.keys()):
            column = self._columns[name]
            _refuse_ambiguous(column, numeric_column(records, column, "Covariate"))
        self._spec = formula
        self._spec = self._evaluate(records).model_spec
        self.labels = [
            re.sub(r"column_\d+_", lambda match: quoted.get(match[0], match[0]), label)
            for label in self._spec.column_names
        ]
        if any("(" in factor for factor in bare):
            self._require_row_by_row(records)

    def _require_row_by_row(self, records: pd.DataFrame) -> None:
        """Refuse an expression such as x − x.mean(), which would mean another thing on new rows."""
        whole = self.matrix(records)
        for some in ([0], [len(records) - 1], np.arange(len(records) // 2)):
            try:
                difference = abs(self.matrix(records.iloc[some]) - whole[some]).max()
            except DataError:
                difference = np.inf
            if difference > 1e-9 * abs(whole).max():
                raise ModelError(
                    f"Fixed({self._text!r}) gives a row values that depend on the other rows, so "
                    "predictions would be wrong. Use center(x) or scale(x), which remember the "
                    "records' mean and SD, or compute the column beforehand."
                )

    def matrix(self, rows: pd.DataFrame) -> sparse.csr_array:
        matrix = sparse.csr_array(self._evaluate(rows), dtype=float)
        if not np.isfinite(matrix.data).all():
            raise DataError(f"Fixed({self._text!r}) is infinite or undefined for some rows.")
        return matrix

    def _evaluate(self, rows: pd.DataFrame) -> Any:
        frame = pd.DataFrame(index=pd.RangeIndex(len(rows)))
        for name, column in self._columns.items():
            column = find_column(rows.columns, column, f"Fixed({self._text!r})")
            require_complete(rows, column)
            if name not in self._levels:
                frame[name] = numeric_column(rows, column, "Covariate")
                continue
            labels = as_labels(rows[column])
            if len(unseen := levels_of(labels).difference(self._levels[name])):
                raise RowsError(
                    f"There are no records at {preview(unseen)} of the fixed factor {column!r}, so "
                    "their means are unknown. Use breeding_values(), or make the factor Random.",
                    np.isin(labels, unseen),
                )
            frame[name] = pd.Categorical(labels, self._levels[name])
        try:
            # Left alone, formulaic drops rows with gaps and codes a new level as the first one.
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                return self._spec.get_model_matrix(
                    frame, output="sparse", na_action="raise", context={}
                )
        except (FormulaicError, DataMismatchWarning, ValueError) as error:
            raise DataError(
                f"Cannot evaluate Fixed({self._text!r}): {_first_line(error)}"
            ) from None


def _variables(formula: Any, columns: list[Any]) -> set[str]:
    """formulaic does not list the arguments of transforms with a memory, as in center(x)."""
    names = {str(name) for name in formula.required_variables}
    for factor in (x for term in formula for x in term.factors if x.eval_method.value == "python"):
        nodes = list(ast.walk(ast.parse(factor.expr.strip())))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        used = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
        names |= {name for name in used if match_column(columns, name) is not None}
    return names


def _is_arithmetic(factor: Any) -> bool:
    if factor.eval_method.value != "python":
        return True
    for node in ast.walk(ast.parse(factor.expr.strip(), mode="eval").body):
        named = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        if isinstance(node, ast.Call | ast.Attribute):
            allowed = named in _FUNCTIONS
        elif isinstance(node, ast.BinOp):  # with constants alone, 9**9**9 would never end
            allowed = any(isinstance(x, ast.Name) for x in ast.walk(node))
        else:
            allowed = isinstance(node, _HARMLESS)
        if not allowed:
            return False
    return True


def _with_plain_names(text: str, columns: pd.Index) -> tuple[str, dict[str, str]]:
    """Stand identifiers in for quoted and dotted names, which formulaic splits at their dots."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None and match_column(columns, match[0]) is None:
            return match[0]  # such as np.log
        name = match[1] or match[0]
        identifier = next(
            (k for k, known in quoted.items() if known == name), f"column_{len(quoted)}_"
        )
        quoted[identifier] = name
        return identifier

    return re.sub(r"`([^`]+)`|\b[^\W\d]\w*(?:\.\w+)+", stand_in, text), quoted


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _is_numeric(records: pd.DataFrame, name: str) -> bool:
    """Tell a covariate from a factor. A few words among many numbers are slips, not levels."""
    column = records[name]
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bmM":
        return False
    if column.dtype.kind in "iuf":
        return True
    numbers = pd.to_numeric(pd.Series(column.dropna().unique()), errors="coerce")
    return bool(numbers.notna().mean() > 0.8 and (numbers.dropna() % 1 != 0).any())


def _refuse_ambiguous(name: str, values: np.ndarray) -> None:
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) in _AMBIGUOUS_COUNTS and (distinct == np.round(distinct)).all():
        quoted = name if name.replace(".", "_").isidentifier() else f"`{name}`"
        raise ModelError(
            f"Column {name!r} holds {len(distinct)} whole numbers, which could be a factor or a "
            f"covariate. Write C({quoted}) for a mean at each, or I({quoted}) for a slope."
        )
