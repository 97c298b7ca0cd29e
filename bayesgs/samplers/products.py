"""Products of a padded int8 or float32 matrix with one vector per chain of a pair.

Both work on a block of `BLOCK` rows, which stays in cache between them. Where an int8 matrix has
missing entries, `fills` holds each row's stand-in for them; otherwise it is None, and the check is
compiled away.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, helper, kernel, ordered, round_up
from bayesgs.samplers.simd import LANES, load, multiply_add, prefetch, replace, splat, store, total

BLOCK = 2 * LANES
MISSING = np.iinfo(np.int8).min
_ROWS_AHEAD = 8


def padded_zeros(rows: int, columns: int, dtype: Any = np.float32) -> Array:
    return aligned_zeros((round_up(rows, BLOCK), round_up(columns, BLOCK)), dtype)


def decoded_chunks(
    matrix: Array, fills: Array | None, columns: int, dtype: Any, entries: int
) -> Iterator[tuple[slice, Array]]:
    """Yield (blocks, their rows as floats), with about that many entries at a time."""
    step = max(1, entries // (BLOCK * columns))
    for first in range(0, len(matrix) // BLOCK, step):
        rows = slice(first * BLOCK, (first + step) * BLOCK)
        floats = matrix[rows, :columns].astype(dtype)
        if fills is not None:
            floats = np.where(floats == MISSING, fills[rows, None], floats)
        yield slice(first, first + step), floats


@ordered
def _entries(matrix: Array, fills: Array | None, row: int, column: int) -> Any:
    entries = load(matrix, (row, column))
    if fills is None:
        return entries
    return replace(entries, splat(MISSING), splat(fills[row]))


@helper
def block_dots(matrix: Array, fills: Array | None, first: int, vectors: Array, out: Array) -> None:
    """Set out[chain, j] to row first + j of the matrix times the chain's vector."""
    for j in range(0, BLOCK, 2):
        row = first + j
        upper0 = upper1 = lower0 = lower1 = splat(0)
        for i in range(0, matrix.shape[1], LANES):
            prefetch(matrix, (row + _ROWS_AHEAD, 2 * i))
            upper, lower = _entries(matrix, fills, row, i), _entries(matrix, fills, row + 1, i)
            vector0, vector1 = load(vectors, (0, i)), load(vectors, (1, i))
            upper0 = multiply_add(upper, vector0, upper0)
            upper1 = multiply_add(upper, vector1, upper1)
            lower0 = multiply_add(lower, vector0, lower0)
            lower1 = multiply_add(lower, vector1, lower1)
        out[0, j], out[0, j + 1] = total(upper0), total(lower0)
        out[1, j], out[1, j + 1] = total(upper1), total(lower1)


@helper
def add_block(
    matrix: Array, fills: Array | None, first: int, factors: Array, rows: Array, sums: Array
) -> None:
    """Add factors[chain, j] times row first + j to each chain's sum. `rows` is scratch."""
    count = 0
    for j in range(BLOCK):
        rows[count] = j
        count += (factors[0, j] != 0) | (factors[1, j] != 0)
    if count == 0:
        return
    for i in range(0, matrix.shape[1], 2 * LANES):
        left0, right0 = load(sums, (0, i)), load(sums, (0, i + LANES))
        left1, right1 = load(sums, (1, i)), load(sums, (1, i + LANES))
        for k in range(count):
            j = rows[k]
            left = _entries(matrix, fills, first + j, i)
            right = _entries(matrix, fills, first + j, i + LANES)
            factor0, factor1 = splat(factors[0, j]), splat(factors[1, j])
            left0, right0 = multiply_add(left, factor0, left0), multiply_add(right, factor0, right0)
            left1, right1 = multiply_add(left, factor1, left1), multiply_add(right, factor1, right1)
        store(sums, (0, i), left0)
        store(sums, (0, i + LANES), right0)
        store(sums, (1, i), left1)
        store(sums, (1, i + LANES), right1)


@helper
def combine_rows(
    matrix: Array, fills: Array | None, factors: Array, rows: Array, sums: Array
) -> None:
    """Set each chain's sum to its factors times the whole matrix."""
    sums[:] = 0
    for first in range(0, matrix.shape[0], BLOCK):
        add_block(matrix, fills, first, factors[:, first:], rows, sums)


def multiply(factors: Array, matrix: Array, fills: Array | None) -> Array:
    """Return factors·matrix, for any number of rows of factors that lack the padding."""
    padded = aligned_zeros((round_up(len(factors), PAIR), len(matrix)))
    padded[: len(factors), : factors.shape[1]] = factors
    sums = aligned_zeros((len(padded), matrix.shape[1]))
    _multiply(padded, matrix, fills, sums)
    return sums[: len(factors)]


@kernel
def _multiply(factors: Array, matrix: Array, fills: Array | None, sums: Array) -> None:
    rows = np.empty(BLOCK, np.int64)
    for first in range(0, len(matrix), BLOCK):
        for pair in range(0, len(factors), PAIR):
            add_block(matrix, fills, first, factors[pair:, first:], rows, sums[pair:])
