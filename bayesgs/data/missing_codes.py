"""Numbers that stand for "missing" in a column of records."""

from collections.abc import Iterator, Sequence

import numpy as np

CODES = (-9, -99, -999, -9999, 999, 9999)
DOUBTFUL = (9, 99, -1)
"""These are often real, as the top of a scale of scores is."""

_GAP, _DOUBTFUL_GAP = 2.0, 0.75  # in ranges of the other values


def far_codes(numbers: np.ndarray, codes: Sequence[int]) -> Iterator[tuple[float, str]]:
    """Yield the codes that lie far from the other numbers, or alone are negative, and say why."""
    coded = np.isin(numbers, codes)
    others = np.unique(numbers[~coded & np.isfinite(numbers)])
    if len(others) < 2:
        return
    low, high = others[[0, -1]]
    for code in np.unique(numbers[coded]):
        gap = _DOUBTFUL_GAP if code in DOUBTFUL else _GAP
        if max(low - code, code - high) > gap * (high - low) or code < -1 < 0 <= low:
            yield code, f"the others run from {low:g} to {high:g}"
