import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from hpcspec import ConvergenceError, InputError, LaplacianEigenmap, gather_rows, local_rows
from hpcspec.linalg.petsc import load_petsc, petsc_matrix
from hpcspec.parallel.rows import RowLayout
from tests import graphs
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]


def embed(W, count, split=local_rows, **options):
    model = LaplacianEigenmap(count, affinity="precomputed", **options).fit(split(W))
    return model, gather_rows(model.embedding_)


def assert_solves_pencil(W, values, U):
    d = W.sum(axis=1)[:, None]
    np.testing.assert_allclose(U.T @ (d * U), np.eye(len(values)), atol=1e-9)
    assert np.abs(d.T @ U).max() < 1e-9 * d.sum() ** 0.5
    residuals = (d * U - W @ U - values * d * U) / np.sqrt(np.maximum(d, 1e-300))
    assert np.linalg.norm(residuals, axis=0).max() < 1e-8


def cycle_values(n):
    return np.sort(1 - np.cos(2 * np.pi * np.arange(n) / n))


CLOSED_FORMS = {
    "small cycle": (lambda: graphs.cycle(20), cycle_values(20)[1:5]),
    "long cycle": (lambda: graphs.cycle(2000), cycle_values(2000)[1:7]),
    "cut through a pair": (lambda: graphs.cycle(1500), cycle_values(1500)[1:4]),
    "path": (lambda: graphs.path(5000), 1 - np.cos(np.pi * np.arange(1, 4) / 4999)),
    "very long path": (
        lambda: graphs.path(40_000),
        2 * np.sin(np.pi / 39_999 / 2 * np.ones(1)) ** 2,
    ),
    "torus": (
        lambda: graphs.product(graphs.cycle(50), graphs.cycle(50)),
        np.sort(np.add.outer(cycle_values(50), cycle_values(50)).ravel() / 2)[1:21],
    ),
    "hypercube": (lambda: graphs.hypercube(10), np.repeat([0.2, 0.4], [10, 2])),
    "star": (lambda: graphs.star(3000), np.ones(3)),
    "clique": (lambda: graphs.clique(450), np.full(3, 450 / 449)),
    "tree with a repeated value at the block's end": (
        lambda: graphs.symmetric(range(1, 931), np.arange(930) // 30, 931),
        np.repeat([1 - (30 / 31) ** 0.5, 1], [29, 11]),
    ),
    "whole spectrum": (lambda: graphs.path(5), 1 - np.cos(np.pi * np.arange(1, 5) / 4)),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms_with_all_multiplicities(name):
    make, expected = CLOSED_FORMS[name]
    W = make()
    model, U = embed(W, len(expected))
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=1e-8)
    assert_solves_pencil(W, model.eigenvalues_, U)


def test_path_vectors_are_cosines_and_the_first_row_settles_their_signs():
    n = 3000
    _, U = embed(graphs.path(n), 3)
    expected = np.cos(np.pi * np.outer(np.arange(n), [1, 2, 3]) / (n - 1)) / np.sqrt(n - 1)
    assert np.linalg.norm(U - expected, axis=0).max() < 1e-8


def hub_graph(n):
    rng = np.random.default_rng(0)
    W = graphs.cycle(n) + graphs.symmetric([0] * (n - 1), range(1, n), n, rng.uniform(5, 15, n - 1))
    return sp.csr_array(W + graphs.symmetric(*rng.integers(n, size=(2, n)), n, rng.random(n)))


def wildly_weighted_grid():
    grid = sp.triu(graphs.product(graphs.path(30), graphs.path(23))).tocoo()
    weights = 10 ** np.random.default_rng(0).uniform(-3, 3, grid.nnz)
    return graphs.symmetric(grid.row, grid.col, 690, weights)


DENSE_CASES = {
    "hub": (lambda: hub_graph(30), 4),
    "large hub": (lambda: hub_graph(700), 4),
    "ring of cliques": (lambda: graphs.ring_of_cliques(8, 6), 7),
    "ring of large cliques": (lambda: graphs.ring_of_cliques(8, 70), 7),
    "blocks": (lambda: graphs.block_model([300, 200, 250])[0], 2),
    "into the bulk": (lambda: graphs.block_model([500, 400])[0], 8),
    "dense and random": (lambda: graphs.block_model([600], degree=900)[0], 12),
    "many pairs": (lambda: graphs.product(graphs.path(37), graphs.path(23)), 40),
    "wild weights": (wildly_weighted_grid, 5),
    "huge weights": (lambda: graphs.product(graphs.path(37), graphs.path(23)) * 1e60, 3),
    "tiny weights": (lambda: graphs.product(graphs.path(37), graphs.path(23)) * 1e-60, 3),
}


@pytest.mark.parametrize("name", DENSE_CASES)
def test_matches_the_dense_solve(name):
    make, count = DENSE_CASES[name]
    W = make()
    model, U = embed(W, count, split=lopsided)
    values, V = graphs.dense_pairs(W, count + 1)
    np.testing.assert_allclose(model.eigenvalues_, values[1:], rtol=1e-8, atol=1e-14)
    root = np.sqrt(W.sum(axis=1))[:, None]
    assert scipy.linalg.subspace_angles(root * U, root * V[:, 1:]).max() < 1e-8
    assert_solves_pencil(W, model.eigenvalues_, U)
    assert model.report_["eigensolver"]["solver"] == ("dense" if len(U) < 400 else "slepc")


@settings(max_examples=8)
@given(st.integers(4, 700), st.integers(0, 3), st.integers(1, 12), st.integers(0, 1000))
def test_random_graphs_match_dense_eigenvalues(n, extra, count, seed):
    rng = np.random.default_rng(seed)
    tree = graphs.symmetric(range(1, n), rng.integers(range(1, n)), n, rng.uniform(0.1, 1, n - 1))
    W = sp.csr_array(tree + graphs.symmetric(*rng.integers(n, size=(2, extra * n)), n))
    count = min(count, n - 1)
    model, U = embed(W, count, random_state=seed)
    np.testing.assert_allclose(model.eigenvalues_, graphs.dense_pairs(W, count + 1)[0][1:], 1e-8)
    assert_solves_pencil(W, model.eigenvalues_, U)


@pytest.mark.parametrize("n", [150, 3000])
def test_signs_and_values_repeat_on_any_rank_count_and_seed(n):
    X = np.random.default_rng(1).random((n, 3)) * [1, 1.4, 3]
    first, again = (LaplacianEigenmap(3).fit_transform(local_rows(X)) for _ in range(2))
    alone = LaplacianEigenmap(3, random_state=5, comm=MPI.COMM_SELF).fit_transform(X)
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(gather_rows(first), alone, atol=1e-8)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("scale", [1, 20])
def test_components_come_first_and_isolated_vertices_sit_at_zero(count, scale):
    parts = [graphs.path(7 * scale), graphs.cycle(11 * scale), graphs.path(19 * scale)]
    W = sp.csr_array(sp.block_diag([sp.csr_array((2, 2)), *parts]))
    model, U = embed(W, count)
    expected = graphs.dense_pairs(W[2:, 2:], count + 1)[0][1:]
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=1e-12)
    assert_solves_pencil(W, model.eigenvalues_, U)
    assert not U[:2].any()
    assert len(model.report_["warnings"]) == 2


def test_a_scattered_mesh_comes_back_in_the_given_order(monkeypatch):
    monkeypatch.setattr("hpcspec.linalg.adjacency._NEAR_POSITIONS", 100)
    W = graphs.product(graphs.path(70), graphs.path(45))
    order = np.random.default_rng(0).permutation(W.shape[0])
    _, U = embed(W, 3)
    _, shuffled = embed(W[order][:, order], 3, split=lopsided)
    np.testing.assert_allclose(np.abs(shuffled), np.abs(U[order]), atol=1e-9)


def test_a_thin_curve_converges_or_says_how_far_it_got():
    t = np.linspace(0, 12, 20_000)
    X = local_rows(np.column_stack([t * np.cos(t), t * np.sin(t)]))
    U = gather_rows(LaplacianEigenmap(1, n_neighbors=5).fit_transform(X))
    assert abs(np.sign(np.diff(U[::100, 0])).mean()) == 1
    with pytest.raises(ConvergenceError, match=r"converged 0 of 1 eigenpairs.*residuals of up to"):
        LaplacianEigenmap(1, n_neighbors=5, max_iter=2).fit(X)


def test_a_small_graph_that_does_not_converge_is_solved_densely():
    model, _ = embed(graphs.cycle(900), 2, max_iter=1)
    np.testing.assert_allclose(model.eigenvalues_, cycle_values(900)[1:3], rtol=1e-8)
    assert "SLEPc converged 0 of 2" in model.report_["eigensolver"]["fallback"]


@pytest.fixture
def petsc_options(comm):
    options = load_petsc(comm)[0].Options()
    yield options
    del options["eps_type"], options["eps_largest_real"]


@pytest.mark.parametrize("method", ["krylovschur", "lobpcg", "gd", "lapack"])
@pytest.mark.parametrize("n", [20, 500])
def test_petsc_options_steer_slepc_and_lose_no_repeated_eigenvalue(petsc_options, method, n):
    petsc_options["eps_type"] = method
    W = graphs.cycle(n)
    model, U = embed(W, 3)
    np.testing.assert_allclose(model.eigenvalues_, cycle_values(n)[1:4], rtol=1e-8)
    assert_solves_pencil(W, model.eigenvalues_, U)
    repeated = any("skipped an eigenvalue" in warning for warning in model.report_["warnings"])
    assert repeated or model.report_["eigensolver"]["slepc_type"] == method


def test_options_that_ask_for_another_end_of_the_spectrum_change_nothing(petsc_options):
    petsc_options["eps_largest_real"] = None
    np.testing.assert_allclose(embed(graphs.cycle(500), 4)[0].eigenvalues_, cycle_values(500)[1:5])


def test_an_unknown_slepc_method_is_bad_input(petsc_options):
    petsc_options["eps_type"] = "nonsense"
    with pytest.raises(InputError, match="nonsense"):
        embed(graphs.cycle(20), 2)


def test_takes_a_petsc_matrix(comm):
    rows = local_rows(graphs.cycle(20))
    matrix = petsc_matrix(rows, RowLayout.of(comm, rows.shape[0]))
    values = LaplacianEigenmap(2, affinity="precomputed").fit(matrix).eigenvalues_
    matrix.destroy()
    np.testing.assert_allclose(values, cycle_values(20)[1:3])


def test_too_many_components_are_refused():
    with pytest.raises(InputError, match="needs at least 6 samples"):
        embed(graphs.path(5), 5)
