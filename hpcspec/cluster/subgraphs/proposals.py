"""From leverages to proposed subgraphs: greedy growth among the vertices of highest leverage."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from hpcspec.cluster.subgraphs.surprise import local_surprise, surprise
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import all_rows, csr_from_parts, offsets_of
from hpcspec.parallel.grouping import ranges
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import row_hashes

SMALLEST = 4
# Each part of the spectrum names one vertex in so many, within these limits.
_ONE_IN, _FEWEST, _MOST = 20, 1500, 5000
_SEEDS = 5000
# A path ends once it mostly runs where this many went before, as they all do among hubs,
# unless it is all but a clique.
_WORN, _NEAR_CLIQUE = 16, 0.9
# Leverages are compared in steps of this ratio, so that rounding decides nothing.
_STEPS_PER_OCTAVE, _NO_LEVERAGE = 8, 1e-6
# Growth ends where the best next vertex has under this share of a member's links.
_COHESION = 0.3
_TIGHT = 0.7
_HOPELESS = -5
_LARGEST_CORE, _MOST_COMPARED = 2000, 200


@kernel
def _grow(
    indptr: np.ndarray, columns: np.ndarray, shares: np.ndarray, degrees: np.ndarray,
    least_density: float, paths: np.ndarray, gains: np.ndarray,
) -> None:  # fmt: skip
    """Continue each path from its first vertex, by the one with most links beyond the expected.

    gains[p, s] is the number of links that the best next vertex has to the first s.
    """
    links, visits = np.zeros(len(degrees), np.int64), np.zeros(len(degrees), np.int64)
    frontier = np.empty(len(degrees), np.int64)
    for p in range(len(paths)):
        frontier[0], links[paths[p, 0]] = paths[p, 0], 1
        reached, edges, volume, worn = 1, 0, 0.0, 0
        for size in range(1, paths.shape[1]):
            newest = frontier[size - 1]
            volume += degrees[newest]
            worn += visits[newest] >= _WORN
            visits[newest] += 1
            for e in range(indptr[newest], indptr[newest + 1]):
                if not links[columns[e]]:
                    frontier[reached] = columns[e]
                    reached += 1
                links[columns[e]] += 1
            best, best_key = -1, -(1 << 62)
            for place in range(size, reached):
                vertex = frontier[place]
                # Ties by leverage can all lead into a community and to its hubs. So odd paths set
                # out along the edge in most triangles, and go on by the lowest degree.
                doubt = p % 2 * int(degrees[vertex])
                if p % 2 and size == 1 and reached <= _MOST_COMPARED:
                    doubt = reached
                    for e in range(indptr[vertex], indptr[vertex + 1]):
                        doubt -= links[columns[e]] > 0
                tie = (doubt << 20) + vertex
                key = ((links[vertex] - int(shares[vertex] * volume + 0.5)) << 44) - tie
                if key > best_key:
                    best, best_key = place, key
            if best < 0:
                break
            gain = gains[p, size] = links[frontier[best]]
            is_thin = 2 * (edges + gain) < least_density * size * (size + 1)
            is_worn = 2 * worn > size + SMALLEST and gain < _NEAR_CLIQUE * size
            if is_thin or is_worn or gain * size < 2 * _COHESION * edges:
                break
            frontier[size], frontier[best] = frontier[best], frontier[size]
            paths[p, size] = frontier[size]
            edges += gain
        for place in range(reached):
            links[frontier[place]] = 0


def _highest(graph: Adjacency, leverages: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
    """The global positions of the `count` vertices of highest leverage, in order."""
    able = np.flatnonzero((leverages > _NO_LEVERAGE) & (np.diff(graph.indptr) >= SMALLEST - 1))
    steps = np.floor(1024.37 - _STEPS_PER_OCTAVE * np.log2(leverages[able])).astype(np.uint64)
    keys = (steps << np.uint64(52)) | (hashes[able] >> np.uint64(12))
    mine = np.argpartition(keys, count)[:count] if count < len(keys) else slice(None)
    comm = graph.layout.comm
    order = np.argsort(all_rows(comm, keys[mine]))[:count]
    return all_rows(comm, able[mine] + graph.layout.start)[order]


def candidates(graph: Adjacency, leverages: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """The global positions that stand out in any of the parts, by their best place. Collective."""
    count = int(np.clip(graph.layout.n // _ONE_IN, _FEWEST, _MOST))
    hashes = row_hashes(seed, graph.ids)
    lists = [_highest(graph, each, hashes, count) for each in leverages]
    places = np.concatenate([np.arange(len(each)) for each in lists])
    merged = np.concatenate(lists)[np.argsort(places, kind="stable")]
    return merged[np.sort(np.unique(merged, return_index=True)[1])]


def _induced(graph: Adjacency, vertices: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
    """The edges among `vertices`, numbered in their order, and their degrees, on every rank."""
    comm, start = graph.layout.comm, graph.layout.start
    numbers = np.flatnonzero((vertices >= start) & (vertices < graph.layout.stop))
    own = vertices[numbers] - start
    names = np.full(graph.layout.n_local, -1, np.int32)
    names[own] = numbers
    first, last = graph.indptr[own], graph.indptr[own + 1]
    ends = graph.halo.extend(names)[graph.columns[ranges(first, last)]]
    lengths = np.diff(offsets_of(ends >= 0)[offsets_of(last - first)])
    ends, order = all_rows(comm, ends[ends >= 0]), np.argsort(all_rows(comm, numbers))
    ones, indptr = np.ones(len(ends), np.int32), offsets_of(all_rows(comm, lengths))
    degrees = all_rows(comm, (last - first).astype(np.float64))
    return csr_from_parts(ones, ends, indptr, len(vertices))[order], degrees[order]


def _core(edges: sp.csr_array, alive: np.ndarray, least: int = SMALLEST - 1) -> np.ndarray:
    """The part of a mask in which every vertex has at least so many neighbours."""
    while (weak := alive & (edges @ alive.astype(np.int32) < least)).any():
        alive = alive & ~weak
    return alive


def _innermost_core(edges: sp.csr_array) -> np.ndarray:
    """The vertices of the highest k-core, or of its first component."""
    members = np.arange(edges.shape[0])
    least, most = 0, int(np.diff(edges.indptr).max(initial=0))
    while least < most:
        middle = (least + most + 1) // 2
        inner = np.flatnonzero(_core(edges, np.ones(len(members), bool), middle))
        if len(inner):
            least, members, edges = middle, members[inner], edges[inner][:, inner]
        else:
            most = middle - 1
    return members[connected_components(edges, directed=False)[1] == 0]


def _best_prefixes(
    n: int, volume: int, paths: np.ndarray, gains: np.ndarray, degrees: np.ndarray,
    min_density: float,
) -> np.ndarray:  # fmt: skip
    """Rows of (rough score, path, size): each path's best prefix, and its best tight one."""
    sizes = np.arange(1, paths.shape[1])
    edges = gains.cumsum(axis=1)[:, :-1]
    path, last = np.nonzero((paths[:, :-1] >= 0) & (2 * edges >= (SMALLEST - 1) * sizes))
    size, edges = sizes[last], edges[path, last]
    outside = (degrees[paths].cumsum(axis=1)[path, last] - 2 * edges) / size
    chance = np.maximum(gains[path, size] - 1, 0.5) / size
    by_degrees = surprise(n, size, edges, outside**2 / volume, n)
    scores = np.minimum(local_surprise(n, size, edges, chance, outside), by_degrees)
    order, density = np.lexsort((-scores, path)), 2 * edges / (size * (size - 1))
    chosen = []
    for least in (min_density, max(min_density, _TIGHT)):
        able = order[(density[order] >= least) & (by_degrees[order] > _HOPELESS)]
        chosen.append(able[np.unique(path[able], return_index=True)[1]])
    return np.column_stack([scores, path, size])[np.union1d(*chosen)]


def _distinct(sets: list[np.ndarray], n_vertices: int, limit: int) -> list[np.ndarray]:
    """Up to `limit` of the sets in turn, without those that much resemble an earlier one."""
    kept: list[np.ndarray] = []
    holders = np.zeros((n_vertices, limit), bool)
    sizes = np.zeros(limit)
    for members in sets:
        shared = holders[members].sum(axis=0)
        if not (shared > 0.6 * np.maximum(sizes, len(members))).any():
            holders[members, len(kept)], sizes[len(kept)] = True, len(members)
            kept.append(members)
            if len(kept) == limit:
                break
    return kept


def proposals(
    graph: Adjacency, vertices: np.ndarray, min_density: float, max_size: int, limit: int
) -> list[np.ndarray]:
    """About `limit` dense sets among `vertices`, as global positions, likeliest first. Collective.

    Only the pattern of the edges counts.
    """
    comm, n = graph.layout.comm, graph.layout.n
    volume = comm.allreduce(len(graph.weights))
    edges, degrees = _induced(graph, vertices)
    # A set that holds much of the graph's volume looks like hubs, and no path finds it.
    innermost = np.sort(vertices[_innermost_core(edges)])
    # Hubs that chance alone would join to each other lead every path astray; they may join later.
    core = np.flatnonzero(_core(edges, degrees <= max(volume**0.5, 4 * volume / n, max_size)))
    edges, degrees, vertices = edges[core][:, core], degrees[core], vertices[core]
    seeds = np.arange(min(len(core), _SEEDS))
    # Growing past the limit shows a set to be part of something larger.
    paths = np.full((len(seeds), min(3 * max_size // 2, len(core)) + 2), -1, np.int32)
    paths[:, 0], gains = seeds, np.zeros_like(paths)
    columns, indptr = edges.indices.astype(np.int32), edges.indptr.astype(np.int64)
    _grow(indptr, columns, degrees / volume, degrees, 0.6 * min_density, paths, gains)
    best = _best_prefixes(n, volume, paths, gains, degrees, min_density)
    picks = best[np.argsort(-best[:, 0], kind="stable"), 1:].astype(int)
    sets = _distinct([paths[path, :size] for path, size in picks], len(core), limit)
    found = [np.sort(vertices[members]) for members in sets]
    return [*found, innermost] if SMALLEST <= len(innermost) <= _LARGEST_CORE else found
