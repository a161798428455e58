import gzip
import re
import tracemalloc

import h5py
import numpy as np
import pytest

import hpcspec
from hpcspec import DataWarning, InputError, datasets
from hpcspec.io import blocks
from hpcspec.parallel import memory, planning
from hpcspec.parallel.planning import Size, between, require_for_job
from tests.helpers import launch

MB = 10**6


@pytest.fixture
def leave(monkeypatch):
    monkeypatch.setattr(planning, "_OVERHEAD", np.zeros(2))
    return lambda free: monkeypatch.setattr(memory, "memory_per_rank", lambda _: free)


@pytest.mark.mpi
def test_the_named_ranks_leave_room_for_the_most_and_for_what_is_replicated(comm, leave):
    def judged(replicated, is_read=False, inputs=600 * MB):
        def working(ranks):
            return between(1200 * MB, 2400 * MB) / ranks + replicated

        return require_for_job(comm, working, inputs, is_read, "this", "ask for less")

    leave(100 * MB)  # Of which nine tenths are counted on.
    with pytest.raises(InputError, match=rf"\(60 ranks .* on {60 // comm.size} hosts"):
        judged(40 * MB)
    with pytest.raises(InputError, match="more ranks alone may not serve"):
        judged(95 * MB)
    leave(1500 * MB / comm.size)
    with pytest.raises(InputError):
        judged(0)
    assert judged(0, is_read=True)[1].startswith("memory may run out")  # It is not counted twice.
    leave(2400 * MB / comm.size)
    assert judged(0, is_read=True)[1] is None


def test_a_small_job_asks_nothing(monkeypatch):
    monkeypatch.setattr(planning, "memory", None)
    model = hpcspec.FDA().fit(*datasets.make_blobs(500))
    assert "memory" not in model.report_


@pytest.mark.parametrize(
    "model",
    [
        hpcspec.SpectralClustering(), hpcspec.SpectralClustering(None), hpcspec.LaplacianEigenmap(),
        hpcspec.ModularityClustering(), hpcspec.ModularityEmbedding(), hpcspec.PCA(),
        hpcspec.LPP(), hpcspec.FDA(kernel="rbf"), hpcspec.CMSE(), hpcspec.CMSE(pencil="laplacian"),
        hpcspec.MultiViewClustering(), hpcspec.AMGL(3), hpcspec.MultiNMF(3), hpcspec.LRGO(3),
        hpcspec.MultiKernelKMeans(3),
    ],
    ids=repr,
)  # fmt: skip
def test_a_fit_is_refused_before_any_stage_of_work(model, leave, monkeypatch, caplog):
    monkeypatch.setattr(planning, "_WORTH_ASKING", 0)
    X, y = datasets.make_blobs(2000, n_clusters=3)
    leave(1000)
    with caplog.at_level("INFO"), pytest.raises(InputError, match="the work on 2,000 rows"):
        model.fit([X, X] if hasattr(model, "_first_views") else X, y)
    assert {message.partition(":")[0] for message in caplog.messages} <= {"check"}
    needs = [model._working_bytes([Size(10**8, 50, 4)], ranks) for ranks in (16, 256, 4096)]
    assert (np.diff(needs, axis=0) < 0).all() and (np.diff(needs, axis=1) >= 0).all()


def test_the_estimates_lie_about_the_peak_and_a_doubt_is_a_warning(leave):
    W, _ = datasets.make_block_model(50_000, n_clusters=4)
    model = hpcspec.SpectralClustering(4, affinity="precomputed").fit(W)
    usual, most = model._working_bytes([Size(*W.shape, 4, W.nnz)], 1)
    leave((usual + most) / 2)
    tracemalloc.start()
    with pytest.warns(DataWarning, match=r"memory may run out.*2 ranks"):
        model.fit(W)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 * usual < peak < most


@pytest.mark.parametrize(
    "model", [hpcspec.AMGL(4, n_landmarks=10_000), hpcspec.PCA(16), hpcspec.LPP(4)], ids=repr
)
def test_the_estimates_lie_about_the_peaks_of_other_families(model):
    views, _ = datasets.make_views(50_000, n_clusters=4, n_features=(8, 16))
    X = views if hasattr(model, "_first_views") else views[1]
    sizes = [Size(*part.shape, part.itemsize) for part in (views if X is views else [X])]
    usual, most = model.fit(X)._working_bytes(sizes, 1)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 * usual < peak < most


def test_a_command_is_refused_by_the_header_of_its_input(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("X", (10**11, 50), np.float32, chunks=(1000, 50))
    job = launch(2, "-m", "hpcspec", "cluster", f"{tmp_path}/huge.h5", "-o", f"{tmp_path}/out.h5")
    assert job.returncode == 2
    assert len(re.findall("the work on 100,000,000,000 rows .* ranks", job.stderr)) == 1


@pytest.mark.parametrize("name", ["edges.txt", "edges.txt.gz"])
@pytest.mark.parametrize("graph", [False, True])
def test_text_is_judged_by_samples_of_its_lines(name, graph, tmp_path, leave, monkeypatch):
    monkeypatch.setattr(blocks, "_WORTH_PROBING_BYTES", 0)
    monkeypatch.setattr(blocks, "_LOOKAHEAD_BYTES", 4096)
    text = "".join(f"{i * i // 7} {i * 7 % 1000}\n" for i in range(20_000)).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    leave(1000)
    with pytest.raises(InputError, match="reading about") as refusal:
        hpcspec.read(tmp_path / name, graph=graph)
    lines = int(re.search(r"about ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert lines == pytest.approx(20_000, rel=0.4 if name.endswith("gz") else 0.1)


def test_making_a_graph_of_given_edges_is_checked(tmp_path, leave):
    np.save(tmp_path / "W.npy", np.ones((100, 100), np.float32))
    leave(100_000)
    with pytest.raises(InputError, match="making a graph of 10,000 edges"):
        hpcspec.read(tmp_path / "W.npy", graph=True)


def test_the_pointers_of_a_matrix_by_columns_do_not_fall_with_ranks(tmp_path, leave):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file.update(data=[1.0], indices=[0], indptr=[0, 1, 1])
        file.attrs["shape"] = (10**6, 2)
    leave(10 * MB)
    with pytest.raises(InputError, match="however many there are"):
        hpcspec.read(tmp_path / "X.h5")
