import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import normalized_mutual_info_score as nmi

from hpcspec import ConvergenceError, InputError, SpectralClustering, gather_rows, local_rows
from tests import graphs
from tests.cluster.fits import alone, cluster
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]


def test_digits():
    X, y = load_digits(return_X_y=True)
    model, labels = cluster(X, 10)
    assert nmi(y, labels) > 0.85
    np.testing.assert_array_equal(labels, alone(X, 10))
    assert model.report_["eigensolver"]["solver"] == "slepc"
    assert model.report_["clusters"]["sizes"] == np.bincount(labels).tolist()
    assert (np.diff(np.unique(labels, return_index=True)[1]) > 0).all()


def tiny_cluster_beside_large_ones():
    sizes = [30_000, 2000, 6]
    grids = [graphs.product(graphs.path(size // 50), graphs.cycle(50)) for size in sizes[:2]]
    links = graphs.symmetric([0, 1], [30_000, 32_000], sum(sizes), 1e-5)
    W = sp.block_diag([*grids, graphs.clique(6)]) + links
    return sp.csr_array(W), np.repeat(range(3), sizes)


LARGE = {
    "expander": lambda: graphs.block_model([1000] * 5),
    "wide block": lambda: graphs.block_model([200] * 30, degree=20),
    "unequal blocks": lambda: graphs.block_model([6000, 1500, 400, 150], degree=24, inside=0.9),
    "mesh": lambda: graphs.blobs([4000] * 4, distance=6),
    "tiny cluster beside large ones": tiny_cluster_beside_large_ones,
}


@pytest.mark.parametrize("name", LARGE)
def test_stopping_after_the_filter_gives_the_full_solves_clusters(name):
    X, y = LARGE[name]()
    k = y.max() + 1
    quick, labels = cluster(X, k)
    full, full_labels = cluster(X, k, eigen_solver="slepc")
    assert quick.report_["eigensolver"]["solver"] == "filter"
    assert quick.eigenvalues_ is None and len(full.eigenvalues_) == k
    assert min(ari(full_labels, labels), ari(alone(X, k), labels)) > 0.995
    assert min(np.bincount(labels[y == c]).max() / (y == c).sum() for c in range(k)) > 0.9
    assert ari(y, labels) > 0.97


def test_the_approximate_search_gives_one_answer_on_any_rank_count():
    rng = np.random.default_rng(0)
    X = np.tanh(rng.random((6000, 6)) @ rng.standard_normal((6, 160))).astype(np.float32)
    X += 0.02 * rng.standard_normal(X.shape, np.float32)
    model, labels = cluster(X, 7, neighbor_search="approximate")
    assert 0.95 <= model.report_["neighbors"]["recall"] < 1
    assert ari(alone(X, 7, neighbor_search="approximate"), labels) >= 0.99


def test_as_many_components_as_clusters_are_returned():
    X, y = graphs.blobs([40, 50, 60, 70, 80])
    model, labels = cluster(X, 5)
    assert ari(y, labels) == 1
    assert model.report_["graph"]["component_sizes"] == [80, 70, 60, 50, 40]


def test_surplus_components_join_the_nearest_cluster_and_the_user_is_told():
    X, y = graphs.blobs([80, 40, 70, 50, 60])
    X[np.isin(y, [1, 3]), 0] += 30
    model, labels = cluster(X, 3)
    assert ari(np.array([0, 1, 1, 2, 2])[y], labels) == 1
    (warning,) = model.report_["warnings"]
    assert "5 components (sizes 80, 70, 60, 50, 40)" in warning and "n_neighbors" in warning


@pytest.mark.parametrize("n", [30, 100])
def test_the_warning_says_whether_a_tiny_component_got_a_cluster(n):
    W = sp.csr_array(sp.block_diag([graphs.path(n), graphs.path(2)]))
    model, labels = cluster(W, 3, affinity="precomputed")
    is_shared, (warning,) = labels[-1] in labels[:n], model.report_["warnings"]
    assert is_shared == (n == 100)
    assert ("share a cluster" if is_shared else "take as many of the 3 clusters") in warning


def test_with_more_clusters_than_components_none_spans_two():
    X, y = graphs.blobs([40, 50, 60, 70, 80])
    model, labels = cluster(X, 7)
    assert len(set(labels)) == len(set(zip(labels, y, strict=True))) == 7
    assert np.isfinite(model.embedding_).all()


@pytest.mark.parametrize("k", [3, 5, 6, 7])
def test_an_isolated_vertex_gets_a_cluster_only_when_the_count_is_exact(k):
    sizes = [9, 10, 11, 12, 13]
    W = sp.csr_array(sp.block_diag([*map(graphs.cycle, sizes), sp.csr_array((1, 1))]))
    model, labels = cluster(W, k, split=lopsided)
    assert len(set(labels)) == k
    assert ((labels == labels[-1]).sum() == 1) == (k == 6)
    assert np.isfinite(model.embedding_).all()
    assert model.report_["graph"]["isolated"] == 1
    if k in (5, 6):
        assert ari(np.repeat(range(5), sizes), labels[:-1]) == 1


@pytest.mark.parametrize("k, advice", [(2, "ask for 3 clusters"), (16, "whole. Add edges")])
def test_the_warning_of_components_never_advises_fewer_clusters(k, advice):
    W = sp.csr_array(sp.block_diag([graphs.cycle(80), graphs.cycle(80), sp.csr_array((1, 1))]))
    (warning,) = cluster(W, k)[0].report_["warnings"]
    assert advice in warning
    assert ("ask for" in warning) == (k == 2)


@pytest.mark.parametrize("crumbs, k", [(40, 6), (4, 6), (1, 7)])
def test_many_crumbs_do_not_use_up_the_clusters_but_one_may_have_its_own(crumbs, k):
    W, y = graphs.block_model([150] * 6)
    _, labels = cluster(sp.csr_array(sp.block_diag([W, *[graphs.clique(2)] * crumbs])), k)
    assert ari(y, labels[:900]) > 0.98


@pytest.mark.parametrize("distance", [100, 5.5])
def test_all_solvers_agree_on_singular_laplacians(distance):
    for seed in range(20):
        X, y = graphs.blobs([334, 333, 333], distance=distance, seed=seed)
        options = {"n_neighbors": 5, "random_state": seed}
        labels = [cluster(X, 3, eigen_solver=s, **options)[1] for s in ("auto", "slepc")]
        assert ari(*labels) == 1 and ari(y, labels[0]) > 0.9


def test_a_thin_curve_is_cut_into_arcs_or_the_solve_says_how_far_it_got():
    t = np.linspace(0, 30, 20_000)
    X = np.column_stack([t, np.sin(t)])
    assert np.count_nonzero(np.diff(cluster(X, 4, n_neighbors=5)[1])) == 3
    with pytest.raises(ConvergenceError, match=r"converged 0 of 3 eigenpairs.*residuals of up to"):
        cluster(X, 4, n_neighbors=5, eigen_solver="slepc", max_iter=2)


def test_twelve_points_are_solved_densely():
    X, y = graphs.blobs([3] * 4, distance=20)
    model, labels = cluster(X, 4, n_neighbors=4)
    assert model.report_["eigensolver"]["solver"] == "dense"
    assert ari(y, labels) == 1


@pytest.mark.parametrize("weights", ["local", "connectivity", "gaussian"])
@pytest.mark.parametrize("factor, shift", [(1e-6, 0), (1, 0), (1e6, 0), (1, 1e8), (1e200, 0)])
def test_units_and_offsets_do_not_matter(weights, factor, shift):
    X, y = make_circles(600, noise=0.07, factor=0.45, random_state=0)
    assert ari(y, cluster(X * factor + shift, 2, weights=weights)[1]) == 1


def test_a_width_that_empties_rows_is_named():
    X, _ = make_circles(200, noise=0.05, random_state=0)
    with pytest.raises(InputError, match="gamma=1 is too large"):
        cluster(X * 1e6, 2, weights="gaussian", gamma=1.0)


@pytest.mark.parametrize("n, k", [(3, 2), (3, 3), (2, 1), (60, 3)])
def test_empty_and_tiny_ranks_give_the_serial_answer(n, k):
    X = np.random.default_rng(0).random((n, 5))
    for split in (local_rows, lopsided):
        model, labels = cluster(X, k, split=split)
        np.testing.assert_array_equal(labels, alone(X, k))
        assert len(set(labels)) == k
        assert len(model.labels_) == len(model.embedding_) == len(split(X))


def test_a_graph_with_int64_indices():
    W = graphs.ring_of_cliques(3, 5)
    W.indices, W.indptr = W.indices.astype(np.int64), W.indptr.astype(np.int64)
    assert cluster(W, 3)[1].tolist() == [0] * 5 + [1] * 5 + [2] * 5


def test_scaling_sees_all_ranks_rows():
    X, y = graphs.blobs([100, 100], distance=12)
    X[:, 1] *= 1e4
    assert ari(y, cluster(X, 2)[1]) < 0.5
    assert ari(y, cluster(X, 2, scale="standard")[1]) == 1


def test_two_halves_of_the_job_fit_different_models(comm):
    half = comm.Split(comm.rank % 2)
    X, y = graphs.blobs([300] * (2 + comm.rank % 2), distance=7)
    model = clone(SpectralClustering(y.max() + 1, comm=half))
    assert model.comm is half
    assert ari(y, gather_rows(model.fit_predict(local_rows(X, half)), half)) > 0.98
    half.Free()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"n_clusters": 31}, "more than the 30 samples"),
        ({"n_clusters": 0}, "n_clusters must be a whole number"),
        ({"n_neighbors": 2.5}, "n_neighbors must be a whole number"),
        ({"metric": "manhattan"}, "metric must be one of"),
        ({"recall": 1.5}, "recall must be a number above 0 and at most 1"),
        ({"gamma": 1.0}, "gamma applies only"),
        ({"affinity": "precomputed"}, "must be square"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        SpectralClustering(**options).fit(local_rows(np.random.default_rng(0).random((30, 2))))


def test_only_a_demanded_recall_is_pursued_at_any_cost(monkeypatch):
    monkeypatch.setattr("hpcspec.graph.neighbors.dense._AFFORDABLE_ROWS", 1000)
    monkeypatch.setattr("hpcspec.graph.neighbors.dense._AFFORDABLE_CELLS", 1)
    X, y = graphs.blobs([3000, 3000], dimensions=30, distance=7)
    thrifty, labels = cluster(X, 2, neighbor_search="approximate")
    assert thrifty.report_["neighbors"]["recall"] < 0.9 and ari(y, labels) > 0.99
    assert "set recall=0.95" in thrifty.report_["warnings"][0]
    thorough, _ = cluster(X, 2, neighbor_search="approximate", recall=0.95)
    assert thorough.report_["neighbors"]["recall"] >= 0.95 and not thorough.report_["warnings"]


def test_work_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"n_neighbors=999999 needs about .* GB"):
        cluster(np.arange(10.0**6)[:, None], 2, n_neighbors=999_999)
    with pytest.raises(InputError, match=r"n_clusters=400000 needs about .* GB"):
        cluster(graphs.path(10**6), 400_000)
