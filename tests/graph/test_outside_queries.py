import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hpcspec import gather_rows, local_rows
from hpcspec.core.inputs import check_rows
from hpcspec.graph.neighbors import NeighbourIndex, find_neighbours
from hpcspec.graph.signatures import RowFinder, row_signatures
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def index_of(comm, X, k, search="exact", split=local_rows):
    rows, layout = check_rows(comm, split(X, comm))
    options = {"metric": "euclidean", "seed": 0}
    facts = find_neighbours(rows, layout, k, search=search, recall=None, **options).facts
    return NeighbourIndex(rows, layout, facts=facts, **options), facts


def found(index, queries, split=local_rows):
    return tuple(map(gather_rows, index.search(split(queries))))


@given(
    n=st.sampled_from([2, 5, 60, 900]),
    width=st.sampled_from([1, 2, 7, 40]),
    k=st.integers(1, 12),
    split=st.sampled_from([local_rows, lopsided]),
    seed=st.integers(0, 99),
)
def test_an_exact_search_breaks_ties_by_row(comm, n, width, k, split, seed):
    rng, k, is_sparse = np.random.default_rng(seed), min(k, n - 1), width == 40
    points = rng.integers(4, size=(n + 50, width)) * 1.0
    points *= rng.random(points.shape) < (0.08 if is_sparse else 1)
    points[:n, 0] += np.arange(n) == 0  # No two ranks hold the same rows.
    points[: n // 2, 0] += 4
    points[:5, 0] += 8 * np.arange(5)
    X, queries = points[:n], points[n:]
    index, _ = index_of(comm, sp.csr_array(X) if is_sparse else X, k, split=split)
    rows, squares = found(index, queries, split)
    distances = cdist(queries, X, "sqeuclidean")
    assert np.array_equal(rows, np.argsort(distances, axis=1, kind="stable")[:, :k])
    assert np.array_equal(squares, np.take_along_axis(distances, rows, axis=1))


def test_a_large_batch_in_the_plane_keeps_its_order(comm):
    X, queries = np.split(np.random.default_rng(0).normal(size=(9300, 2)), [300])
    rows, _ = found(index_of(comm, X, 3)[0], queries)
    assert np.array_equal(rows, np.argsort(cdist(queries, X), axis=1)[:, :3])


def test_hashed_columns_that_no_row_uses_still_add_to_the_distance(comm):
    columns = np.array([5, 2**33, 2**34, 7])
    X = sp.csr_array((np.arange(1.0, 7), columns[[0, 1, 2, 0, 1, 2]], np.arange(7)), (6, 2**35))
    queries = sp.csr_array(([5.0, 3, 2], columns[[3, 1, 3]], [0, 2, 3]), (2, 2**35))
    rows, squares = found(index_of(comm, X, 2)[0], queries)
    assert (rows.tolist(), squares.tolist()) == ([[1, 4], [0, 1]], [[26, 29], [5, 8]])


@pytest.mark.parametrize("kind", ["cells", "projected", "sparse"])
def test_an_approximate_search_finds_most_whatever_the_batch(comm, kind):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(3200, 6)) @ rng.normal(size=(6, 16 if kind == "cells" else 200))
    points = (points + 0.3 * rng.normal(size=points.shape)).astype(np.float32)
    if kind == "sparse":
        points = np.maximum(points - np.quantile(points, 0.93, axis=1)[:, None], 0)
    X, queries = points[:3000], points[3000:]
    queries[7] *= 1e12
    index, facts = index_of(comm, sp.csr_array(X) if kind == "sparse" else X, 10, "approximate")
    assert (facts.get("dimensions", 200) < X.shape[1]) == (kind == "projected")
    rows, squares = found(index, queries)
    tenth = np.sort(cdist(queries, X, "sqeuclidean"), axis=1)[:, 9:10]
    assert (squares <= tenth * (1 + 1e-4)).mean() > 0.92
    for part in [slice(i, i + 1) for i in range(8)] + [slice(8, 31), slice(31, None)]:
        again = found(index, queries[part], lopsided)
        assert np.array_equal(again[0], rows[part])
        assert np.array_equal(again[1], squares[part])


def test_signatures_tell_rows_apart_but_not_their_forms(comm):
    pairs = np.column_stack(np.triu_indices(300, 1))
    starts = 2 * np.arange(len(pairs) + 1)
    W = sp.csr_array((np.ones(pairs.size), pairs.reshape(-1), starts))
    signatures = row_signatures(W)
    assert len(set(signatures.tolist())) == len(pairs)
    assert np.array_equal(row_signatures(-(0 - W[:99].toarray().astype("f4"))), signatures[:99])
    assert row_signatures(np.array([[0, 1.5, -2]])).tolist() == [
        2605266178268875974
    ]  # As in files.
    finder = RowFinder(comm, lopsided(signatures[[4, 2, 4, 9]]))
    assert gather_rows(finder.find(local_rows(signatures[[9, 4, 0, 2]]))).tolist() == [3, 0, -1, 1]
