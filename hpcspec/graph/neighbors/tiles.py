"""Rows rounded to int16 and laid out for `score_tile`, with a bound on what the rounding costs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcspec.graph.neighbors.instructions import TILE_COLUMNS, TILE_ROWS, store_rounded
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.simd import (
    LANES,
    add_product,
    aligned_zeros,
    convert,
    filled,
    lane_sum,
    load,
    load_part,
    scale,
    store,
    subtract,
)

# Every row is scaled to this length. So its entries fit int16, and a product of two fits int32.
_LENGTH = 32000.0
TINY_SQUARE = 1e-35
"""Added to squared lengths, so that the factors stay in the range of float32."""
FOLDED_COLUMNS = _LANES_IN_MASK_WORD = 64


def product_error(depth: int) -> float:
    """No product of two rounded rows is off by more than this share of their lengths' product."""
    return 1.01 * depth**0.5 / _LENGTH + (depth + 16) * float(np.finfo(np.float32).eps)


class Tile(NamedTuple):
    """The work space for TILE_ROWS rows against some panels."""

    offsets: np.ndarray
    rows: np.ndarray
    terms: np.ndarray
    scores: np.ndarray
    """With a spare row, for the least in every FOLDED_COLUMNS-th column of another."""
    masks: np.ndarray
    words: np.ndarray
    """`masks` as uint64."""


def new_tile(depth: int, n_columns: int) -> Tile:
    runs = -(-depth // LANES)
    # An odd number of words keeps the rows of `scores` in different sets of the cache.
    width = (-(-n_columns // _LANES_IN_MASK_WORD) | 1) * _LANES_IN_MASK_WORD
    masks = np.zeros((TILE_ROWS, width // LANES), np.uint16)
    return Tile(
        aligned_zeros((runs, LANES), np.float32),
        aligned_zeros((TILE_ROWS, runs * LANES // 2), np.int32),
        np.zeros((TILE_ROWS, 2), np.float32),
        aligned_zeros((TILE_ROWS + 1, width), np.float32),
        masks,
        masks.view(np.uint64),
    )


def new_panels(depth: int, n_columns: int) -> np.ndarray:
    return aligned_zeros(
        (-(-n_columns // TILE_COLUMNS), (depth + 1) // 2 + 2, TILE_COLUMNS), np.int32
    )


@inlined
def round_row(
    points: np.ndarray, i: int, centre: np.ndarray, offsets: np.ndarray, rows: np.ndarray, row: int
) -> tuple[np.float32, np.float32]:
    """Put points[i] - centre[0] into rows[row]; return its squared length, and its unit there."""
    total = filled(np.float32(0))
    for run in range(len(offsets)):
        apart = subtract(load_part(points, i, run * LANES), load_part(centre, 0, run * LANES))
        offset = convert(apart, offsets)
        store(offsets, run, offset)
        total = add_product(total, offset, offset)
    square = lane_sum(total)
    unit = np.sqrt(square + np.float32(TINY_SQUARE)) * np.float32(1 / _LENGTH)
    factor = np.float32(1) / unit
    for run in range(len(offsets)):
        store_rounded(rows, row * len(offsets) + run, scale(factor, load(offsets, run)))
    return square, unit


@kernel
def pack(
    points: np.ndarray, centre: np.ndarray, of_product: float, of_square: float,
    constants: np.ndarray, offsets: np.ndarray, rows: np.ndarray, panels: np.ndarray,
) -> float:  # fmt: skip
    """Make each p = points[j] - centre[0] a column of the panels; returns the largest constant.

    A row q then scores of_product q.p + of_square |p|^2 + constants[j].
    """
    depth, reals, largest = panels.shape[1] - 2, panels.view(np.float32), 0.0
    reals[-1, depth + 1] = np.nan  # Unused columns never pass a comparison.
    for first in range(0, len(points), TILE_ROWS):
        which, lane = np.uint64(first // TILE_COLUMNS), np.uint64(first % TILE_COLUMNS)
        for row in range(min(TILE_ROWS, len(points) - first)):
            square, unit = round_row(points, first + row, centre, offsets, rows, row)
            constant = of_square * square + constants[first + row]
            reals[which, depth, lane + np.uint64(row)] = of_product * unit
            reals[which, depth + 1, lane + np.uint64(row)] = constant
            largest = max(largest, constant)
        for pair in range(np.uint64(depth)):
            for row in range(np.uint64(TILE_ROWS)):
                panels[which, pair, lane + row] = rows[row, pair]
    return largest
