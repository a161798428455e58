import json

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score as ari

from hpcspec import (
    ConvergenceError,
    DataWarning,
    InputError,
    ModularityClustering,
    gather_rows,
    local_rows,
    read,
)
from hpcspec.cluster import modularity
from hpcspec.cluster.communities import fixed_count, moves, search
from tests import graphs
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


@pytest.fixture(params=["copies", "whole ledger", "spread ledger"])
def route(request, monkeypatch):
    """Send small graphs along each of the ways that large ones take."""
    if request.param != "copies":
        monkeypatch.setattr(search, "COPIED_SIZE", 60)
        monkeypatch.setattr(search, "_MOST_CYCLES", 2)
        share = 0 if request.param == "whole ledger" else 2
        monkeypatch.setattr(moves, "_SHARE_FOR_WHOLE_LEDGER", share)


def fit(W, k=None, split=local_rows, **options):
    model = ModularityClustering(k, affinity="precomputed", **options).fit(split(W))
    return model, gather_rows(model.labels_)


def alone(W, k=None, **options):
    model = ModularityClustering(k, affinity="precomputed", comm=MPI.COMM_SELF, **options)
    return model.fit_predict(W)


def dense_modularity(W, labels, resolution=1.0):
    W = sp.csr_array(W).toarray()
    M = W - resolution * np.outer(W.sum(axis=0), W.sum(axis=0)) / W.sum()
    return M[labels[:, None] == labels].sum() / W.sum()


def are_connected(W, labels):
    W = sp.coo_array(W)
    inside = labels[W.row] == labels[W.col]
    kept = sp.coo_array((W.data[inside], (W.row[inside], W.col[inside])), W.shape)
    return connected_components(kept)[0] == labels.max() + 1


def count_from_first_occurrence(labels, count):
    values, firsts = np.unique(labels, return_index=True)
    return np.array_equal(values, np.arange(count)) and (np.diff(firsts) > 0).all()


def random_graph(seed, n, density, weighted=False):
    rng = np.random.default_rng(seed)
    W = np.triu(rng.random((n, n)) < density, 1) * rng.lognormal(0, 2 * weighted, (n, n))
    W[0, 1] = 1
    return sp.csr_array(W + W.T)


def partitions(n):
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, label] for labels in found for label in range(max(labels) + 2)]
    return np.array(found)


@pytest.mark.parametrize(
    ("k", "start"), [(None, "auto"), (3, "auto"), (3, "spectral"), (3, "multilevel")]
)
def test_three_cliques_joined_by_a_triangle(k, start):
    W = sp.block_diag([graphs.clique(5)] * 3) + graphs.symmetric([0, 5, 10], [5, 10, 0], 15)
    model, labels = fit(sp.csr_array(W), k, lopsided, start=start)
    assert labels.tolist() == [0] * 5 + [1] * 5 + [2] * 5
    assert model.modularity_ == pytest.approx(0.5758, abs=5e-5)
    assert model.report_["clusters"] == {
        "sizes": [5, 5, 5],
        "modularity": model.modularity_,
        "normalised_cut": pytest.approx(3 / 11),
    }
    json.dumps(model.report_)


def test_random_graphs_repeat_and_report_their_own_modularity(comm):
    for seed in range(comm.size - 1, 100, 4):  # Together, 1 to 4 ranks take 100 graphs.
        W = random_graph(seed, 20, 0.2)
        model, labels = fit(W)
        assert np.array_equal(labels, alone(W))
        assert model.modularity_ == pytest.approx(dense_modularity(W, labels), abs=1e-12)
        assert are_connected(W, labels)
        assert count_from_first_occurrence(labels, model.n_clusters_)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0.5, 1.0, 2.0]))
def test_tiny_graphs_get_the_best_of_all_partitions(seed, weighted, resolution):
    W = random_graph(seed, 7, 0.4, weighted).toarray()
    M = W - resolution * np.outer(W.sum(axis=0), W.sum(axis=0)) / W.sum()
    every = partitions(7)
    best = ((every[:, :, None] == every[:, None]) * M).sum(axis=(1, 2)).max() / W.sum()
    assert fit(W, resolution=resolution)[0].modularity_ == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(
    "W",
    [
        graphs.product(graphs.cycle(12), graphs.cycle(12)),
        graphs.star(80),
        random_graph(1, 150, 0.02, weighted=True),
        sp.csr_array(sp.block_diag([graphs.path(3)] * 30 + [sp.csr_array((5, 5))])),
    ],
    ids=["torus", "star", "weighted", "scraps"],
)
def test_one_answer_on_any_split_and_in_any_units(W, route):
    model, labels = fit(W * 0.37e-30, split=lopsided, random_state=3)
    assert np.array_equal(labels, alone(W, random_state=3))
    assert np.array_equal(labels, fit(W * 1e30, random_state=3)[1])
    assert model.modularity_ == pytest.approx(dense_modularity(W, labels), abs=1e-12)
    assert model.modularity_ > -1e-12
    assert are_connected(W, labels)


def test_both_ledgers_give_the_same_communities(monkeypatch):
    W, classes = graphs.block_model([300] * 8, degree=12)
    monkeypatch.setattr(search, "COPIED_SIZE", 5000)
    found = []
    for share in (0, 2):
        monkeypatch.setattr(moves, "_SHARE_FOR_WHOLE_LEDGER", share)
        found.append(fit(W)[1])
    assert np.array_equal(*found)
    assert ari(classes, found[0]) > 0.99


def test_no_block_floods_another_in_a_large_sparse_graph():
    W, classes = graphs.block_model([1500] * 16, degree=16, inside=0.7)
    model, labels = fit(W)
    assert model.n_clusters_ == 16
    assert ari(classes, labels) > 0.99


def test_communities_that_show_only_in_the_weights():
    rng = np.random.default_rng(0)
    classes, (first, second) = rng.integers(4, size=400), rng.integers(400, size=(2, 12_000))
    weights = (1 + rng.pareto(2, len(first))) * np.where(classes[first] == classes[second], 30, 1)
    W = graphs.symmetric(first, second, 400, weights)
    assert ari(classes, fit(W)[1]) > 0.95
    assert ari(classes, fit(W > 0)[1]) < 0.1


def test_resolution_sets_the_size_of_communities():
    W = graphs.ring_of_cliques(30, 5)
    assert fit(W, resolution=1e-4)[0].n_clusters_ == 1
    assert fit(W)[0].n_clusters_ < 20
    model, labels = fit(W, resolution=2)
    assert np.array_equal(labels, np.arange(150) // 5)
    assert model.modularity_ == pytest.approx(dense_modularity(W, labels, 2))
    assert fit(W, resolution=1e15)[0].n_clusters_ == 150
    assert np.array_equal(fit(W, 30)[1], labels)


@pytest.mark.parametrize("W", [graphs.clique(9), graphs.star(9), graphs.cycle(4), graphs.path(2)])
def test_a_graph_without_communities_is_one(W):
    model, labels = fit(W, split=lopsided)
    assert not labels.any()
    assert model.modularity_ == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("k", [1, 2, 7, 40, 59, 60])
def test_every_count_is_met_and_refinement_never_loses(k, route):
    W = random_graph(k, 60, 0.05, weighted=k % 2)
    model, labels = fit(W, k, lopsided, start="multilevel")
    assert count_from_first_occurrence(labels, k)
    assert model.modularity_ == pytest.approx(dense_modularity(W, labels), abs=1e-12)
    assert np.array_equal(labels, alone(W, k, start="multilevel"))
    if k > 1:
        facts = model.report_["starts"]["multilevel"]
        assert facts["modularity"] >= facts["before_refinement"]


def test_the_eigenvectors_are_kept_and_the_better_start_wins():
    W, classes = graphs.block_model([200, 150, 150, 100])
    model, labels = fit(W, 4, tol=1e-9)
    assert ari(classes, labels) > 0.98
    degrees, vectors = W.sum(axis=0), gather_rows(model.embedding_)
    M = W.toarray() - np.outer(degrees, degrees) / degrees.sum()
    assert model.eigenvalues_ == pytest.approx(np.linalg.eigvalsh(M)[:-4:-1])
    assert M @ vectors == pytest.approx(vectors * model.eigenvalues_, abs=1e-6)
    assert model.report_["eigensolver"]["solver"] == "slepc"
    scores = [model.report_["starts"][name]["modularity"] for name in ("spectral", "multilevel")]
    assert model.modularity_ == pytest.approx(max(scores))
    assert ari(classes, fit(W, 4, start="spectral")[1]) > 0.98


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
def test_a_failed_eigensolve_leaves_the_other_start(monkeypatch):
    def fail(*_arguments, **_options):
        raise ConvergenceError("no pair converged")

    monkeypatch.setattr(modularity, "top_modularity_pairs", fail)
    W = graphs.ring_of_cliques(4, 5)
    model, labels = fit(W, 4)
    assert np.array_equal(labels, np.arange(20) // 5)
    assert "no pair converged" in model.report_["warnings"][0]
    with pytest.raises(ConvergenceError):
        fit(W, 4, start="spectral")


def test_many_components_are_pooled_and_stay_whole(monkeypatch):
    monkeypatch.setattr(fixed_count, "_MOST_COPIED", 40)
    W = sp.csr_array(sp.block_diag([graphs.clique(3)] * 200))
    model, labels = fit(W, 4, start="multilevel")
    assert model.report_["clusters"]["normalised_cut"] == 0
    assert model.modularity_ > 0.73
    assert np.array_equal(labels, alone(W, 4, start="multilevel"))


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
@pytest.mark.parametrize("start", ["auto", "spectral"])
def test_as_many_clusters_as_asked_or_a_warning(start):
    blob, few_values = graphs.blobs([300])[0], (np.arange(100.0) % 3)[:, None]
    for X, k in ((blob, 10), (few_values, 5)):
        model = ModularityClustering(k, start=start).fit(local_rows(X))
        assert count_from_first_occurrence(gather_rows(model.labels_), model.n_clusters_)
        warned = any(f"found {model.n_clusters_} " in text for text in model.report_["warnings"])
        assert model.n_clusters_ == k or (start == "spectral" and warned)


@pytest.mark.parametrize(("k", "expected"), [(None, [0, 1, 2, 3, 4]), (2, [0, 1, 0, 1, 0])])
def test_a_graph_without_edges(k, expected, recwarn, comm):
    model, labels = fit(np.eye(5), k)
    assert (labels.tolist(), model.modularity_) == (expected, 0)
    assert "no edges" in model.report_["warnings"][0]
    assert [warning.category for warning in recwarn] == [DataWarning] * (comm.rank == 0)


def test_features_go_through_the_neighbour_graph_and_new_rows_follow(monkeypatch):
    monkeypatch.setattr(search, "COPIED_SIZE", 3000)
    X, classes = graphs.blobs([400, 400, 400])
    model = clone(ModularityClustering(n_neighbors=8)).fit(local_rows(X))
    labels = gather_rows(model.labels_)
    assert np.array_equal(labels, clone(model).set_params(comm=MPI.COMM_SELF).fit_predict(X))
    assert len(set(zip(labels, classes, strict=True))) == model.n_clusters_ > 3
    assert model.embedding_ is None and model.eigenvalues_ is None
    assert np.array_equal(model.predict(local_rows(X)), model.labels_)
    model.set_params(n_clusters=3).fit(local_rows(X[:900]))
    assert ari(classes[900:], gather_rows(model.predict(local_rows(X[900:])))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 7}, "more than the 6 samples"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"n_clusters": [2, 3]}, "n_clusters must be"),
        ({"resolution": 0}, "resolution must be"),
        ({"resolution": np.nan}, "resolution must be"),
        ({"start": "spectral"}, "needs n_clusters"),
        ({"start": "random"}, "start must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ModularityClustering(affinity="precomputed", **options).fit(local_rows(graphs.path(6)))


@pytest.mark.parametrize(
    ("name", "leiden"),
    [("email-Eu-core.txt", 0.4164), ("cora_full.edges", 0.7994), ("karate.mtx", 0.4197)],
)
def test_public_networks_reach_the_modularity_of_leiden(public_data, name, leiden):
    W = read(next(public_data.rglob(name)), graph=True)
    assert ModularityClustering(affinity="precomputed").fit(W).modularity_ > 0.995 * leiden
