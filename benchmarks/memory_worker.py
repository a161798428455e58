"""Fits one estimator in a new process, and notes its peak: memory_worker.py JOB."""

from __future__ import annotations

import ctypes
import json
import sys
import warnings

import memory_cases
import numpy as np
from mpi4py import MPI
from worker import forget_peak, megabytes_of

import hpcspec
from hpcspec.parallel.planning import Size

_LABELLED_EVERY = 97


def main(method: str, options: dict, made: list, output: str) -> None:
    warnings.simplefilter("ignore", hpcspec.DataWarning)
    world, model = MPI.COMM_WORLD, getattr(hpcspec, method)(**options)
    X, y = memory_cases.INPUTS[made[0]](*made[1:])
    if options.get("pencil") == "laplacian":
        y = np.where(np.arange(len(y)) % _LABELLED_EVERY, np.nan, y)
    inputs = sum(Size.of(world, part).nbytes for part in (X if made[0] == "views" else [X]))
    ctypes.CDLL(None).malloc_trim(0)  # Or the fit would reuse, unseen, what the generator has left.
    idle = megabytes_of("VmRSS")
    forget_peak()
    model.fit(X, y if method in memory_cases.SUPERVISED else None)
    peak = world.allreduce(megabytes_of("VmHWM") - idle, op=MPI.MAX) * 2**20 + inputs / world.size
    if world.rank == 0:
        np.savez(output, facts=json.dumps({"peak": peak, **model.report_["memory"]}), output=[])


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    main(job["method"], job["options"]["estimator"], job["options"]["made"], job["output"])
