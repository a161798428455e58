"""Counts one rank's work, memory and traffic in each stage, from outside the package."""

from __future__ import annotations

import math
import pickle
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
from mpi4py import MPI
from worker import forget_peak, megabytes_of

from hpcspec.linalg.laplacian import Laplacian
from hpcspec.parallel import exchange
from hpcspec.parallel.report import activities

# Each inner loop's multiply-adds, or the entries that it visits, from its result and arguments.
_OPERATIONS: dict[str, Callable[..., float]] = {
    "graph.neighbors.scan._scan": lambda _, _q, _k, asking, points, *_r: len(asking) * points.size,
    "graph.neighbors.scan._flag_planes": lambda _, points, _c, _r, _e, panels, *_t: (
        points.size * panels[:, 0].size
    ),
    "graph.neighbors.rerank._add_squares": lambda _, slab, _p, sums: sums.size * slab.shape[1],
    "graph.neighbors.projection.Projection.of_rows": lambda out, _, X: X.size * out[0].shape[1],
    "graph.neighbors.projection.Projector.onto": lambda _, it, width: 4 * it._sample.size * width,
    "graph.neighbors.kdtree._build": lambda n, points, *_: points.size * math.log2(n + 1),
    "graph.neighbors.kdtree._search": lambda compared, points, *_: compared * points.shape[1],
    "graph.weights._match": lambda _, positions, *_r: positions.size * positions.shape[1],
    "graph.components._local_roots": lambda _, _i, columns, *_r: len(columns),
    "graph.quality._add_volumes_and_cuts": lambda _, _i, columns, *_r: len(columns),
    "linalg.symmetry._survey": lambda _, _i, columns, *_r: len(columns),
    "linalg.coarsen._merge_rows": lambda _, _i, columns, *_r: len(columns),
    "linalg.laplacian._fused_product": lambda _, indptr, columns, _w, _d, _f, x, *_r: (
        (len(indptr) + len(columns)) * x.shape[1]
    ),
    "linalg.gram._accumulate": lambda _, A, first, _m, B, _t: (A.shape[1] - first) * B.size,
    "linalg.tall.combine": lambda _, block, coefficients: len(block) * coefficients.size,
    "linalg.dense.serial_eigh": lambda _, matrix: 2 * len(matrix) ** 3,
    "linalg.kmeans.nearest_centres": lambda _, rows, centres: len(rows) * centres.size,
    "linalg.kmeans._pivoted_start": lambda _, rows, _e, k: 2 * rows.size * k,
    "linalg.kmeans._greedy_start": lambda _, rows, _w, _i, k, _s: rows.size * k * math.log(8 * k),
}
_COLLECTIVES = (
    *("allreduce", "allgather", "alltoall", "bcast", "gather", "scatter", "exscan"),
    *("Allreduce", "Allgatherv", "Alltoall", "Bcast", "Reduce_scatter", "Barrier"),
)


class Meter:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.stages: dict[str, Counter[str]] = defaultdict(Counter)
        self.loops: dict[str, Counter[str]] = defaultdict(Counter)
        self.now = self.stages["read"]
        self.graph: Any = None
        """The largest graph that was multiplied."""
        self.products: list[tuple[int, int]] = []
        """For each product with it, the bytes of a row and the bytes sent."""
        forget_peak()
        self._idle, self._clock = megabytes_of("VmRSS"), time.thread_time()

    def turn_to(self, stage: str) -> None:
        """Close the accounts of the stage so far."""
        if self.stages[stage] is not self.now:
            self.now["megabytes"] = max(self.now["megabytes"], megabytes_of("VmHWM") - self._idle)
            self.now["seconds"] += time.thread_time() - self._clock
            forget_peak()
            self.now, self._clock = self.stages[stage], time.thread_time()

    def waiting(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """MPI spins while it waits, so its processor time is no work of ours."""
        started = time.thread_time()
        result = call(*arguments, **options)
        self.now["seconds"] -= time.thread_time() - started
        return result


METER = Meter()


def _bytes_of(buffer: Any) -> int:
    if not isinstance(buffer, tuple):
        return getattr(buffer, "nbytes", 0)
    is_picked = len(buffer) == 3 and isinstance(buffer[2], MPI.Datatype)
    return buffer[1] * buffer[2].Get_size() if is_picked else buffer[0].nbytes


class CountedComm(MPI.Intracomm):
    """A collective call counts the bytes of its result, whichever way MPI routes them."""

    def Dup(self, *arguments: Any) -> CountedComm:
        return CountedComm(super().Dup(*arguments))

    def Isend(self, buffer: Any, rank: int, *arguments: Any) -> Any:
        if rank != self.rank:
            METER.now.update(messages=1, sent=_bytes_of(buffer))
        return METER.waiting(super().Isend, buffer, rank, *arguments)


def _collective(name: str) -> Callable[..., Any]:
    def call(comm: CountedComm, *arguments: Any, **options: Any) -> Any:
        result = METER.waiting(getattr(MPI.Intracomm, name), comm, *arguments, **options)
        size = len(pickle.dumps(result)) if name.islower() else max(map(_bytes_of, (0, *arguments)))
        METER.now.update(collectives=1, shared=size, all_to_alls=int(name.lower() == "alltoall"))
        return result

    return call


def _count_calls(path: str, operations: Callable[..., float]) -> None:
    *folders, name = f"hpcspec.{path}".split(".")
    is_method = folders[-1][0].isupper()
    home = import_module(".".join(folders[: -1 if is_method else None]))
    home = getattr(home, folders[-1]) if is_method else home
    original = getattr(home, name)

    def counted(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = original(*arguments)
        seconds, count = time.perf_counter() - started, operations(result, *arguments)
        METER.now["operations"] += count
        METER.loops[path].update(operations=count, seconds=seconds)
        return result

    modules = [module for key, module in sys.modules.items() if key.startswith("hpcspec.")]
    for holder in [home, *modules]:
        if vars(holder).get(name) is original:
            setattr(holder, name, counted)


def _count_products() -> None:
    step = Laplacian.step

    def counted(operator: Laplacian, x: np.ndarray, *arguments: Any, **options: Any) -> None:
        before = METER.now["sent"]
        step(operator, x, *arguments, **options)
        if METER.graph is None or operator.graph.layout.n >= METER.graph.layout.n:
            METER.graph = operator.graph
            METER.products.append((x.itemsize * x.shape[1], METER.now["sent"] - before))

    Laplacian.step = counted


def install() -> CountedComm:
    """Start counting, and return the communicator to fit on."""
    for name in _COLLECTIVES:
        setattr(CountedComm, name, _collective(name))
    for path, operations in _OPERATIONS.items():
        _count_calls(path, operations)
    _count_products()
    requests = SimpleNamespace(Waitall=lambda each: METER.waiting(MPI.Request.Waitall, each))
    exchange.MPI = SimpleNamespace(**{**vars(MPI), "Request": requests})
    activities.on_change = lambda: activities.running and METER.turn_to(activities.running[0].name)
    return CountedComm(MPI.COMM_WORLD)
