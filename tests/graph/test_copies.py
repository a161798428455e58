import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from mpi4py import MPI
from sklearn.metrics import adjusted_rand_score

import hpcspec
from hpcspec import LaplacianEigenmap, ModularityClustering, SpectralClustering, gather_rows
from tests import graphs
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def repeated(dimensions=3):
    """Two long strips, whose rows have from no copy to hundreds."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.random((400, dimensions)) * np.r_[3, np.ones(dimensions - 1)]
    X[:, 1] += 1.5 * y
    which = rng.permutation(np.r_[np.arange(400), (400 * rng.random(6000) ** 3).astype(int)])
    return X[which], y[which], which


def padded(X):
    return sp.csr_array(np.hstack([X, np.zeros((len(X), 60))]))


@pytest.mark.parametrize("form", [np.asarray, np.float32, padded])
@pytest.mark.parametrize("estimator", [SpectralClustering, ModularityClustering])
def test_copies_do_not_break_clusters_into_islands(estimator, form):
    X, y, _ = repeated()
    model = estimator(2).fit(lopsided(form(X)))
    labels = gather_rows(model.labels_)
    assert adjusted_rand_score(y, labels) == 1
    assert model.report_["clusters"]["sizes"] == np.bincount(labels).tolist()
    assert (model.report_["graph"]["vertices"], model.report_["graph"]["copies"]) == (400, 6000)


def test_rounded_rows_give_one_answer_on_any_ranks():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=9000)
    X = (rng.random((9000, 15)) < np.where(np.arange(15) // 5 == y[:, None], 0.92, 0.08)) * 1.0
    labels = gather_rows(SpectralClustering(3).fit_predict(lopsided(X)))
    assert adjusted_rand_score(y, labels) > 0.97
    assert labels.tolist() == SpectralClustering(3, comm=MPI.COMM_SELF).fit_predict(X).tolist()


def test_the_eigenmap_is_that_of_the_distinct_rows_weighted_by_their_counts():
    X, _, which = repeated()
    X[:, 1] %= 1.5
    _, firsts, counts = np.unique(which, return_index=True, return_counts=True)
    A = np.zeros((400, 400))
    np.put_along_axis(A, graphs.true_neighbours(X[firsts], 10)[0], 1, axis=1)
    W = (A + A.T) / 2 * np.sqrt(np.outer(counts, counts))
    D = np.diag(W.sum(axis=1))
    values, vectors = scipy.linalg.eigh(D - W, D, subset_by_index=(1, 2))
    model = LaplacianEigenmap(2, weights="connectivity").fit(lopsided(X))
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-7)
    np.testing.assert_allclose(abs(gather_rows(model.embedding_)), abs(vectors[which]), atol=1e-7)


def test_new_rows_near_repeated_ones_are_no_outliers(mpi_tmp_path):
    X, y, _ = repeated()
    model = SpectralClustering(2).fit(lopsided(X))
    hpcspec.save(model, mpi_tmp_path / "model.h5")
    new = np.vstack([X[:200] + 0.02, [[50, 50, 50]]])
    for each in (model, hpcspec.load(mpi_tmp_path / "model.h5")):
        labels, is_far = map(gather_rows, each.predict(lopsided(new), return_outliers=True))
        assert adjusted_rand_score(y[:200], labels[:200]) == 1
        assert np.flatnonzero(is_far).tolist() == [200]


def test_a_few_distinct_rows_stay_islands():
    y = np.arange(900) % 30
    model = SpectralClustering(30).fit(lopsided(np.random.default_rng(0).random((30, 2))[y]))
    assert gather_rows(model.labels_).tolist() == y.tolist()
    assert "copies" not in model.report_["graph"]


def clouds(shares=(0.25, 0.25, 0.25, 0.25), dimensions=3):
    """Four Gaussians, and each row's centre."""
    rng = np.random.default_rng(1)
    y = rng.choice(4, 6000, p=shares)
    centres = 7 * np.eye(4, dimensions, -1)[y]
    return centres + rng.normal(size=centres.shape), centres, y


@pytest.mark.parametrize(("masses", "dimensions"), [(1, 3), (2, 3), (3, 3), (2, 30)])
@pytest.mark.parametrize(
    ("estimator", "count"),
    [(SpectralClustering, 4), (SpectralClustering, None), (ModularityClustering, 4)],
)
def test_a_class_of_one_repeated_row_is_a_cluster(estimator, count, masses, dimensions):
    X, centres, y = clouds((0.3, 0.2, 0.25, 0.25), dimensions)
    X[y < masses] = centres[y < masses]
    model = estimator(count).fit(lopsided(X))
    labels = gather_rows(model.labels_)
    assert model.report_["graph"]["copies"] > 0
    assert adjusted_rand_score(y, labels) > 0.99
    assert labels.tolist() == estimator(count, comm=MPI.COMM_SELF).fit_predict(X).tolist()
    assert gather_rows(model.predict(lopsided(X[:50]))).tolist() == labels[:50].tolist()


@pytest.mark.parametrize("distinct", [2, 3, 4])
def test_a_class_of_a_few_repeated_rows_is_one_cluster(distinct):
    X, _, y = clouds()
    X[y == 0] = np.resize(X[y == 0][:distinct] / 4, X[y == 0].shape)
    labels = gather_rows(SpectralClustering(4).fit_predict(lopsided(X)))
    assert adjusted_rand_score(y, labels) > 0.99


def test_a_small_class_of_one_row_is_a_cluster_if_it_lies_apart():
    X, _, y = clouds((0.04, 0.32, 0.32, 0.32))
    X = np.where(y[:, None] == 0, -5, X.round())
    labels = gather_rows(SpectralClustering(4).fit_predict(lopsided(X)))
    assert np.array_equal(labels == labels[y.argmin()], y == 0)
    assert adjusted_rand_score(y, labels) > 0.99


def test_a_row_repeated_inside_a_class_stays_in_it():
    X, centres, y = clouds()
    X[::10] = centres[::10]
    labels = gather_rows(SpectralClustering(4).fit_predict(lopsided(X)))
    assert adjusted_rand_score(y, labels) > 0.99


def test_a_component_of_few_distinct_rows_has_the_size_of_all_their_copies():
    X, _, y = clouds()
    X[y == 0] = np.resize(X[y == 0][:15] - 50, X[y == 0].shape)
    model = SpectralClustering(None).fit(lopsided(X))
    assert (y == 0).sum() in model.report_["graph"]["component_sizes"]
    assert adjusted_rand_score(y, gather_rows(model.labels_)) > 0.99


def test_the_overtones_of_rounded_clouds_are_not_counted():
    X, _, _ = clouds()
    assert SpectralClustering(None).fit(lopsided(X.round())).n_clusters_ == 4
