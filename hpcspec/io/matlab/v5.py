"""MATLAB files before version 7.3. The first rank deals out what cannot be read in parts."""

from __future__ import annotations

import struct
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.io
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.io.by_columns import RawColumns
from hpcspec.io.matlab.v5_elements import Element, check_element, list_elements
from hpcspec.io.matlab.variables import MatlabFile, Variable
from hpcspec.io.source import reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import transfer
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout
from hpcspec.store import zlibs

T = TypeVar("T")
_DAMAGE = (
    *(ArithmeticError, LookupError, MemoryError, RuntimeError, TypeError, ValueError),
    *(UnboundLocalError, scipy.io.matlab.MatReadError, struct.error, zlib.error, zlibs.zlib.error),
)
_KINDS = {"O": "cell", "V": "struct", "U": "char", "c": "complex"}


def _described(steps: tuple[str | int, ...], value: Any) -> Variable:
    if sp.issparse(value):
        return Variable(steps, "complex" if value.dtype.kind == "c" else "sparse", value.shape)
    if type(value) is not np.ndarray:
        return Variable(steps, "object")
    if value.dtype.kind == "U":  # SciPy has joined each row's letters.
        return Variable(steps, "char", (*value.shape, value.itemsize // 4))
    return Variable(steps, _KINDS.get(value.dtype.kind, "dense"), value.shape)


def _part(value: np.ndarray, step: str | int) -> Any:
    if isinstance(step, str):
        return value[step].flat[0]
    return value.T.flat[step]  # MATLAB counts down the columns.


class Version5File(MatlabFile):
    """The first rank holds what is asked for, in its storage type; the others only their rows."""

    def __init__(self, comm: MPI.Intracomm, path: Path, is_version_4: bool = False) -> None:
        super().__init__(comm, path)
        self._containers: dict[str | int, Any] = {}
        self._elements: dict[Variable, Element | None]
        self._elements = comm.bcast(self._on_first(self._list_4 if is_version_4 else self._list_5))
        self.variables = list(self._elements)

    def _on_first(self, work: Callable[[], T]) -> T | Any:
        """The result of `work` on the first rank, and None on the others."""
        with together(self.comm), reading(self.path), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                result = work() if self.comm.rank == 0 else None
            except InputError:
                raise
            except _DAMAGE as error:
                cause = " ".join(str(error).split())[:200] or type(error).__name__
                raise InputError(f"{self.path} is not a whole MATLAB file: {cause}") from None
        return result

    def _list_4(self) -> dict[Variable, None]:
        listing = scipy.io.whosmat(str(self.path), appendmat=False, chars_as_strings=False)
        return {
            Variable((name,), kind if kind in ("sparse", "char") else "dense", shape): None
            for name, shape, kind in listing
        }

    def _list_5(self) -> dict[Variable, Element]:
        with open(self.path, "rb") as stream:
            return list_elements(stream)

    def _load(self, name: str | int, element: Element | None) -> Any:
        with open(self.path, "rb") as stream:
            if element:
                check_element(stream, element)
            value = scipy.io.loadmat(stream, variable_names=[name])[name]
        if isinstance(value, str):  # SciPy's word for a variable that it could not read.
            raise ValueError(value)
        return value

    def _value(self, variable: Variable, then: Callable[[Any], T]) -> T | Any:
        """On the first rank, what `then` makes of the variable's value."""
        name, *steps = variable.steps
        top = next(top for top in self.variables if top.steps == (name,))
        element = self._elements[top]
        if element and name not in self._containers:
            work = f"reading {self.where(top)}, which this version of the format keeps in one piece"
            require_memory(self.comm, element.unpacked_bytes, f"{work},", "save it with -v7.3")
        value: Any = self._containers.get(name)
        if name not in self._containers:
            value = self._on_first(lambda: self._load(name, element))
        if top.kind in ("cell", "struct"):  # Its parts are asked for one by one.
            self._containers[name] = value

        def follow() -> T:
            part = value
            for step in steps:
                part = _part(part, step)
            return then(part)

        return self._on_first(follow)

    def _list_parts(self, variable: Variable) -> list[Variable]:
        def describe(value: np.ndarray) -> list[Variable]:
            steps = range(value.size) if variable.kind == "cell" else value.dtype.names or ()
            return [_described((*variable.steps, step), _part(value, step)) for step in steps]

        return self.comm.bcast(self._value(variable, describe))

    def _checked(self, variable: Variable, value: Any) -> Any:
        if value.dtype.kind == "c":  # Version 4 does not list that.
            raise InputError(f"{self.where(variable)} holds complex values, not real numbers")
        if value.shape != variable.shape or value.dtype.kind not in "biuf":
            raise ValueError(f"{variable} is not what its header says")
        if sp.issparse(value) and value.format == "csc":
            value.check_format(full_check=True)
        return value

    def dense(self, variable: Variable, in_columns: bool) -> np.ndarray:
        comm, layout = self.comm, self._share(variable, in_columns)
        if (element := self._elements.get(variable)) and element.values:
            place, dtype = element.values
            columns = RawColumns(self.path, element.start + place, variable.shape[::-1], dtype)
            with together(comm), reading(self.path):
                rows = (columns.columns if in_columns else columns.rows)(layout.start, layout.stop)
            return rows
        whole = self._value(variable, lambda value: self._checked(variable, value))
        kind = comm.bcast(None if comm.rank else whole.dtype.newbyteorder("="))
        if comm.rank:
            rows = np.empty((layout.n_local, variable.shape[not in_columns]), kind)
            transfer(comm, [], [(0, rows)])
            return rows
        own, *others = np.split(whole.T if in_columns else whole, layout.offsets[1:-1])
        for rank, share in enumerate(others, start=1):  # In turn, so that one copy is alive.
            transfer(comm, [(rank, np.ascontiguousarray(share, kind))], [])
        return own.astype(kind, order="C", copy=comm.size > 1)  # A view would keep the whole.

    def sparse(self, variable: Variable, in_columns: bool) -> sp.csr_array:
        def by_rows(value: Any) -> sp.csr_array:
            value = self._checked(variable, value)
            return sp.csr_array(value.T if in_columns else value).astype(np.float64, copy=False)

        layout, rows = self._share(variable, in_columns), self._value(variable, by_rows)
        if self.comm.rank:
            rows = sp.csr_array((0, variable.shape[not in_columns]))
        return RowLayout.first_only(self.comm, layout.n).move(rows, layout)

    def entries(self, variable: Variable) -> list[str | float]:
        def entry(cell: Any) -> str | float:
            if type(cell) is not np.ndarray or cell.size > 1 or cell.dtype.kind not in "biufU":
                raise self._no_list(variable)
            return cell.item() if cell.size else ""

        def shares(value: np.ndarray) -> list[list[str | float]]:
            flat = value.T.reshape(-1)
            found = flat.tolist() if variable.kind == "char" else list(map(entry, flat))
            borders = RowLayout.even(self.comm, len(found)).offsets.tolist()
            return [found[borders[rank] : borders[rank + 1]] for rank in range(self.comm.size)]

        return self.comm.scatter(self._value(variable, shares))
