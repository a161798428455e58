"""Exact comparison of many dense queries with a group of rows.

An int16 product of coordinates centred on the group rules most pairs out. The rest are measured
directly, so the result depends neither on that rounding nor on how the rows are grouped.
"""

from __future__ import annotations

import numpy as np

from hpcspec.graph.neighbors.instructions import (
    TILE_COLUMNS,
    TILE_ROWS,
    insert_sorted,
    lanes_at_most,
    score_tile,
)
from hpcspec.graph.neighbors.lists import Lists, LocalSearch
from hpcspec.graph.neighbors.tiles import (
    FOLDED_COLUMNS,
    TINY_SQUARE,
    Tile,
    new_panels,
    new_tile,
    pack,
    product_error,
    round_row,
)
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.simd import (
    LANES,
    add_product,
    count_ones,
    filled,
    if_at_most,
    lane_sum,
    load_part,
    load_run,
    lowest_one,
    multiply,
    prefetch_item,
    store_part,
    subtract,
)

_GROUP_ENTRIES = 1 << 18  # Half a megabyte of int16: a group stays in the second-level cache.
_LARGEST_GROUP = 1024
_BISECTIONS = 14
# Measuring this many rows in vain costs less than another bisection.
_SPARE_HITS = 1
_WORTH_SIFTING = 8


@inlined
def squared_distance(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    whole = (left.shape[1] - 1) // LANES * LANES
    apart = subtract(load_part(left, i, whole), load_part(right, j, whole))
    total = multiply(apart, apart)
    for column in range(0, whole, LANES):
        apart = subtract(load_run(left, i, column), load_run(right, j, column))
        total = add_product(total, apart, apart)
    return lane_sum(total)


@inlined
def _score_of_the_lowest(
    scores: np.ndarray, row: int, width: int, count: int, low: float, high: float
) -> float:
    """A score that `count` of the row's do not exceed, and few more. `high` is such a one."""
    if 2 * count <= FOLDED_COLUMNS < width:  # Few of the lowest will hide behind another.
        for first in range(0, FOLDED_COLUMNS, LANES):
            least = filled(np.float32(np.inf))
            for column in range(first, width, FOLDED_COLUMNS):
                some = load_run(scores, row, column)
                least = if_at_most(some, least, some, least)
            store_part(scores, TILE_ROWS, first, least)
        row, width = TILE_ROWS, FOLDED_COLUMNS
    for _ in range(_BISECTIONS):
        middle, below = float(np.float32((low + high) / 2)), 0
        for column in range(0, width, LANES):
            below += count_ones(lanes_at_most(load_run(scores, row, column), middle))
        low, high = (low, middle) if below >= count else (middle, high)
        if count <= below <= count + _SPARE_HITS:
            break
    return high


@kernel
def _scan(
    queries: np.ndarray, query_keys: np.ndarray, asking: np.ndarray, points: np.ndarray,
    point_keys: np.ndarray, penalties: np.ndarray, centre: np.ndarray, trust: float,
    largest: float, panels: np.ndarray, tile: Tile, squares: np.ndarray, keys: np.ndarray,
) -> None:  # fmt: skip
    """A score plus the query's `lengths` is a lower bound on the squared distance."""
    offsets, rows, terms, scores, masks, words = tile
    last, width = squares.shape[1] - 1, len(panels) * TILE_COLUMNS
    n_words, line = -(-width // 64), 64 // queries.itemsize
    words[:, n_words - 1] = 0
    lowest_key = point_keys[0]
    for key in point_keys:
        lowest_key = min(key, lowest_key)
    lengths, who = np.empty(TILE_ROWS), np.empty(TILE_ROWS, np.int64)
    taken = 0
    while taken < len(asking):
        n_rows = 0
        while n_rows < TILE_ROWS and taken < len(asking):
            query, later = asking[taken], asking[min(taken + TILE_ROWS, len(asking) - 1)]
            taken += 1
            prefetch_item(squares, later * (last + 1) + last)
            for column in range(0, min(queries.shape[1], 8 * line), line):
                prefetch_item(queries, later * queries.shape[1] + column)
            # Without this, a row repeated m times would cost m squared.
            if squares[query, last] == 0 and keys[query, last] < lowest_key:
                continue
            square, terms[n_rows, 0] = round_row(queries, query, centre, offsets, rows, n_rows)
            who[n_rows], lengths[n_rows] = query, trust * square - TINY_SQUARE
            terms[n_rows, 1] = squares[query, last] / trust - lengths[n_rows]
            n_rows += 1
        for which in range(len(panels) if n_rows else 0):
            score_tile(rows, panels, which, terms, scores, masks)
        for row in range(n_rows):
            query, length, limit, hits = who[row], lengths[row], np.float64(terms[row, 1]), 0
            for word in range(n_words):
                hits += count_ones(words[row, word])
            if hits > last + _WORTH_SIFTING:  # The group's own best will push the rest out.
                both = (abs(length) + largest) / trust + 2 * TINY_SQUARE
                enough = _score_of_the_lowest(
                    scores, row, width, last + 2, -length, min(limit, 3 * both)
                )
                limit = min(limit, (enough + length + 2 * (1 - trust) * both) / trust**2 - length)
                for run in range(width // LANES):
                    masks[row, run] = lanes_at_most(load_run(scores, row, run * LANES), limit)
            for word in range(n_words if hits else 0):
                mask = words[row, word]
                while mask:
                    j = np.uint64(word * 64 + lowest_one(mask))
                    mask &= mask - np.uint64(1)
                    if point_keys[j] != query_keys[query]:
                        square = squared_distance(queries, query, points, j) + penalties[j]
                        insert_sorted(squares, keys, query, square, point_keys[j])


class Scanner:
    """Offers groups of points to the lists of fixed queries. A query skips its own key."""

    def __init__(self, queries: np.ndarray, query_keys: np.ndarray, lists: Lists) -> None:
        self._queries = np.ascontiguousarray(queries)
        self._query_keys, self._lists = query_keys, lists
        depth = queries.shape[1]
        self._panels = new_panels(depth, min(max(_GROUP_ENTRIES // depth, 1), _LARGEST_GROUP))
        self._tile = new_tile(depth, len(self._panels) * TILE_COLUMNS)
        self._trust = 1 - product_error(depth)

    def scan(
        self,
        asking: np.ndarray,
        points: np.ndarray,
        point_keys: np.ndarray,
        penalties: np.ndarray | None = None,
        centre: np.ndarray | None = None,
    ) -> None:
        """Offer `points` to the queries numbered in `asking`, at distance^2 plus `penalties`."""
        if penalties is None:
            penalties = np.zeros(len(points), points.dtype)
        step, trust, tile = len(self._panels) * TILE_COLUMNS, self._trust, self._tile
        for start in range(0, len(points) if len(asking) else 0, step):
            part = slice(start, start + step)
            group = np.ascontiguousarray(points[part])
            panels = self._panels[: -(-len(group) // TILE_COLUMNS)]
            middle = group[:1] if centre is None else centre[None]
            constants = trust * penalties[part]
            largest = pack(group, middle, -2.0, trust, constants, tile.offsets, tile.rows, panels)
            _scan(
                self._queries, self._query_keys, asking, group, point_keys[part], penalties[part],
                middle, trust, largest, panels, tile, self._lists.squares, self._lists.keys,
            )  # fmt: skip


def brute_force(
    points: np.ndarray, keys: np.ndarray, penalties: np.ndarray | None = None
) -> LocalSearch:
    def search(queries: np.ndarray, query_keys: np.ndarray, lists: Lists) -> None:
        Scanner(queries, query_keys, lists).scan(np.arange(len(queries)), points, keys, penalties)

    return search


@kernel
def _flag_planes(
    points: np.ndarray, centre: np.ndarray, radii: np.ndarray, error: float, panels: np.ndarray,
    tile: Tile, found: np.ndarray,
) -> int:  # fmt: skip
    offsets, rows, terms, scores, masks, words = tile
    count = 0
    for start in range(0, len(points), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(points) - start)
        for row in range(n_rows):
            square, terms[row, 0] = round_row(points, start + row, centre, offsets, rows, row)
            terms[row, 1] = radii[start + row] + error * np.sqrt(square + TINY_SQUARE)
        for which in range(len(panels)):
            score_tile(rows, panels, which, terms, scores, masks)
        for row in range(n_rows):
            for word in range(words.shape[1]):
                mask = words[row, word]
                while mask:
                    found[0, count], found[1, count] = start + row, word * 64 + lowest_one(mask)
                    mask &= mask - np.uint64(1)
                    count += 1
    return count


def planes_within(
    points: np.ndarray, centre: np.ndarray, normals: np.ndarray, offsets: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """The rows i and j, for unit normals, of all pairs that may have

    offsets[j] - (points[i] - centre) @ normals[j] <= radii[i].
    """
    n_planes, depth = normals.shape
    panels, tile = new_panels(depth, n_planes), new_tile(depth, n_planes)
    pack(normals, np.zeros_like(normals[:1]), -1.0, 0.0, offsets, tile.offsets, tile.rows, panels)
    found = np.empty((2, len(points) * n_planes), np.int32)
    count = _flag_planes(points, centre[None], radii, product_error(depth), panels, tile, found)
    return found[:, :count].copy()
