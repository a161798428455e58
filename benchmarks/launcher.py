"""Runs each contender in fresh processes, on the same cores."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
# These pin OpenBLAS to an older processor's kernels.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Result:
    facts: dict[str, Any]
    output: np.ndarray

    @property
    def seconds(self) -> float:
        return self.facts["seconds"]


@dataclass(frozen=True)
class Launcher:
    scratch: Path
    peer_python: str
    cores: int
    repeats: int
    time_limit: float
    worker: Path = Path(__file__).with_name("worker.py")
    """The script that is timed; it gets the job as a JSON argument."""

    @staticmethod
    def mpirun(ranks: int) -> list[str]:
        return [*shlex.split(os.environ.get("MPIEXEC", "mpirun")), "-n", str(ranks)]

    def execute(
        self, command: list[str], threads: int, more: dict[str, str] | None = None, **options: Any
    ) -> None:
        """Run it on the cores, with `more` variables. The `options` are those of `Popen`."""
        variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
        variables.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)), **(more or {}))
        allowed = sorted(os.sched_getaffinity(0))[: self.cores]
        with subprocess.Popen(
            command,
            env=variables,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            **options,
        ) as process:
            try:
                process.communicate(timeout=self.time_limit)  # `wait` would poll, and end late.
            except subprocess.TimeoutExpired:
                process.terminate()  # Unlike a kill, this lets mpirun end its ranks.
                raise
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)

    def _run(self, command: list[str], threads: int, job: dict[str, Any]) -> Result:
        output = self.scratch / "result.npz"
        output.unlink(missing_ok=True)
        job = {"repeats": self.repeats, **job, "input": str(job["input"]), "output": str(output)}
        self.execute([*command, str(self.worker), json.dumps(job)], threads)
        with np.load(output) as file:
            return Result(json.loads(file["facts"].item()), file["output"])

    def ours(self, method: str, path: Path, count: int, ranks: int, **options: Any) -> Result:
        """hpcspec on `ranks` ranks of one thread."""
        job = {
            "kind": "hpcspec",
            "method": method,
            "input": path,
            "count": count,
            "options": options,
        }
        return self._run([*self.mpirun(ranks), sys.executable], 1, job)

    def peer(self, method: str, path: Path, count: int, **options: Any) -> Result:
        """A function of peers.py, with all the cores as threads."""
        job = {"kind": "peer", "method": method, "input": path, "count": count, "options": options}
        return self._run([self.peer_python], self.cores, job)
