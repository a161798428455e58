"""`--checkpoint` for the methods that hold their input in memory."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from hpcspec.cli.checkpoint_options import seconds_between_saves, spelt
from hpcspec.cli.job import Job
from hpcspec.cli.stream_signal import Stopped, was_heard
from hpcspec.cli.summary.inputs import saved_steps
from hpcspec.parallel.report import activities
from hpcspec.parallel.resuming import Step, Work, keeping
from hpcspec.parallel.rows import Matrix
from hpcspec.store.fingerprint import fingerprint_of_rows

if TYPE_CHECKING:
    from hpcspec.store.checkpoint import Checkpoint


def _hashes(job: Job, data: Mapping[str, Matrix]) -> dict[str, Any]:
    # The last digits of a mean depend on the number of ranks.
    precision = np.float32 if job.request.read_options.get("fill") == "mean" else np.float64
    hashes: dict[str, Any] = {}
    for name, rows in data.items():
        hashes[f"the shape of {name}"] = [job.comm.allreduce(rows.shape[0]), *rows.shape[1:]]
        hashes[f"the hash of {name}"] = fingerprint_of_rows(job.comm, rows, precision)
    return hashes


class _Keeper:
    """Making it refuses a checkpoint of another run. All is collective."""

    def __init__(
        self, job: Job, file: Checkpoint, options: dict[str, Any], data: Mapping[str, Matrix]
    ) -> None:
        from hpcspec.store.saved_steps import SavedSteps

        request, self.comm, self._path = job.request, job.comm, file.path
        self.steps = SavedSteps(file)
        chosen = {"--method": request.method_name, "the command": request.command}
        # The grid goes with the number of ranks, and changes no result.
        chosen |= {name: value for name, value in options.items() if name != "grid"}
        chosen |= {name: value or "given" for name, value in request.petsc_options.items()}
        with job.report.stage("hash"):
            self._run = {"options": chosen, "data": _hashes(job, data)}
        if self.steps.run is not None:
            file.require_same(self.steps.run, self._run, spelt)
        self.resumed: list[str] = []
        self._interval = seconds_between_saves(request)
        self._due = time.monotonic() + self._interval

    def begin(self, step: Step) -> Work | None:
        if work := self.steps.begin(step):
            self.resumed.append(step.name)
        return work

    def save(self, step: Step, work: Work) -> None:
        with activities.doing("checkpoint"):
            self.steps.save(self._run, step, work)
        self._due = time.monotonic() + self._interval
        self.stop_if_asked()

    def is_due(self) -> bool:
        return self.comm.allreduce(was_heard() or time.monotonic() >= self._due, op=MPI.LOR)

    def stop_if_asked(self) -> None:
        if not self.comm.allreduce(was_heard(), op=MPI.LOR):
            return
        if not self.steps.entries:
            raise Stopped("before any step was finished; the same command starts again")
        saved = saved_steps(self.steps.entries)
        raise Stopped(f"with {saved} saved; the same command resumes from {self._path}")


@contextmanager
def checkpointing(job: Job, options: dict[str, Any], data: Mapping[str, Matrix]) -> Iterator[None]:
    """Save and resume the body's steps, which `options` and `data` decide, if asked. Collective."""
    if job.checkpoint is None:
        yield
        return
    keeper = _Keeper(job, job.checkpoint, options, data)
    with keeping(keeper):
        yield
    if keeper.steps.entries:
        job.facts["checkpoint"] = {"file": str(job.checkpoint.path), "resumed": keeper.resumed}
    else:
        job.report.warn(
            "--checkpoint had no effect, as this run had no neighbour search or eigensolve of a "
            "kind that is saved"
        )
