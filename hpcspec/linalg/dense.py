"""The dense eigensolve of a tiny graph."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.threads import one_thread


def serial_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with one_thread():
        values, vectors = np.linalg.eigh(matrix)
    return values, vectors


def _eigenpairs(
    weights: np.ndarray, mass: np.ndarray, regularised: bool
) -> tuple[np.ndarray, np.ndarray]:
    scale = mass[:, None] ** -0.5
    laplacian = np.diag(mass if regularised else weights.sum(axis=1)) - weights
    values, vectors = serial_eigh(laplacian * scale * scale.T)
    return np.maximum(values, 0), vectors * scale


def dense_eigenpairs(
    graph: Adjacency, mass: np.ndarray, regularised: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues of that `Laplacian`, and this rank's rows of the vectors. Collective."""
    comm = graph.layout.comm
    weights, places = graph.gathered()
    masses = np.zeros(len(weights))
    masses[places] = mass
    values, vectors = on_first_rank(comm, _eigenpairs, weights, reduced(comm, masses), regularised)
    return values, vectors[places]
