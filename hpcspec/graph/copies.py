"""One vertex for each distinct row, where copies would crowd a row's real neighbours out.

A row with as many copies as neighbours lists nothing else. Rounded, binary or repeated data would
then give a graph of islands.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hpcspec.graph.neighbors import Neighbours
from hpcspec.graph.signatures import RowFinder, row_signatures
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route, reduced
from hpcspec.parallel.rows import Matrix, RowLayout

_CROWDED_SHARE = 0.25
# With fewer distinct rows for each cluster or neighbour, their islands are the better graph.
_DISTINCT_PER_COUNT = 2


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

    def weighted(self, graph: Adjacency) -> Adjacency:
        """A graph of the distinct rows, with the input's ids, and heavier where rows repeat.

        Counts show where the data is dense. In full, one huge count would make a cluster by itself.
        """
        distinct = np.flatnonzero(self.counts)
        table = np.column_stack([self.start + distinct, self.counts[distinct]])
        ids, counts = RowLayout.of(self.comm, len(distinct)).fetch(table, graph.ids).T
        return replace(graph.scaled(np.sqrt(counts)), ids=np.ascontiguousarray(ids))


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
