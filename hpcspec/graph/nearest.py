"""For some of a graph's vertices, the nearest of the others."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route
from hpcspec.parallel.grouping import ranges


def nearest_source(graph: Adjacency, is_source: np.ndarray) -> np.ndarray:
    """The global position of the source fewest edges from each vertex, or -1. Collective.

    Among equally near ones, a vertex follows its heaviest edge, and then the lowest id.
    """
    layout, halo = graph.layout, graph.halo
    source = np.where(is_source, layout.indices(), -1)
    is_open = halo.extend(~is_source)
    front = np.flatnonzero(is_source & (graph.times(~is_source * 1.0) > 0))
    while layout.comm.allreduce(len(front)):
        edges = ranges(graph.indptr[front], graph.indptr[front + 1])
        senders = np.repeat(front, graph.indptr[front + 1] - graph.indptr[front])
        useful = is_open[graph.columns[edges]]
        edges, senders = edges[useful], senders[useful]
        targets = halo.indices[graph.columns[edges]]
        route = Route(layout.comm, layout.owners(targets))
        offers = route.send(np.column_stack([targets, graph.ids[senders], source[senders]]))
        order = np.lexsort((offers[:, 1], -route.send(graph.weights[edges]), offers[:, 0]))
        offers = offers[order[source[offers[order, 0] - layout.start] < 0]]
        best = offers[np.diff(offers[:, 0], prepend=-1) > 0]
        front = best[:, 0] - layout.start
        source[front] = best[:, 2]
        is_open[front + halo.own.start] = False
    return source
