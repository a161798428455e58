"""Times one contender on one saved case: worker.py JOB, where JOB is a JSON object.

hpcspec runs here under mpirun, and the peers in their own environment. The result is written
beside the input, since launchers mix up standard output.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cases
import numpy as np
import scipy.sparse as sp

_WARM_UP_ROWS = 5000


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def _forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _best_of(repeats: int, run: Callable[[], Any], wait: Callable[[], Any]) -> tuple[Any, float]:
    times = []
    _forget_peak()
    for _ in range(repeats):
        result = None  # So that the last result does not count towards this run's memory.
        wait()
        started = time.perf_counter()
        result = run()
        wait()
        times.append(time.perf_counter() - started)
    return result, min(times)


def _run_hpcspec(job: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray] | None:
    from mpi4py import MPI

    import hpcspec

    world = MPI.COMM_WORLD
    X = hpcspec.local_rows(cases.load(job["input"])[0]).copy()
    affinity = "precomputed" if sp.issparse(X) else "nearest_neighbors"
    model = getattr(hpcspec, job["method"])(job["count"], affinity=affinity, **job["options"])
    model.fit(X)
    _, seconds = _best_of(job["repeats"], lambda: model.fit(X), world.Barrier)
    facts = {"seconds": seconds, "megabytes": world.allreduce(_megabytes("VmHWM"))}
    output = hpcspec.gather_rows(getattr(model, "labels_", model.embedding_))
    return ({**facts, "report": model.report_}, output) if world.rank == 0 else None


def _run_from_file(job: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray] | None:
    """Peak memory above idle, with reading included. Idle is measured after a tiny fit."""
    from mpi4py import MPI

    import hpcspec

    world = MPI.COMM_WORLD
    model = hpcspec.SpectralClustering(job["count"])
    model.fit(hpcspec.read(f"{job['input']}:/tiny"))
    idle = _megabytes("VmRSS")
    _forget_peak()
    model.fit(hpcspec.read(f"{job['input']}:/X"))
    facts = {"megabytes": world.allreduce(_megabytes("VmHWM") - idle, op=MPI.MAX)}
    labels = hpcspec.gather_rows(model.labels_)
    return (facts, labels) if world.rank == 0 else None


def _run_peer(job: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
    import peers

    X, _ = cases.load(job["input"])
    method = getattr(peers, job["method"])
    if not sp.issparse(X):  # Only the neighbour search has anything to compile.
        method(X[:_WARM_UP_ROWS], job["count"], **job["options"])
    output, seconds = _best_of(
        job["repeats"], lambda: method(X, job["count"], **job["options"]), lambda: None
    )
    return {"seconds": seconds, "megabytes": _megabytes("VmHWM")}, output


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    runners = {"hpcspec": _run_hpcspec, "from file": _run_from_file, "peer": _run_peer}
    if result := runners[job["kind"]](job):
        np.savez(job["output"], facts=json.dumps(result[0]), output=result[1])
