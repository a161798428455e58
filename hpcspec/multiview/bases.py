"""QR of a tall block by way of its Gram matrix, which is several times as fast where it is safe."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall_svd import tall_qr
from hpcspec.parallel.exchange import reduced

# Of the Gram matrix of unit columns. Q is orthonormal to this times the rounding.
_WORST_CONDITION = 1e6


def _cholesky(inner: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor's inverse and the factor, unless the columns are nearly dependent."""
    lengths = np.sqrt(inner.diagonal())
    if not lengths.all():
        return None
    inner = inner / lengths / lengths[:, None]
    values = np.linalg.eigvalsh(inner)
    if _WORST_CONDITION * values[0] < values[-1]:
        return None
    R = np.linalg.cholesky(inner).T
    return np.linalg.inv(R) / lengths[:, None], R * lengths


def factored(comm: MPI.Intracomm, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(basis, change, R), where Q is basis @ change and is left to the caller. Collective."""
    if found := on_first_rank(comm, _cholesky, reduced(comm, rows.T @ rows)):
        return rows, *found
    Q, R = tall_qr(comm, rows)
    return Q, np.eye(len(R)), R
