"""True distances to the candidates that a search of projected rows has found."""

from __future__ import annotations

import numpy as np

from hpcspec.graph.neighbors.instructions import insert_sorted
from hpcspec.graph.neighbors.lists import NO_KEY, Lists, ids_of, search_all_ranks
from hpcspec.graph.neighbors.scan import squared_distance
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import LANES, aligned_zeros, prefetch_item

# Rows travel a slab of columns at a time, which bounds the ghosts' memory and keeps them cached.
_SLAB_BYTES = 256


@kernel
def _add_squares(slab: np.ndarray, places: np.ndarray, squares: np.ndarray) -> None:
    """places[i] locates row i and then its candidates."""
    width, line = slab.shape[1], 64 // slab.itemsize
    for i in range(len(places)):
        later = min(i + 1, len(places) - 1)
        for j in range(places.shape[1]):
            for column in range(0, width, line):
                prefetch_item(slab, places[later, j] * width + column)
            if j:
                squares[i, j - 1] += squared_distance(slab, places[i, 0], slab, places[i, j])


def reranked(
    X: np.ndarray, layout: RowLayout, keys: np.ndarray, candidates: np.ndarray, k: int
) -> Lists:
    """The k nearest `candidates` of the rows with these keys. Collective."""
    is_absent = candidates == NO_KEY
    ids = ids_of(np.column_stack([keys, candidates])).astype(np.int32)
    np.copyto(ids[:, 1:], ids[:, :1], where=is_absent)
    halo = Halo(layout, ids.reshape(-1))
    places, squares = halo.columns.reshape(ids.shape), np.where(is_absent, np.inf, 0)
    width = min(_SLAB_BYTES // X.itemsize, -(-X.shape[1] // (4 * LANES)) * LANES)
    room = aligned_zeros((halo.size * width,), X.dtype)
    for start in range(0, X.shape[1], width):
        own = X[:, start : start + width]
        slab = room[: halo.size * own.shape[1]].reshape(-1, own.shape[1])
        slab[halo.own] = own
        halo.update(slab)
        _add_squares(slab, places, squares)
    lists = Lists.empty(len(keys), k)
    lists.merge(np.arange(len(keys)), Lists(squares, candidates))
    return lists


@kernel
def _measure_own(
    queries: np.ndarray, rows: np.ndarray, start: int, candidates: np.ndarray,
    squares: np.ndarray, keys: np.ndarray,
) -> None:  # fmt: skip
    """Offer, at their true distances, the candidates that are among `rows`."""
    for q in range(len(candidates)):
        for key in candidates[q]:
            row = (key >> 32) - start
            if 0 <= row < len(rows):
                insert_sorted(squares, keys, q, squared_distance(queries, q, rows, row), key)


def reranked_for(
    queries: np.ndarray, X: np.ndarray, layout: RowLayout, candidates: np.ndarray, k: int
) -> Lists:
    """The same for outside queries, which travel to the rows since they may be few. Collective."""

    def measure(everyone: np.ndarray, theirs: np.ndarray, lists: Lists) -> None:
        _measure_own(everyone, X, layout.start, theirs, lists.squares, lists.keys)

    return search_all_ranks(layout.comm, queries, candidates, k, measure)
