import numpy as np
import pytest
import scipy.linalg
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.neighbors import kneighbors_graph

from hpcspec import gather_rows, local_rows
from hpcspec.linalg import pivots
from tests import graphs
from tests.cluster.fits import alone, cluster
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]
METHODS = ["kmeans", "cluster_qr", "discretize"]


@given(st.integers(1, 300), st.integers(1, 9), st.integers(0, 1000))
def test_pivots_are_lapacks(n, width, seed):
    rng = np.random.default_rng(seed)
    rows, emphasis = rng.standard_normal((n, width)), rng.random(n) + 0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pivots, "_SHORTLIST", 5)
        parts = map(lopsided if n > 2 else local_rows, (rows, emphasis, np.arange(n)))
        found = pivots.pivot_rows(MPI.COMM_WORLD, *parts, seed)
    scaled = rows * emphasis[:, None]
    expected = scaled[scipy.linalg.qr(scaled.T, pivoting=True)[2][:width]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit_rows", [True, False])
def test_every_method_finds_plain_clusters_on_any_ranks(method, unit_rows):
    options = {"assign_labels": method, "unit_rows": unit_rows}
    blocks = graphs.block_model([900, 700, 500, 300, 200], degree=20, inside=0.85)
    cliques = graphs.ring_of_cliques(9, 5), np.repeat(range(9), 5)
    for W, y in (blocks, cliques):
        labels = cluster(W, y.max() + 1, split=lopsided, **options)[1]
        assert ari(y, labels) > 0.99
        assert ari(alone(W, y.max() + 1, **options), labels) == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
def test_the_options_that_reproduce_scikit_learn(method):
    X = load_digits().data + np.random.default_rng(0).normal(0, 1e-3, (1797, 64))  # No ties.
    theirs = sklearn.cluster.SpectralClustering(
        10, affinity="nearest_neighbors", n_neighbors=11, assign_labels=method, random_state=0
    ).fit_predict(X)
    options = {"regularisation": 0, "unit_rows": False, "assign_labels": method}
    listed = kneighbors_graph(X, 10)
    from_graph = cluster((listed + listed.T) / 2, 10, **options)[1]
    from_rows = cluster(X, 10, weights="connectivity", **options)[1]
    assert ari(from_graph, from_rows) == 1
    assert ari(theirs, from_graph) >= (1 if method == "cluster_qr" else 0.99)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["one blob", "three values"])
def test_k_clusters_come_back_or_a_warning_says_why_not(method, case):
    X, k = graphs.blobs([300])[0], 10
    if case == "three values":
        X, k = np.random.default_rng(0).integers(3, size=(100, 1)) * 1.0, 5
    model, labels = cluster(X, k, assign_labels=method)
    found = labels.max() + 1
    assert np.bincount(labels).min() > 0 and np.isfinite(gather_rows(model.embedding_)).all()
    assert found == k or any(f"found {found} clusters" in w for w in model.report_["warnings"])
    if case == "one blob":
        assert found == k
