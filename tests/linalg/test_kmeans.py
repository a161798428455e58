import numpy as np
import pytest
from mpi4py import MPI
from sklearn.cluster import KMeans

from hpcspec import gather_rows
from hpcspec.linalg.kmeans import kmeans
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def inertia(X, labels):
    return sum(((X[labels == c] - X[labels == c].mean(axis=0)) ** 2).sum() for c in set(labels))


@pytest.mark.parametrize("n, k", [(50, 4), (9000, 12)])
def test_as_good_as_scikit_learn_and_the_same_on_any_rank_count(comm, n, k):
    rng = np.random.default_rng(0)
    X, ids = rng.random((k, 6))[rng.integers(k, size=n)] + rng.normal(0, 0.15, (n, 6)), np.arange(n)
    labels = gather_rows(kmeans(comm, lopsided(X), lopsided(ids), lopsided(np.ones(n)), k, 0))
    assert inertia(X, labels) < 1.01 * KMeans(k, n_init=3, random_state=0).fit(X).inertia_
    np.testing.assert_array_equal(labels, kmeans(MPI.COMM_SELF, X, ids, np.ones(n), k, 0))


def test_fewer_distinct_rows_than_clusters(comm):
    X, ids = np.eye(5)[np.arange(99) % 3], np.arange(99)
    labels = gather_rows(kmeans(comm, lopsided(X), lopsided(ids), lopsided(np.ones(99)), 5, 0))
    assert len(set(labels)) == 3 and inertia(X, labels) == 0


def test_rounding_does_not_decide_where_orthogonal_groups_go():
    rng, ids = np.random.default_rng(0), np.arange(900)
    X = np.eye(30)[rng.choice(30, 900, p=np.arange(1, 31) / 465)]
    first, second = (
        kmeans(MPI.COMM_SELF, X + 1e-7 * rng.standard_normal(X.shape), ids, np.ones(900), 12, 0)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
