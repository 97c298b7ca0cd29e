"""VCF and BCF. Dosages count alternate alleles, with a marker for each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.calls import MISSING, Calls, as_floats, encode
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.labels import distinct_names
from bayesgs.errors import DataError, tell

_UNCALLED, _NO_ALLELE = -1, -2


def read(path: Path, dosage: bool, ploidy: int | None) -> Genotypes:
    try:
        import cyvcf2
    except ImportError:
        raise DataError("VCF needs cyvcf2, which Windows lacks. Use plink --make-bed.") from None
    path.open("rb").close()  # htslib would take some names for addresses, and says little of others
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    sites: list[tuple[Any, ...]] = []
    try:
        file = cyvcf2.VCF(str(path.absolute()))
        if not file.samples:
            raise DataError("It has no samples.")
        calls = Calls.of_markers(_markers(file, dosage, sites), len(file.samples))
    except DataError:
        raise
    except Exception as error:  # cyvcf2 raises nothing narrower
        where = f"after {sites[-1][1]}:{sites[-1][2]}" if sites else "in its header or first site"
        raise DataError(
            f"It is not valid VCF {where} ({error}). Check that it is whole, is separated by tabs, "
            "and names each sample once."
        ) from None
    table = pd.DataFrame(
        sites, columns=["id", "chromosome", "position", "counted", "other", "ploidy"]
    )
    names = distinct_names(table["id"], table["chromosome"], table["position"], table["counted"])
    own = table["ploidy"].to_numpy()
    if ((own > 0) & (own < (most := own.max(initial=0)))).any():
        factors = np.where(own > 0, most / np.maximum(own, 1), 1)
        calls = calls.mapped(lambda chunk, part: encode(as_floats(part) * factors[chunk]))
    table = table.drop(columns="id").set_axis(names)
    ploidy = (
        ploidy
        or int(most)
        or max(2, *(int(np.ceil(np.nanmax(x, initial=0))) for _, x in calls.chunks()))
    )
    return Genotypes.from_calls(calls, file.samples, names, ploidy, table, table)


def _markers(file: Any, dosage: bool, sites: list[tuple[Any, ...]]) -> Iterator[np.ndarray]:
    failed = 0
    for site in file:
        if not site.CHROM:  # htslib makes a site of an empty line
            continue
        if site.FILTER is not None:
            failed += 1
            continue
        alternates, ploidy, where = site.ALT or [""], 0, f"{site.CHROM}:{site.POS}"
        if "GT" in site.FORMAT:
            columns, ploidy = _counts(site.genotype.array()[:, :-1], len(alternates))
        if dosage or "GT" not in site.FORMAT:
            if "DS" not in site.FORMAT:
                raise DataError(
                    f"The site at {where} has no {'DS' if dosage else 'GT or DS'} field."
                )
            given = site.format("DS").astype(float)
            columns = [encode(own) for own in np.where(given < 0, np.nan, given).T]
            if len(columns) != len(alternates):
                raise DataError(f"The site at {where} lacks a DS for each alternate allele.")
        for allele, column in zip(alternates, columns, strict=True):
            sites.append((site.ID or ".", site.CHROM, site.POS, allele, site.REF, ploidy))
            yield column
    if failed:
        tell(f"Skipped {failed:,} sites that their FILTER column marks as failed.")


def _counts(alleles: np.ndarray, alternates: int) -> tuple[list[np.ndarray], int]:
    """A half call is missing. A call of lower ploidy is scaled up, as PLINK doubles a male's X."""
    alleles = np.ascontiguousarray(alleles.T)
    missing = (alleles == _UNCALLED).any(axis=0) | (alleles[0] == _NO_ALLELE)
    ploidies = np.sum(alleles != _NO_ALLELE, axis=0, dtype=np.int8)
    ploidy = int(np.max(ploidies * ~missing))
    columns = [np.sum(alleles == k + 1, axis=0, dtype=np.int8) for k in range(alternates)]
    if ((ploidies < ploidy) & ~missing).any():
        scale = np.where(missing, np.nan, ploidy / np.maximum(ploidies, 1))
        return [encode(own * scale) for own in columns], ploidy
    return [np.where(missing, np.int8(MISSING), own) for own in columns], ploidy
