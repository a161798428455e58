import json
import os

import h5py
import numpy as np
import pytest

from hpcspec.linalg.petsc import load_petsc
from tests.cli.inputs import CLASSES, HUGE, POINTS, rows_of, write_inputs
from tests.helpers import launch


@pytest.mark.mpi
def test_cluster_a_table(run, comm):
    status, output, _ = run("cluster blobs.csv -k 3 --truth kind --seed 5 --json -o old.h5")
    facts = json.loads(output)
    assert (status, facts["ranks"], facts["seed"], facts["input"]["features"]) == (
        0,
        comm.size,
        5,
        4,
    )
    of_the_graph = {"modularity": pytest.approx(2 / 3, abs=0.01), "normalised_cut": 0}
    assert facts["scores"] == {"accuracy": 1, "nmi": 1, "ari": 1, "labelled": 60, **of_the_graph}
    assert {"read", "write"} < set(facts["seconds"])
    with h5py.File("old.h5") as file:
        assert np.ptp(file["labels"][:].reshape(3, 20), axis=1).tolist() == [0, 0, 0]
        assert file["ids"].asstr()[59] == "s59"
        assert json.loads(file["model/options"][()])["n_clusters"] == 3
        assert json.loads(file["evidence"][()])["scores"] == facts["scores"]


@pytest.mark.mpi
def test_cluster_a_graph_with_huge_ids(run):
    status, output, errors = run("cluster graph.txt --graph -k 2 --truth sides.txt -o out.csv")
    assert (status, errors, output.count("hpcspec cluster")) == (0, "", 1)
    assert "12 vertices, 31 edges (1 reciprocal and 0 repeated" in output
    assert "accuracy 1.0000" in output
    assert [int(row["id"]) for row in rows_of("out.csv")] == list(range(HUGE, HUGE + 12))


@pytest.mark.mpi
def test_three_samples_on_any_rank_count(run):
    status, output, _ = run("cluster three.npy -k 2 --neighbors 1 --quiet -o out.csv")
    labels = [row["label"] for row in rows_of("out.csv")]
    assert (status, output) == (0, "")
    assert labels[0] == labels[1] != labels[2]


@pytest.mark.mpi
def test_embed_a_graph(run):
    assert run("embed graph.txt --graph --dim 3 --compress -o out.h5")[0] == 0
    with h5py.File("out.h5") as file:
        sides = np.sign(file["embedding"][:, 0])
        assert (file["embedding"].shape, file["eigenvalues"].shape) == ((12, 3), (3,))
        assert "labels" not in file
    assert (sides == np.repeat([sides[0], -sides[0]], 6)).all()


@pytest.mark.mpi
def test_cmse_labels_the_rest_and_shows_each_groups_solves(run, comm):
    status, output, _ = run(
        "embed blobs.csv --ignore kind --method cmse --labels some.csv "
        f"--grid {comm.size}x1x1 -o out.csv"
    )
    rows = rows_of("out.csv")
    assert (status, output.count(" solves at points ")) == (0, comm.size)
    assert list(rows[0]) == ["id", "dim_1", "dim_2", "label"]
    assert [row["label"] for row in rows] == ["'=1+1"] * 20 + CLASSES[20:].tolist()


@pytest.mark.mpi
def test_a_cmse_result_holds_the_map(run):
    status, _, errors = run("embed blobs.csv --method cmse --labels kind --n-points 8 -o out.h5")
    assert status == 0
    assert "warning: --n-points had no effect" in errors
    with h5py.File("out.h5") as file:
        mean, components = file["model/arrays/mean_"][:], file["model/arrays/components_"][:]
        np.testing.assert_allclose((POINTS - mean) @ components.T, file["embedding"], atol=1e-9)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster nan.npy -k 3 -o old.h5", "NaN at row 60, column 2"),
        ("cluster blobs.csv -k 61 -o old.h5", "-k"),
        ("cluster blobs.csv -k 3 --truth sort -o old.h5", "no column 'sort'"),
        ("cluster blobs.csv -k 3 --truth typo.csv -o old.h5", "no file typo.csv"),
        ("cluster blobs.csv -k 3 --truth blobs.csv -o old.h5", "blobs.csv:NAME"),
        ("cluster nan.npy -k 3 -o absent/out.h5", "no folder absent"),
        ("cluster blobs.csv -k 3 --truth some.csv -o ./some.csv", "also an input"),
        ("cluster blobs.csv -k 3 --fast -o old.h5", "unknown option --fast"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(run, mpi_tmp_path, line, message):
    before = {path.name: path.read_bytes() for path in mpi_tmp_path.glob("[!.]*")}
    status, output, errors = run(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert {path.name: path.read_bytes() for path in mpi_tmp_path.iterdir()} == before


def hpcspec(ranks, line, folder, **options):
    write_inputs(folder)
    return launch(ranks, "-m", "hpcspec", *line.split(), cwd=folder, timeout=90, **options)


def test_an_unwritable_folder_ends_a_job_with_status_2(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o500)
    if os.access(closed, os.W_OK):  # Permissions do not stop root, but a name this long does.
        closed = closed / ("x" * 300)
    job = hpcspec(3, f"cluster nan.npy -k 3 -o {closed}/out.h5", tmp_path)
    assert (job.returncode, job.stderr.count("hpcspec: error: cannot write")) == (2, 1)
    assert "Traceback" not in job.stderr


def test_petsc_options_reach_the_solver(comm, tmp_path):
    line = "embed graph.txt --graph -eps_type krylovschur -eps_typo 3 --json -o out.h5"
    job = hpcspec(2, line, tmp_path)
    facts = json.loads(job.stdout)
    assert facts["eigensolver"]["slepc_type"] == "krylovschur"
    if not hasattr(load_petsc(comm)[0].Options, "used"):
        pytest.skip("this petsc4py cannot tell which options were used")
    assert facts["warnings"] == ["no solver of this run used the PETSc option -eps_typo"]


def test_a_mismatched_launcher_is_stopped_before_writing(tmp_path):
    line = "cluster blobs.csv -k 3 -o out.h5"
    job = hpcspec(None, line, tmp_path, environment={"SLURM_STEP_NUM_TASKS": "4"})
    assert (job.returncode, job.stderr.count("\n")) == (2, 1)
    assert not (tmp_path / "out.h5").exists()


FAILS_ON_ONE_RANK = """
import sys
from mpi4py import MPI
from hpcspec.cli import inputs, main
if MPI.COMM_WORLD.rank == 1:
    inputs.load_views = None
sys.exit(main(sys.argv[1:]))
"""


def test_any_other_failure_ends_the_job_with_a_traceback(tmp_path):
    write_inputs(tmp_path)
    line = ["cluster", "blobs.csv", "-k", "3", "-o", "old.h5"]
    job = launch(2, "-c", FAILS_ON_ONE_RANK, *line, cwd=tmp_path, timeout=30)
    assert (job.returncode, "Traceback" in job.stderr) == (1, True)
    assert (tmp_path / "old.h5").read_text() == "an earlier result"
