"""Spectral clustering on graphs with hubs, dangling groups and crumbs."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.sparse.csgraph import dijkstra
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import normalized_mutual_info_score as nmi

from hpcspec import InputError, gather_rows, local_rows, read
from hpcspec.graph.nearest import nearest_source
from hpcspec.graph.precomputed import given_graph
from hpcspec.parallel.rows import RowLayout
from tests import graphs
from tests.cluster.fits import alone, cluster
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]


def with_dangling(W, y, piece, count):
    """Copies of `piece`, each hung on one vertex, whose class it takes."""
    n, size = len(y), piece.shape[0]
    hooks = np.random.default_rng(0).choice(n, count, replace=False)
    links = graphs.symmetric(hooks, n + size * np.arange(count), n + size * count)
    return sp.csr_array(sp.block_diag([W, *[piece] * count]) + links), np.r_[
        y, y[hooks].repeat(size)
    ]


def with_weights(W, sigma):
    upper = sp.triu(W, 1).tocsr()
    upper.data = np.random.default_rng(1).lognormal(0, sigma, upper.nnz)
    return sp.csr_array(upper + upper.T)


@pytest.mark.parametrize("size", [100, 900])
@pytest.mark.parametrize(
    "piece", [graphs.path(25), graphs.star(12), graphs.cycle(9)], ids=["path", "star", "cycle"]
)
def test_dangling_groups_follow_the_vertex_that_they_hang_on(piece, size):
    W, y = with_dangling(*graphs.block_model([size] * 3, degree=16, inside=0.75), piece, 4)
    model, labels = cluster(W, 3, split=lopsided)
    assert ari(y, labels) > 0.97
    assert model.report_["regularisation"]["tau"] > 0
    assert ari(alone(W, 3), labels) == 1
    textbook, labels = cluster(W, 3, regularisation=0)
    assert ari(y, labels) < 0.5
    if size > 100:
        assert "regularisation=auto" in textbook.report_["warnings"][0]


def test_tight_groups_take_a_larger_tau():
    W, y = with_dangling(
        *graphs.block_model([800] * 4, degree=16, inside=0.6), graphs.clique(7), 20
    )
    model, labels = cluster(W, 4)
    assert ari(y, labels) > 0.95 and model.report_["regularisation"]["tau"] >= 1
    assert ari(y, cluster(W, 4, regularisation=0.2)[1]) < 0.5


def test_groups_that_defy_any_tau_are_merged_into_the_communities():
    blocks = graphs.block_model([800] * 4, degree=12, inside=0.7)
    W, y = with_dangling(*blocks, graphs.clique(20), 6)
    model, labels = cluster(W, 4, split=lopsided)
    assert ari(y[:3200], labels[:3200]) > 0.95 and ari(alone(W, 4), labels) > 0.999
    assert model.report_["clusters"]["merged_from"] == model.embedding_.shape[1] == 10
    assert ari(y, cluster(W, 4, regularisation=4)[1]) < 0.5


@pytest.mark.parametrize("sigma", [0, 1])
def test_hubs_and_leaves(sigma):
    W, y = graphs.heavy_tailed_blocks(4000, 5, degree=8)
    W = with_weights(W, sigma)
    model, labels = cluster(W, 5)
    linked = W.sum(axis=1) > 0
    assert nmi(y[linked], labels[linked]) > 0.6
    assert ari(alone(W, 5), labels) > 0.995
    assert model.report_["regularisation"]["tried"][0]["tau"] > 0
    for unit in (1e-200, 1e200):
        with np.errstate(over="raise"):
            assert ari(cluster(W * unit, 5)[1], labels) > 0.995


def test_a_sound_textbook_solve_is_kept():
    W, y = graphs.heavy_tailed_blocks(900, 3, degree=30)
    model, _ = cluster(W, 3)
    assert [step["tau"] for step in model.report_["regularisation"]["tried"]] == [0]
    np.testing.assert_allclose(model.eigenvalues_, graphs.dense_pairs(W, 3)[0], atol=1e-10)


def test_neighbour_graphs_keep_their_tiny_clusters():
    X, y = graphs.blobs([3000, 3000, 25], distance=8)
    model, labels = cluster(X, 3)
    assert model.report_["regularisation"]["tau"] == 0 and ari(y, labels) > 0.99


@pytest.mark.parametrize("n, solver", [(150, "dense"), (1500, "slepc")])
@pytest.mark.parametrize("share, sigma", [(0.3, 0), (2, 1)])
def test_regularised_pairs_match_a_dense_solve(n, solver, share, sigma):
    W = with_weights(graphs.heavy_tailed_blocks(n, 4, degree=30)[0], sigma)
    model, _ = cluster(W, 4, regularisation=share, unit_rows=False, split=lopsided)
    degrees = W.sum(axis=1)
    typical = (W * W).sum(axis=1) / degrees
    M = np.diag(degrees + share * degrees.mean() * typical / typical.mean())
    values, vectors = scipy.linalg.eigh(M - W.toarray(), M, subset_by_index=(0, 3))
    assert model.report_["eigensolver"]["solver"] == solver
    np.testing.assert_allclose(model.eigenvalues_, values, atol=1e-10)
    assert scipy.linalg.subspace_angles(gather_rows(model.embedding_), vectors).max() < 1e-6


@pytest.mark.parametrize("crumb", [sp.csr_array((1, 1)), graphs.clique(2), graphs.clique(6)])
def test_crumbs_that_happen_to_make_k_components_are_not_the_clusters(crumb):
    W, y = graphs.heavy_tailed_blocks(1200, 4, degree=30)
    W = sp.csr_array(sp.block_diag([W, *[crumb] * 3]))
    assert ari(y, cluster(W, 4)[1][:1200]) > 0.9
    assert len(set(cluster(W, 4, regularisation=0)[1][:1200])) == 1


def test_small_components_beat_cuts_through_noise():
    noise = graphs.heavy_tailed_blocks(1200, 1, degree=30)[0]
    W = sp.csr_array(sp.block_diag([noise, graphs.clique(8), graphs.cycle(12)]))
    assert cluster(W, 3)[0].report_["clusters"]["sizes"] == [1200, 8, 12]


def test_a_component_that_no_eigenvector_reaches_stays_whole():
    W, y = graphs.block_model([300] * 3, degree=30)
    model, labels = cluster(sp.csr_array(sp.block_diag([W, graphs.path(200)])), 3, regularisation=1)
    assert ari(y, labels[:900]) == 1 and len(set(labels[900:])) == 1
    assert not gather_rows(model.embedding_)[900:].any()


@pytest.mark.parametrize("regularisation", ["auto", 1])
def test_more_clusters_than_vertices_with_an_edge(regularisation):
    W = sp.csr_array(sp.block_diag([graphs.path(3), sp.csr_array((2, 2))]))
    model, labels = cluster(W, 4, regularisation=regularisation)
    assert labels[:3].tolist() == [0, 1, 2]
    assert "found 3 clusters, not 4" in model.report_["warnings"][-1]


@settings(max_examples=15)
@given(st.integers(2, 60), st.integers(0, 1000))
def test_the_nearest_source_is_as_near_as_any(n, seed):
    rng = np.random.default_rng(seed)
    W = graphs.symmetric(*rng.integers(n, size=(2, n)), n)
    is_source = rng.random(n) < 0.15

    def nearest(comm):
        rows = local_rows(W, comm)
        graph = given_graph(rows, RowLayout.of(comm, rows.shape[0]), None)
        return gather_rows(nearest_source(graph, is_source[graph.ids]), comm)

    source, hops = nearest(MPI.COMM_WORLD), dijkstra(W, unweighted=True)
    np.testing.assert_array_equal(
        np.where(source < 0, np.inf, hops[np.arange(n), source]),
        hops[:, is_source].min(axis=1, initial=np.inf),
    )
    assert is_source[source[source >= 0]].all()
    np.testing.assert_array_equal(source, nearest(MPI.COMM_SELF))


@pytest.mark.parametrize(
    "edges, classes, k, best_plain_spectral",
    [
        ("snap/email-Eu-core.txt", "snap/email-Eu-core-department-labels.txt:2", 42, 0.695),
        ("csv/facebook_edges.csv", "csv/facebook_target.csv:page_type", 4, 0.132),
        ("edgelist/cora_full.edges", "edgelist/cora_full.clusters:2", 70, 0.508),
    ],
)
def test_public_networks(public_data, edges, classes, k, best_plain_spectral):
    W = gather_rows(read(f"{public_data}/graphs/{edges}", graph=True))
    truth = gather_rows(read(f"{public_data}/graphs/{classes}"))
    assert nmi(truth.reshape(-1), cluster(W, k)[1]) > best_plain_spectral - 0.02


@pytest.mark.parametrize("value", [-1, "none", np.nan, True, None])
def test_a_bad_regularisation_is_named(value):
    with pytest.raises(InputError, match="regularisation must be 'auto' or a number"):
        cluster(graphs.cycle(9), 2, regularisation=value)
