"""Sums of shifted solves, and eigenvalue counts, shared out over the process grid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from scipy.linalg.blas import dgemm

from hpcspec.contour.dense_shifts import DenseShifts
from hpcspec.contour.pencil import Pencil
from hpcspec.contour.quadrature import Quadrature
from hpcspec.contour.sparse_shifts import SparseShifts
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.grid import GridShape, ProcessGrid
from hpcspec.parallel.memory import memory_per_rank


class Resolvent:
    """(zB - A)^-1 on a grid. All methods are collective; blocks are in the pencil's layout."""

    def __init__(
        self, pencil: Pencil, grid: ProcessGrid, shifts: DenseShifts | SparseShifts
    ) -> None:
        self.pencil, self.grid, self.shifts = pencil, grid, shifts
        self._points: set[int] = set()
        self._probes: set[int] = set()
        self._factorisations = self._solves = 0

    @contextmanager
    def _failing_together(self) -> Iterator[None]:
        """A solve fails within one group; the others must learn of it."""
        problem = None
        try:
            yield
        except (ConvergenceError, InputError) as error:
            problem = error
        if problems := [error for error in self.pencil.comm.allgather(problem) if error]:
            raise problems[0]

    def counts_below(self, shifts: np.ndarray) -> np.ndarray:
        """The exact number of eigenvalues below each shift."""
        floor, ceiling = self.pencil.bounds
        counts = np.zeros(len(shifts), np.int64)
        unknown = np.flatnonzero((shifts > floor) & (shifts <= ceiling))
        with self._failing_together():
            for index in unknown[self.grid.group :: self.grid.n_groups]:
                counts[index] = self.shifts.count_below(shifts[index])
        return np.where(shifts > ceiling, self.pencil.n, reduced(self.grid.across, counts))

    def _integrate(
        self, nodes: np.ndarray, weights: np.ndarray, Y: np.ndarray, poles: np.ndarray | None = None
    ) -> np.ndarray:
        """Re sum_j weights[j, k] (z_j B - A)^-1 Y, shape (rows, columns, k).

        With `poles`, column c of the j-th term is also divided by z_j - poles[c].
        """
        columns = self.grid.columns(Y.shape[1])
        mine = np.ascontiguousarray(self.grid.spread(Y)[:, columns])
        sums = np.zeros((*mine.shape, weights.shape[1]))
        with self._failing_together():
            for j in self.grid.points(len(nodes)) if mine.shape[1] else ():
                P = np.ascontiguousarray(self.shifts.solve(nodes[j], mine))
                if poles is not None:
                    P /= nodes[j] - poles[columns]
                _add_real_parts(sums, P, weights[j])
                self._points.add(j)
                self._factorisations += 1
                self._solves += mine.shape[1]
        return self.grid.collect(sums, Y.shape[1])

    def moments(self, rule: Quadrature, V: np.ndarray, n_moments: int, first: int) -> np.ndarray:
        """S_k of the probes V, numbered from `first`, with shape (rows, probes, moments)."""
        before = self._solves
        S = self._integrate(rule.nodes, rule.moment_weights(n_moments), self.pencil.B.times(V))
        if self._solves > before:
            self._probes.update(range(first, first + V.shape[1])[self.grid.columns(V.shape[1])])
        return S

    def refine(self, rule: Quadrature, values: np.ndarray, X: np.ndarray) -> np.ndarray:
        """S_0 of approximate eigenvectors X.

        With r = Ax - theta Bx, (zB - A)^-1 Bx = (x + (zB - A)^-1 r) / (z - theta). Solving for
        the small r keeps the error of inexact solves small too.
        """
        misfit = self.pencil.A.times(X) - self.pencil.B.times(X) * values
        correction = self._integrate(rule.nodes, rule.moment_weights(1), misfit, values)
        return X * rule.gain(values) + correction[:, :, 0]

    def groups(self) -> list[dict[str, Any]]:
        """What each group has solved so far."""
        mine = {
            "ranks": self.grid.layout.comm.allgather(self.pencil.comm.rank),
            "points": sorted(self._points),
            "columns": sorted(self._probes),
            "factorisations": self._factorisations,
            "solves": self._solves,
        }
        return self.grid.across.allgather(mine)


def _add_real_parts(sums: np.ndarray, P: np.ndarray, weights: np.ndarray) -> None:
    """sums[i, c, k] += Re(P[i, c] weights[k]) in one pass, with no temporary of that size."""
    if P.size:
        parts = P.view(np.float64).reshape(-1, 2).T
        mix = np.column_stack([weights.real, -weights.imag])
        dgemm(1.0, mix, parts, beta=1.0, c=sums.reshape(-1, len(weights)).T, overwrite_c=True)


@contextmanager
def resolvent_on_grid(pencil: Pencil, shape: GridShape) -> Iterator[Resolvent]:
    """Split the ranks and give each group the pencil; all is freed on leaving. Collective."""
    with ProcessGrid(pencil.layout, shape) as grid:
        A, B = grid.spread(pencil.A.rows), grid.spread(pencil.B.rows)
        shifts: DenseShifts | SparseShifts
        if pencil.is_sparse:
            load_petsc(pencil.comm)  # While all ranks are together.
            shifts = SparseShifts(A, B, grid.layout, memory_per_rank(pencil.comm))
        else:
            shifts = DenseShifts(A, B, grid.layout)
        with closing(shifts):
            yield Resolvent(pencil, grid, shifts)
