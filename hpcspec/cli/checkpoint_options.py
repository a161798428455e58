"""What `--checkpoint` and `--checkpoint-every` mean to every method."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mpi4py import MPI

from hpcspec.cli.options import in_flags
from hpcspec.cli.parser import Request
from hpcspec.parallel.errors import InputError
from hpcspec.store.atomic import check_writable

if TYPE_CHECKING:
    from hpcspec.store.checkpoint import Checkpoint

_USUAL_SECONDS = 300.0


def checkpoint_file(
    comm: MPI.Intracomm, request: Request, inputs: Sequence[Path]
) -> Checkpoint | None:
    """The file that was asked for, once it is known to be writable. Collective."""
    if request.given.get("checkpoint") is None:
        return None
    from hpcspec.store.checkpoint import Checkpoint  # It brings h5py.

    path = Path(request.given["checkpoint"]).expanduser()
    for role, others in (("the output", [request.output]), ("an input", inputs)):
        if comm.bcast(os.path.realpath(path) in map(os.path.realpath, others)):
            raise InputError(f"{path} is also {role}; give --checkpoint a file of its own")
    check_writable(comm, path, inputs)
    return Checkpoint(comm, path)


def seconds_between_saves(request: Request) -> float:
    every = request.given["checkpoint_every"]
    return _USUAL_SECONDS if every is None else every


def spelt(option: str) -> str:
    """The flag for a Python option, if it has one."""
    return in_flags(f"{option}=").rstrip("= ")
