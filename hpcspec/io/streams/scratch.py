"""Temporary binary copies of inputs whose own files cannot be read in any order."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.source import reading
from hpcspec.io.streams.rows import (
    PIECE_BYTES,
    Extents,
    RawRows,
    Rows,
    SparseRows,
    own_stretches,
    row_bytes,
    stretch,
)
from hpcspec.parallel.errors import together
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.store.atomic import temporary_file, writing
from hpcspec.store.utf8 import to_utf8

_STRIPE_BYTES = 1 << 24


class Scratch(ExitStack):
    """Keeps inputs open, and copies in the folder of the file `beside`, until it is closed."""

    def __init__(self, comm: MPI.Intracomm, beside: Path) -> None:
        super().__init__()
        self.comm, self.beside = comm, beside
        self.title = Path(f"a temporary copy of the input beside {beside}")
        self.is_one_host = len(set(comm.allgather(MPI.Get_processor_name()))) == 1

    def descriptor(self, path: Path, flags: int = os.O_RDONLY) -> int:
        with reading(path):
            descriptor = os.open(path, flags)
        self.callback(os.close, descriptor)
        return descriptor

    def shared_file(self) -> tuple[Path, int]:
        """An empty file that is open on every rank. Collective."""
        path = self.enter_context(temporary_file(self.comm, self.beside))
        with together(self.comm):
            descriptor = self.descriptor(path, os.O_RDWR)
        # Without a name it goes even if the run is killed, but NFS would cut other hosts off.
        if self.is_one_host and self.comm.rank == 0:
            path.unlink()
        return path, descriptor

    def copy(self, rows: Rows, multiple: int = 1) -> RawRows:
        """`rows`, of which a `multiple` is read at a time. Collective."""
        step = multiple * max(PIECE_BYTES // max(multiple * row_bytes(rows), 1), 1)
        spool = Spool(self, np.empty((0, *rows.shape[1:]), rows.dtype))
        with together(self.comm):
            for start, stop in own_stretches(self.comm, rows.shape[0], step):
                spool.append(stretch(rows, start, stop))
        return spool.joined()

    def keep(self, own: Matrix) -> Rows:
        """The rows of which each rank holds its `own`. Collective."""
        if isinstance(own, sp.csr_array):
            ends = own.indptr[self.comm.rank > 0 :].astype(np.int64)
            ends += RowLayout.of(self.comm, own.nnz).start
            data, indices, indptr = map(self.keep, (own.data, own.indices.astype(np.int64), ends))
            return SparseRows(str(self.title), data, indices, indptr, own.shape[1])
        spool = Spool(self, own[:0])
        step = max(PIECE_BYTES // max(own[:1].nbytes, 1), 1)
        with together(self.comm):
            for start in range(0, len(own), step):
                spool.append(own[start : start + step])
        return spool.joined()


class Spool:
    """Gathers on disk each rank's consecutive rows, whose number is not known ahead.

    The ranks own the stripes of one file in turn, so they write at once, and nothing has to move.
    Making it is collective. Rows are `like` an empty array, but may be of a wider type.
    """

    def __init__(self, scratch: Scratch, like: np.ndarray) -> None:
        self._scratch, self._like, self._size = scratch, to_utf8(like), 0
        self._runs: list[tuple[np.dtype, int]] = []
        """How many rows of each type follow each other."""
        self._path, self._descriptor = scratch.shared_file()

    def _place(self, rank: int, stripe: Any) -> Any:
        return (stripe * self._scratch.comm.size + rank) * _STRIPE_BYTES

    def append(self, rows: np.ndarray) -> None:
        rows = to_utf8(rows)
        left = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
        with writing(self._scratch.title):
            while len(left):
                stripe, used = divmod(self._size, _STRIPE_BYTES)
                place = self._place(self._scratch.comm.rank, stripe) + used
                count = os.pwrite(self._descriptor, left[: _STRIPE_BYTES - used].data, place)
                left, self._size = left[count:], self._size + count
        earlier = self._runs.pop()[1] if self._runs and self._runs[-1][0] == rows.dtype else 0
        self._runs.append((rows.dtype, earlier + len(rows)))

    def _extents(self, sizes: dict[int, int]) -> Extents:
        """Of what the ranks with these `sizes` wrote, one after the other."""
        lengths, places = [], []
        for rank, size in sizes.items():
            starts = np.arange(0, size, _STRIPE_BYTES)
            lengths.append(np.diff(starts, append=size))
            places.append(self._place(rank, starts // _STRIPE_BYTES))
        return Extents(offsets_of(np.concatenate(lengths)), np.concatenate(places))

    def _rows(self, extents: Extents, n: int, dtype: np.dtype) -> RawRows:
        shape = (n, *self._like.shape[1:])
        return RawRows(self._scratch.title, self._descriptor, extents, shape, dtype)

    def _converted(self, dtype: np.dtype) -> Spool:
        """A copy with rows of one type. Collective."""
        comm, copy = self._scratch.comm, Spool(self._scratch, self._like.astype(dtype))
        borders, places = self._extents({comm.rank: self._size})
        with together(comm):
            for theirs, count in self._runs:
                run = self._rows(Extents(borders, places), count, theirs)
                step = max(PIECE_BYTES // max(row_bytes(run), 1), 1)
                for start, stop in own_stretches(MPI.COMM_SELF, count, step):
                    copy.append(stretch(run, start, stop).astype(dtype))
                borders = borders - count * row_bytes(run)
        if comm.rank == 0:
            os.ftruncate(self._descriptor, 0)
        return copy

    def joined(self) -> RawRows:
        """All ranks' rows as one array of one type; numbers among text become text. Collective."""
        scratch, comm = self._scratch, self._scratch.comm
        types = comm.allreduce(list({dtype for dtype, count in self._runs if count}))
        if len(set(types)) > 1:
            return self._converted(np.result_type(*types)).joined()
        if not scratch.is_one_host:  # NFS shows what other hosts wrote only on opening.
            with together(comm), writing(scratch.title):
                os.fsync(self._descriptor)
            with together(comm):
                self._descriptor = scratch.descriptor(self._path)
        extents = self._extents(dict(enumerate(comm.allgather(self._size))))
        n = comm.allreduce(sum(count for _, count in self._runs))
        return self._rows(extents, n, types[0] if types else self._like.dtype)
