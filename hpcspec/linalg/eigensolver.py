"""The one front to the lowest eigenpairs of (L + T) u = lambda M u, with M = D + T.

The diagonal T regularises the degrees, and is 0 unless its entries are given as `tau`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.block_stage import BlockStage
from hpcspec.linalg.certify import Eigenpairs, Solve, is_tiny, require_room
from hpcspec.linalg.dense import dense_eigenpairs
from hpcspec.linalg.kept_pairs import kept_pairs
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.subspace import Problem
from hpcspec.linalg.tall import ritz_pairs
from hpcspec.linalg.ties import settled_first
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report

ALWAYS_EXACT_VERTICES = 2000
_POWER_STEPS = 4


def _densely(problem: Problem) -> Eigenpairs:
    """LAPACK's pairs, with the exact null vectors in place of its mixtures of them."""
    operator = problem.operator
    values, vectors = dense_eigenpairs(operator.graph, operator.mass, operator.regularised)
    null = np.empty((len(vectors), problem.n_null))
    problem.set_null_vectors(null)
    basis = np.hstack([null, vectors[:, : problem.count]])
    inner = reduced(problem.comm, basis.T @ (basis * problem.mass[:, None]))
    energy = np.diag(np.r_[np.zeros(problem.n_null), values[: problem.count]]) * inner.diagonal()
    values, coefficients = ritz_pairs(inner, energy, problem.n_null, 1e-3 / problem.count)
    return Eigenpairs(values[: problem.count], basis @ coefficients[:, : problem.count])


def by_stage(
    stage: BlockStage, label_counts: Sequence[int], solve: Solve, settle_ties: bool = False
) -> Eigenpairs:
    """Run the stage until labels are settled or, failing that, until SLEPc certifies its pairs."""
    count = stage.problem.count
    is_large = stage.problem.operator.graph.layout.n > ALWAYS_EXACT_VERTICES
    may_stop = label_counts and is_large and not solve.steered
    error = stage.reach_labels(label_counts, solve.max_iter) if may_stop else None
    if error is not None:
        values, block = stage.subspace.values[:count], stage.subspace.block[:, :count]
        residuals = stage.subspace.estimated_residuals().tolist()
        solve.note(**stage.facts(), solver="filter", converged=False)
        solve.note(row_error=error, residuals=residuals)
        return Eigenpairs(values, stage.in_given_order(block), converged=False)
    target = stage.reach_residual(solve.tol, solve.max_iter)
    solve.note(**stage.facts())
    start = Eigenpairs(stage.subspace.values, stage.subspace.block)
    if settle_ties:
        graph, seed = stage.problem.operator.graph, stage.problem.seed
        chosen = settled_first(
            graph.layout.comm, start.values, start.vectors, graph.ids, count, seed
        )
        start = Eigenpairs(start.values, chosen)
    pairs = solve.certified(stage.problem, start, target, lambda: stage.subspace.residuals().max())
    return Eigenpairs(np.maximum(pairs.values, 0), stage.in_given_order(pairs.vectors))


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
    if tau is not None:
        radius = _spectral_radius_bound(graph, graph.degrees + tau)
        operator, n_null = Laplacian(graph, radius * (graph.degrees + tau), regularised=True), 0
    else:
        radius, operator = 1.0, Laplacian(graph, graph.degrees)
        n_null = graph.layout.comm.allreduce(int(component.max(initial=0)), op=MPI.MAX) + 1
    problem = Problem(operator, component, n_null, count, seed, least_spread)
    require_room(problem, 12)  # The least that it takes: three float32 blocks.
    return problem, 1 / radius


def _unstretched(values: np.ndarray, stretch: float) -> np.ndarray:
    return values / stretch + (1 - 1 / stretch)


def estimate_eigenvalues(
    graph: Adjacency, component: np.ndarray, count: int, *, tau: np.ndarray | None, seed: int,
    least_spread: float = 0.0,
) -> np.ndarray:  # fmt: skip
    """`lowest_eigenpairs`' values, from above and just well enough to see gaps. Collective."""
    problem, stretch = _posed(graph, component, count, tau, seed, least_spread)
    if is_tiny(problem):
        return _unstretched(_densely(problem).values, stretch)

    def estimated() -> Eigenpairs:
        stage = BlockStage(problem)
        stage.reach_values()
        return Eigenpairs(stage.subspace.values[:count], np.empty((len(graph.ids), 0)), False)

    return _unstretched(kept_pairs("eigenvalue estimates", problem, [], estimated).values, stretch)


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
    once each of those numbers of leading columns is good enough to cluster; otherwise U^T M U = I.
    A slow solve raises `Localised` if the vectors' `spread` is below `least_spread`.
    """
    comm, n = graph.layout.comm, graph.layout.n
    problem, stretch = _posed(graph, component, count, tau, seed, least_spread)
    solve = Solve(tol, max_iter, report)
    stage = partial(BlockStage, problem, is_for_labels=bool(label_counts))
    run = partial(solve.run, problem, _densely, lambda *_: by_stage(stage(), label_counts, solve))
    pairs = kept_pairs("eigenvectors", problem, [tol, max_iter, list(label_counts)], run, report)
    values = _unstretched(pairs.values, stretch)
    solve.rescale_residuals(1 / stretch)
    if pairs.converged:  # From the solvers' mass of mean 1 to M itself.
        pairs.vectors[:] /= np.sqrt(comm.allreduce(problem.operator.mass.sum()) * stretch / n)
    else:
        solve.note(estimates=values.tolist())
    return Eigenpairs(values, pairs.vectors, pairs.converged)
