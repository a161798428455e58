"""Exact neighbours in few dimensions: each rank takes one region of space and builds a tree."""

from __future__ import annotations

import numpy as np

from hpcspec.graph.neighbors.kdtree import KDTree
from hpcspec.graph.neighbors.lists import Lists, make_keys, outside_keys
from hpcspec.parallel.exchange import Route, all_rows
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import RowLayout

_SAMPLE_PER_RANK = 2048
_LARGEST_SAMPLE = 1 << 19
_WORTH_ORDERING = 2000


def _at_place(values: np.ndarray, ids: np.ndarray, place: int) -> tuple[float, int]:
    """The (value, id) that a sort would put at `place`."""
    value = np.partition(values, place)[place]
    place -= int(np.count_nonzero(values < value))
    return value, np.partition(ids[values == value], place)[place]


def _regions(points: np.ndarray, layout: RowLayout, seed: int) -> np.ndarray:
    """A rank for each point, by recursive bisection of a sample. Row numbers split ties."""
    comm, ids = layout.comm, layout.indices()
    size = min(_SAMPLE_PER_RANK * comm.size, _LARGEST_SAMPLE)
    sample = RowSample(comm, substream(seed, "regions"), ids, size)
    # The guides go first, and stay first in every part.
    axes = np.hstack([sample.gather(points).T, points.T])
    ids, n_guides = np.concatenate([sample.gather(ids), ids]), len(sample.order)
    ranks, pending = np.zeros(len(ids), np.int32), [(0, comm.size, np.arange(len(ids)))]
    while pending:
        first, count, part = pending.pop()
        guides = part[: np.searchsorted(part, n_guides)]
        if count == 1 or len(guides) in (0, len(part)):
            ranks[part] = first
            continue
        some = axes[:, guides[:_SAMPLE_PER_RANK]]
        values, half = axes[some.var(axis=1).argmax()].take(part), count // 2
        border, border_id = _at_place(
            values[: len(guides)], ids[guides], len(guides) * half // count
        )
        is_left, tied = values < border, np.flatnonzero(values == border)
        is_left[tied] = ids[part[tied]] < border_id
        pending += [(first, half, part[is_left]), (first + half, count - half, part[~is_left])]
    return ranks[n_guides:]


def _squared_gaps(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.square(values - np.clip(values, low, high))


class Regions:
    """A tree on each rank over the points of its region. Collective."""

    def __init__(self, points: np.ndarray, layout: RowLayout, seed: int) -> None:
        comm, ids = layout.comm, layout.indices()
        if comm.size > 1:
            route = Route(comm, _regions(points, layout, seed))
            points, ids = route.send(points), route.send(ids)
        self._comm, self.tree = comm, KDTree(points, make_keys(ids, np.zeros_like(ids)))
        self.tree.keys |= RowLayout.of(comm, len(ids)).indices()
        box = [(axis.min(initial=np.inf), axis.max(initial=-np.inf)) for axis in self.tree.points.T]
        self._boxes = all_rows(comm, np.array([box]))

    def search(self, points: np.ndarray, keys: np.ndarray, k: int) -> Lists:
        """The k nearest of float64 points in or near this rank's region. Collective."""
        lists = Lists.empty(len(points), k)
        self.tree.search(points, keys, lists)
        if self._comm.size > 1:
            self._ask_other_ranks(points, keys, lists)
        return lists

    def _ask_other_ranks(self, points: np.ndarray, keys: np.ndarray, lists: Lists) -> None:
        """Send each point to the ranks whose points could be nearer than its last neighbour."""
        comm, bounds = self._comm, lists.squares[:, -1]
        # No other rank has a point inside this one's box.
        depths = np.full(len(points), np.inf)
        for values, (low, high) in zip(points.T, self._boxes[comm.rank], strict=True):
            np.minimum(depths, np.minimum(values - low, high - values), out=depths)
        outer = np.flatnonzero(np.square(np.maximum(depths, 0)) <= bounds)
        asking = []
        for rank, box in enumerate(self._boxes):
            near = outer if rank != comm.rank and box[0, 0] <= box[0, 1] else outer[:0]
            squares = np.zeros(len(near))
            for axis, (low, high) in enumerate(box):
                squares += _squared_gaps(points[near, axis], low, high)
                within = np.flatnonzero(squares <= bounds[near])
                near, squares = near[within], squares[within]
            asking.append(near)
        rows = np.concatenate(asking)
        route = Route(comm, np.repeat(np.arange(comm.size), [len(near) for near in asking]))
        queries = route.send(points[rows])
        found = Lists.empty(len(queries), lists.keys.shape[1])
        found.squares[:] = route.send(bounds[rows])[:, None]
        self.tree.search(queries, route.send(keys[rows]), found)
        lists.merge(rows, Lists(route.reply(found.squares), route.reply(found.keys)))

    def _nearest_regions(self, queries: np.ndarray) -> np.ndarray:
        ranks, least = np.zeros(len(queries), np.int32), np.full(len(queries), np.inf)
        for rank, box in enumerate(self._boxes if self._comm.size > 1 else ()):
            squares = sum(map(_squared_gaps, queries.T, *box.T))
            ranks[squares < least] = rank
            np.minimum(least, squares, out=least)
        return ranks

    def nearest_to(self, queries: np.ndarray, k: int) -> Lists:
        """The k nearest points of each of this rank's outside queries. Collective."""
        queries = queries.astype(np.float64, copy=False)
        route = Route(self._comm, self._nearest_regions(queries))
        queries = route.send(queries)
        places = np.arange(len(queries))
        if len(queries) >= _WORTH_ORDERING:  # In a tree's order, they find their leaves cached.
            ordered = KDTree(queries, places)
            queries, places[ordered.keys] = ordered.points, places.copy()
        lists = self.search(queries, outside_keys(len(queries)), k)
        return Lists(route.reply(lists.squares, places), route.reply(lists.keys, places))


def spatial_neighbours(
    points: np.ndarray, layout: RowLayout, k: int, seed: int
) -> tuple[np.ndarray, Lists]:
    """The keys of the rows that this rank takes, and their k nearest. Collective."""
    regions = Regions(points, layout, seed)
    return regions.tree.keys, regions.search(regions.tree.points, regions.tree.keys, k)
