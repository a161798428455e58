"""Exact neighbours in few dimensions: each rank takes one region of space and builds a tree."""

from __future__ import annotations

import numpy as np

from hpcspec.graph.neighbors.kdtree import KDTree
from hpcspec.graph.neighbors.lists import Lists, make_keys
from hpcspec.parallel.exchange import Route, all_rows
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import RowLayout

_SAMPLE_PER_RANK = 4096
_LARGEST_SAMPLE = 1 << 19


def _regions(points: np.ndarray, layout: RowLayout, seed: int) -> np.ndarray:
    """A rank for each point, by recursive bisection of a sample. Row numbers split ties."""
    comm, ids = layout.comm, layout.indices()
    size = min(_SAMPLE_PER_RANK * comm.size, _LARGEST_SAMPLE)
    sample = RowSample(comm, substream(seed, "regions"), ids, size)
    ranks = np.zeros(len(points), np.int32)
    pending = [(0, comm.size, np.arange(len(points)), sample.gather(points), sample.gather(ids))]
    while pending:
        first, count, mine, guides, guide_ids = pending.pop()
        if count == 1 or not len(guides):
            ranks[mine] = first
            continue
        axis, half = int(guides.var(axis=0).argmax()), count // 2
        left, right = np.split(
            np.lexsort((guide_ids, guides[:, axis])), [len(guides) * half // count]
        )
        values, border = points[mine, axis], guides[right[0], axis]
        is_left = (values < border) | ((values == border) & (ids[mine] < guide_ids[right[0]]))
        pending.append((first, half, mine[is_left], guides[left], guide_ids[left]))
        pending.append(
            (first + half, count - half, mine[~is_left], guides[right], guide_ids[right])
        )
    return ranks


def _ask_other_ranks(tree: KDTree, lists: Lists, layout: RowLayout) -> None:
    """Send each point to the ranks whose points could be nearer than its last neighbour."""
    comm, points, bounds = layout.comm, tree.points, lists.squares[:, -1]
    box = [(axis.min(initial=np.inf), axis.max(initial=-np.inf)) for axis in points.T]
    boxes = all_rows(comm, np.array([box]))
    asking = []
    for rank, box in enumerate(boxes):
        near = np.arange(len(points) if rank != comm.rank and box[0, 0] <= box[0, 1] else 0)
        squares = np.zeros(len(near))
        for axis, (low, high) in enumerate(box):
            values = points[near, axis]
            squares += np.square(values - np.clip(values, low, high))
            within = np.flatnonzero(squares <= bounds[near])
            near, squares = near[within], squares[within]
        asking.append(near)
    rows = np.concatenate(asking)
    route = Route(comm, np.repeat(np.arange(comm.size), [len(near) for near in asking]))
    queries = route.send(points[rows])
    found = Lists.empty(len(queries), lists.keys.shape[1])
    found.squares[:] = route.send(bounds[rows])[:, None]
    tree.search(queries, route.send(tree.keys[rows]), found)
    lists.merge(rows, Lists(route.reply(found.squares), route.reply(found.keys)))


def spatial_neighbours(
    points: np.ndarray, layout: RowLayout, k: int, seed: int
) -> tuple[np.ndarray, Lists]:
    """The keys of the rows that this rank takes, and their k nearest. Collective."""
    comm, ids = layout.comm, layout.indices()
    if comm.size > 1:
        route = Route(comm, _regions(points, layout, seed))
        points, ids = route.send(points), route.send(ids)
    tree = KDTree(points, make_keys(ids, np.zeros_like(ids)))
    layout = RowLayout.of(comm, len(ids))
    tree.keys |= layout.indices()
    lists = Lists.empty(len(ids), k)
    tree.search(tree.points, tree.keys, lists)
    _ask_other_ranks(tree, lists, layout)
    return tree.keys, lists
