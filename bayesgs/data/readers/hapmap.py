"""Calls written as letters, as in HapMap. Dosages count the second of a marker's alleles."""

import re
from collections import Counter
from functools import cache

import numpy as np

from bayesgs.data.calls import MISSING
from bayesgs.data.readers.tables import MISSING_NUMBER
from bayesgs.errors import DataError

_PAIRS = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
_CALL = re.compile(r"[ACGTBID+-]+")
_UNCALLED = re.compile(r"[ACGT]?[NXZ.?]+[ACGT]?|00|FAIL(ED)?|NO ?CALL|UNCALLABLE")


@cache
def _letters(cell: str, has_gap: bool) -> str | None:
    """Return a call's alleles, "" if it is missing, or None if it is no call."""
    text = re.sub(r"[/|:]", "", cell.strip().upper())
    if "-" in text and _CALL.fullmatch(text):
        return text if has_gap else ""
    if cell.strip().lower() in MISSING_NUMBER or _UNCALLED.fullmatch(text):
        return ""
    text = 2 * text if len(text) == 1 and text not in _PAIRS else _PAIRS.get(text, text)
    return text if _CALL.fullmatch(text) else None


def read_letters(
    number: int, cells: list[str], declared: list[str]
) -> list[tuple[np.ndarray, str, str, int]]:
    """Return (calls, counted, other, ploidy) for each allele of one site but its first."""
    distinct = set(cells)
    has_gap = "-" in declared or any("+" in cell for cell in distinct)
    calls = {cell: _letters(cell, has_gap) for cell in distinct}
    if strays := sorted(cell for cell, letters in calls.items() if letters is None):
        raise DataError(
            f"Line {number} has {strays[0][:40]!r}, which is no call. Write A, AC or A/C, and N "
            "for a missing one."
        )
    called = {cell: letters for cell, letters in calls.items() if letters}
    lengths = Counter(map(len, called.values()))
    if len(lengths) > 1:
        raise DataError(f"Line {number} mixes calls of {' and '.join(map(str, lengths))} alleles.")
    seen = set("".join(called.values()))
    # Files often declare alleles of the other strand, or none, and then the calls decide.
    declared = [x for x in declared if x in seen or (len(seen) < 2 and seen <= set(declared))]
    first, *others = [*dict.fromkeys([*declared, *sorted(seen)])] or [""]
    markers = []
    for allele in others or [""]:
        codes = dict.fromkeys(calls, MISSING & 0xFF)
        codes |= {cell: x.count(allele) if allele else 0 for cell, x in called.items()}
        row = np.frombuffer(bytes(map(codes.__getitem__, cells)), np.int8)
        markers.append((row, allele, first, max(lengths, default=0)))
    return markers
