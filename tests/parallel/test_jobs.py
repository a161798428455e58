"""What only a whole job shows: aborts, thread pools, leaks and other processors."""

import json
import re

import pytest

from tests.helpers import launch

PRELUDE = """
import json, numpy as np, hpcspec
from mpi4py import MPI
world = MPI.COMM_WORLD
X = np.random.default_rng(0).random((500, 2))
"""
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]


@pytest.mark.parametrize("ranks", [2, 4])
def test_an_exception_on_one_rank_ends_a_users_script(ranks):
    script = """
def weight(values):
    if world.rank == 1:
        raise KeyError("only here")
    return values
hpcspec.CMSE(f=weight).fit(hpcspec.local_rows(X), hpcspec.local_rows(X[:, 0] > 0.5))
"""
    job = launch(ranks, "-c", PRELUDE + script)
    assert job.returncode == 1
    assert "Traceback" in job.stderr and "only here" in job.stderr


def test_a_nan_on_the_last_rank_ends_a_users_script_with_its_place():
    script = "X[-1, 1] = np.nan; hpcspec.SpectralClustering(2).fit(hpcspec.local_rows(X))"
    job = launch(3, "-c", PRELUDE + script)
    assert job.returncode == 2
    assert "NaN at row 499, column 1" in job.stderr


@pytest.mark.parametrize("explicit", [None, "2"])
def test_ranks_times_threads_fits_the_cores_unless_the_user_says_otherwise(explicit):
    script = """
import os, threadpoolctl
before = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
model = hpcspec.SpectralClustering(2).fit(hpcspec.local_rows(X))
after = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
facts = world.gather((before, after, os.sched_getaffinity(0)))
if world.rank == 0:
    befores, afters, cores = zip(*facts)
    print(json.dumps([befores, afters, len(set().union(*cores)), model.report_["threads"]]))
"""
    job = launch(4, "-c", PRELUDE + script, environment=dict.fromkeys(THREAD_VARIABLES, explicit))
    before, after, cores, reported = json.loads(job.stdout.splitlines()[0])
    if explicit:
        assert min(after) >= min(before) == reported
    else:
        assert sum(after) <= max(cores, 4) and reported == max(after)


def test_many_fits_in_reference_cycles_leak_nothing():
    script = """
import gc, resource
def measure():
    probe = world.Dup()
    handle = probe.py2f()  # MPI hands out the lowest free number.
    probe.Free()
    return handle, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for fit in range(300):
    group = world.Dup()
    model = hpcspec.LaplacianEigenmap(2, tol=1e-3, comm=group).fit(hpcspec.local_rows(X))
    group.Free()
    model.itself = model
    if world.rank == 0 and fit % 50 == 0:
        gc.collect()
    if fit == 50:
        early = measure()
growth = world.gather(np.subtract(measure(), early).tolist())
if world.rank == 0:
    print(json.dumps(growth))
"""
    job = launch(2, "-c", PRELUDE + script, environment={"PETSC_OPTIONS": "-log_view"})
    assert job.returncode == 0, job.stderr
    for handles, kilobytes in json.loads(job.stdout.splitlines()[0]):
        assert handles == 0 and kilobytes < 20_000
    table = job.stdout.partition("Creations")[2].partition("======")[0]
    counts = {kind: pair for kind, *pair in re.findall(r"(\S[\w ]+?) +(\d+) +(\d+)", table)}
    assert int(counts["EPS Solver"][0]) == 300
    counts.pop("Viewer", None)  # The log's own.
    assert all(created == destroyed for created, destroyed in counts.values()), counts


def test_kernels_without_wide_vector_instructions(tmp_path):
    script = """
from tests import graphs
from sklearn.metrics import adjusted_rand_score
X, y = graphs.blobs([900] * 14, dimensions=6, distance=6.5)
print(adjusted_rand_score(y, hpcspec.SpectralClustering(14).fit_predict(X)))
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    job = launch(None, "-c", PRELUDE + script, environment=plain)
    assert float(job.stdout) > 0.98
