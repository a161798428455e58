"""Reading a result file that may be damaged, or made to mislead.

HDF5 can link to other files, keep a dataset's values in them, and load plug-ins to decode them.
All of that is refused before it is followed.
"""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import csr_from_parts
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout
from hpcspec.store.checksum import CHECKSUM, checksum, checksum_of_rows
from hpcspec.store.hdf5 import CSR_PARTS
from hpcspec.store.result import FORMAT, FORMAT_VERSION, ROW_ENTRIES, Model, Result
from hpcspec.store.utf8 import from_utf8

_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
_BEST_COMPRESSION = 1100
_DEEPEST = 4
_HEAP_BYTES = 4096


class Format(NamedTuple):
    name: str
    version: int
    """The newest that can be read."""
    meaning: str
    refusal: str
    """What is said of an HDF5 file of another format."""
    entries: tuple[str, ...] = (*ROW_ENTRIES, "eigenvalues", "evidence", "model")
    """Those at the root. What a user has added there is passed over."""
    distributed: tuple[str, ...] = (*ROW_ENTRIES, "model/rows/", "model/training/")


RESULT = Format(
    FORMAT,
    FORMAT_VERSION,
    "saved model or .h5 result",
    "was not written by hpcspec as a result; give a saved model or an .h5 result",
)


class _Stored(NamedTuple):
    """A dataset. h5py's own class takes longer than reading a small one."""

    id: h5py.h5d.DatasetID
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, rows: slice | None) -> np.ndarray:
        in_file = in_memory = h5py.h5s.ALL
        shape = self.shape
        if rows is not None:
            run = range(shape[0])[rows]
            shape, in_file = (len(run), *shape[1:]), self.id.get_space()
            in_memory = h5py.h5s.create_simple(shape)
            in_file.select_hyperslab((run.start, *[0] * len(shape[1:])), shape)
        if (values := np.empty(shape, self.dtype)).size:
            self.id.read(in_memory, in_file, values)
        return values


def damaged(path: Path, cause: object) -> InputError:
    cause = " ".join(str(cause).split())
    return InputError(f"{path} is damaged ({cause}); restore it, or make it again")


@contextmanager
def _guarded(comm: MPI.Comm, path: Path) -> Iterator[None]:
    """Turn what h5py raises for a bad file into one InputError. The body must not communicate."""
    with together(comm):
        try:
            yield
        except InputError:
            raise
        except (OSError, LookupError, RuntimeError, TypeError, ValueError, OverflowError) as error:
            if number := getattr(error, "errno", None):
                raise InputError(f"cannot read {path}: {os.strerror(number)}") from None
            raise damaged(path, error) from None


def _has_broken_heap(path: Path) -> bool:
    """Whether the global heap with the format's name has an empty step, on which HDF5 spins."""
    with open(path, "rb") as file:
        _, found, heap = file.read(2 * _HEAP_BYTES).partition(b"GCOL\x01\0\0\0")
    if not found or len(heap) < 8:
        return False
    (left,), place = struct.unpack_from("<Q", heap), 8
    left -= 16
    while left >= 16 and place + 16 <= len(heap):
        index, size = struct.unpack_from("<H6xQ", heap, place)
        step = 16 + -(-size // 8) * 8 if index else size
        if not 0 < step <= left:
            return True
        place, left = place + step, left - step
    return False


def _open(path: Path, form: Format) -> h5py.File:
    if path.exists() and not (path.is_file() and h5py.is_hdf5(path)):
        raise InputError(f"{path} is not an HDF5 file, so it is no {form.meaning}")
    if _has_broken_heap(path):
        raise damaged(path, "its attributes cannot be read")
    return h5py.File(path, "r")


def _attribute(node: Any, name: str, kind: int = h5py.h5t.INTEGER) -> Any:
    """None unless it is of the class `kind`, since HDF5 may crash as it converts a damaged type."""
    if not h5py.h5a.exists(node, name.encode()):
        return None
    attribute = h5py.h5a.open(node, name.encode())
    if attribute.get_type().get_class() != kind or (shape := attribute.shape) is None:
        return None
    is_text = kind == h5py.h5t.STRING
    attribute.read(value := np.zeros(shape, attribute.dtype if is_text else np.int64))
    return value.item().decode(errors="replace") if is_text and not shape else value[()]


def _version(file: h5py.File, path: Path, form: Format) -> int:
    if str(_attribute(file.id, "format", h5py.h5t.STRING)) != form.name:
        raise InputError(f"{path} {form.refusal}")
    version = _attribute(file.id, "format_version")
    if not isinstance(version, np.integer) or version < 1:
        raise damaged(path, "it has no format version")
    if version > form.version:
        raise InputError(
            f"{path} has format version {version}, but this hpcspec reads up to version "
            f"{form.version}; upgrade hpcspec"
        )
    return int(version)


def format_name(comm: MPI.Comm, path: Path, meaning: str = RESULT.meaning) -> str:
    """The format that an HDF5 file claims, if any. Collective."""
    with _guarded(comm, path), _open(path, RESULT._replace(meaning=meaning)) as file:
        name = _attribute(file.id, "format", h5py.h5t.STRING)
    return name if isinstance(name, str) else ""


def _refusal(path: Path, name: str, what: str) -> InputError:
    return InputError(f"{path} is refused: /{name} {what}, which no file from hpcspec does")


def _plain_dataset(identifier: Any, name: str, path: Path) -> _Stored:
    plan = identifier.get_create_plist()
    if plan.get_layout() == h5py.h5d.VIRTUAL or plan.get_external_count():
        raise _refusal(path, name, "keeps its values in other files")
    if {plan.get_filter(i)[0] for i in range(plan.get_nfilters())} - _BUILT_IN_FILTERS:
        raise _refusal(path, name, "needs a plug-in to decode it")
    dataset = _Stored(identifier, identifier.shape, identifier.dtype)
    if dataset.dtype.kind not in "biufS" or dataset.shape is None:
        raise _refusal(path, name, "holds other things than numbers or text of fixed length")
    if dataset.nbytes > path.stat().st_size * (_BEST_COMPRESSION if plan.get_nfilters() else 1):
        raise damaged(path, f"/{name} claims more values than the file can hold")
    return dataset


def _datasets(group: Any, prefix: str, path: Path, form: Format) -> Iterator[tuple[str, _Stored]]:
    for link in list(group):
        name = prefix + link.decode(errors="replace")
        if not prefix and name not in form.entries:
            continue
        if group.links.get_info(link).type != h5py.h5l.TYPE_HARD:
            raise _refusal(path, name, "links to another place or file")
        node = h5py.h5o.open(group, link)
        if isinstance(node, h5py.h5d.DatasetID):
            yield name, _plain_dataset(node, name, path)
        elif isinstance(node, h5py.h5g.GroupID) and name.count("/") < _DEEPEST - 1:
            yield from _datasets(node, f"{name}/", path, form)
        else:
            raise damaged(path, f"/{name} is no array")


def _decoded(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":  # Of one width, whichever rows a rank holds.
        return from_utf8(values).astype(f"U{values.itemsize}", copy=False)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


class Reader:
    """The checked contents of one open file. All methods are collective."""

    def __init__(self, comm: MPI.Intracomm, path: Path, file: h5py.File, form: Format) -> None:
        self._comm, self._path, self._distributed = comm, path, form.distributed
        self._file = file
        with _guarded(comm, path):
            self.version = _version(file, path, form)
            self._datasets = dict(_datasets(h5py.h5g.open(file.id, b"/"), "", path, form))
            self.names = list(self._datasets)
        self._layout: RowLayout | None = None

    def require_memory(self, with_rows: bool) -> None:
        sizes = {name: dataset.nbytes for name, dataset in self._datasets.items()}
        whole = sum(size for name, size in sizes.items() if not name.startswith(self._distributed))
        needed = whole + with_rows * (sum(sizes.values()) - whole) / self._comm.size
        work = f"loading {self._path}"
        require_memory(self._comm, needed, work, "use more hosts", replicated=whole)

    def no_rows(self, name: str) -> np.ndarray | None:
        """An empty array of the type and width of `name`."""
        dataset = self._datasets.get(name)
        if dataset is None:
            return None
        return _decoded(np.empty((0, *dataset.shape[1:]), dataset.dtype))

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self._datasets and f"{name}/indptr" not in self._datasets:
                raise damaged(self._path, f"/{name} is missing")

    def _read(self, name: str, rows: slice | None = None) -> np.ndarray:
        """All of a dataset, or consecutive `rows` that join up with those of the other ranks."""
        self.require(name)
        with _guarded(self._comm, self._path):
            dataset = self._datasets[name]
            stored = dataset.read(rows)
            values, expected = _decoded(stored), _attribute(dataset.id, CHECKSUM)
        found = checksum(stored) if rows is None else checksum_of_rows(self._comm, stored)
        with together(self._comm):
            if expected is not None and not np.array_equal(expected, found):
                raise damaged(self._path, f"/{name} has changed since it was written")
        return values

    def whole(self, name: str) -> np.ndarray | None:
        return self._read(name) if name in self._datasets else None

    def text(self, name: str) -> str:
        return str(self._read(name))

    def json(self, name: str) -> dict[str, Any]:
        text = self.text(name)
        with _guarded(self._comm, self._path):
            value = json.loads(text)
        if not isinstance(value, dict):
            raise damaged(self._path, f"/{name} is not a JSON object")
        return value

    def _share(self, name: str, extra: int = 0) -> RowLayout:
        """The layout of the samples, for which `name` must have a row each, and `extra` more."""
        n = sum(self._datasets[name].shape[:1]) - extra
        self._layout = self._layout or RowLayout.even(self._comm, max(n, 1))
        if n != self._layout.n:
            raise damaged(self._path, f"/{name} has {n:,} rows, not {self._layout.n:,}")
        return self._layout

    def rows(self, name: str) -> Any:
        """This rank's even share of an array or a CSR group; None if there is neither."""
        if name not in self._datasets:
            return self._sparse_rows(name) if f"{name}/indptr" in self._datasets else None
        layout = self._share(name)
        return self._read(name, slice(layout.start, layout.stop))

    def share(self, name: str, layout: RowLayout) -> np.ndarray:
        """This rank's rows of an array that need not have one for each sample."""
        self.require(name)
        if self._datasets[name].shape[:1] != (layout.n,):
            raise damaged(self._path, f"/{name} does not have {layout.n:,} rows")
        return self._read(name, slice(layout.start, layout.stop))

    def _sparse_rows(self, name: str) -> sp.csr_array:
        comm, layout = self._comm, self._share(f"{name}/indptr", extra=1)
        first = layout.start + (comm.rank > 0)
        ends = self._read(f"{name}/indptr", slice(first, layout.stop + 1))
        lasts = comm.allgather(ends[-1:].tolist())[: comm.rank]
        earlier = [end for last in lasts for end in last][-1:]
        with _guarded(comm, self._path):
            indptr = np.concatenate([np.array(earlier, np.int64), ends.astype(np.int64)])
            entries = slice(int(indptr[0]), int(indptr[-1]))
        data, indices = (self._read(f"{name}/{part}", entries) for part in CSR_PARTS[:2])
        with _guarded(comm, self._path):
            width = int(_attribute(self._file[name].id, "shape")[1])
            rows = csr_from_parts(data, indices, indptr - indptr[0], width)
            rows.check_format(full_check=True)
        return rows

    def within(self, group: str) -> list[str]:
        inside = (name.removeprefix(group) for name in self.names if name.startswith(group))
        return list(dict.fromkeys(name.partition("/")[0] for name in inside))


@contextmanager
def open_checked(comm: MPI.Intracomm, path: Path, form: Format) -> Iterator[Reader]:
    """Collective."""
    with _guarded(comm, path):
        file = _open(path, form)
    with file:
        yield Reader(comm, path, file, form)


def _read_model(reader: Reader, path: Path) -> Model:
    model = Model(reader.text("model/class"), reader.json("model/options"))
    if reader.version > 1:
        entries = reader.json("model/contents").get("entries")
        if not isinstance(entries, list):
            raise damaged(path, "/model/contents lists nothing")
        reader.require(*map(str, entries))
        model.values = reader.json("model/values")
    for field, read in (("arrays", reader.whole), ("rows", reader.rows), ("training", reader.rows)):
        group = f"model/{field}/"
        setattr(model, field, {name: read(group + name) for name in reader.within(group)})
    return model


def read_result(comm: MPI.Intracomm, path: Path, rowless: Container[str] = ()) -> Result:
    """A result that has a model, with its rows in even shares. Collective.

    For a model of a class in `rowless`, the labels, embedding and ids come without their rows.
    """
    with open_checked(comm, path, RESULT) as reader:
        reader.require_memory(with_rows=False)
        evidence = reader.json("evidence")
        if not reader.within("model/"):
            raise InputError(
                f"{path} holds no model, as it is the output of hpcspec {evidence.get('command')}; "
                "give a saved model, or the .h5 result of hpcspec cluster or embed"
            )
        with_rows = reader.text("model/class") not in rowless
        reader.require_memory(with_rows)
        read = reader.rows if with_rows else reader.no_rows
        labels, embedding, ids = map(read, ("labels", "embedding", "ids"))
        eigenvalues, model = reader.whole("eigenvalues"), _read_model(reader, path)
        return Result(model, evidence, labels, embedding, ids, eigenvalues, version=reader.version)
