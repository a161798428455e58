"""Matrix Market files. SciPy's reader takes a whole file, so the entries go through ours."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.io.blocks import Head
from hpcspec.io.careful import Column
from hpcspec.io.cells import WHITESPACE, shown
from hpcspec.io.dataset import GRAPH_OPTIONS, Dataset, ReadOptions
from hpcspec.io.delimited import read_columns
from hpcspec.io.dialect import Dialect
from hpcspec.io.pieces import stack
from hpcspec.io.source import Source
from hpcspec.io.undirected import graph_from_edges, require_square
from hpcspec.linalg.assemble import assemble
from hpcspec.parallel.errors import InputError, raise_together, together
from hpcspec.parallel.exchange import index_type, offsets_of, reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout
from hpcspec.spelling import listed

_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")


@dataclass
class _Banner:
    dialect: Dialect
    shape: tuple[int, int]
    entries: int
    is_dense: bool
    is_pattern: bool
    mirror_sign: int


def _read_banner(path: Path) -> _Banner:
    head = Head(path, 12)
    filled = [(number, line.strip()) for number, line in enumerate(head.lines) if line.strip()]
    banner = filled[0][1] if filled else ""
    words = banner.lower().split()
    if words[3:4] == ["complex"]:
        raise InputError(f"{path} holds complex numbers; only real ones are supported")
    is_banner = words[:2] == ["%%matrixmarket", "matrix"] and len(words) == 5
    if not is_banner or words[2:4] == ["array", "pattern"]:
        raise InputError(
            f"{path} starts with {shown(banner)}, not with a banner of five words such as "
            "%%MatrixMarket matrix coordinate real general"
        )
    for word, form in zip(
        words[2:], (("coordinate", "array"), _FIELDS, _MIRROR_SIGNS), strict=True
    ):
        if word not in form:
            raise InputError(f"{path} has {shown(word)} in its banner, not one of {listed(form)}")
    is_dense, is_pattern, sign = words[2] == "array", words[3] == "pattern", _MIRROR_SIGNS[words[4]]
    number, line = next((pair for pair in filled if not pair[1].startswith("%")), (0, ""))
    sizes = [int(word) for word in line.split() if word.isdecimal() and len(word) < 19]
    if not len(line.split()) == len(sizes) == (2 if is_dense else 3):
        wanted = "rows and columns" if is_dense else "rows, columns and entries"
        raise InputError(f"{path} has {shown(line)} where the numbers of {wanted} belong")
    n, m = sizes[:2]
    if sign and n != m:
        raise InputError(f"{path} claims to be {words[4]}, but is {n} x {m}")
    entries = (n * (n + sign) // 2 if sign else n * m) if is_dense else sizes[2]
    width = 1 if is_dense else 2 if is_pattern else 3
    dialect = Dialect(head.body(number + 1), WHITESPACE, ["number"] * width)
    return _Banner(dialect, (n, m), entries, is_dense, is_pattern, sign)


def _dense_positions(banner: _Banner, held: RowLayout) -> tuple[np.ndarray, np.ndarray]:
    """Where this rank's values belong. They run down the columns, or their lower parts."""
    n = banner.shape[0]
    if not banner.mirror_sign:
        columns, rows = np.divmod(held.indices(), max(n, 1))
        return rows, columns
    first_rows = np.arange(n) + (banner.mirror_sign < 0)
    starts = offsets_of(n - first_rows)
    columns = np.searchsorted(starts, held.indices(), side="right") - 1
    return first_rows[columns] + held.indices() - starts[columns], columns


def _read_entries(
    comm: MPI.Intracomm, banner: _Banner, graph: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The rows, columns and values (None for a pattern) that this rank's lines hold."""
    columns = []
    if not banner.is_dense:
        for axis, size in enumerate(banner.shape):
            columns.append(Column(axis, "integer", f"; indices run from 1 to {size}", 1, size))
    n_indices, kind = len(columns), index_type(max(banner.shape))
    if not banner.is_pattern:
        edge_weight = Column(n_indices, "number", "; an edge cannot be negative", minimum=0)
        columns.append(edge_weight if graph else Column(n_indices, "number"))

    def pack(values: list[Any]) -> list[np.ndarray]:
        indices = [index.astype(kind) - 1 for index in values[:n_indices]]
        return [*indices, *map(np.array, values[n_indices:])]

    pieces = list(map(list, zip(*read_columns(comm, [banner.dialect], columns, pack), strict=True)))
    arrays = [stack(column) for column in pieces]
    held = RowLayout.of(comm, len(arrays[0]))
    if held.n != banner.entries:
        raise InputError(
            f"{banner.dialect.body.path} has {held.n:,} entries, but its header promises "
            f"{banner.entries:,}; is it cut short or damaged?"
        )
    if banner.is_dense:
        return *_dense_positions(banner, held), arrays[0]
    return arrays[0], arrays[1], None if banner.is_pattern else arrays[2]


def _refuse_both_triangles(
    layout: RowLayout, rows: np.ndarray, columns: np.ndarray, source: Source
) -> None:
    """A file that lists an entry and also its mirror image would have both doubled. Collective."""
    above, below = rows < columns, rows > columns
    if not reduced(layout.comm, np.array([above.sum(), below.sum()])).all():
        return
    lower = assemble(layout, rows[below], columns[below], np.ones(below.sum()))
    upper = assemble(layout, columns[above], rows[above], np.ones(above.sum()))
    both, problem = lower.multiply(upper).tocoo(), None
    if both.nnz:
        i, j = layout.start + int(both.row[0]) + 1, int(both.col[0]) + 1
        problem = (
            f"{source.path} lists both {i} {j} and {j} {i}, but its first line says that one "
            "triangle stands for both; end that line with general instead"
        )
    raise_together(layout.comm, problem)


def read_matrix_market(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> Dataset:
    """CSR rows of a coordinate file, dense rows of an array file. Collective."""
    options.allow_only(GRAPH_OPTIONS, "a Matrix Market file")
    if source.name:
        raise InputError(f"{source.path} holds one matrix, so it takes no :{source.name}")
    with together(comm):
        banner = _read_banner(source.path)
    if options.graph:
        require_square(banner.shape, source.location)
        if banner.mirror_sign < 0:
            raise InputError(f"{source.path} is skew-symmetric, but an edge cannot be negative")
    layout = RowLayout.even(comm, banner.shape[0])
    work = f"a matrix of {layout.n:,} rows, as in the header of {source.path},"
    require_memory(comm, 32 * layout.n_local, work, "check the header, or use more hosts")
    rows, columns, values = _read_entries(comm, banner, options.graph)
    if options.graph:
        return graph_from_edges(layout, rows, columns, values, options)

    values = np.ones(len(rows)) if values is None else values
    if banner.mirror_sign:
        _refuse_both_triangles(layout, rows, columns, source)
        off = rows != columns
        rows, columns = np.append(rows, columns[off]), np.append(columns, rows[off])
        values = np.append(values, banner.mirror_sign * values[off])
    matrix = assemble(layout, rows, columns, values, width=banner.shape[1])
    return Dataset(matrix.toarray() if banner.is_dense else matrix)
