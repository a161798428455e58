"""The result file. Later releases must open it, so any change raises FORMAT_VERSION."""

from __future__ import annotations

import json
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

FORMAT = "hpcspec-result"
FORMAT_VERSION = 1

_LIBRARIES = (
    "hpcspec",
    "numpy",
    "scipy",
    "mpi4py",
    "petsc4py",
    "slepc4py",
    "h5py",
    "numba",
    "sklearn",
    "pyarrow",
)


@dataclass
class Model:
    """A fitted estimator as plain data."""

    name: str
    options: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Result:
    """`labels`, `embedding` and `ids` are this rank's rows; the rest is the same on all ranks."""

    model: Model
    evidence: dict[str, Any]
    labels: np.ndarray | None = None
    embedding: np.ndarray | None = None
    ids: np.ndarray | None = None
    eigenvalues: np.ndarray | None = None
    """Only converged ones; estimates belong in the evidence."""


def versions() -> dict[str, str]:
    """Those of Python, MPI and the libraries that this run has used."""
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    mpi = MPI.Get_library_version().splitlines()[0].split(",")[0]
    return {**loaded, "python": platform.python_version(), "mpi": " ".join(mpi.strip("\0").split())}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def to_json(value: Any) -> str:
    """Strict JSON, in which NaN and the infinities are null."""
    return json.dumps(_plain(value), allow_nan=False)


def write_result(comm: MPI.Intracomm, path: Path, result: Result, compress: bool = False) -> None:
    """Replace `path` atomically with the file that docs/files.md describes. Collective."""
    from hpcspec.store.hdf5 import write_hdf5  # A run that writes CSV is spared h5py's import.

    rows = {"labels": result.labels, "embedding": result.embedding, "ids": result.ids}
    shared = {
        "eigenvalues": result.eigenvalues,
        "evidence": to_json({**result.evidence, "versions": versions()}),
        "model/class": result.model.name,
        "model/options": to_json(result.model.options),
        **{f"model/arrays/{name}": array for name, array in result.model.arrays.items()},
    }
    write_hdf5(
        comm,
        path,
        {name: part for name, part in rows.items() if part is not None},
        {name: value for name, value in shared.items() if value is not None},
        {"format": FORMAT, "format_version": FORMAT_VERSION},
        compress,
    )
