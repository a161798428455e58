"""The dense eigensolve of a tiny graph."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.threads import one_thread


def dense_eigenpairs(graph: Adjacency, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues of L u = lambda M u, and this rank's rows of the vectors. Collective."""
    comm = graph.layout.comm
    weights, places = graph.gathered()
    masses = np.zeros(len(weights))
    masses[places] = mass
    scale = comm.allreduce(masses) ** -0.5
    values, vectors = np.empty(len(weights)), np.empty_like(weights)
    # One rank solves, since unlike processors could pick unlike bases of a repeated eigenvalue.
    if comm.rank == 0:
        laplacian = np.diag(weights.sum(axis=1)) - weights
        with one_thread():
            values[:], vectors[:] = np.linalg.eigh(laplacian * scale * scale[:, None])
    comm.Bcast(values)
    comm.Bcast(vectors)
    return np.maximum(values, 0), vectors[places] * scale[places, None]
