"""Match records to genotypes by ID, and account for those that find none."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgs.data.labels import levels_of, near_matches
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.term import Coverage
from bayesgs.models.trial import Trial

CHOICES = ("drop", "error", "independent")


def join(
    trial: Trial, coverages: Sequence[Coverage], choice: str
) -> tuple[np.ndarray, list[str], list[str]]:
    """Return a mark on the rows to keep, the IDs that lack genotypes, and notes for the user."""
    if choice not in CHOICES:
        raise ModelError(f"ungenotyped must be one of {preview(CHOICES)}, not {choice!r}.")
    kept = np.full(len(trial.rows), True)
    phenotyped: dict[str, None] = {}
    unphenotyped: dict[str, None] = {}
    hints: dict[str, str] = {}
    for on, ids, markers in coverages:
        column = trial.column(on or str(trial.line))
        recorded = levels_of(trial.records[column].to_numpy())
        absent = recorded.difference(ids, sort=False)
        if 2 * absent.isin(markers).sum() > len(recorded):
            raise DataError(
                f"The IDs in column {column!r} are the genotypes' marker names, so that table has "
                "markers in rows. Read it with markers_in='rows' (--markers-in rows), or use .T."
            )
        hint = near_matches(absent, ids.difference(recorded, sort=False)) if len(absent) else ""
        _check(column, recorded, absent, ids, choice, hint)
        hints["Phenotyped lines"] = hint or hints.get("Phenotyped lines", "")
        phenotyped |= dict.fromkeys(absent)
        listed = levels_of(trial.rows[column].to_numpy())
        unphenotyped |= dict.fromkeys(listed.difference(ids.append(recorded), sort=False))
        kept &= trial.rows[column].isin(ids).to_numpy()

    fate = "kept as unrelated" if choice == "independent" else "left out"
    notes = [
        f"{kind} without genotypes, {fate}: {len(lines):,} ({preview(lines, 10)})."
        + hints.get(kind, "")
        for kind, lines in (("Phenotyped lines", phenotyped), ("Unphenotyped lines", unphenotyped))
        if lines
    ]
    return kept | (choice == "independent"), [*phenotyped, *unphenotyped], notes


def _check(
    column: str, recorded: pd.Index, absent: pd.Index, ids: pd.Index, choice: str, hint: str
) -> None:
    both_sides = (
        f"Column {column!r} has {preview(absent)}; the genotypes have "
        f"{preview(ids.difference(recorded, sort=False)) or 'no others'}.{hint} IDs are "
        "matched as text, so check their spelling, case and leading zeros"
    )
    if len(absent) == len(recorded):
        raise DataError(f"The phenotypes and genotypes have no IDs in common. {both_sides}.")
    if (
        list(absent) == [str(len(ids))]
        and "0" not in recorded
        and list(ids) == [*map(str, range(len(ids)))]
    ):
        raise DataError(
            f"The genotypes' IDs are the row numbers 0 to {len(ids) - 1}, but column {column!r} "
            "counts from 1. Set the genotypes' index to the line IDs."
        )
    counted = f"{len(absent):,} of {len(recorded):,} phenotyped lines have no genotypes."
    if choice == "error" and len(absent):
        raise DataError(f"{counted} {both_sides}, or set ungenotyped to 'drop' or 'independent'.")
    if choice == "drop" and 2 * len(absent) > len(recorded):
        raise DataError(
            f"{counted} {both_sides}. If they really are ungenotyped, remove their records, or "
            "set ungenotyped to 'independent'."
        )
