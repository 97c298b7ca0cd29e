"""How a genomic effect reaches lines that the fit never saw.

The records say nothing of such a line but through the marker effects, or through the values of the
recorded lines. So its value is linear in those, plus an independent part that keeps its prior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import linalg

from bayesgs.data.genotypes import centre
from bayesgs.data.kernels import Coding, Transform, additive, transformed
from bayesgs.data.matching import Matched
from bayesgs.errors import DataError, preview, tell

_NEGLIGIBLE = 1e-9
_NOTABLE_MISFIT, _WORST_MISFIT = 0.1, 0.5


class Extension(NamedTuple):
    """Some new lines. Variances are multiples of the effect's.

    Attributes
    ----------
    apply
        Turns an array whose last axis has the effect's levels, or markers, into theirs.
    remainder
        The variance of their independent part.
    distance
        The prior variance of each one's difference from a weighted mean of the effect's levels.
    markers
        How many markers make up each one's independent part.
    """

    apply: Callable[[np.ndarray], np.ndarray]
    remainder: np.ndarray
    distance: Callable[[np.ndarray], np.ndarray]
    markers: Any = 0


class Reach(Protocol):
    """The lines that new data cover, and whether their extension takes the marker effects."""

    lines: pd.Index
    by_markers: bool

    def to(self, labels: pd.Index) -> Extension: ...


class ByMarkers:
    by_markers = True

    def __init__(self, matched: Matched, spread: float) -> None:
        self._matched, self._spread, self.lines = matched, spread, matched.new.lines

    def to(self, labels: pd.Index) -> Extension:
        matched, rows = self._matched, self.lines.get_indexer(labels)
        novelty, counts = matched.novelty(rows)

        def apply(effects: np.ndarray) -> np.ndarray:
            values = np.zeros((*effects.shape[:-1], len(rows)))
            for place, centred in matched.centred_chunks(rows):
                values += effects[..., place] @ centred.T.astype(effects.dtype)
            return values

        def distance(weights: np.ndarray) -> np.ndarray:
            both = zip(matched.centred_chunks(rows), matched.training.centred_chunks(), strict=True)
            squares = sum(np.sum((new - weights @ old) ** 2, axis=1) for (_, new), (_, old) in both)
            return (squares + novelty) / self._spread

        return Extension(apply, novelty / self._spread, distance, np.ceil(counts).astype(int))


class Kinships:
    """A kernel between the recorded lines, and from new lines to those and to themselves.

    Attributes
    ----------
    centred
        Whether it holds only for differences from the recorded lines' mean.
    noise
        The size of eigenvalue that may be no more than its disagreement with the fit's kernel.
    """

    lines: pd.Index
    old: np.ndarray
    centred, noise = False, 0.0

    def new(self, labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError


class FromMarkers(Kinships):
    def __init__(self, matched: Matched, recorded: np.ndarray, coding: Coding | None) -> None:
        self._matched, self._recorded, self.lines = matched, recorded, matched.new.lines
        self._code, self._divisor = coding or additive(matched.training)
        self.old = np.zeros((len(recorded),) * 2)
        for _, coded in matched.training.centred_chunks(recorded, self._code):
            self.old += coded @ coded.T / self._divisor

    def new(self, labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        matched, rows = self._matched, self.lines.get_indexer(labels)
        cross = np.zeros((len(rows), len(self._recorded)))
        own = matched.novelty(rows)[0] * (self._code is centre)
        olds = matched.training.centred_chunks(self._recorded, self._code)
        for (_, new), (_, old) in zip(matched.centred_chunks(rows, self._code), olds, strict=True):
            cross += new @ old.T
            own += np.sum(new**2, axis=1)
        return cross / self._divisor, own / self._divisor


class Transformed(Kinships):
    def __init__(self, base: Kinships, transform: Transform) -> None:
        self._base, self._transform, self.lines = base, transform, base.lines
        self.old = transformed(base.old, transform)

    def new(self, labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        (cross, own), old = self._base.new(labels), self._base.old.diagonal()
        return self._transform(cross, own[:, None], old), self._transform(own, own, own)


class FromMatrix(Kinships):
    """A kinship made again with new lines has another centre and scale, which are undone."""

    def __init__(
        self, given: pd.DataFrame, recorded: pd.Index, fitted: np.ndarray, name: str
    ) -> None:
        self._matrix, self.lines = given.to_numpy(), given.index
        self._places = given.index.get_indexer(recorded)
        if len(absent := recorded[self._places < 0]):
            raise DataError(
                f"The kinship must cover the old lines as well as the new, but lacks "
                f"{len(absent):,} that {name!r} has records of: {preview(absent)}."
            )
        old = self._matrix[np.ix_(self._places, self._places)]
        self._scale, misfit = _scale(old, fitted)
        self._means, self.centred = old.mean(axis=0), misfit > 1e-6
        if self.centred:
            old, fitted = _double_centred(old), _double_centred(fitted)
            self._scale, misfit = _scale(old, fitted)
        message = f"Among the old lines, this kinship is {misfit:.0%} off that of {name!r}."
        if not (misfit < _WORST_MISFIT and self._scale > 0):
            raise DataError(f"{message} Make it in the same way, or fit again with it.")
        if misfit > _NOTABLE_MISFIT:
            tell(f"{message} Fitting again with it would predict better.")
        self.old = old * self._scale
        self.noise = 2 * misfit * float(np.linalg.norm(fitted)) / np.sqrt(len(fitted))

    def new(self, labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        rows = self.lines.get_indexer(labels)
        cross, own = self._matrix[np.ix_(rows, self._places)], self._matrix[rows, rows]
        if self.centred:
            own = own - 2 * cross.mean(axis=1) + self._means.mean()
            cross = cross - self._means
            cross -= cross.mean(axis=1, keepdims=True)
        return cross * self._scale, own * self._scale


def _double_centred(matrix: np.ndarray) -> np.ndarray:
    matrix = matrix - matrix.mean(axis=0)
    return matrix - matrix.mean(axis=1, keepdims=True)


def _scale(given: np.ndarray, fitted: np.ndarray) -> tuple[float, float]:
    """Return the multiple of `given` that is nearest to `fitted`, and its relative error."""
    scale = np.vdot(given, fitted) / max(np.vdot(given, given), 1e-300)
    return float(scale), float(np.linalg.norm(scale * given - fitted) / np.linalg.norm(fitted))


class ByKinship:
    """The normal distribution of new lines' values, given the recorded lines'."""

    by_markers = False

    def __init__(self, kinships: Kinships, recorded: np.ndarray, spread: float) -> None:
        self.kinships, self.recorded, self.spread = kinships, recorded, spread
        self.lines = kinships.lines
        sizes, vectors = linalg.eigh(kinships.old, driver="evd")
        kept = sizes > _NEGLIGIBLE * sizes[-1]
        # A direction within the noise is shrunk as in kriging with a nugget, and not amplified.
        self._whiten = vectors[:, kept] / np.sqrt(sizes[kept] + kinships.noise**2 / sizes[kept])

    def to(self, labels: pd.Index) -> Extension:
        cross, own = self.kinships.new(labels)
        coordinates = cross @ self._whiten
        weights = coordinates @ self._whiten.T + self.kinships.centred / len(self.recorded)
        remainder = np.maximum(own - np.sum(coordinates**2, axis=1), 0) / self.spread

        def distance(mean: np.ndarray) -> np.ndarray:
            mean = mean[self.recorded]
            return (own - 2 * cross @ mean + mean @ self.kinships.old @ mean) / self.spread

        def apply(values: np.ndarray) -> np.ndarray:
            return np.tensordot(values[..., self.recorded], weights.T, 1)

        return Extension(apply, remainder, distance)
