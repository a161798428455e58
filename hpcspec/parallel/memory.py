"""How much memory a rank may still take, and refusing work that needs more."""

from __future__ import annotations

import math
import os
import resource
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

from mpi4py import MPI

from hpcspec.parallel.cgroups import number_after, room_in_groups
from hpcspec.parallel.errors import InputError

_MOST_RANKS = 1 << 24


def _host_bytes() -> int:
    free_kib = number_after("MemAvailable:", Path("/proc/meminfo"))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return installed if free_kib is None else 1024 * free_kib


def free_addresses() -> int:
    """What `ulimit -v` leaves to this process."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(limit - 1024 * (number_after("VmSize:", Path("/proc/self/status")) or 0), 0)


def memory_per_rank(comm: MPI.Intracomm) -> int:
    """The bytes that every rank can still allocate at the same time. Collective."""
    # A host's memory is shared by the ranks on it, and a control group's by the ranks in it.
    host, pools = MPI.Get_processor_name(), {"host": _host_bytes(), **room_in_groups()}
    sharers = Counter(
        name for other, names in comm.allgather((host, [*pools])) if other == host for name in names
    )
    share = min(room // sharers[name] for name, room in pools.items())
    return comm.allreduce(min(share, free_addresses()), op=MPI.MIN)


def gigabytes(size: float) -> str:
    """A number of bytes for a message, to three digits and without an exponent."""
    return f"{Decimal(f'{size / 1e9:.3g}'):,f} GB"


def fewest_ranks(need: Callable[[int], float], free: float, above: int) -> int | None:
    """The count at which a rank's `need`, which falls as they are added, is `free`; if any."""
    ranks = bisect_left(range(_MOST_RANKS), True, above + 1, key=lambda count: need(count) <= free)
    return ranks if ranks < _MOST_RANKS else None


def on_hosts(comm: MPI.Intracomm, ranks: int) -> str:
    """A number of ranks for a message, with as many to a host as now. Collective."""
    hosts = math.ceil(ranks * len(set(comm.allgather(MPI.Get_processor_name()))) / comm.size)
    return f"{ranks:,} ranks with that much each, on {hosts:,} hosts"


def _ranks_that_serve(comm: MPI.Intracomm, needed: float, replicated: float, free: int) -> str:
    """Collective."""
    replicated = comm.allreduce(float(replicated), op=MPI.MAX)
    shared = comm.size * (needed - replicated)
    if ranks := fewest_ranks(lambda count: replicated + shared / count, free, comm.size):
        return f" (this step takes at least {on_hosts(comm, ranks)})"
    return " (each rank needs more memory, however many there are)"


def require_memory(
    comm: MPI.Intracomm, needed: float, work: str, remedy: str, *, replicated: float = 0
) -> None:
    """Refuse `work` if the `needed` bytes do not fit on every rank. Collective.

    A `remedy` that ends in "more hosts" promises that ranks divide those bytes, all but the
    `replicated` ones. The message then tells how many it takes.
    """
    needed, available = comm.allreduce(float(needed), op=MPI.MAX), memory_per_rank(comm)
    if needed > available:
        if remedy.endswith("more hosts"):
            remedy += _ranks_that_serve(comm, needed, replicated, available)
        raise InputError(
            f"{work} needs about {gigabytes(needed)} on one rank, "
            f"but {gigabytes(available)} are free; {remedy}"
        )
