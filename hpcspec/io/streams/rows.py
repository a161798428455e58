"""Arrays in files, read by runs of rows. Nothing is mapped, as mapped pages stay resident."""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.hdf5 import csr_rows
from hpcspec.io.opening import read_into, reading
from hpcspec.io.strings import as_labels
from hpcspec.multiview.online.stream import rows_of_runs
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.rows import RowLayout
from hpcspec.store.utf8 import from_utf8
from hpcspec.store.zlibs import zlib

PIECE_BYTES = 1 << 20
_PROBED_ROWS = 1024
# So many short runs that take longer than this did not come from the page cache.
_TIMED_RUNS, _CACHED_SECONDS = 8, 1e-4


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, starts: np.ndarray, stops: np.ndarray) -> Any:
        """The rows starts[0]:stops[0], then starts[1]:stops[1] and so on, in a new array."""


def stretch(rows: Rows, start: int, stop: int) -> Any:
    return rows.read(np.array([start]), np.array([stop]))


def row_bytes(rows: Rows) -> int:
    return rows.dtype.itemsize * math.prod(rows.shape[1:])


def spread_places(n: int) -> np.ndarray:
    """A few of `n` row numbers, in even steps."""
    count = min(n, _PROBED_ROWS)
    return np.arange(count) * n // max(count, 1)


def own_stretches(comm: MPI.Intracomm, n: int, step: int) -> Iterator[tuple[int, int]]:
    """This rank's share of the starts and stops that cut `n` rows at every `step`."""
    share = RowLayout.even(comm, -(-n // step))
    return ((i * step, min(i * step + step, n)) for i in range(share.start, share.stop))


class Extents(NamedTuple):
    """Bytes borders[e]:borders[e + 1] of an array lie in its file from places[e] on."""

    borders: np.ndarray
    places: np.ndarray

    @classmethod
    def whole(cls, offset: int) -> Extents:
        return cls(np.array([0, np.iinfo(np.int64).max]), np.array([offset]))

    def locate(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places and lengths in the file of runs of the array's bytes."""
        if len(self.places) == 1:
            return self.places - self.borders[0] + starts, stops - starts
        firsts = np.searchsorted(self.borders, starts, "right") - 1
        lasts = np.maximum(np.searchsorted(self.borders, stops), firsts)
        extents = rows_of_runs(firsts, lasts)
        starts = np.maximum(starts.repeat(lasts - firsts), self.borders[extents])
        stops = np.minimum(stops.repeat(lasts - firsts), self.borders[extents + 1])
        return self.places[extents] + starts - self.borders[extents], stops - starts


@dataclass(frozen=True)
class RawRows:
    """An array in C order, in an open file."""

    path: Path
    descriptor: int
    extents: Extents
    shape: tuple[int, ...]
    dtype: np.dtype

    def _fill(self, space: memoryview, runs: list[tuple[int, int]]) -> memoryview:
        """From runs with a place and a length. Returns the rest of `space`."""
        filled = 0
        for place, length in runs:
            read_into(self.descriptor, space[filled : filled + length], place)
            filled += length
        return space[filled:]

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        size = row_bytes(self)
        rows = np.empty((int((stops - starts).sum()), *self.shape[1:]), self.dtype)
        places, lengths = self.extents.locate(starts * size, stops * size)
        runs, began = list(zip(places.tolist(), lengths.tolist(), strict=True)), time.monotonic()
        with reading(self.path):
            space = self._fill(rows.reshape(-1).view(np.uint8).data, runs[:_TIMED_RUNS])
            if time.monotonic() - began > _CACHED_SECONDS and hasattr(os, "posix_fadvise"):
                for run in runs[_TIMED_RUNS:]:  # A disk serves many at once far sooner.
                    if run[1]:
                        os.posix_fadvise(self.descriptor, *run, os.POSIX_FADV_WILLNEED)
            self._fill(space, runs[_TIMED_RUNS:])
        return rows


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix, of which each part is checked as it is read."""

    where: str
    data: Rows
    indices: Rows
    indptr: Rows
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def read(self, starts: np.ndarray, stops: np.ndarray) -> sp.csr_array:
        pointers = self.indptr.read(starts, stops + 1).astype(np.int64)
        borders = offsets_of(stops + 1 - starts)
        firsts, lasts = pointers[borders[:-1]], pointers[borders[1:] - 1]
        lengths = np.delete(np.diff(pointers), borders[1:-1] - 1)
        is_inside = (firsts >= 0).all() and (lasts <= self.data.shape[0]).all()
        if not is_inside or (lengths < 0).any() or firsts[starts == 0].any():
            raise InputError(f"{self.where} is not a valid CSR matrix: indptr does not rise from 0")
        parts = {
            "data": self.data.read(firsts, lasts),
            "indices": self.indices.read(firsts, lasts),
            "indptr": offsets_of(lengths),
        }
        rows = csr_rows(parts, RowLayout.even(MPI.COMM_SELF, len(lengths)), self.width, self.where)
        rows.sum_duplicates()
        return rows


@dataclass(frozen=True)
class PickedColumns:
    rows: Rows
    places: list[int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], len(self.places)

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    def read(self, starts: np.ndarray, stops: np.ndarray) -> Any:
        rows = self.rows.read(starts, stops)
        if isinstance(rows, np.ndarray):
            return rows.take(self.places, axis=1)
        return rows[:, self.places].sorted_indices()


def as_text(values: np.ndarray) -> np.ndarray:
    """Stored UTF-8 as strings, and numbers as they are."""
    return from_utf8(values, "replace")


@dataclass(frozen=True)
class Classes:
    """A class for each sample. A table's have a `decimal` mark, as its text may be numbers."""

    rows: Rows
    decimal: str | None = None

    def meant(self, stored: np.ndarray) -> np.ndarray:
        """Some of the values, as `read_labels` gives them."""
        values = as_text(stored)
        if self.decimal is None or values.dtype.kind != "U":
            return values
        return as_labels(MPI.COMM_SELF, values, self.decimal)


def fingerprint(comm: MPI.Intracomm, rows: Rows) -> str:
    """A hash of every stored value, which is the same on any number of ranks. Collective."""
    arrays = (rows.data, rows.indices, rows.indptr) if isinstance(rows, SparseRows) else (rows,)
    total = 0
    with together(comm):
        for number, array in enumerate(arrays):
            step = max(PIECE_BYTES // max(row_bytes(array), 1), 1)
            for start, stop in own_stretches(comm, array.shape[0], step):
                piece = stretch(array, start, stop)
                label = f"{number} {start} {piece.dtype.str} {zlib.crc32(piece)}"
                total += int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest())
    return f"{comm.allreduce(total) % 2**64:016x}"
