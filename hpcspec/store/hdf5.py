"""One HDF5 file from arrays that are distributed by rows and arrays that every rank holds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.store.atomic import in_turn, replacing
from hpcspec.store.checksum import checksum_of_rows
from hpcspec.store.compressed import compressed_chunks
from hpcspec.store.filling import filling, lay_out
from hpcspec.store.layout import note_checksum, storable, write_shared
from hpcspec.store.sheltered import sheltered

CSR_PARTS = ("data", "indices", "indptr")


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
    datasets = {name: (layouts[name].n, part) for name, part in rows.items()}

    def describe(file: h5py.File) -> None:
        write_shared(file, shared)
        for name, value in checksums.items():
            note_checksum(h5py.h5d.open(file.id, name.encode()), value)
        for name, given in distributed.items():
            if sp.issparse(given):
                file[name].attrs["shape"] = (layouts[f"{name}/indptr"].n - 1, given.shape[1])

    if not compress:
        with filling(comm, path, attributes, datasets, describe, is_secret) as put:
            for name, part in rows.items():
                put(name, layouts[name].start, part)
        return
    filled = [name for name, part in rows.items() if layouts[name].n and all(part.shape[1:])]
    chunks = {name: compressed_chunks(rows[name], layouts[name]) for name in filled}

    def write_chunks() -> None:
        with sheltered(temporary, "r+") as file:
            for name in filled:
                dataset = file[name].id
                for place, chunk in chunks[name].items():
                    dataset.write_direct_chunk(place, chunk)

    with replacing(comm, path, is_secret) as temporary:
        lay_out(comm, path, temporary, attributes, datasets, describe, compress)
        in_turn(comm, path, write_chunks)
