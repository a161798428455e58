"""What many fits in one process leave behind: mpirun -n 2 python -m tests.faults.leaks

The status is 1 if a count has grown, or memory by more than 20 MB.
"""

import argparse
import gc
import os
import re
import sys
import tempfile
import warnings
from itertools import cycle, islice
from pathlib import Path

# Windows are counted on one rank, for which Open MPI need not try its network components.
os.environ.setdefault("OMPI_MCA_osc", "sm")

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.petsc import load_petsc
from tests.faults.fits import FAMILIES

WORLD = MPI.COMM_WORLD
_MOST_MEGABYTES = 20
_PROBES = 100


def _live(make):
    """MPI numbers handles from a table, and fills its gaps before it lets the table grow."""
    probes = [make() for _ in range(_PROBES)]
    highest = max(probe.py2f() % (1 << 26) for probe in probes)  # MPICH's top bits are the kind.
    for probe in probes:
        probe.Free()
    return highest - _PROBES


def _petsc_objects():
    """How many PETSc has made, and how many of those are alive."""
    PETSc, _ = load_petsc(WORLD)
    with tempfile.NamedTemporaryFile("r") as file:
        viewer = PETSc.Viewer().createASCII(file.name, comm=PETSc.COMM_SELF)
        PETSc.Log.view(viewer)
        viewer.destroy()
        table = file.read().partition("Creations")[2].partition("======")[0]
    rows = re.findall(r"^ *(?!Viewer)[A-Z][\w ]+? +(\d+) +(\d+)", table, re.MULTILINE)
    made, destroyed = np.array(rows, int).reshape(-1, 2).sum(axis=0)
    return made, made - destroyed


def census():
    gc.collect()
    made, alive = _petsc_objects()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "Communicators": _live(MPI.COMM_SELF.Dup),
        "Windows": _live(lambda: MPI.Win.Allocate_shared(0, comm=MPI.COMM_SELF)),
        "Datatypes": _live(lambda: MPI.BYTE.Create_contiguous(2)),
        "Open files": len(os.listdir("/proc/self/fd")),
        "PETSc objects": alive,
        "PETSc objects made": made,
        "MB": resident_pages * os.sysconf("SC_PAGESIZE") / 1e6,
    }


def growth(fits, count):
    """The most that any rank gains by `count` fits, after a first round has filled the caches."""

    def run(count):
        for number, fit in enumerate(islice(cycle(fits), count)):
            comm = WORLD.Dup() if number // len(fits) % 2 == 0 else WORLD
            fit(comm)
            if comm != WORLD:
                comm.Free()
            if WORLD.rank == 0 and number % 50 == 49:
                gc.collect()

    for fit in fits:
        fit(WORLD)
    before = census()
    run(count)
    return {name: WORLD.allreduce(now - before[name], MPI.MAX) for name, now in census().items()}


def leaked(gains):
    allowed = {"MB": _MOST_MEGABYTES, "PETSc objects made": np.inf}
    return [name for name, gain in gains.items() if gain > allowed.get(name, 0)]


def start():
    warnings.simplefilter("ignore")
    load_petsc(WORLD)[0].Log.begin()
    census()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--fits", type=int, default=300, help="for each family (300)")
    arguments, status = parser.parse_args(), 0
    start()
    for family in arguments.families:
        gains = growth(FAMILIES[family], arguments.fits)
        status |= bool(leaked(gains))
        if WORLD.rank == 0:
            figures = ", ".join(f"{name} {gain:+.0f}" for name, gain in gains.items())
            print(f"{family}, {arguments.fits} fits: {figures}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
