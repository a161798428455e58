import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcspec import gather_rows, local_rows
from hpcspec.linalg.tall_svd import tall_qr, truncated_svd
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


@given(n=st.integers(1, 30), k=st.integers(1, 12), split=st.sampled_from([local_rows, lopsided]))
def test_qr_of_any_shape_even_without_full_rank(comm, n, k, split):
    A = np.random.default_rng(n).normal(size=(n, k))
    A[:, -1] = A[:, 0]
    Q, R = tall_qr(comm, split(A))
    Q = gather_rows(Q)
    np.testing.assert_allclose(Q @ R, A, atol=1e-13)
    np.testing.assert_allclose(Q.T @ Q, np.eye(min(n, k)), atol=1e-13)


def test_singular_values_far_below_the_root_of_rounding_are_resolved(comm):
    rng = np.random.default_rng(0)
    root = (np.eye(80) + 0.05 * rng.normal(size=(80, 80))) * np.logspace(-3, 3, 80)
    B = root.T @ root
    sigma = 10.0 ** -np.arange(15)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 15)))[0] for rows in (80, 15))
    S = np.linalg.solve(root, left * sigma @ right)
    U, found = truncated_svd(
        comm, lopsided(S), lambda V: lopsided(B) @ gather_rows(V), lopsided(B.diagonal()), 3e-12
    )
    U = gather_rows(U)
    np.testing.assert_allclose(found, sigma[:12], rtol=1e-3)
    np.testing.assert_allclose(U.T @ B @ U, np.eye(12), atol=1e-12)
