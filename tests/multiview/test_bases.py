import numpy as np
import pytest

from hpcspec import gather_rows
from hpcspec.multiview.bases import factored
from tests.helpers import lopsided


@pytest.mark.mpi
@pytest.mark.parametrize("novelty", [1, 1e-2, 1e-6, 0])
def test_q_is_orthonormal_however_dependent_the_columns(comm, novelty):
    X = np.random.default_rng(0).standard_normal((60, 5))
    X[:, 4] = X[:, 3] + novelty * X[:, 4]
    X *= np.logspace(-6, 6, 5)
    basis, change, R = factored(comm, lopsided(X))
    Q = gather_rows(basis @ change)
    np.testing.assert_allclose(Q.T @ Q, np.eye(5), atol=1e-9)
    np.testing.assert_allclose(Q @ R / X.std(axis=0), X / X.std(axis=0), atol=1e-9)
