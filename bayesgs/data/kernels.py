"""Kinds of relationship: a coding of the markers, then a function of its products."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesgs.data.calls import is_missing
from bayesgs.data.genotypes import Genotypes, centre
from bayesgs.errors import DataError

Transform = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes products between two sets of lines, and each set's own, shaped to broadcast."""


class Coding(NamedTuple):
    """`code` turns calls and their means into columns, whose products `divisor` scales."""

    code: Callable[[np.ndarray, np.ndarray], np.ndarray]
    divisor: float


def additive(genotypes: Genotypes) -> Coding:
    return Coding(centre, genotypes.heterozygosity)


def dominance(genotypes: Genotypes) -> Coding:
    """Digenic deviations (Vitezica et al. 2013; Endelman et al. 2018), which any ploidy has."""
    origin, ploidy = genotypes.origin, genotypes.ploidy
    if not any(((x > origin) & (x < origin + ploidy)).any() for _, x in genotypes.calls.chunks()):
        raise DataError("Dominance needs heterozygous calls, and these genotypes have none.")
    p = genotypes.frequencies.to_numpy()[genotypes.varies]
    divisor = 2 * ploidy * (ploidy - 1) * np.sum((p * (1 - p)) ** 2)
    return Coding(partial(_deviations, origin, ploidy), float(divisor))


def _deviations(origin: float, ploidy: int, calls: np.ndarray, means: np.ndarray) -> np.ndarray:
    x, p = calls - np.float64(origin), (means - origin) / ploidy
    deviations = x * (1 + 2 * (ploidy - 1) * p - x) - ploidy * (ploidy - 1) * p**2
    return np.where(is_missing(calls), 0, deviations)


def unchanged(products: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return products


def epistatic(products: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return products**2


def gaussian(matrix: np.ndarray, bandwidth: float) -> Transform:
    """Return exp(−bandwidth·d²/m), where m is the mean of d² between this kinship's lines."""
    mean = 2 * (matrix.trace() - matrix.sum() / len(matrix)) / (len(matrix) - 1)
    return partial(_decay, bandwidth / mean)


def _decay(rate: float, products: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-rate * np.maximum(first + second - 2 * products, 0))


def transformed(matrix: np.ndarray, transform: Transform) -> np.ndarray:
    return transform(matrix, matrix.diagonal()[:, None], matrix.diagonal())
