"""The one front to the lowest eigenpairs of L u = lambda D u."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from hpcspec.linalg import slepc
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.block_stage import BlockStage
from hpcspec.linalg.dense import dense_eigenpairs
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.subspace import Problem
from hpcspec.linalg.tall import ritz_pairs
from hpcspec.parallel.errors import ConvergenceError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.report import Report

_DENSE_VERTICES = 400
_ALWAYS_EXACT_VERTICES = 2000
_DENSE_FALLBACK_VERTICES = 4000


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: np.ndarray
    vectors: np.ndarray
    """This rank's rows of D-orthogonal vectors of one length; with `converged`, U^T D U = I."""
    converged: bool
    """False when the vectors are only good enough for labels, and the values only estimates."""


def _dense_start(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK's pairs, with the exact null vectors in place of its mixtures of them."""
    values, vectors = dense_eigenpairs(problem.operator.graph, problem.operator.mass)
    null = np.empty((len(vectors), problem.n_null))
    problem.set_null_vectors(null)
    basis = np.hstack([null, vectors[:, : problem.count]])
    inner = reduced(problem.comm, basis.T @ (basis * problem.mass[:, None]))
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
    if steered and (pairs.values > values[rest] + 2 * pairs.residuals.max() + 1e-13).any():
        report.warn(
            f"SLEPc's {pairs.method} skipped an eigenvalue under the given -eps_ options, "
            "so the solve was repeated without them"
        )
        pairs = slepc.solve(problem, start, target, max_iter, steered=False)
    report.facts["eigensolver"].update(
        solver="slepc",
        slepc_type=pairs.method,
        slepc_iterations=pairs.iterations,
        residuals=[0.0] * problem.n_null + pairs.residuals.tolist(),
    )
    values, vectors = values[: problem.count].copy(), start[:, : problem.count].copy()
    found, vectors[:, rest] = np.maximum(pairs.values, 0), pairs.vectors
    # Where the two agree to rounding, the block's sums of differences have more correct digits.
    values[rest] = np.where(np.abs(found - values[rest]) < 1e-14, values[rest], found)
    return values, vectors


def _solved_densely(problem: Problem, max_iter: int, steered: bool, report: Report) -> Eigenpairs:
    values, vectors = _dense_start(problem)
    report.facts["eigensolver"].update(solver="dense")
    if steered:
        values, vectors = _certified(problem, values, vectors, 1e-12, max_iter, True, report)
    return Eigenpairs(values, vectors, converged=True)


def _solved_by_blocks(
    problem: Problem, tol: float, max_iter: int, may_stop: bool, steered: bool, report: Report
) -> Eigenpairs:
    stage, count, facts = BlockStage(problem), problem.count, report.facts["eigensolver"]
    error = stage.reach_labels(max_iter) if may_stop else None
    if error is not None:
        values, residuals = stage.subspace.values[:count], stage.subspace.estimated_residuals()
        facts.update(stage.facts(), solver="filter", converged=False, row_error=error)
        facts.update(estimates=values.tolist(), residuals=residuals.tolist())
        return Eigenpairs(values, stage.in_given_order(stage.subspace.block[:, :count]), False)
    target = stage.reach_residual(tol, max_iter)
    facts.update(stage.facts())
    values, block = stage.subspace.values, stage.subspace.block
    stage.problem.operator.release()
    try:
        values, vectors = _certified(
            stage.problem, values, block, target, max_iter, steered, report
        )
    except ConvergenceError as failure:
        worst = stage.subspace.residuals().max()
        if steered and worst < target:
            raise ConvergenceError(f"{failure} under the given -eps_ options") from None
        raise ConvergenceError(
            f"{failure}; residuals of up to {worst:.1e} went in, and must fall below "
            f"{target:.1e}. Raise max_iter={max_iter} or tol={tol:g}"
        ) from None
    return Eigenpairs(values, stage.in_given_order(vectors), converged=True)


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
    report.facts["eigensolver"] = {"converged": True}
    is_tiny = n <= max(_DENSE_VERTICES, 5 * problem.width)
    # The least that the solve takes: a few n x n matrices, or a few float32 blocks.
    needed = 32 * n * n if is_tiny else 12 * problem.width * n / comm.size
    work = f"finding {count:,} eigenvectors of {n:,} vertices"
    require_memory(comm, needed, work, "ask for fewer, or use more hosts")
    if is_tiny:
        pairs = _solved_densely(problem, max_iter, steered, report)
    else:
        may_stop = labels_suffice and not steered and n > _ALWAYS_EXACT_VERTICES
        try:
            pairs = _solved_by_blocks(problem, tol, max_iter, may_stop, steered, report)
        except ConvergenceError as failure:
            if steered or n > _DENSE_FALLBACK_VERTICES:
                raise
            report.facts["eigensolver"].update(fallback=str(failure))
            pairs = _solved_densely(problem, max_iter, steered, report)
    if pairs.converged:  # From the solvers' mass of mean 1 to D itself.
        pairs.vectors[:] /= np.sqrt(comm.allreduce(graph.degrees.sum()) / n)
    return pairs
