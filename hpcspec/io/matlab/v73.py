"""MATLAB 7.3 files: HDF5 with the axes reversed, of which every rank reads its own part."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.by_columns import RawColumns, fill_in_tiles
from hpcspec.io.hdf5 import csr_rows, opened, raw_offset
from hpcspec.io.matlab.variables import MatlabFile, Variable
from hpcspec.linalg.assemble import assemble, entry_rows
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout

_NUMERIC = {"double", "single", "logical", ""}
_NUMERIC |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
# An entry with its position, as read, as sent and as received.
_SPARSE_ENTRY_BYTES = 48


def _class_of(node: Any) -> str:
    name = node.attrs.get("MATLAB_class", "")
    return name.decode("latin1") if isinstance(name, bytes) else str(name)


def _described(steps: tuple[str | int, ...], node: Any) -> Variable:
    name = _class_of(node)
    if isinstance(node, h5py.Dataset):
        is_empty = node.attrs.get("MATLAB_empty")
        shape = (0, 0) if is_empty else (*(node.shape or ())[::-1], 1, 1)[: max(node.ndim, 2)]
        if name in _NUMERIC and node.dtype.kind in "biufV":
            return Variable(steps, "complex" if node.dtype.kind == "V" else "dense", shape)
        return Variable(steps, name if name in ("cell", "char") else "object", shape)
    if "MATLAB_sparse" in node.attrs:
        shape = (int(np.ravel(node.attrs["MATLAB_sparse"])[0]), node["jc"].size - 1)
        is_complex = "data" in node and node["data"].dtype.kind == "V"
        return Variable(steps, "complex" if is_complex else "sparse", shape)
    return Variable(steps, "struct", (1, 1)) if name == "struct" else Variable(steps, "object")


def _node(file: h5py.File, variable: Variable) -> Any:
    node = file
    for step in variable.steps:
        node = node[step] if isinstance(step, str) else file[node[()].flat[step]]
    return node


def _transposed_part(dataset: h5py.Dataset, path: Path, start: int, stop: int) -> np.ndarray:
    """dataset[:, start:stop].T"""
    if (offset := raw_offset(dataset, path)) is not None:
        return RawColumns(path, offset, dataset.shape, dataset.dtype).rows(start, stop)
    rows = np.empty((stop - start, len(dataset)), dataset.dtype.newbyteorder("="))
    return fill_in_tiles(rows, lambda *runs: dataset[runs], start, dataset.chunks or (1, 1))


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le", "replace")


class Version73File(MatlabFile):
    def __init__(self, comm: MPI.Intracomm, path: Path) -> None:
        super().__init__(comm, path)
        with opened(comm, path) as file:
            names = [name for name in map(str, file) if not name.startswith("#")]
            self.variables = [_described((name,), file[name]) for name in names]

    def _list_parts(self, variable: Variable) -> list[Variable]:
        with opened(self.comm, self.path) as file:
            node = _node(file, variable)
            if variable.kind == "cell":
                parts: Any = enumerate(file[reference] for reference in node[()].flat)
            else:
                parts = ((name, node[name]) for name in node)
            found = [_described((*variable.steps, step), part) for step, part in parts]
        return found

    def dense(self, variable: Variable, in_columns: bool) -> np.ndarray:
        layout = self._share(variable, in_columns)
        with opened(self.comm, self.path) as file:
            dataset = _node(file, variable)
            if dataset.ndim < 2:  # Only other programs write that.
                whole = np.reshape(dataset[()], variable.shape)
                rows = (whole.T if in_columns else whole)[layout.start : layout.stop]
            elif in_columns:
                rows = dataset[layout.start : layout.stop]
            else:
                rows = _transposed_part(dataset, self.path, layout.start, layout.stop)
        return rows.astype(rows.dtype.newbyteorder("="), copy=False)

    def sparse(self, variable: Variable, in_columns: bool) -> sp.csr_array:
        comm, where, (height, width) = self.comm, self.where(variable), variable.shape
        with opened(comm, self.path) as file:
            n_entries = int(_node(file, variable)["jc"][-1])
        size = _SPARSE_ENTRY_BYTES * n_entries / comm.size
        require_memory(comm, size, f"reading {where}", "use more hosts")
        held = RowLayout.even(comm, width)
        if not in_columns:  # The entries will travel anyway, so each rank reads as many.
            with opened(comm, self.path) as file:
                starts = _node(file, variable)["jc"][held.start : held.stop + 1].astype(np.int64)
            starts = np.maximum.accumulate(starts)  # Damage is reported below.
            held = held.balanced(starts - starts[0] + np.arange(len(starts)))
        with opened(comm, self.path) as file:
            group = _node(file, variable)
            parts = {  # A matrix of zeros has neither.
                "data": group["data"] if n_entries else np.empty(0),
                "indices": group["ir"] if n_entries else np.empty(0, int),
                "indptr": group["jc"],
            }
            columns = csr_rows(parts, held, height, where).astype(np.float64, copy=False)
        if in_columns:
            return columns
        entries = columns.indices, entry_rows(columns, held), columns.data
        return assemble(RowLayout.even(comm, height), *entries, width=width)

    def _entry(self, variable: Variable, node: Any) -> str | float:
        cell = _described((), node)
        if cell.kind in ("char", "dense") and not cell.size:
            return ""
        if cell.kind == "char" and cell.shape[0] == 1:
            return _text(node[()])
        if cell.kind == "dense" and cell.size == 1:
            return node[()].item()
        raise self._no_list(variable)

    def entries(self, variable: Variable) -> list[str | float]:
        if variable.kind == "char":
            return list(map(_text, self.dense(variable, in_columns=False)))
        layout = RowLayout.even(self.comm, variable.size)
        with opened(self.comm, self.path) as file:
            references = _node(file, variable)[()].reshape(-1)[layout.start : layout.stop]
            found = [self._entry(variable, file[reference]) for reference in references]
        return found
