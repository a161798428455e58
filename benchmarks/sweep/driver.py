"""Measures the figures that the records lack, until the time is up."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cases
import h5py
import numpy as np
import pandas as pd
from launcher import Launcher

from sweep import files, scores
from sweep.commands import Step
from sweep.inputs import Input
from sweep.records import PEER, Figure, Records, Task, best
from sweep.scripts import INTERVAL_TOP

_WARM_UP_ROWS = 1000
# A peer gets at least this many times as long as hpcspec, so that stopping it proves a lead.
PATIENCE = 3
_SCORED = {scores.nearest: "embedding", scores.eigenvalues: "eigenvalues"}


def _output(path: Path, data: Input, score: Callable[..., str]) -> np.ndarray:
    """In the input's order. An edge list omits the vertices that have no edge."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file[_SCORED.get(score, "labels")][()]
    table = pd.read_csv(path)
    labels = np.full(len(data.classes()), table["label"].max() + 1)
    labels[table.get("id", table.index)] = table["label"]
    return labels


@dataclass
class Driver:
    launcher: Launcher
    sources: cases.Sources
    cache: Path
    records: Records
    deadline: float
    peer_seconds: float
    cap: int = 0
    """The bytes that a command's ranks may take together."""
    always_repeats: bool = False

    @property
    def _work(self) -> Path:
        return self.cache / f"work-{os.getpid()}"

    def run(self, tasks: list[Task], size: int, sides: list[int]) -> None:
        try:
            for side in sides:
                while time.time() < self.deadline and (left := self._left(tasks, size, side)):
                    shutil.rmtree(self._work, ignore_errors=True)
                    self._work.mkdir()
                    if callable(left[0].ours):
                        self._serve(left, size, side)
                    elif self._is_ready(left[0], size, side):
                        self._command(left[0], size, side)
        finally:
            shutil.rmtree(self._work, ignore_errors=True)

    def _left(self, tasks: list[Task], size: int, side: int) -> list[Task]:
        wanted = [task for task in tasks if size <= task.largest[0] and (side or task.peer)]
        return list(
            {t.owner(side): t for t in wanted if self.records.missing(t, size, side)}.values()
        )

    def _limit(self, task: Task, size: int, side: int) -> float:
        if side != PEER:
            return self.launcher.time_limit
        ours = [
            self.records.get(task, step, size, self.launcher.cores) or {} for step in task.steps
        ]
        return max(self.peer_seconds, *(PATIENCE * figure.get("seconds", 0) for figure in ours))

    def _give_up(self, task: Task, size: int, side: int, figure: Figure) -> None:
        """Record why the first missing step has no time, and that the others hang on it."""
        steps = self.records.missing(task, size, side)
        for step in steps:
            self.records.add(task, step, size, side, figure)
            figure = {"failed": f"needs {steps[0]}"}

    def _is_ready(self, task: Task, size: int, side: int) -> bool:
        try:
            for rows in {size, _WARM_UP_ROWS} if callable(task.ours) else {size}:
                if task.data:
                    (data := Input(self.cache, task.data, rows)).make(self.sources)
                for file in task.files:
                    files.write(data, file)
        except cases.MissingData as reason:
            self._give_up(task, size, side, {"failed": str(reason)})
            return False
        return True

    def execute(self, words: list[str], side: int, limit: float | None, in_ours: bool) -> Figure:
        """Python with those words: its seconds, or why there are none."""
        python = sys.executable if side or in_ours else self.launcher.peer_python
        command = [*(self.launcher.mpirun(side) if side else []), os.path.abspath(python), *words]
        paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        variables = {
            "PYTHONPATH": os.pathsep.join(paths),
            # An installed package has its bytecode, which a checkout may lack.
            "PYTHONPYCACHEPREFIX": str(self.cache / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        launcher, threads = (
            replace(self.launcher, time_limit=limit),
            1 if side else self.launcher.cores,
        )
        with (log := self.cache / "last.log").open("w") as errors:
            started = time.perf_counter()
            try:
                folder = self._work if self._work.exists() else self.cache
                launcher.execute(command, threads, variables, cwd=folder, stderr=errors)
            except subprocess.TimeoutExpired:
                return {"over": limit}
            except subprocess.CalledProcessError as error:
                if error.returncode in (-signal.SIGALRM, 128 + signal.SIGALRM):
                    return {"over": limit}
                print(text := log.read_text().replace("\0", ""), file=sys.stderr)
                said = [line for line in text.splitlines() if "error" in line.lower()]
                return {"failed": said[-1] if said else f"status {error.returncode}"}
            return {"seconds": time.perf_counter() - started}

    def _serve(self, left: list[Task], size: int, side: int) -> None:
        """One process for as many tasks as it can take. A task that fails ends it."""
        in_ours, tasks = side == PEER and left[0].in_our_environment, {}
        for task in left:
            is_alike = callable(task.ours) and (side or task.in_our_environment == in_ours)
            if is_alike and time.time() < self.deadline and self._is_ready(task, size, side):
                tasks[task.name] = task
        if not tasks:
            return
        job = {
            "limits": {name: self._limit(task, size, side) for name, task in tasks.items()},
            "side": side,
            "size": size,
            "warm_up": _WARM_UP_ROWS,
            "cache": str(self.cache),
            "records": str(self.records.path),
            "repeats": self.launcher.repeats,
            "patience": self.launcher.time_limit,
            "deadline": self.deadline,
        }
        (running := self._work / "running").write_text(next(iter(tasks)))
        outcome = self.execute(["-m", "sweep.worker", json.dumps(job)], side, None, in_ours)
        name, _, reason = running.read_text().partition("\n")
        if "seconds" not in outcome:
            outcome = {"over": job["limits"][name]} if "over" in outcome else outcome
            self._give_up(tasks[name], size, side, {"failed": reason} if reason else outcome)

    def _has_compiled(self, since: float) -> bool:
        package = Path(
            os.environ.get("NUMBA_CACHE_DIR") or Path(find_spec("hpcspec").origin).parent
        )
        made = [*package.rglob("*.nbi"), *(self.cache / "bytecode").rglob("")]  # The folders.
        return any(path.stat().st_mtime > since for path in made)

    def _measure(self, run: Callable[[], Figure]) -> tuple[Figure, bool]:
        started, figure = time.time(), run()
        peaks = list(self._work.glob("peak-*"))
        megabytes = sum(int(peak.read_text()) for peak in peaks) / 1024
        for peak in peaks:
            peak.unlink()
        if "seconds" not in figure:
            raise _Stopped(figure)
        return figure | {"megabytes": megabytes}, self._has_compiled(started)

    def _command(self, task: Task, size: int, side: int) -> None:
        data, limit = Input(self.cache, task.data, size), self._limit(task, size, side)
        step: Step
        for step in task.ours:
            if not (text := step.ours if side else step.script):
                continue
            text = text.format(k="{k}" in text and data.k, n=size, top=INTERVAL_TOP / max(size, 1))
            words = [str(files.path_of(data, w[1:])) if w[0] == "@" else w for w in text.split()]
            start = ["-m", "sweep.process", str(self.cap // max(side, 1))]
            words = [*start, "hpcspec" if side else "sweep.scripts", *words]
            run = partial(self.execute, words, side, limit, task.in_our_environment)
            try:
                if not step.name:
                    self._measure(run)
                    continue
                figure = best(
                    partial(self._measure, run), self.launcher.repeats, self.always_repeats
                )
            except _Stopped as stop:
                return self._give_up(task, size, side, stop.args[0])
            if step.score:
                scored = data.new if "@new/" in step.ours else data
                output = _output(self._work / step.ours.split()[-1], scored, step.score)
                figure["score"] = step.score(output, scored)
            self.records.add(task, step.name, size, side, figure)


class _Stopped(Exception):
    """A command failed or ran out of time. The argument is the figure that says so."""
