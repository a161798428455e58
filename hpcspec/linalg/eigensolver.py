"""The one front to the lowest eigenpairs of (L + T) u = lambda M u, with M = D + T.

The diagonal T regularises the degrees, and is 0 unless its entries are given as `tau`.
"""

from __future__ import annotations

from collections.abc import Sequence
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
_POWER_STEPS = 4


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: np.ndarray
    vectors: np.ndarray
    """This rank's rows of M-orthogonal vectors of one length; with `converged`, U^T M U = I."""
    converged: bool
    """False when the vectors are only good enough for labels, and the values only estimates."""


def _dense_start(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK's pairs, with the exact null vectors in place of its mixtures of them."""
    operator = problem.operator
    values, vectors = dense_eigenpairs(operator.graph, operator.mass, operator.regularised)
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
    problem: Problem, tol: float, max_iter: int, label_counts: Sequence[int], steered: bool,
    report: Report,
) -> Eigenpairs:  # fmt: skip
    stage, count, facts = BlockStage(problem), problem.count, report.facts["eigensolver"]
    error = stage.reach_labels(label_counts, max_iter) if label_counts else None
    if error is not None:
        values, residuals = stage.subspace.values[:count], stage.subspace.estimated_residuals()
        facts.update(stage.facts(), solver="filter", converged=False, row_error=error)
        facts.update(residuals=residuals.tolist())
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


def _spectral_radius_bound(graph: Adjacency, mass: np.ndarray) -> float:
    """No eigenvalue of M^-1 W exceeds the most that it stretches a positive vector's entries."""
    vector = np.sqrt(graph.degrees / mass)
    for _ in range(_POWER_STEPS):
        vector = np.maximum(vector, 1e-100)
        stretches = graph.times(vector) / mass / vector
        vector *= np.sqrt(stretches)  # Half a step, which does not oscillate around a hub.
    return graph.layout.comm.allreduce(float(stretches.max(initial=0)), op=MPI.MAX)


def _posed(
    graph: Adjacency, component: np.ndarray, count: int, tau: np.ndarray | None, seed: int,
    least_spread: float,
) -> tuple[Problem, float]:  # fmt: skip
    """The problem, and the factor by which its spectrum was stretched about 1 to fill [0, 2]."""
    comm, n = graph.layout.comm, graph.layout.n
    if tau is not None:
        radius = _spectral_radius_bound(graph, graph.degrees + tau)
        operator, n_null = Laplacian(graph, radius * (graph.degrees + tau), regularised=True), 0
    else:
        radius, operator = 1.0, Laplacian(graph, graph.degrees)
        n_null = comm.allreduce(int(component.max(initial=0)), op=MPI.MAX) + 1
    problem = Problem(operator, component, n_null, count, seed, least_spread)
    # The least that a solve takes: a few n x n matrices, or a few float32 blocks.
    needed = 32 * n * n if _is_tiny(problem) else 12 * problem.width * n / comm.size
    work = f"finding {count:,} eigenvectors of {n:,} vertices"
    require_memory(comm, needed, work, "ask for fewer, or use more hosts")
    return problem, 1 / radius


def _is_tiny(problem: Problem) -> bool:
    return problem.operator.graph.layout.n <= max(_DENSE_VERTICES, 5 * problem.width)


def _unstretched(values: np.ndarray, stretch: float) -> np.ndarray:
    return values / stretch + (1 - 1 / stretch)


def estimate_eigenvalues(
    graph: Adjacency, component: np.ndarray, count: int, *, tau: np.ndarray | None, seed: int,
    least_spread: float = 0.0,
) -> np.ndarray:  # fmt: skip
    """`lowest_eigenpairs`' values, from above and just well enough to see gaps. Collective."""
    problem, stretch = _posed(graph, component, count, tau, seed, least_spread)
    if _is_tiny(problem):
        return _unstretched(_dense_start(problem)[0], stretch)
    stage = BlockStage(problem)
    stage.reach_values()
    return _unstretched(stage.subspace.values[:count], stretch)


def lowest_eigenpairs(
    graph: Adjacency,
    component: np.ndarray,
    count: int,
    *,
    seed: int,
    report: Report,
    tau: np.ndarray | None = None,
    tol: float = 1e-8,
    max_iter: int = 500,
    label_counts: Sequence[int] = (),
    least_spread: float = 0.0,
) -> Eigenpairs:
    """The `count` lowest pairs, which without `tau` start with the components' indicators.

    Collective. `component` numbers the components from 0. There must be fewer than `count` of
    them, and no isolated vertex. With `label_counts`, a large graph's solve may stop unconverged,
    once each of those numbers of leading columns is good enough to cluster. A slow solve raises
    `Localised` if the vectors' `spread` is below `least_spread`.
    """
    comm, n = graph.layout.comm, graph.layout.n
    problem, stretch = _posed(graph, component, count, tau, seed, least_spread)
    steered = slepc.is_steered(comm)
    report.facts["eigensolver"] = {"converged": True}
    facts = report.facts["eigensolver"]
    if _is_tiny(problem):
        pairs = _solved_densely(problem, max_iter, steered, report)
    else:
        if steered or n <= _ALWAYS_EXACT_VERTICES:
            label_counts = ()
        try:
            pairs = _solved_by_blocks(problem, tol, max_iter, label_counts, steered, report)
        except ConvergenceError as failure:
            if steered or n > _DENSE_FALLBACK_VERTICES:
                raise
            facts.update(fallback=str(failure))
            pairs = _solved_densely(problem, max_iter, steered, report)
    values = _unstretched(pairs.values, stretch)
    if "residuals" in facts:
        facts.update(residuals=[residual / stretch for residual in facts["residuals"]])
    if pairs.converged:  # From the solvers' mass of mean 1 to M itself.
        pairs.vectors[:] /= np.sqrt(comm.allreduce(problem.operator.mass.sum()) * stretch / n)
    else:
        facts.update(estimates=values.tolist())
    return Eigenpairs(values, pairs.vectors, pairs.converged)
