"""One vertex for each distinct row, where copies would crowd a row's real neighbours out.

A row with as many copies as neighbours lists nothing else. Rounded, binary or repeated data would
then give a graph of islands.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hpcspec.graph.neighbors import Neighbours
from hpcspec.graph.signatures import RowFinder, row_signatures
from hpcspec.graph.weights import Places
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route, reduced
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.rows import Matrix, RowLayout

_CROWDED_SHARE = 0.25
# With fewer distinct rows for each cluster or neighbour, their islands are the better graph.
_DISTINCT_PER_COUNT = 2
# Shares of an average cluster from which a row may be one: anywhere, and if it lies apart.
_LARGE_SHARE, _APART_SHARE = 0.6, 0.05
# The peak of a rounded or binary cluster outweighs its neighbours too, but by less.
_PEAK = 4


@dataclass(frozen=True, eq=False)
class HeavyRows:
    """This rank's distinct rows whose copies are a good part of an average cluster.

    As one vertex, such a row has no weight inside, and must list other rows however far they are.
    """

    vertices: np.ndarray
    ids: np.ndarray
    shares: np.ndarray
    """Of an average cluster."""
    around: np.ndarray
    """The shares of each one's neighbours."""
    is_far: np.ndarray
    """Which of those have all their own neighbours nearer."""

    def _are_apart(self, rivals: np.ndarray) -> np.ndarray:
        return (self.is_far.mean(axis=1) > 0.5) & (self.shares > 2 * rivals.sum(axis=1))

    def masses(self) -> np.ndarray:
        """The ids of those that look like a cluster by themselves."""
        typical = self.around.shape[1] * np.median(self.around, axis=1)
        is_large = (self.shares >= _LARGE_SHARE) & (self.shares > _PEAK * typical)
        return self.ids[is_large | self._are_apart(self.around)]

    def forced_edges(self) -> Places:
        """The edges by which a few of them, lying apart, reach the rest."""
        are_apart = self._are_apart(self.around * self.is_far)
        rows, places = np.nonzero(self.is_far & are_apart[:, None])
        return self.vertices[rows], places


@dataclass(frozen=True, eq=False)
class MergedLayout(RowLayout):
    """The input's layout, in which a row's first copy stands for all. Methods are collective."""

    firsts: np.ndarray
    """The number of each own row's first copy."""
    counts: np.ndarray
    """How many rows each own one stands for."""

    def place(self, rows: np.ndarray, indices: np.ndarray, fill: float = 0) -> np.ndarray:
        """What is delivered to a row reaches its copies too."""
        return self.fetch(super().place(rows, indices, fill), self.firsts)

    def counts_of(self, rows: np.ndarray) -> np.ndarray:
        return self.fetch(self.counts, rows)

    def weighted(self, graph: Adjacency) -> Adjacency:
        """A graph of the distinct rows, with the input's ids, and heavier where rows repeat.

        Counts show where the data is dense. In full, one huge count would make a cluster by itself.
        """
        ids = self._input_ids(graph.ids)
        return replace(graph.scaled(np.sqrt(self.counts_of(ids))), ids=ids)

    def _input_ids(self, vertices: np.ndarray) -> np.ndarray:
        kept = self.start + np.flatnonzero(self.counts)
        return RowLayout.of(self.comm, len(kept)).fetch(kept, vertices)

    def heavy_rows(self, distinct: Neighbours, n_clusters: int) -> HeavyRows:
        k, average = distinct.positions.shape[1], self.n / n_clusters
        ids = self._input_ids(distinct.ids)
        counts = self.counts_of(ids)
        heavy = np.flatnonzero(counts > max(k, _APART_SHARE * average))
        table = np.column_stack([counts, distinct.squares[:, -1]])
        listed = distinct.layout.fetch(table, distinct.positions[heavy].ravel())
        around, reaches = listed.T.reshape(2, len(heavy), k)
        is_far = distinct.squares[heavy] > reaches
        return HeavyRows(heavy, ids[heavy], counts[heavy] / average, around / average, is_far)

    def with_islands(self, masses: np.ndarray, n_neighbors: int, seed: int) -> MergedLayout:
        """Give each of the `masses` its share of the vertices, and enough to fill their lists."""
        totals = self.counts_of(masses)
        merged_share = self.comm.allreduce(np.count_nonzero(self.counts)) / self.n
        chances = np.maximum(merged_share, 4 * (n_neighbors + 10) / totals)
        rows = np.flatnonzero(np.isin(self.firsts, masses))
        draws = uniform(substream(seed, "islands"), self.start + rows, 1)[:, 0]
        mass = np.searchsorted(masses, self.firsts[rows])
        is_kept = (draws < chances[mass]) | (self.counts[rows] > 0)
        vertices = reduced(self.comm, np.bincount(mass[is_kept], minlength=len(masses)))
        counts = self.counts.astype(np.float64)
        counts[rows[is_kept]] = (totals / vertices)[mass[is_kept]]
        return replace(self, counts=counts)


def merged_if_crowded(
    X: Matrix, layout: RowLayout, neighbours: Neighbours, count: int
) -> MergedLayout | None:
    """None unless copies harm a graph for `count` clusters or vectors. Collective."""
    comm, k = layout.comm, neighbours.squares.shape[1]
    if comm.allreduce(np.count_nonzero(neighbours.squares[:, 0] == 0)) <= k:
        return None
    signatures = row_signatures(X)
    firsts = RowFinder(comm, signatures).find(signatures)
    route = Route(comm, layout.owners(firsts))
    counts = np.bincount(route.send(firsts) - layout.start, minlength=layout.n_local)
    sums = [np.count_nonzero(counts), (counts > k).sum(), counts @ np.minimum(counts - 1, k)]
    distinct, islands, listed_copies = reduced(comm, np.array(sums))
    # A lone island, such as the rows of zeros, may well be a cluster.
    is_crowded = islands > 1 or listed_copies > _CROWDED_SHARE * layout.n * k
    if is_crowded and distinct > _DISTINCT_PER_COUNT * max(count, k):
        return MergedLayout(comm, layout.offsets, firsts, counts)
    return None
