"""Reading a table, from delimited text or Parquet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.io.careful import Column
from hpcspec.io.cells import FILLED
from hpcspec.io.columns import Columns
from hpcspec.io.dataset import TEXT_OPTIONS, Dataset, Reading, ReadOptions
from hpcspec.io.delimited import estimated_rows, read_columns
from hpcspec.io.dialect import Dialect
from hpcspec.io.filling import Filling
from hpcspec.io.pieces import WithPiece, side_by_side, stack_and_move
from hpcspec.io.roles import Roles, assign_roles
from hpcspec.io.sniffing import sniff
from hpcspec.io.source import Source
from hpcspec.io.strings import as_ids, as_labels, factorise
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.planning import Size, announce
from hpcspec.parallel.rows import RowLayout

_TOTALS = ("total", "totals", "grand total", "sum")


def shared_dialect(
    comm: MPI.Intracomm, source: Source, options: ReadOptions,
    expected: Sequence[str | None] = (), is_view: bool = False,
) -> Dialect:  # fmt: skip
    """The dialect of a single table that has rows. Collective."""
    if source.format == "parquet":
        from hpcspec.io.parquet import parquet_dialect

        return parquet_dialect(comm, source, options)
    if len(source.paths) > 1:
        raise InputError(
            f"{source.location} holds {len(source.paths)} files; name one, "
            "or give graph=True if they are shards of an edge list"
        )
    names = tuple(str(name) for name in expected if name)
    with together(comm):
        dialect = sniff(source.path, options, names, is_view) if comm.rank == 0 else None
    dialect = comm.bcast(dialect)
    if dialect is None:
        raise InputError(f"{source.path} has no rows of data")
    return dialect


def refuse_totals(
    dialect: Dialect, sums: np.ndarray, last: np.ndarray, cells: list[str], n: int
) -> None:
    """Raise if the `last` of `n` rows, with these text `cells`, is the sum of the others."""
    is_named = any(cell.lower().rstrip(":") in _TOTALS for cell in cells)
    agree = np.isclose(sums, 2 * last, rtol=1e-3, atol=0)
    # With no word to say so, it takes too many sums to be chance.
    is_plain = agree.all() and n > 4 and (np.abs(sums) > 2).sum() >= 2
    if (is_named and agree.any()) or is_plain:
        raise InputError(f"{dialect.body.path}: the last row holds totals, not a sample; remove it")


def _refuse_totals(dialect: Dialect, data: Dataset, layout: RowLayout, is_view: bool) -> None:
    is_absent = np.isnan(data.rows[:, :1]) if is_view else np.False_
    own = (
        data.rows.sum(axis=0, where=~is_absent)
        if is_absent.any()
        else np.einsum("ij->j", data.rows)
    )
    sums = reduced(layout.comm, own)
    with together(layout.comm):
        if layout.n_local > 0 and layout.stop == layout.n:
            last = [str(text[-1]) for text in (data.ids, *data.labels.values()) if text is not None]
            refuse_totals(dialect, sums, data.rows[-1], last, layout.n)


def plan_table(
    comm: MPI.Intracomm, reading: Reading
) -> tuple[Dialect, Roles, list[int], list[Column]]:
    """Also the columns of ids and labels, and all that are parsed, those first. Collective."""
    reading.options.allow_only((*TEXT_OPTIONS, "id_column", "ignore", "fill"), "a table")
    dialect = shared_dialect(
        comm, reading.source, reading.options, reading.expected_names, reading.is_view
    )
    roles = assign_roles(dialect, reading)
    texts = sorted({*roles.labels.values(), *([] if roles.ids is None else [roles.ids])})
    columns = [Column(index, "label") for index in texts]
    for index in roles.features + roles.empty:
        kind = (
            dialect.kinds[index]
            if index in roles.empty or dialect.kinds[index] == "flag"
            else "number"
        )
        advice = f"; correct it, or leave the column out with ignore={dialect.title(index)}"
        column = Column(index, kind, advice, may_lack=reading.is_view and kind != "empty")
        if kind != "empty":
            is_filled = reading.options.fill is not None
            column = replace(
                column, may_be_empty=is_filled, advice_if_missing=", or give fill=mean"
            )
        columns.append(column)
    return dialect, roles, texts, columns


def read_table(comm: MPI.Intracomm, reading: Reading) -> Dataset:
    """The features, the ids and the label columns of a table. Collective."""
    dialect, roles, texts, columns = plan_table(comm, reading)
    if n := estimated_rows(comm, [dialect]):
        announce(Size(n, len(roles.features), 8))
        work = f"reading about {n:,} rows of {dialect.body.path}"
        require_memory(comm, 8 * n * len(columns) / comm.size, work, "use more hosts")

    def pack(values: list[Any]) -> tuple[list[Any], np.ndarray, np.ndarray]:
        forms = values[-1] if reading.is_view else np.empty(0, np.int8)
        if isinstance(values, WithPiece):
            return values[: len(texts)], values.piece, forms
        values = values[: len(texts) + len(roles.features)]
        if forms.any():
            filled = np.flatnonzero(forms == FILLED)
            values = [column.take(filled) for column in values]
        return values[: len(texts)], side_by_side(values[len(texts) :]), forms

    blocks = read_columns(comm, [dialect], columns, pack)
    strings, pieces, forms = map(list, zip(*blocks, strict=True))
    del blocks
    held = RowLayout.of(comm, sum(map(len, pieces)))
    even = RowLayout.even(comm, held.n)
    data = Dataset(stack_and_move(pieces, held, even), warnings=dialect.warnings + roles.warnings)
    data.columns = Columns(dialect.names, dialect.width, roles.features, roles.ids)
    if roles.ids is None and comm.allreduce(any(map(np.any, forms)), op=MPI.LOR):
        data.gaps = np.concatenate(forms)
    for place, index in enumerate(texts):
        values, codes = factorise(comm, [block[place] for block in strings])
        if index == roles.ids:
            data.ids = held.move(as_ids(comm, values)[codes], even)
            data.id_name = data.facts["id_column"] = dialect.name(index)
        for name in (name for name, column in roles.labels.items() if column == index):
            data.labels[name] = held.move(as_labels(comm, values, dialect.decimal)[codes], even)
    if reading.options.fill is not None:
        filling = Filling(reading, len(roles.features))
        filling.count(data.rows)
        filling.settle(comm, data)
        filling.fill(data.rows)
    _refuse_totals(dialect, data, even, reading.is_view)
    return data
