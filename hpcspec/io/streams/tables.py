"""A CSV table, parsed once into binary copies of its features, ids and labels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from mpi4py import MPI

from hpcspec.io.cells import BLANK_LINE, EMPTY_CELLS, FILLED
from hpcspec.io.columns import Columns
from hpcspec.io.dataset import Dataset, Reading
from hpcspec.io.delimited import read_columns
from hpcspec.io.filling import Filling
from hpcspec.io.pieces import WithPiece, side_by_side
from hpcspec.io.streams.rows import Classes, Rows, as_text, stretch
from hpcspec.io.streams.scratch import Scratch, Spool
from hpcspec.io.strings import as_ids, factorise
from hpcspec.io.table import column_sums, plan_table, refuse_totals
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import RowLayout
from hpcspec.store.utf8 import to_utf8


@dataclass
class Opened:
    """One input on disk."""

    about: Dataset
    """Its name, facts, warnings and columns, with none of its rows."""
    rows: Rows
    ids: Rows | None = None
    labels: dict[str, Classes] = field(default_factory=dict)
    n_empty: int = 0
    """How many rows of a table without ids are nothing but empty cells."""
    first_empty: int = 0
    has_blank_lines: bool = False
    """Between the rows of a view's table without ids, where they may be samples."""


def stored_cells(cells: pa.Array) -> np.ndarray:
    """Integers if all the cells are written as such, and else their trimmed text in UTF-8."""
    try:
        numbers = cells.cast(pa.int64())
        if not cells.null_count and numbers.cast(pa.string()).equals(cells):
            return numbers.to_numpy()
    except pa.ArrowInvalid:
        pass
    values, codes = factorise(MPI.COMM_SELF, [cells])
    return to_utf8(as_ids(MPI.COMM_SELF, values))[codes]


@dataclass(frozen=True)
class _FilledRows:
    rows: Rows
    filling: Filling
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return self.filling.fill(self.rows.read(starts, stops))


class _Copier:
    """Takes this rank's parsed blocks in their order, and notes what the checks need."""

    def __init__(self, scratch: Scratch, n_texts: int, width: int, emptiest: int) -> None:
        self.texts = [Spool(scratch, np.empty(0, np.int64)) for _ in range(n_texts)]
        self.features = Spool(scratch, np.empty((0, width)))
        self.sums, self._emptiest = np.zeros(width), emptiest
        self.filling: Filling | None = None
        self.n = self.n_empty = 0
        self.first_empty = self.first_blank = np.inf
        """The numbers of this rank's rows before them."""

    def take(self, block: tuple[list[pa.Array], np.ndarray, np.ndarray]) -> None:
        texts, features, forms = block
        if forms.any():
            kept = np.flatnonzero(forms <= self._emptiest)
            if (blanks := np.flatnonzero(forms == BLANK_LINE)).size:
                self.first_blank = min(self.first_blank, self.n + blanks[0])
            if (empties := np.flatnonzero(forms[kept] == EMPTY_CELLS)).size:
                self.first_empty = min(self.first_empty, self.n + empties[0])
                self.n_empty += len(empties)
            texts, features = [cells.take(kept) for cells in texts], features[kept]
        if len(features):
            for spool, cells in zip(self.texts, texts, strict=True):
                spool.append(stored_cells(cells))
            self.features.append(features)
            self.sums += column_sums(features)
            if self.filling:
                self.filling.count(features)
            self.n += len(features)


def open_table(scratch: Scratch, reading: Reading) -> Opened:
    """What `read_table` would hold in memory. Collective."""
    comm = scratch.comm
    dialect, roles, texts, columns = plan_table(comm, reading)
    width = len(roles.features)

    def pack(values: list[Any]) -> tuple[list[pa.Array], np.ndarray, np.ndarray]:
        forms = values[-1] if reading.is_view else np.empty(0, np.int8)
        if isinstance(values, WithPiece):
            return values[: len(texts)], values.piece, forms
        features = side_by_side(values[len(texts) : len(texts) + width])
        return values[: len(texts)], features, forms

    copier = _Copier(scratch, len(texts), width, EMPTY_CELLS if roles.ids is None else FILLED)
    if reading.options.fill is not None:
        copier.filling = Filling(reading, width)
    read_columns(comm, [dialect], columns, pack, copier.take)
    about = Dataset(np.empty((0, width)), warnings=dialect.warnings + roles.warnings)
    about.columns = Columns(dialect.names, dialect.width, roles.features, roles.ids)
    about.name = str(reading.source)
    table, held = Opened(about, copier.features.joined()), RowLayout.of(comm, copier.n)
    stored = {index: spool.joined() for index, spool in zip(texts, copier.texts, strict=True)}
    table.labels = {key: Classes(stored[i], dialect.decimal) for key, i in roles.labels.items()}
    if roles.ids is not None:
        table.ids = stored[roles.ids]
        about.id_name = about.facts["id_column"] = dialect.name(roles.ids)
    else:
        firsts = held.start + np.array([copier.first_empty, copier.first_blank], float)
        empty, blank = np.minimum(reduced(comm, firsts, MPI.MIN), held.n).tolist()
        table.n_empty, table.first_empty = comm.allreduce(copier.n_empty), int(empty)
        table.has_blank_lines = blank < held.n
    if filling := copier.filling:
        filling.settle(comm, about)
        table.rows = _FilledRows(table.rows, filling, table.rows.shape, table.rows.dtype)
        copier.sums += filling.added * (comm.rank == 0)

    def last_row() -> tuple[np.ndarray, list[str]]:
        last, *cells = (stretch(a, held.n - 1, held.n) for a in (table.rows, *stored.values()))
        return last[0], [as_text(cell)[0] for cell in cells]

    refuse_totals(dialect, held, copier.sums, last_row)
    return table
