"""Locally optimal block preconditioned conjugate gradients (Knyazev 2001) on row-major blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcspec.linalg.laplacian import column_panels
from hpcspec.linalg.subspace import Subspace, dependence_cut
from hpcspec.linalg.tall import combine, gram, orthonormalising, ritz_pairs, row_chunks

# Takes LANES columns of residuals and the size of the wanted eigenvalues; works in float32.
Preconditioner = Callable[[np.ndarray, float], np.ndarray]


def _directions(inner: np.ndarray, ritz: np.ndarray, cut: float) -> np.ndarray:
    """Coefficients of the step just taken, orthonormal and orthogonal to the new Ritz vectors."""
    width = ritz.shape[1]
    steps = ritz.copy()
    steps[:width] = 0
    steps -= ritz @ (ritz.T @ inner @ steps)
    steps = steps @ orthonormalising(steps.T @ inner @ steps, cut)
    return np.pad(steps, ((0, 0), (0, width - steps.shape[1])))


def iterate(start: Subspace, precondition: Preconditioner, dtype: Any) -> Iterator[Subspace]:
    """Yield ever better subspaces. Collective.

    A yielded block is a view that the next step overwrites.
    """
    problem, values = start.problem, start.values
    operator, width = problem.operator, problem.width
    vectors, corrections = slice(0, width), slice(2 * width, None)
    basis = np.zeros((len(start.block), 3 * width), dtype)  # Vectors, last steps, corrections.
    products = np.zeros_like(basis)
    basis[:, vectors] = start.block
    del start
    cut = dependence_cut(basis)
    operator.apply(basis[:, vectors], products[:, vectors])
    while True:
        shift = max(values[problem.count - 1], 0.01 * values[-1], 1e-13)
        for columns in column_panels(width):
            residuals = operator.panel(2, np.float32)[operator.own]
            shifts = values[columns].astype(dtype)
            for rows in row_chunks(*residuals.shape):
                residuals[rows] = products[rows, columns] - basis[rows, columns] * shifts
            basis[:, corrections][:, columns] = precondition(residuals, shift)
        # Fresh products cost no more than updating old ones, and cannot drift.
        operator.apply(basis[:, width:], products[:, width:])
        inner, energy = gram(problem.comm, basis, problem.mass, basis, products)
        values, coefficients = ritz_pairs(inner, energy, problem.n_null, cut)
        values, ritz = values[:width], coefficients[:, :width]
        combine(basis, np.hstack([ritz, _directions(inner, ritz, cut)]))
        operator.apply(basis[:, vectors], products[:, vectors])
        sampled = problem.test_rows.gather(products[:, vectors])
        yield Subspace(problem, basis[:, vectors], values, sampled)
