"""Tell which format a genotype file has."""

from pathlib import Path
from typing import Literal

import pandas as pd

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.maps import checked_map
from bayesgs.data.readers import dart, matrices, plink, vcf
from bayesgs.data.readers.phenotypes import read_phenotypes
from bayesgs.data.readers.tables import FilePath, naming, open_table
from bayesgs.errors import DataError

_TO_CONVERT = (".ped", ".pgen", ".pvar", ".psam", ".tped", ".bgen")


def read_genotypes(
    path: FilePath,
    *,
    ploidy: int | None = None,
    markers_in: Literal["rows", "columns"] | None = None,
    map: FilePath | pd.DataFrame | None = None,
    dosage: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Genotypes:
    """Read PLINK bed or raw, VCF, BCF, HapMap, a DArT report, or a table of dosages.

    Parameters
    ----------
    path
        The file. For PLINK, any of the three, or their common stem.
    ploidy
        For a table of dosages; see `Genotypes`.
    markers_in
        For a table whose headings do not show it. By default the columns.
    map
        A table or file of marker, chromosome and position, in place of the file's own.
    dosage
        Read a VCF's DS field, and not its calls. That happens anyway where it has no calls.
    sheet
        Of a workbook. By default the first that is not empty.
    encoding
        A text file's encoding, if it is not UTF-8.
    """
    if markers_in not in (None, "rows", "columns"):
        raise DataError(f"markers_in must be 'rows' or 'columns', not {markers_in!r}.")
    path = Path(path).expanduser()
    name = path.name.lower().removesuffix(".gz").removesuffix(".bgz")
    if name.endswith(_TO_CONVERT):
        raise DataError(f"{path} is in a format that is not read. Convert it: plink --make-bed.")
    if bed := plink.bed_of(path):
        with naming(bed):
            genotypes = plink.read_bed(bed)
    elif name.endswith((".vcf", ".bcf")):
        with naming(path):
            genotypes = vcf.read(path, dosage, ploidy)
    else:
        with open_table(path, encoding, sheet) as table:
            if table.header[0].upper() == "#CHROM" and "FORMAT" in table.header:
                genotypes = vcf.read(path, dosage, ploidy)
            elif plink.is_raw(table):
                genotypes = plink.read_raw(table)
            elif dart.is_report(table):
                genotypes = dart.read(table)
            else:
                genotypes = matrices.read_dosages(table, ploidy, markers_in)
    if map is not None:
        places = (
            map
            if isinstance(map, pd.DataFrame)
            else read_phenotypes(map, missing=[], encoding=encoding)
        )
        genotypes.map = checked_map(places, genotypes.markers, complete=False)
    return genotypes
