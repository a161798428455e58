"""Lengths of sparse rows, and their true distances to the candidates that a search has found."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.graph.neighbors.instructions import insert_sorted
from hpcspec.graph.neighbors.lists import NO_KEY
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.simd import prefetch_item

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
_ROWS_AHEAD = 6
_LINE_ENTRIES, _ENTRIES_AHEAD = 16, 64
# Far more than the rounding of |q|^2 + |x|^2 - 2 q.x, as a share of its first two terms.
_ROUNDING = 1e-9


def csr_parts(matrix: sp.csr_array | sp.csc_array) -> Csr:
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data,
    )


@inlined
def entries(matrix: Csr, i: int) -> range:
    """Unsigned, which spares every lookup a test for a negative index."""
    return range(np.uint64(matrix[0][i]), np.uint64(matrix[0][i + 1]))


@kernel
def _squared_lengths(rows: Csr) -> np.ndarray:
    lengths = np.zeros(len(rows[0]) - 1)
    for i in range(len(lengths)):
        for e in entries(rows, i):
            lengths[i] += np.float64(rows[2][e]) ** 2
    return lengths


def squared_lengths(X: sp.csr_array) -> np.ndarray:
    return _squared_lengths(csr_parts(X))


@inlined
def _distance_by_merging(left: Csr, i: int, right: Csr, j: int) -> float:
    a, a_stop = np.uint64(left[0][i]), np.uint64(left[0][i + 1])
    b, b_stop, total = np.uint64(right[0][j]), np.uint64(right[0][j + 1]), 0.0
    while a < a_stop and b < b_stop:
        # Factors of 0 and 1 stand in for branches, which could not be predicted.
        in_left, in_right = left[1][a] <= right[1][b], right[1][b] <= left[1][a]
        difference = np.float64(left[2][a]) * in_left - np.float64(right[2][b]) * in_right
        total += difference * difference
        a, b = a + np.uint64(in_left), b + np.uint64(in_right)
    for e in range(a, a_stop):
        total += np.float64(left[2][e]) ** 2
    for e in range(b, b_stop):
        total += np.float64(right[2][e]) ** 2
    return total


@kernel
def measure_own(
    queries: Csr, query_ids: np.ndarray, rows: Csr, n_columns: int, start: int,
    row_keys: np.ndarray, candidates: np.ndarray, squares: np.ndarray, keys: np.ndarray,
) -> None:  # fmt: skip
    """List, at their true distances, the nearest candidates that are among `rows`.

    A product with the query, spread out over all columns, rules out most of them. The rest are
    measured by differences, which lose no digits.
    """
    spread, is_taken = np.zeros(n_columns), np.zeros(len(row_keys), np.bool_)
    own, least = np.empty(candidates.shape[1], np.int64), np.empty(candidates.shape[1])
    for q in range(len(candidates)):
        count, length = 0, 0.0
        for candidate in candidates[q]:
            row = candidate - start
            if 0 <= row < len(row_keys) and not is_taken[row] and candidate != query_ids[q]:
                is_taken[row], own[count] = True, row
                prefetch_item(rows[0], row)
                count += 1
        for e in entries(queries, q):
            spread[queries[1][e]] = queries[2][e]
            length += np.float64(queries[2][e]) ** 2
        for i in range(-_ROWS_AHEAD, count):
            if i + _ROWS_AHEAD < count:
                first, stop = rows[0][own[i + _ROWS_AHEAD]], rows[0][own[i + _ROWS_AHEAD] + 1]
                for e in range(first, min(stop, first + _ENTRIES_AHEAD), _LINE_ENTRIES):
                    prefetch_item(rows[1], e)
                    prefetch_item(rows[2], e)
                prefetch_item(rows[1], stop)
                prefetch_item(rows[2], stop)
            if i >= 0:
                both, product = length, 0.0
                for e in entries(rows, own[i]):
                    value = np.float64(rows[2][e])
                    both += value * value
                    product += value * spread[np.uint32(rows[1][e])]
                least[i], is_taken[own[i]] = (1 - _ROUNDING) * both - 2 * product, False
                insert_sorted(squares, keys, q, (1 + _ROUNDING) * both - 2 * product, own[i])
        for e in entries(queries, q):
            spread[queries[1][e]] = 0
        limit = squares[q, -1]
        squares[q], keys[q] = np.inf, NO_KEY
        for i in range(count):
            if least[i] <= limit:
                square = _distance_by_merging(queries, q, rows, own[i])
                insert_sorted(squares, keys, q, square, row_keys[own[i]])
