"""Connected components of a distributed graph."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route, all_rows
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.rows import RowLayout


@inlined
def _root(parent: np.ndarray, vertex: int) -> int:
    while parent[vertex] != vertex:
        parent[vertex] = parent[parent[vertex]]
        vertex = parent[vertex]
    return vertex


@kernel
def _local_roots(indptr: np.ndarray, columns: np.ndarray, first: int, parent: np.ndarray) -> None:
    """Union-find over this rank's edges. The root of a ghost with an edge is an own vertex."""
    stop = first + len(indptr) - 1
    for i in range(len(indptr) - 1):
        root = _root(parent, first + i)
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            if parent[np.uint64(columns[e])] != root:
                other = _root(parent, np.int64(columns[e]))
                if first <= other < stop and other < root:
                    root, other = other, root
                parent[other] = root
                parent[columns[e]] = root
    for vertex in range(len(parent)):
        parent[vertex] = _root(parent, vertex)


def _links(halo: Halo, root: np.ndarray) -> np.ndarray:
    """Pairs of global rows: a root here, and that of a ghost which it reaches. Collective."""
    there = halo.extend(halo.indices.take(root[halo.own]))
    # Both ends of an edge between ranks see it, so the ghosts of earlier ranks suffice.
    ghosts = np.flatnonzero(root[: halo.own.start] >= halo.own.start)
    roots, there = root.take(ghosts), there.take(ghosts)
    # Most ghosts of one root repeat the same pair.
    one_ghost = np.empty(halo.size, np.intp)
    one_ghost[roots] = np.arange(len(ghosts))
    example = one_ghost.take(roots)
    is_new = (there != there.take(example)) | (example == np.arange(len(ghosts)))
    return np.column_stack([halo.indices.take(roots[is_new]), there[is_new]])


def _joined(layout: RowLayout, roots: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The lowest root that each of this rank's `roots` reaches over all ranks' `links`."""
    comm, parent = layout.comm, layout.indices()
    own = roots - layout.start
    while comm.allreduce(len(links)):
        route = Route(comm, layout.owners(links.max(axis=1)))
        arrived = route.send(links)
        np.minimum.at(parent, arrived.max(axis=1) - layout.start, arrived.min(axis=1))
        changed = True
        while comm.allreduce(int(changed)):  # Pointer jumping: a chain of m takes log m rounds.
            grandparents = layout.fetch(parent, parent[own])
            changed = not np.array_equal(grandparents, parent[own])
            parent[own] = grandparents
        links = layout.fetch(parent, links.reshape(-1)).reshape(-1, 2)
        links = links[links[:, 0] != links[:, 1]]
    return parent[own]


class Components:
    """The components, ranked by size and then by lowest id. Collective.

    Only the `listed` largest are known to every rank, as there may be millions. `counts` are the
    rows that each vertex stands for, which the sizes then count.
    """

    def __init__(self, graph: Adjacency, listed: int, counts: np.ndarray | None = None) -> None:
        halo, layout = graph.halo, graph.layout
        parent = np.arange(halo.size, dtype=graph.columns.dtype)
        _local_roots(graph.indptr, graph.columns, halo.own.start, parent)
        links = _links(halo, parent)

        # A piece is the part of a component that this rank can join up by itself.
        local_root = parent[halo.own] - halo.own.start
        is_root = local_root == np.arange(layout.n_local)
        self._piece = (np.cumsum(is_root) - 1)[local_root]
        heads = _joined(layout, np.flatnonzero(is_root) + layout.start, links)
        self._n_pieces = len(heads)
        self._route = Route(layout.comm, layout.owners(heads))
        names, self._component_of_piece = np.unique(self._route.send(heads), return_inverse=True)
        self._n_owned = len(names)

        counts = np.ones(layout.n_local, np.int64) if counts is None else counts
        sizes = np.rint(self._at_heads(np.add, counts, 0)).astype(np.int64)
        first_ids = self._at_heads(np.minimum, graph.ids, np.iinfo(np.int64).max)
        self._first_ids = first_ids
        table = np.column_stack([sizes, first_ids, names])
        table = all_rows(layout.comm, table[np.lexsort((first_ids, -sizes))[:listed]])
        table = table[np.lexsort((table[:, 1], -table[:, 0]))[:listed]]
        self.count = layout.comm.allreduce(len(names))
        self.isolated = layout.comm.allreduce(int((sizes == 1).sum()))
        self.sizes = table[:, 0]
        by_name = np.argsort(table[:, 2])
        places = by_name[np.searchsorted(table[by_name, 2], heads).clip(max=len(table) - 1)]
        self.rank = np.where(table[places, 2] == heads, places, listed)[self._piece]
        """Each of this rank's vertices' component, with `listed` standing for all the rest."""

    def _at_heads(self, combine: np.ufunc, values: np.ndarray, neutral: float) -> np.ndarray:
        pieces = np.full((self._n_pieces, *values.shape[1:]), neutral, values.dtype)
        combine.at(pieces, self._piece, values)
        totals = np.full((self._n_owned, *values.shape[1:]), neutral, values.dtype)
        combine.at(totals, self._component_of_piece, self._route.send(pieces))
        return totals

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each vertex, the sum of `values` over its component. Collective."""
        return self._at_vertices(self._at_heads(np.add, values, 0))

    def first_ids(self) -> np.ndarray:
        """For each vertex, the lowest id in its component. Collective."""
        return self._at_vertices(self._first_ids)

    def _at_vertices(self, at_heads: np.ndarray) -> np.ndarray:
        return self._route.reply(at_heads[self._component_of_piece])[self._piece]

    def describe(self) -> str:
        shown = ", ".join(map(str, self.sizes[:8]))
        more = ", ..." if self.count > min(len(self.sizes), 8) else ""
        return f"the graph has {self.count:,} components (sizes {shown}{more})"
