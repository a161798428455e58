"""The data file of `hpcspec convert` and `hpcspec generate`, which docs/data.md describes."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpi4py import MPI

from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.memory import gigabytes
from hpcspec.store.atomic import writing
from hpcspec.store.reading import Format
from hpcspec.store.result import to_json

DATA = Format("hpcspec-data", 1, "data file", "is not from hpcspec convert or generate")
DATA_ATTRIBUTES = {"format": DATA.name, "format_version": DATA.version}


def data_description(matrices: Iterable[str], evidence: dict[str, Any]) -> dict[str, Any]:
    """The entries that tell where a file has its samples, and how it was made."""
    return {"matrices": list(matrices), "evidence": to_json(evidence)}


def columns_entry(matrix: str) -> str:
    """Where the names of a matrix's columns are, if it came from a table."""
    return f"columns/{matrix.removeprefix('views/')}"


def require_space(comm: MPI.Comm, path: Path, needed: float) -> None:
    """Collective."""
    with together(comm), writing(path):
        if comm.rank == 0 and needed > (free := shutil.disk_usage(path.resolve().parent).free):
            raise InputError(
                f"cannot write {path}: it needs {gigabytes(needed)}, but {gigabytes(free)} are free"
            )
