"""Writing under a temporary name, so that no file is ever seen half written."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import subprocess
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpi4py import MPI

from hpcspec.parallel.errors import InputError, raise_together, together

SECRET_FORMATS = ("hpcspec-study-key", "hpcspec-private")
"""Files that only their owner may read, and that no other output may replace."""
_ABANDONED_SECONDS = 3600
_HEAD_BYTES = 8192
# Its input ends with our process, however that ends. Launchers warn with signals before they kill.
_SWEEPER = 'trap "" HUP INT TERM USR1 USR2; read _; rm -f -- "$0"'


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise InputError(f"cannot write {path}: {cause}") from None


def _stem(path: Path) -> Path:
    """How the temporary files of `path` start. The hash tells long names apart."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}")


def _host() -> str:
    return f"{zlib.crc32(MPI.Get_processor_name().encode()):08x}"


def _is_abandoned(file: Path, host: str, process: int) -> bool:
    if host != _host():
        return time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
    try:
        os.kill(process, 0)  # Sends nothing, and only asks whether it exists.
    except ProcessLookupError:
        return True
    return False


def _remove_abandoned(path: Path) -> None:
    """Delete the temporary files that killed runs have left on their way to `path`."""
    stem = _stem(path)
    pattern = re.compile(re.escape(stem.name) + r"-(\w{8})-([1-9]\d{0,8})-\w{8}\.part")
    with suppress(OSError):
        for owner in filter(None, map(pattern.fullmatch, os.listdir(stem.parent))):
            with suppress(OSError):
                if _is_abandoned(file := stem.with_name(owner[0]), owner[1], int(owner[2])):
                    file.unlink()


@contextmanager
def _swept_if_killed(file: Path) -> Iterator[None]:
    """Keep a shell waiting that removes `file` if this process dies in the body."""
    with ExitStack() as waiting:
        with suppress(OSError):  # Without one, the file is left to the next run.
            sweeper = subprocess.Popen(
                ["/bin/sh", "-c", _SWEEPER, file],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Launchers kill a rank's whole process group.
            )
            waiting.enter_context(sweeper)
            waiting.callback(sweeper.kill)
        yield


@contextmanager
def temporary_file(comm: MPI.Comm, path: Path, is_secret: bool = False) -> Iterator[Path]:
    """A new, empty file beside `path`, where a rename is atomic. Collective.

    The first rank removes it on leaving, and so does any rank that fails.
    """
    owner = f"{_host()}-{os.getpid()}"
    temporary = comm.bcast(Path(f"{_stem(path)}-{owner}-{secrets.token_hex(4)}.part"))
    with ExitStack() as owned:
        with together(comm), writing(path):
            if comm.rank == 0:
                owned.enter_context(_swept_if_killed(temporary))
                temporary.touch(0o600 if is_secret else 0o666, exist_ok=False)
                owned.callback(temporary.unlink, missing_ok=True)
        unseen = f"cannot write {path}: rank {comm.rank} does not see that folder; use a shared one"
        raise_together(comm, None if temporary.exists() else unseen)
        try:
            yield temporary
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise


def _holds_secret(path: Path) -> bool:
    """HDF5 keeps the format's name near the start, so that h5py need not be imported."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    return head.startswith(b"\x89HDF") and any(name.encode() in head for name in SECRET_FORMATS)


def _check_target(path: Path, inputs: Sequence[Path], may_replace_secret: bool) -> None:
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
    if not may_replace_secret and _holds_secret(path):
        raise InputError(f"{path} is a study's key or private file; write to another file")


def check_replaceable(
    comm: MPI.Comm, path: Path, inputs: Sequence[Path] = (), may_replace_secret: bool = False
) -> None:
    """Refuse an output that must stay as it is, and clear up after killed runs. Collective."""
    with together(comm), writing(path):
        if comm.rank == 0:
            _check_target(path, inputs, may_replace_secret)
            _remove_abandoned(path)


def check_writable(
    comm: MPI.Comm, path: Path, inputs: Sequence[Path] = (), may_replace_secret: bool = False
) -> None:
    """`check_replaceable`, and a trial file, so that no work is done in vain. Collective."""
    check_replaceable(comm, path, inputs, may_replace_secret)
    with temporary_file(comm, path):
        pass


@contextmanager
def replacing(comm: MPI.Comm, path: Path, is_secret: bool = False) -> Iterator[Path]:
    """Yield an empty file that becomes `path` once every rank has finished the body. Collective."""
    with temporary_file(comm, path, is_secret) as temporary:
        yield temporary
        comm.Barrier()
        with together(comm), writing(path):
            if comm.rank == 0:
                with open(temporary, "r+b") as file:
                    os.fsync(file.fileno())
                if path.exists() and not is_secret:
                    shutil.copymode(path, temporary)
                temporary.replace(os.path.realpath(path))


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
