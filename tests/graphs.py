"""Graphs with known spectra, and the dense solves that tests compare with."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.spatial.distance import cdist


def symmetric(rows, columns, n, weights=1.0):
    values = np.broadcast_to(weights, len(rows))
    half = sp.csr_array((values, (rows, columns)), shape=(n, n))
    whole = sp.csr_array(sp.triu(half + half.T, 1))
    return sp.csr_array(whole + whole.T)


def path(n):
    return symmetric(np.arange(n - 1), np.arange(1, n), n)


def cycle(n):
    return symmetric(np.arange(n), (np.arange(n) + 1) % n, n)


def product(first, second):
    eyes = [sp.eye_array(graph.shape[0]) for graph in (first, second)]
    return sp.csr_array(sp.kron(first, eyes[1]) + sp.kron(eyes[0], second))


def clique(n):
    return sp.csr_array(1 - np.eye(n))


def star(n):
    return symmetric(np.zeros(n - 1, int), np.arange(1, n), n)


def hypercube(dimensions):
    return clique(2) if dimensions == 1 else product(clique(2), hypercube(dimensions - 1))


def ring_of_cliques(count, size):
    firsts = np.arange(count) * size
    links = symmetric(firsts + 1, np.roll(firsts, -1), count * size)
    return sp.csr_array(sp.block_diag([clique(size)] * count) + links)


def block_model(sizes, degree=14, inside=0.8, seed=0):
    """A connected planted partition with its vertices in random order, and its classes."""
    rng = np.random.default_rng(seed)
    n, starts = sum(sizes), np.cumsum([0, *sizes])
    classes = np.repeat(np.arange(len(sizes)), sizes)
    first = np.tile(np.arange(n), degree // 2)
    near = rng.integers(starts[classes[first]], starts[classes[first] + 1])
    second = np.where(rng.random(len(first)) < inside, near, rng.integers(n, size=len(first)))
    order = rng.permutation(n)
    return symmetric(first, second, n)[order][:, order], classes[order]


def heavy_tailed_blocks(n, count, degree, inside=0.8, seed=0):
    """Equal planted blocks whose expected degrees follow a power law, and the classes."""
    rng = np.random.default_rng(seed)
    pull = np.minimum(rng.pareto(1.4, n) + 1, n**0.5)
    reach, classes = np.r_[0, np.cumsum(pull)], np.arange(n) * count // n
    borders = reach[np.searchsorted(classes, np.arange(count + 1))]
    first = rng.choice(n, n * degree // 2, p=pull / pull.sum())
    near = rng.uniform(borders[classes[first]], borders[classes[first] + 1])
    second = np.where(rng.random(len(first)) < inside, near, rng.uniform(0, reach[-1], len(first)))
    return symmetric(first, np.searchsorted(reach, second) - 1, n).sign(), classes


def blobs(sizes, dimensions=2, distance=100.0, seed=0):
    """Unit Gaussians in a line, with rows in random order, and their classes."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.standard_normal((len(classes), dimensions))
    X[:, 0] += distance * classes
    return X, classes


def dense_pairs(W, count):
    """The lowest pairs of L u = lambda D u, with U^T D U = I."""
    W = W.toarray()
    D = np.diag(W.sum(axis=1))
    return scipy.linalg.eigh(D - W, D, subset_by_index=(0, count - 1))


def true_neighbours(X, k, metric="sqeuclidean"):
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return nearest, np.take_along_axis(distances, nearest, axis=1)


def unweighted(first, second, n):
    return (symmetric(first, second, n) > 0).astype(np.float64)


def random_graph(n, degree=12, seed=0):
    return unweighted(*np.random.default_rng(seed).integers(n, size=(2, n * degree // 2)), n)


def heavy_tailed(n, exponent, degree=12, seed=0):
    """A Chung-Lu graph whose degrees follow a power law."""
    shares = np.arange(1, n + 1) ** (-1 / (exponent - 1))
    ends = np.random.default_rng(seed).choice(n, (2, n * degree // 2), p=shares / shares.sum())
    return unweighted(*ends, n)


def modularity_matrix(W, resolution=1.0):
    W = W.toarray()
    degrees = W.sum(axis=1)
    return W - resolution * np.outer(degrees, degrees / degrees.sum())
