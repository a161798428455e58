"""Checkpoints of the methods that do not stream."""

import json
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import hpcspec
from hpcspec.cli import batch_checkpoints, main
from hpcspec.contour.sparse_shifts import SparseShifts
from hpcspec.graph import neighbors
from hpcspec.linalg.certify import Solve
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel import runtime
from hpcspec.store.fingerprint import fingerprint_of_rows
from hpcspec.store.saved_steps import SavedSteps
from tests.cli.inputs import POINTS
from tests.helpers import lopsided

N = 120
EIGS = "eigs path.npz --interval 0.01 0.2 --solver contour --n-points 16 --tol 1e-6"


@pytest.fixture
def files(run, comm):
    if comm.rank == 0:
        rng = np.random.default_rng(0)
        np.save("x.npy", rng.uniform(size=(450, 2)) * [3, 1])
        np.save("few.npy", rng.uniform(size=(70, 2)))
        np.save("y.npy", POINTS + rng.normal(size=POINTS.shape))
        np.save("z.npy", POINTS)
        sp.save_npz("path.npz", sp.csr_array(2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)))
    load_petsc(comm)  # On all ranks, before the first runs alone.
    comm.Barrier()
    handler = signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, handler)


def stored(file, name):
    with h5py.File(file) as opened:
        return opened[name][()]


def calls_of(monkeypatch, owner, name, signal_at=None):
    """Lists the calls from now on. The first rank is signalled during the `signal_at`-th."""
    calls, function = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(name)
        if len(calls) == signal_at and MPI.COMM_WORLD.rank == 0:
            signal.raise_signal(signal.SIGUSR1)
        return function(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def alone(comm, line):
    """The status of a run on the first rank only."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcspec.cli.inputs.enter", lambda _: runtime.enter(MPI.COMM_SELF))
        patch.setattr("hpcspec.core.options.enter", lambda _: runtime.enter(MPI.COMM_SELF))
        patch.setattr("hpcspec.cli.session.fail", lambda _, status, *kind: status)
        return comm.bcast(main([*line.split(), "--quiet"]) if comm.rank == 0 else None)


@pytest.mark.mpi
def test_a_signal_keeps_each_finished_step_for_other_rank_counts(run, files, comm, monkeypatch):
    line = "embed few.npy --dim 3 --checkpoint c.h5 -o o.h5"
    unbroken = hpcspec.LaplacianEigenmap(3).fit(lopsided(np.load("few.npy")))
    searches = calls_of(monkeypatch, neighbors, "_searched", signal_at=1)
    solves = calls_of(monkeypatch, Solve, "run", signal_at=1)
    assert alone(comm, line) == 75
    status, _, errors = run(line)
    assert (status, errors.count("with neighbours, eigenvectors saved")) == (75, 1), errors
    assert not Path("o.h5").exists()
    comm.Barrier()
    assert alone(comm, line) == 0
    assert (len(searches), len(solves)) == (comm.rank == 0, 1)
    expected = hpcspec.gather_rows(unbroken.embedding_)
    np.testing.assert_allclose(stored("o.h5", "embedding"), expected, atol=1e-7)
    np.testing.assert_allclose(stored("o.h5", "eigenvalues"), unbroken.eigenvalues_)


@pytest.mark.mpi
def test_finished_quadrature_points_are_not_solved_again(run, files, comm, monkeypatch):
    line = f"{EIGS} --checkpoint c.h5 -o o.h5"
    monkeypatch.setattr("hpcspec.contour.solver._MOST_PER_CONTOUR", 8)
    calls_of(monkeypatch, SparseShifts, "solve", signal_at=11)
    assert alone(comm, line) == 75
    assert "counts, slice, 3 of 8 quadrature points" in run("info c.h5")[1]
    status, output, _ = run(f"{line} --grid {comm.size}x1x1 --json")
    facts = json.loads(output)
    assert (status, facts["checkpoint"]["resumed"]) == (0, ["counts", "slice", "quadrature points"])
    groups = facts["contour"]["groups"]
    assert {point for group in groups for point in group["points"]} == set(range(3, 8))
    assert sum(group["solves"] for group in groups) == 5 * len(
        {column for group in groups for column in group["columns"]}
    )
    angles = np.pi * np.arange(1, N + 1) / (N + 1)
    angles = angles[abs(2 - 2 * np.cos(angles) - 0.105) <= 0.095]
    modes = np.sqrt(2 / (N + 1)) * np.sin(np.outer(np.arange(1, N + 1), angles))
    for ranks in ("all", "one"):
        np.testing.assert_allclose(stored("o.h5", "eigenvalues"), 2 - 2 * np.cos(angles))
        np.testing.assert_allclose(abs(stored("o.h5", "eigenvectors")), abs(modes), atol=1e-6)
        if ranks == "all":
            solves = calls_of(monkeypatch, SparseShifts, "solve")
            comm.Barrier()
            assert (alone(comm, line), solves) == (0, [])
    with h5py.File("c.h5") as file:
        assert len(file["model/rows"]) == 1  # The eigenpairs have replaced the moments.


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("cluster x.npy", "embedding"),
        ("cluster y.npy z.npy -k 3", "labels"),
        ("embed graph.txt --graph --method modularity", "embedding"),
        ("embed blobs.csv --method cmse --labels kind --pencil laplacian", "embedding"),
        ("graph x.npy", "graph/data"),
        ("eigs path.npz --interval 3.99999 inf --solver contour", "eigenvectors"),
    ],
)
def test_a_run_stopped_after_every_step_is_the_unbroken_one(run, files, monkeypatch, line, entry):
    assert run(f"{line} -o unbroken.h5")[0] == 0
    line, stops = f"{line} --checkpoint c.h5 -o o.h5", 0
    saves = calls_of(monkeypatch, SavedSteps, "save")
    monkeypatch.setattr(batch_checkpoints, "was_heard", lambda: len(saves) > stops)
    while (outcome := run(line))[0] == 75 and stops < 20:
        stops += 1
    assert (outcome[0], stops > 0, "resumed with" in outcome[1]) == (0, True, True), outcome
    np.testing.assert_array_equal(stored("o.h5", entry), stored("unbroken.h5", entry))


def test_a_checkpoint_of_another_run_is_refused(run, files):
    line = "embed blobs.csv --method cmse --labels kind --checkpoint c.h5 -o o.h5"
    assert run(line)[0] == 0
    text, saved = Path("blobs.csv").read_text(), Path("c.h5").read_bytes()
    Path("relabelled.csv").write_text(text.replace(",b\n", ",c\n", 1))
    Path("changed.csv").write_text(text.replace(str(POINTS[7, 1]), str(POINTS[7, 1] + 1e-12)))
    for other, message in {
        f"{line} --seed 1": "other options: --seed was 0 and is now 1",
        line.replace("blobs", "relabelled"): "other data: the hash of --labels",
        line.replace("blobs", "changed"): "other data: the hash of the input",
        "cluster z.npy -k 3 --method opimc --checkpoint c.h5 -o o.h5": "--method was cmse",
        line.replace("cmse", "lfda"): "--method lfda saves no checkpoint",
        line.replace("c.h5", "o.h5"): "is also the output",
    }.items():
        status, _, errors = run(other)
        assert (status, message in errors) == (2, True), errors
    assert Path("c.h5").read_bytes() == saved
    with h5py.File("c.h5", "r+") as file:
        file["model/rows/0.vectors"][0, 0] += 1
    status, _, errors = run(line)
    assert (status, "has changed since it was written); delete it" in errors) == (2, True), errors


def test_a_run_with_nothing_to_save_says_so(run, files, monkeypatch):
    line = "cluster graph.txt --graph --method modularity --checkpoint c.h5 -o o.h5"
    status, _, errors = run(line)
    assert (status, "--checkpoint had no effect" in errors) == (0, True)
    calls_of(monkeypatch, batch_checkpoints, "_hashes", signal_at=1)
    status, _, errors = run(line)
    assert (status, "before any step" in errors, Path("c.h5").exists()) == (75, True, False)


@pytest.mark.mpi
def test_a_fingerprint_notices_order_but_not_shares(comm):
    sparse = sp.csr_array(POINTS * (POINTS > 1))
    for rows in (POINTS, np.asfortranarray(POINTS), sparse, POINTS[:, 0].astype(str)):
        whole = fingerprint_of_rows(MPI.COMM_SELF, rows)
        assert fingerprint_of_rows(comm, lopsided(rows)) == whole
        assert fingerprint_of_rows(MPI.COMM_SELF, rows[np.r_[1, 0, 2:60]]) != whole
