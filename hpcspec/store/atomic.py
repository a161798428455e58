"""Writing under a temporary name, so that no file is ever seen half written."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mpi4py import MPI

from hpcspec.parallel.errors import InputError, raise_together, together


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise InputError(f"cannot write {path}: {cause}") from None


def _create_temporary(comm: MPI.Comm, path: Path) -> Path:
    """A new, empty file beside `path`, where a rename is atomic. Collective."""
    target = Path(os.path.realpath(path))
    temporary = comm.bcast(target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part"))
    with together(comm), writing(path):
        if comm.rank == 0:
            temporary.touch(exist_ok=False)
    return temporary


def _check_target(path: Path, inputs: Sequence[Path]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not path.exists():
        return
    if any(path.samefile(theirs) for theirs in inputs):
        raise InputError(f"{path} is also an input; write the result to another file")
    if not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")


def check_writable(comm: MPI.Comm, path: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or is an input. Collective."""
    with together(comm), writing(path):
        if comm.rank == 0:
            _check_target(path, inputs)
    probe = _create_temporary(comm, path)
    try:
        unseen = f"cannot write {path}: rank {comm.rank} does not see that folder; use a shared one"
        raise_together(comm, None if probe.exists() else unseen)
    finally:
        if comm.rank == 0:
            probe.unlink()


@contextmanager
def replacing(comm: MPI.Comm, path: Path) -> Iterator[Path]:
    """Yield an empty file that becomes `path` once every rank has finished the body. Collective."""
    temporary = _create_temporary(comm, path)
    try:
        yield temporary
        comm.Barrier()
        with together(comm), writing(path):
            if comm.rank == 0:
                with open(temporary, "r+b") as file:
                    os.fsync(file.fileno())
                if path.exists():
                    shutil.copymode(path, temporary)
                temporary.replace(os.path.realpath(path))
    except BaseException:
        temporary.unlink(missing_ok=True)  # By any rank, as it may be failing alone.
        raise


def in_turn(comm: MPI.Comm, path: Path, write: Callable[[], None]) -> None:
    """Call `write` on one rank after another. Collective."""
    problem = comm.recv(source=comm.rank - 1) if comm.rank else None
    try:
        with writing(path):
            if problem is None:
                write()
    except InputError as error:
        problem = str(error)
    if comm.rank + 1 < comm.size:
        comm.send(problem, dest=comm.rank + 1)
    raise_together(comm, problem)
