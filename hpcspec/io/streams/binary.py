"""The arrays of HDF5 and npy files, read in place where their layout allows it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse as sp

from hpcspec.io.dataset import Dataset
from hpcspec.io.hdf5 import csr_shape, find_node, opened, raw_offset
from hpcspec.io.npy import mapped
from hpcspec.io.source import Source, reading
from hpcspec.io.streams.rows import Extents, RawRows, Rows, SparseRows, row_bytes
from hpcspec.io.streams.scratch import Scratch
from hpcspec.io.streams.tables import Opened
from hpcspec.parallel.errors import InputError, together
from hpcspec.store.hdf5 import CSR_PARTS

_LARGEST_PIECE_BYTES = 1 << 26


@dataclass(frozen=True)
class _DatasetRows:
    """Rows that only the HDF5 library can find or decode."""

    path: Path
    dataset: h5py.Dataset
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        values = self.dataset.asstr("utf-8") if self.dtype.hasobject else self.dataset
        with reading(self.path):
            runs = [values[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return np.concatenate(runs or [np.empty((0, *self.shape[1:]), self.dtype)])


@dataclass(frozen=True)
class _FortranRows:
    values: RawRows
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        tops = self.shape[0] * np.arange(math.prod(self.shape[1:]))[:, None]
        columns = self.values.read((tops + starts).ravel(), (tops + stops).ravel())
        return columns.reshape(*self.shape[:0:-1], -1).T


def _require_plain(dtype: np.dtype, where: object) -> None:
    if dtype.kind not in "biufSU":
        raise InputError(f"{where} holds {dtype} values, not real numbers")


def _of_dataset(scratch: Scratch, source: Source, dataset: h5py.Dataset) -> Rows:
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    dtype = np.dtype(object) if is_text else dataset.dtype
    rows = _DatasetRows(source.path, dataset, dataset.shape, dtype)
    if is_text:
        return scratch.copy(rows)
    _require_plain(dtype, source)
    if (offset := raw_offset(dataset, source.path)) is not None:
        with together(scratch.comm):
            descriptor = scratch.descriptor(source.path)
        return RawRows(source.path, descriptor, Extents.whole(offset), dataset.shape, dtype)
    chunk = dataset.chunks or (1, *dataset.shape[1:])
    if not dataset.id.get_create_plist().get_nfilters() and chunk[1:] == dataset.shape[1:]:
        return rows
    # Every short run would decode whole chunks, or touch very many.
    return scratch.copy(rows, min(chunk[0], _LARGEST_PIECE_BYTES // max(row_bytes(rows), 1) + 1))


def _of_hdf5(scratch: Scratch, source: Source) -> Rows:
    with opened(scratch.comm, source.path) as checked:
        node = find_node(checked, source)
        name, where = node.name, f"{source.path}:{node.name}"
        name = source.name if source.name and source.name in checked else name  # It may be a link.
        width = csr_shape(node, where)[1] if isinstance(node, h5py.Group) else None
    with together(scratch.comm), reading(source.path):
        # With a cache, a short run would read all of its chunk.
        node = scratch.enter_context(h5py.File(source.path, "r", rdcc_nbytes=0))[name]
    if width is None:
        return _of_dataset(scratch, source, node)
    data, indices, indptr = (_of_dataset(scratch, source, node[part]) for part in CSR_PARTS)
    return SparseRows(where, data, indices, indptr, width)


def _of_npy(scratch: Scratch, source: Source) -> Rows:
    with together(scratch.comm), reading(source.path):
        array, descriptor = mapped(source), scratch.descriptor(source.path)
    _require_plain(array.dtype, source)
    extents = Extents.whole(array.offset)
    if array.flags.c_contiguous:
        return RawRows(source.path, descriptor, extents, array.shape, array.dtype)
    values = RawRows(source.path, descriptor, extents, (array.size,), array.dtype)
    rows = _FortranRows(values, array.shape, array.dtype)
    return scratch.copy(rows, min(1024, _LARGEST_PIECE_BYTES // row_bytes(rows) + 1))


def open_array(scratch: Scratch, source: Source) -> Rows:
    """The numbers or text in an HDF5 or npy file. Collective."""
    return (_of_hdf5 if source.format == "hdf5" else _of_npy)(scratch, source)


def open_matrix(scratch: Scratch, source: Source, name: str) -> Opened:
    """`open_array` for a view of this `name`. Collective."""
    rows = open_array(scratch, source)
    shape, dtype = (0, *rows.shape[1:]), str if rows.dtype.kind in "SU" else float
    no_rows = sp.csr_array(shape) if isinstance(rows, SparseRows) else np.empty(shape, dtype)
    view = Opened(Dataset(no_rows, name=name), rows)
    view.about.require_matrix()
    return view


def open_vector(scratch: Scratch, source: Source) -> Rows:
    """`open_array` for one value per sample. Collective."""
    rows = open_array(scratch, source)
    if isinstance(rows, SparseRows) or rows.shape[1:] not in ((), (1,)):
        raise InputError(f"{source} must hold one value per sample, not a matrix")
    return rows
