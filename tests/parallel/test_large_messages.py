"""MPI counts are 32-bit. With the limit lowered to 1 KiB, small data stand in for 2 GiB."""

import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from mpi4py import MPI

import hpcspec
from hpcspec import gather_rows, local_rows
from hpcspec.io import blocks
from hpcspec.parallel import exchange
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter
from tests.graphs import blobs
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]

LIMIT = 1024
DENSE = np.random.default_rng(0).random((512, 256))
SPARSE = sp.csr_array(np.where(DENSE < 0.7, DENSE, 0))
SIZES = Counter()


def watched(name):
    def call(self, message, *arguments, **options):
        buffer = arguments[0] if message is MPI.IN_PLACE else message
        if name.islower():
            size = len(pickle.dumps(buffer))
        elif isinstance(buffer, tuple):
            size = buffer[1] * buffer[2].size
        else:
            size = memoryview(buffer).nbytes
        SIZES[name] = max(SIZES[name], size)
        return getattr(MPI.Intracomm, name)(self, message, *arguments, **options)

    return call


_CALLS = ["Isend", "Send", "Bcast", "Allreduce", "Reduce_scatter", "Allgatherv", "Alltoall"]
_CALLS += ["send", "bcast", "allreduce", "allgather", "alltoall", "gather", "scatter"]
Watched = type("Watched", (MPI.Intracomm,), {name: watched(name) for name in _CALLS})


@pytest.fixture
def narrow(monkeypatch):
    """A communicator that fails the test if it carries a message above the lowered limit."""
    monkeypatch.setattr(exchange, "MAX_MESSAGE_BYTES", LIMIT)
    monkeypatch.setattr(exchange, "_WIDE_ROW_BYTES", LIMIT // 2)
    given = Watched(MPI.COMM_WORLD.Dup())
    SIZES.clear()
    yield enter(given)
    given.Free()
    assert SIZES and {name: size for name, size in SIZES.items() if size > LIMIT} == {}


def assert_same(rows, expected):
    assert rows.shape == expected.shape and not (rows != expected).sum()


@pytest.mark.parametrize("whole", [DENSE, DENSE.reshape(-1, 64), SPARSE], ids=range(3))
def test_a_mebibyte_is_redistributed_in_pieces(narrow, whole):
    mine, even = lopsided(whole), RowLayout.even(narrow, whole.shape[0])
    moved = RowLayout.of(narrow, mine.shape[0]).move(mine, even)
    assert_same(moved, local_rows(whole))
    assert_same(gather_rows(moved, narrow), whole)
    route = exchange.Route(narrow, even.indices() % narrow.size)
    dealt = route.send_sparse(moved) if sp.issparse(whole) else route.send(moved)
    assert_same(dealt, whole[narrow.rank :: narrow.size])
    if not sp.issparse(whole):
        picks = np.random.default_rng(narrow.rank).integers(len(whole), size=500)
        assert_same(even.fetch(moved, picks), whole[picks])


def test_sums_broadcasts_and_objects_go_in_pieces(narrow):
    assert_same(exchange.reduced(narrow, DENSE - narrow.rank, MPI.MAX), DENSE)
    for order in "CF":
        exchange.broadcast(narrow, copy := np.array(DENSE + narrow.rank, order=order))
        assert_same(copy, DENSE)
    names = np.array([f"row {i}" for i in range(3000)], object)
    assert_same(gather_rows(lopsided(names), narrow), names)


def test_a_fit_and_its_file_go_in_pieces(narrow, mpi_tmp_path):
    X, classes = blobs([300, 300, 300], 5)
    model = hpcspec.ModularityClustering(n_neighbors=30, comm=narrow).fit(lopsided(X))
    hpcspec.save(model, mpi_tmp_path / "model.h5")
    labels = hpcspec.load(mpi_tmp_path / "model.h5", narrow).predict(local_rows(X))
    assert hpcspec.metrics.accuracy(local_rows(classes), labels, narrow) == 1


WRITERS = {
    "x.npy": lambda path: np.save(path, DENSE),
    "x.npz": lambda path: sp.save_npz(path, SPARSE.tocsc()),
    "x.mtx": lambda path: scipy.io.mmwrite(path, SPARSE),
    "x.csv": lambda path: path.write_text("0.5,1,2,3,4,5,6,7\n" * 150_000),
}


def peak_of_reading(path, comm):
    tracemalloc.start()
    rows = hpcspec.read(path, comm=comm)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return rows, peak


@pytest.mark.parametrize("name", WRITERS)
def test_no_rank_holds_the_whole_file(narrow, mpi_tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 16)
    path = mpi_tmp_path / name
    if narrow.rank == 0:
        WRITERS[name](path)
    narrow.Barrier()
    whole = hpcspec.read(path, comm=MPI.COMM_SELF)
    alone = peak_of_reading(path, MPI.COMM_SELF)[1]
    rows, peak = peak_of_reading(path, narrow)
    assert_same(rows, local_rows(whole))
    assert SIZES.pop("bcast") < 1 << 17  # The first lines of a table, which tell its form.
    assert peak < 2.2 * alone / narrow.size  # Entries on their way to a rank are held twice.


@pytest.mark.mpi
def test_a_transfer_holds_no_more_than_its_room_of_what_it_sends(comm):
    size, rounds = 1 << 18, 8
    ranks = rounds * list(range(comm.size))
    received = np.zeros((len(ranks), size), np.uint8)
    sends = ((rank, np.full(size, comm.rank + 1, np.uint8)) for rank in ranks)
    tracemalloc.start()
    exchange.transfer(comm, sends, zip(ranks, received, strict=True), room=2 * size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (received == np.array(ranks)[:, None] + 1).all()
    assert peak < 4 * size
