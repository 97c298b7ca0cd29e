"""Tables as people save them: text or a workbook, a title above the header, empty rows."""

import csv
import datetime
import gzip
import itertools
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesgs.data.labels import match_column
from bayesgs.errors import DataError, preview, tell

FilePath = str | os.PathLike[str]

MISSING_TEXT = frozenset({"", "na", "nan", ".", "#n/a"})
MISSING_NUMBER = MISSING_TEXT | {"n/a", "n.a.", "null", "none", "-", "–", "—", "?", "*"}
"""Cells, in lower case, that stand for a missing value. "None" may be a treatment's real name."""

_SEPARATORS = "\t;,| "  # in order of preference: a file split by ";" may also hold decimal commas
_SAMPLE_LINES = 40
_ID_HEADINGS = ("line", "gid", "genotype", "taxa", "accession", "animal", "iid", "sample", "id")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TASSEL_TITLES = ("<phenotype>", "<covariate>", "<numeric>", "<factor>", "<data>")
_TASSEL_KINDS = {"taxa", "factor", "data", "covariate", ""}
_SUMMARY_LABELS = frozenset({"total", "grand total", "sum", "mean", "average"})


@dataclass(frozen=True)
class Table:
    """A header, and an iterator of (line number, cells) with no more cells than headings.

    The `preamble` has the rows of DArT's and TASSEL's own that stand above the header.
    """

    preamble: list[list[str]]
    separator: str
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]

    def id_column(self) -> int | None:
        """Return the place of the column whose heading says that it holds line IDs."""
        found = (match_column(self.header, name) for name in _ID_HEADINGS)
        return next((self.header.index(heading) for heading in found if heading), None)

    def whole_rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, cells in self.rows:
            if len(cells) < len(self.header):
                raise DataError(
                    f"Line {number} ({cells[0][:40]!r}) has {len(cells)} cells, but the header has "
                    f"{len(self.header)}. Write missing calls as NA, and check that the file is "
                    "whole."
                )
            yield number, cells


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a `DataError` that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error, csv.Error, LookupError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {reason}.") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


@contextmanager
def open_table(path: FilePath, encoding: str | None, sheet: str | None) -> Iterator[Table]:
    """Open a workbook, or a plain or gzip text file."""
    path = Path(path).expanduser()
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with naming(path):
        if path.suffix.lower() in _WORKBOOKS:
            yield _table("", _sheet_rows(path, sheet))
            return
        try:
            with opener(path, "rt", encoding=encoding or "utf-8-sig") as lines:
                yield _table(*_text_rows(lines))
        except UnicodeError:
            raise DataError(
                f"It is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8', or name its "
                "encoding, such as cp1252 or utf-16 (encoding=, --encoding)."
            ) from None


def _sheet_rows(path: Path, sheet: str | None) -> Iterator[tuple[int, list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [name for name in book.sheet_names if book.get_sheet_by_name(name).height > 1]
        name = match_column(names, sheet) if sheet else next(iter(names), None)
        if name is None:
            wanted = f"no sheet {sheet!r}" if sheet else "no sheet"
            raise DataError(
                f"There is {wanted} with data. Those with data are [{preview(names, 20)}]."
            )
        chosen = book.get_sheet_by_name(name)
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DataError(f"It is not a workbook that can be read: {error}.") from None
    if sheet is None and len(names) > 1:
        tell(f"Read the sheet {name!r} of {path.name}, and not {preview(names[1:])} (sheet=).")
    for (top, left), (bottom, _) in chosen.merged_cell_ranges or ():
        if top < len(rows) and any(isinstance(cell, float) for cell in rows[top]):  # not a heading
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    texts = ((number, [*map(_text, row)]) for number, row in enumerate(rows, 1))
    return ((number, cells) for number, cells in texts if _width(cells))


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield reader.line_num, cells


def _width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _choose_separator(sample: list[str]) -> str:
    """Return the separator that splits the most lines, and among those the most evenly."""

    def evenness(separator: str) -> tuple[bool, int]:
        try:
            rows = _split(sample, separator) if any(separator in line for line in sample) else []
            widths = Counter(len(cells) for _, cells in rows)
        except csv.Error:  # a long line, left whole by the wrong separator
            return False, 0
        unsplit = widths.pop(1, 0)
        return widths.total() >= unsplit, max(widths.values(), default=0)

    scores = {separator: evenness(separator) for separator in _SEPARATORS}
    # Titles are full of spaces, so spaces separate only where nothing else does.
    marks = [separator for separator in _SEPARATORS[:-1] if scores[separator] >= (True, 2)]
    return max(marks or _SEPARATORS, key=scores.__getitem__)


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _is_list(cells: list[str]) -> bool:
    """Recognise the start of a lone column of lines."""
    return len(cells) > 1 and cells[0].strip().lower() in _ID_HEADINGS


def _find_header(rows: list[list[str]]) -> tuple[int, bool]:
    """Return the header's place among the rows, and whether it lacks a cell above the IDs."""
    widths = [_width(cells) for cells in rows]
    if max(widths) == 1 and _is_list([cells[0] for cells in rows]):
        return 0, False
    usual = max(Counter(widths[len(widths) // 2 :]).items(), key=lambda pair: pair[::-1])[0]
    for place, (cells, following) in enumerate(itertools.pairwise(rows)):
        filled = sum(bool(cell.strip()) for cell in cells)
        if widths[place] >= max(usual, 2) and 2 * filled >= widths[place]:
            is_comment = cells[0].startswith("#") and not any(map(is_number, following))
            if not is_comment:
                return place, False
        # R's write.table leaves out the heading of the row names.
        elif filled == len(cells) == usual - 1 >= 1 and _is_data(following, usual):
            return place, True
    raise DataError("Found no header with rows of data under it, in two columns or more.")


def _is_data(cells: list[str], width: int) -> bool:
    return len(cells) == width and any(map(is_number, cells[1:]))


def _is_units(row: tuple[int, list[str]], following: tuple[int, list[str]]) -> bool:
    """Recognise a row of units under the header: no ID and no number, above a row with both."""
    (_, cells), (_, below) = row, following
    has_data = [bool(each[0].strip()) or any(map(is_number, each)) for each in (cells, below)]
    return has_data == [False, True] and bool(below[0].strip())


def _text_rows(lines: Iterator[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    sample: list[str] = []
    filled = 0
    for line in lines:
        sample.append(line)
        filled += bool(line.strip(_SEPARATORS + "\n"))
        if filled == _SAMPLE_LINES:
            break
    if not filled:
        raise DataError("The file is empty.")
    if "\0" in sample[0]:
        raise UnicodeError
    if not any(mark in line for line in sample for mark in _SEPARATORS[:-1]) and _is_list(sample):
        return "\t", _split(itertools.chain(sample, lines), "\t")  # whose IDs may hold spaces
    separator = _choose_separator([x for x in sample if not x.startswith("##")] or sample)
    return separator, _split(itertools.chain(sample, lines), separator)


def _is_preamble(cells: list[str], above: list[list[str]]) -> bool:
    first = cells[0].strip().lower()
    if above and above[-1][0].strip().lower() == _TASSEL_TITLES[0]:
        return {cell.strip().lower() for cell in cells} <= _TASSEL_KINDS
    return first in ("*", *_TASSEL_TITLES) or first.startswith("##")


def _table(separator: str, rows: Iterator[tuple[int, list[str]]]) -> Table:
    preamble: list[list[str]] = []
    first_rows: list[tuple[int, list[str]]] = []
    for row in rows:
        if _is_preamble(row[1], preamble) and (len(first_rows) < 2 or row[1][0].strip() == "*"):
            preamble.append(row[1])
        elif len(first_rows := [*first_rows, row]) == _SAMPLE_LINES:
            break
    if not first_rows:
        raise DataError("Found no header with rows of data under it.")
    place, lacks_corner = _find_header([cells for _, cells in first_rows])
    written = first_rows[place][1]
    if lacks_corner and separator == ",":
        _refuse_decimal_commas(written, first_rows[place + 1][1])
    header = [""] * lacks_corner + [cell.strip() for cell in written[: _width(written)]]
    skipped = 1 + (place + 2 < len(first_rows) and _is_units(*first_rows[place + 1 : place + 3]))
    body = itertools.chain(first_rows[place + skipped :], rows)
    margin = 0  # empty columns to the left of a spreadsheet's table
    while not any(cells[margin].strip() for _, cells in first_rows[place:] if len(cells) > margin):
        margin += 1
    return Table(preamble, separator, header[margin:], _body(body, written, len(header), margin))


def _refuse_decimal_commas(header: list[str], row: list[str]) -> None:
    """Row names beside a column of IDs would be numbers, or those IDs again."""
    if header[0].strip().lower() in _ID_HEADINGS and not is_number(row[0]) and row[0] != row[1]:
        raise DataError(
            "The rows have one cell more than the header. If commas also mark decimals, save the "
            "file with semicolons or with points; else give every column a heading."
        )


def _body(
    rows: Iterable[tuple[int, list[str]]], header: list[str], width: int, margin: int
) -> Iterator[tuple[int, list[str]]]:
    for number, cells in rows:
        if cells == header:  # files joined end to end
            continue
        if _width(cells) > width or "".join(cells[:margin]).strip():
            raise DataError(
                f"Line {number} has {_width(cells)} cells, but the header has {width}. "
                "Put quotes around cells that hold the separator, and give every column a heading."
            )
        if _width(cells) == 1 and cells[0].startswith(("#", "```")):
            continue
        if cells[margin].strip().lower() in _SUMMARY_LABELS:
            tell(f"Skipped line {number}, which is labelled {cells[margin].strip()!r}.")
            continue
        yield number, cells[margin:width]
