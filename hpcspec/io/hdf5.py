"""HDF5 datasets, and groups that hold a CSR or CSC matrix as data, indices and indptr."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.cells import shown
from hpcspec.io.hdf5_heaps import attribute, with_checked_heaps
from hpcspec.io.source import Source, reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import csr_from_parts, swap_sparse_rows
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.planning import Size, announce
from hpcspec.parallel.rows import RowLayout
from hpcspec.spelling import listed
from hpcspec.store.hdf5 import CSR_PARTS
from hpcspec.store.result import FORMAT
from hpcspec.store.utf8 import from_utf8

_DAMAGE = (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError)


def is_matrix(node: Any) -> bool:
    if isinstance(node, h5py.Group):
        return all(isinstance(node.get(part), h5py.Dataset) for part in CSR_PARTS)
    return isinstance(node, h5py.Dataset) and bool(node.shape)


def _contents(file: h5py.File) -> list[str]:
    found: list[str] = []

    def note(name: str, node: Any) -> None:
        if is_matrix(node) and not is_matrix(node.parent):
            found.append(f"/{name}")

    file.visititems(note)
    return ["/"] if is_matrix(file) else found


def find_node(file: h5py.File, source: Source) -> Any:
    if source.name and is_matrix(node := file.get(source.name)):
        return node
    present = _contents(file)
    if not source.name and len(present) == 1:
        return file[present[0]]
    problem = f"has no array {shown(source.name)}" if source.name else "needs a name, as in FILE:/X"
    raise InputError(f"{source.path} {problem}; it holds {listed(present, 30) or 'no arrays'}")


@contextmanager
def opened(comm: MPI.Comm, path: Path) -> Iterator[h5py.File]:
    """The file, opened by each rank for itself. Collective; the body must not communicate."""
    with together(comm), reading(path):
        try:
            with h5py.File(path, "r") as file:
                yield file
        except InputError:
            raise
        except _DAMAGE as error:
            raise OSError(str(error)) from None


def _sparse_form(group: h5py.Group, where: str) -> tuple[int, int, bool]:
    """The numbers of rows and columns, and whether the matrix is stored by columns."""
    shape = attribute(group, "shape", attribute(group, "h5sparse_shape", group.get("shape")))
    if shape is None or np.shape(shape) != (2,):
        raise InputError(f"{where} needs a shape attribute with its numbers of rows and columns")
    n, m = map(int, shape)
    if "barcodes" in group:  # 10x Genomics stores a column for each cell.
        n, m = m, n
    indices, indptr = group["indices"], group["indptr"]
    form = [attribute(group, name) for name in ("encoding-type", "h5sparse_format", "format")]
    by_columns = "csc" in str(form) or n != m and indptr.shape == (m + 1,)
    whole = indices.dtype.kind in "iu" and indptr.dtype.kind in "iu"
    fits = indptr.shape == ((m if by_columns else n) + 1,) and indices.shape == group["data"].shape
    if not (whole and fits and indices.ndim == 1 and min(n, m) >= 0):
        raise InputError(f"{where} is not a valid CSR matrix: its arrays do not fit its shape")
    return n, m, by_columns


def csr_shape(group: h5py.Group, where: str) -> tuple[int, int]:
    """That of a matrix whose rows can be read one run at a time."""
    n, m, by_columns = _sparse_form(group, where)
    if by_columns:
        raise InputError(f"{where} is stored by columns (CSC); save it by rows (CSR)")
    return n, m


def is_by_columns(comm: MPI.Comm, source: Source) -> bool:
    """Collective."""
    with opened(comm, source.path) as file:
        node = find_node(file, source)
        found = isinstance(node, h5py.Group) and _sparse_form(node, str(source))[2]
    return found


def csr_rows(group: Any, layout: RowLayout, width: int, where: str) -> sp.csr_array:
    """This rank's rows of the data, indices and indptr in `group`, checked."""
    indptr = group["indptr"][layout.start : layout.stop + 1].astype(np.int64)
    first, last, stored = int(indptr[0]), int(indptr[-1]), len(group["data"])
    from_zero = first == 0 if layout.start == 0 else first >= 0
    if not from_zero or last > stored or (np.diff(indptr) < 0).any():
        raise InputError(f"{where} is not a valid CSR matrix: indptr does not rise from 0")
    indices, data = group["indices"][first:last], group["data"][first:last]
    if len(indices) and not 0 <= indices.min() <= indices.max() < width:
        raise InputError(f"{where} is not a valid CSR matrix: a column is not in 0 to {width - 1}")
    if data.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {data.dtype} values, not real numbers")
    data = data.astype(np.result_type(data.dtype.newbyteorder("="), np.float32), copy=False)
    return csr_from_parts(data, indices, indptr - first, width)


def raw_offset(dataset: h5py.Dataset, path: Path) -> int | None:
    """Where its values start, if they lie in `path` in one piece and as NumPy holds them."""
    # An array that was never written has no place in the file.
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    is_own = os.path.samefile(h5py.h5f.get_name(dataset.id), path)
    return offset if is_own and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype) else None


def dense_rows(dataset: h5py.Dataset, rows: slice) -> np.ndarray:
    is_text = h5py.check_string_dtype(dataset.dtype)
    with with_checked_heaps(dataset) if dataset.dtype.hasobject else nullcontext(dataset) as stored:
        return from_utf8(stored[rows].astype("S")) if is_text else stored[rows]


def saved_graph(comm: MPI.Comm, source: Source) -> list[str]:
    """The file's entries if `source` is a graph from `hpcspec graph`, else none. Collective."""
    with opened(comm, source.path) as file:
        is_graph = str(attribute(file, "format")) == FORMAT and "graph" in file
        entries = list(file) if is_graph and source.name in (None, "graph", "/graph") else []
    return entries


def require_vector(comm: MPI.Comm, source: Source) -> None:
    """Refuse, without reading it, what does not have one value per sample. Collective."""
    with opened(comm, source.path) as file:
        node = find_node(file, source)
        if isinstance(node, h5py.Group) or node.shape[1:] not in ((), (1,)):
            raise InputError(f"{source} must hold one value per sample, not a matrix")


def _bytes_in_use(dataset: h5py.Dataset) -> int:
    """Narrow numbers are widened by whatever uses them."""
    return dataset.nbytes + 4 * dataset.size * (dataset.dtype.itemsize < 4)


def read_hdf5(comm: MPI.Intracomm, source: Source) -> np.ndarray | sp.csr_array:
    """This rank's rows. Collective."""
    with opened(comm, source.path) as file:
        node = find_node(file, source)
        where, is_sparse = f"{source.path}:{node.name}", isinstance(node, h5py.Group)
        n, m, by_columns = _sparse_form(node, where) if is_sparse else (len(node), 0, False)
        size = sum(map(_bytes_in_use, [node[part] for part in CSR_PARTS] if is_sparse else [node]))
        values, stored = (node["data"], node["data"].size) if is_sparse else (node, None)
        shape, dtype = (n, m) if is_sparse else node.shape, values.dtype
    if len(shape) == 2:
        announce(Size.once_checked(shape[0], shape[1], dtype, stored))
    pointers = 24 * n * by_columns  # Each rank has some columns of all rows.
    needed = (1 + by_columns) * size / comm.size + pointers
    require_memory(comm, needed, f"reading {where}", "use more hosts", replicated=pointers)
    layout = RowLayout.even(comm, m if by_columns else n)
    with opened(comm, source.path) as file:
        node = find_node(file, source)
        if is_sparse:
            rows = csr_rows(node, layout, n if by_columns else m, where)
        else:
            rows = dense_rows(node, slice(layout.start, layout.stop))
    if not by_columns:
        return rows
    rows, target = sp.csr_array(rows.T), RowLayout.even(comm, n)
    if comm.size == 1:
        return rows
    # Each rank has some columns of all rows, so a row arrives in a piece from each.
    rows = csr_from_parts(rows.data, rows.indices, rows.indptr, m)
    rows.indices += layout.start
    arriving = np.full(comm.size, target.n_local)
    rows = swap_sparse_rows(comm, rows, np.diff(target.offsets), arriving)
    rows = rows[np.arange(rows.shape[0]).reshape(comm.size, target.n_local).T.ravel()]
    return csr_from_parts(rows.data, rows.indices, rows.indptr[:: comm.size].copy(), m)
