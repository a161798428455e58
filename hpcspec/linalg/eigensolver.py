"""The one front to the lowest eigenpairs of L u = lambda D u."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg import chebyshev, lobpcg, slepc
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.dense import dense_eigenpairs
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.multilevel import Hierarchy
from hpcspec.linalg.subspace import Problem, Subspace
from hpcspec.linalg.tall import gram, ritz_pairs
from hpcspec.parallel.errors import ConvergenceError
from hpcspec.parallel.report import Report

_DENSE_VERTICES = 400
_ALWAYS_EXACT_VERTICES = 2000
# A block whose Ritz values all lie below this belongs to a graph that coarsens well.
_MESH_LIKE = 0.2
# Below this rate per product, a multigrid step gains more than a filter of the same cost.
_SLOW_RATE = 0.03
_LABEL_TOLERANCE = 0.02
_LABEL_ROUNDS = 25


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: np.ndarray
    vectors: np.ndarray
    """This rank's rows of D-orthogonal vectors of one length; with `converged`, U^T D U = I."""
    converged: bool
    """False when the vectors are only good enough for labels, and the values only estimates."""


def _reordered(problem: Problem, positions: np.ndarray) -> Problem:
    """The problem with neighbours close together, which spares both cache misses and messages."""
    problem.operator.release()
    graph = problem.operator.graph.permuted(positions)
    component = graph.layout.place(problem.component, positions)
    return replace(problem, operator=Laplacian(graph, graph.degrees), component=component)


class _BlockStage:
    """Improves a subspace by whichever of the filter and multigrid suits its spectrum."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rounds = {"filter": 1, "multigrid": 0}
        self.hierarchy: Hierarchy | None = None
        self._positions: np.ndarray | None = None
        self._steps: Iterator[Subspace] | None = None
        self.subspace = chebyshev.first_round(problem)
        if self.subspace.values[-1] < _MESH_LIKE:
            del self.subspace
            self.hierarchy = Hierarchy(problem)
            if problem.operator.graph.is_scattered():
                self._positions = self.hierarchy.nested_positions()
                self.problem = _reordered(problem, self._positions)
                self.hierarchy = Hierarchy(self.problem)
            self.subspace = self.hierarchy.start()

    def in_given_order(self, rows: np.ndarray) -> np.ndarray:
        """Rows of the working order, returned to where the caller's graph has them."""
        if self._positions is None:
            return rows
        return self.problem.operator.graph.layout.fetch(rows, self._positions)

    def _advance(self, wanted_gain: float, dtype: Any) -> None:
        if self._steps is None:
            is_slow = chebyshev.convergence_rate(self.subspace) < _SLOW_RATE
            if not (is_slow and self.subspace.values[-1] < _MESH_LIKE):
                self.subspace = chebyshev.next_round(self.subspace, wanted_gain, dtype)
                self.rounds["filter"] += 1
                return
            self.hierarchy = self.hierarchy or Hierarchy(self.problem)
            self._steps = lobpcg.iterate(self.subspace, self.hierarchy.solve, dtype)
        self.subspace = next(self._steps)
        self.rounds["multigrid"] += 1

    def reach_labels(self, max_iter: int) -> float | None:
        """Iterate until the rows are settled enough to cluster; return their error, or None."""
        error = self.subspace.row_error() if self.hierarchy is None else np.inf
        for _ in range(min(max_iter, _LABEL_ROUNDS)):
            if error < _LABEL_TOLERANCE:
                break
            earlier = self.subspace
            self._advance(min(2 * error / _LABEL_TOLERANCE, 20), np.float32)
            values = self.subspace.values
            gap = max(1 - values[self.problem.count - 1] / max(values[-1], 1e-30), 1e-4)
            # The narrower the gap, the smaller the share of the error that one round removes.
            error = min(self.subspace.row_error(), self.subspace.row_change(earlier) / gap**0.5)
        self._steps = None
        return float(error) if error < _LABEL_TOLERANCE else None

    def target(self, tol: float) -> float:
        """The residual at which the wanted subspace is off by about `tol`. Collective."""
        longest_row = np.diff(self.problem.operator.graph.indptr).max(initial=1)
        rounding = 4e-15 * self.problem.comm.allreduce(longest_row, op=MPI.MAX) ** 0.5
        values, last_wanted = self.subspace.values, self.subspace.values[self.problem.count - 1]
        return max(tol * max(values[-1] - last_wanted, 0.01 * last_wanted), rounding)

    def reach_residual(self, tol: float, max_iter: int) -> None:
        excess = np.inf
        for _ in range(max_iter):
            self._advance(2 * excess, np.float64)
            goal = 0.8 * self.target(tol)
            excess = self.subspace.estimated_residuals().max() / goal
            if excess < 1 and (excess := self.subspace.residuals().max() / goal) < 1:
                break
        self._steps = None

    def facts(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "levels": self.hierarchy.sizes if self.hierarchy else []}


def _dense_start(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK's pairs, with the exact null vectors in place of its mixtures of them."""
    values, vectors = dense_eigenpairs(problem.operator.graph, problem.operator.mass)
    null = np.empty((len(vectors), problem.n_null))
    problem.set_null_vectors(null)
    basis = np.hstack([null, vectors[:, : problem.count]])
    inner = gram(problem.comm, basis, problem.mass, basis)[0]
    energy = np.diag(np.r_[np.zeros(problem.n_null), values[: problem.count]]) * inner.diagonal()
    values, coefficients = ritz_pairs(inner, energy, problem.n_null, 1e-3 / problem.count)
    return values[: problem.count], basis @ coefficients[:, : problem.count]


def _certified(
    problem: Problem, values: np.ndarray, start: np.ndarray, target: float, max_iter: int,
    steered: bool, report: Report,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    rest = slice(problem.n_null, problem.count)
    pairs = slepc.solve(problem, start, target, max_iter, steered)
    # Ritz values bound eigenvalues from above, so a larger value means a skipped eigenvalue.
    if steered and (np.sort(pairs.values) > values[rest] + 2 * pairs.residuals.max() + 1e-13).any():
        report.warn(
            f"SLEPc's {pairs.method} skipped an eigenvalue under the given -eps_ options, "
            "so the solve was repeated without them"
        )
        pairs = slepc.solve(problem, start, target, max_iter, steered=False)
    order = np.argsort(pairs.values, kind="stable")
    report.facts["eigensolver"].update(
        solver="slepc",
        slepc_type=pairs.method,
        slepc_iterations=pairs.iterations,
        residuals=[0.0] * problem.n_null + pairs.residuals[order].tolist(),
    )
    values, vectors = values[: problem.count].copy(), start[:, : problem.count].copy()
    values[rest], vectors[:, rest] = np.maximum(pairs.values[order], 0), pairs.vectors[:, order]
    return values, vectors


def lowest_eigenpairs(
    graph: Adjacency,
    component: np.ndarray,
    count: int,
    *,
    seed: int,
    report: Report,
    tol: float = 1e-8,
    max_iter: int = 500,
    labels_suffice: bool = False,
) -> Eigenpairs:
    """The `count` lowest pairs, starting with the components' indicators. Collective.

    `component` numbers the components from 0. There must be fewer than `count` of them, and no
    isolated vertex. With `labels_suffice`, a large graph's solve may stop unconverged.
    """
    comm, n = graph.layout.comm, graph.layout.n
    n_null = comm.allreduce(int(component.max(initial=0)), op=MPI.MAX) + 1
    problem = Problem(Laplacian(graph, graph.degrees), component, n_null, count, seed)
    steered = slepc.is_steered(comm)
    facts = report.facts["eigensolver"] = {"converged": True}

    if n <= max(_DENSE_VERTICES, 5 * problem.width):
        values, vectors = _dense_start(problem)
        facts.update(solver="dense")
        if steered:
            values, vectors = _certified(problem, values, vectors, 1e-12, max_iter, True, report)
    else:
        stage = _BlockStage(problem)
        may_stop = labels_suffice and not steered and n > _ALWAYS_EXACT_VERTICES
        error = stage.reach_labels(max_iter) if may_stop else None
        if error is not None:
            values = stage.subspace.values[:count]
            residuals = stage.subspace.estimated_residuals().tolist()
            facts.update(stage.facts(), solver="filter", converged=False, row_error=error)
            facts.update(estimates=values.tolist(), residuals=residuals)
            return Eigenpairs(
                values, stage.in_given_order(stage.subspace.block[:, :count]), converged=False
            )
        stage.reach_residual(tol, max_iter)
        facts.update(stage.facts())
        values, block, target = stage.subspace.values, stage.subspace.block, stage.target(tol)
        problem = stage.problem
        problem.operator.release()
        try:
            values, vectors = _certified(problem, values, block, target, max_iter, steered, report)
        except ConvergenceError as failure:
            raise ConvergenceError(
                f"{failure} (max_iter={max_iter}); residuals of up to "
                f"{stage.subspace.residuals().max():.1e} went in, and must fall below "
                f"{target:.1e}. Raise max_iter or tol"
            ) from None
        vectors = stage.in_given_order(vectors)
    vectors /= np.sqrt(comm.allreduce(graph.degrees.sum()) / n)
    return Eigenpairs(values, vectors, converged=True)
