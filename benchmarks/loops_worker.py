"""Times the inner loops of a fit under the meter: loops_worker.py JOB. See worker.py."""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from typing import Any

import cases
import numpy as np
import scipy.sparse as sp
from counts_meter import METER, CountedComm, install

import hpcspec

# These fetch four bytes or more, from anywhere, for an operation. The others work on dense blocks.
_GATHERING = (
    *("rerank", "kdtree", "weights", "components"),
    *("quality", "symmetry", "coarsen", "laplacian"),
)


def _timed(comm: CountedComm, model: Any, X: Any) -> dict[str, Any]:
    """For each loop its limit, all ranks' work in that limit's unit, and the mean rank's time."""
    METER.restart()
    comm.Barrier()
    started = time.perf_counter()
    model.fit(X)
    seconds, loops = time.perf_counter() - started, {}
    everyone = comm.allgather(METER.loops)
    for path in METER.loops:
        total = sum((each[path] for each in everyone), Counter())
        is_gathering = any(part in _GATHERING for part in path.split("."))
        limit, units = ("memory read", 4) if is_gathering else ("GEMM float32", 2)
        name = ".".join(path.split(".")[-2:])
        loops[name] = (limit, units * float(total["operations"]), total["seconds"] / comm.size)
    return {"seconds": seconds, "loops": loops}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    estimator = hpcspec.SpectralClustering  # The meter wraps what is imported.
    world = install()
    X = hpcspec.local_rows(cases.load(job["input"])[0]).copy()
    affinity = "precomputed" if sp.issparse(X) else "nearest_neighbors"
    model = estimator(job["count"], affinity=affinity, comm=world)
    runs = [_timed(world, model, X) for _ in range(job["repeats"] + 1)]
    if world.rank == 0:
        facts = min(runs, key=lambda run: run["seconds"])
        np.savez(job["output"], facts=json.dumps(facts), output=[])
