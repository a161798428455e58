"""Kill a rank, raise on one, or fill the disk, at random moments: python -m tests.faults

The disk is a small tmpfs in a mount namespace of the run's own. The status is 1 if a trial shows a
problem, and 77 if there can be no such namespace.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from tests.faults.trial import DISK_BYTES, KINDS, Fault, Trials
from tests.faults.workloads import CARELESS, WORKLOADS, write_inputs

_MOST_TRIES = 8


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", nargs="+", choices=[*WORKLOADS, "careless"], default=list(WORKLOADS))
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, help="the faults, which take turns")
    add("--trials", type=int, default=5, help="for each workload; one that does no harm is redrawn")
    add("--seed", type=int, default=0)
    add("--inside", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def in_own_namespace():
    """Run this command again, with a disk, and a /dev/shm for what killed jobs leave there."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    mount = (
        f'mkdir "$0/disk" && mount -t tmpfs -o size={DISK_BYTES} disk "$0/disk" && '
        'mount -t tmpfs shm /dev/shm || exit 77; TMPDIR=$0 exec "$@" --inside "$0"'
    )
    if subprocess.run(["sh", "-c", '"$@" true', "sh", *unshare]).returncode:
        return 77
    with tempfile.TemporaryDirectory() as work:
        command = [*unshare, "sh", "-c", mount, work, *sys.orig_argv]
        # Unlike the inherited environment, os.environ lacks what MPI has added in this process.
        return subprocess.run(command, env=os.environ).returncode


def outcomes(name, arguments):
    workload, number = WORKLOADS.get(name, CARELESS), zlib.crc32(name.encode())
    trials = Trials(workload, arguments.inside)
    for trial in range(arguments.trials):
        rng = np.random.default_rng([arguments.seed, number, trial])
        kind = arguments.kinds[(number + trial) % len(arguments.kinds)]
        for _ in range(_MOST_TRIES):
            fault = Fault.drawn(rng, kind, workload.ranks)
            outcome = trials.run(fault)
            yield fault, outcome
            if outcome.counts:
                break


def main(arguments):
    write_inputs(arguments.inside)
    counted, slowest, harmless, failed = Counter(), 0.0, 0, 0
    print("| Workload | Fault | The job was | Status | Seconds | Verdict |\n" + "|---" * 6 + "|")
    for name in arguments.workloads:
        for fault, outcome in outcomes(name, arguments):
            verdict = "; ".join(outcome.problems) or ("good" if outcome.counts else "not counted")
            cells = name, fault, outcome.phase, outcome.status, f"{outcome.seconds:.1f}", verdict
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            if outcome.problems:
                failed += 1
                print(outcome.errors, file=sys.stderr, flush=True)
            if outcome.counts:
                counted[f"{fault.kind} while {outcome.phase}"] += 1
                slowest = max(slowest, outcome.seconds)
            else:
                harmless += 1
    print(f"\n{counted.total()} trials, {failed} with a problem; the slowest took {slowest:.1f} s.")
    print(f"{harmless} more did no harm.", dict(sorted(counted.items())))
    return 1 if failed or not counted else 0


if __name__ == "__main__":
    arguments = parse_arguments()
    sys.exit(main(arguments) if arguments.inside else in_own_namespace())
