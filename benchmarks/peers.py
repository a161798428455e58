"""What hpcspec is compared with. Runs in the peers' own environment."""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans, SpectralClustering

N_NEIGHBORS = 10
_SHIFT, _TINY = 1e-7, 1e-30  # The latter is not zero in float32 either.


def is_low_dimensional(X: np.ndarray | sp.csr_array) -> bool:
    return not sp.issparse(X) and X.shape[1] <= 3


def expert_neighbours(X: np.ndarray, k: int) -> np.ndarray:
    if is_low_dimensional(X):
        return cKDTree(X).query(X, k + 1, workers=-1)[1][:, 1:]
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=k + 1, n_jobs=-1).neighbor_graph[0][:, 1:]


def averaged_graph(neighbours: np.ndarray) -> sp.csr_array:
    n, k = neighbours.shape
    columns, starts = neighbours.astype(np.int32).ravel(), np.arange(0, n * k + 1, k, np.int32)
    directed = sp.csr_array((np.full(n * k, 0.5), columns, starts), shape=(n, n))
    return directed + directed.T


def expert_eigenvectors(
    W: sp.csr_array, count: int, invert: bool, tol: float = 1e-5, tau: float = 0
) -> np.ndarray:
    """The leading eigenvectors of D^-1/2 W D^-1/2 by ARPACK, with tau mean degrees added to D."""
    degrees = W.sum(axis=1)
    scale = sp.diags_array(1 / np.sqrt(np.maximum(degrees + tau * degrees.mean(), _TINY)))
    operator = scale @ W @ scale
    if invert:
        factors = splu(
            ((1 + _SHIFT) * sp.eye_array(W.shape[0]) - operator).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        operator = LinearOperator(W.shape, factors.solve, dtype=np.float64)
    return eigsh(operator, count, which="LA", tol=tol)[1]


def expert(X: np.ndarray | sp.csr_array, k: int, tau: float = 0) -> np.ndarray:
    """The pipeline that a skilled user assembles once scikit-learn is too slow."""
    W = X if sp.issparse(X) else averaged_graph(expert_neighbours(X, N_NEIGHBORS))
    vectors = expert_eigenvectors(W, k, invert=is_low_dimensional(X), tau=tau)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _TINY)
    return KMeans(k, n_init=3, random_state=0).fit_predict(vectors)


def scikit_learn(X: np.ndarray | sp.csr_array, k: int) -> np.ndarray:
    """scikit-learn with its fastest eigensolver for the kind of input."""
    if sp.issparse(X):
        options = {"affinity": "precomputed", "eigen_solver": "lobpcg"}
    else:
        solver = "arpack" if is_low_dimensional(X) else "amg"
        options = {"affinity": "nearest_neighbors", "eigen_solver": solver}
    return SpectralClustering(k, n_init=3, n_jobs=-1, random_state=0, **options).fit_predict(X)


def leiden_on(W: sp.csr_array, iterations: int = 2) -> Callable[[int], list[int]]:
    """igraph's Leiden as a function of the seed, on a graph already in igraph's own form.

    With `iterations=-1` it runs until an iteration changes nothing.
    """
    import igraph

    half = sp.triu(W, format="coo")
    graph = igraph.Graph(W.shape[0], np.column_stack(half.coords))
    weights = None if (half.data == 1).all() else half.data.tolist()

    def run(seed: int) -> list[int]:
        random.seed(seed)  # igraph draws from Python's generator.
        return graph.community_leiden("modularity", weights, n_iterations=iterations).membership

    return run


def leiden(W: sp.csr_array, _k: int) -> np.ndarray:
    """Two iterations of igraph's Leiden, which chooses its own number of clusters."""
    return np.array(leiden_on(W)(0))
