"""Pencils with known spectra, and the grids to solve them on."""

import itertools

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from hpcspec.parallel.grid import GridShape


def all_shapes(n_ranks):
    sizes = itertools.product(range(1, n_ranks + 1), repeat=3)
    return [GridShape(*shape) for shape in sizes if np.prod(shape) == n_ranks]


def dense_pencil(values, seed=0):
    """Full matrices with the given eigenvalues, which must lie in [0, 2]."""
    rng = np.random.default_rng(seed)
    n = len(values)
    root = (np.eye(n) + rng.normal(size=(n, n)) / (3 * np.sqrt(n))) * np.logspace(-1, 1, n)
    A = root.T * values @ root
    return (A + A.T) / 2, root.T @ root


def laplacian_pencil(W):
    D = sp.csr_array(sp.diags_array(W.sum(axis=1)))
    return sp.csr_array(D - W), D


def cycles(length, copies=1):
    """Disjoint cycles, whose eigenvalues are 1 - cos(2 pi j / length)."""
    step = sp.csr_array(np.roll(np.eye(length), 1, axis=1))
    return laplacian_pencil(sp.csr_array(sp.block_diag([step + step.T] * copies)))


def random_graph(n, seed=0):
    rng = np.random.default_rng(seed)
    W = np.triu(rng.random((n, n)) * (rng.random((n, n)) < 4 / n), 1) + np.eye(n, k=1)
    return laplacian_pencil(sp.csr_array(W + W.T))


def reference(A, B, lower, upper):
    A, B = (M.toarray() if sp.issparse(M) else M for M in (A, B))
    return la.eigh(A, B, subset_by_value=(lower - 1e-10, upper + 1e-10))
