"""Accuracy, bias and error of predictions within groups, and the uncertainty of their means."""

from typing import Any, NamedTuple

import numpy as np

FEWEST_LINES = 3
_FLAT = 1e-3  # of the records' SD: predictions that vary less have no slope to speak of


class Scores(NamedTuple):
    """Each group's metrics, and each record's influence on its group's correlation."""

    records: np.ndarray
    pearson: np.ndarray
    slope: np.ndarray
    rmse: np.ndarray
    maape: np.ndarray
    influence: np.ndarray


def score(
    observed: np.ndarray, predicted: np.ndarray, group: np.ndarray, line: np.ndarray
) -> Scores:
    """Score numbered groups, leaving out records that lack a prediction."""
    used = np.isfinite(observed) & np.isfinite(predicted)
    count = np.bincount(group, used)
    pairs = np.unique(group[used] * (line.max() + 1) + line[used])
    lines = np.bincount(pairs // (line.max() + 1), minlength=len(count))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, np.where(used, values, 0)) / count

    with np.errstate(all="ignore"):
        x, y = predicted - mean(predicted)[group], observed - mean(observed)[group]
        x_sd, y_sd = np.sqrt(mean(x * x)), np.sqrt(mean(y * y))
        # What only rounding makes vary is constant, and has no correlation.
        varies = (x_sd > 1e-12 * np.abs(mean(predicted))) & (y_sd > 1e-12 * np.abs(mean(observed)))
        x_sd = np.where(varies & (lines >= FEWEST_LINES), x_sd, np.nan)
        x, y = x / x_sd[group], y / y_sd[group]
        pearson, error = np.where(np.isnan(x_sd), np.nan, mean(x * y)), np.abs(observed - predicted)
        influence = (x * y - pearson[group] * (x * x + y * y) / 2) / count[group]
        rmse, maape = np.sqrt(mean(error**2)), mean(np.arctan2(error, np.abs(observed)))
    influence = np.where(used & np.isfinite(influence), influence, 0)
    slope = np.where(x_sd > _FLAT * y_sd, pearson * y_sd / x_sd, np.nan)
    return Scores(count, pearson, slope, rmse, maape, influence)


def concordance(observed: Any, predicted: Any) -> float:
    """Return the share of pairs of unequal class that are predicted in order: for two, the AUC."""
    observed, predicted = (np.asarray(x)[np.isfinite(predicted)] for x in (observed, predicted))
    right = pairs = 0.0
    for value in np.unique(observed)[1:]:
        below, own = np.sort(predicted[observed < value]), predicted[observed == value]
        right += sum(np.searchsorted(below, own, side).sum() for side in ("left", "right")) / 2  # type: ignore[call-overload]
        pairs += len(below) * len(own)
    return right / pairs if pairs else np.nan


def mean_and_error(
    by_fold: np.ndarray, influence: np.ndarray, line: np.ndarray, hidden_share: float
) -> tuple[float, float]:
    """Return the mean over folds, and the larger of two standard errors.

    Repeats reuse the same lines, so their spread says little. One error treats the lines as the
    sample, and sums each one's influence over all its folds. The other is Nadeau and Bengio's
    (2003), which also sees how results vary with the training set.
    """
    by_fold = by_fold[np.isfinite(by_fold)]
    if not len(by_fold):
        return np.nan, np.nan
    variance = np.sum(np.bincount(line, influence) ** 2) / len(by_fold) ** 2
    if len(by_fold) > 1 and hidden_share < 1:
        overlap = hidden_share / (1 - hidden_share)
        variance = max(variance, by_fold.var(ddof=1) * (1 / len(by_fold) + overlap))
    return float(by_fold.mean()), float(np.sqrt(variance))
