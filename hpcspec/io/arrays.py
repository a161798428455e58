"""The binary formats, HDF5, npy, npz and PETSc, as checked arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.dataset import GRAPH_OPTIONS, Dataset, ReadOptions
from hpcspec.io.formats import TITLES
from hpcspec.io.npy import read_npy
from hpcspec.io.source import Source, reading
from hpcspec.io.undirected import graph_from_rows
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.rows import RowLayout
from hpcspec.store.utf8 import from_utf8


def same_width(comm: MPI.Comm, texts: np.ndarray) -> np.ndarray:
    """NumPy strings of one width on all ranks, so that they can travel as buffers. Collective."""
    return texts.astype(f"U{max(comm.allreduce(texts.itemsize // 4, op=MPI.MAX), 1)}", copy=False)


def read_array(comm: MPI.Intracomm, source: Source) -> np.ndarray | sp.csr_array:
    """This rank's rows, as real numbers in native byte order or as strings. Collective."""
    if source.format == "hdf5":
        from hpcspec.io.hdf5 import read_hdf5

        rows = read_hdf5(comm, source)
    elif source.format == "npz":
        from hpcspec.io.npz import read_npz

        rows = read_npz(comm, source)
    elif source.format == "petsc":
        from hpcspec.io.petsc import read_petsc

        rows = read_petsc(comm, source)
    else:
        rows = read_npy(comm, source)
    if rows.dtype.kind in "SU":
        with together(comm), reading(source.path):
            texts = from_utf8(rows)
        return same_width(comm, texts.astype(str))
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{source} holds {rows.dtype} values, not real numbers")
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def read_vector(comm: MPI.Intracomm, source: Source) -> np.ndarray:
    """This rank's part of an array with one value per sample. Collective."""
    if source.format == "mat":
        from hpcspec.io.matlab import read_matlab_vector

        return read_matlab_vector(comm, source)
    if source.format == "anndata":
        from hpcspec.io.anndata import read_annotation

        return read_annotation(comm, source).rows
    if source.format == "libsvm":
        from hpcspec.io.libsvm import read_libsvm_labels

        return read_libsvm_labels(comm, source)
    if source.format in ("mtx", "metis"):
        raise InputError(f"{source} is {TITLES[source.format]}, which holds a matrix, not labels")
    array = read_array(comm, source)
    if not isinstance(array, np.ndarray) or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{source} must hold one value per sample, not a matrix")
    return array.reshape(-1)


def read_binary(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> Dataset:
    """An array as samples or as a graph, with the ids that `options` names. Collective."""
    if source.format == "hdf5":
        options.allow_only((*GRAPH_OPTIONS, "id_column"), "an HDF5 file")
        from hpcspec.io.hdf5 import saved_graph

        if entries := saved_graph(comm, source):
            source, ids = replace(source, name="graph"), "ids" if "ids" in entries else None
            options = replace(options, graph=True, id_column=options.id_column or ids)
    elif source.format == "npz":
        options.allow_only((*GRAPH_OPTIONS, "id_column"), "an npz file")
    else:
        options.allow_only(GRAPH_OPTIONS, TITLES[source.format])
    data = Dataset(read_array(comm, source))
    layout = RowLayout.of(comm, data.rows.shape[0])
    if options.graph:
        data = graph_from_rows(layout, data.rows, str(source), options)
    if options.id_column not in (None, "none"):
        data.ids = read_vector(comm, source.with_name(options.id_column))
        if (n_ids := comm.allreduce(len(data.ids))) != layout.n:
            raise InputError(f"{source.path} has {n_ids:,} ids for {layout.n:,} samples")
    return data
