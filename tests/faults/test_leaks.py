"""The quick version of `python -m tests.faults.leaks`."""

import json

import pytest

from tests.helpers import launch

SCRIPT = """
import json
from tests.faults import leaks
from tests.faults.fits import FAMILIES, np
leaks.start()
world, PETSc = leaks.WORLD, leaks.load_petsc(leaks.WORLD)[0]
fits = [fit for family in FAMILIES.values() for fit in family[:1]] + FAMILIES["failures"][2:3]
gains = leaks.growth(fits, len(fits))

kept = []
def careless(comm):
    kept.append([comm.Dup(), leaks.MPI.Win.Allocate_shared(0, comm=leaks.MPI.COMM_SELF)])
    kept.append(PETSc.Vec().createSeq(1, comm=PETSc.COMM_SELF))
planted = leaks.growth([careless], 3)

half = world.Split(world.rank // 2)
order = list(range(len(fits)))[:: 1 if world.rank < 2 else -1]
found = world.allgather({i: fits[i](half) for i in order})
agree = [bool(np.allclose(found[0][i], found[-1][i], atol=1e-6)) for i in order]
if world.rank == 0:
    print(json.dumps([leaks.leaked(gains), gains, planted, agree], default=int))
"""


@pytest.fixture(scope="module")
def findings():
    job = launch(4, "-c", SCRIPT)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout.splitlines()[-1])


def test_fits_of_every_family_leave_nothing_behind(findings):
    leaked, gains, *_ = findings
    assert leaked == [] and gains["PETSc objects made"] > 0, gains


def test_the_census_counts_what_is_left_behind(findings):
    planted = findings[2]
    assert (planted["Windows"], planted["PETSc objects"]) == (3, 3)
    assert planted["Communicators"] >= 3  # A window may have one of its own.


def test_two_halves_fit_different_models_at_the_same_time(findings):
    """They go through the families in opposite orders, and must get the same answers."""
    assert findings[3] == [True] * 7
