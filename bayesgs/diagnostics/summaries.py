"""Posterior summaries."""

from numbers import Real

import numpy as np
from scipy.special import ndtri

from bayesgs.errors import ModelError

_VALUES_PER_CHUNK = 2**22


def _check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ModelError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def normal_reach(level: float) -> float:
    """Return half the width of a normal interval, in SDs."""
    _check_level(level)
    return float(ndtri((1 + level) / 2))


def bounds(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Return the equal-tailed interval of each column of draws × variables."""
    _check_level(level)
    lower, upper = np.empty((2, draws.shape[1]))
    for chunk in column_chunks(*draws.shape):
        # Sorting is vectorised, and several times faster than the selection in np.quantile.
        ordered = np.sort(np.ascontiguousarray(draws[:, chunk].T), axis=1)
        for bound, share in ((lower, (1 - level) / 2), (upper, (1 + level) / 2)):
            place, fraction = divmod(share * (len(draws) - 1), 1)
            below, above = ordered[:, int(place)], ordered[:, min(int(place) + 1, len(draws) - 1)]
            bound[chunk] = below + fraction * (above.astype(float) - below)
    return {"lower": lower, "upper": upper}


def describe(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Return the mean, SD and interval of each column of draws × variables."""
    sd = draws.std(axis=0, ddof=min(1, len(draws) - 1), dtype=float)
    return {"mean": draws.mean(axis=0, dtype=float), "sd": sd, **bounds(draws, level)}


def column_chunks(rows: int, columns: int) -> list[slice]:
    """Split columns so that work on one part needs little memory."""
    width = max(1, _VALUES_PER_CHUNK // rows)
    return [slice(first, first + width) for first in range(0, columns, width)]
