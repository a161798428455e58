"""A k-d tree over one rank's points. Unlike SciPy's it breaks ties by key, and takes bounds."""

from __future__ import annotations

import numpy as np

from hpcspec.graph.neighbors.instructions import insert_sorted
from hpcspec.graph.neighbors.lists import Lists
from hpcspec.parallel.jit import inlined, kernel

_LEAF_SIZE = 24
_START, _STOP, _CHILD, _LOWEST_KEY = range(4)
_PIVOT_SAMPLE = 15


@inlined
def _pivot(points: np.ndarray, keys: np.ndarray, start: int, stop: int, axis: int) -> int:
    """The median, by coordinate and then key, of a few evenly spaced points."""
    stride = (stop - start) // _PIVOT_SAMPLE
    i = start
    for i in range(start, start + stride * _PIVOT_SAMPLE, stride):
        below = 0
        for j in range(start, start + stride * _PIVOT_SAMPLE, stride):
            tied = (points[j, axis] == points[i, axis]) & (keys[j] < keys[i])
            below += (points[j, axis] < points[i, axis]) | tied
        if below == _PIVOT_SAMPLE // 2:
            break
    return i


@kernel
def _build(
    points: np.ndarray, keys: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, axes: tuple
) -> int:
    """Sort the points and keys into tree order in place; return the number of nodes."""
    nodes[0, _START], nodes[0, _STOP] = 0, len(points)
    node, count = 0, 1
    while node < count:
        start, stop = nodes[node, _START], nodes[node, _STOP]
        span = range(np.uint64(start), np.uint64(stop))
        widest, extent = 0, -1.0
        for axis in range(len(axes)):
            low = high = points[start, axis]
            for i in span:
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
            if high - low > extent:
                widest, extent = axis, high - low
        lowest = keys[start]
        for i in span:
            lowest = min(lowest, keys[i])
        nodes[node, _LOWEST_KEY], nodes[node, _CHILD] = lowest, 0
        if stop - start > _LEAF_SIZE:
            pivot = _pivot(points, keys, start, stop, widest)
            value, key, middle = points[pivot, widest], keys[pivot], np.uint64(start)
            for i in span:  # Swapping every time is faster than a branch that cannot be predicted.
                tied = (points[i, widest] == value) & (keys[i] < key)
                goes_left = (points[i, widest] < value) | tied
                for axis in range(len(axes)):
                    points[i, axis], points[middle, axis] = points[middle, axis], points[i, axis]
                keys[i], keys[middle] = keys[middle], keys[i]
                middle += np.uint64(goes_left)
            nodes[node, _CHILD] = count
            nodes[count, _START], nodes[count, _STOP] = start, middle
            nodes[count + 1, _START], nodes[count + 1, _STOP] = middle, stop
            count += 2
        node += 1
    return count


@inlined
def _box_square(boxes: np.ndarray, node: int, queries: np.ndarray, q: int, axes: tuple) -> float:
    total = 0.0
    for axis in range(len(axes)):
        gap = max(boxes[node, 0, axis] - queries[q, axis], queries[q, axis] - boxes[node, 1, axis])
        total += max(gap, 0.0) ** 2
    return total


@kernel
def _search(
    points: np.ndarray,
    point_keys: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    queries: np.ndarray,
    query_keys: np.ndarray,
    squares: np.ndarray,
    keys: np.ndarray,
    axes: tuple,
) -> int:
    """Returns the number of distances that it took."""
    last, measured = squares.shape[1] - 1, 0
    stack, stack_squares = np.empty(len(nodes), np.uint64), np.empty(len(nodes))
    hit_squares, hit_keys = np.empty(_LEAF_SIZE), np.empty(_LEAF_SIZE, np.int64)
    for q in range(len(queries)):
        stack[0], stack_squares[0], height = 0, 0.0, 1
        while height:
            height -= 1
            node, square, worst = stack[height], stack_squares[height], squares[q, last]
            if square > worst or (square == worst and nodes[node, _LOWEST_KEY] > keys[q, last]):
                continue
            while nodes[node, _CHILD]:
                left = np.uint64(nodes[node, _CHILD])
                right = left + np.uint64(1)
                to_left = _box_square(boxes, left, queries, q, axes)
                to_right = _box_square(boxes, right, queries, q, axes)
                node, stack[height] = (left, right) if to_left <= to_right else (right, left)
                square, stack_squares[height] = min(to_left, to_right), max(to_left, to_right)
                height += stack_squares[height] <= worst
            if square > worst:
                continue
            measured += nodes[node, _STOP] - nodes[node, _START]
            hits = np.uint64(0)  # Listing them first spares a branch that cannot be predicted.
            for i in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _STOP])):
                square = 0.0
                for axis in range(len(axes)):
                    square += (points[i, axis] - queries[q, axis]) ** 2
                hit_squares[hits], hit_keys[hits] = square, point_keys[i]
                hits += np.uint64((square <= worst) & (point_keys[i] != query_keys[q]))
            for hit in range(hits):
                insert_sorted(squares, keys, q, hit_squares[hit], hit_keys[hit])
    return measured


class KDTree:
    """Holds `points` and their distinct `keys` in tree order."""

    def __init__(self, points: np.ndarray, keys: np.ndarray) -> None:
        self.points, self.keys = np.array(points, np.float64, order="C"), keys.astype(np.int64)
        # A tuple's length is part of its type, so the kernels are compiled for this dimension.
        self._axes = (0,) * points.shape[1]
        most = 2 * len(points) // (_PIVOT_SAMPLE // 2) + 1
        self._nodes = np.empty((most, 4), np.int64)
        self._boxes = np.empty((most, 2, points.shape[1]))
        if len(points):
            _build(self.points, self.keys, self._nodes, self._boxes, self._axes)

    def search(self, queries: np.ndarray, query_keys: np.ndarray, lists: Lists) -> None:
        """Offer the points to each query's list. A query skips its own key."""
        if len(self.points):
            _search(
                self.points, self.keys, self._nodes, self._boxes,
                np.ascontiguousarray(queries, np.float64), query_keys, lists.squares, lists.keys,
                self._axes,
            )  # fmt: skip
