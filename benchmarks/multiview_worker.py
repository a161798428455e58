"""Times one contender on saved views: multiview_worker.py JOB, as for worker.py."""

from __future__ import annotations

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import multiview_cases
import numpy as np
from worker import Job, Outcome, best_of, megabytes_of

# Enough rows for the routes of a large fit, and so for all their kernels.
_WARM_UP_ROWS = 20_000


def _ours(job: Job) -> Outcome | None:
    from mpi4py import MPI

    import hpcspec

    warnings.simplefilter("ignore", hpcspec.DataWarning)
    world = MPI.COMM_WORLD
    views = multiview_cases.load(Path(job["input"]), world.rank, world.size)
    model = getattr(hpcspec, job["method"])(job["count"], **job["options"])
    model.fit([X[:_WARM_UP_ROWS] for X in views])
    _, seconds = best_of(job["repeats"], partial(model.fit, views), world.Barrier)
    peaks, labels = world.allgather(megabytes_of("VmHWM")), hpcspec.gather_rows(model.labels_)
    facts = {"seconds": seconds, "megabytes": sum(peaks), "largest": max(peaks)}
    return (facts | {"report": model.report_}, labels) if world.rank == 0 else None


def _peer(job: Job) -> Outcome:
    import multiview_peers

    method = partial(getattr(multiview_peers, job["method"]), **job["options"])
    views = multiview_cases.load(Path(job["input"]))
    if job["method"] == "scanpy":  # The only one with anything to compile.
        method([X[:_WARM_UP_ROWS] for X in views], job["count"])
    labels, seconds = best_of(job["repeats"], partial(method, views, job["count"]), lambda: None)
    return {"seconds": seconds, "megabytes": megabytes_of("VmHWM")}, labels


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if outcome := (_peer if job["kind"] == "peer" else _ours)(job):
        np.savez(job["output"], facts=json.dumps(outcome[0]), output=outcome[1])
