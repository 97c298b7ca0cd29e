"""Put new genotypes on the footing of those that a model was fitted to."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.calls import as_floats, is_missing, marker_chunks
from bayesgs.data.genotypes import Genotypes, as_genotypes, centre
from bayesgs.data.labels import near_matches
from bayesgs.errors import DataError, preview, tell

_COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}
_SHOWS_CODING = 200  # calls, among which every code should occur
_SHOWS_FREQUENCIES = 10  # lines
_RARE, _COMMON = 0.2, 0.7
_ODD_SHARE, _FLIPPED_SHARE = 0.1, 0.35
_MOST_DISCORDANT = 0.1
_NOTABLY_UNKNOWN = 0.25
_USUAL_SDS = 3  # of the training lines' call rates


class Matched:
    """New lines at the training markers, in the training coding.

    Attributes
    ----------
    place, sign
        For each training marker, its place among the new ones, and 1, −1 if its alleles are
        flipped, or 0 if the new genotypes lack it.
    """

    def __init__(self, new: Genotypes, training: Genotypes, min_overlap: float) -> None:
        self.new, self.training = new, training
        self.place = new.markers.get_indexer(training.markers)
        self.sign = 1.0 * (self.place >= 0)
        named = self.sign.copy()
        if new.alleles is not None and training.alleles is not None:
            self.sign *= _orientations(
                training.alleles.to_numpy(), new.alleles.to_numpy()[self.place], named
            )
        self._require_overlap(named, min_overlap)
        self._offset = self._coding_offset()
        if (flipped := int(np.sum(self.sign < 0))) > 0:
            tell(f"Flipped alleles were corrected at {flipped:,} markers.")
        self._check_frequencies()
        self._check_shared_lines()
        self._unknown = self._unknown_shares()
        if len(sparse := new.lines[self._unknown > _NOTABLY_UNKNOWN]):
            tell(
                f"Lines {preview(sparse)} have far fewer calls than the fit's, which draws them "
                "towards the mean. Their additive values' SDs allow for it."
            )

    def _require_overlap(self, named: np.ndarray, least: float) -> None:
        new, training = self.new, self.training
        present = ((self.sign != 0) & (new.marker_call_rates[self.place] > 0))[training.varies]
        counted = f"{present.sum():,} of the fit's {len(present):,} markers"
        if other := int(np.sum((named != 0) & (self.sign == 0))):
            counted += f" ({other:,} more have other alleles, or an unclear strand)"
        if present.mean() < least:
            absent = training.markers[(named == 0) & training.varies]
            hint = near_matches(absent, new.markers.difference(training.markers, sort=False))
            if new.lines.isin(training.markers).mean() > 0.5:
                hint = " The new table has markers in rows (markers_in='rows', --markers-in rows)."
            raise DataError(
                f"The new genotypes have calls at only {counted}, under {least:.0%}."
                + (
                    f" They lack {preview(absent)}, and have {preview(new.markers)}."
                    * bool(len(absent))
                )
                + f"{hint} Fit again on the markers that both have, or lower min_overlap "
                "(--min-overlap)."
            )
        if not present.all():
            tell(f"The new genotypes have calls at {counted}. The others count as missing calls.")

    def _coding_offset(self) -> float:
        """Return what turns a new dosage into a training one, such as 1 from −1/0/1 to 0/1/2."""
        new, training = self.new, self.training
        fits = training.origin <= new.lowest and new.highest <= training.origin + training.ploidy
        if new.ploidy == training.ploidy and not fits:
            return training.origin - new.origin
        few = len(new.lines) * len(new.markers) - new.missing_calls < _SHOWS_CODING
        if not fits or not (few or new.ploidy == training.ploidy):
            raise DataError(
                f"The new dosages run from {new.lowest:g} to {new.highest:g} at ploidy "
                f"{new.ploidy}, but the fit's from {training.lowest:g} to {training.highest:g} at "
                f"ploidy {training.ploidy}. Code them alike, and if they are, give ploidy=."
            )
        return 0.0

    def _recoded(self, dosages: np.ndarray, markers: np.ndarray) -> np.ndarray:
        training, sign = self.training, self.sign[markers].astype(np.float32)
        middle = training.origin + training.ploidy / 2
        return middle + (dosages + (self._offset - middle)) * np.where(
            sign, sign, np.float32("nan")
        )

    def _check_frequencies(self) -> None:
        new, training = self.new, self.training
        means = np.where(new.marker_call_rates > 0, new.means, np.nan)[self.place]
        after = (self._recoded(means, np.arange(len(means))) - training.origin) / training.ploidy
        before = training.frequencies.to_numpy()
        rare = (np.minimum(before, 1 - before) < _RARE) & training.varies & np.isfinite(after)
        turned = (np.where(before < 0.5, after, 1 - after) > _COMMON)[rare]
        if len(turned) < _SHOWS_FREQUENCIES or turned.mean() < _ODD_SHARE:
            return
        if len(new.lines) < _SHOWS_FREQUENCIES:  # a few lines may well be from a small subgroup
            chance = 2 / np.sqrt(len(turned))
            if turned.mean() < self._most_turned(np.flatnonzero(rare)) + chance:
                return
        message = (
            f"{turned.mean():.0%} of the alleles that are rare in the fit are common in the new "
            f"lines, as at {preview(training.markers[rare][turned])}. The two may count different "
            "alleles: code them alike, or let both name their alleles, as VCF and bed files do."
        )
        if turned.mean() > _FLIPPED_SHARE and (new.alleles is None or training.alleles is None):
            raise DataError(message)
        tell(message)

    def _most_turned(self, markers: np.ndarray) -> float:
        """Return the most that any training line has of these markers' rare homozygotes."""
        training, counts = self.training, np.zeros(len(self.training.lines))
        for chunk in marker_chunks(len(counts), len(markers)):
            centred = centre(training.calls.take(markers[chunk]), training.means[markers[chunk]])
            counts += np.sum(np.abs(centred) > training.ploidy * (_COMMON - _RARE), axis=1)
        return counts.max() / len(markers)

    def _check_shared_lines(self) -> None:
        """A line that the fit knows keeps its fitted value, so it had better be the same line."""
        training = self.training
        old = training.lines.get_indexer(self.new.lines)
        rows = np.flatnonzero(old >= 0)
        differing, compared = np.zeros((2, len(rows)))
        for chunk in marker_chunks(len(self.new.lines), len(training.markers) * bool(len(rows))):
            markers = np.arange(chunk.start, chunk.stop)
            gaps = np.abs(
                self.dosages(markers, rows) - as_floats(training.calls.take(chunk, old[rows]))
            )
            differing += np.sum(gaps > 0.5, axis=1)
            compared += np.isfinite(gaps).sum(axis=1)
        if len(others := self.new.lines[rows[differing > _MOST_DISCORDANT * compared + 1]]):
            raise DataError(
                f"The fit has lines called {preview(others)}, but over {_MOST_DISCORDANT:.0%} of "
                "their calls differ in the new genotypes. If they are other lines, rename them; "
                "if not, the two count different alleles."
            )

    def _unknown_shares(self) -> np.ndarray:
        """Return the share of calls that each new line lacks, beyond what training lines do."""
        new, training = self.new, self.training
        markers = self.place[(self.sign != 0) & training.varies]
        called = np.full(len(new.lines), len(markers))
        for chunk in marker_chunks(len(new.lines), len(markers) * bool(new.missing_calls)):
            called -= is_missing(new.calls.take(markers[chunk])).sum(axis=1)
        usual = training.marker_call_rates[training.varies].mean()
        lacking = usual - called / training.varies.sum()
        absent = np.minimum(lacking, 1 - len(markers) / training.varies.sum()).clip(0)
        is_chance = lacking < absent + _USUAL_SDS * training.call_rates.std() + 1e-9
        return np.where(is_chance, absent, lacking)

    @cached_property
    def _mean_squares(self) -> float:
        """Of a training line with all its calls."""
        training = self.training
        squares = sum(np.vdot(part, part) for _, part in training.centred_chunks())
        return squares / len(training.lines) / training.marker_call_rates[training.varies].mean()

    def dosages(self, markers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        calls = self.new.calls.take(np.maximum(self.place[markers], 0), rows)
        return self._recoded(as_floats(calls), markers)

    def centred_chunks(
        self, rows: np.ndarray, code: Any = centre
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """As the training genotypes' `centred_chunks`, in step with them and by their means."""
        training, markers = self.training, np.flatnonzero(self.training.varies)
        for chunk in marker_chunks(len(training.lines), len(markers)):
            yield chunk, code(self.dosages(markers[chunk], rows), training.means[markers[chunk]])

    def novelty(self, rows: np.ndarray) -> np.ndarray:
        """Return each line's sum of squares, and count, at the markers that the fit cannot see.

        Those are the ones that were constant in training, and the calls that it lacks.
        """
        training, total = self.training, np.zeros((2, len(rows)))
        if self._unknown[rows].any():
            total += np.outer([self._mean_squares, training.varies.sum()], self._unknown[rows])
        markers = np.flatnonzero(~training.varies & (training.marker_call_rates > 0))
        for chunk in marker_chunks(len(self.new.lines), len(markers)):
            centred = centre(self.dosages(markers[chunk], rows), training.means[markers[chunk]])
            total += np.sum(centred**2, axis=1), np.count_nonzero(centred, axis=1)
        return total


def _orientations(old: np.ndarray, new: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Compare rows of (counted, other), in which "" is an allele that is not known."""
    keys, which = np.unique(np.column_stack([old, new]).astype(str), axis=0, return_inverse=True)
    direct = np.array([_orientation(*key) for key in keys])
    turned = np.array(
        [_orientation(*key[:2], *(_COMPLEMENT.get(x, x) for x in key[2:])) for key in keys]
    )
    whole = (keys != "").all(axis=1)
    by_strand = (whole & (direct == 0) & (turned != 0))[which.ravel()] & (named != 0)
    sign = np.where(by_strand, turned[which.ravel()], direct[which.ravel()])
    if by_strand.any():  # then an A/T or C/G marker may be on either strand, and none can tell
        sign[(whole & (direct * turned != 0))[which.ravel()]] = 0
    return sign


def _orientation(counted: str, other: str, new_counted: str, new_other: str) -> int:
    if len({counted, other, new_counted, new_other} - {""}) > 2:
        return 0
    if (counted and counted == new_counted) or (other and other == new_other):
        return 1
    if (counted and counted == new_other) or (other and other == new_counted):
        return -1
    # No allele is named on both sides, so two that are named in the same place differ.
    return -1 if (counted and new_counted) or (other and new_other) else 1


def as_new_genotypes(given: Genotypes | pd.DataFrame) -> Genotypes:
    genotypes = as_genotypes(given)
    if not genotypes.call_rates.all():
        raise DataError(
            f"Lines {preview(genotypes.lines[genotypes.call_rates == 0])} have no calls. Remove "
            "them, as with genotypes.filter(line_call_rate=0.5)."
        )
    return genotypes
