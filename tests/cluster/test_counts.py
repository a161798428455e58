"""Spectral clustering with no count given, or with several."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score as ari

from hpcspec import InputError, SpectralClustering, gather_rows, local_rows, metrics, read
from hpcspec.cluster import partitioner
from tests import graphs
from tests.cluster.fits import alone, cluster
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]


def one_far_blob_and_five_close():
    X, y = graphs.blobs([400] * 6, distance=6)
    X[y == 0] -= 100
    return X, y


def blocks_within_blocks():
    fine, y = graphs.block_model([250] * 8, degree=16, inside=0.95)
    rng = np.random.default_rng(1)
    first, second = rng.integers(len(y), size=(2, 12_000))
    same_half = y[first] // 4 == y[second] // 4
    return fine + graphs.symmetric(first[same_half], second[same_half], len(y)), y


CLEAR = {
    "blobs": lambda: graphs.blobs([900, 600, 700, 500], dimensions=3, distance=6),
    "far blob": one_far_blob_and_five_close,
    "components": lambda: graphs.blobs([30] * 25),
    "rings": lambda: make_circles(900, noise=0.04, factor=0.4, random_state=0),
    "cliques": lambda: (graphs.ring_of_cliques(12, 6), np.repeat(range(12), 6)),
    "blocks": lambda: graphs.block_model([600, 500, 400, 300, 200, 100], degree=20),
    "many blocks": lambda: graphs.block_model([80] * 37, degree=20),
    "nested blocks": blocks_within_blocks,
    "hubs": lambda: graphs.heavy_tailed_blocks(3000, 7, degree=20),
}


@pytest.mark.parametrize("name", CLEAR)
def test_a_clear_count_is_found_with_its_evidence(name):
    X, y = CLEAR[name]()
    model, labels = cluster(X, None, split=lopsided)
    k, choice = y.max() + 1, model.report_["choice"]
    assert model.n_clusters_ == choice["n_clusters"] == choice["candidates"][0]["n_clusters"] == k
    assert choice["clear"] and len(choice["eigenvalues"]) > k
    assert ari(y, labels) > 0.9
    np.testing.assert_array_equal(labels, cluster(X, k, split=lopsided)[1])


@pytest.mark.parametrize("count, size", [(3, 60), (20, 15)])
def test_islands_do_not_hide_the_mainlands_communities(count, size):
    W, y = graphs.heavy_tailed_blocks(2000, 4, degree=12)
    islands = [graphs.block_model([size], degree=4, seed=seed)[0] for seed in range(count)]
    linked = np.flatnonzero(W.sum(axis=1))
    labels = cluster(sp.csr_array(sp.block_diag([W, *islands])), None)[1]
    assert ari(y[linked], labels[linked]) > 0.85


def test_the_estimates_are_close_upper_bounds():
    W, _ = graphs.block_model([300] * 4, degree=20)
    values = np.array(cluster(W, None)[0].report_["choice"]["eigenvalues"])
    excess = values - graphs.dense_pairs(W, len(values))[0]
    assert excess.min() > -1e-6 and excess[:4].max() < 1e-4 and excess.max() < 0.05


def test_the_search_goes_on_along_a_plateau_unless_it_is_capped():
    W, _ = graphs.block_model([30] * 120, degree=20, inside=0.85)
    assert cluster(W, None)[0].n_clusters_ == 120
    capped, _ = cluster(W, None, max_clusters=15)
    assert capped.n_clusters_ <= 15 and "no clear gap" in capped.report_["warnings"][0]


@pytest.mark.parametrize("most, count, chosen", [(5, 30, 5), (5, 5, 5), (None, 500, 420)])
def test_components_count_up_to_the_limit(most, count, chosen):
    model, labels = cluster(
        sp.csr_array(sp.block_diag([graphs.cycle(4)] * count)), None, max_clusters=most
    )
    assert model.n_clusters_ == len(set(labels)) == chosen
    assert bool(model.report_["warnings"]) == (count > chosen)


def test_a_single_edge_gives_no_choice():
    with pytest.raises(InputError, match="single edge"):
        cluster(graphs.symmetric([0], [1], 5), None)


def test_no_structure_is_called_a_guess():
    model, _ = cluster(graphs.block_model([700])[0], None)
    assert not model.report_["choice"]["clear"]
    assert "no clear gap" in model.report_["warnings"][0]


@pytest.mark.parametrize("n", [3, 4, 7, 12])
@pytest.mark.parametrize("shape", [graphs.path, graphs.clique, graphs.star])
def test_tiny_graphs_get_some_count(shape, n):
    model, labels = cluster(shape(n), None)
    assert 2 <= model.n_clusters_ <= max(n // 2, 2) and labels.max() < model.n_clusters_


def test_graph_challenge_counts(public_data):
    folder = f"{public_data}/graphs/graphchallenge"
    for name, k in (("*_1000_nodes.tsv", 11), ("50000_nodes/*Sample_[0-9]*.tsv", 44)):
        W = read(f"{folder}/{name}", graph=True)
        assert SpectralClustering(None, affinity="precomputed").fit(W).n_clusters_ == k


def test_several_counts_share_one_eigensolve(monkeypatch):
    solve, calls = partitioner.lowest_eigenpairs, []

    def counted(graph, component, count, **options):
        calls.append(count)
        return solve(graph, component, count, **options)

    monkeypatch.setattr(partitioner, "lowest_eigenpairs", counted)
    W, y = blocks_within_blocks()
    W = sp.csr_array(sp.block_diag([W, W]) + graphs.symmetric([0], [len(y)], 2 * len(y)))
    y = np.r_[y, y + 8]
    model, labels = cluster(W, [4, 16, 2], split=lopsided)
    assert calls == [16] and model.n_clusters_ == [4, 16, 2]
    assert model.embedding_.shape[1] == 16 and labels.shape == (len(y), 3)
    for column, facts, merged in zip(labels.T, model.report_["sweep"], (4, 1, 8), strict=True):
        assert ari(y // merged, column) > 0.99
        assert ari(alone(W, facts["n_clusters"]), column) > 0.999
        assert facts["sizes"] == np.bincount(column).tolist()
        parts = local_rows(W), local_rows(column)
        assert facts["modularity"] == pytest.approx(metrics.modularity(*parts))
        assert facts["normalised_cut"] == pytest.approx(metrics.normalised_cut(*parts))


def test_several_counts_around_the_number_of_components():
    X, _ = graphs.blobs([40, 50, 60, 70, 80])
    model, labels = cluster(X, (1, 3, 5, 7, 9))
    for k, column in zip(model.n_clusters_, labels.T, strict=True):
        np.testing.assert_array_equal(column, alone(X, k))
    np.testing.assert_array_equal(gather_rows(model.predict(local_rows(X))), labels)


@pytest.mark.parametrize(
    "k, options, message",
    [
        ([], {}, "at least one count"),
        ([2, 3, 2], {}, "none twice"),
        ([2, 31], {}, "more than the 30 samples"),
        ([2, 2.5], {}, "n_clusters must be a whole number"),
        ("auto", {}, "n_clusters must be a whole number"),
        (3, {"max_clusters": 5}, "max_clusters applies only"),
        (None, {"max_clusters": 1}, "max_clusters must be a whole number of at least 2"),
    ],
)
def test_bad_counts_are_named(k, options, message):
    with pytest.raises(InputError, match=message):
        cluster(graphs.cycle(30), k, **options)
