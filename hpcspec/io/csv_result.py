"""Results as CSV: a header, then one line per sample."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from mpi4py import MPI

from hpcspec.io.arrow_views import as_arrow
from hpcspec.io.strings import FORMULA_STARTS
from hpcspec.parallel.errors import together
from hpcspec.store.atomic import in_turn, replacing, writing


def _arrow_column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "iuf" and values.dtype.isnative:
        return as_arrow(values)
    if values.dtype.kind != "U":
        return pa.array(values)
    # A spreadsheet would compute =1+1, even within quotes.
    texts = ["'" + text if text.startswith(FORMULA_STARTS) else text for text in values.tolist()]
    return pa.array(texts, pa.string())


def _text(path: Path, columns: dict[str, np.ndarray], with_header: bool) -> memoryview:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    table = pa.Table.from_arrays(list(map(_arrow_column, columns.values())), list(columns))
    lines = pa.BufferOutputStream()
    if with_header:
        lines.write(f"{separator.join(columns)}\n".encode())
    arrow_csv.write_csv(
        table, lines, arrow_csv.WriteOptions(include_header=False, delimiter=separator)
    )
    return memoryview(lines.getvalue())


def _append(temporary: Path, *texts: bytes | memoryview) -> None:
    with open(temporary, "r+b") as file:  # Unlike "ab", this never starts a lost file anew.
        file.seek(0, os.SEEK_END)
        file.writelines(texts)


def write_csv(comm: MPI.Comm, path: Path, columns: dict[str, np.ndarray]) -> None:
    """Write every rank's part of the named columns; tabs separate them in a .tsv. Collective."""
    text = _text(path, columns, comm.rank == 0)
    with replacing(comm, path) as temporary:
        in_turn(comm, path, lambda: _append(temporary, text))


def write_csv_in_steps(comm: MPI.Comm, path: Path, steps: Iterable[dict[str, np.ndarray]]) -> None:
    """`write_csv` for a table of which the ranks hold only the next rows at a time. Collective."""
    with replacing(comm, path) as temporary:
        for step, columns in enumerate(steps):
            texts = comm.gather(bytes(_text(path, columns, step == comm.rank == 0)))
            with together(comm), writing(path):
                if texts:
                    _append(temporary, *texts)
