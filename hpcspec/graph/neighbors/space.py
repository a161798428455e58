"""The space that is searched: rows in even shares, in a safe range, and Euclidean."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.rows import Matrix, RowLayout

_TREE_DIMENSIONS = 4
_DENSE_ENOUGH = 0.1
_SAFE_EXPONENT = 60
# The squares of larger coordinates could overflow float32 when they are summed.
LARGEST_QUERY_EXPONENT = 50


def _scaled_rows(X: Matrix, factors: np.ndarray, by: np.ufunc = np.multiply) -> Matrix:
    if isinstance(X, np.ndarray):
        return by(X, factors[:, None])
    values = by(X.data, np.repeat(factors, np.diff(X.indptr)))
    return sp.csr_array((values, X.indices, X.indptr), X.shape)


def _unit_rows(X: Matrix) -> tuple[Matrix, np.ndarray]:
    """The rows at length 1, and which of them are zero."""
    if isinstance(X, np.ndarray):
        squares = np.einsum("ij,ij->i", X, X, dtype=np.float64)
    else:
        squares = X.astype(np.float64).power(2).sum(axis=1)
    is_zero = squares == 0
    return _scaled_rows(X, (np.where(is_zero, 1, squares) ** -0.5).astype(X.dtype)), is_zero


def _with_column(X: Matrix, column: np.ndarray) -> Matrix:
    extra = column[:, None].astype(X.dtype)
    if isinstance(X, np.ndarray):
        return np.hstack([X, extra])
    return sp.csr_array(sp.hstack([X, sp.csr_array(extra)], format="csr"))


def _exponent(comm: MPI.Comm, X: Matrix) -> int:
    """The power of two to divide X by, if its squares would leave the range of float32."""
    values = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
    with np.errstate(over="ignore"):
        mean_square = comm.allreduce(float(values @ values)) / max(comm.allreduce(len(values)), 1)
    if 2.0**-_SAFE_EXPONENT < mean_square < 2.0**_SAFE_EXPONENT:
        return 0
    largest = comm.allreduce(max(values.max(initial=0), -values.min(initial=0)), op=MPI.MAX)
    return max(int(np.frexp(largest)[1]), np.finfo(np.float64).minexp + 1)


def _row_exponents(X: Matrix) -> np.ndarray:
    """The power of two that bounds each row's entries."""
    if isinstance(X, np.ndarray):
        return np.frexp(np.abs(X).max(axis=1))[1]
    return np.frexp(abs(X).max(axis=1).toarray().reshape(-1))[1]


class Space:
    """Makes `points` of the rows X, and treats later queries alike. Collective."""

    def __init__(self, X: Matrix, layout: RowLayout, metric: str) -> None:
        comm, n = layout.comm, layout.n
        self.layout = layout
        if np.diff(layout.offsets).max() > 1.2 * n / comm.size:
            self.layout = RowLayout.even(comm, n)
            X = layout.move(X, self.layout)
        if not isinstance(X, np.ndarray) and (
            X.shape[1] <= 32 or comm.allreduce(X.nnz) > _DENSE_ENOUGH * n * X.shape[1]
        ):
            X = X.toarray()
        self.exponent = _exponent(comm, X)
        """Distances between `points` are those between the rows over 2^exponent."""
        if self.exponent:
            # In float32, one huge value such as a fill code would leave the rest no digits.
            X = X.astype(np.float64) * 2.0**-self.exponent
        self._is_cosine, self._has_zero_axis = metric == "cosine", False
        if self._is_cosine:
            (X, is_zero), self.exponent = _unit_rows(X), 0
            # Zero rows get a direction of their own, or they would be near everything.
            self._has_zero_axis = comm.allreduce(bool(is_zero.any()), op=MPI.LOR)
            X = _with_column(X, is_zero) if self._has_zero_axis else X
        self.points = X
        self.is_sparse = not isinstance(X, np.ndarray)
        self.is_spatial = not self.is_sparse and X.shape[1] <= _TREE_DIMENSIONS

    def _in_range(self, queries: Matrix) -> Matrix:
        """The queries in the points' units. Those that would overflow are drawn in."""
        values = queries if isinstance(queries, np.ndarray) else queries.data
        largest = max(values.max(initial=0), -values.min(initial=0))
        is_safe = not self.exponent and largest < 2.0**LARGEST_QUERY_EXPONENT
        if not values.size or (is_safe and not self._is_cosine):
            return queries
        exponents = _row_exponents(queries)
        if self._is_cosine:
            shifts = np.where(np.abs(exponents) > LARGEST_QUERY_EXPONENT, -exponents, 0)
        else:
            shifts = np.minimum(-self.exponent, LARGEST_QUERY_EXPONENT - exponents)
        return _scaled_rows(queries, shifts, np.ldexp)

    def place(self, queries: Matrix) -> tuple[Matrix, np.ndarray]:
        """The queries as points, and which are zero where only directions count."""
        if self.is_sparse == isinstance(queries, np.ndarray):
            queries = (
                sp.csr_array(queries) if isinstance(queries, np.ndarray) else queries.toarray()
            )
        queries = self._in_range(queries.astype(self.points.dtype, copy=False))
        if not self._is_cosine:
            return queries, np.zeros(queries.shape[0], bool)
        queries, is_zero = _unit_rows(queries)
        if self._has_zero_axis:
            return _with_column(queries, is_zero), np.zeros_like(is_zero)
        return queries, is_zero
