import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

import hpcspec
from hpcspec import ConvergenceError, DataWarning, InputError, ModularityEmbedding
from hpcspec.linalg.petsc import load_petsc
from tests import graphs
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore:only .* are positive")]


def fit(W, count, split=hpcspec.local_rows, **options):
    model = ModularityEmbedding(count, affinity="precomputed", **options)
    return model.fit(split(sp.csr_array(W)))


def assert_matches_dense(W, count, split=hpcspec.local_rows, resolution=1.0, **options):
    model = fit(W, count, split, resolution=resolution, **options)
    M, U = graphs.modularity_matrix(W, resolution), hpcspec.gather_rows(model.embedding_)
    values = np.linalg.eigvalsh(M)[::-1]
    size = abs(values).max()
    np.testing.assert_allclose(model.eigenvalues_, values[:count], rtol=0, atol=1e-9 * size)
    np.testing.assert_allclose(M @ U, U * model.eigenvalues_, rtol=0, atol=1e-8 * size)
    np.testing.assert_allclose(U.T @ U, np.eye(count), atol=1e-10)
    return model


def multipartite(parts, size):
    return sp.kron(graphs.clique(parts), np.ones((size, size)))


GRAPHS = {
    "one edge": (graphs.clique(2), 2),
    "blocks, and beyond them": (graphs.block_model([150] * 4)[0], 20),
    "ring of cliques": (graphs.ring_of_cliques(60, 8), 7),
    "more copies than the block is wide": (sp.block_diag([graphs.clique(6)] * 80), 5),
    "hypercube": (graphs.hypercube(9), 12),
    "star": (graphs.star(500), 3),
    "complete": (graphs.clique(420), 3),
    "hubs": (graphs.heavy_tailed(700, 2.1), 18),
    "far leaders": (sp.block_diag([graphs.random_graph(450), *map(graphs.clique, (90, 40))]), 8),
    "isolated vertices": (sp.block_diag([sp.csr_array((99, 99)), graphs.random_graph(400)]), 4),
    "repeated lowest eigenvalue": (sp.block_diag([multipartite(4, 55)] * 2), 3),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_pairs_match_a_dense_solve(name):
    model = assert_matches_dense(*GRAPHS[name], lopsided)
    assert "fallback" not in model.report_["eigensolver"]


@pytest.mark.parametrize("n", [20, 1000])
def test_a_cycle_has_each_cosine_twice(n):
    model = fit(graphs.cycle(n), 5)
    expected = 2 * np.cos(2 * np.pi * np.array([1, 1, 2, 2, 3]) / n)
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=0, atol=1e-12)
    assert model.report_["eigensolver"]["solver"] == ("dense" if n == 20 else "slepc")


@pytest.mark.parametrize("name", ["ring of cliques", "more copies than the block is wide", "hubs"])
def test_vectors_and_signs_are_those_of_one_rank(name):
    alone = fit(*GRAPHS[name], lambda W: W, comm=MPI.COMM_SELF)
    shared = hpcspec.gather_rows(fit(*GRAPHS[name]).embedding_)
    np.testing.assert_allclose(shared, alone.embedding_, atol=1e-6)


@settings(max_examples=6)
@given(st.integers(5, 600), st.integers(1, 5), st.sampled_from([0.2, 1, 8]), st.integers(-100, 100))
def test_any_weights_and_resolution(n, count, resolution, power):
    half = sp.triu(graphs.random_graph(n, seed=n), format="csr")
    half.data = np.random.default_rng(n).lognormal(size=half.nnz) * 10.0**power
    assert_matches_dense(half + half.T, count, resolution=resolution)


def test_too_few_iterations_raise_or_fall_back():
    with pytest.raises(ConvergenceError, match=r"converged 0 of 2 .* max_iter=2"):
        fit(graphs.path(5000), 2, max_iter=2)
    model = assert_matches_dense(graphs.path(450), 2, max_iter=1)
    assert "max_iter=1" in model.report_["eigensolver"]["fallback"]


def test_petsc_options_steer_the_solve(comm):
    options = load_petsc(comm)[0].Options()
    W = GRAPHS["blocks, and beyond them"][0]
    try:
        options["eps_type"] = "gd"
        assert assert_matches_dense(W, 3).report_["eigensolver"]["slepc_type"] == "gd"
        options["eps_type"] = "unheard_of"
        with pytest.raises(InputError, match="refused the -eps_ options"):
            fit(W, 3)
    finally:
        del options["eps_type"]


def test_transform_solves_the_eigenvector_equation():
    W = GRAPHS["blocks, and beyond them"][0]
    model = fit(W, 3, resolution=0.7)
    # Twice a vertex's edges are no fitted row, and the equation is linear in them.
    doubled = model.transform(2 * hpcspec.local_rows(W))
    np.testing.assert_allclose(doubled, 2 * model.embedding_, atol=1e-8)


def test_features_embed_by_their_neighbour_graph():
    X, classes = graphs.blobs([60, 60, 60])
    model = ModularityEmbedding(2, weights="connectivity")
    U = hpcspec.gather_rows(model.fit_transform(hpcspec.local_rows(X[:150])))
    new = hpcspec.gather_rows(model.transform(hpcspec.local_rows(X[150:]), return_outliers=True)[0])
    centres = np.array([U[classes[:150] == c].mean(axis=0) for c in range(3)])
    assert ((new @ centres.T).argmax(axis=1) == classes[150:]).all()


def test_bad_input_and_empty_coordinates_are_named(comm):
    with pytest.raises(InputError, match="no edges"):
        fit(sp.csr_array((5, 5)), 2)
    with pytest.raises(InputError, match="n_components=6 needs at least 6 samples"):
        fit(graphs.path(5), 6)
    with pytest.raises(InputError, match="resolution"):
        fit(graphs.path(5), 1, resolution=0)
    two_cliques = sp.block_diag([graphs.clique(5)] * 2)
    if comm.rank == 0:
        with pytest.warns(DataWarning, match="only 1 of the 2 eigenvalues are positive"):
            model = fit(two_cliques, 2)
    else:
        model = fit(two_cliques, 2)
    assert model.eigenvalues_.tolist() == [pytest.approx(4), 0]
