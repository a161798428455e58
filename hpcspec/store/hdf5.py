"""One HDF5 file from arrays that are distributed by rows and arrays that every rank holds."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import together
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.store.atomic import in_turn, replacing, writing
from hpcspec.store.checksum import CHECKSUM, checksum, checksum_of_rows
from hpcspec.store.compressed import compressed_chunks, compressed_storage
from hpcspec.store.sheltered import sheltered

CSR_PARTS = ("data", "indices", "indptr")


def has_parallel_hdf5() -> bool:
    return bool(h5py.get_config().mpi)


def storable(values: Any) -> np.ndarray:
    """Numbers as they are, and text as UTF-8 of a fixed length, which parallel HDF5 can write."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        return storable(np.array(array.tolist()).astype(np.float64))
    encoded = np.array([text.encode() for text in array.astype(str).reshape(-1).tolist()], "S")
    return encoded.reshape(array.shape).astype(h5py.string_dtype("utf-8", max(encoded.itemsize, 1)))


def _agreed(comm: MPI.Comm, rows: np.ndarray) -> np.ndarray:
    """`rows` in one type and width on all ranks; an empty rank has no say. Collective."""
    forms = comm.allgather((len(rows), rows.shape[1:], rows.dtype.str))
    forms = [form for form in forms if form[0]] or forms[:1]
    dtype = np.result_type(*(form[2] for form in forms))
    if dtype.kind == "S":
        dtype = h5py.string_dtype("utf-8", dtype.itemsize)
    return np.ascontiguousarray(
        rows.astype(dtype, copy=False) if len(rows) else np.empty((0, *forms[0][1]), dtype)
    )


def _as_arrays(comm: MPI.Intracomm, name: str, rows: Matrix) -> dict[str, np.ndarray]:
    """The datasets that hold the rows: one, or those of a CSR group. Collective."""
    if not isinstance(rows, sp.csr_array):
        return {name: rows}
    indptr = rows.indptr[comm.rank > 0 :].astype(np.int64) + RowLayout.of(comm, rows.nnz).start
    parts = (rows.data[: rows.nnz], rows.indices[: rows.nnz], indptr)
    return {f"{name}/{part}": values for part, values in zip(CSR_PARTS, parts, strict=True)}


def create_rows(file: h5py.File, name: str, rows: np.ndarray, n: int, compress: bool) -> None:
    shape = (n, *rows.shape[1:])
    if compress and all(shape):
        file.create_dataset(name, shape, rows.dtype, **compressed_storage(rows, n))
        return
    storage = {"fill_time": "never"} if h5py.version.version_tuple >= (3, 12) else {}
    # Parallel HDF5 needs the space to be laid out before ranks write to it.
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    file.create_dataset(name, shape, rows.dtype, dcpl=plan, **storage)


def write_shared(file: h5py.File, shared: Mapping[str, Any]) -> None:
    for name, values in shared.items():
        file[name] = stored = storable(values)
        file[name].attrs[CHECKSUM] = checksum(stored)


def reserve(temporary: Path) -> None:
    """Claim the file's space now, since MPI-IO does not always report a full disk."""
    if hasattr(os, "posix_fallocate"):
        with open(temporary, "r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, temporary.stat().st_size)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise


def _write_collectively(dataset: h5py.Dataset, rows: np.ndarray, start: int) -> None:
    """h5py skips the write on a rank with no rows, which would leave the others waiting."""
    in_file, in_memory = dataset.id.get_space(), h5py.h5s.create_simple(rows.shape)
    if len(rows):
        in_file.select_hyperslab((start, *[0] * (rows.ndim - 1)), rows.shape)
    else:
        in_file.select_none()
        in_memory.select_none()
    transfer = h5py.h5p.create(h5py.h5p.DATASET_XFER)
    transfer.set_dxpl_mpio(h5py.h5fd.MPIO_COLLECTIVE)
    dataset.id.write(in_memory, in_file, rows, dxpl=transfer)


def write_hdf5(
    comm: MPI.Intracomm,
    path: Path,
    distributed: Mapping[str, Matrix],
    shared: Mapping[str, Any],
    attributes: Mapping[str, Any],
    compress: bool = False,
    is_secret: bool = False,
) -> None:
    """Replace `path` atomically. Collective; every rank gives the same names.

    `distributed` are this rank's rows. `shared` arrays and root `attributes` are rank 0's.
    """
    rows = {
        name: _agreed(comm, storable(part))
        for entry, given in distributed.items()
        for name, part in _as_arrays(comm, entry, given).items()
    }
    checksums = {name: checksum_of_rows(comm, part) for name, part in rows.items()}
    layouts = {name: RowLayout.of(comm, len(part)) for name, part in rows.items()}
    filled = [name for name, part in rows.items() if layouts[name].n and all(part.shape[1:])]
    chunks = {name: compressed_chunks(rows[name], layouts[name]) for name in filled if compress}

    def lay_out(temporary: Path) -> None:
        with sheltered(temporary, "w") as file:
            file.attrs.update(attributes)
            write_shared(file, shared)
            for name, part in rows.items():
                create_rows(file, name, part, layouts[name].n, compress)
            for name, value in checksums.items():
                file[name].attrs[CHECKSUM] = value
            for name, given in distributed.items():
                if sp.issparse(given):
                    shape = (layouts[f"{name}/indptr"].n - 1, given.shape[1])
                    file[name].attrs["shape"] = shape

    with replacing(comm, path, is_secret) as temporary:
        with together(comm), writing(path):
            if comm.rank == 0:
                lay_out(temporary)
                reserve(temporary)

        def write_alone() -> None:
            with sheltered(temporary, "r+") as file:
                for name in filled:
                    dataset = file[name]
                    if compress:
                        for place, chunk in chunks[name].items():
                            dataset.id.write_direct_chunk(place, chunk)
                    else:
                        dataset[layouts[name].start : layouts[name].stop] = rows[name]

        if compress or comm.size == 1 or not has_parallel_hdf5():
            in_turn(comm, path, write_alone)
        else:
            # Not a `with` block: closing is collective, so a rank that fails alone would hang.
            file = h5py.File(temporary, "r+", driver="mpio", comm=comm)
            datasets = [file[name] for name in filled]
            for name, dataset in zip(filled, datasets, strict=True):
                _write_collectively(dataset, rows[name], layouts[name].start)
            file.close()
