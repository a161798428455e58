"""Centred feature rows and their products, without a centred copy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI
from scipy.linalg import get_blas_funcs
from scipy.linalg.blas import dger

from hpcspec.linalg import sparse_products
from hpcspec.parallel.exchange import reduced, swap_counts, swap_rows, swap_sparse_rows
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import Matrix, RowLayout, dense
from hpcspec.parallel.simd import (
    LANES,
    NARROW_LANES,
    add_scaled,
    aligned_zeros,
    convert,
    load,
    load_narrow,
    load_part,
    store,
    subtract,
)
from hpcspec.reduce import thin_products

CHUNK_ENTRIES = 1 << 20
_CACHED_ENTRIES = 1 << 16
# Sums in float32 are handed on to float64 after this many rows.
_SHORT_SUM = 8192
# Above this share of stored entries, BLAS on a chunk beats a product of two sparse matrices.
_CROWDED = 0.05


@kernel
def _add_offsets(X: np.ndarray, origin: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    """`origin` and the rows of `sums` are filled up to a multiple of LANES."""
    panels = origin.shape[1] // LANES
    for i in range(len(X)):
        for panel in range(panels):
            offsets = subtract(convert(load_part(X, i, panel * LANES), sums), load(origin, panel))
            place = codes[i] * panels + panel
            store(sums, place, add_scaled(load(sums, place), 1, offsets))


@kernel
def _add_stored(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, origin: np.ndarray,
    codes: np.ndarray, weights: np.ndarray, is_squared: bool, sums: np.ndarray, stored: np.ndarray,
) -> None:  # fmt: skip
    """For each class and column, the weighted offsets of the stored entries, and their weight."""
    for i in range(len(codes)):
        code, weight = np.uint64(codes[i]), weights[i]
        for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j = np.uint64(columns[e])
            offset = values[e] - origin[j]
            sums[code, j] += weight * (offset * offset if is_squared else offset)
            stored[code, j] += weight


@kernel
def _count(places: np.ndarray, counts: np.ndarray) -> None:
    """`np.bincount` would first widen all the places."""
    for place in places:
        counts[np.uint64(place)] += 1


@kernel
def _add_scatter_times(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, V: np.ndarray, sums: np.ndarray
) -> None:
    """Add X'(XV + V[-1]) to `sums`, and to its last row the column sums of the bracket."""
    last = len(V) - 1
    for i in range(len(starts) - 1):
        entries, y = range(np.uint64(starts[i]), np.uint64(starts[i + 1])), load_narrow(V, last)
        for e in entries:
            y = add_scaled(y, values[e], load_narrow(V, columns[e]))
        for e in entries:
            store(sums, columns[e], add_scaled(load_narrow(sums, columns[e]), values[e], y))
        store(sums, last, add_scaled(load_narrow(sums, last), 1, y))


@kernel
def _centre(
    X: np.ndarray, picks: np.ndarray, first: int, centre: np.ndarray, out: np.ndarray
) -> None:
    """Subtracts in float64 whatever the types, so that an offset costs no digits."""
    for i in range(len(picks)):
        row, centred = X[picks[i], first:], out[i]
        for j in range(len(centre)):
            centred[j] = row[j] - centre[j]


def _sparse_product(X: Any, B: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The kernels work on panels, so SciPy is quicker for a single vector."""
    if B.shape[1] == 1:
        return (X.T if transposed else X) @ B
    multiply = sparse_products.transposed_times if transposed else sparse_products.times
    return multiply(X, np.ascontiguousarray(B, np.float64))


def pass_on(comm: MPI.Comm, rows: Matrix, step: int) -> Matrix:
    """Send `rows` to the rank `step` places ahead; return those from behind. Collective."""
    if step % comm.size == 0:
        return rows
    sent = np.zeros(comm.size, np.int64)
    sent[(comm.rank + step) % comm.size] = rows.shape[0]
    swap = swap_sparse_rows if sp.issparse(rows) else swap_rows
    return swap(comm, rows, sent, swap_counts(comm, sent))


def summed_offsets(X: Matrix, origin: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """For each class, the sum of x - origin over this rank's rows."""
    m, codes = X.shape[1], codes.astype(np.int64, copy=False)
    if isinstance(X, np.ndarray):
        padded, sums = np.vsplit(aligned_zeros((1 + n_classes, m + -m % LANES), np.float64), [1])
        padded[:, :m] = origin
        _add_offsets(np.ascontiguousarray(X), padded, codes, sums)
        return sums[:, :m]
    sums, stored = np.zeros((2, n_classes, m))
    ones = np.ones(len(codes))
    _add_stored(X.indptr, X.indices, X.data, origin, codes, ones, False, sums, stored)
    return sums - (np.bincount(codes, minlength=n_classes)[:, None] - stored) * origin


def stored_counts(X: sp.csr_array, comm: MPI.Comm) -> np.ndarray:
    """The entries that all ranks store in each column. Collective."""
    counts = np.zeros(X.shape[1], np.int64)
    _count(X.indices, counts)
    return reduced(comm, counts)


def column_means(X: Matrix, layout: RowLayout) -> np.ndarray:
    """The mean of all ranks' rows. Collective.

    Summing offsets from the first row makes it exact for a constant column.
    """
    origin = layout.fetch(dense(X[:1]), np.array([0]))[0].astype(np.float64)
    sums = summed_offsets(X, origin, np.zeros(X.shape[0], np.int64), 1)[0]
    return origin + reduced(layout.comm, sums) / layout.n


class CentredRows:
    """X - mean, made a chunk at a time. Sparse rows stay sparse in products.

    Nothing here communicates: a sum over rows is this rank's term of it.
    """

    def __init__(self, X: Matrix, mean: np.ndarray) -> None:
        self.X: Any = X
        self.mean = np.ascontiguousarray(mean, np.float64)
        self.n_local, self.width = X.shape
        self.is_sparse = sp.issparse(X)

    def take(self, rows: np.ndarray) -> CentredRows:
        return CentredRows(self.X[rows], self.mean)

    def block(
        self, picks: np.ndarray, columns: slice = slice(None), dtype: Any = np.float64
    ) -> np.ndarray:
        """The centred rows `picks`, as a dense array."""
        if self.is_sparse:
            return (self.X[picks][:, columns].toarray() - self.mean[columns]).astype(dtype)
        out = np.empty((len(picks), len(self.mean[columns])), dtype)
        _centre(self.X, picks, columns.start or 0, self.mean[columns], out)
        return out

    def _chunks(
        self, entries: int, first: int = 0, dtype: Any = np.float64
    ) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(entries // max(self.width - first, 1), 16)
        for start in range(0, self.n_local, step):
            stop = min(start + step, self.n_local)
            yield slice(start, stop), self.block(np.arange(start, stop), slice(first, None), dtype)

    def columns(self, columns: slice) -> np.ndarray:
        return self.block(np.arange(self.n_local), columns)

    def _is_thin(self, block: np.ndarray) -> bool:
        return 0 < block.shape[1] <= thin_products.WIDEST and self.width > 0

    def times(self, B: np.ndarray) -> np.ndarray:
        if self.is_sparse:
            return _sparse_product(self.X, B) - self.mean @ B
        if self._is_thin(B):
            return thin_products.times(self.X, self.mean, B)
        product = np.empty((self.n_local, B.shape[1]))
        for rows, chunk in self._chunks(CHUNK_ENTRIES):
            np.matmul(chunk, B, out=product[rows])
        return product

    def transposed_times(self, Y: np.ndarray, first: int = 0) -> np.ndarray:
        """(X - mean)'Y, from the feature `first` on."""
        if self.is_sparse:
            product = _sparse_product(self.X, Y, transposed=True)
            if product.size:
                product = dger(-1.0, Y.sum(axis=0), self.mean, a=product.T, overwrite_a=True).T
            return product[first:]
        if self._is_thin(Y) and not first:
            return thin_products.transposed_times(self.X, self.mean, Y)
        product = np.zeros((self.width - first, Y.shape[1]))
        for rows, chunk in self._chunks(CHUNK_ENTRIES, first):
            product += chunk.T @ Y[rows]
        return product

    def scatter_times(self, V: np.ndarray) -> np.ndarray:
        """(X - mean)'(X - mean) V. A sparse row serves both products while it is at hand."""
        if not self.is_sparse or V.shape[1] > NARROW_LANES:
            return self.transposed_times(self.times(V))
        X, used = self.X, slice(V.shape[1])
        panel, sums = aligned_zeros((2, self.width + 1, NARROW_LANES), np.float64)
        panel[:-1, used], panel[-1, used] = V, -self.mean @ V
        _add_scatter_times(X.indptr, X.indices, X.data, panel, sums)
        return sums[:-1, used] - np.outer(self.mean, sums[-1, used])

    def squares(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each column's sum of squares, with a weight for each row."""
        weights = np.ones(self.n_local) if weights is None else weights
        if not self.is_sparse:
            chunks = self._chunks(_CACHED_ENTRIES)
            return sum((weights[rows] @ np.square(c) for rows, c in chunks), np.zeros(self.width))
        X, (sums, stored) = self.X, np.zeros((2, 1, self.width))
        codes, weights = np.zeros(self.n_local, np.int64), np.ascontiguousarray(weights, np.float64)
        _add_stored(X.indptr, X.indices, X.data, self.mean, codes, weights, True, sums, stored)
        return sums[0] + (weights.sum() - stored[0]).clip(0) * self.mean**2

    def scatter(self, columns: slice, dtype: Any = np.float64) -> np.ndarray:
        """Those `columns` of (X - mean)'(X - mean), from their first row on.

        Only the entries on and below the diagonal are meant.
        """
        first, width = columns.start, columns.stop - columns.start
        if self.is_sparse and self.X.nnz <= _CROWDED * self.n_local * self.width:
            return self._sparse_scatter(first, width)
        if columns.stop < self.width:
            total = np.zeros((self.width - first, width))
            for _, chunk in self._chunks(4 * CHUNK_ENTRIES, first, dtype):
                total += chunk.T @ chunk[:, :width]
            return total
        if width == self.width <= thin_products.WIDEST_SCATTER and not self.is_sparse:
            return thin_products.scatter(self.X, self.mean)
        syrk = get_blas_funcs("syrk", dtype=dtype)
        total, part, summed = np.zeros((width, width)), np.zeros((width, width), dtype), 0
        for rows, chunk in self._chunks(CHUNK_ENTRIES // 2, first, dtype):
            syrk(1.0, chunk.T, 1.0, part.T, lower=True, overwrite_c=True)  # The quicker half.
            if rows.stop - summed >= _SHORT_SUM or rows.stop == self.n_local:
                total += part
                part[:], summed = 0, rows.stop
        return total.T

    def _sparse_scatter(self, first: int, width: int) -> np.ndarray:
        X, mean = self.X[:, first:].astype(np.float64, copy=False), self.mean[first:]
        sums = X.sum(axis=0)
        total = (X.T @ X[:, :width]).toarray(order="C")
        total -= np.outer(sums - self.n_local * mean, mean[:width])
        total -= np.outer(mean, sums[:width])
        return total
