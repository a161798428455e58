"""Joining the arrays of parsed blocks without holding the rows twice."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hpcspec.io.by_columns import empty_strips, fill_in_tiles
from hpcspec.parallel.exchange import swap_rows
from hpcspec.parallel.rows import RowLayout

# The C heap would keep the memory of smaller arrays, and the rows would be resident twice.
_SLAB_BYTES = 33 << 20
_LARGEST_SMALL_SLAB = 3 << 20
_ALIGNMENT = 64


class WithPiece(list[Any]):
    """A block's columns, of which those of numbers already lie side by side in a `piece`."""

    def __init__(self, columns: Sequence[Any], piece: np.ndarray) -> None:
        super().__init__(columns)
        self.piece = piece


class _Slabs:
    """Cuts pieces from large arrays, which get huge pages, and go when their last piece does."""

    def __init__(self) -> None:
        self._lock, self._used = threading.Lock(), 0
        self._newest: Callable[[], np.ndarray | None] = lambda: None

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self._lock:
            slab = self._newest()
            if slab is None or self._used + size > len(slab):
                # They start small, so that a small file takes little.
                grown = 0 if slab is None else 3 * len(slab) // 2
                grown = _SLAB_BYTES if grown > _LARGEST_SMALL_SLAB else grown
                slab, self._used = np.empty(max(size, grown), np.uint8), 0
                self._newest = weakref.ref(slab)
            piece = np.ndarray(shape, dtype, slab, self._used)
            self._used += size + -size % _ALIGNMENT
        return piece


empty_piece = _Slabs().empty


def as_piece(values: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    piece = empty_piece(values.shape, dtype)
    piece[...] = values
    return piece


def side_by_side(columns: Sequence[np.ndarray], piece: np.ndarray | None = None) -> np.ndarray:
    """The columns as one piece of float64, which is a new one unless it is given."""
    n, width, dtype = len(columns[0]), len(columns), np.result_type(*{c.dtype for c in columns})

    def tile(some: slice, rows: slice) -> np.ndarray:
        strips = empty_strips(some.stop - some.start, rows.stop - rows.start, dtype)
        for strip, column in zip(strips, columns[some], strict=True):
            strip[:] = column[rows]
        return strips

    return fill_in_tiles(empty_piece((n, width), np.float64) if piece is None else piece, tile)


def stack(pieces: list[np.ndarray]) -> np.ndarray:
    """Concatenate and empty `pieces`, freeing each once it is copied."""
    end = sum(map(len, pieces))
    whole = np.empty((end, *pieces[0].shape[1:]), np.result_type(*{p.dtype for p in pieces}))
    while pieces:
        piece = pieces.pop()
        whole[end - len(piece) : end] = piece
        end -= len(piece)
    return whole


def stack_and_move(pieces: list[np.ndarray], held: RowLayout, target: RowLayout) -> np.ndarray:
    """`held.move(stack(pieces), target)`, copying only once the rows that stay. Collective."""
    leaving, start = [], held.start
    for number, piece in enumerate(pieces):
        low, high = (max(border - start, 0) for border in (target.start, target.stop))
        leaving += [piece[:low].copy(), piece[high:].copy()]
        pieces[number], start = piece[low:high], start + len(piece)
    sent = np.diff(np.clip(target.offsets, held.start, held.stop))
    received = np.diff(np.clip(held.offsets, target.start, target.stop))
    rank = held.comm.rank
    sent[rank] = received[rank] = 0
    before, after = np.split(
        swap_rows(held.comm, stack(leaving), sent, received), [received[:rank].sum()]
    )
    pieces.insert(0, before)
    pieces.append(after)
    return stack(pieces)
