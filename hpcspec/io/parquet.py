"""Parquet files, described and read as delimited tables are, so that the same rules apply."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from mpi4py import MPI

from hpcspec.io.arrow_views import as_numpy
from hpcspec.io.blocks import Body
from hpcspec.io.careful import Column, NotAnInteger
from hpcspec.io.cells import ID_NAMES
from hpcspec.io.dataset import TEXT_OPTIONS, ReadOptions
from hpcspec.io.dialect import Dialect, Shards
from hpcspec.io.header import SOURCE_NAMES, TARGET_NAMES
from hpcspec.io.source import Source, reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import offsets_of, swap_counts, transfer
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout, local_rows

_MISSING = "the value is missing"
_MOST_OF_AN_EDGE_LIST = 4
_BATCH_CELLS = 1 << 21
_KINDS = {
    "flag": [pa.types.is_boolean],
    "empty": [pa.types.is_null],
    "number": [pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal],
}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError(f"{path}: this pyarrow lacks Parquet; install libparquet") from None
    with reading(path):
        try:
            # With a buffer, a row group is decoded page by page instead of being held whole.
            options = {"buffer_size": 1 << 16, "pre_buffer": False}
            with ParquetFile(path, page_checksum_verification=True, **options) as file:
                yield file
        except InputError:
            raise
        except (pa.ArrowException, LookupError, OSError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{path} is not a whole Parquet file: {cause}") from None


def _kind(stored: pa.DataType) -> str:
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    return next((kind for kind, tests in _KINDS.items() if any(t(stored) for t in tests)), "text")


def _list_length(values: pa.Array) -> int:
    """That of the first list, if these are lists of numbers, such as embeddings."""
    is_list = isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not is_list or _kind(values.type.value_type) != "number":
        return 0
    return next(filter(None, pc.list_value_length(values).to_pylist()), 0)


def _cells(values: pa.Array) -> list[str]:
    if values.null_count == len(values):
        return [""] * len(values)
    try:
        return [text or "" for text in values.cast(pa.string()).to_pylist()]
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Such as structs and pictures.
        return [""] * len(values)


def _measurements(schema: pa.Schema, index: list[Any]) -> set[str]:
    """Columns that can only be features, so that their first values need not be decoded."""
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    roles = (ID_NAMES, SOURCE_NAMES, TARGET_NAMES)
    return {
        name
        for name in floats[_MOST_OF_AN_EDGE_LIST:]
        if name not in index
        if not (name[-2:] in ("Id", "ID") or any(r.fullmatch(name.casefold()) for r in roles))
    }


def _describe(file: Any, path: Path, shards: Shards) -> Dialect:
    schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    unseen = _measurements(schema, index) if len(set(schema.names)) == len(schema) else set()
    seen = [name for name in schema.names if name not in unseen] if unseen else None
    batch = next(file.iter_batches(200, columns=seen, use_threads=False), None)
    if batch is None or not batch.num_columns:
        raise InputError(f"{path} has no rows of data")
    dialect = Dialect(Body(path, 0, 0, b"", 0), "", [], shards=shards)
    names: list[str] = []
    cells = []
    decoded = iter(batch.columns)
    for name in schema.names:
        values = pa.nulls(len(batch), pa.float64()) if name in unseen else next(decoded)
        if name in index:
            dialect.stated_ids.append(len(names))
        if length := _list_length(values):
            dialect.lists[name] = range(len(names), len(names) + length)
            names += [f"{name}[{item}]" for item in range(length)]
            dialect.kinds += ["number"] * length
            cells += [[""] * len(values)] * length
            shards.places += [(name, item) for item in range(length)]
        else:
            names.append("index" if name == "__index_level_0__" else name)
            dialect.kinds.append(_kind(values.type))
            cells.append(_cells(values))
            shards.places.append((name, None))
    dialect.names, dialect.sample = names, list(map(list, zip(*cells, strict=True)))
    return dialect


def parquet_dialect(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> Dialect:
    """The columns and first rows of a file, or of shards that are one table. Collective."""
    options.refuse(TEXT_OPTIONS, "a Parquet file")
    forms = []
    with together(comm):
        for path in local_rows(source.paths, comm):
            with _opened(path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                forms.append(([group.num_rows for group in groups], file.schema_arrow.names))
    sizes, names = zip(*(form for theirs in comm.allgather(forms) for form in theirs), strict=True)
    for path, counts, theirs in zip(source.paths, sizes, names, strict=True):
        if min(counts, default=0) < 0 or sum(counts) >= 1 << 48:
            raise InputError(f"{path} is not a whole Parquet file: its row counts are impossible")
        if theirs != names[0]:
            raise InputError(f"{path} has other columns than {source.path}")
    shards, dialect = Shards(dict(zip(source.paths, sizes, strict=True))), None
    first = max(source.paths, key=lambda path: sum(shards.row_groups[path]) > 0)
    with together(comm):
        if comm.rank == 0:
            with _opened(first) as file:
                dialect = _describe(file, first, shards)
    return comm.bcast(dialect)


def _batches(
    shards: Shards, fields: list[str], share: RowLayout, size: int
) -> Iterator[tuple[Path, int, pa.RecordBatch]]:
    """This rank's rows, each batch with its file and its first row there."""
    origin = 0
    for path, counts in shards.row_groups.items():
        edges = np.cumsum([0, *counts])
        start, stop = max(share.start - origin, 0), min(share.stop - origin, int(edges[-1]))
        origin += int(edges[-1])
        if start >= stop:
            continue
        groups = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop)).tolist()
        row = int(edges[groups[0]])
        with _opened(path) as file:
            batches = file.iter_batches(size, groups, fields, use_threads=False)
            while row < stop:
                if (batch := next(batches, None)) is None:
                    raise ValueError("it has fewer rows than it claims")
                if row + len(batch) > start:
                    yield path, max(row, start), batch[max(start - row, 0) : stop - row]
                row += len(batch)


def _dealt_batches(
    path: Path, fields: list[str], share: RowLayout, size: int
) -> Iterator[tuple[Path, int, pa.RecordBatch]]:
    """`_batches` for a file with too few row groups: each rank decodes some fields. Collective."""
    comm = share.comm
    with together(comm), _opened(path) as file:
        table = file.read(local_rows(fields, comm), use_threads=False)
        if len(table) != share.n:
            raise ValueError("it has fewer rows than it claims")
    messages = [_message(table[start:stop]) for start, stop in pairwise(share.offsets.tolist())]
    del table
    pa.default_memory_pool().release_unused()
    arriving = swap_counts(comm, np.array(list(map(len, messages))))
    received = [np.empty(count, np.uint8) for count in arriving]
    transfer(comm, enumerate(messages), enumerate(received))
    parts = [pa.ipc.open_stream(message).read_all() for message in received]
    columns = [column for part in parts for column in part.columns]
    names = [name for part in parts for name in part.column_names]
    batches = pa.Table.from_arrays(columns, names).to_batches(size)
    starts = share.start + offsets_of(list(map(len, batches)))
    return ((path, int(start), batch) for start, batch in zip(starts, batches, strict=False))


def _message(table: pa.Table) -> np.ndarray:
    def write(sink: Any) -> Any:
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return sink

    message = np.empty(write(pa.MockOutputStream()).size(), np.uint8)
    write(pa.FixedSizeBufferWriter(pa.py_buffer(message)))
    return message


class _BadValue(Exception):
    """Its arguments are the row in the batch and the problem."""


def _first(is_bad: np.ndarray, problem: str) -> None:
    if is_bad.any():
        raise _BadValue(int(is_bad.argmax()), problem)


def _floats(values: pa.Array) -> np.ndarray:
    """Single precision stays, since the rows are widened as they are put together."""
    if values.type not in (pa.float32(), pa.float64()):
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False) if values.null_count else as_numpy(values)


def _table_of_lists(values: pa.Array, length: int) -> np.ndarray:
    lengths = _floats(pc.list_value_length(values))
    _first((lengths != length) & ~np.isnan(lengths), f"the list does not have {length} values")
    table = np.full((len(values), length), np.nan)
    table[lengths == length] = _floats(values.flatten()).reshape(-1, length)
    return table


def _converted(values: Any, column: Column) -> Any:
    if column.kind == "empty":
        return values
    if column.kind in ("number", "flag"):
        return values if isinstance(values, np.ndarray) else _floats(values)
    values = pa.array(values) if isinstance(values, np.ndarray) else values
    if column.kind != "label":
        _first(values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False), _MISSING)
    return values.cast(pa.int64()).to_numpy() if column.kind == "integer" else values.cast("string")


def _check(numbers: np.ndarray, column: Column, is_absent: np.ndarray) -> None:
    low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    if math.isfinite(high - low) and low >= column.minimum:
        return
    if not column.may_be_empty:
        _first(np.isnan(numbers) & ~(is_absent & column.may_lack), _MISSING)
    _first(np.isinf(numbers), "the value is not finite")
    _first(numbers < column.minimum, f"the value is below {column.minimum}")


def _typed(
    dialect: Dialect, columns: Sequence[Column], path: Path, row: int, batch: pa.RecordBatch
) -> list[Any]:
    assert dialect.shards
    arrays, tables = [], {}
    try:
        for column in columns:
            name, item = dialect.shards.places[column.index]
            if item is not None and name not in tables:
                tables[name] = _table_of_lists(batch[name], len(dialect.lists[name]))
            arrays.append(
                _converted(batch[name] if item is None else tables[name][:, item], column)
            )
        is_absent = np.ones(len(batch), bool)
        for values, column in zip(arrays, columns, strict=True):
            if column.may_lack:
                is_absent &= np.isnan(values)
        for values, column in zip(arrays, columns, strict=True):
            if column.kind in ("number", "flag"):
                _check(values, column, is_absent)
    except _BadValue as bad:
        place = f"{path}, row {row + bad.args[0] + 1}, column {dialect.title(column.index)}"
        advice = column.advice + column.advice_if_missing * (bad.args[1] == _MISSING)
        raise InputError(f"{place}: {bad.args[1]}{advice}") from None
    except (pa.ArrowException, KeyError):
        kind = NotAnInteger if column.kind == "integer" else InputError
        title = dialect.title(column.index)
        raise kind(f"{path}: column {title} cannot be read as a {column.kind}") from None
    return arrays + [np.zeros(len(batch), np.int8)] * any(one.may_lack for one in columns)


def parquet_blocks(
    comm: MPI.Intracomm, dialect: Dialect, columns: Sequence[Column]
) -> Iterator[list[Any]]:
    """The `columns` of this rank's even share of the rows, in batches, as text would give them.

    The call is collective; iterating is not.
    """
    shards = dialect.shards
    assert shards
    share = RowLayout.even(comm, sum(map(sum, shards.row_groups.values())))
    work = f"reading the {share.n:,} rows of {dialect.body.path}"
    fields = list(dict.fromkeys(shards.places[column.index][0] for column in columns))
    size = min(max(_BATCH_CELLS // len(columns), 1024), 1 << 16)
    (path, groups), *others = shards.row_groups.items()
    is_dealt = not others and len(groups) < comm.size <= len(fields)
    needed = 8.0 * share.n_local * len(columns) * (1 + is_dealt)
    require_memory(comm, needed, work, "use more hosts")
    if is_dealt:
        batches = _dealt_batches(path, fields, share, size)
    else:
        batches = _batches(shards, fields, share, size)
    return (_typed(dialect, columns, *found) for found in batches)
