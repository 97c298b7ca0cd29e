"""A covariance K between the levels of a term, held as a factor: K = factor·factorᵀ."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kernels import additive
from bayesgs.data.kinship import products
from bayesgs.errors import DataError
from bayesgs.memory import require_memory
from bayesgs.models.placement import Shares
from bayesgs.samplers.moments import pool_covariance
from bayesgs.samplers.roots import clipped_root, pivoted_root

_NEGATIVE_ALLOWED = 0.01  # of the mean diagonal, on top of what rounding explains
_NEGATIVE_UNREMARKED = 1e-4


class Relationship:
    """Only the first `reached` columns of the factor touch the levels that have records.

    A *rotation* turns those columns into components that the data inform independently.
    """

    genotypes: Any = None
    pivots: Any = None

    def __init__(self, factor: np.ndarray, reached: int) -> None:
        self.factor, self.reached = factor, reached

    def products(self, loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return diag K and K·loading."""
        factor = self.factor
        return np.einsum("ij,ij->i", factor, factor), factor @ (loading @ factor)

    def sizes(self, shares: Shares) -> tuple[float, float]:
        """Return mean(diag K), and the variance that K implies, among the rows of `shares`."""
        diagonal, towards_mean = self.products(shares.first)
        mean_diagonal = float(shares.second @ diagonal)
        return mean_diagonal, mean_diagonal - float(shares.first @ towards_mean)

    def rotated(self, matrix: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Turn a matrix whose columns go with the factor's into one for the components."""
        return np.hstack([matrix[:, : self.reached] @ rotation, matrix[:, self.reached :]])


class MarkerRelationship(Relationship):
    """K = XXᵀ/h, VanRaden's kinship, which is the same model as independent normal marker effects.

    X/√h = root·M for a matrix M with orthonormal rows. So the components fix Mβ, and what M does
    not reach of β, when there are more markers than lines, keeps its prior.
    """

    def __init__(self, genotypes: Genotypes, recorded: np.ndarray) -> None:
        self.genotypes, self.pivots = genotypes, None
        if genotypes.varies.sum() <= len(recorded):
            factor = genotypes.centred() / np.sqrt(genotypes.heterozygosity)
            super().__init__(factor, factor.shape[1])
            return
        root = pivoted_root(products(genotypes, additive(genotypes)), recorded)
        assert root is not None, "a cross-product is positive semi-definite"
        self.pivots = root.pivots
        super().__init__(root.factor, root.reached)

    def loadings(self, rotation: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield (place, rows of Mᵀ), a few markers at a time."""
        if self.pivots is None:
            yield slice(None), rotation
            return
        triangle = self.factor[self.pivots] * np.sqrt(self.genotypes.heterozygosity)
        for place, centred in self.genotypes.centred_chunks(self.pivots):
            solved = linalg.solve_triangular(triangle, centred, lower=True)
            yield place, self.rotated(solved.T, rotation)

    def marker_effects(
        self, rotation: np.ndarray, tallies: Sequence[Any], prior_variance: float, spread: float
    ) -> pd.DataFrame:
        """Summarise the effects, from sums of the components a in the values root·a/√spread."""
        mean, covariance = pool_covariance(tallies)
        excess = covariance - prior_variance * np.eye(len(mean))
        means, variances = [], []
        for _, loadings in self.loadings(rotation):
            means.append(loadings @ mean)
            variances.append(prior_variance + np.einsum("ij,ij->i", loadings @ excess, loadings))
        marker_spread = spread * self.genotypes.heterozygosity
        return marker_table(
            self.genotypes,
            mean=np.concatenate(means) / np.sqrt(marker_spread),
            sd=np.sqrt(np.maximum(np.concatenate(variances), 0) / marker_spread),
        )


def relationship_of(
    source: Genotypes | pd.DataFrame, recorded: np.ndarray, name: str, note: Callable[[str], None]
) -> Relationship:
    lines, width = source.calls.shape if isinstance(source, Genotypes) else source.shape
    width = width if width <= len(recorded) else lines
    mend = "Use fewer lines, or a term that needs no kinship, such as BayesC."
    require_memory(24 * lines * width + 48 * width**2, f"Decomposing {name!r}", mend)
    if isinstance(source, Genotypes):
        return MarkerRelationship(source, recorded)
    return Relationship(*checked_root(source.to_numpy(), recorded, name, note))


def same_source(one: Genotypes | pd.DataFrame | None, other: Any) -> bool:
    if isinstance(one, Genotypes) and isinstance(other, Genotypes) and one is not other:
        labelled = one.lines.equals(other.lines) and one.markers.equals(other.markers)
        return labelled and one.calls.equals(other.calls)
    return one is other or (isinstance(one, pd.DataFrame) and one.equals(other))


def marker_table(genotypes: Genotypes, **columns: np.ndarray) -> pd.DataFrame:
    """Label columns that cover the markers that vary, and put 0 for the constant ones."""
    table = pd.DataFrame(columns, genotypes.markers[genotypes.varies])
    return table.reindex(genotypes.markers, fill_value=0.0)


def checked_root(
    matrix: np.ndarray, recorded: np.ndarray, name: str, note: Callable[[str], None]
) -> tuple[np.ndarray, int]:
    """Return a factor of a user's matrix, and how many of its leading columns reach the records."""
    if (root := pivoted_root(matrix, recorded)) is not None:
        return root.factor, root.reached
    factor, eigenvalues = clipped_root(matrix)
    scale = np.abs(matrix.diagonal()).mean()
    if -eigenvalues[0] > _NEGATIVE_ALLOWED * scale + _rounding_noise(matrix):
        raise DataError(
            f"The matrix of {name!r} is indefinite, so it is no covariance matrix: its "
            f"eigenvalues run from {eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}, and rounding "
            "cannot explain that. Check that it holds relationships, not distances, or make "
            "it from the markers with kinship()."
        )
    if -eigenvalues[0] > _NEGATIVE_UNREMARKED * scale:
        note(
            f"The matrix of {name!r} has small negative eigenvalues (down to "
            f"{eigenvalues[0]:.2g}), which were set to zero."
        )
    return factor, factor.shape[1]


def _rounding_noise(matrix: np.ndarray) -> float:
    """Return a bound on the eigenvalues of the errors that rounding to a few decimals makes."""
    for decimals in (2, 3, 4):
        if np.allclose(matrix, np.round(matrix, decimals), rtol=0, atol=1e-12):
            return 10.0**-decimals * np.sqrt(len(matrix))
    return 0.0
