"""The ways in which some ranks of a script can end before the others."""

import sys

import pytest

from tests.helpers import launch

PRELUDE = """
import sys, time
from mpi4py import MPI
from hpcspec.parallel import aborting
from hpcspec.parallel.runtime import enter
world = MPI.COMM_WORLD
"""
HASTY = "aborting.PATIENCE_SECONDS = 0.1\n"


def ended(ranks, script):
    return launch(ranks, "-c", PRELUDE + script, timeout=40)


@pytest.mark.parametrize(
    ("before", "leaving", "status"),
    [
        ("", "raise SystemExit('no more')" if sys.version_info >= (3, 12) else "sys.exit('x')", 1),
        ("vars(sys).pop('monitoring', None)", "sys.exit(7)", 7),
    ],
)
def test_a_failing_exit_of_one_rank_ends_the_job(before, leaving, status):
    script = f"{before}\nenter(MPI.COMM_SELF)\nif world.rank: {leaving}\nworld.Barrier()"
    job = ended(2, HASTY + script)
    assert (job.returncode, job.stderr.count("rank 1 left the others")) == (status, 1), job.stderr


@pytest.mark.parametrize("before", ["", "vars(sys).pop('monitoring', None)"])
def test_a_rank_may_finish_early_or_catch_its_exit(before):
    script = """
enter(None)
try:
    if world.rank: sys.exit(4)
except SystemExit:
    sys.exit()
time.sleep(0.7)
print("worked alone")
"""
    job = ended(2, HASTY + before + script)
    assert (job.returncode, job.stdout.strip(), job.stderr) == (0, "worked alone", "")


def test_ranks_that_exit_together_end_as_usual():
    job = ended(2, "import atexit; atexit.register(print, 'tidied'); enter(None); sys.exit(75)")
    assert (job.returncode, job.stdout.count("tidied")) == (75, 2)
    assert "left the others" not in job.stderr


@pytest.mark.parametrize("comm", ["None", "MPI.COMM_SELF"])
def test_an_exception_on_many_ranks_gives_one_traceback(comm):
    script = f"""
enter({comm})
world.Barrier()
if world.rank == 0:
    world.recv(source=3)
if world.rank < 3:
    world.recv(source=3, tag=0)
else:
    for rank in (1, 2):
        world.send(None, rank)
raise KeyError("on many")
"""
    job = ended(4, script)
    assert (job.returncode, job.stderr.count("Traceback")) == (1, 1), job.stderr
    assert "KeyError: 'on many'" in job.stderr


def test_a_rank_that_cannot_import_its_part_ends_the_job():
    script = """
import hpcspec
if world.rank: sys.modules["numpy"] = None
hpcspec.local_rows([1, 2])
"""
    job = ended(2, script)
    assert (job.returncode, job.stderr.count("import of numpy halted")) == (1, 1), job.stderr


def test_a_rank_that_fails_alone_between_shared_solves_ends_the_job():
    script = """
import hpcspec, scipy.sparse as sp
from hpcspec.contour.petsc_system import System
if world.rank:
    System.solve = lambda *_: 1 / 0
A = sp.csr_array(sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(300, 300)))
hpcspec.eigenpairs_in_interval(
    hpcspec.local_rows(A), interval=(0.1, 0.2), solver="contour", grid=(1, 1, 2)
)
"""
    job = ended(2, script)
    assert (job.returncode, job.stderr.count("ZeroDivisionError")) == (1, 1), job.stderr


def test_a_command_that_fails_on_one_rank_before_mpi_starts_ends_the_job():
    script = """
import sys, time
from hpcspec.cli import launcher, main
if launcher.is_first_launched():
    sys.modules["hpcspec.cli.parser"] = None
else:
    time.sleep(0.1)
main(["info", "missing.npy"])
"""
    job = launch(2, "-c", script, timeout=30)
    assert (job.returncode, job.stderr.count("hpcspec.cli.parser halted")) == (1, 1), job.stderr
