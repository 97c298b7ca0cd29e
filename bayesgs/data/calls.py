"""A matrix of calls, held by marker: 2 bits each for 0/1/2, else a byte, or for fractions 4."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

MISSING = np.iinfo(np.int8).min
MISSING_CODES = (-9, -99, -999, -9999, 99, 999, 9999)
_CALLS_PER_CHUNK = 2**21
_CODES = np.array([0, 1, 2, MISSING], np.int8)
_UNPACKED = _CODES[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view("<u4").ravel()


def encode(dosages: np.ndarray) -> np.ndarray:
    """Return float dosages as int8 if they are whole and small, else as float32.

    NaN and the usual numeric codes for a missing call become `MISSING` in int8, NaN in float32.
    """
    missing = np.isnan(dosages) | np.isin(dosages, MISSING_CODES)
    called = np.where(missing, 0, dosages)
    if ((np.abs(called) < 64) & (called == np.round(called))).all():
        return np.where(missing, MISSING, called).astype(np.int8)
    return np.where(missing, np.nan, called).astype(np.float32)


def as_floats(calls: np.ndarray) -> np.ndarray:
    return np.where(is_missing(calls), np.float32("nan"), calls)


def join(parts: list[np.ndarray], axis: int) -> np.ndarray:
    """Concatenate encoded parts, in float32 if any of them needs it."""
    if any(part.dtype != np.int8 for part in parts):
        parts = [as_floats(part) for part in parts]
    return np.concatenate(parts, axis)


def is_missing(calls: np.ndarray) -> np.ndarray:
    return calls == MISSING if calls.dtype == np.int8 else np.isnan(calls)


def chunk_width(lines: int) -> int:
    return max(32, _CALLS_PER_CHUNK // max(lines, 1))


def marker_chunks(lines: int, markers: int) -> Iterator[slice]:
    width = chunk_width(lines)
    return (slice(first, min(first + width, markers)) for first in range(0, markers, width))


def _pack(block: np.ndarray) -> np.ndarray:
    """Put four calls in a byte, the first in its lowest bits, if all are 0, 1, 2 or missing."""
    if block.dtype != np.int8:
        return np.ascontiguousarray(block)
    codes = np.zeros((len(block), -(-block.shape[1] // 4) * 4), np.uint8)
    codes[:, : block.shape[1]] = block.view(np.uint8)
    if ((codes > 2) & (codes != 128)).any():
        return np.ascontiguousarray(block)
    words = np.minimum(codes, 3).view("<u4")
    words |= words >> 6
    return (words | words >> 12).astype(np.uint8)


class Calls:
    """Lines × markers, in blocks of markers × lines so that no reader has to join them.

    Attributes
    ----------
    dtype
        What `take` returns: int8 with `MISSING`, or float32 with NaN if any dosage is fractional.
    """

    def __init__(self, blocks: Iterable[np.ndarray], lines: int) -> None:
        """Take blocks as `encode` makes them, or already packed."""
        self.blocks = [block if block.dtype == np.uint8 else _pack(block) for block in blocks]
        self._starts = np.cumsum([0, *map(len, self.blocks)])
        self.shape = lines, int(self._starts[-1])
        self.dtype = np.dtype("f4" if any(x.dtype == "f4" for x in self.blocks) else "i1")

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        """Take encoded lines × markers."""
        return cls((matrix[:, chunk].T for chunk in marker_chunks(*matrix.shape)), len(matrix))

    @classmethod
    def of_markers(cls, rows: Iterable[np.ndarray], lines: int) -> Self:
        """Take each marker's encoded calls in turn."""

        def blocks() -> Iterator[np.ndarray]:
            waiting: list[np.ndarray] = []
            for row in rows:
                waiting.append(row[None])
                if len(waiting) == chunk_width(lines):
                    yield join(waiting, 0)
                    waiting.clear()
            if waiting:
                yield join(waiting, 0)

        return cls(blocks(), lines)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def take(self, markers: Any = slice(None), lines: Any = slice(None)) -> np.ndarray:
        """Return a new array of these lines × these markers."""
        wanted = (
            np.arange(*markers.indices(self.shape[1])) if isinstance(markers, slice) else markers
        )
        out = np.empty((len(wanted), self.shape[0]), self.dtype)
        which = np.searchsorted(self._starts, wanted, "right") - 1
        for number in np.unique(which):
            own = self.blocks[number][wanted[which == number] - self._starts[number]]
            if own.dtype == np.uint8:
                own = _UNPACKED.take(own).view(np.int8)[:, : self.shape[0]]
            out[which == number] = own if own.dtype == self.dtype else as_floats(own)
        if isinstance(lines, slice):
            return out[:, lines].T
        is_all = len(lines) == self.shape[0] and (np.diff(lines) == 1).all()
        return (out if is_all else out.take(lines, axis=1)).T

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((chunk, self.take(chunk)) for chunk in marker_chunks(*self.shape))

    def subset(self, markers: np.ndarray, lines: np.ndarray) -> "Calls":
        chunks = marker_chunks(self.shape[0], len(markers))
        return Calls((self.take(markers[chunk], lines).T for chunk in chunks), len(lines))

    def mapped(self, change: Callable[[slice, np.ndarray], np.ndarray], more: int = 0) -> "Calls":
        """Return what a function makes of each chunk, which may have `more` lines."""
        return Calls((change(*each).T for each in self.chunks()), self.shape[0] + more)

    def equals(self, other: "Calls") -> bool:
        return self.shape == other.shape and all(
            np.array_equal(own, other.take(chunk), equal_nan=True) for chunk, own in self.chunks()
        )
