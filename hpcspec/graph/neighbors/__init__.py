"""The one neighbour search: distributed, with ties broken by global row."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.graph.neighbors.dense import CellIndex, approximate_neighbours, exact_neighbours
from hpcspec.graph.neighbors.kdtree import KDTree
from hpcspec.graph.neighbors.lists import (
    MAX_ROWS,
    NO_KEY,
    ids_of,
    outside_keys,
    positions_of,
    search_all_ranks,
)
from hpcspec.graph.neighbors.recall import input_keys
from hpcspec.graph.neighbors.scan import brute_force
from hpcspec.graph.neighbors.space import LARGEST_QUERY_EXPONENT, Space
from hpcspec.graph.neighbors.sparse import SparseIndex, sparse_neighbours
from hpcspec.graph.neighbors.spatial import Regions, spatial_neighbours
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.resuming import Step, Work, kept
from hpcspec.parallel.rows import Matrix, RowLayout

# Up to this many multiplications, an exact search is about as quick as tuning an approximate one.
_EXACT_WORK = 2e10
EXACT_SPARSE_ROWS = 30_000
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
    is_spatial: bool = False
    """Whether the rows are points in few dimensions."""

    def packed(self) -> Work:
        rows = {"ids": self.ids, "positions": self.positions, "squares": self.squares}
        values = {"exponent": self.exponent, "facts": self.facts, "is_spatial": self.is_spatial}
        return Work(rows, values)

    @classmethod
    def unpacked(cls, comm: MPI.Intracomm, work: Work) -> Neighbours:
        """Collective."""
        fields: dict[str, Any] = work.values | work.rows
        return cls(RowLayout.of(comm, len(fields["ids"])), **fields)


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
    return kept(
        layout.comm,
        lambda: Step("neighbours", [layout.n, X.shape[1], k, metric, search, recall, seed]),
        partial(_searched, X, layout, k, metric, search, recall, seed),
        Neighbours.packed,
        partial(Neighbours.unpacked, layout.comm),
    )


def _searched(
    X: Matrix, layout: RowLayout, k: int, metric: str, search: str, recall: float | None, seed: int
) -> Neighbours:
    comm, n = layout.comm, layout.n
    if n > MAX_ROWS:
        raise InputError(f"the neighbour search takes up to {MAX_ROWS:,} rows, not {n:,}")
    space = Space(X, layout, metric)
    X, layout, is_sparse = space.points, space.layout, space.is_sparse

    is_small = n <= EXACT_SPARSE_ROWS if is_sparse else n * n * (X.shape[1] + 16) <= _EXACT_WORK
    is_exact = search == "exact" or recall == 1 or (search == "auto" and is_small)
    is_exact |= space.is_spatial
    facts = {"method": "exact" if is_exact else "approximate", "n_neighbors": k, "recall": 1.0}
    if is_sparse:
        keys, lists = sparse_neighbours(X, layout, k, 1 if is_exact else recall, seed, facts)
    elif space.is_spatial:
        keys, lists = spatial_neighbours(X, layout, k, seed)
    elif is_exact:
        keys, lists = exact_neighbours(X, layout, k, seed)
    else:
        keys, lists = approximate_neighbours(X, layout, k, recall, seed, facts)
    return Neighbours(
        RowLayout.of(comm, len(keys)), ids_of(keys), positions_of(lists.keys), lists.squares,
        space.exponent, facts, space.is_spatial,
    )  # fmt: skip


class NeighbourIndex:
    """Searches the rows X for outside queries, as `find_neighbours` did with `facts`. Collective.

    Nothing is tuned to the queries, so a query's list does not depend on the others.
    """

    def __init__(
        self, X: Matrix, layout: RowLayout, metric: str, seed: int, facts: dict[str, Any]
    ) -> None:
        space = self.space = Space(X, layout, metric)
        self._k = facts["n_neighbors"]
        self._index: SparseIndex | Regions | CellIndex
        if space.is_sparse:
            self._index = SparseIndex(space.points, space.layout, seed, facts)
        elif space.is_spatial:
            self._index = Regions(space.points, space.layout, seed)
        else:
            self._index = CellIndex(space.points, space.layout, seed, facts)

    def search(self, queries: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of each query's nearest rows, and `squares` as in Neighbours. Collective."""
        points, has_no_direction = self.space.place(queries)
        lists = self._index.nearest_to(points, self._k)
        lists.squares[has_no_direction] = 2
        return ids_of(lists.keys), lists.squares


def nearest_rows(
    queries: np.ndarray, references: np.ndarray, layout: RowLayout, tie: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's distance to the nearest reference row, and that row's number. Collective.

    Distances within `tie` of the least count as equal, and the lowest row number wins.
    """
    bound = 2.0**LARGEST_QUERY_EXPONENT
    queries = np.ascontiguousarray(np.nan_to_num(queries).clip(-bound, bound), np.float64)
    references, keys = np.ascontiguousarray(references, np.float64), input_keys(layout)
    repays_a_tree = layout.comm.allreduce(len(queries)) > 200 and layout.n > 10_000
    is_large = repays_a_tree and references.shape[1] <= 12
    search = KDTree(references, keys).search if is_large else brute_force(references, keys)
    length = _TIED_CANDIDATES if tie else 1
    lists = search_all_ranks(layout.comm, queries, outside_keys(len(queries)), length, search)
    distances = np.sqrt(lists.squares)
    tied = np.where(distances <= distances[:, :1] + tie, lists.keys, NO_KEY)
    return distances[:, 0], ids_of(tied.min(axis=1))
