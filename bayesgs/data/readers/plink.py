"""PLINK's binary files, and its additive .raw table. Dosages count the first allele."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgs.data.calls import MISSING, Calls, marker_chunks
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.labels import distinct_names
from bayesgs.data.readers.matrices import calls_by_line
from bayesgs.data.readers.tables import Table
from bayesgs.errors import DataError
from bayesgs.memory import require_memory

_SUFFIXES = (".bed", ".bim", ".fam")
_RAW_HEADINGS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
_RAW_MARKER = re.compile(r"(.+)_([^_(]*)(?:\(/(.*)\))?")
_BED_MISSING = -127


def bed_of(path: Path) -> Path | None:
    if path.suffix in _SUFFIXES:
        return path.with_suffix(".bed")
    bed = Path(f"{path}.bed")
    return bed if bed.is_file() and not path.is_file() else None


def _line_ids(families: list[str], individuals: list[str]) -> list[str]:
    """Individuals need be distinct only within their family."""
    if len(set(individuals)) == len(individuals):
        return individuals
    return [f"{family}_{own}" for family, own in zip(families, individuals, strict=True)]


def read_bed(path: Path) -> Genotypes:
    from bed_reader import open_bed

    if absent := [x for x in map(path.with_suffix, _SUFFIXES) if not x.is_file()]:
        raise DataError(f"{absent[0].name} is not there. The bed, bim and fam files go together.")
    fam, bim = (_columns(path.with_suffix(suffix)) for suffix in (".fam", ".bim"))
    lines, markers = len(fam), len(bim)
    if (size := path.stat().st_size) != (wanted := 3 + markers * -(-lines // 4)):
        raise DataError(
            f"It has {size:,} bytes, but {lines:,} lines and {markers:,} markers take {wanted:,}. "
            "Check that it is whole, and that the bim and fam files are its own."
        )
    require_memory(1.1 * size, "This file", "Thin the markers with PLINK.")

    def block(chunk: slice) -> np.ndarray:
        calls = bed.read(np.s_[:, chunk], "int8", "F", num_threads=1).T
        return calls + (calls == _BED_MISSING) * np.int8(MISSING - _BED_MISSING)

    try:
        with open_bed(path, iid_count=lines, sid_count=markers) as bed:
            calls = Calls(map(block, marker_chunks(lines, markers)), lines)
    except ValueError as error:
        raise DataError(f"This is not a PLINK 1 bed file: {error}") from None
    names = distinct_names(bim[1], bim[0], bim[3], bim[4])
    places = pd.DataFrame({"chromosome": bim[0].mask(bim[0] == "0"), "position": bim[3]})
    alleles = pd.DataFrame({"counted": bim[4], "other": bim[5]}).set_axis(names)
    known = places.set_axis(names) if places["chromosome"].notna().any() else None
    return Genotypes.from_calls(calls, _line_ids([*fam[0]], [*fam[1]]), names, 2, known, alleles)


def _columns(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, sep=r"\s+", header=None, dtype=str, na_filter=False)
    except ValueError as error:
        raise DataError(f"Cannot read {path.name}: {error}") from None
    if table.shape[1] != 6 or (table[5] == "").any():
        raise DataError(f"Each line of {path.name} must have six fields.")
    return table


def is_raw(table: Table) -> bool:
    return [name.upper().lstrip("#") for name in table.header[:6]] == _RAW_HEADINGS


def read_raw(table: Table) -> Genotypes:
    """The columns `_HET` of --recode AD are left out."""
    kept = [at for at, name in enumerate(table.header) if at > 5 and not name.endswith("_HET")]
    names, families, individuals = [table.header[at] for at in kept], [], []

    def rows() -> Iterator[tuple[int, list[str]]]:
        for number, cells in table.whole_rows():
            families.append(cells[0])
            individuals.append(cells[1])
            yield number, cells[6:] if len(kept) == len(cells) - 6 else [cells[at] for at in kept]

    calls, found = calls_by_line(rows(), names), [_RAW_MARKER.fullmatch(name) for name in names]
    alleles = None
    if all(found):
        names = [match[1] for match in found if match]
        pairs = [(match[2], match[3]) for match in found if match]
        alleles = pd.DataFrame(pairs, names, ["counted", "other"])
    return Genotypes.from_calls(calls, _line_ids(families, individuals), names, 2, None, alleles)
