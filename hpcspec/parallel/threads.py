"""Thread limits: ranks times threads must fit the cores that a host allows."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import TypeVar

from mpi4py import MPI
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Done = TypeVar("Done")

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)
# A subcommunicator cannot see the job's other ranks on this host, but launchers say how many.
_RANKS_ON_HOST_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_most_threads: int | None = None


@lru_cache(maxsize=1)
def _scan_pools(_modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


def _pools() -> ThreadpoolController:
    # A scan takes milliseconds, and only an import can load another pool.
    return _scan_pools(len(sys.modules))


def cores_per_rank(comm: MPI.Intracomm) -> int:
    """This rank's share of the cores that the ranks on its host may use. Collective."""
    if hasattr(os, "sched_getaffinity"):
        mine = os.sched_getaffinity(0)
    else:
        mine = set(range(os.cpu_count() or 1))
    host = comm.Split_type(MPI.COMM_TYPE_SHARED)
    allowed = host.allgather(mine)
    host.Free()
    launched = max(int(os.environ.get(name, 0)) for name in _RANKS_ON_HOST_VARIABLES)
    ranks = max(len(allowed), launched)
    return max(1, min(len(mine), len(set().union(*allowed)) // ranks))


def limit_threads(cores: int) -> None:
    """Lower every thread pool to `cores`, unless the user has set a thread variable."""
    global _most_threads
    _most_threads = cores
    limit_new_pools()


def limit_new_pools() -> None:
    """Renew the limit, if there is one, after loading a library that may bring its own pool."""
    if _most_threads is None or any(os.environ.get(name) for name in _THREAD_VARIABLES):
        return
    for pool in _pools().lib_controllers:
        if pool.num_threads > _most_threads:
            pool.set_num_threads(_most_threads)


def thread_count() -> int:
    """The size of this rank's largest BLAS thread pool."""
    return max((pool["num_threads"] for pool in _pools().select(user_api="blas").info()), default=1)


def mapped_in_order(work: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
    """`map` on this rank's threads, which takes only a few of the `items` ahead."""
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Done]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def one_thread() -> AbstractContextManager[object]:
    """A context for work whose rounding must not depend on the cores that a rank was given."""
    return _pools().limit(limits=1)
