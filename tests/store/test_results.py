import json
import os
import resource
import subprocess
import time
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from hpcspec import InputError, __version__, local_rows, read
from hpcspec.store import hdf5
from hpcspec.store.atomic import check_writable, in_turn, replacing, temporary_file
from hpcspec.store.result import Model, Result, write_result
from hpcspec.store.steps import write_result_in_steps
from tests.helpers import launch, lopsided


def names_in(folder):
    return sorted(entry.name for entry in folder.iterdir())


@pytest.mark.mpi
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("n", "split"), [(3, local_rows), (60, lopsided)])
def test_a_result_holds_the_rows_in_order(comm, mpi_tmp_path, compress, n, split):
    path, labels = mpi_tmp_path / "out.h5", np.arange(n) % 7
    embedding, ids = np.arange(2.0 * n).reshape(n, 2), [f"é{i}" * (1 + i) for i in range(n)]
    model = Model("CMSE", {"grid": (1, 2, 1)}, {"classes_": np.array(["=1+1", "ü"])})
    evidence = {"gap": np.float64("inf")}
    result = Result(model, evidence, split(labels), split(embedding), split(np.array(ids)))
    write_result(comm, path, result, compress)

    with h5py.File(path) as file:
        assert dict(file.attrs) == {"format": "hpcspec-result", "format_version": 2}
        assert set(file) == {"labels", "embedding", "ids", "evidence", "model"}
        assert file["embedding"].compression == ("gzip" if compress else None)
        assert np.array_equal(file["embedding"], embedding)
        assert file["ids"].asstr()[:].tolist() == ids
        assert file["model/class"].asstr()[()] == "CMSE"
        assert json.loads(file["model/options"][()]) == {"grid": [1, 2, 1]}
        assert file["model/arrays/classes_"].asstr()[:].tolist() == ["=1+1", "ü"]
        stored = json.loads(file["evidence"][()])
    assert (stored["gap"], stored["versions"]["hpcspec"]) == (None, __version__)
    assert names_in(mpi_tmp_path) == ["out.h5"]
    fewer = comm.Split(comm.rank // 2)
    assert np.array_equal(read(f"{path}:/labels", comm=fewer), local_rows(labels, fewer))
    fewer.Free()


@pytest.mark.mpi
def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(comm, mpi_tmp_path):
    path = mpi_tmp_path / "out.csv"
    with replacing(comm, path) as temporary:
        in_turn(comm, path, lambda: temporary.write_text("old"))

    def fill_the_disk():
        temporary.write_text("half")
        if comm.rank == comm.size - 1:
            raise OSError(28, "")

    failure = pytest.raises(InputError, match="cannot write .*out.csv: No space left")
    with failure, replacing(comm, path) as temporary:
        in_turn(comm, path, fill_the_disk)
    assert (names_in(mpi_tmp_path), path.read_text()) == (["out.csv"], "old")


@pytest.mark.mpi
def test_outputs_are_checked_ahead(comm, mpi_tmp_path):
    data, link = mpi_tmp_path / "data.csv", mpi_tmp_path / "link.csv"
    if comm.rank == 0:
        data.touch()
        link.symlink_to(data)
    check_writable(comm, mpi_tmp_path / "out.h5", [data])
    for path, message in [
        (link, "also an input"),
        (mpi_tmp_path / "absent" / "out.h5", "no folder"),
        (mpi_tmp_path, "not a regular file"),
    ]:
        with pytest.raises(InputError, match=message):
            check_writable(comm, path, [data])
    assert names_in(mpi_tmp_path) == ["data.csv", "link.csv"]


DIES_WHILE_WRITING = """
import sys, pathlib, numpy as np
from hpcspec.parallel.runtime import enter
from hpcspec.store import filling, hdf5
comm = enter(None)
def fail(*arguments):
    raise RuntimeError("the disk is on fire")
if comm.rank == 1:
    filling._write_at = fail
hdf5.write_hdf5(comm, pathlib.Path(sys.argv[1]), {"labels": np.ones(5)}, {}, {})
"""


def test_one_rank_failing_inside_the_write_ends_the_job(tmp_path):
    path = tmp_path / "out.h5"
    path.write_text("old")
    job = launch(2, "-c", DIES_WHILE_WRITING, path, timeout=30)
    assert job.returncode == 1
    assert "the disk is on fire" in job.stderr
    assert (names_in(tmp_path), path.read_text()) == (["out.h5"], "old")


def test_what_a_killed_writer_left_is_removed_but_not_a_living_writers_file(comm, tmp_path):
    path = tmp_path / "out.h5"
    with temporary_file(comm, path) as living:
        pass
    living.touch()
    with subprocess.Popen(["true"]) as ended:
        pass
    stem, host, _, token = living.name.rsplit("-", 3)
    dead, recent, old = (
        tmp_path / f"{stem}-{theirs}-{ended.pid}-{token}" for theirs in (host, "0" * 8, "1" * 8)
    )
    for file in (dead, recent, old):
        file.touch()
    os.utime(old, (0, 0))
    check_writable(comm, tmp_path / "other.h5")
    assert len(names_in(tmp_path)) == 4
    check_writable(comm, path)
    assert names_in(tmp_path) == sorted([living.name, recent.name])


AT_A_SIZE_LIMIT = """
import pathlib, resource, sys, numpy as np
from hpcspec import InputError
from hpcspec.parallel.runtime import enter
from hpcspec.store.filling import filling
from hpcspec.store.hdf5 import write_hdf5
from hpcspec.store.result import Result
from hpcspec.store.steps import write_result_in_steps
comm, path = enter(None), pathlib.Path(sys.argv[1])
X = np.random.default_rng(0).random((30_000, 2))
def whole(X, compress):
    write_hdf5(comm, path, {"embedding": X}, {}, {}, compress)
def in_steps(X, compress):
    steps = ({"embedding": part} for part in np.split(X, 3))
    rest = lambda: Result(None, {}, embedding=X[:0])
    write_result_in_steps(comm, path, len(X), steps, rest, compress)
def filled(X, compress):
    with filling(comm, path, {}, {"X": (len(X), X[:0])}, lambda file: None) as put:
        put("X", 0, X)
for limit in (1_000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 100_000))
    for write in (whole, in_steps, filled):
        for compress in (False, True):
            try:
                write(X, compress)
            except InputError as error:
                print(error)
print(path.read_text())
whole(np.zeros_like(X), compress=True)
"""


def test_a_limit_on_the_size_of_files_is_a_plain_error_and_what_fits_is_written(tmp_path):
    path = tmp_path / "out.h5"
    path.write_text("old")
    job = launch(None, "-c", AT_A_SIZE_LIMIT, path, timeout=60)
    assert job.returncode == 0, job.stderr
    assert job.stdout.splitlines() == [f"cannot write {path}: File too large"] * 12 + ["old"]
    assert names_in(tmp_path) == ["out.h5"]
    assert np.array_equal(read(f"{path}:/embedding"), np.zeros((30_000, 2)))


@pytest.mark.mpi
@pytest.mark.parametrize("split", [local_rows, lopsided])
@pytest.mark.parametrize("chunk_bytes", [8, 56, 400])
def test_compressed_chunks_may_span_ranks(comm, mpi_tmp_path, monkeypatch, split, chunk_bytes):
    monkeypatch.setattr("hpcspec.store.compressed._CHUNK_BYTES", chunk_bytes)
    numbers = np.random.default_rng(0).normal(size=(61, 3))
    whole = {"X": numbers, "sign": numbers[:, 0] > 0, "text": numbers[:, 1].astype("U11")}
    rows = {name: split(values) for name, values in whole.items()}
    hdf5.write_hdf5(comm, mpi_tmp_path / "out.h5", rows, {}, {}, compress=True)
    with h5py.File(mpi_tmp_path / "out.h5") as file:
        for name, values in whole.items():
            assert np.array_equal(file[name][()].astype(values.dtype), values)


@contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.mpi
def test_compressed_writes_stop_together_and_soon_at_a_size_limit(comm, mpi_tmp_path):
    path, X = mpi_tmp_path / "out.h5", np.random.default_rng(0).random((60_000, 2))
    steps = iter([{"embedding": local_rows(X)}] * 100)
    with size_limit(500_000), pytest.raises(InputError, match="File too large"):
        hdf5.write_hdf5(comm, path, {"X": local_rows(X)}, {}, {}, compress=True)
    with size_limit(500_000), pytest.raises(InputError, match="File too large"):
        write_result_in_steps(comm, path, 100 * len(X), steps, list, compress=True)
    assert len(list(steps)) > 70
    comm.Barrier()
    assert names_in(mpi_tmp_path) == []


def test_a_killed_writer_leaves_nothing(tmp_path):
    script = """
import os, pathlib, sys
from mpi4py import MPI
from hpcspec.store.atomic import replacing
with replacing(MPI.COMM_WORLD, pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    os.kill(os.getpid(), 9)
"""
    assert launch(None, "-c", script, tmp_path / "$(a) 'b'.csv").returncode == -9
    deadline = time.monotonic() + 30
    while names_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert names_in(tmp_path) == []
