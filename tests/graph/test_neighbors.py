import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.spatial.distance import cdist

from hpcspec import gather_rows, local_rows
from hpcspec.core.inputs import check_rows
from hpcspec.graph.neighbors import find_neighbours, nearest_rows
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter
from tests.graphs import true_neighbours
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def search(X, k, comm=None, split=local_rows, **options):
    """All rows' neighbours and squared distances, in input order, and the search's facts."""
    comm = enter(comm)
    options = {"metric": "euclidean", "search": "exact", "recall": 0.95, "seed": 0, **options}
    found = find_neighbours(*check_rows(comm, split(X, comm)), k, **options)
    ids = gather_rows(found.ids, comm)
    order = np.argsort(ids)
    squares = np.ldexp(gather_rows(found.squares, comm)[order], 2 * found.exponent)
    return ids[gather_rows(found.positions, comm)][order], squares, found.facts


def recall_of(squares, X):
    """Each rank checks a share of the rows against all distances."""
    world, k = enter(None), squares.shape[1]
    mine = slice(world.rank, None, world.size)
    limits = np.partition(cdist(X[mine], X, "sqeuclidean"), k)[:, [k]]  # The row itself is first.
    return world.allreduce((squares[mine] <= limits * (1 + 1e-5)).sum()) / squares.size


@given(
    st.integers(2, 900),
    st.sampled_from([1, 2, 3, 5, 40]),
    st.integers(1, 15),
    st.sampled_from([2, 5, 1000]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([local_rows, lopsided]),
)
def test_exact_search_breaks_ties_by_row(n, dimensions, k, levels, dtype, split):
    X = np.random.default_rng(n).integers(min(levels, 300), size=(n, dimensions)).astype(dtype)
    k = min(k, n - 1)
    nearest, squares, _ = search(X, k, split=split)
    expected = true_neighbours(X, k)
    np.testing.assert_array_equal(nearest, expected[0])
    np.testing.assert_array_equal(squares, expected[1])


@given(st.integers(0, 1000), st.integers(5, 70), st.sampled_from([1e-3, 1e-6, 1e-12, 1e-24]))
def test_rounding_hides_no_neighbour_among_mixed_scales(seed, dimensions, least):
    rng = np.random.default_rng(seed)
    shape = (300, 1) if seed % 2 else (1, dimensions)  # Rows or columns of very unlike sizes.
    X = rng.standard_normal((300, dimensions)) * least ** rng.random(shape)
    X[::3, 0] += seed % 3
    squares = search(X, 7)[1]
    np.testing.assert_allclose(squares, true_neighbours(X, 7)[1], rtol=1e-12)


@pytest.mark.parametrize("form", ["tree", "cells", "approximate", "sparse"])
def test_copies_across_ranks_list_each_other_but_never_themselves(form):
    rng = np.random.default_rng(0)
    X = rng.random((200, 2 if form == "tree" else 200))
    if form == "sparse":
        X *= rng.random(X.shape) < 0.05
    copies = np.arange(10, 190, 6)
    X[copies] = X[10]
    method = "approximate" if form == "approximate" else "exact"
    nearest, squares, _ = search(sp.csr_array(X) if form == "sparse" else X, 10, search=method)
    for row in copies:
        assert nearest[row].tolist() == [other for other in copies if other != row][:10]
    assert not squares[copies].any()


@pytest.mark.parametrize("dimensions", [2, 20])
def test_a_row_repeated_many_times_costs_no_more_than_distinct_rows(dimensions):
    X = np.zeros((200_003, dimensions), np.float32)
    X[::2] = 1
    nearest, _, _ = search(X, 3, search="auto")
    assert nearest[-2:].tolist() == [[1, 3, 5], [0, 2, 4]]


@pytest.mark.parametrize("method", ["exact", "approximate"])
@pytest.mark.parametrize("dimensions", [8, 150])
@pytest.mark.parametrize("dtype, gap", [(np.float32, 1e4), (np.float64, 1e9)])
def test_tight_blobs_far_apart(method, dimensions, dtype, gap):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 8)) @ rng.standard_normal((8, dimensions))
    X[::2] += gap
    X = X.astype(dtype)
    assert recall_of(search(X, 10, search=method)[1], X) >= (1 if method == "exact" else 0.95)


def curved(n, dimensions, noise):
    rng = np.random.default_rng(0)
    X = np.sin(rng.standard_normal((n, 7)) @ rng.standard_normal((7, dimensions)) / 2)
    return (X + noise * rng.standard_normal(X.shape)).astype(np.float32)


def documents(n, words=600):
    rng = np.random.default_rng(0)
    topics = rng.integers(words, size=(n // 30, 40))
    common = np.minimum(rng.zipf(1.3, (n, 20)), words) - 1
    special = topics[rng.integers(len(topics), size=(n, 1)), rng.integers(40, size=(n, 20))]
    weights = np.hstack([rng.random((n, 20)) / 4, rng.random((n, 20))]).ravel()
    ends = (np.repeat(np.arange(n), 40), np.hstack([common, special]).ravel())
    return sp.csr_array((weights, ends), shape=(n, words))


APPROXIMATE = {
    "projected": lambda: curved(3000, 256, 0.05),
    "unprojected": lambda: curved(3000, 24, 0.05),
    "noise that no projection keeps": lambda: curved(2000, 140, 5),
    "sparse": lambda: documents(2000),
}


@pytest.mark.parametrize("target", [0.8, 0.95])
@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximate_search_reaches_and_reports_its_recall(name, target, monkeypatch):
    monkeypatch.setattr("hpcspec.graph.neighbors.cells._FETCH_BYTES", 40_000)
    monkeypatch.setattr("hpcspec.graph.neighbors.cells._VISITS_PER_BATCH", 3000)
    X = APPROXIMATE[name]()
    nearest, squares, facts = search(X, 10, search="approximate", recall=target)
    reached = recall_of(squares, X.toarray() if sp.issparse(X) else X)
    assert reached >= target
    assert facts["recall"] == pytest.approx(reached, abs=0.025)
    assert facts.get("index_share", 0) < 1
    assert (facts.get("dimensions", np.inf) < X.shape[1]) == (name == "projected")
    serial = search(X, 10, MPI.COMM_SELF, search="approximate", recall=target)[0]
    assert (nearest == serial).mean() > 0.999


@given(st.integers(2, 300), st.sampled_from([0.002, 0.02, 0.08]), st.booleans())
def test_sparse_rows_give_the_dense_answer(n, density, signed):
    rng = np.random.default_rng(n)
    X = rng.integers(-3 * signed, 4, (n, 150)) * (rng.random((n, 150)) < density)
    k = min(7, n - 1)
    nearest, squares, _ = search(sp.csr_array(X), k, split=lopsided)
    np.testing.assert_array_equal(nearest, true_neighbours(X, k)[0])
    np.testing.assert_array_equal(squares, true_neighbours(X, k)[1])


def test_billions_of_hashed_columns():
    X = documents(120)
    wide = sp.csr_array((X.data, X.indices * np.int64(2**22), X.indptr), shape=(120, 2**34))
    np.testing.assert_array_equal(search(wide, 5)[0], true_neighbours(X.toarray(), 5)[0])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_cosine_with_zero_rows(form):
    X = documents(300).toarray()
    X[[5, 200]] = 0
    nearest, squares, _ = search(form(X), 5, metric="cosine")
    rest = np.delete(np.arange(300), [5, 200])
    expected = true_neighbours(X[rest], 5, "cosine")
    np.testing.assert_array_equal(nearest[rest], rest[expected[0]])
    np.testing.assert_allclose(squares[rest], 2 * expected[1])
    assert nearest[5, 0] == 200


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_float32_rows_whose_squares_are_out_of_range(factor):
    X = (np.random.default_rng(0).random((300, 9)) * factor).astype(np.float32)
    np.testing.assert_allclose(search(X, 4)[1], true_neighbours(X, 4)[1], rtol=1e-5)


@pytest.mark.parametrize("n", [3, 500, 11_000])
def test_nearest_rows(comm, n):
    rng = np.random.default_rng(0)
    references, queries = rng.random((n, 3)), rng.random((70, 3))
    mine = lopsided(references)
    distances, rows = nearest_rows(local_rows(queries), mine, RowLayout.of(comm, len(mine)))
    np.testing.assert_array_equal(gather_rows(rows), cdist(queries, references).argmin(axis=1))
    np.testing.assert_allclose(gather_rows(distances), cdist(queries, references).min(axis=1))


@pytest.mark.parametrize("method", ["exact", "approximate"])
@pytest.mark.parametrize("dimensions", [9, 130])
def test_one_huge_fill_value_leaves_the_other_rows_their_neighbours(method, dimensions):
    X = curved(1000, dimensions, 0.05)
    X[7, 2] = 9.97e36
    assert recall_of(search(X, 5, search=method)[1], X) >= (1 if method == "exact" else 0.95)
