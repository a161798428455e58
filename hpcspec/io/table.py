"""Reading a table, from delimited text or Parquet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
_SUMMED_AT_ONCE = 1 << 15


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


def column_sums(rows: np.ndarray) -> np.ndarray:
    """Without the missing values."""
    sums = np.einsum("ij->j", rows)
    if np.isnan(sums).any():
        steps = np.array_split(rows, rows.size // _SUMMED_AT_ONCE + 1)
        # Unlike a mask, these have no branches.
        sums = sum(np.einsum("ij->j", np.fmax(step, 0) + np.fmin(step, 0)) for step in steps)
    return sums


def refuse_totals(
    dialect: Dialect, held: RowLayout, own_sums: np.ndarray,
    last_row: Callable[[], tuple[np.ndarray, Iterable[Any]]],
) -> None:  # fmt: skip
    """Raise if the table's last row is the sum of the others. Collective.

    `last_row` gives its numbers and its text cells, and is called on the rank that holds it.
    """
    sums = reduced(held.comm, own_sums)
    with together(held.comm):
        if held.n_local and held.stop == held.n:
            last, cells = last_row()
            is_named = any(str(cell).lower().rstrip(":") in _TOTALS for cell in cells)
            agree = np.isclose(sums, 2 * last, rtol=1e-3, atol=0)
            # With no word to say so, it takes too many sums to be chance.
            is_plain = agree.all() and held.n > 4 and (np.abs(sums) > 2).sum() >= 2
            if (is_named and agree.any()) or is_plain:
                path = dialect.body.path
                raise InputError(f"{path}: the last row holds totals, not a sample; remove it")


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

    # Parquet gives each rank its share, in order, so that the rows can go straight to their places.
    filled, width = 0, len(roles.features)
    rows = np.empty((RowLayout.even(comm, n).n_local, width)) if dialect.shards else None

    def pack(values: list[Any]) -> tuple[list[Any], np.ndarray, np.ndarray]:
        nonlocal filled
        forms = values[-1] if reading.is_view else np.empty(0, np.int8)
        if isinstance(values, WithPiece) and not forms.any():
            return values[: len(texts)], values.piece, forms
        values, room = values[: len(texts) + width], None
        if forms.any():
            kept = np.flatnonzero(forms == FILLED)
            values = [column.take(kept) for column in values]
        if rows is not None:
            room, filled = rows[filled : filled + len(values[0])], filled + len(values[0])
        return values[: len(texts)], side_by_side(values[len(texts) :], room), forms

    blocks = read_columns(comm, [dialect], columns, pack)
    strings, pieces, forms = map(list, zip(*blocks, strict=True))
    del blocks
    held = RowLayout.of(comm, sum(map(len, pieces)))
    even = RowLayout.even(comm, held.n)
    whole = stack_and_move(pieces, held, even) if rows is None else rows
    data = Dataset(whole, warnings=dialect.warnings + roles.warnings)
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
    words = [text for text in (data.ids, *data.labels.values()) if text is not None]
    refuse_totals(
        dialect, even, column_sums(data.rows), lambda: (data.rows[-1], [t[-1] for t in words])
    )
    return data
