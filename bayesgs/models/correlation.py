"""The estimated correlations between the levels of one factor, made from partial correlations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.models.names import Names
from bayesgs.models.parameters import beta_table
from bayesgs.models.structures import Structure
from bayesgs.samplers.covariances import Factor
from bayesgs.samplers.hyperprior import NO_SLOT, Coordinate

_VALUES_PER_CHUNK = 2**22


class Correlation:
    """`name` is the matrix, and `variable` the vector of (1 + p)/2 that has the prior."""

    def __init__(
        self, stem: str, structure: Structure, factor: Factor, dim: str, names: Names
    ) -> None:
        self.name, self.variable = f"{stem}_correlation", f"{stem}_partial"
        self.structure, self.factor, self.levels = structure, factor, names.coords[dim]
        self.shapes = structure.beta_shapes(factor.free)
        self.concentration = structure.concentration(stem)
        self.dims = dim, names.dimension(f"{dim}_bis", self.levels, stem)
        self.partial_dim = names.dimension(f"{stem}_pair", pd.RangeIndex(len(self.shapes)), stem)

    def shapes_at(self, scalars: Mapping[str, Any]) -> Any:
        eta = self.concentration
        return self.shapes if eta is None else scalars[eta.name][..., None] + (self.shapes - 1)

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        shapes = self.shapes_at(scalars)
        partials = pm.Beta(self.variable, shapes, shapes, dims=self.partial_dim)
        root = self.root({self.variable: partials})
        pm.Deterministic(self.name, root @ root.T, dims=self.dims)
        return partials

    def root(self, scalars: Mapping[str, Any]) -> Any:
        partials = scalars[self.variable]
        return self.factor.root(2 * partials - 1, np if isinstance(partials, np.ndarray) else pt)

    def matrices(self, partials: np.ndarray) -> np.ndarray:
        """Return the matrix for each draw."""
        flat, size = partials.reshape(-1, partials.shape[-1]), len(self.levels)
        matrices = np.empty((len(flat), size, size), np.float32)
        step = max(1, _VALUES_PER_CHUNK // self.factor.free.size)
        for first in range(0, len(flat), step):
            root = self.root({self.variable: flat[first : first + step]})
            matrices[first : first + step] = root @ root.mT
        return matrices.reshape(*partials.shape[:-1], size, size)

    def pairs(self, partials: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the label and the draws of each distinct correlation."""
        first, second = np.triu_indices(len(self.levels), 1)
        labels = [
            f"{self.name}[{a}, {b}]"
            for a, b in zip(self.levels[first], self.levels[second], strict=True)
        ]
        return labels, self.matrices(partials)[..., first, second]

    def coordinates(self, slots: Mapping[str, Any]) -> list[Coordinate]:
        # Loadings start on one side of 0, since a chain that splits them by chance can stay split.
        on_first_factor = (np.nonzero(self.factor.free)[1] == 0) & self.factor.free[0, 0]
        tilt = slots[self.concentration.name] if self.concentration else NO_SLOT
        return [
            Coordinate(beta_table(b, b), float(centre), True, NO_SLOT, min(1.0, b**-0.5), tilt, b)
            for b, centre in zip(self.shapes, on_first_factor, strict=True)
        ]

    def __str__(self) -> str:
        eta = f", with {self.concentration}" if self.concentration else ""
        return f"{self.name} ~ {self.structure.prior()}{eta}"
