"""NumPy's .npz archives: named arrays, or one sparse matrix from `scipy.sparse.save_npz`."""

from __future__ import annotations

import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.cells import shown
from hpcspec.io.npy import pickled
from hpcspec.io.opening import read_into
from hpcspec.io.source import Source, reading
from hpcspec.linalg.assemble import assemble
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import csr_from_parts, index_type
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.planning import Size, announce
from hpcspec.parallel.rows import RowLayout
from hpcspec.spelling import listed
from hpcspec.store.checksum import joined_crc32
from hpcspec.store.zlibs import zlib

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Global rows, columns and values."""

_READ_BYTES = 1 << 18
# Entries are held with their positions, and again once they have reached their rank.
_SPARSE_COPIES = 4
_DAMAGE = (zipfile.BadZipFile, tokenize.TokenError, LookupError, RuntimeError, SyntaxError)
_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends in the lengths of the name and of the extra field, which follow it."""


def _stored_at(archive: Any, entry: zipfile.ZipInfo) -> int | None:
    """Where its bytes start in the file, unless they are compressed."""
    if entry.compress_type != zipfile.ZIP_STORED:
        return None
    header = os.pread(archive.fp.fileno(), _LOCAL_HEADER.size, entry.header_offset)
    return entry.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))


class _Member:
    """One array of the archive, of which any run of rows or columns can be read."""

    def __init__(self, archive: Any, name: str) -> None:
        entry = archive.getinfo(f"{name}.npy")
        self._stream, self._descriptor = archive.open(entry), archive.fp.fileno()
        self._stored_at = _stored_at(archive, entry)
        formats = np.lib.format
        is_first = formats.read_magic(self._stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        self.shape, self._by_columns, self.dtype = read_header(self._stream)
        self._origin = self._stream.tell()
        if self.dtype.hasobject:
            raise pickled(f"{archive.filename}:{name}")
        size = math.prod(self.shape) * self.dtype.itemsize
        if self._origin + size != entry.file_size:
            raise ValueError(f"{name} is not as long as its shape")

    def _fill(self, values: np.ndarray, first: int) -> None:
        place = self._origin + first * self.dtype.itemsize
        raw = values.reshape(-1).view(np.uint8)
        if self._stored_at is not None:
            read_into(self._descriptor, raw.data, self._stored_at + place)
            return
        # One long seek would hold much of what it decompresses on the way.
        for stop in [*range(self._stream.tell(), place, _READ_BYTES), place]:
            self._stream.seek(stop)
        for part in np.split(raw, range(_READ_BYTES, len(raw), _READ_BYTES)):
            part[:] = np.frombuffer(self._stream.read(len(part)), np.uint8)

    def whole(self) -> np.ndarray:
        self._fill(values := np.empty(self.shape, self.dtype), 0)
        return values

    def _slab(self, start: int, stop: int, is_contiguous: bool) -> np.ndarray:
        """A run along the slowest or else the fastest axis, with the axes in stored order."""
        stored = self.shape[::-1] if self._by_columns else self.shape
        if not 0 <= start <= stop <= stored[0 if is_contiguous else -1]:
            raise ValueError("its arrays do not fit one another")
        if is_contiguous:
            slab = np.empty((stop - start, *stored[1:]), self.dtype)
            self._fill(slab, start * math.prod(stored[1:]))
            return slab
        slab = np.empty((math.prod(stored[:-1]), stop - start), self.dtype)
        for number, strip in enumerate(slab):
            self._fill(strip, number * stored[-1] + start)
        return slab.reshape(*stored[:-1], stop - start)

    def rows(self, start: int, stop: int) -> np.ndarray:
        slab = self._slab(start, stop, not self._by_columns)
        return np.ascontiguousarray(slab.T) if self._by_columns else slab

    def columns(self, start: int, stop: int) -> np.ndarray:
        slab = self._slab(start, stop, self._by_columns)
        return slab.T if self._by_columns else slab


@contextmanager
def _opened(comm: MPI.Comm, source: Source) -> Iterator[zipfile.ZipFile]:
    """The archive, opened by each rank for itself. Collective; the body must not communicate."""
    with together(comm), reading(source.path):
        try:
            with zipfile.ZipFile(source.path) as archive:
                yield archive
        except InputError:
            raise
        except (*_DAMAGE, struct.error, TypeError, ValueError) as error:
            raise InputError(f"{source.path} is not a whole npz file: {error}") from None


def _share(comm: MPI.Intracomm, count: int) -> tuple[int, int]:
    layout = RowLayout.even(comm, count)
    return layout.start, layout.stop


def _share_of_crc(comm: MPI.Intracomm, archive: Any, entry: zipfile.ZipInfo) -> tuple[int, int]:
    """That of this rank's share of the bytes, and their number."""
    (start, stop), origin = _share(comm, entry.file_size), _stored_at(archive, entry) or 0
    crc, space = 0, np.empty(_READ_BYTES, np.uint8).data
    for place in range(start, stop, _READ_BYTES):
        read_into(archive.fp.fileno(), part := space[: stop - place], origin + place)
        crc = zlib.crc32(part, crc)
    return crc, stop - start


def _verify(comm: MPI.Intracomm, source: Source, names: list[str]) -> None:
    """zipfile checks only what one rank reads from its start, as it must if it is compressed."""
    with _opened(comm, source) as archive:
        entries = [archive.getinfo(f"{name}.npy") for name in names]
        entries = [entry for entry in entries if entry.compress_type == zipfile.ZIP_STORED]
        own = [_share_of_crc(comm, archive, entry) for entry in entries]
    for entry, *parts in zip(entries, *comm.allgather(own), strict=True):
        if joined_crc32(parts) != entry.CRC:
            problem = f"{shown(entry.filename)} fails its checksum"
            raise InputError(f"{source.path} is not a whole npz file: {problem}")


def _compressed_parts(comm: MPI.Intracomm, archive: zipfile.ZipFile) -> Entries:
    """The pointers, indices and values of a share of CSR rows, CSC columns or BSR's blocks."""
    pointers = _Member(archive, "indptr")
    start, stop = _share(comm, pointers.shape[0] - 1)
    indptr = pointers.rows(start, stop + 1)
    indices, values = (
        _Member(archive, name).rows(int(indptr[0]), int(indptr[-1])) for name in ("indices", "data")
    )
    return indptr - indptr[0], indices, values


def _compressed_entries(comm: MPI.Intracomm, archive: zipfile.ZipFile) -> Entries:
    indptr, indices, values = _compressed_parts(comm, archive)
    start, stop = _share(comm, _Member(archive, "indptr").shape[0] - 1)
    lines = np.repeat(np.arange(start, stop, dtype=index_type(stop)), np.diff(indptr))
    if values.ndim == 3:
        down, across = np.indices(values.shape[1:])
        lines = lines.astype(np.int64)[:, None, None] * values.shape[1] + down
        indices = indices.astype(np.int64)[:, None, None] * values.shape[2] + across
    return lines.reshape(-1), indices.reshape(-1), values.reshape(-1)


def _listed_entries(comm: MPI.Intracomm, archive: zipfile.ZipFile) -> Entries:
    share = _share(comm, _Member(archive, "data").shape[0])
    values = _Member(archive, "data").rows(*share)
    if "coords.npy" in archive.namelist():
        rows, columns = _Member(archive, "coords").columns(*share)
        return rows, columns, values
    return _Member(archive, "row").rows(*share), _Member(archive, "col").rows(*share), values


def _diagonal_entries(
    comm: MPI.Intracomm, archive: zipfile.ZipFile, shape: tuple[int, int]
) -> Entries:
    data = _Member(archive, "data")
    start, stop = _share(comm, min(data.shape[1], shape[1]))
    values = data.columns(start, stop)
    rows = np.arange(start, stop) - _Member(archive, "offsets").whole()[:, None]
    inside = (rows >= 0) & (rows < shape[0]) & (values != 0)
    return rows[inside], start + inside.nonzero()[1], values[inside]


def _checked(
    archive: zipfile.ZipFile, values: np.ndarray, *axes: tuple[np.ndarray, int]
) -> np.ndarray:
    """The values as floats, if they are real and their places lie within each axis's size."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{archive.filename} holds {values.dtype} values, not real numbers")
    for places, size in axes:
        if places.dtype.kind not in "iu" or (
            places.size and not 0 <= places.min() <= places.max() < size
        ):
            raise ValueError("an entry lies outside the matrix")
    return values.astype(np.result_type(values.dtype.newbyteorder("="), np.float32), copy=False)


def _own_rows(
    comm: MPI.Intracomm, archive: zipfile.ZipFile, shape: tuple[int, int]
) -> sp.csr_array:
    """CSR rows are read by the rank that keeps them."""
    indptr, indices, values = _compressed_parts(comm, archive)
    if _Member(archive, "indptr").shape != (shape[0] + 1,) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("its arrays do not fit one another")
    rows = csr_from_parts(_checked(archive, values, (indices, shape[1])), indices, indptr, shape[1])
    rows.sum_duplicates()
    return rows


def _entries(
    comm: MPI.Intracomm, archive: zipfile.ZipFile, form: str, shape: tuple[int, int]
) -> Entries:
    """This rank's share of a sparse matrix's entries, checked."""
    if form == "bsr":
        rows, columns, values = _compressed_entries(comm, archive)
    elif form == "csc":
        columns, rows, values = _compressed_entries(comm, archive)
    elif form == "coo":
        rows, columns, values = _listed_entries(comm, archive)
    elif form == "dia":
        rows, columns, values = _diagonal_entries(comm, archive, shape)
    else:
        raise ValueError(f"{shown(form)} is no sparse format")
    return rows, columns, _checked(archive, values, (rows, shape[0]), (columns, shape[1]))


def _read_sparse(comm: MPI.Intracomm, source: Source) -> sp.csr_array:
    with _opened(comm, source) as archive:
        n, m = map(int, _Member(archive, "shape").whole())
        form = _Member(archive, "format").whole().astype(str).item()
        stored = sum(entry.file_size for entry in archive.infolist())
    size = stored * (1 if form == "csr" else _SPARSE_COPIES) + 8 * n
    require_memory(comm, size / comm.size, f"reading {source}", "use more hosts")
    with _opened(comm, source) as archive:
        found = (
            _own_rows(comm, archive, (n, m))
            if form == "csr"
            else _entries(comm, archive, form, (n, m))
        )
    if isinstance(found, sp.csr_array):
        return found
    rows, columns, values = found
    return assemble(RowLayout.even(comm, n), rows, columns, values, m)


def _read_dense(comm: MPI.Intracomm, source: Source, names: list[str]) -> np.ndarray:
    name = source.name or (names[0] if len(names) == 1 else None)
    if name not in names:
        problem = f"has no array {shown(name)}" if name else "needs a name, as in FILE:X"
        raise InputError(f"{source.path} {problem}; it holds {listed(names, 30) or 'no arrays'}")
    with _opened(comm, source) as archive:
        member = _Member(archive, name)
    if not member.shape:
        raise InputError(f"{source} holds a single value, not rows")
    if len(member.shape) == 2:
        announce(Size.once_checked(member.shape[0], member.shape[1], member.dtype))
    size = math.prod(member.shape) * member.dtype.itemsize
    require_memory(comm, size / comm.size, f"reading {source}", "use more hosts")
    _verify(comm, source, [name])
    with _opened(comm, source) as archive:
        rows = _Member(archive, name).rows(*_share(comm, member.shape[0]))
    return rows


def read_npz(comm: MPI.Intracomm, source: Source) -> np.ndarray | sp.csr_array:
    """This rank's rows. Collective."""
    with _opened(comm, source) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    if source.name is None and {"format", "shape", "data"} <= set(names):
        _verify(comm, source, names)
        return _read_sparse(comm, source)
    return _read_dense(comm, source, names)
