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
