"""Locally optimal block preconditioned conjugate gradients (Knyazev 2001), in mixed precision.

Only the vectors and their residuals need the full precision. Every step is a small correction,
so float32 rounds it by a negligible amount.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcspec.linalg.gram import gram
from hpcspec.linalg.laplacian import column_panels
from hpcspec.linalg.subspace import Problem, Subspace
from hpcspec.linalg.tall import ritz_pairs, row_chunks

# Steps closer to dependence than this would turn their rounding into false Ritz values.
_STEP_CUT = 1e-4
# Nor may rounding let a rough step displace a converged vector of the same eigenvalue.
_STEP_HANDICAP = 1e-5
_ROWS_AT_ONCE = 1024

# Maps LANES columns of residuals, all Ritz values and the columns' places to corrections.
Preconditioner = Callable[[np.ndarray, np.ndarray, slice], np.ndarray]


def _inverse(sizes: np.ndarray) -> np.ndarray:
    return (1 / np.maximum(sizes, 1e-25)).astype(np.float32)


def _projected_pencil(
    problem: Problem, vectors: np.ndarray, values: np.ndarray, residuals: np.ndarray,
    steps: np.ndarray, products: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The pencil on [vectors, steps]. Using the residuals keeps rounding relative to them."""
    xx, xr = gram(problem.comm, vectors, problem.mass, vectors, residuals)
    sx, sr, ss, sa = gram(problem.comm, steps, problem.mass, vectors, residuals, steps, products)
    sa += np.diag(_STEP_HANDICAP * np.abs(sa.diagonal()))
    coupling = sr + sx * values
    inner = np.block([[xx, sx.T], [sx, (ss + ss.T) / 2]])
    return inner, np.block([[xr + xx * values, coupling.T], [coupling, sa]])


def iterate(start: Subspace, precondition: Preconditioner, dtype: Any) -> Iterator[Subspace]:
    """Yield ever better subspaces, all in one block that each step overwrites. Collective."""
    problem, values = start.problem, start.values
    operator, width = problem.operator, problem.width
    vectors = np.ascontiguousarray(start.block, dtype)
    del start
    residuals = np.empty(vectors.shape, np.float32)
    steps = np.zeros((len(vectors), 2 * width), np.float32)  # The last steps, then new ones.
    products = np.zeros(steps.shape, np.float32)
    problem.set_null_vectors(vectors)
    norms = operator.residuals(vectors, values, residuals)
    while True:
        for columns in column_panels(width):
            # Columns are kept near unit size, or a converged one's squares would underflow.
            loads = operator.panel(2, np.float32)[operator.own]
            np.multiply(residuals[:, columns], _inverse(norms[columns]), out=loads)
            steps[:, width:][:, columns] = precondition(loads, values, columns)
        # In float32, inner products cannot tell what a step adds if it is mostly in the block.
        overlaps = gram(problem.comm, steps, problem.mass, vectors)[0].T.astype(np.float32)
        for rows in row_chunks(len(vectors), 1, _ROWS_AT_ONCE):
            steps[rows] -= vectors[rows].astype(np.float32, copy=False) @ overlaps
        operator.apply(steps, products)  # Updating the old products would let rounding build up.
        inner, energy = _projected_pencil(problem, vectors, values, residuals, steps, products)
        values, coefficients = ritz_pairs(inner, energy, problem.n_null, _STEP_CUT, n_trusted=width)
        values, rotation = values[:width], coefficients[:width, :width].astype(dtype)
        mixture = coefficients[width:, :width]
        lengths = np.sqrt(np.abs(np.sum(mixture * (inner[width:, width:] @ mixture), axis=0)))
        mixture = (mixture * _inverse(lengths)).astype(np.float32)
        stretches = np.tile(lengths.astype(np.float32), (_ROWS_AT_ONCE, 1))
        for rows in row_chunks(len(vectors), 1, _ROWS_AT_ONCE):
            steps[rows, :width] = taken = steps[rows] @ mixture
            taken *= stretches[: len(taken)]
            np.add(vectors[rows] @ rotation, taken, out=vectors[rows])
        norms = operator.residuals(vectors, values, residuals)
        yield Subspace(problem, vectors, values, problem.test_rows.gather(residuals))
