"""The options that read genotypes, which all commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import bayesgs as gs


@Parameter(name="*")
@dataclass(kw_only=True)
class Sources:
    """The genotypes or the kinship.

    Parameters
    ----------
    genotypes
        PLINK bed or raw, VCF, BCF, HapMap, a DArT report, or a table of dosages.
    kinship
        A relationship matrix, for GBLUP.
    markers_in
        For a table of dosages whose headings do not show it. By default the columns.
    ploidy
        For a table of dosages. By default the span of its codes.
    dosage
        Read a VCF's dosages, and not its calls.
    line_call_rate
        Leave out lines with a smaller share of calls.
    encoding
        The files' encoding, if it is not UTF-8.
    """

    genotypes: Path | None = None
    kinship: Path | None = None
    markers_in: Literal["rows", "columns"] | None = None
    ploidy: int | None = None
    dosage: bool = False
    line_call_rate: float = 0.0
    encoding: str | None = None

    def read_kinship(self) -> Any:
        return self.kinship and gs.read_kinship(self.kinship, encoding=self.encoding)

    def read_genotypes(self, map: Path | None = None, **filters: float) -> Any:
        if self.genotypes is None:
            return None
        options = {
            key: getattr(self, key) for key in ("ploidy", "markers_in", "dosage", "encoding")
        }
        genotypes = gs.read_genotypes(self.genotypes, map=map, **options)
        filters["line_call_rate"] = self.line_call_rate
        return genotypes.filter(**filters) if any(filters.values()) else genotypes
