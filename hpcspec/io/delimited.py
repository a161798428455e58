"""Parsing this rank's part of delimited text into typed columns.

A block goes to the fastest parser that takes it and finds nothing suspect in its values: `plain`
if the file is large, then Arrow, and last `careful`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from mpi4py import MPI

import hpcspec
from hpcspec.io.arrow_views import as_numpy
from hpcspec.io.blocks import Block, estimated_lines, lines_before, share_blocks
from hpcspec.io.careful import ARROW_TYPES, BadRow, Column, keeps_blank_lines, parse_carefully
from hpcspec.io.cells import (
    MISSING,
    WHITESPACE,
    line_form,
)
from hpcspec.io.dialect import Dialect
from hpcspec.io.pieces import WithPiece
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.threads import mapped_in_order

if TYPE_CHECKING:
    from hpcspec.io.plain import PlainParser

Packed = TypeVar("Packed")

_PLAIN_FROM_BYTES = 2 << 20
"""For less on a rank, loading the kernels takes longer than they save."""
_NULLS = sorted({"NaN", *(form for word in MISSING for form in (word, word.upper()))})


def _squeezed(data: bytes) -> bytes:
    """The lines with single spaces between their cells and none around them."""
    raw = np.frombuffer(data + b"\n", np.uint8)
    raw = raw[:-1][(raw[:-1] != 32) | (raw[1:] > 32) | (raw[1:] == 0)]
    keep = raw != 32
    keep[1:] |= raw[:-1] > 32
    return raw[keep].tobytes()


def _checked(values: pa.Array, column: Column) -> Any:
    """The values as the caller wants them; ArrowInvalid if any needs a closer look."""
    if column.kind == "empty" or column.kind == "label":
        return values
    if values.null_count and column.may_be_empty:
        return _checked_or_absent(values, values.is_null().to_numpy(zero_copy_only=False))
    if values.null_count:
        raise pa.ArrowInvalid("missing value")
    if column.kind == "text":
        return values
    return _checked_numbers(as_numpy(values), column)


def _checked_numbers(numbers: np.ndarray, column: Column) -> np.ndarray:
    if len(numbers):
        low, high = float(numbers.min()), float(numbers.max())
        if not (math.isfinite(low + high) and column.minimum <= low and high <= column.maximum):
            raise pa.ArrowInvalid("out of range")
        as_floats = column.kind == "integer" and numbers.dtype != np.int64
        if as_floats and (max(-low, high) >= 2**53 or (numbers != np.floor(numbers)).any()):
            raise pa.ArrowInvalid("not exactly whole")
    return numbers.astype(np.int64 if column.kind == "integer" else np.float64, copy=False)


def _checked_or_absent(values: pa.Array, absent: np.ndarray) -> np.ndarray:
    """`_checked` for a column that must be empty in just the `absent` rows."""
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if values.null_count != absent.sum() or (np.isfinite(numbers) == absent).any():
        raise pa.ArrowInvalid("a row is partly missing")
    return numbers


class _Parser:
    """Parses the blocks of one file."""

    def __init__(self, dialect: Dialect, columns: Sequence[Column], is_large: bool) -> None:
        self.dialect, self.columns = dialect, columns
        self.padding = 0 if dialect.separator == WHITESPACE else dialect.padding
        self.names = [str(index) for index in range(dialect.width + self.padding)]
        types = {str(column.index): self._arrow_type(column) for column in columns}
        types |= dict.fromkeys(self.names[dialect.width :], pa.null())
        only_numbers = not {pa.string(), pa.null()} & set(types.values())
        self.optional = [place for place, column in enumerate(columns) if column.may_lack]
        nulls = [] if only_numbers else [""]  # Looking for nulls takes time.
        has_gaps = any(column.may_lack or column.may_be_empty for column in columns)
        self.conversion = arrow_csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_NULLS if has_gaps else nulls,
            strings_can_be_null=not has_gaps,  # NA may be an id.
            decimal_point=dialect.decimal,
        )
        self.parsing = arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=False,
            ignore_empty_lines=not keeps_blank_lines(dialect, columns),
        )
        # A number in the first column trips over a comment; otherwise we must look for one.
        self.may_miss_comments = not any(
            column.index == 0 and column.kind in ("number", "integer") for column in columns
        )
        self.may_miss_bare_rows = all(column.kind == "label" for column in columns)
        self.plain = None
        kinds = {column.kind for column in columns}
        if is_large and not self.padding and not kinds & {"flag", "empty"}:
            from hpcspec.io.plain import PlainParser

            is_whole = set(types.values()) - {pa.string()} == {pa.int64()}
            self.plain = PlainParser(dialect, columns, is_whole)

    def _arrow_type(self, column: Column) -> pa.DataType:
        written = self.dialect.cells(column.index) if column.kind == "integer" else []
        if not all(cell.lstrip("-").isdigit() for cell in written):
            return pa.float64()  # NumPy's savetxt writes 7 as 7.000e+00.
        return ARROW_TYPES[column.kind]

    def _needs_care(self, data: bytes) -> bool:
        """Whether Arrow would read these bytes without complaint, but not as we do."""
        if b'"' in data and self.dialect.separator.encode() + b' "' in data:
            return True
        marks = [mark for mark in (b"#", b"%") if self.may_miss_comments and mark in data]
        end = self.dialect.body.line_end
        return any(data.startswith(mark) or end + mark in data for mark in marks)

    def _parse_with_arrow(self, data: bytes) -> list[Any]:
        whole = arrow_csv.ReadOptions(
            column_names=self.names, use_threads=False, block_size=len(data) + 2
        )
        table = arrow_csv.read_csv(pa.BufferReader(data), whole, self.parsing, self.conversion)
        end = self.dialect.body.line_end
        if b'"' in data and (
            data.count(b'"') % 2 or table.num_rows != data.count(end) + (not data.endswith(end))
        ):
            raise pa.ArrowInvalid("an open quote may have swallowed lines")
        arrays = [
            values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
            for values in table.columns[: len(self.columns)]
        ]
        if self.may_miss_bare_rows and self.dialect.width > 1 and arrays[0].null_count:
            raise pa.ArrowInvalid("a row may hold nothing but separators")
        if self.optional and arrays[self.optional[0]].null_count:
            return self._with_absent_rows(arrays, data)
        checked = [_checked(*pair) for pair in zip(arrays, self.columns, strict=True)]
        gappy = [v for v, column in zip(checked, self.columns, strict=True) if column.may_be_empty]
        if gappy and np.isnan(reduce(np.fmax, gappy)).any():
            raise pa.ArrowInvalid("a row may hold nothing but separators")
        return [*checked, np.zeros(table.num_rows, np.int8)] if self.optional else checked

    def _with_absent_rows(self, arrays: list[pa.Array], data: bytes) -> list[Any]:
        absent = arrays[self.optional[0]].is_null().to_numpy(zero_copy_only=False)
        end = self.dialect.body.line_end
        lines = data.removesuffix(end).split(end)
        if len(lines) != len(absent):
            raise pa.ArrowInvalid("the lines end in several ways")
        texts = (lines[row].decode("latin-1") for row in np.flatnonzero(absent).tolist())
        forms = np.zeros(len(absent), np.int8)
        forms[absent] = [line_form(text, self.dialect.separator) for text in texts]
        checked = [
            _checked_or_absent(values, absent) if column.may_lack else _checked(values, column)
            for values, column in zip(arrays, self.columns, strict=True)
        ]
        return [*checked, forms]

    def _tidy_forms(self, data: bytes) -> Iterator[bytes]:
        if self._needs_care(data):
            return
        if self.dialect.separator != WHITESPACE:
            yield data
            return
        data = data.replace(b"\t", b" ")
        yield data
        if b'"' not in data:
            yield _squeezed(data)

    def _parse_plain(self, parser: PlainParser, data: bytes) -> list[Any]:
        values, piece, lines = parser.parse(data)
        forms = [lines] if self.optional else []
        if piece is not None:
            return WithPiece(values + forms, piece)
        return [
            _checked_numbers(found, column) if isinstance(found, np.ndarray) else found
            for found, column in zip(values, self.columns, strict=True)
        ] + forms

    def parse(self, block: Block) -> list[Any]:
        if self.plain and not self._needs_care(block.data):
            with suppress(pa.ArrowInvalid):
                return self._parse_plain(self.plain, block.data)
        for data in self._tidy_forms(block.data):
            try:
                return self._parse_with_arrow(data)
            except pa.ArrowInvalid:
                continue
        return parse_carefully(block, self.dialect, self.columns)


def _raise_first(
    comm: MPI.Comm, fault: Exception | None, n_rows: int, dialects: Sequence[Dialect]
) -> None:
    """Raise the fault that comes first in the files, if any, on all ranks. Collective."""
    states = comm.allgather((fault is not None, n_rows))
    failed = [rank for rank, (has_fault, _) in enumerate(states) if has_fault]
    if not failed:
        return
    if comm.rank == failed[0] and isinstance(fault, BadRow):
        body = dialects[fault.block.file].body
        place = f"line {lines_before(body, fault.block.offset) + fault.line + 1}"
        if len(dialects) == 1:
            place += f" (row {sum(rows for _, rows in states[: comm.rank + 1]) + fault.row + 1})"
        fault = fault.kind(f"{body.path}, {place}{fault.problem}")
    raise comm.bcast(fault if comm.rank == failed[0] else None, root=failed[0])


def _read_parquet(
    comm: MPI.Intracomm, dialects: Sequence[Dialect], columns: Sequence[Column],
    pack: Callable[[list[Any]], Packed], take: Callable[[Packed], None],
) -> None:  # fmt: skip
    from hpcspec.io.parquet import parquet_blocks

    blocks = parquet_blocks(comm, dialects[0], columns)
    with together(comm):
        for values in blocks:
            take(pack(values))


def _repays_kernels(size: int) -> bool:
    if "numba" in sys.modules:
        return size >= _PLAIN_FROM_BYTES
    # A script will start numba anyway, but a command that has use for it has done so by now.
    return size >= _PLAIN_FROM_BYTES * (48 if hpcspec._is_command else 4)


def _read_text(
    comm: MPI.Intracomm, dialects: Sequence[Dialect], columns: Sequence[Column],
    pack: Callable[[list[Any]], Packed], take: Callable[[Packed], None],
) -> None:  # fmt: skip
    quoted = any("text" in dialect.kinds for dialect in dialects)
    blocks = share_blocks(comm, [dialect.body for dialect in dialects], quoted)
    is_large = _repays_kernels(sum(dialect.body.size for dialect in dialects) // comm.size)
    parsers = [_Parser(dialect, columns, is_large) for dialect in dialects]

    def work(block: Block) -> tuple[int, Packed]:
        values = parsers[block.file].parse(block)
        return len(values[0]), pack(values)

    n_rows, fault = 0, None
    try:
        for count, item in mapped_in_order(work, blocks):
            take(item)
            n_rows += count
    except (BadRow, InputError) as error:
        fault = error
    _raise_first(comm, fault, n_rows, dialects)


def estimated_rows(comm: MPI.Comm, dialects: Sequence[Dialect]) -> int:
    """About how many `read_columns` will give; for a small text, 0. Collective."""
    if shards := dialects[0].shards:
        return sum(map(sum, shards.row_groups.values()))
    return estimated_lines(comm, [dialect.body for dialect in dialects])


def read_columns(
    comm: MPI.Intracomm,
    dialects: Sequence[Dialect],
    columns: Sequence[Column],
    pack: Callable[[list[Any]], Packed],
    take: Callable[[Packed], None] | None = None,
) -> list[Packed]:
    """`pack` of each of this rank's blocks, as a list of `columns`; at least one. Collective.

    The files of `dialects` are read as one. Ranks get about equal bytes, not equal rows.
    If there is a `take`, it gets the blocks in their order, and they are not kept.
    """
    packed: list[Packed] = []
    read = _read_parquet if dialects[0].shards else _read_text
    read(comm, dialects, columns, pack, take or packed.append)
    pa.default_memory_pool().release_unused()
    return packed or [pack(parse_carefully(Block(0, 0, b""), dialects[0], columns))]
