"""Submitting the scripts of jobs/ as a user does, and following the jobs."""

import json
import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import h5py

from hpcspec.cli import main

AWKWARD = """it's a "name" $(touch run-as-code); `touch run-as-code` & *"""
RUNNING = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED"}


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stored(path, name="labels"):
    with h5py.File(path) as file:
        return file[name][()]


def evidence_of(path):
    return json.loads(stored(path, "evidence"))


def run_here(folder, *words, name="labels"):
    """The result of the same work in this process, without a scheduler."""
    assert main([*map(str, words), "--quiet", "-o", str(folder / "here.h5")]) == 0
    return stored(folder / "here.h5", name)


@dataclass
class Job:
    id: str
    folder: Path

    def field(self, name):
        """Its value in each task of an array, or in the one job."""
        return re.findall(rf"\b{name}=(.*?)(?: +\w+=| *$)", self._shown(), re.MULTILINE)

    def _shown(self):
        return output_of("scontrol", "show", "job", self.id)

    def log(self):
        paths = sorted(self.folder.glob(f"slurm-{self.id}[._]*"))
        return "".join(path.read_text(errors="replace") for path in paths)

    def has_ended(self):
        return RUNNING.isdisjoint(self.field("JobState"))

    def wait_until(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            is_hopeless = self.has_ended() or time.monotonic() > deadline
            assert not is_hopeless or condition(), self._shown() + self.log()
            time.sleep(0.2)

    def interrupt(self, result):
        """Signal it when it has paused, and let it start again soon after it is requeued."""
        self.wait_until((self.folder / f"paused-{self.id}").exists)
        output_of("scancel", "--batch", "--signal=USR1", self.id)
        self.wait_until(lambda: self.field("JobState") == ["PENDING"])
        assert (self.folder / f"hpcspec-{self.id}.ckpt").exists()
        assert not (self.folder / result).exists()
        # Not in two minutes, but not at once: a node refuses a job in the second that it ended it.
        output_of("scontrol", "update", f"JobId={self.id}", "StartTime=now+2")
        return self

    def expect(self, status=0):
        self.wait_until(self.has_ended)
        assert set(self.field("ExitCode")) == {f"{status}:0"}, self._shown() + self.log()
        assert set(self.field("JobState")) == {"FAILED" if status else "COMPLETED"}, (
            self._shown() + self.log()
        )
        assert not (self.folder / "run-as-code").exists()
        return self


@dataclass(frozen=True)
class Site:
    folder: Path

    def submit(self, script, *words, options=("-n", "2"), **variables):
        jobs = self.folder / "the jobs"
        command = [jobs / "submit", "--parsable", *options, jobs / f"{script}.sbatch", *words]
        environment = {**os.environ, **variables, "HPCSPEC_SITE": str(self.folder / "site.sh")}
        return Job(output_of(*command, cwd=self.folder, env=environment).strip(), self.folder)
