"""Merging a graph's vertices into aggregates, in the same way on any number of ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route, csr_from_parts, index_type, offsets_of
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.random import row_hashes
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import prefetch_item

# Just under a half, so that rounding never decides between weights such as 0.1 and 0.2.
_STRONG_SHARE = 0.4987
# A vertex this much more loosely attached than the rest is a cluster of its own, and merging it
# would lose an eigenvector.
_LOOSE_SHARE = 0.1
_LAST = np.uint64(2**64 - 1)
_AHEAD = 8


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


@inlined
def prefetch_row(columns: np.ndarray, weights: np.ndarray, start: int) -> None:
    """Start fetching the first dozen entries of a row."""
    prefetch_item(columns, start)
    prefetch_item(columns, start + 12)
    prefetch_item(weights, start)
    prefetch_item(weights, start + 8)


@kernel
def _merge_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    row_group: np.ndarray,
    column_group: np.ndarray,
    out_indptr: np.ndarray,
    out_columns: np.ndarray,
    out_weights: np.ndarray,
    ends: np.ndarray,
    members: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(row_group)):  # A counting sort, which moves each group's start to its end.
        members[ends[row_group[i]]] = i
        ends[row_group[i]] += 1
    start, at = np.uint64(0), 0
    for group in range(len(sums)):
        stop = start
        sums[group] = 1.0  # A group that seems listed already gets no edge to itself.
        while at < ends[group]:
            if at + 2 * _AHEAD < len(members):
                prefetch_item(indptr, members[at + 2 * _AHEAD])
                prefetch_row(columns, weights, indptr[members[at + _AHEAD]])
            row = np.uint32(members[at])
            for e in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                other = np.uint32(column_group[np.uint32(columns[e])])
                out_columns[stop] = other
                stop += np.uint64(sums[other] == 0)
                sums[other] += weights[e]
            at += 1
        for e in range(start, stop):
            other = np.uint32(out_columns[e])
            out_weights[e], sums[other] = sums[other], 0.0
        sums[group], out_indptr[group + 1], start = 0.0, stop, stop


def _merged(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    row_group: np.ndarray,
    column_group: np.ndarray,
    n_groups: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (indptr, columns, weights) between groups, from those of `rows`."""
    indptr = np.zeros(n_groups + 1, np.int64)
    columns, weights = np.empty(len(rows[1]) + 1, column_group.dtype), np.empty(len(rows[1]))
    _merge_rows(
        *rows, row_group, column_group, indptr, columns, weights,
        offsets_of(np.bincount(row_group, minlength=n_groups)), np.empty_like(row_group),
        np.zeros(n_groups),
    )  # fmt: skip
    return indptr, columns[: indptr[-1]], weights[: indptr[-1]]


def contract(
    graph: Adjacency, mass: np.ndarray, group: np.ndarray, layout: RowLayout, ids: np.ndarray
) -> Coarsening:
    """The graph of groups, with its columns in no order. Collective.

    `group` holds each extended vertex's row in `layout`, and `ids` those of this rank's groups.
    """
    comm, seen = layout.comm, Halo(layout, group)
    own = seen.columns[graph.halo.own]
    membership = seen.with_columns(own)
    masses = seen.accumulate(np.bincount(own, mass, seen.size).astype(np.float64, copy=False))
    edges = (graph.indptr, graph.columns, graph.weights)
    indptr, columns, weights = _merged(edges, own, seen.columns, seen.size)
    if comm.size == 1:
        return Coarsening(
            Adjacency(seen.with_columns(columns), indptr, weights, ids), masses, membership
        )

    # Each rank has summed its own members' edges; a group's owner adds up these parts.
    names, filled = seen.indices.astype(index_type(layout.n)), np.flatnonzero(np.diff(indptr))
    route = Route(comm, layout.owners(names[filled]))
    parts = csr_from_parts(weights, names[columns], np.append(0, indptr[filled + 1]), layout.n)
    del columns, weights
    parts = route.send_sparse(parts)
    halo = Halo(layout, parts.indices)
    kind = halo.columns.dtype
    rows = (route.send(names[filled]) - layout.start + halo.own.start).astype(kind)
    edges = (parts.indptr.astype(np.int64), halo.columns, parts.data)
    indptr, columns, weights = _merged(edges, rows, np.arange(halo.size, dtype=kind), halo.size)
    indptr = indptr[halo.own.start : halo.own.stop + 1]
    return Coarsening(
        Adjacency(halo.with_columns(columns), indptr, weights, ids), masses, membership
    )


def _parents(halo: Halo, neighbour: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """A forest: each vertex points at its chosen neighbour, if that one's turn is earlier."""
    itself = np.arange(halo.own.start, halo.own.stop)
    parent = np.where(turn[neighbour] < turn[halo.own], neighbour, itself)
    # A root with no children would stay single, so it joins its neighbour's tree.
    is_childless = halo.accumulate(np.bincount(parent, minlength=halo.size)) == 1
    is_single = halo.extend(is_childless & (parent == itself))
    return np.where(is_single[halo.own] & ~is_single[neighbour], neighbour, parent)


def trees(
    halo: Halo, neighbour: np.ndarray, turn: np.ndarray
) -> tuple[np.ndarray, np.ndarray, RowLayout]:
    """Join vertices to their chosen neighbours, in trees that random turns keep small. Collective.

    Returns each extended vertex's tree, the mask of this rank's roots, and their layout.
    """
    comm, parent = halo.layout.comm, _parents(halo, neighbour, turn)
    is_root = parent == np.arange(halo.own.start, halo.own.stop)
    layout = RowLayout.of(comm, int(is_root.sum()))
    tree = np.full(halo.size, -1, index_type(layout.n))
    tree[parent[is_root]] = layout.indices()
    own, waiting = tree[halo.own], np.flatnonzero(~is_root)
    halo.update(tree)
    while comm.allreduce(len(waiting)):
        own[waiting] = tree[parent[waiting]]
        waiting = waiting[own[waiting] < 0]
        halo.update(tree)
    return tree, is_root, layout


def _aggregates(
    graph: Adjacency, loose: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, RowLayout]:
    """The `trees` in which each vertex chooses its first strong neighbour in a hashed order."""
    halo = graph.halo
    turn = halo.extend(np.where(loose, _LAST, row_hashes(seed, graph.ids)))
    neighbour = _first_strong_neighbours(
        graph.indptr, graph.columns, graph.weights, halo.own.start, turn
    )
    return trees(halo, neighbour, turn)


def _with_sorted_columns(graph: Adjacency) -> Adjacency:
    rows = csr_from_parts(graph.weights.copy(), graph.columns.copy(), graph.indptr, graph.halo.size)
    rows.sort_indices()
    columns = rows.indices.astype(graph.columns.dtype, copy=False)
    return Adjacency(graph.halo.with_columns(columns), graph.indptr, rows.data, graph.ids)


def attachment(graph: Adjacency, mass: np.ndarray) -> float:
    """Total degree over total mass: the typical energy of a single vertex. Collective."""
    comm = graph.layout.comm
    return comm.allreduce(graph.degrees.sum()) / comm.allreduce(mass.sum())


def coarsen(graph: Adjacency, mass: np.ndarray, seed: int) -> Coarsening:
    """The Galerkin graph of the aggregates, each owned by the rank of its root. Collective."""
    loose = graph.degrees < _LOOSE_SHARE * attachment(graph, mass) * mass
    tree, is_root, layout = _aggregates(graph, loose, seed)
    if layout.n > 0.7 * graph.layout.n:
        tree, is_root, layout = _aggregates(graph, np.zeros_like(loose), seed)

    coarse = contract(graph, mass, tree, layout, graph.ids[is_root])
    membership = Halo(layout, tree[graph.halo.own])  # Without the neighbours' aggregates.
    return Coarsening(_with_sorted_columns(coarse.graph), coarse.mass, membership)
