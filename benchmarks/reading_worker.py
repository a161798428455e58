"""Times one reader on one file: reading_worker.py JOB, as for worker.py."""

from __future__ import annotations

import json
import resource
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from worker import Job, best_of, megabytes_of


def _measured(job: Job, read: Callable[[str], Any], wait: Callable[[], Any]) -> tuple[Any, ...]:
    """The result, the seconds, and the peak bytes above what is resident before the first read."""
    idle = megabytes_of("VmRSS")
    result, seconds = best_of(job["repeats"], partial(read, job["input"]), wait)
    return result, seconds, (megabytes_of("VmHWM") - idle) * 2**20


def _pandas(job: Job) -> dict[str, Any]:
    import pandas

    read = partial(pandas.read_csv, **job["options"]["keywords"])
    read(job["options"]["small"])
    frame, seconds, peak = _measured(job, read, lambda: None)
    size = int(frame.memory_usage(deep=True).sum())
    return {"seconds": seconds, "peak": peak, "size": size, "version": pandas.__version__}


def _hpcspec(job: Job) -> dict[str, float] | None:
    if cap := job["options"].get("cap"):
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    from mpi4py import MPI

    import hpcspec

    world = MPI.COMM_WORLD
    read = partial(hpcspec.read, return_ids=True, **job["options"]["keywords"])
    with patch("hpcspec.io.delimited._PLAIN_FROM_BYTES", 0):  # Loads what a large file needs.
        read(job["options"]["small"])
    (rows, ids), seconds, peak = _measured(job, read, world.Barrier)
    parts = [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indices, rows.indptr]
    size = sum(part.nbytes for part in (*parts, ids) if part is not None)
    facts = {"seconds": seconds, "peak": world.allreduce(peak), "size": world.allreduce(size)}
    return facts if world.rank == 0 else None


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if facts := (_pandas if job["method"] == "pandas" else _hpcspec)(job):
        np.savez(job["output"], facts=json.dumps(facts), output=np.empty(0))
