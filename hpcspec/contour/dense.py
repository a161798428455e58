"""Eigenpairs in a window by one full dense decomposition."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout

# The two matrices, LAPACK's workspace, and the vectors on their way back.
_COPIES = 6


def dense_eigenpairs(pencil: Pencil, window: Window) -> Eigenpairs:
    """Solve on the first rank. Collective; refuses a pencil that would not fit there."""
    comm, n = pencil.comm, pencil.n
    require_memory(
        comm,
        _COPIES * 8 * n**2,
        f"a dense solve of a {n:,} x {n:,} pencil",
        "use solver='auto' or 'contour' on a part of the spectrum",
    )
    first_only = RowLayout(comm, offsets_of([n] + [0] * (comm.size - 1)))
    A, B = (pencil.layout.move(matrix.rows, first_only) for matrix in (pencil.A, pencil.B))
    values, vectors = np.empty(0), np.empty((0, 0))
    if comm.rank == 0:
        values, vectors = la.eigh(
            *(M if isinstance(M, np.ndarray) else M.toarray() for M in (A, B))
        )
        wanted = window.select(values, pencil.rounding)
        values, vectors = values[wanted], vectors[:, wanted]
    values = comm.bcast(values)
    vectors = first_only.move(vectors.reshape(first_only.n_local, len(values)), pencil.layout)
    return Eigenpairs(values, vectors, pencil.residuals(values, vectors))
