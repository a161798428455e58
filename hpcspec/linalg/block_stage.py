"""The fast stage in front of SLEPc: it improves a block by whichever method suits the spectrum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg import chebyshev, lobpcg
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.multilevel import Hierarchy
from hpcspec.linalg.subspace import Problem, Subspace
from hpcspec.parallel.report import activities
from hpcspec.parallel.resuming import safe_point

# A block whose Ritz values all lie below this belongs to a graph that coarsens well.
_MESH_LIKE = 0.2
# A first round leaves values of about a quarter of the graph's dimension, over its own degree. In
# more than five dimensions, labels are settled before coarse graphs have repaid their making.
_FEW_DIMENSIONS = 1.3
# Points in space need no such round, given this many neighbourhoods for each column.
_NEIGHBOURHOODS_PER_COLUMN = 50
# A filter that gains less than this power of e in a round is better used as a preconditioner, or
# replaced by multigrid.
_WORTHWHILE_ROUND = 1.2
_LABEL_TOLERANCE = 0.02
_LABEL_ROUNDS = 100
# A gap that counts in a mesh's spectrum is far wider than one beside an expander's crowded values.
_VALUE_TOLERANCE, _MESH_VALUE_TOLERANCE, _GAP_TOLERANCE = 0.003, 0.025, 0.04
_ROUNDS_PER_SPREAD_TEST = 5
_FLOAT32_RESIDUAL = 1e-6
_ROUNDING = 1e-13
# Residuals this small that have not halved in so many rounds are as small as rounding allows.
_STALL_LEVEL, _STALL_ROUNDS = 1e-11, 25


class Localised(Exception):
    """The eigenvectors gather on so little of the graph that the caller has no use for them."""


def _is_plainly_a_mesh(problem: Problem) -> bool:
    """Whether a first round would only tell what is known."""
    graph = problem.operator.graph
    if not graph.is_spatial or problem.operator.regularised:
        return False
    mean_degree = problem.comm.allreduce(len(graph.weights)) / graph.layout.n
    return graph.layout.n > _NEIGHBOURHOODS_PER_COLUMN * mean_degree * problem.width


def _reordered(subspace: Subspace, positions: np.ndarray) -> Subspace:
    """The same with neighbours close together, which spares both cache misses and messages."""
    problem = subspace.problem
    problem.operator.release()
    graph = problem.operator.graph.permuted(positions)
    component = graph.layout.place(problem.component, positions)
    problem = replace(problem, operator=Laplacian(graph, graph.degrees), component=component)
    return subspace.moved(problem, graph.layout.place(subspace.block, positions))


class BlockStage:
    """Collective. `problem` and `subspace` may hold the vertices in an order of their own."""

    def __init__(
        self, problem: Problem, start: Subspace | None = None, is_for_labels: bool = False
    ) -> None:
        self._rounds = {"filter": 1, "lobpcg": 0}
        self._hierarchy: Hierarchy | None = None
        self._positions: np.ndarray | None = None
        self._steps: Iterator[Subspace] | None = None
        self._levels: list[int] = []
        if start or not _is_plainly_a_mesh(problem):
            self.subspace = start or chebyshev.first_round(problem)
            reach = self.subspace.values[-1] * chebyshev.first_degree(problem)
            if not self._is_mesh_like() or (is_for_labels and reach > _FEW_DIMENSIONS):
                return
            del self.subspace
        self.subspace = self._multigrid(problem).start()
        if problem.operator.graph.is_scattered():
            self._positions, self._hierarchy = self._multigrid(problem).nested_positions(), None
            self.subspace = _reordered(self.subspace, self._positions)

    @property
    def problem(self) -> Problem:
        return self.subspace.problem

    def _is_mesh_like(self) -> bool:
        # Regularised eigenvectors are not smooth, so coarse graphs know nothing of them.
        return self.subspace.values[-1] < _MESH_LIKE and not self.problem.operator.regularised

    def _multigrid(self, problem: Problem) -> Hierarchy:
        self._hierarchy = self._hierarchy or Hierarchy(problem)
        self._levels = self._hierarchy.sizes
        return self._hierarchy

    def in_given_order(self, rows: np.ndarray) -> np.ndarray:
        """Rows of the working order, returned to where the caller's graph has them."""
        if self._positions is None:
            return rows
        return self.problem.operator.graph.layout.fetch(rows, self._positions)

    def _preconditioner(self) -> lobpcg.Preconditioner:
        if not self._is_mesh_like():
            return partial(chebyshev.precondition, self.problem)
        return self._multigrid(self.problem).precondition

    def _advance(self, wanted_gain: float, dtype: Any, only_filter: bool = False) -> None:
        safe_point(self.problem.comm)
        activities.note(f"round {sum(self._rounds.values()) + 1}")
        least = self.problem.least_spread
        is_due = sum(self._rounds.values()) % _ROUNDS_PER_SPREAD_TEST == 0
        if least and is_due and self.subspace.spread() < least:
            raise Localised
        if self._steps is None:
            plan = chebyshev.Plan(self.problem, self.subspace.values, dtype)
            # An early block's Ritz values say little, so an expander gets a second round anyway.
            is_early = not self._levels and self._rounds["filter"] < 2
            if only_filter or is_early or plan.rate * plan.longest > _WORTHWHILE_ROUND:
                self.subspace = chebyshev.next_round(self.subspace, wanted_gain, dtype)
                self._rounds["filter"] += 1
                return
            self._steps = lobpcg.iterate(self.subspace, self._preconditioner(), dtype)
        had_no_hierarchy = not self._levels
        self.subspace = next(self._steps)
        self._rounds["lobpcg"] += 1
        if had_no_hierarchy and self._is_mesh_like():
            self._steps = None  # The graph has turned out to be mesh-like after all.

    def _row_error(self, count: int, earlier: Subspace) -> float:
        now = self.subspace
        gap = max(1 - now.values[count - 1] / max(now.values[-1], 1e-30), 1e-4)
        # The narrower the gap, the smaller the share of the error that one round removes.
        return min(now.row_error(count), now.row_change(earlier, count) / gap**0.5)

    def reach_labels(self, counts: Sequence[int], max_iter: int) -> float | None:
        """Iterate until rows of each width in `counts` can be clustered; their error, or None."""
        error = np.inf if self._levels else max(map(self.subspace.row_error, counts))
        for _ in range(min(max_iter, _LABEL_ROUNDS)):
            if error < _LABEL_TOLERANCE:
                break
            earlier = self.subspace
            self._advance(min(2 * error / _LABEL_TOLERANCE, 20), np.float32)
            error = max(self._row_error(count, earlier) for count in counts)
            if self.subspace.estimated_residuals().max() < _FLOAT32_RESIDUAL:
                break  # More rounds in this precision would settle nothing.
        self._steps = None
        return float(error) if error < _LABEL_TOLERANCE else None

    def reach_values(self) -> None:
        """Iterate until the wanted Ritz values fall by little, beside their size or widest gap."""
        for _ in range(_LABEL_ROUNDS):
            earlier = np.sqrt(self.subspace.values[: self.problem.count])
            # LOBPCG would spend its time on telling apart values that only need to be near.
            self._advance(20, np.float32, only_filter=not self._is_mesh_like())
            now = np.sqrt(self.subspace.values[: self.problem.count])
            share = _MESH_VALUE_TOLERANCE if self._is_mesh_like() else _VALUE_TOLERANCE
            allowed = max(share * now[-1], _GAP_TOLERANCE * np.diff(now)[1:].max(initial=0))
            if (earlier - now).max() <= allowed:
                break
        self._steps = None

    def reach_residual(self, tol: float, max_iter: int) -> float:
        """Iterate until the wanted subspace is off by about `tol`; return the residual for that."""
        problem = self.problem
        longest_row = np.diff(problem.operator.graph.indptr).max(initial=1)
        floor = max(_ROUNDING, 4e-15 * problem.comm.allreduce(longest_row, op=MPI.MAX) ** 0.5)
        excess, history = np.inf, []
        for _ in range(max_iter):
            self._advance(2 * excess, np.float64)
            values, last_wanted = self.subspace.values, self.subspace.values[problem.count - 1]
            target = max(tol * max(values[-1] - last_wanted, 0.01 * last_wanted), floor)
            history.append(self.subspace.estimated_residuals().max())
            if min(history[:-_STALL_ROUNDS], default=np.inf) < min(2 * min(history), _STALL_LEVEL):
                target = max(target, 4 * min(history))
            excess = history[-1] / (0.8 * target)
            if excess < 1:  # The test rows can miss a residual that sits on a few vertices.
                history[-1] = self.subspace.residuals().max()
                excess = history[-1] / (0.8 * target)
            if excess < 1:
                break
        self._steps = None
        return target

    def facts(self) -> dict[str, Any]:
        return {"rounds": self._rounds, "levels": self._levels}
