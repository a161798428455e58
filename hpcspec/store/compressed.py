"""Compressed datasets, whose chunks all ranks make at once and then write in turn.

Parallel HDF5 could write them, but their space cannot be claimed beforehand, and it does not come
back from a full disk.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from hpcspec.parallel.exchange import swap_counts, swap_rows
from hpcspec.parallel.rows import RowLayout

_CHUNK_BYTES = 1 << 20
_LEVEL = 4

Chunks = dict[tuple[int, ...], bytes]
"""As they are stored, by the place of their first value."""


def _rows_per_chunk(rows: np.ndarray, n: int) -> int:
    return min(max(_CHUNK_BYTES // (rows.itemsize * math.prod(rows.shape[1:])), 1), n)


def compressed_storage(rows: np.ndarray, n: int) -> dict[str, Any]:
    """h5py's options for a dataset of `n` such rows."""
    chunks = (_rows_per_chunk(rows, n), *rows.shape[1:])
    return {"chunks": chunks, "compression": "gzip", "compression_opts": _LEVEL, "shuffle": True}


def _packed(rows: np.ndarray, length: int) -> bytes:
    """What the shuffle and gzip filters make of `rows`, padded to `length`."""
    planes = np.zeros((rows.itemsize, length * rows[:1].size), np.uint8)
    planes[:, : rows.size] = rows.reshape(-1).view(np.uint8).reshape(-1, rows.itemsize).T
    return zlib.compress(planes.data, _LEVEL)


def compressed_chunks(rows: np.ndarray, layout: RowLayout) -> Chunks:
    """The chunks that start in this rank's contiguous `rows`. Collective."""
    comm, length = layout.comm, _rows_per_chunk(rows, layout.n)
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
