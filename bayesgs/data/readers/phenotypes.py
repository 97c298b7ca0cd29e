"""Read field records."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.labels import find_column, match_column
from bayesgs.data.long_form import lengthen
from bayesgs.data.missing_codes import CODES, DOUBTFUL, far_codes
from bayesgs.data.readers.tables import MISSING_NUMBER, MISSING_TEXT, FilePath, open_table
from bayesgs.errors import DataError, preview, tell


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} '’\u00a0\u202f]\d{{3}})+"
    number = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+−]?(?:(?:{number})(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)


_FACTOR = re.compile(
    r"(env|environment|trial|experiment|site|loc|location|block|rep|cage|family)(.?id)?$", re.I
)
_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def read_phenotypes(
    path: FilePath,
    *,
    line: str | None = None,
    decimal: str | None = None,
    missing: list[str] | None = None,
    wide: str | Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table of records: a workbook, or delimited text, plain or gzip.

    Parameters
    ----------
    line
        The column of line IDs, which is read as text. By default it is the one called line, GID,
        genotype, taxa, accession, animal, IID, sample or ID, and failing those the first.
        A `Model` finds it without being told.
    decimal
        "." or ",". Needed only where a file does not show whether 1,234 is more than a thousand.
    missing
        Further cells that mean "missing", besides blanks, NA, NaN and ".". By default, codes such
        as −999 are taken for missing, with a warning, where they lie far from a column's other
        values; give a list, even an empty one, to turn that off.
    wide
        The trait, or traits, that have a column for each environment, as in yield_north. If no
        heading names the one trait, every numeric column is an environment.
    sheet
        Of a workbook. By default the first that is not empty.
    encoding
        The file's encoding, if it is not UTF-8.
    """
    if decimal not in (None, *_PATTERNS):
        raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    with open_table(path, encoding, sheet) as table:
        rows = [cells + [""] * (len(table.header) - len(cells)) for _, cells in table.rows]
        header = [name or f"column {place + 1}" for place, name in enumerate(table.header)]
        decimal = decimal if table.separator else decimal or "."
        if header[0].lower() == "<trait>":  # TASSEL's, under which a row may name environments
            header[0] = "Taxa"
            if rows and rows[0][0].lower().startswith("<header"):
                wide, places = list(dict.fromkeys(header[1:])), rows.pop(0)[1:]
                header[1:] = [f"{a}_{b.strip()}" for a, b in zip(header[1:], places, strict=True)]
        if not rows:
            raise DataError("There are no rows under the header.")
        if repeated := {name for name in header if header.count(name) > 1}:
            raise DataError(f"Two columns are called {preview(repeated)}. Rename or remove one.")
        line = find_column(header, line or header[table.id_column() or 0], "the line IDs")
        # Columns repeat their values, so each distinct cell is parsed once.
        columns = {
            name: pd.factorize(np.array([cell.strip() for cell in cells], object))
            for name, cells in zip(header, zip(*rows, strict=True), strict=True)
        }
        codes: Any = {
            str(x) for x in ([missing] if isinstance(missing, str | Real) else missing or ())
        }
        distinct = {
            name: ["" if name != line and _is_among(cell, codes) else cell for cell in cells]
            for name, (_, cells) in columns.items()
        }
        kinds = table.preamble[-1] if table.preamble else []
        labels = {line, *(k for k, x in zip(header, kinds, strict=False) if x.lower() == "factor")}
        labels |= {k for k, cells in distinct.items() if _has_dotted_labels(k, cells)}
        marks = {k: _decimal_marks(cells) for k, cells in distinct.items() if k not in labels}
        shown = {next(iter(found)) for found in marks.values() if len(found) == 1}
        frame = {}
        for name, (codes, _) in columns.items():
            if marks.get(name):
                mark = _choose_mark(
                    name, distinct[name], marks[name], decimal, shown, table.separator
                )
                numbers = _numbers(distinct[name], mark)
                if missing is None:
                    _blank_missing_codes(name, numbers)
                frame[name] = _narrowed(numbers)[codes]
            else:
                absent = {""} if name == line else MISSING_TEXT
                text = [None if cell.lower() in absent else cell for cell in distinct[name]]
                frame[name] = np.array(text, object)[codes]
        records = pd.DataFrame(frame)
        if wide is not None:
            records = lengthen(records, line, [wide] if isinstance(wide, str) else wide)
    records.attrs["line"] = line
    if match_column(header, "line") not in (None, line):
        records.attrs["overrules_line"] = True
    return records


def _has_dotted_labels(name: str, cells: list[str]) -> bool:
    """Trial 2020.10 is not trial 2020.1."""
    dotted = [cell.rstrip("0") for cell in cells if re.fullmatch(r"\d+\.\d*[1-9]0*", cell)]
    return bool(_FACTOR.match(name)) and len(set(dotted)) < len(dotted)


def _is_among(cell: str, codes: set[str]) -> bool:
    """The code −9 also covers −9.0 and −9,00."""
    return bool(codes) and (cell in codes or re.sub(r"[.,]0+$", "", cell) in codes)


def _decimal_marks(cells: list[str]) -> set[str]:
    """Return the decimal marks with which every cell reads as a number."""
    filled = [cell for cell in cells if cell.lower() not in MISSING_NUMBER]
    if any(re.fullmatch(r"0\d+", cell) for cell in filled):  # labels, such as 007
        return set()
    return {mark for mark, pattern in _PATTERNS.items() if all(map(pattern.fullmatch, filled))}


def _choose_mark(
    name: str, cells: list[str], marks: set[str], given: str | None, shown: set[str], separator: str
) -> str:
    """Settle cells such as 1,234 by the option, else by the file's other columns."""
    for candidates in (marks, {given} if given else shown):
        if len(candidates) == 1:
            return next(iter(candidates))
    doubtful = [cell for cell in cells if "," in cell]
    if not doubtful:
        return "."
    if separator == ";":
        return ","
    raise DataError(
        f"Column {name!r} holds {doubtful[0]!r}, whose comma may mark decimals or thousands. "
        "Name the decimal mark (decimal=, --decimal)."
    )


def _numbers(cells: list[str], mark: str) -> np.ndarray:
    plain = str.maketrans(dict.fromkeys(".,'’ \u00a0\u202f") | {mark: ".", "−": "-"})
    return np.array(
        [
            np.nan if cell.lower() in MISSING_NUMBER else float(cell.translate(plain))
            for cell in cells
        ]
    )


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    whole = (np.abs(numbers) < 2**53) & (numbers == np.round(numbers))
    return numbers.astype(np.int64) if whole.all() else numbers


def _blank_missing_codes(name: str, numbers: np.ndarray) -> None:
    for code, others in far_codes(numbers, CODES):
        numbers[numbers == code] = np.nan
        tell(
            f"Took {code:g} in column {name!r} for a missing value, because {others}. If it is "
            "real, name the missing codes yourself (missing=[], --missing NA)."
        )
    for code, others in far_codes(numbers, DOUBTFUL):
        tell(
            f"Kept {code:g} in column {name!r} as a value, though {others}. If it means 'missing', "
            f"say so (missing=['{code:g}'], --missing {code:g})."
        )
