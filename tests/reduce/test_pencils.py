import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hpcspec import local_rows
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce import lfda, pencils
from hpcspec.reduce.pencils import FeatureSpace, lpp_matrices
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def laplacian(P):
    return np.diag(P.sum(axis=1)) - P


def lfda_by_definition(X, y):
    n, centred = len(X), X - X.mean(axis=0)
    A1, A2 = np.zeros((X.shape[1],) * 2), centred.T @ centred / n
    for rows in (centred[y == k] for k in np.unique(y) if (y == k).sum() > 1):
        distances = cdist(rows, rows)
        scales = np.sort(distances, axis=1)[:, min(7, len(rows) - 1)]
        P = np.exp(-(distances**2) / np.outer(scales, scales))
        A1 += rows.T @ laplacian(P) @ rows / (n * len(rows))
        A2 -= rows.T @ laplacian(1 - P) @ rows / n**2
    return A1, A2


def space_of(comm, rows):
    layout = RowLayout.of(comm, rows.shape[0])
    return FeatureSpace(rows, layout), layout


@settings(max_examples=12)
@given(
    sizes=st.lists(st.integers(1, 25), min_size=2, max_size=4),
    by_class=st.booleans(),
    kind=st.sampled_from([np.asarray, sp.csr_array]),
    split=st.sampled_from([local_rows, lopsided]),
)
def test_lfda_matches_its_definition(comm, sizes, by_class, kind, split):
    rng = np.random.default_rng(sum(sizes))
    y = np.repeat(np.arange(-1, len(sizes)), [5, *sizes])
    y = y if by_class else rng.permutation(y)
    X = rng.normal(size=(len(y), 4)) + y[:, None] + 100
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lfda, "_TILE_ROWS", 4)
        found = lfda.lfda_matrices(
            comm, space_of(comm, split(kind(X)))[0].rows, split(y), len(sizes)
        )
    np.testing.assert_allclose(found, lfda_by_definition(X[y >= 0], y[y >= 0]), atol=1e-11)


def test_duplicate_rows_leave_lfda_finite_and_independent_of_order(comm):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), np.arange(60) % 2
    X[:30] = X[0]
    results = [
        lfda.lfda_matrices(
            comm, space_of(comm, local_rows(X[order]))[0].rows, local_rows(y[order]), 2
        )
        for order in (np.arange(60), rng.permutation(60))
    ]
    assert np.isfinite(results).all()
    np.testing.assert_allclose(*results, atol=1e-12)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_lpp_matches_its_definition(comm, kind, monkeypatch):
    monkeypatch.setattr(pencils, "_COLUMNS", 3)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 7)) + 50
    W = np.triu(rng.random((40, 40)) * (rng.random((40, 40)) < 0.2), 1)
    W, centred = W + W.T, X - X.mean(axis=0)
    space, layout = space_of(comm, lopsided(kind(X)))
    A1, A2 = lpp_matrices(space.rows, lopsided(sp.csr_array(W)), layout)
    np.testing.assert_allclose(A1, centred.T @ laplacian(W) @ centred / W.sum(), atol=1e-12)
    np.testing.assert_allclose(A2, centred.T * W.sum(axis=1) @ centred / W.sum(), atol=1e-12)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_wide_rows_get_coordinates_that_map_back_to_the_features(comm, kind):
    X = np.random.default_rng(0).normal(size=(12, 50)) + 3
    space, layout = space_of(comm, local_rows(kind(X)))
    basis = space.feature_map(local_rows(np.eye(11)))
    np.testing.assert_allclose(basis.T @ basis, np.eye(11), atol=1e-12)
    np.testing.assert_allclose(local_rows(X - X.mean(axis=0)) @ basis, space.rows.X, atol=1e-12)
