"""Making every community connected, which never lowers modularity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hpcspec.cluster.communities.level import Level, looked_up
from hpcspec.cluster.communities.moves import Rules
from hpcspec.cluster.communities.search import improved
from hpcspec.graph.components import Components
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.jit import kernel


@kernel
def _copy_inner_edges(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first: int,
    labels: np.ndarray,
    out_indptr: np.ndarray,
    out_columns: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    count = np.uint64(0)
    for i in range(len(indptr) - 1):
        label = labels[first + i]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out_columns[count], out_weights[count] = columns[e], weights[e]
            count += np.uint64(labels[np.uint32(columns[e])] == label)
        out_indptr[i + 1] = count


def _without_cut_edges(graph: Adjacency, partition: np.ndarray) -> Adjacency:
    """The graph of the edges inside communities. Collective."""
    indptr = np.zeros(len(graph.indptr), np.int64)
    columns, weights = np.empty_like(graph.columns), np.empty(len(graph.weights))
    _copy_inner_edges(
        graph.indptr, graph.columns, graph.weights, graph.halo.own.start,
        graph.halo.extend(partition), indptr, columns, weights,
    )  # fmt: skip
    halo = graph.halo.with_columns(columns[: indptr[-1]])
    return Adjacency(halo, indptr, weights[: indptr[-1]], graph.ids)


def _connected_parts(graph: Adjacency, partition: np.ndarray) -> np.ndarray:
    """For each vertex, the lowest id that it reaches inside its community. Collective."""
    return Components(_without_cut_edges(graph, partition), 1).first_ids()


def connected_communities(level: Level, partition: np.ndarray, rules: Rules) -> np.ndarray:
    """Split communities into connected parts, and let each join a neighbour. Collective.

    Returns, for each vertex, the lowest id in its community.
    """
    # Read as rows, the parts' lowest ids name them, and become the ids of the contracted level.
    by_row = replace(level, graph=replace(level.graph, ids=level.layout.indices()))
    parts, membership = by_row.contracted(level.numbered(_connected_parts(level.graph, partition)))
    rules = replace(rules, resolution=rules.resolution * (1 - 1e-9))  # On a tie, parts join.
    joined = improved(parts, parts.singletons(), parts.layout.n, rules, budget=0)
    return looked_up(membership, _connected_parts(parts.graph, joined))
