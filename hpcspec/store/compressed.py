"""Compressed datasets, whose chunks all ranks make at once and then write in turn.

Their sizes are not known ahead, so their space cannot be laid out.
"""

from __future__ import annotations

import math

import numpy as np
from h5py import h5p

from hpcspec.parallel.exchange import swap_counts, swap_rows
from hpcspec.parallel.rows import RowLayout
from hpcspec.store.zlibs import zlib

_CHUNK_BYTES = 1 << 20
_LEVEL = 4

Chunks = dict[tuple[int, ...], bytes]
"""As they are stored, by the place of their first value."""


def _rows_per_chunk(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return min(max(_CHUNK_BYTES // (dtype.itemsize * math.prod(shape[1:])), 1), shape[0])


def set_compression(plan: h5p.PropDCID, shape: tuple[int, ...], dtype: np.dtype) -> None:
    plan.set_chunk((_rows_per_chunk(shape, dtype), *shape[1:]))
    plan.set_shuffle()
    plan.set_deflate(_LEVEL)


def _packed(rows: np.ndarray, length: int) -> bytes:
    """What the shuffle and gzip filters make of `rows`, padded to `length`."""
    planes = np.zeros((rows.itemsize, length * rows[:1].size), np.uint8)
    planes[:, : rows.size] = rows.reshape(-1).view(np.uint8).reshape(-1, rows.itemsize).T
    return zlib.compress(planes.data, _LEVEL)


def compressed_chunks(rows: np.ndarray, layout: RowLayout) -> Chunks:
    """The chunks that start in this rank's contiguous `rows`. Collective."""
    comm, length = layout.comm, _rows_per_chunk((layout.n, *rows.shape[1:]), rows.dtype)
    n_head = min(-layout.start % length, len(rows))  # These belong to a chunk of an earlier rank.
    counts = np.zeros(comm.size, np.int64)
    if n_head:
        counts[np.searchsorted(layout.offsets, layout.start // length * length, "right") - 1] = (
            n_head
        )
    tail = swap_rows(comm, rows[:n_head], counts, swap_counts(comm, counts))
    chunks = {}
    for first in range(n_head, len(rows), length):
        part = rows[first : first + length]
        part = part if len(part) == length else np.concatenate([part, tail], dtype=rows.dtype)
        chunks[(layout.start + first, *[0] * (rows.ndim - 1))] = _packed(part, length)
    return chunks
