"""The one neighbour search: distributed, with ties broken by global row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.graph.neighbors.dense import approximate_neighbours, brute_force, exact_neighbours
from hpcspec.graph.neighbors.kdtree import KDTree
from hpcspec.graph.neighbors.lists import MAX_ROWS, NO_KEY, ids_of, positions_of, search_all_ranks
from hpcspec.graph.neighbors.recall import input_keys
from hpcspec.graph.neighbors.sparse import sparse_neighbours
from hpcspec.graph.neighbors.spatial import spatial_neighbours
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import Matrix, RowLayout

_TREE_DIMENSIONS = 4
# Up to this many multiplications, an exact search is about as quick as tuning an approximate one.
_EXACT_WORK = 2e10
_EXACT_SPARSE_ROWS = 30_000
_DENSE_ENOUGH = 0.1
_SAFE_EXPONENT = 60
_BYTES_PER_EDGE = 40
_TIED_CANDIDATES = 8


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each row's nearest others. Rows are dealt to the ranks anew, so that neighbours are close."""

    layout: RowLayout
    ids: np.ndarray
    """The input row number of each of this rank's rows."""
    positions: np.ndarray
    """The neighbours as global rows of `layout`, nearest first."""
    squares: np.ndarray
    """Their squared distances over 4^exponent; for the cosine metric, 2 - 2 cos."""
    exponent: int
    facts: dict[str, Any]


def _scaled_rows(X: Matrix, factors: np.ndarray) -> Matrix:
    if isinstance(X, np.ndarray):
        return X * factors[:, None]
    return sp.csr_array(
        (X.data * np.repeat(factors, np.diff(X.indptr)), X.indices, X.indptr), X.shape
    )


def _directions(comm: MPI.Comm, X: Matrix) -> Matrix:
    """Unit rows. Zero rows get a direction of their own, or they would be near everything."""
    if isinstance(X, np.ndarray):
        squares = np.einsum("ij,ij->i", X, X, dtype=np.float64)
    else:
        squares = X.astype(np.float64).power(2).sum(axis=1)
    is_zero = squares == 0
    X = _scaled_rows(X, (np.where(is_zero, 1, squares) ** -0.5).astype(X.dtype))
    if not comm.allreduce(bool(is_zero.any()), op=MPI.LOR):
        return X
    extra = is_zero[:, None].astype(X.dtype)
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


def find_neighbours(
    X: Matrix,
    layout: RowLayout,
    k: int,
    *,
    metric: str,
    search: str,
    recall: float | None,
    seed: int,
) -> Neighbours:
    """The k nearest other rows of every row, for k < n. Collective."""
    comm, n = layout.comm, layout.n
    if n > MAX_ROWS:
        raise InputError(f"the neighbour search takes up to {MAX_ROWS:,} rows, not {n:,}")
    work = f"a graph of {n:,} rows with n_neighbors={k}"
    require_memory(comm, _BYTES_PER_EDGE * k * n / comm.size, work, "lower it or use more hosts")
    even = RowLayout.even(comm, n)
    if np.diff(layout.offsets).max() > 1.2 * n / comm.size:
        X, layout = layout.move(X, even), even
    if not isinstance(X, np.ndarray) and (
        X.shape[1] <= 32 or comm.allreduce(X.nnz) > _DENSE_ENOUGH * n * X.shape[1]
    ):
        X = X.toarray()
    exponent = _exponent(comm, X)
    if exponent:
        # In float32, one huge value such as a fill code would leave the rest no digits.
        X = X.astype(np.float64) * 2.0**-exponent
    if metric == "cosine":
        X, exponent = _directions(comm, X), 0

    is_sparse = not isinstance(X, np.ndarray)
    is_small = n <= _EXACT_SPARSE_ROWS if is_sparse else n * n * (X.shape[1] + 16) <= _EXACT_WORK
    is_exact = search == "exact" or recall == 1 or (search == "auto" and is_small)
    is_exact |= not is_sparse and X.shape[1] <= _TREE_DIMENSIONS
    facts = {"method": "exact" if is_exact else "approximate", "n_neighbors": k, "recall": 1.0}
    if is_sparse:
        keys, lists = sparse_neighbours(X, layout, k, 1 if is_exact else recall, seed, facts)
    elif X.shape[1] <= _TREE_DIMENSIONS:
        keys, lists = spatial_neighbours(X, layout, k, seed)
    elif is_exact:
        keys, lists = exact_neighbours(X, layout, k, seed)
    else:
        keys, lists = approximate_neighbours(X, layout, k, recall, seed, facts)
    return Neighbours(
        RowLayout.of(comm, len(keys)), ids_of(keys), positions_of(lists.keys), lists.squares,
        exponent, facts,
    )  # fmt: skip


def nearest_rows(
    queries: np.ndarray, references: np.ndarray, layout: RowLayout, tie: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's distance to the nearest reference row, and that row's number. Collective.

    Distances within `tie` of the least count as equal, and the lowest row number wins.
    """
    queries = np.ascontiguousarray(queries, np.float64)
    references, keys = np.ascontiguousarray(references, np.float64), input_keys(layout)
    is_large = layout.n > 10_000 and references.shape[1] <= 12
    search = KDTree(references, keys).search if is_large else brute_force(references, keys)
    length = _TIED_CANDIDATES if tie else 1
    lists = search_all_ranks(layout.comm, queries, np.full(len(queries), -1), length, search)
    distances = np.sqrt(lists.squares)
    tied = np.where(distances <= distances[:, :1] + tie, lists.keys, NO_KEY)
    return distances[:, 0], ids_of(tied.min(axis=1))
