"""DArT's reports: SNPs in one row or in two, and presence and absence (SilicoDArT)."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesgs.data.calls import MISSING, Calls
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.readers.matrices import RowReader
from bayesgs.data.readers.tables import Table
from bayesgs.errors import DataError, preview, tell

_ABOUT_MARKERS = re.compile(
    r"AlleleID|CloneID|SNP|SnpPosition|\w*Sequence\w*|CallRate|OneRatio\w*|Freq\w+|\w*PIC\w*|"
    r"Avg\w+|StDev\w+|Qpmr|RepAvg|Reproducibility|(Chrom|Aln|Strand)\w*_.+",
    re.IGNORECASE,
)
_CHANGE = re.compile(r"([ACGT])>([ACGT])")
_ONE_ROW = np.array([0, 2, 1], np.int8)  # its 1 is the SNP's homozygote, and its 2 a heterozygote
_TWO_ROWS = np.array([[MISSING, 2], [0, 1]], np.int8)  # by presence of the reference and the SNP


def is_report(table: Table) -> bool:
    names = {name.casefold() for name in table.header[:40]}
    return bool(names & {"alleleid", "cloneid"}) and bool(
        names & {"callrate", "repavg", "reproducibility", "allelesequence", "snp"}
    )


def read(table: Table) -> Genotypes:
    header = table.header
    first = 1 + max(at for at, name in enumerate(header) if _ABOUT_MARKERS.fullmatch(name))
    if table.preamble:  # its stars stand over the columns that describe markers
        first = (
            sum(1 for _ in itertools.takewhile(lambda x: x.strip() == "*", table.preamble[-1]))
            or first
        )
    about = [name.casefold() for name in header[:first]]
    lines, described = header[first:], list[dict[str, str]]()
    has_snps = "snp" in about

    def markers() -> Iterator[np.ndarray]:
        reader, reference = RowReader(lines), None
        for number, cells in table.whole_rows():
            facts = {name: cell.strip() for name, cell in zip(about, cells, strict=False)}
            row = reader.read(number, cells[first:])
            is_reference = has_snps and not _CHANGE.search(facts["snp"])
            one_row = has_snps and not is_reference and reference is None
            if row.dtype != np.int8 or ((row > 1 + one_row) | ((row < 0) & (row != MISSING))).any():
                raise DataError(
                    f"Line {number} holds counts of reads, not calls. Use the report of calls, or "
                    "a VCF."
                )
            if is_reference and reference is not None:
                raise DataError(f"Line {number} follows a reference allele that has no SNP row.")
            if is_reference:
                reference = row
                continue
            missing, scores = row == MISSING, np.maximum(row, 0)
            if reference is not None:
                missing |= reference == MISSING
                scores, reference = _TWO_ROWS[np.maximum(reference, 0), scores], None
            described.append(facts)
            yield np.where(missing, np.int8(MISSING), _ONE_ROW[scores] if one_row else scores)

    calls = Calls.of_markers(markers(), len(lines))
    facts = pd.DataFrame(described, columns=list(dict.fromkeys(about)), dtype=object)
    facts = facts.set_axis(facts["alleleid" if "alleleid" in about else "cloneid"])
    alleles = (
        facts["snp"].str.extract(_CHANGE).set_axis(["other", "counted"], axis=1)
        if has_snps
        else None
    )
    if len(set(lines)) < len(lines):
        calls, lines = _merged(calls, pd.Index(lines))
    return Genotypes.from_calls(calls, lines, facts.index, 1 + has_snps, _places(facts), alleles)


def _places(facts: pd.DataFrame) -> pd.DataFrame | None:
    chromosome, position = (facts.filter(regex=x) for x in ("^chrom_", "^chrompos"))
    if chromosome.empty or position.empty or (chromosome.iloc[:, 0] == "").all():
        return None
    exact = position.filter(like="snp")
    columns = chromosome.iloc[:, 0], (position if exact.empty else exact).iloc[:, 0]
    return pd.DataFrame(dict(zip(("chromosome", "position"), columns, strict=True)))


def _merged(calls: Calls, lines: pd.Index) -> tuple[Calls, list[str]]:
    """DArT assays some samples twice. A call on which they disagree is missing."""
    tell(f"Merged the repeated assays of {preview(lines[lines.duplicated()].unique())}.")
    line, distinct = pd.factorize(lines)
    order = np.argsort(line, kind="stable")
    starts = np.searchsorted(line[order], np.arange(len(distinct)))

    def merge(_: slice, part: np.ndarray) -> np.ndarray:
        highest = np.maximum.reduceat(part[order], starts)
        lowest = np.minimum.reduceat(np.where(part == MISSING, np.int8(2), part)[order], starts)
        return np.where(highest == lowest, highest, np.int8(MISSING))

    return calls.mapped(merge, len(distinct) - len(lines)), list(distinct)
