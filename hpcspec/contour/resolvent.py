"""Sums of shifted solves, and eigenvalue counts, shared out over the process grid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.blas import dgemm

from hpcspec.contour.dense_shifts import DenseShifts
from hpcspec.contour.kept import in_layout_of, pencil_step
from hpcspec.contour.pencil import Pencil
from hpcspec.contour.petsc_system import Budget
from hpcspec.contour.quadrature import Quadrature
from hpcspec.contour.sparse_shifts import SparseShifts, can_factorise_together
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel.errors import ConvergenceError, InputError, releasing
from hpcspec.parallel.grid import GridShape, ProcessGrid
from hpcspec.parallel.memory import memory_per_rank
from hpcspec.parallel.report import activities
from hpcspec.parallel.resuming import Step, kept_sum, sketch_of

_FACTOR_SHARE_OF_MEMORY = 0.7


class Resolvent:
    """(zB - A)^-1 on a grid. All methods are collective; blocks are in the pencil's layout."""

    def __init__(self, pencil: Pencil, grid: ProcessGrid, iterative: bool, flops: float) -> None:
        self.pencil, self.grid, memory = pencil, grid, memory_per_rank(pencil.comm)
        self._group_rows = A, B = grid.spread(pencil.A.rows), grid.spread(pencil.B.rows)
        self.shifts: DenseShifts | SparseShifts
        if pencil.is_sparse:
            load_petsc(pencil.comm)  # While all ranks are together.
            budget = Budget(_FACTOR_SHARE_OF_MEMORY * memory, flops)
            self.shifts = SparseShifts(A, B, grid.layout, budget, iterative)
        else:
            self.shifts = DenseShifts(A, B, grid.layout, memory)
        self.counts: dict[float, int] = {}
        """The number of eigenvalues below each shift that has been counted."""
        self._points: set[int] = set()
        self._probes: set[int] = set()
        self._solves = self._inertias = 0

    def group_pencil(self) -> Pencil:
        """The pencil as this rank's group holds it. Collective over that group."""
        return self.pencil.moved(*self._group_rows, self.grid.layout)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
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
        (floor, ceiling), grid = self.pencil.bounds, self.grid
        for shift in shifts[(shifts <= floor) | (shifts > ceiling)].tolist():
            self.counts[shift] = 0 if shift <= floor else self.pencil.n
        if unknown := sorted(set(shifts.tolist()) - self.counts.keys()):
            with self.failing_together():
                own = {s: self.shifts.count_below(s) for s in unknown[grid.group :: grid.n_groups]}
            self._inertias += len(own)
            for counts in grid.across.allgather(own):
                self.counts.update(counts)
            if isinstance(self.shifts, SparseShifts):  # Groups that had no turn learn of the fill.
                self.shifts.fill = max(grid.across.allgather(self.shifts.fill))
        return np.array([self.counts[shift] for shift in shifts.tolist()], np.int64)

    def counts_within(self, lower: float, upper: float) -> dict[float, int]:
        """Those of `counts` in a closed interval. Not collective."""
        return {shift: count for shift, count in self.counts.items() if lower <= shift <= upper}

    def _integrate(
        self, nodes: np.ndarray, weights: np.ndarray, Y: np.ndarray, points: range,
        poles: np.ndarray | None = None, first: int | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Re sum_j weights[j, k] (z_j B - A)^-1 Y over the `points`, shape (rows, columns, k).

        With `poles`, column c of the j-th term is also divided by z_j - poles[c]. If the columns
        are probes, they are numbered from `first`.

        The solutions travel after each round, rather than each group's sums at the end. So the
        sums are held only once, and a rank's traffic falls with its share of the solves.
        """
        grid = self.grid
        sides, sums = grid.spread(Y), np.zeros((grid.n_relayed, Y.shape[1], weights.shape[1]))
        for tasks in grid.rounds(points, Y.shape[1]):
            j, columns = tasks[grid.group]
            activities.note(f"point {j + 1} of {len(nodes)}")
            with self.failing_together():
                P = self._solved(nodes[j], j, sides[:, columns])
            if poles is not None:
                P /= nodes[j] - poles[columns]
            if first is not None:
                self._probes.update(range(first + columns.start, first + columns.stop))
            for group, piece in grid.relayed(P, [share for _, share in tasks]):
                j, columns = tasks[group]
                _add_real_parts(sums[:, columns], piece, weights[j])
        return grid.at_home(sums)

    def _solved(self, z: complex, point: int, Y: np.ndarray) -> np.ndarray:
        """Collective over the group, which may have no column."""
        if not Y.shape[1]:
            return Y.astype(complex)
        self._points.add(point)
        self._solves += Y.shape[1]
        return self.shifts.solve(z, Y)

    def moments(self, rule: Quadrature, V: np.ndarray, n_moments: int, first: int) -> np.ndarray:
        """S_k of the probes V, numbered from `first`, with shape (rows, probes, moments)."""
        pencil, nodes, weights = self.pencil, rule.nodes, rule.moment_weights(n_moments)

        def step() -> Step:
            probes = sketch_of(pencil.comm, V[:, 0], pencil.layout.indices())
            settings = [len(nodes), n_moments, first, V.shape[1]]
            return pencil_step("quadrature points", pencil, settings, [*rule.ends, probes])

        sum_of = partial(self._integrate, nodes, weights, pencil.weighed(V), first=first)
        at_once, unpack = self.grid.shape.points, partial(in_layout_of, pencil)
        return kept_sum(pencil.comm, step, sum_of, len(nodes), at_once, unpack)

    def refine(self, rule: Quadrature, values: np.ndarray, X: np.ndarray) -> np.ndarray:
        """S_0 of approximate eigenvectors X.

        With r = Ax - theta Bx, (zB - A)^-1 Bx = (x + (zB - A)^-1 r) / (z - theta). Solving for
        the small r keeps the error of inexact solves small too.
        """
        misfit = self.pencil.A.times(X) - self.pencil.weighed(X) * values
        points = range(len(rule.nodes))
        correction = self._integrate(rule.nodes, rule.moment_weights(1), misfit, points, values)
        return X * rule.gain(values) + correction[:, :, 0]

    def groups(self) -> list[dict[str, Any]]:
        """What each group has solved so far."""
        mine = {
            "ranks": self.grid.ranks(),
            "points": sorted(self._points),
            "columns": sorted(self._probes),
            "factorisations": self.shifts.factorisations,
            "solves": self._solves,
            "inertias": self._inertias,
        }
        return self.grid.across.allgather(mine)


def _add_real_parts(sums: np.ndarray, P: np.ndarray, weights: np.ndarray) -> None:
    """sums[i, c, k] += Re(P[i, c] weights[k]), with no temporary if `sums` is contiguous."""
    if P.size:
        parts, total = P.view(np.float64).reshape(-1, 2).T, np.ascontiguousarray(sums)
        mix = np.column_stack([weights.real, -weights.imag])
        dgemm(1.0, mix, parts, beta=1.0, c=total.reshape(-1, len(weights)).T, overwrite_c=True)
        if total is not sums:
            sums[...] = total


def counting_shape(pencil: Pencil) -> GridShape:
    """One group of all ranks if they can factorise together, which fits whatever can fit."""
    size = pencil.comm.size
    is_shared = not pencil.is_sparse or can_factorise_together(pencil.comm)
    return GridShape(1, 1, size) if is_shared else GridShape(size, 1, 1)


@contextmanager
def resolvent_on_grid(
    pencil: Pencil, shape: GridShape, iterative: bool = False, most_flops: float = np.inf
) -> Iterator[Resolvent]:
    """Split the ranks and give each group the pencil; all is freed on leaving. Collective."""
    with ProcessGrid(pencil.layout, shape) as grid:
        resolvent = Resolvent(pencil, grid, iterative, most_flops)
        with releasing(grid.layout.comm) as owned:
            owned.callback(resolvent.shifts.close)
            yield resolvent
