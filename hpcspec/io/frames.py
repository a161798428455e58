"""Reading a table as it is: every column by name, with its text and its missing cells."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.frame import Frame, Texts, as_text, numbered
from hpcspec.io.careful import Column
from hpcspec.io.cells import is_missing, plain_number
from hpcspec.io.dataset import TEXT_OPTIONS, ReadOptions
from hpcspec.io.delimited import read_columns
from hpcspec.io.dialect import Dialect
from hpcspec.io.pieces import WithPiece, side_by_side, stack
from hpcspec.io.source import Source
from hpcspec.io.strings import factorise
from hpcspec.io.table import column_sums, refuse_totals, shared_dialect
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.rows import RowLayout


def frame_dialect(
    comm: MPI.Intracomm, source: Source, options: ReadOptions, expected: Sequence[str]
) -> Dialect:
    """A first row that has most of the `expected` names is a header, even of numbers."""
    options.allow_only(TEXT_OPTIONS, "a table")
    if options.header is None and source.format == "text" and len(expected) > 2:
        dialect = shared_dialect(comm, source, replace(options, header=False))
        first = [cell.casefold() for cell in dialect.sample[0]]
        known = {name.casefold() for name in expected}
        if len(set(first)) == len(first) and 4 * len(known.intersection(first)) > 3 * len(first):
            options = replace(options, header=True)
    return shared_dialect(comm, source, options, expected)


def column_names(dialect: Dialect) -> list[str]:
    """A column without a name, such as the index that pandas writes, gets pandas' name for it."""
    if not dialect.names:
        return numbered(dialect.width)
    names = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(dialect.names)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{dialect.body.path} has two columns named {twice!r}")
    return names


def _texts(comm: MPI.Intracomm, chunks: list[Any], decimal: str) -> Texts:
    """Codes for this rank's cells as they were parsed."""
    values, codes = factorise(comm, chunks)
    cells = ("" if is_missing(text) else text for text in values.tolist())
    return Texts([as_text(plain_number(cell, decimal) or cell) for cell in cells], codes)


def read_frame(
    comm: MPI.Intracomm, dialect: Dialect, numbers: Collection[int], skipped: Collection[int],
    advice: str,
) -> Frame:  # fmt: skip
    """This rank's rows. Of the columns, by place, those `skipped` seem empty. Collective."""
    names, places = column_names(dialect), sorted(numbers)
    worded = [i for i in range(dialect.width) if i not in numbers and i not in skipped]
    if not (worded or places):
        worded, skipped = list(skipped), ()
    columns = [Column(place, "label") for place in worded]
    for place in places:
        kind = "flag" if dialect.kinds[place] == "flag" else "number"
        columns.append(Column(place, kind, advice, may_be_empty=True))

    def pack(values: list[Any]) -> tuple[list[Any], np.ndarray]:
        if isinstance(values, WithPiece):
            return values[: len(worded)], values.piece
        parsed = values[len(worded) :]
        piece = side_by_side(parsed) if parsed else np.empty((len(values[0]), 0))
        return values[: len(worded)], piece

    strings, pieces = map(list, zip(*read_columns(comm, [dialect], columns, pack), strict=True))
    layout = RowLayout.of(comm, sum(map(len, pieces)))
    texts = {
        names[place]: _texts(comm, [block[i] for block in strings], dialect.decimal)
        for i, place in enumerate(worded)
    }
    texts |= dict.fromkeys((names[i] for i in skipped), Texts([""], np.zeros(layout.n_local, int)))
    rows = stack(pieces)

    def last_row() -> tuple[np.ndarray, list[str]]:
        return rows[-1], [values[codes[-1]] for values, codes in texts.values()]

    refuse_totals(dialect, layout, column_sums(rows), last_row)
    return Frame(names, bool(dialect.names), rows, texts, str(dialect.body.path))
