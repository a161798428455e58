"""Products of centred dense rows with a few vectors, in float64.

BLAS spends most of such a product on copying. These kernels centre a small tile at a time, and
multiply it while it is in the fastest cache and the next rows are on their way from memory.
"""

from __future__ import annotations

import numpy as np

from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.simd import (
    LANES,
    NARROW_LANES,
    add_scaled,
    aligned_zeros,
    convert,
    load,
    load_narrow,
    load_part,
    prefetch_item,
    store,
    store_part,
    subtract,
)

WIDEST = 2 * LANES
"""BLAS is quicker for more vectors than this."""
WIDEST_SCATTER = 128
"""And for a covariance of more columns than this."""

_ROWS, _COLUMNS = 8, 256
# Spare columns keep a tile's rows out of each other's places in the cache.
_TILE_WIDTH = _COLUMNS + LANES
_AHEAD = 2048


@inlined
def _fill(tile: np.ndarray, X: np.ndarray, mean: np.ndarray, top: int, first: int) -> int:
    """Centre the entries from X[top, first] on, repeating the last row; return their width."""
    width = min(X.shape[1] - first, _COLUMNS)
    for i in range(_ROWS):
        row = min(top + i, len(X) - 1)
        for j in range(0, width, LANES):
            entries = convert(load_part(X, row, first + j), tile)
            centred = subtract(entries, load_part(mean, 0, first + j))
            store(tile, (i * _TILE_WIDTH + j) // LANES, centred)
    return width


@kernel
def _times(
    X: np.ndarray, mean: np.ndarray, B: np.ndarray, Y: np.ndarray, tile: np.ndarray,
    sums: np.ndarray,
) -> None:  # fmt: skip
    """`B` comes in panels of NARROW_LANES columns. `sums` holds a tile's rows of Y."""
    flat, m, step = X.reshape(-1), X.shape[1], WIDEST // NARROW_LANES
    zeros = load_narrow(sums, 0)
    for i in range(0, len(X), _ROWS):
        for first in range(0, m, _COLUMNS):
            width = _fill(tile, X, mean, i, first)
            ahead = (i + _ROWS) * m + first * _ROWS + _AHEAD
            for panel in range(len(B)):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros
                for j in range(width):
                    prefetch_item(flat, ahead + j * _ROWS)
                    b = load_narrow(B, panel * m + first + j)
                    s0, s1 = add_scaled(s0, tile[0, j], b), add_scaled(s1, tile[1, j], b)
                    s2, s3 = add_scaled(s2, tile[2, j], b), add_scaled(s3, tile[3, j], b)
                    s4, s5 = add_scaled(s4, tile[4, j], b), add_scaled(s5, tile[5, j], b)
                    s6, s7 = add_scaled(s6, tile[6, j], b), add_scaled(s7, tile[7, j], b)
                place = panel
                for part in (s0, s1, s2, s3, s4, s5, s6, s7):
                    earlier = load_narrow(sums, place) if first else zeros
                    store(sums, place, add_scaled(earlier, 1, part))
                    place += step
        for row in range(min(_ROWS, len(X) - i)):
            for column in range(0, Y.shape[1], LANES):
                store_part(Y, i + row, column, load(sums, (row * WIDEST + column) // LANES))


@inlined
def _add_products(
    B: np.ndarray, top: int, tile: np.ndarray, columns: range, Y: np.ndarray, panel: int,
    step: int, flat: np.ndarray, ahead: int,
) -> None:  # fmt: skip
    """Add a tile's `columns` times a panel of Y, whose rows hold `step` panels, from B[top] on."""
    y0, y1 = load_narrow(Y, panel), load_narrow(Y, panel + step)
    y2, y3 = load_narrow(Y, panel + 2 * step), load_narrow(Y, panel + 3 * step)
    y4, y5 = load_narrow(Y, panel + 4 * step), load_narrow(Y, panel + 5 * step)
    y6, y7 = load_narrow(Y, panel + 6 * step), load_narrow(Y, panel + 7 * step)
    for column in columns:
        prefetch_item(flat, ahead + column * _ROWS)
        j, b = np.uint64(column), load_narrow(B, top + column)
        b = add_scaled(add_scaled(b, tile[0, j], y0), tile[1, j], y1)
        b = add_scaled(add_scaled(b, tile[2, j], y2), tile[3, j], y3)
        b = add_scaled(add_scaled(b, tile[4, j], y4), tile[5, j], y5)
        b = add_scaled(add_scaled(b, tile[6, j], y6), tile[7, j], y7)
        store(B, top + column, b)


@kernel
def _transposed_times(
    X: np.ndarray, mean: np.ndarray, Y: np.ndarray, B: np.ndarray, tile: np.ndarray,
    given: np.ndarray,
) -> None:  # fmt: skip
    """Likewise; `given` holds a tile's rows of Y."""
    flat, m, step = X.reshape(-1), X.shape[1], WIDEST // NARROW_LANES
    for i in range(0, len(X), _ROWS):
        given[len(X) - i :] = 0
        for row in range(min(_ROWS, len(X) - i)):
            for column in range(0, Y.shape[1], LANES):
                store(given, (row * WIDEST + column) // LANES, load_part(Y, i + row, column))
        for first in range(0, m, _COLUMNS):
            width = _fill(tile, X, mean, i, first)
            ahead = (i + _ROWS) * m + first * _ROWS + _AHEAD
            for panel in range(len(B)):
                places = range(width)
                _add_products(B, panel * m + first, tile, places, given, panel, step, flat, ahead)


@kernel
def _scatter(X: np.ndarray, mean: np.ndarray, B: np.ndarray, tile: np.ndarray) -> None:
    """`_transposed_times` of the centred rows themselves, from each panel's diagonal on."""
    flat, m, step = X.reshape(-1), X.shape[1], _TILE_WIDTH // NARROW_LANES
    for i in range(0, len(X), _ROWS):
        _fill(tile, X, mean, i, 0)
        tile[len(X) - i :] = 0
        for panel in range(len(B)):
            places, ahead = range(panel * NARROW_LANES, m), (i + _ROWS) * m + _AHEAD
            _add_products(B, panel * m, tile, places, tile, panel, step, flat, ahead)


def _panels(height: int, width: int) -> np.ndarray:
    return aligned_zeros((-(-width // NARROW_LANES), height, NARROW_LANES), np.float64)


def _joined(panels: np.ndarray, width: int) -> np.ndarray:
    return np.hstack(list(panels))[:, :width].copy()


def _work_space() -> list[np.ndarray]:
    return [aligned_zeros((_ROWS, width), np.float64) for width in (_TILE_WIDTH, WIDEST)]


def times(X: np.ndarray, mean: np.ndarray, B: np.ndarray) -> np.ndarray:
    """(X - mean) B."""
    if not X.shape[1] == len(mean) == len(B) or B.shape[1] > WIDEST:
        raise ValueError("the rows, their mean and the vectors do not fit together")
    panels, Y = _panels(*B.shape), np.empty((len(X), B.shape[1]))
    for panel, first in zip(panels, range(0, WIDEST, NARROW_LANES), strict=False):
        panel[:, : B.shape[1] - first] = B[:, first : first + NARROW_LANES]
    _times(np.ascontiguousarray(X), mean[None], panels, Y, *_work_space())
    return Y


def transposed_times(X: np.ndarray, mean: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """(X - mean)'Y."""
    if X.shape != (len(Y), len(mean)) or Y.shape[1] > WIDEST:
        raise ValueError("the rows, their mean and the vectors do not fit together")
    panels, Y = _panels(len(mean), Y.shape[1]), np.ascontiguousarray(Y, np.float64)
    _transposed_times(np.ascontiguousarray(X), mean[None], Y, panels, *_work_space())
    return _joined(panels, Y.shape[1])


def scatter(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """(X - mean)'(X - mean), of which only the entries on and below the diagonal are meant."""
    if not X.shape[1] == len(mean) <= WIDEST_SCATTER:
        raise ValueError("the rows and their mean do not fit together")
    panels = _panels(len(mean), len(mean))
    _scatter(np.ascontiguousarray(X), mean[None], panels, _work_space()[0])
    return _joined(panels, len(mean))
