"""Running sums over all draws, for summaries that must not depend on which draws were stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgs.samplers.compiled import Array, kernel


class Summary(NamedTuple):
    """Each element's mean and variance, and by chain the share of draws in which it is not 0."""

    mean: Array
    variance: Array
    nonzero: Array


class Moments:
    """One chain's sums for a vector."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.sums = np.zeros((3, size))

    def add(self, draws: Array) -> None:
        self.count += len(draws)
        _add(np.ascontiguousarray(draws, np.float32).reshape(len(draws), -1), *self.sums)


def pool(chains: Sequence[Moments]) -> Summary:
    count = sum(chain.count for chain in chains)
    mean, square, _ = np.sum([chain.sums for chain in chains], axis=0) / count
    variance = np.maximum(square - mean**2, 0) * count / max(count - 1, 1)
    return Summary(mean, variance, np.array([chain.sums[2] / chain.count for chain in chains]))


@kernel
def _add(draws: Array, sums: Array, squares: Array, nonzero: Array) -> None:
    for i in range(draws.shape[0]):
        for j in range(draws.shape[1]):
            value = np.float64(draws[i, j])
            sums[j] += value
            squares[j] += value * value
            nonzero[j] += value != 0


class CrossMoments:
    """One chain's sums for a vector's covariance matrix."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.origin: Array | None = (
            None  # near the mean, so that float32 products keep their digits
        )
        self.sum, self.products = np.zeros(size), np.zeros((size, size), np.float32)

    def add(self, draws: Array) -> None:
        if self.origin is None:
            self.origin = draws.mean(axis=0)
        deviations = draws - self.origin
        self.count += len(draws)
        self.sum += deviations.sum(axis=0)
        self.products += deviations.T @ deviations

    def mean(self) -> Array:
        assert self.origin is not None
        return self.origin + self.sum / self.count

    def scatter(self, centre: Array) -> Array:
        """Return Σ (x − centre)(x − centre)ᵀ."""
        own, offset = self.sum / self.count, self.mean() - centre
        return self.products + self.count * (np.outer(offset, offset) - np.outer(own, own))


def pool_covariance(chains: Sequence[CrossMoments]) -> tuple[Array, Array]:
    count = sum(chain.count for chain in chains)
    mean = np.sum([chain.mean() * chain.count for chain in chains], axis=0) / count
    scatter = np.zeros((len(mean), len(mean)))
    for chain in chains:
        scatter += chain.scatter(mean)
    return mean, scatter / max(count - 1, 1)
