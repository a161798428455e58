"""Judging, before a job starts, whether all of it will fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hpcspec.parallel import memory
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import fewest_ranks, gigabytes, on_hosts

Bytes = Any
"""A number, or one from `between`. Arithmetic and `np.maximum` work on both."""

MAY_RUN_OUT = "memory may run out"

# The solvers' code is loaded as the job runs, and the heap keeps some of what is freed.
_OVERHEAD = np.array([60e6, 100e6])
# Those libraries and their threads also map addresses that they never use.
_IDLE_ADDRESSES = 160_000_000
# A rank of a larger job has more peers to keep buffers for.
_SAFE_SHARE = 0.9
_WORTH_ASKING = 1 << 24


def between(usual: Bytes, most: Bytes) -> Bytes:
    """For what depends on the rows' values, which decide the route that a solver takes."""
    return np.array([np.min(usual), np.max(most)], float)


class Size(NamedTuple):
    """That of a whole input, as a file's header can tell it."""

    rows: int
    columns: int
    itemsize: int
    stored: int | None = None
    """The entries of a sparse matrix."""

    @classmethod
    def of(cls, comm: MPI.Comm, X: Any) -> Size:
        """From this rank's checked rows. Collective."""
        stored = None if isinstance(X, np.ndarray) else comm.allreduce(X.nnz)
        return cls(comm.allreduce(X.shape[0]), X.shape[1], X.dtype.itemsize, stored)

    @classmethod
    def once_checked(cls, rows: int, columns: int, dtype: Any, stored: int | None = None) -> Size:
        """For numbers of a `dtype` that may yet be widened."""
        return cls(rows, columns, 4 if np.can_cast(dtype, np.float32) else 8, stored)

    @property
    def nbytes(self) -> int:
        if self.stored is None:
            return self.rows * self.columns * self.itemsize
        return self.stored * (self.itemsize + 4) + 4 * self.rows


def require_for_job(
    comm: MPI.Intracomm, working: Callable[[int], Bytes], inputs: float, is_read: bool,
    work: str, remedy: str,
) -> tuple[Bytes | None, str | None]:  # fmt: skip
    """Refuse a job that will not fit. Collective.

    `working` gives what each of so many ranks needs beside its share of the bytes of the `inputs`.
    Returns a rank's need, unless the job is small, and a warning if only the usual need fits.
    """

    def need(ranks: int) -> Bytes:
        return inputs / ranks + working(ranks) + _OVERHEAD

    usual, most = needed = need(comm.size)
    if np.min(working(1)) + inputs * (not is_read) < _WORTH_ASKING:
        return None, None
    addresses = comm.allreduce(memory.free_addresses(), op=MPI.MIN) - _IDLE_ADDRESSES
    room = memory.memory_per_rank(comm)
    free = max(min(room, addresses) + is_read * inputs / comm.size, 0)
    if most <= free:
        return needed, None
    if ranks := fewest_ranks(lambda count: need(count)[1], _SAFE_SHARE * free, comm.size):
        remedy += f", or use more hosts ({on_hosts(comm, ranks)}, would serve)"
    else:
        remedy += ", or give each rank more memory (more ranks alone may not serve)"
    limit = " under ulimit -v" if addresses < room else ""
    verdict = (
        f"{work} needs about {gigabytes(usual)} on one rank and perhaps {gigabytes(most)}, "
        f"but {gigabytes(free)} are free{limit}; {remedy}"
    )
    if usual > free:
        raise InputError(verdict)
    return needed, f"{MAY_RUN_OUT}: {verdict}"


_planner: ContextVar[Callable[[Size], None] | None] = ContextVar("planner", default=None)


@contextmanager
def planning(check: Callable[[Size], None]) -> Iterator[None]:
    """Within, `check` gets the size of a matrix that is about to be read."""
    token = _planner.set(check)
    try:
        yield
    finally:
        _planner.reset(token)


def announce(size: Size) -> None:
    """A reader's word that it will read such a matrix, which a job may refuse. Collective."""
    if size.columns > 1 and (check := _planner.get()):  # One column is likely to be labels or ids.
        check(size)
