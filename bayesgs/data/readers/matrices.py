"""Read markers and kinship: tables of numbers with a column of IDs."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.calls import Calls, encode, join, marker_chunks
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import check_size, checked_kinship
from bayesgs.data.labels import distinct_names
from bayesgs.data.maps import NAMES, map_column
from bayesgs.data.readers.hapmap import read_letters
from bayesgs.data.readers.tables import MISSING_NUMBER, FilePath, Table, is_number, open_table
from bayesgs.errors import DataError, preview, tell

_ROWS_SEEN = 10
_MOST_REMARKS = 5
_LINES_PER_BAND = 256
_ABOUT_LINES = ("sex", "gender", "family", "fam", "population", "pop", "generation")
_ABOUT_MARKERS = re.compile(
    r"alleles?|ref|alt|counted|strand|assembly\W*|center|(prot|assay|panel)[\W_]?lsid|panel|"
    r"qc[\W_]?code|" + "|".join(re.escape(name) for names in NAMES.values() for name in names)
)


def read_dosages(table: Table, ploidy: int | None, markers_in: str | None) -> Genotypes:
    header = [name.casefold() for name in table.header]
    if all(_kind(name) != "text" for name in header) and len(set(header)) < len(header):
        raise DataError(
            "It has no IDs: its first row holds dosages. Add a header of marker names and a first "
            "column of line IDs, since records are matched by ID and never by position."
        )
    described = header[0] in NAMES["marker"][:-2] or all(
        map_column(header[:6], wanted) for wanted in ("chromosome", "position")
    )
    if markers_in == "rows" or (described and markers_in is None):
        return _read_by_marker(table, ploidy)
    matrix, lines = _Matrix(table), []

    def rows() -> Iterator[tuple[int, list[str]]]:
        for number, line, cells in matrix.rows():
            lines.append(line)
            yield number, cells

    return Genotypes.from_calls(
        calls_by_line(rows(), matrix.columns), lines, matrix.columns, ploidy
    )


def calls_by_line(rows: Iterable[tuple[int, list[str]]], markers: list[str]) -> Calls:
    reader, bands = RowReader(markers), []
    encoded = (reader.read(*row)[None] for row in rows)
    while band := list(itertools.islice(encoded, _LINES_PER_BAND)):
        bands.append(Calls.of(join(band, axis=0)))
    lines = sum(band.shape[0] for band in bands)
    chunks = marker_chunks(lines, len(markers) * bool(bands))
    return Calls((join([band.take(at) for band in bands], axis=0).T for at in chunks), lines)


def _read_by_marker(table: Table, ploidy: int | None) -> Genotypes:
    """Read a table with markers in rows, such as HapMap, whose calls are dosages or letters."""
    header = [name.casefold() for name in table.header]
    first = 1 + len([*itertools.takewhile(_ABOUT_MARKERS.fullmatch, header[1:])])
    about, lines, rows = header[:first], table.header[first:], table.whole_rows()
    if not lines:
        raise DataError("It is a map, with no column for any line. Give it as map= (--map).")
    named = about.index(map_column(about, "marker") or about[0])
    start = list(itertools.islice(rows, _ROWS_SEEN))
    kinds = [_kind(cell) for _, cells in start for cell in set(cells[first:])]
    reader, sites = RowReader(lines), list[dict[str, Any]]()

    def markers() -> Iterator[np.ndarray]:
        for number, cells in itertools.chain(start, rows):
            facts = {name: cell.strip() for name, cell in zip(about, cells, strict=False)}
            site = {k: facts.get(map_column(about, k)) for k in ("chromosome", "position")}
            site["name"] = cells[named].strip()
            declared = _declared_alleles(facts)
            if kinds.count("text") > kinds.count("number"):
                found = read_letters(number, cells[first:], declared)
            else:  # which allele numbers count is known only where a heading says so
                other, counted = declared if "alt" in facts and len(declared) == 2 else ("", "")
                found = [(reader.read(number, cells[first:]), counted, other, 0)]
            for row, counted, other, own in found:
                sites.append(site | {"counted": counted, "other": other, "ploidy": own})
                yield row

    calls = Calls.of_markers(markers(), len(lines))
    if not sites:
        raise DataError("There are no rows under the header.")
    found = pd.DataFrame(sites)
    if len(ploidies := set(found["ploidy"]) - {0}) > 1:
        raise DataError(f"It mixes calls of {' and '.join(map(str, sorted(ploidies)))} alleles.")
    names = found["name"]
    if ploidies:
        names = distinct_names(names, found["chromosome"], found["position"], found["counted"])
    found = found.drop(columns="name").set_axis(names)
    placed = pd.to_numeric(found["position"], errors="coerce").notna() & found["chromosome"].notna()
    alleles = found if (found["other"] != "").any() else None
    ploidy = max(ploidies, default=ploidy)
    return Genotypes.from_calls(
        calls, lines, names, ploidy, found if placed.any() else None, alleles
    )


def _declared_alleles(facts: dict[str, str]) -> list[str]:
    """Return them with the counted one after the other."""
    if "counted" in facts:
        return [facts.get("alt", "").upper(), facts["counted"].upper()]
    given = facts.get("alleles") or f"{facts.get('ref', '')}/{facts.get('alt', '')}"
    return [allele for allele in re.split("[/,|]", given.upper()) if allele not in ("", "N", "NA")]


def read_kinship(
    path: FilePath, *, sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read a square matrix with IDs in its first column, and in any header.

    A matrix with only its lower or upper triangle filled in is mirrored. The options are as for
    `read_phenotypes`.
    """
    with open_table(path, encoding, sheet) as table:
        check_size(len(table.header) - 1)
        cut, lines, rows = _Matrix(table), [], []
        for number, line, cells in cut.rows(may_be_short=True):
            lines.append(line)
            rows.append(_numbers(cut.columns, number, cells))
        columns = cut.columns
        if (
            len(lines) == len(columns) - 1
            and all(map(is_number, columns))
            and not set(lines) <= set(columns)
        ):
            # TASSEL and GAPIT write no header, so what was taken for one is the first row.
            rows.insert(0, _numbers(columns, 1, columns))
            columns = lines = [table.header[0], *lines]
        matrix = np.array(rows)
        if len(lines) == len(columns) and set(lines) != set(columns):
            columns = _undo_respelling(lines, columns)
        if lines == columns:
            matrix = np.where(np.isnan(matrix), matrix.T, matrix)
        return checked_kinship(pd.DataFrame(matrix, lines, columns))


def _undo_respelling(rows: list[str], columns: list[str]) -> list[str]:
    """Return the row IDs if the header is them in another case, or as R respells names."""

    def plain(label: str) -> str:
        return re.sub(r"\W", ".", label).casefold()

    alike = (plain(b) in (plain(a), "x" + plain(a)) for a, b in zip(rows, columns, strict=True))
    return rows if all(alike) else columns


class _Matrix:
    """A table's IDs and its columns of numbers, without any row numbers or columns of remarks."""

    def __init__(self, table: Table) -> None:
        self._table, self._first_rows = table, list(itertools.islice(table.rows, _ROWS_SEEN))
        if not self._first_rows:
            raise DataError("There are no rows under the header.")
        header = table.header
        empty = {
            at
            for at, name in enumerate(header)
            if not name
            and not any("".join(cells[at : at + 1]).strip() for _, cells in self._first_rows)
        }
        self._id = table.id_column() or min(set(range(len(header))) - empty, default=0)
        text, numeric = set(), set()
        for _, cells in self._first_rows:
            kinds = {cell: _kind(cell) for cell in set(cells)}
            if "text" in (kinds[cell] for place, cell in enumerate(cells) if place != self._id):
                text |= {place for place, cell in enumerate(cells) if kinds[cell] == "text"}
        for _, cells in self._first_rows:
            numeric |= {at for at in text if at < len(cells) and _kind(cells[at]) == "number"}
        remarks = text - numeric - {self._id}
        if len(remarks) > min(_MOST_REMARKS, len(header) / 4):  # letters for alleles, more likely
            remarks = set()
        remarks |= {at for at, name in enumerate(header) if name.casefold() in _ABOUT_LINES}
        if remarks:
            tell(f"Skipped the columns {preview(header[at] for at in sorted(remarks))}.")
        row_numbers = set() if header[0] else {0}
        self._dropped = sorted(remarks | empty | row_numbers | {self._id}, reverse=True)
        self.columns = self._without_dropped(list(header))

    def _without_dropped(self, cells: list[str]) -> list[str]:
        for place in self._dropped:
            del cells[place]
        return cells

    def rows(self, may_be_short: bool = False) -> Iterator[tuple[int, str, list[str]]]:
        """Yield each row's line number, ID and cells."""
        width = len(self._table.header)
        table = replace(self._table, rows=itertools.chain(self._first_rows, self._table.rows))
        for number, cells in table.rows if may_be_short else table.whole_rows():
            cells += [""] * (width - len(cells))
            yield number, cells[self._id].strip(), self._without_dropped(cells)


def _kind(cell: str) -> str:
    try:
        return "missing" if np.isnan(_number(cell)) else "number"
    except ValueError:
        return "text"


def _number(cell: str) -> float:
    cell = cell.strip().lower()
    return np.nan if cell in MISSING_NUMBER else float(cell.replace(",", ".").replace("−", "-"))


def _numbers(columns: list[str], number: int, cells: list[str]) -> np.ndarray:
    try:
        return np.array(cells, float)
    except ValueError:
        values = np.empty(len(cells))
    for place, cell in enumerate(cells):
        try:
            values[place] = _number(cell)
        except ValueError:
            raise DataError(
                f"Line {number} has {cell[:40]!r} under {columns[place]!r}, which is not "
                "a number. Markers must be dosages, such as 0/1/2, and missing cells NA or blank."
            ) from None
    return values


class RowReader(dict[str, int]):
    """Encodes rows of dosages. It holds each distinct cell's byte, which so is parsed once."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns

    def read(self, number: int, cells: list[str]) -> np.ndarray:
        try:
            return np.frombuffer(bytes(map(self.__getitem__, cells)), np.int8)
        except ValueError:
            return encode(_numbers(self._columns, number, cells))

    def __missing__(self, cell: str) -> int:
        code = encode(np.array([_number(cell)]))
        if code.dtype != np.int8:
            raise ValueError(cell)
        self[cell] = code.tobytes()[0]
        return self[cell]
