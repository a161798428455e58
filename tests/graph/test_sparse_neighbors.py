"""The bounded search of sparse rows, which a small budget brings about on small inputs."""

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from scipy.spatial.distance import cdist

import hpcspec
from hpcspec import gather_rows, local_rows
from hpcspec.graph.neighbors import postings
from tests.graph.test_neighbors import documents, recall_of, search
from tests.graph.test_outside_queries import found, index_of
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi
BUDGET = 60
DEFAULT = {"search": "approximate", "recall": None}


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    limits = {"_BUDGET": BUDGET, "_BUDGET_PER_ENTRY": 0, "_AFFORDABLE_ENTRIES": 0}
    for name, value in {**limits, "_AFFORDABLE_BUDGETS": 1}.items():
        monkeypatch.setattr(f"hpcspec.graph.neighbors.sparse.{name}", value)
    monkeypatch.setattr("hpcspec.graph.neighbors.topics._DIRECTIONS", 15)


def answers(n):
    """Twelve one-hot answers, of which most are their class's usual ones. No column is rare."""
    rng = np.random.default_rng(0)
    classes, usual = np.arange(n) % 4, rng.integers(12, size=(4, 12))
    given = np.where(rng.random((n, 12)) < 0.6, usual[classes], rng.integers(12, size=(n, 12)))
    parts = (np.ones(12 * n, np.float32), (given + 12 * np.arange(12)).ravel())
    return sp.csr_array((*parts, 12 * np.arange(n + 1)), shape=(n, 144)), classes


def test_it_keeps_its_budget_and_reports_its_recall(monkeypatch):
    X, spent, shortlist = documents(900), [], postings.Postings.shortlist

    def counting(index, queries, chosen, keys, length):
        if len(keys) > 256:  # Not the sample that tunes it.
            read = sp.csr_array((chosen, queries.indices, queries.indptr), queries.shape)
            spent.append((read @ index.usage).max())
        return shortlist(index, queries, chosen, keys, length)

    monkeypatch.setattr(postings.Postings, "shortlist", counting)
    nearest, squares, facts = search(X, 10, split=lopsided, **DEFAULT)
    assert 0 < max(spent) <= BUDGET
    distances = cdist(*[X.toarray()] * 2, "sqeuclidean")
    np.testing.assert_allclose(squares, np.take_along_axis(distances, nearest, axis=1))
    assert all(len({row, *others}) == 11 for row, others in enumerate(nearest))
    assert 0.9 < facts["recall"] == pytest.approx(recall_of(squares, X.toarray()), abs=0.025)
    serial = search(X, 10, MPI.COMM_SELF, **DEFAULT)
    assert np.array_equal(nearest, serial[0])
    assert facts == serial[2]


def test_a_given_recall_is_reached_past_the_budget():
    X = answers(800)[0]
    _, squares, facts = search(X, 10, search="approximate", recall=0.99)
    assert "index_budget" not in facts
    assert recall_of(squares, X.toarray()) >= 0.99


def test_rows_of_rare_columns_alone_get_their_true_neighbours(monkeypatch):
    monkeypatch.setattr("hpcspec.graph.neighbors.topics._MOST_COLUMNS", 144)
    pairs = sp.csr_array(np.kron(np.eye(10), [[1, 1], [1, 2]]))
    X = sp.block_diag([answers(1500)[0], pairs], "csr")
    nearest, _, facts = search(X, 3, **DEFAULT)
    assert facts["index_neighbors"] == 0
    assert np.array_equal(nearest[1500:, 0], np.arange(1500, 1520) ^ 1)


@pytest.mark.parametrize("n", [3, 40])
def test_few_rows_with_copies_and_zeros(monkeypatch, n):
    monkeypatch.setattr("hpcspec.graph.neighbors.sparse._BUDGET", 1)
    X = sp.vstack([documents(60)[np.arange(n - 1) // 2], sp.csr_array((1, 600))], "csr")
    nearest, squares, facts = search(X, 2, split=lopsided, **DEFAULT)
    assert "index_budget" in facts
    assert (nearest[:2, 0].tolist(), squares[:2, 0].tolist()) == ([1, 0], [0, 0])
    assert recall_of(squares, X.toarray()) == 1


def test_outside_queries_find_most_whatever_the_batch(comm):
    rows = documents(1000)
    X, queries = rows[:900], rows[900:]
    index, facts = index_of(comm, X, 10, "approximate")
    assert facts["index_neighbors"] > 0
    nearest, squares = found(index, queries)
    tenth = np.sort(cdist(queries.toarray(), X.toarray(), "sqeuclidean"), axis=1)[:, 9:10]
    assert (squares <= tenth * (1 + 1e-9)).mean() > 0.85
    for part in (slice(0, 1), slice(1, None)):
        assert np.array_equal(found(index, queries[part], lopsided)[0], nearest[part])


@pytest.mark.filterwarnings("ignore:the neighbour search stopped")
def test_a_saved_model_labels_new_rows(mpi_tmp_path):
    X, classes = answers(1400)
    model = hpcspec.SpectralClustering(4, neighbor_search="approximate", random_state=0)
    model.fit(local_rows(X[:1200]))
    assert "index_budget" in model.report_["neighbors"]
    hpcspec.save(model, mpi_tmp_path / "model.h5")
    new = hpcspec.load(mpi_tmp_path / "model.h5").predict(local_rows(X[1200:]))
    assert np.array_equal(new, model.predict(local_rows(X[1200:])))
    labels = np.r_[gather_rows(model.labels_), gather_rows(new)]
    majority = [np.bincount(labels[classes == c]).argmax() for c in range(4)]
    assert len(set(majority)) == 4
    assert (labels == np.take(majority, classes))[1200:].mean() > 0.97
