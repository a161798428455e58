"""Rows of a matrix that is stored column by column, as MATLAB and Fortran store it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcspec.io.opening import read_into

_TILE_ENTRIES, _STRIP_ENTRIES = 1 << 17, 1 << 12
_CACHE_LINE = 64


def empty_strips(count: int, length: int, dtype: np.dtype) -> np.ndarray:
    """Room for a tile. A power of two apart, its strips would evict each other from the cache."""
    return np.empty((count, length + _CACHE_LINE // dtype.itemsize), dtype)[:, :length]


def fill_in_tiles(
    rows: np.ndarray, tile: Callable[[slice, slice], np.ndarray], start: int = 0,
    chunk: tuple[int, int] = (1, 1),
) -> np.ndarray:  # fmt: skip
    """Fill `rows` with those from `start` on, where `tile` gives a run of some columns.

    Tiles fit the cache. They are of whole chunks, so that none is unpacked twice.
    """
    (across, down), stop, width = chunk, start + len(rows), rows.shape[1]
    down *= max(max(_TILE_ENTRIES // width, _STRIP_ENTRIES) // down, 1)
    across *= max(_TILE_ENTRIES // (down * across), 1)
    for border, left in product(range(start - start % down, stop, down), range(0, width, across)):
        first, last = max(border, start), min(border + down, stop)
        columns = slice(left, min(left + across, width))
        rows[first - start : last - start, columns] = tile(columns, slice(first, last)).T
    return rows


class RawColumns(NamedTuple):
    """Columns that follow each other in a file, from byte `offset` on."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    """Their number, and their length."""
    dtype: np.dtype

    def columns(self, start: int, stop: int) -> np.ndarray:
        """Each as a row."""
        values = np.empty((stop - start, self.shape[1]), self.dtype)
        with open(self.path, "rb", buffering=0) as file:
            place = self.offset + start * self.shape[1] * self.dtype.itemsize
            read_into(file.fileno(), values.reshape(-1).view(np.uint8).data, place)
        return values.astype(self.dtype.newbyteorder("="), copy=False)

    def rows(self, start: int, stop: int) -> np.ndarray:
        (width, n), size = self.shape, self.dtype.itemsize

        def tile(columns: slice, rows: slice) -> np.ndarray:
            strips = empty_strips(columns.stop - columns.start, rows.stop - rows.start, self.dtype)
            for column, strip in enumerate(strips.view(np.uint8), columns.start):
                read_into(file.fileno(), strip.data, self.offset + (column * n + rows.start) * size)
            return strips

        values = np.empty((stop - start, width), self.dtype.newbyteorder("="))
        with open(self.path, "rb", buffering=0) as file:
            return fill_in_tiles(values, tile, start)
