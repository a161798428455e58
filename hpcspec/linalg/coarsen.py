"""Merging a graph's vertices into aggregates, in the same way on any number of ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.assemble import assemble
from hpcspec.parallel.grouping import order_by_group
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import row_hashes
from hpcspec.parallel.rows import RowLayout

# Just under a half, so that rounding never decides between weights such as 0.1 and 0.2.
_STRONG_SHARE = 0.4987
# A vertex this much more loosely attached than the rest is a cluster of its own, and merging it
# would lose an eigenvector.
_LOOSE_SHARE = 0.1
_LAST = np.uint64(2**64 - 1)


@dataclass(frozen=True, eq=False)
class Coarsening:
    graph: Adjacency
    mass: np.ndarray
    membership: Halo
    """Its columns are the aggregates of this rank's fine vertices."""


@kernel
def _first_strong_neighbours(
    indptr: np.ndarray, columns: np.ndarray, weights: np.ndarray, first: int, turn: np.ndarray
) -> np.ndarray:
    chosen = np.empty(len(indptr) - 1, np.int64)
    for i in range(len(chosen)):
        edges = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        heaviest = 0.0
        for e in edges:
            heaviest = max(heaviest, weights[e])
        best, best_turn = first + i, _LAST
        for e in edges:
            offer = turn[np.uint32(columns[e])] if weights[e] >= _STRONG_SHARE * heaviest else _LAST
            best = columns[e] if offer < best_turn else best
            best_turn = min(offer, best_turn)
        chosen[i] = best if turn[first + i] != _LAST else first + i
    return chosen


@kernel
def _contract(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first: int,
    group: np.ndarray,
    members: np.ndarray,
    out_pairs: np.ndarray,
    out_weights: np.ndarray,
    slot: np.ndarray,
) -> int:
    """Sum the edges between each pair of groups; `members` lists the vertices group by group."""
    count, row_start, row = 0, 0, -1
    for i in members:
        if group[first + i] != row:
            row, row_start = group[first + i], count
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            other = group[np.uint32(columns[e])]
            if other == row:
                continue
            if slot[other] < row_start:
                slot[other] = count
                out_pairs[count, 0], out_pairs[count, 1], out_weights[count] = row, other, 0.0
                count += 1
            out_weights[slot[other]] += weights[e]
    return count


def _parents(graph: Adjacency, loose: np.ndarray, seed: int) -> np.ndarray:
    """A forest: each vertex points at its first strong neighbour in a hashed order, if earlier."""
    halo = graph.halo
    itself = np.arange(halo.own.start, halo.own.stop)
    turn = halo.extend(np.where(loose, _LAST, row_hashes(seed, graph.ids)))
    neighbour = _first_strong_neighbours(
        graph.indptr, graph.columns, graph.weights, halo.own.start, turn
    )
    parent = np.where(turn[neighbour] < turn[halo.own], neighbour, itself)
    # A root with no children would stay single, so it joins its neighbour's tree.
    is_childless = halo.accumulate(np.bincount(parent, minlength=halo.size)) == 1
    is_single = halo.extend(is_childless & (parent == itself))
    return np.where(is_single[halo.own] & ~is_single[neighbour], neighbour, parent)


def _aggregates(graph: Adjacency, parent: np.ndarray) -> tuple[np.ndarray, np.ndarray, RowLayout]:
    """Number the trees. Returns each extended vertex's tree, the roots' mask and their layout."""
    halo, comm = graph.halo, graph.layout.comm
    is_root = parent == np.arange(halo.own.start, halo.own.stop)
    layout = RowLayout.of(comm, int(is_root.sum()))
    tree = np.full(halo.size, -1)
    tree[parent[is_root]] = layout.indices()
    own, waiting = tree[halo.own], np.flatnonzero(~is_root)
    halo.update(tree)
    while comm.allreduce(len(waiting)):
        own[waiting] = tree[parent[waiting]]
        waiting = waiting[own[waiting] < 0]
        halo.update(tree)
    return tree, is_root, layout


def attachment(graph: Adjacency, mass: np.ndarray) -> float:
    """Total degree over total mass: the typical energy of a single vertex. Collective."""
    comm = graph.layout.comm
    return comm.allreduce(graph.degrees.sum()) / comm.allreduce(mass.sum())


def coarsen(graph: Adjacency, mass: np.ndarray, seed: int) -> Coarsening:
    """The Galerkin graph of the aggregates, each owned by the rank of its root. Collective."""
    loose = graph.degrees < _LOOSE_SHARE * attachment(graph, mass) * mass
    tree, is_root, layout = _aggregates(graph, _parents(graph, loose, seed))
    if layout.n > 0.7 * graph.layout.n:
        tree, is_root, layout = _aggregates(graph, _parents(graph, np.zeros_like(loose), seed))

    seen = Halo(layout, tree)
    own = graph.halo.own
    members = order_by_group(seen.columns[own], seen.size)
    pairs = np.empty((len(graph.weights), 2), np.int32)
    weights = np.empty(len(graph.weights))
    count = _contract(
        graph.indptr, graph.columns, graph.weights, own.start, seen.columns, members,
        pairs, weights, np.full(seen.size, -1),
    )  # fmt: skip
    ends = seen.indices[pairs[:count]]
    rows = assemble(layout, ends[:, 0], ends[:, 1], weights[:count])

    membership = Halo(layout, tree[own])
    masses = np.bincount(membership.columns, mass, membership.size).astype(np.float64)
    coarse = Adjacency.from_rows(rows, layout, graph.ids[is_root])
    return Coarsening(coarse, membership.accumulate(masses), membership)
