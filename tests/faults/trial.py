"""One job, one fault from outside it, and the verdict on what is left."""

import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.faults import exposed
from tests.faults.workloads import CHECKPOINT, is_same_result
from tests.helpers import launch, started

DISK_BYTES = 32 << 20
LIMIT_SECONDS = 10
KINDS = ("kill", "raise", "fill")
_LONGEST_SECONDS = 60
_EARLIER = b"an earlier result"
_FILLER = "filler"


@dataclass(frozen=True)
class Fault:
    kind: str
    rank: int
    raises: str
    clock: str
    """What `share` is a share of: the "run" up to the result's rename, or only its "write"."""
    share: float
    room: float
    """What a filled disk has left, as a share of the result's size."""
    has_earlier: bool

    @classmethod
    def drawn(cls, rng, kind, ranks):
        # Most writes claim their space first, and then a full disk does them no harm.
        clock = "write" if rng.random() < (0.2 if kind == "fill" else 0.5) else "run"
        raises = rng.choice(list(exposed.RAISED))
        room = max(rng.uniform(-0.3, 1), 0)
        return cls(kind, rng.integers(ranks), raises, clock, rng.random(), room, rng.random() < 0.5)

    def __str__(self):
        what = f"{self.raises if self.kind == 'raise' else self.kind} on rank {self.rank}"
        what = f"fill, {self.room:.0%} fits" if self.kind == "fill" else what
        return f"{what} at {self.share:.0%} of the {self.clock}"


@dataclass
class Outcome:
    status: int
    errors: str
    phase: str = "ended"
    """Where the job was when the fault came."""
    seconds: float = 0.0
    """To the end of the last rank, from the fault or from the job's last touch of a full disk."""
    problems: list = field(default_factory=list)

    @property
    def counts(self):
        return bool(self.problems) or (self.status != 0 and self.phase in ("working", "writing"))


class _Job:
    """A running workload, watched through its output's folder."""

    def __init__(self, workload, work):
        self.disk, self.control, self.workload = work / "disk", work / "control", workload
        shutil.rmtree(self.control, ignore_errors=True)
        self.control.mkdir()
        self._before = self._identity()
        words = [exposed.__file__, self.control, *workload.words(self.disk)]
        self.process = started(workload.ranks, "-P", *words, cwd=work)
        self.printed = ThreadPoolExecutor(1).submit(self.process.communicate)
        self._used = 0.0
        self.ranks = {}
        """Each one's process id, and its open folder in /proc, which no later process can have."""

    def _identity(self):
        with suppress(FileNotFoundError):
            return (self.disk / self.workload.output).stat().st_ino

    def phase(self):
        if self.printed.done():
            return "ended"
        if self._identity() != self._before:
            return "renamed"
        for file in self.disk.glob(f".{self.workload.output}*"):
            with suppress(FileNotFoundError):
                if file.stat().st_size:
                    return "writing"
        return "working"

    def wait_for(self, condition, pause=0.001):
        deadline = time.monotonic() + _LONGEST_SECONDS
        while not (self.printed.done() or condition() or time.monotonic() > deadline):
            time.sleep(pause)
        return self.clock()

    def clock(self):
        """The first rank's processor time, which depends little on what else the machine does."""
        with suppress(OSError, KeyError):
            used = Path(f"/proc/{self.ranks[0][0]}/schedstat").read_text().split()[0]
            self._used = max(self._used, int(used) / 1e9)
        return self._used

    def find_ranks(self):
        self.wait_for(lambda: len(list(self.control.glob("rank-*"))) == self.workload.ranks)
        for rank in range(self.workload.ranks):
            with suppress(OSError):
                process = int(os.readlink(self.control / f"rank-{rank}"))
                self.ranks[rank] = process, os.open(f"/proc/{process}", os.O_RDONLY)
        return self.clock()

    def is_alive(self, rank):
        with suppress(OSError, KeyError):
            return bool(os.readlink("exe", dir_fd=self.ranks[rank][1]))  # A zombie has none.
        return False

    def send(self, rank, number):
        """Whether the rank was there to get the signal."""
        with suppress(ProcessLookupError):
            if self.is_alive(rank):
                os.kill(self.ranks[rank][0], number)
                return True
        return False

    def end(self, patience):
        """Whether it had ended by itself in time."""
        deadline = time.monotonic() + patience
        while in_time := time.monotonic() < deadline:
            if self.printed.done() and not any(map(self.is_alive, self.ranks)):
                break
            time.sleep(0.01)
        for rank, (_, folder) in self.ranks.items():
            self.send(rank, signal.SIGKILL)
            os.close(folder)
        try:
            self.printed.result(5)
        except TimeoutError:
            self.process.kill()
        return in_time


class Trials:
    """Those of one workload. `work` has the inputs, and a small file system at work/disk."""

    def __init__(self, workload, work):
        self.workload, self.work, self.disk = workload, work, work / "disk"
        assert self.disk.is_mount() and shutil.disk_usage(self.disk).total <= DISK_BYTES
        self.output = self.disk / workload.output
        self._clear()
        job = _Job(workload, work)
        start = job.find_ranks()
        write = job.wait_for(lambda: job.phase() != "working")
        rename = job.wait_for(lambda: job.phase() == "renamed")
        self.seconds = {"run": rename - start, "write": rename - write}
        assert job.end(_LONGEST_SECONDS) and job.process.returncode == 0, job.printed.result()[1]
        self.reference = Path(shutil.copy(self.output, work))

    def _clear(self):
        for file in self.disk.iterdir():
            file.unlink()

    def _fill(self, room):
        with open(self.disk / _FILLER, "xb", buffering=0) as file, suppress(OSError):
            size = shutil.disk_usage(self.disk).free - int(room * self.reference.stat().st_size)
            os.posix_fallocate(file.fileno(), 0, size)

    def run(self, fault):
        self._clear()
        if fault.has_earlier:
            self.output.write_bytes(_EARLIER)
        job = _Job(self.workload, self.work)
        (job.control / "raise").write_text(fault.raises)
        start = job.find_ranks()
        if fault.clock == "write":
            start = job.wait_for(lambda: job.phase() != "working")
        moment = start + 1.05 * fault.share * self.seconds[fault.clock]  # Just past the rename.
        job.wait_for(lambda: job.clock() >= moment)
        phase, struck = job.phase(), time.time()
        if fault.kind == "fill":
            self._fill(fault.room)
        elif not job.send(fault.rank, signal.SIGKILL if fault.kind == "kill" else signal.SIGUSR2):
            phase = "ended"
        # A job learns of a full disk only when it comes to write.
        in_time = job.end(_LONGEST_SECONDS if fault.kind == "fill" else LIMIT_SECONDS)
        if fault.kind == "fill":
            struck = max(struck, self.disk.stat().st_mtime)
        seconds = time.time() - struck
        in_time &= seconds <= LIMIT_SECONDS
        outcome = Outcome(job.process.returncode, job.printed.result()[1], phase, seconds)
        outcome.problems += [] if in_time else [f"not over in {LIMIT_SECONDS} s"]
        outcome.problems += self._problems(fault, outcome)
        return outcome

    def _strays(self):
        return {file.name for file in self.disk.iterdir()} - {self.output.name, CHECKPOINT, _FILLER}

    def _problems(self, fault, outcome):
        # An exception that another has caused is part of one report.
        tracebacks = outcome.errors.count("Traceback (most recent call last)")
        tracebacks -= len(
            re.findall(r"During handling of the|was the direct cause", outcome.errors)
        )
        messages = outcome.errors.count("hpcspec: error:")
        is_plain = outcome.status == 2 and "cannot write" in outcome.errors
        if tracebacks + messages > 1:
            yield f"{tracebacks} tracebacks and {messages} messages"
        elif fault.kind == "fill" and outcome.status and not is_plain:
            yield "a full disk is not a plain error"
        is_untouched = not (self.output.exists() or fault.has_earlier)
        is_untouched |= self.output.exists() and self.output.read_bytes() == _EARLIER
        if is_untouched and outcome.status == 0:
            yield "status 0 without a result"
        if not (is_untouched or is_same_result(self.output, self.reference)):
            yield "a damaged result"
        if self._strays():
            time.sleep(0.5)  # They may be on their way out.
        if strays := self._strays():
            yield f"left {sorted(strays)}"
        if outcome.status and (self.disk / CHECKPOINT).exists() and not self._resumes():
            yield "the checkpoint does not lead to the result"

    def _resumes(self):
        for file in (self.disk / _FILLER, self.output):
            file.unlink(missing_ok=True)
        job = launch(self.workload.ranks, *self.workload.words(self.disk), cwd=self.work)
        return job.returncode == 0 and is_same_result(self.output, self.reference)
