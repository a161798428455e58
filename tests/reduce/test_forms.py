"""The family's pencils, formed and matrix-free, against their definitions."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from hpcspec import FDA, LADA, LFDA, gather_rows, local_rows
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce import family, forms, local_forms, pair_weights
from hpcspec.reduce.family import Task, build_pencil
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.space import FeatureSpace
from tests.helpers import lopsided
from tests.reduce import oracles

pytestmark = pytest.mark.mpi


def pencil_for(comm, name, X, y, W=None):
    layout = RowLayout.of(comm, X.shape[0])
    space = FeatureSpace(X, layout, None, None, None, 0, Report(comm))
    graph = None
    if W is not None:
        graph = Adjacency.from_rows(W, layout, layout.indices())
        graph = graph.permuted(layout.n - 1 - layout.indices())
    return build_pencil(name, Task(space, y, comm.allreduce(y.max(initial=0), MPI.MAX) + 1, graph))


@settings(max_examples=40)
@given(
    name=st.sampled_from(["pca", "lpp", "fda", "lfda", "self"]),
    sizes=st.lists(st.integers(1, 25), min_size=2, max_size=4),
    by_class=st.booleans(),
    kind=st.sampled_from([np.asarray, sp.csr_array]),
    split=st.sampled_from([local_rows, lopsided]),
    route=st.sampled_from(["whole", "panels", "products"]),
)
def test_pencils_match_their_definitions(comm, name, sizes, by_class, kind, split, route):
    rng = np.random.default_rng(sum(sizes))
    y = np.repeat(np.arange(-1, len(sizes)), [6, *sizes])
    y = y if by_class else rng.permutation(y)
    X = rng.normal(size=(len(y), 7)) + y[:, None] + 100
    X[y < 0, 0] = 0
    W = np.triu(rng.random((len(y), len(y))), 1)
    W, identity = W + W.T, local_rows(np.eye(7))
    with pytest.MonkeyPatch.context() as patch:
        if route == "products":
            patch.setattr(family, "FORMED_ORDER", 0)
        if route == "panels":
            for module in (forms, local_forms):
                patch.setattr(module, "WIDEST_PANEL", 6)
            for module in (local_forms, pair_weights):
                patch.setattr(module, "WIDEST_SPARSE_BLOCK", 6)
            patch.setattr(local_forms, "_STRIP", 4)
            patch.setattr(forms, "_WIDEST_MOVED", 6)
            patch.setattr(forms, "_SAMPLE_PANELS", (3, 3))
        pencil = pencil_for(comm, name, split(kind(X)), split(y), split(sp.csr_array(W)))
    A1, A2 = oracles.pencil_of(name, X, y, None, W)
    found = [gather_rows(A) for A in pencil.times(identity)]
    np.testing.assert_allclose(found, [A1, A2], atol=1e-9)
    np.testing.assert_allclose(gather_rows(pencil.solve(identity)) @ A2, np.eye(7), atol=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_very_sparse_and_wide_rows_keep_their_covariance(comm, kind):
    for shape in [(200, 30), (12, 50)]:
        X = sp.random(*shape, 0.04, rng=0).toarray()
        pencil = pencil_for(comm, "pca", local_rows(kind(X)), local_rows(np.zeros(len(X), int)))
        identity = local_rows(np.eye(pencil.n))
        B, A2 = pencil.feature_map(identity), gather_rows(pencil.times_b(identity))
        np.testing.assert_allclose(B.T @ B, np.eye(pencil.n), atol=1e-10)
        restored = B @ (A2 - pencil.rho * np.eye(pencil.n)) @ B.T
        np.testing.assert_allclose(restored, oracles.covariance(X), atol=1e-12)


@pytest.mark.parametrize("shape", [(0, 70, 3), (1, 64, 1), (21, 600, 19), (43, 5, 32), (9, 21, 8)])
def test_thin_products_match_blas(shape):
    rng, (n, m, width) = np.random.default_rng(0), shape
    X, mean = rng.normal(size=(n, m)).astype(np.float32), rng.normal(size=m)
    rows, B, Y = CentredRows(X, mean), rng.normal(size=(m, width)), rng.normal(size=(n, width))
    np.testing.assert_allclose(rows.times(B), (X - mean) @ B, atol=1e-12)
    np.testing.assert_allclose(rows.transposed_times(Y), (X - mean).T @ Y, atol=1e-12)
    for form in (rows, CentredRows(sp.csr_array(X), mean)):
        np.testing.assert_allclose(form.scatter_times(B), (X - mean).T @ rows.times(B), atol=1e-9)
    scatter = np.tril(rows.scatter(slice(0, m)))
    np.testing.assert_allclose(scatter, np.tril((X - mean).T @ (X - mean)), atol=1e-12)


def test_lfda_with_equal_affinities_is_fda(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = local_rows(rng.normal(size=(50, 5))), local_rows(rng.integers(3, size=50))
    monkeypatch.setattr(
        family, "local_affinities", lambda _, rows, __: np.full((len(rows),) * 2, 1 / len(rows))
    )
    np.testing.assert_allclose(LFDA().fit_transform(X, y), FDA().fit_transform(X, y), atol=1e-10)


def two_modes(n, m):
    """Class 0 lies on both sides of class 1 along the first axis, which FDA cannot see."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, m)), rng.integers(2, size=n)
    X[:, 0] += np.where(y, 0, rng.choice([-8, 8], n))
    return X, y


@pytest.mark.parametrize("m", [4, 64], ids=["float64", "float32"])
def test_cut_classes_ignore_ranks_order_origin_and_unit(m):
    X, y = two_modes(600, m)
    X = np.round(2 * X)
    X[::50] = X[0]
    alone = LFDA(2, group_size=64, comm=MPI.COMM_SELF).fit(X, y)
    assert not alone.report_["groups"]["exact"] and alone.report_["groups"]["largest"] <= 64
    order = np.random.default_rng(1).permutation(600)
    for rows, split, tolerance in [(X, lopsided, 1e-9), (3 * X + 1e4, local_rows, 1e-3)]:
        Y = LFDA(2, group_size=64).fit_transform(split(rows[order]), split(y[order]))
        np.testing.assert_allclose(gather_rows(Y), alone.embedding_[order], atol=tolerance)


def test_cut_classes_keep_the_direction_that_parts_their_modes():
    X, y = two_modes(2600, 5)
    cut, whole = (LFDA(group_size=size).fit(local_rows(X), local_rows(y)) for size in (None, 2600))
    assert whole.report_["groups"]["exact"] and not cut.report_["groups"]["exact"]
    assert la.subspace_angles(cut.components_.T, whole.components_.T)[0] < 0.05
    assert la.subspace_angles(cut.components_.T, np.eye(5, 1))[0] < 0.1


def test_duplicate_rows_leave_lfda_finite_and_independent_of_order():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), np.arange(60) % 3
    X[:30], X[y == 2] = X[0], X[-1]
    first, second = (
        LFDA().fit(local_rows(X[order]), local_rows(y[order])).components_
        for order in (np.arange(60), rng.permutation(60))
    )
    assert np.isfinite(first).all()
    np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pair_weights_match_their_definitions(dtype):
    X = np.random.default_rng(0).normal(size=(37, 20))
    squares, tolerance = np.square(X[:, None] - X).sum(axis=2), 1000 * np.finfo(dtype).eps
    scales = np.sort(squares)[:, 7] ** 0.5
    rows = CentredRows(X, np.zeros(20))
    found = pair_weights.local_affinities(rows, np.arange(37), dtype == np.float32)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, np.exp(-squares / np.outer(scales, scales)) / 37, tolerance)
    S = (1 - np.eye(37)) / (squares + 0.1 * squares.mean())
    S = 37 / 2 * np.square(S / S.sum(axis=1)[:, None])
    np.testing.assert_allclose(pair_weights.adaptive_weights(1e30 * X, dtype), S + S.T, tolerance)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_lada_of_cut_classes_ignores_the_unit_of_float32_rows(monkeypatch, unit):
    monkeypatch.setattr("hpcspec.reduce.space._FLOAT32_WORK", 0)
    X, y = map(local_rows, two_modes(300, 4))
    usual, other = (
        LADA(group_size=64).fit_transform((factor * X).astype(np.float32), y)
        for factor in (1, unit)
    )
    np.testing.assert_allclose(other, usual, atol=1e-3)


@pytest.mark.parametrize(("equal_means", "solver"), [(False, "class means"), (True, "dense")])
def test_fda_of_few_classes_solves_for_their_means(equal_means, solver):
    X, y = np.random.default_rng(0).normal(size=(120, 30)), np.arange(120) % 4
    if equal_means:
        X[y == 3] = X[y == 2]
    model = FDA().fit(lopsided(X), lopsided(y))
    assert model.report_["eigensolver"]["solver"] == solver
    values, vectors = la.eigh(*oracles.pencil_of("fda", X, y, None, None))
    np.testing.assert_allclose(model.eigenvalues_, values[:3], atol=1e-12)
    np.testing.assert_allclose(abs(model.components_[:2]), abs(vectors.T[:2]), atol=1e-9)
