"""Joining the arrays of parsed blocks without holding the rows twice."""

from __future__ import annotations

import mmap
from collections.abc import Sequence

import numpy as np

from hpcspec.parallel.exchange import swap_rows
from hpcspec.parallel.rows import RowLayout


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The columns as one piece whose memory goes back to the system when it is dropped.

    The C heap would keep it, and the rows would then be resident twice.
    """
    shape = len(columns[0]), len(columns)
    memory = mmap.mmap(-1, max(8 * shape[0] * shape[1], 1), flags=mmap.MAP_PRIVATE)
    return np.stack(columns, axis=1, out=np.ndarray(shape, np.float64, memory))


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
