"""Marker genotypes."""

from collections.abc import Iterator
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgs.data.calls import MISSING, Calls, as_floats, encode, is_missing, join, marker_chunks
from bayesgs.data.labels import as_labels, match_column, near_matches, unique_labels
from bayesgs.data.maps import checked_alleles, checked_map
from bayesgs.errors import DataError, preview, tell, whole_number
from bayesgs.memory import require_memory

_LARGEST_USUAL_DOSAGE = 6
_LARGEST_PLOIDY = 12
_POOR_CALL_RATE = 0.2


class Genotypes:
    """Allele dosages of lines at markers.

    Missing calls are replaced by their marker's mean wherever the genotypes are used, and markers
    that do not vary are left out.

    Parameters
    ----------
    frame
        Lines in rows and markers in columns. The IDs are the index, or a column called "line".
        Any linear coding will do: 0/1/2, −1/0/1, 0/1, or fractional dosages.
    ploidy
        By default the span of the codes, so 1 for presence and absence, and 2 for 0/1/2 and for
        −1/0/1. It sets the scale of `kinship`, and allele frequencies.
    map
        A table of chromosome and position, by marker.
    alleles
        A table by marker, with the allele that dosages count in the column "counted", and the
        other in "other". With these, flipped alleles in later genotypes are corrected.

    Attributes
    ----------
    lines, markers : pandas.Index
    map, alleles : pandas.DataFrame or None
    removed : pandas.DataFrame or None
        After `filter`, the kind, name and reason of each marker and line that went.
    """

    removed: pd.DataFrame | None = None
    is_part = False  # of a larger set, so a line without calls here is still genotyped

    def __init__(
        self,
        frame: pd.DataFrame,
        ploidy: int | None = None,
        *,
        map: pd.DataFrame | None = None,
        alleles: pd.DataFrame | None = None,
    ) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise DataError(
                "Genotypes must be a DataFrame with line IDs as its index, or come from "
                f"read_genotypes(path); got {type(frame).__name__}."
            )
        if (column := match_column(frame.columns, "line")) is not None:
            frame = frame.set_index(column)
        blocks = (encode(_dosages(frame.iloc[:, at])).T for at in marker_chunks(*frame.shape))
        self._adopt(Calls(blocks, len(frame)), frame.index, frame.columns, ploidy, map, alleles)

    @classmethod
    def from_calls(
        cls,
        calls: Calls,
        lines: Any,
        markers: Any,
        ploidy: int | None,
        map: Any = None,
        alleles: Any = None,
    ) -> Self:
        genotypes = cls.__new__(cls)
        genotypes._adopt(calls, lines, markers, ploidy, map, alleles)
        return genotypes

    def _adopt(
        self, calls: Calls, lines: Any, markers: Any, ploidy: int | None, map: Any, alleles: Any
    ) -> None:
        if 0 in calls.shape:
            raise DataError("The genotypes have no lines or no markers.")
        ploidy = ploidy if ploidy is None else whole_number("ploidy", ploidy, 1)
        self.lines = unique_labels(lines, "line IDs of the genotypes").rename("line")
        self.markers = unique_labels(markers, "marker names").rename("marker")
        self.map = None if map is None else checked_map(map, self.markers, complete=False)
        self.alleles = None if alleles is None else checked_alleles(alleles, self.markers)
        self.calls = calls
        self._scan()
        if self.missing_calls == calls.shape[0] * calls.shape[1]:
            raise DataError("Every call is missing.")
        self._recognise_codes(ploidy)
        if self.lines.equals(self.markers) and np.allclose(
            calls.take(lines=slice(1)).ravel(), calls.take(slice(1)).ravel()
        ):
            raise DataError(
                "These genotypes have the same IDs on rows and columns, so they look like a "
                "kinship. Give a kinship to GBLUP as a DataFrame (read_kinship, --kinship)."
            )
        strays = self.markers[self._maxima > max(ploidy or 0, _LARGEST_PLOIDY)]
        if 0 < len(strays) <= len(self.markers) / 4:
            raise DataError(
                f"Columns {preview(strays)} hold values up to {self.highest:g}, unlike the other "
                "markers. Remove them if they are not markers, or write missing calls as NA."
            )
        # −1/0/1 is centred on the heterozygote; other codings count alleles up from 0 or from 1.
        self.origin = float(np.floor(self.lowest))
        span = int(np.ceil(self.highest) - self.origin)
        if ploidy is not None and ploidy < span:
            raise DataError(f"The dosages span {span}, which is more than ploidy={ploidy} allows.")
        self.ploidy = ploidy or max(span, 1)
        if ploidy is not None and self.origin >= 0 and self.highest <= ploidy:
            self.origin = 0.0

    def _recognise_codes(self, ploidy: int | None) -> None:
        if self.highest == 9 > (ploidy or 0) and not self._count(_LARGEST_USUAL_DOSAGE, 9):
            self._take_for_missing(9)
        if ploidy is None and self.lowest == 0 and self.highest > 2:
            self._question_polyploidy()
        if self.lowest == -1 and self.highest >= 2 and not self._count(-1, 0):
            if self._count(1, np.inf) < self._count(-2, 0) / 10:
                raise DataError(
                    f"Dosages run from −1 to {self.highest:g}. If they are coded −1/0/1, correct "
                    f"markers {preview(self.markers[self._maxima > 1])}; else write NA for −1."
                )
            self._take_for_missing(-1)

    def _question_polyploidy(self) -> None:
        highest, above = self.highest, self.markers[self._maxima > 2]
        is_lone = highest % 1 == 0 and not self._count(2, highest)
        if is_lone and highest == 5:  # BLUPF90's code
            self._take_for_missing(5)
        elif len(above) <= min(2 + len(self.markers) / 100, len(self.markers) / 10):
            raise DataError(
                f"Columns {preview(above)} hold values up to {highest:g}, unlike the other "
                "markers. Remove them if they are not markers, write missing calls as NA, or give "
                "the ploidy (ploidy=, --ploidy)."
            )
        elif is_lone and (highest % 2 or self._count(0, 2)):
            raise DataError(
                f"The dosages are 0 to 2, and {highest:g}. If that is a missing call, write NA; "
                "if not, give the ploidy (ploidy=, --ploidy)."
            )

    def _count(self, above: float, below: float) -> int:
        return sum(int(np.count_nonzero((x > above) & (x < below))) for _, x in self.calls.chunks())

    def _take_for_missing(self, code: int) -> None:
        missing = np.array(MISSING if self.calls.dtype == np.int8 else np.nan, self.calls.dtype)
        self.calls = self.calls.mapped(lambda _, part: np.where(part == code, missing, part))
        self._scan()

    def _scan(self) -> None:
        (lines, markers), whole = self.calls.shape, self.calls.dtype == np.int8
        self.means, called, lowest, highest = np.empty((4, markers))
        absent = np.zeros(lines)
        for chunk, part in self.calls.chunks():
            missing = is_missing(part)
            absent += missing.sum(axis=1, dtype=np.int32)
            called[chunk] = lines - missing.sum(axis=0, dtype=np.int32)
            if whole:  # a missing call is the lowest byte, and one less than it is the highest
                sums = part.sum(axis=0, dtype=np.int32) - MISSING * (lines - called[chunk])
                lowest[chunk], highest[chunk] = (part - 1).min(axis=0) + 1.0, part.max(axis=0)
            else:
                sums = np.nansum(part, axis=0, dtype=float)
                lowest[chunk], highest[chunk] = np.fmin.reduce(part), np.fmax.reduce(part)
            self.means[chunk] = sums / np.maximum(called[chunk], 1)
        if (infinite := np.isinf(lowest) | np.isinf(highest)).any():
            raise DataError(f"Infinite dosages at markers {preview(self.markers[infinite])}.")
        lowest[called == 0], highest[called == 0] = np.inf, -np.inf
        self.call_rates, self.marker_call_rates = 1 - absent / markers, called / lines
        self.varies, self.missing_calls = highest > lowest, int(absent.sum())
        self.lowest, self.highest, self._maxima = lowest.min(), highest.max(), highest

    @property
    def frequencies(self) -> pd.Series:
        """Of each marker's counted allele."""
        shares = pd.Series((self.means - self.origin) / self.ploidy, self.markers)
        return shares.where(self.marker_call_rates > 0)

    @cached_property
    def heterozygosity(self) -> float:
        """The sum over markers of ploidy·p·(1 − p), by which VanRaden's kinship is divided."""
        frequencies = self.frequencies.to_numpy()[self.varies]
        return float(self.ploidy * np.sum(frequencies * (1 - frequencies)))

    def notes(self) -> list[str]:
        """Say what is done about missing calls and constant markers."""
        notes = []
        if self.missing_calls:
            notes.append(
                f"Missing calls imputed with their marker's mean: {self.missing_calls:,} "
                f"({1 - self.call_rates.mean():.2%})."
            )
        if not self.is_part and len(sparse := self.lines[self.call_rates < _POOR_CALL_RATE]):
            notes.append(
                f"Lines with under {_POOR_CALL_RATE:.0%} of their calls look more average, and "
                f"more certain, than they are: {preview(sparse)}."
            )
        if constant := int((~self.varies).sum()):
            notes.append(f"Constant markers left out: {constant:,} of {len(self.markers):,}.")
        return notes

    def filter(
        self, maf: float = 0.0, call_rate: float = 0.0, line_call_rate: float = 0.0
    ) -> "Genotypes":
        """Return the lines and markers that reach these thresholds, and say what went.

        Parameters
        ----------
        maf, call_rate
            A marker's minor allele frequency and share of calls, among the lines that stay.
        line_call_rate
            A line's share of calls.
        """
        given = {"maf": maf, "call_rate": call_rate, "line_call_rate": line_call_rate}
        for (name, value), most in zip(given.items(), (0.5, 1, 1), strict=True):
            if not (isinstance(value, Real) and 0 <= value <= most):
                raise DataError(f"{name} must be a share from 0 to {most}; got {value!r}.")
        poor = self.call_rates < line_call_rate - 1e-12
        kept = self.subset(lines=np.flatnonzero(~poor)) if 0 < poor.sum() < len(poor) else self
        sparse, shares = kept.marker_call_rates < call_rate - 1e-12, kept.frequencies.fillna(0)
        rare = (np.minimum(shares, 1 - shares).to_numpy() < maf - 1e-12) & ~sparse
        reasons = {
            ("line", f"call rate under {line_call_rate:g}"): self.lines[poor],
            ("marker", f"call rate under {call_rate:g}"): self.markers[sparse],
            ("marker", f"MAF under {maf:g}"): self.markers[rare],
        }
        counts = [f"{len(x):,} {kind}s with {why}" for (kind, why), x in reasons.items() if len(x)]
        if poor.all() or (sparse | rare).all():
            raise DataError(f"The filters would leave nothing: there are {', '.join(counts)}.")
        kept = kept.subset(np.flatnonzero(~(sparse | rare)))
        rows = [(kind, name, why) for (kind, why), names in reasons.items() for name in names]
        kept.removed = pd.DataFrame(rows, columns=["kind", "name", "reason"])
        if counts:
            left = f"{len(kept.lines):,} lines × {len(kept.markers):,} markers"
            tell(f"Filtered out {', '.join(counts)}, which leaves {left}.")
        return kept

    def chunks(self, rows: Any = slice(None)) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield (place, calls, means) for the markers that vary, a few at a time.

        `place` counts among those markers, and `calls` has the given rows.
        """
        columns = np.flatnonzero(self.varies)
        for chunk in marker_chunks(len(self.lines), len(columns)):
            yield chunk, self.calls.take(columns[chunk], rows), self.means[columns[chunk]]

    def centred_chunks(
        self, rows: Any = slice(None), code: Any = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield (place, dosages less their marker's mean), in which a missing call is 0.

        `code` takes the calls and the means, and returns another coding of them.
        """
        for place, calls, means in self.chunks(rows):
            yield place, (code or centre)(calls, means)

    def centred(self) -> np.ndarray:
        """Return all of `centred_chunks` as one float matrix."""
        needed = 16 * len(self.lines) * int(self.varies.sum())
        require_memory(needed, "A float copy of the genotypes", "Use fewer lines or markers.")
        return np.hstack([part for _, part in self.centred_chunks()])

    def usable(self) -> "Genotypes":
        """Return these genotypes without the lines that have no calls at all."""
        if not self.varies.any():
            raise DataError("No marker varies among the genotyped lines.")
        return (
            self
            if self.is_part or self.call_rates.all()
            else self.subset(lines=np.flatnonzero(self.call_rates))
        )

    def subset(self, markers: Any = None, lines: Any = None) -> "Genotypes":
        """Return these genotypes at the markers and lines in some places."""
        markers = np.arange(len(self.markers)) if markers is None else markers
        lines = np.arange(len(self.lines)) if lines is None else lines
        return self._with(
            self.calls.subset(markers, lines), self.lines[lines], self.markers[markers]
        )

    def places(self, markers: Any) -> np.ndarray:
        names = pd.Index(as_labels(markers), dtype=object)
        if len(absent := names.difference(self.markers, sort=False)):
            raise DataError(
                f"The genotypes lack {preview(absent)}.{near_matches(absent, self.markers)}"
            )
        return self.markers.get_indexer(names)

    def part(self, markers: np.ndarray) -> "Genotypes":
        part = self.subset(markers)
        part.is_part = True
        return part

    def with_unknown_lines(self, lines: pd.Index) -> "Genotypes":
        """Return these genotypes with more lines, all of whose calls are missing."""

        def longer(_: slice, part: np.ndarray) -> np.ndarray:
            return join([part, np.full((len(lines), part.shape[1]), MISSING, np.int8)], axis=0)

        return self._with(
            self.calls.mapped(longer, len(lines)), self.lines.append(lines), self.markers
        )

    def _with(self, calls: Calls, lines: pd.Index, markers: pd.Index) -> "Genotypes":
        other = self.from_calls(calls, lines, markers, self.ploidy)
        other.origin, other.is_part = self.origin, self.is_part
        other.map, other.alleles = (
            x if x is None else x.loc[markers] for x in (self.map, self.alleles)
        )
        return other

    def to_frame(self) -> pd.DataFrame:
        """Return lines × markers, with NaN for missing calls."""
        return pd.DataFrame(as_floats(self.calls.take()), self.lines, self.markers)

    def __repr__(self) -> str:
        size = f"{len(self.lines):,} lines × {len(self.markers):,} markers, ploidy {self.ploidy}"
        return " ".join([f"Genotypes({size})", *self.notes()])


def centre(calls: np.ndarray, means: np.ndarray) -> np.ndarray:
    centred = calls - means
    if calls.dtype == np.int8:
        centred *= calls != MISSING
    else:
        centred[np.isnan(calls)] = 0
    return centred


def _dosages(frame: pd.DataFrame) -> np.ndarray:
    try:
        return frame.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        text = frame.notna() & frame.apply(pd.to_numeric, errors="coerce").isna()
        row, column = np.argwhere(text.to_numpy())[0]
        raise DataError(
            f"Marker {frame.columns[column]!r} of line {as_labels(frame.index)[row]!r} is "
            f"{frame.iloc[row, column]!r}, not a number. Give allele dosages, such as 0/1/2, with "
            "the line IDs as the index."
        ) from None


def as_genotypes(genotypes: Genotypes | pd.DataFrame) -> Genotypes:
    return genotypes if isinstance(genotypes, Genotypes) else Genotypes(genotypes)
