"""CMSE's small problem: the combinations of eigenvectors that are smooth and fit the labels.

minimise (1 - mu) tr(C' f(T) C) + mu/n |Z - XUC|^2   subject to   C'C = I
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg as la

from hpcspec.linalg.procrustes import Procrustes, oriented, solve_procrustes
from hpcspec.reduce.targets import Covariances

_EQUAL_EIGENVALUES = 1e-9
_NO_VARIANCE = 1e-12
_LARGEST_TIED_MU = 0.99


def visible_directions(values: np.ndarray, covariances: Covariances) -> np.ndarray:
    """An orthonormal basis, in the eigenvectors, without those constant on the labelled rows.

    A graph's constant vector and the null space of X are such. They would enter the solution
    with arbitrary signs, only to use up the constraint C'C = I.
    """
    cuts = np.flatnonzero(np.diff(values) > _EQUAL_EIGENVALUES) + 1
    blocks = []
    for equal in np.split(np.arange(len(values)), cuts):
        variances, directions = np.linalg.eigh(covariances.of_coordinates[np.ix_(equal, equal)])
        size = max(1.0, variances[-1] + (covariances.mean[equal] ** 2).sum())
        blocks.append(directions[:, variances > _NO_VARIANCE * size])
    return la.block_diag(*blocks)


def _with_width(G: np.ndarray, width: int) -> np.ndarray:
    """Pad Z with zero columns, or keep the combinations of its columns that can best be fitted."""
    if width >= G.shape[1]:
        return np.pad(G, ((0, 0), (0, width - G.shape[1])))
    return G @ oriented(np.linalg.svd(G, full_matrices=False)[2][:width].T)


def supervised_directions(
    visible: np.ndarray,
    weights: np.ndarray,
    covariances: Covariances,
    whitening: np.ndarray,
    mu: float,
    width: int,
) -> Procrustes:
    """C for the eigenvalue weights f(theta), with `width` columns in the span of `visible`."""
    spread = visible.T @ covariances.of_coordinates @ visible
    if mu > _LARGEST_TIED_MU and np.linalg.eigvalsh(spread)[0] < _NO_VARIANCE:
        mu = _LARGEST_TIED_MU  # Many maps fit the labels equally well; f must break the tie.
    H = mu * spread + (1 - mu) * (visible.T * weights) @ visible
    G = mu * visible.T @ covariances.with_targets @ whitening
    solution = solve_procrustes(H, _with_width(G, width))
    return replace(solution, C=visible @ solution.C)
