"""Runs many tasks for one side in one process: python -m sweep.worker JOB."""

from __future__ import annotations

import gc
import json
import signal
import sys
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from time import time

from worker import Job

from sweep.calls import CALLS
from sweep.clock import Clock
from sweep.inputs import Input
from sweep.machine import MACHINE
from sweep.records import PEER, Records


def serve(job: Job) -> None:
    """Leaves the name of an unfinished task in the file `running`, with any exception."""
    side, size, cache = job["side"], job["size"], Path(job["cache"])
    world = None if side == PEER else import_module("mpi4py.MPI").COMM_WORLD
    is_first, running = not (world and world.rank), Path("running")
    records = Records(Path(job["records"]))
    tasks = {task.name: task for task in (*CALLS, MACHINE)}
    for name, limit in job["limits"].items():
        task = tasks[name]
        run, record = task.ours if world else task.peer, partial(records.add, task)
        if is_first:
            running.write_text(f"{name}\n")
        signal.alarm(round(job["patience"]))

        def note(step: str, figure: dict, record: partial = record) -> None:
            if is_first:
                record(step, size, side, figure)

        try:
            if size > job["warm_up"]:
                run(Clock(Input(cache, task.data, job["warm_up"]), world, 1, limit, None))
            gc.collect()
            gc.freeze()  # Or else collecting the libraries takes longer than the small rows.
            run(Clock(Input(cache, task.data, size), world, job["repeats"], limit, note))
        except Exception as error:
            running.write_text(f"{name}\n{type(error).__name__}: {error}")
            raise
        is_late = time() > job["deadline"]
        if world.bcast(is_late) if world else is_late:
            break


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(json.loads(sys.argv[1]))
