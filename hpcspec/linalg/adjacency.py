"""A weighted undirected graph whose vertices are spread over the ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from hpcspec.parallel.exchange import Route, all_rows, csr_from_parts, index_type
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.rows import RowLayout, all_sparse_rows

# Rows of a block this far apart are seldom in the cache together.
_NEAR_POSITIONS = 8000


@dataclass(frozen=True, eq=False)
class Adjacency:
    """This rank's rows of a symmetric W with positive float64 weights and no diagonal.

    Vertices may be ordered for locality, so all randomness and ties go by `ids`, their row numbers
    in the user's input.
    """

    halo: Halo
    indptr: np.ndarray
    weights: np.ndarray
    ids: np.ndarray
    is_spatial: bool = False
    """Whether it is known to join near points in few dimensions, which makes it like a mesh."""

    @classmethod
    def from_rows(cls, rows: sp.csr_array, layout: RowLayout, ids: np.ndarray) -> Adjacency:
        """From CSR rows with global columns. Collective."""
        weights = rows.data.astype(np.float64, copy=False)
        return cls(Halo(layout, rows.indices), rows.indptr.astype(np.int64), weights, ids)

    @property
    def layout(self) -> RowLayout:
        return self.halo.layout

    @property
    def columns(self) -> np.ndarray:
        """Each edge's other end, as a position in an array extended by the halo."""
        return self.halo.columns

    @cached_property
    def degrees(self) -> np.ndarray:
        return self._local_matrix() @ np.ones(self.halo.size)

    def _local_matrix(self) -> sp.csr_array:
        return csr_from_parts(self.weights, self.columns, self.indptr, self.halo.size)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """This rank's rows of W times a vector. Collective."""
        return self._local_matrix() @ self.halo.extend(vector)

    def mean_under_step(self, vector: np.ndarray) -> np.ndarray:
        """The mean of w_ij vector_j over a random walk's step from each i. Collective."""
        matrix = self._local_matrix()
        matrix.data = self.weights / np.repeat(self.degrees, np.diff(self.indptr)) * self.weights
        return matrix @ self.halo.extend(vector)

    def scaled(self, factors: np.ndarray) -> Adjacency:
        """The graph with each weight times the `factors` of both its ends. Collective."""
        ends = np.repeat(factors, np.diff(self.indptr)) * self.halo.extend(factors)[self.columns]
        return replace(self, weights=self.weights * ends)

    def rows(self, names: np.ndarray | None = None) -> sp.csr_array:
        """CSR rows with global columns, or with vertex i's column called names[i]. Collective."""
        extended = self.halo.indices if names is None else self.halo.extend(names)
        return csr_from_parts(self.weights, extended[self.columns], self.indptr, self.layout.n)

    def restricted(self, keep: np.ndarray) -> Adjacency:
        """The graph of the vertices in the mask `keep`, a union of components. Collective."""
        layout = RowLayout.of(self.layout.comm, int(keep.sum()))
        rows = self.rows(layout.start + np.cumsum(keep) - 1)[np.flatnonzero(keep)]
        part = Adjacency.from_rows(rows, layout, self.ids[keep])
        return replace(part, is_spatial=self.is_spatial)

    def is_scattered(self) -> bool:
        """Whether most edges of a large graph join far-apart positions. Collective."""
        edges = np.arange(0, len(self.columns), max(len(self.columns) // 1000, 1))
        rows = self.layout.start + np.searchsorted(self.indptr, edges, side="right")
        is_far = np.abs(self.halo.indices[self.columns[edges]] - rows) > _NEAR_POSITIONS
        return self.layout.comm.allreduce(2 * int(is_far.sum()) - len(edges)) > 0

    def permuted(self, positions: np.ndarray) -> Adjacency:
        """The same graph in even shares, with vertex i at global `positions[i]`. Collective."""
        layout = RowLayout.even(self.layout.comm, self.layout.n)
        route = Route(layout.comm, layout.owners(positions))
        order = np.empty(layout.n_local, np.int64)
        order[route.send(positions) - layout.start] = np.arange(layout.n_local)
        rows = route.send_sparse(self.rows(positions.astype(index_type(layout.n))))[order]
        return Adjacency.from_rows(rows, layout, route.send(self.ids)[order])

    def gathered(self) -> tuple[np.ndarray, np.ndarray]:
        """A small graph's dense W in order of id, and this rank's places in it. Collective."""
        order = np.argsort(all_rows(self.layout.comm, self.ids))
        dense = all_sparse_rows(self.layout.comm, self.rows()).toarray()
        return dense[np.ix_(order, order)], np.argsort(order)[self.layout.start : self.layout.stop]
