"""Ending the whole job, with one report, when some ranks fail and the others would wait."""

from __future__ import annotations

import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from traceback import walk_tb
from types import TracebackType
from typing import Any, NoReturn

from mpi4py import MPI

from hpcspec.parallel.errors import InputError

PATIENCE_SECONDS = 5.0
_CLAIM_SECONDS, _STAGGER_SECONDS, _POLL_SECONDS = 0.4, 0.01, 0.001
_CLAIM_TAG = 32767  # The highest that every MPI has.
_CLAIM = struct.Struct("!xdq")  # When and who. It is no pickle, so a stray `recv` raises.
_PROCESS = os.getpid()

_channel = MPI.COMM_WORLD
_is_aborting = False


def keep_a_channel(comm: MPI.Intracomm) -> None:
    """Once `comm` has all ranks, take news of failures off the user's world. Collective."""
    global _channel
    if comm.size == MPI.COMM_WORLD.size > 1 and _channel == MPI.COMM_WORLD:
        _channel = comm.Dup()


def _can_abort() -> bool:
    return os.getpid() == _PROCESS and not (_is_aborting or MPI.Is_finalized())


def all_ranks_arrive() -> bool:
    """Whether every rank of the job calls this within a few seconds."""
    meeting, deadline = _channel.Ibarrier(), time.monotonic() + PATIENCE_SECONDS
    while not meeting.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _hears_an_earlier(claim: tuple[float, int], seconds: float) -> bool:
    deadline, theirs = time.monotonic() + seconds, bytearray(_CLAIM.size)
    while True:
        while _channel.Iprobe(tag=_CLAIM_TAG):
            _channel.Recv(theirs, tag=_CLAIM_TAG)
            if _CLAIM.unpack(theirs) < claim:
                return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)


def _failed_first() -> bool:
    """True on one of the ranks that call this. The others need not take part."""
    claim = time.time(), _channel.rank
    # Higher ranks listen longer, so that few send anything when all fail at once.
    if _hears_an_earlier(claim, _STAGGER_SECONDS * _channel.rank.bit_length()):
        return False
    message = _CLAIM.pack(*claim)
    # Twice, since on the user's world a receive of any tag may take one.
    ranks = 2 * [rank for rank in range(_channel.size) if rank != _channel.rank]
    _sending = [_channel.Isend(message, rank, _CLAIM_TAG) for rank in ranks]
    return not _hears_an_earlier(claim, _CLAIM_SECONDS)


def abort(status: int, report: Callable[[], object]) -> None:
    """End the job. Of all ranks that call this, only the first to fail gives its `report`."""
    global _is_aborting
    _is_aborting = True
    try:
        sys.stdout.flush()
    finally:
        try:
            if _failed_first():
                report()
                sys.stdout.flush()
                sys.stderr.flush()
            else:
                time.sleep(PATIENCE_SECONDS)
        finally:
            MPI.COMM_WORLD.Abort(status)


class _AbortingHook:
    def __init__(self) -> None:
        self.previous = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if _can_abort():
            status = 2 if issubclass(kind, InputError) else 1
            abort(status, lambda: self.previous(kind, error, trace))
        else:
            self.previous(kind, error, trace)


def _on_exit(code: object, trace: TracebackType | None) -> None:
    """A rank may end well at any time between our calls, but badly only with all the others."""
    status = code % 256 if isinstance(code, int) else int(code is not None)
    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_tb(trace)}
    is_amid = any(name.startswith("hpcspec.") for name in modules - {__name__, "hpcspec.__main__"})
    is_main = threading.current_thread() is threading.main_thread()
    if (status or is_amid) and is_main and _can_abort() and not all_ranks_arrive():
        text = f"hpcspec: error: rank {MPI.COMM_WORLD.rank} left the others, by sys.exit({code!r})"
        abort(status or 1, lambda: print(text, file=sys.stderr))


def _on_unwind(_code: object, _offset: int, error: BaseException) -> None:
    if isinstance(error, SystemExit) and sys._getframe(1).f_back is None:
        _on_exit(error.code, error.__traceback__)


class _WatchedExit(SystemExit):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:  # Python itself asks, as it ends.
            _on_exit(value, self.__traceback__)
        return value


def _watched_exit(code: object = None, /) -> NoReturn:
    raise _WatchedExit(code)


@cache
def _watch_exits() -> None:
    """Python runs no hook for a SystemExit, and tells `atexit` nothing of the status."""
    monitoring: Any = getattr(sys, "monitoring", None)  # From Python 3.12.
    # The other four tool numbers are meant for debuggers and profilers.
    free = [tool for tool in (4, 3) if monitoring and monitoring.get_tool(tool) is None]
    if free:
        monitoring.use_tool_id(free[0], "hpcspec")
        monitoring.register_callback(free[0], monitoring.events.PY_UNWIND, _on_unwind)
        monitoring.set_events(free[0], monitoring.events.PY_UNWIND)
    else:
        sys.exit = _watched_exit


def abort_on_failure() -> None:
    """From now on an uncaught exception, or a failing exit of only some ranks, ends the job."""
    if MPI.COMM_WORLD.size > 1 and not isinstance(sys.excepthook, _AbortingHook):
        sys.excepthook = _AbortingHook()
        _watch_exits()
