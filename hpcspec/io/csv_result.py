"""Results as CSV: a header, then one line per sample."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from mpi4py import MPI

from hpcspec.io.strings import FORMULA_STARTS
from hpcspec.store.atomic import in_turn, replacing


def _arrow_column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind != "U":
        return pa.array(values)
    # A spreadsheet would compute =1+1, even within quotes.
    texts = ["'" + text if text.startswith(FORMULA_STARTS) else text for text in values.tolist()]
    return pa.array(texts, pa.string())


def write_csv(comm: MPI.Comm, path: Path, columns: dict[str, np.ndarray]) -> None:
    """Write every rank's part of the named columns; tabs separate them in a .tsv. Collective."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    table = pa.table({name: _arrow_column(values) for name, values in columns.items()})
    lines = pa.BufferOutputStream()
    arrow_csv.write_csv(
        table, lines, arrow_csv.WriteOptions(include_header=False, delimiter=separator)
    )

    def append(temporary: Path) -> None:
        with open(temporary, "ab") as file:
            if comm.rank == 0:
                file.write(f"{separator.join(columns)}\n".encode())
            file.write(lines.getvalue())

    with replacing(comm, path) as temporary:
        in_turn(comm, path, lambda: append(temporary))
