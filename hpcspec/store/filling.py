"""An HDF5 file that one rank lays out, and whose rows all ranks then write as plain bytes."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from mpi4py import MPI

from hpcspec.parallel.errors import together
from hpcspec.store.atomic import replacing, writing
from hpcspec.store.layout import create_dataset, reserve
from hpcspec.store.sheltered import sheltered

Put = Callable[[str, int, np.ndarray], None]
"""Writes rows to the named dataset, from the given row on."""
Datasets = Mapping[str, tuple[int, np.ndarray]]
"""Each one's number of rows, and rows of its type and width."""
Describe = Callable[[h5py.File], None]

_PIECE_BYTES = 1 << 23


def lay_out(
    comm: MPI.Comm, path: Path, temporary: Path, attributes: Mapping[str, Any], datasets: Datasets,
    describe: Describe, compress: bool = False,
) -> dict[str, int]:  # fmt: skip
    """Make the `datasets`, let `describe` add the rest, and give their places. Collective."""
    offsets = {}
    with together(comm), writing(path):
        if comm.rank == 0:
            with sheltered(temporary, "w") as file:
                file.attrs.update(attributes)  # First, as the format is sought at the start.
                for name, (n, like) in datasets.items():
                    made = create_dataset(file, name, (n, *like.shape[1:]), like.dtype, compress)
                    offsets[name] = made.get_offset()
                describe(file)
            reserve(temporary)
    return comm.bcast(offsets)


def _write_at(descriptor: int, place: int, left: np.ndarray) -> None:
    # As in MPI-IO, a lock keeps NFS from writing back the ends of other hosts' pages.
    with suppress(OSError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX, len(left), place)
    while len(left):
        count = os.pwrite(descriptor, left[:_PIECE_BYTES].data, place)
        if count == _PIECE_BYTES and hasattr(os, "posix_fadvise"):
            # This starts the disk on the piece. Pages that it has yet to write stay in the cache.
            os.posix_fadvise(descriptor, place, count, os.POSIX_FADV_DONTNEED)
        left, place = left[count:], place + count


@contextmanager
def filling(
    comm: MPI.Intracomm, path: Path, attributes: Mapping[str, Any], datasets: Datasets,
    describe: Describe, is_secret: bool = False,
) -> Iterator[Put]:  # fmt: skip
    """Yield what lets all ranks write at once, each at its own pace. Collective.

    The body must write every row, and must not communicate.
    """
    with replacing(comm, path, is_secret) as temporary:
        offsets = lay_out(comm, path, temporary, attributes, datasets, describe)
        with together(comm), writing(path), open(temporary, "r+b", buffering=0) as file:

            def put(name: str, start: int, rows: np.ndarray) -> None:
                if rows.size:
                    stored = np.ascontiguousarray(rows, datasets[name][1].dtype)
                    place = offsets[name] + start * stored[:1].nbytes
                    _write_at(file.fileno(), place, stored.reshape(-1).view(np.uint8))

            yield put
            if comm.rank:  # The first rank's turn comes just before the rename.
                os.fsync(file.fileno())
