"""The largest eigenpairs of the modularity matrix M = W - resolution d d^T / vol (Newman 2006)."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg import slepc
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.assemble import with_unit_diagonal
from hpcspec.linalg.modularity_operator import ModularityOperator
from hpcspec.linalg.modularity_stage import ModularityStage
from hpcspec.linalg.petsc import failures_as, load_petsc, petsc_matrix
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.subspace import Problem
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.report import Report
from hpcspec.parallel.threads import one_thread

_DENSE_VERTICES = 400
_DENSE_FALLBACK_VERTICES = 4000
# Eigenvalues of the operator that differ by less are copies of one.
_TIE = 1e-12


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with one_thread():
        values, vectors = np.linalg.eigh(matrix)
    return values, vectors


def _dense_pairs(operator: ModularityOperator) -> tuple[np.ndarray, np.ndarray]:
    """All of the operator's pairs, ascending."""
    weights, places = operator.graph.gathered()
    spike = np.zeros(len(weights))
    spike[places] = operator.spike
    spike = reduced(operator.comm, spike)
    matrix = np.outer(spike, spike) - weights / operator.radius
    values, vectors = on_first_rank(operator.comm, _eigh, matrix)
    return values + operator.top / operator.radius, vectors[places]


def _settle_copies(problem: Problem, values: np.ndarray, vectors: np.ndarray) -> None:
    """Turn each repeated eigenvalue's vectors, in place, to a basis that only the seed decides."""
    borders = np.r_[0, np.flatnonzero(np.diff(values) > _TIE) + 1, len(values)]
    for start, stop in zip(borders[:-1], borders[1:], strict=True):
        used = min(stop, problem.count) - start
        if stop - start > 1 and used > 0:
            probes = uniform(substream(problem.seed, "copies"), problem.operator.graph.ids, used)
            overlaps = reduced(problem.comm, vectors[:, start:stop].T @ (probes - 0.5))
            rotation = on_first_rank(problem.comm, np.linalg.qr, overlaps)[0]
            vectors[:, start : start + used] = vectors[:, start:stop] @ rotation


def _petsc_operator(operator: ModularityOperator, owned: ExitStack) -> Any:
    """The operator as PETSc's sparse matrix with a low-rank correction."""
    PETSc, _ = load_petsc(operator.comm)
    layout, rows = operator.graph.layout, operator.graph.rows()
    rows.data = rows.data / -operator.top
    rows = with_unit_diagonal(rows, layout)
    rows.data *= operator.top / operator.radius
    sparse = petsc_matrix(rows, layout)
    owned.callback(sparse.destroy)
    size = ((layout.n_local, layout.n), (PETSc.DECIDE, 1))
    spike = PETSc.Mat().createDense(size, comm=operator.comm)
    owned.callback(spike.destroy)
    spike.setUp()
    spike.getDenseArray()[:, 0] = operator.spike
    spike.assemble()
    matrix = PETSc.Mat().createLRC(sparse, spike, None, None)
    owned.callback(matrix.destroy)
    matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    return matrix


def _slepc_pairs(
    operator: ModularityOperator, start: np.ndarray, target: float, max_iter: int, steered: bool
) -> slepc.SlepcPairs:
    """Converge the operator's lowest pairs from the columns of `start`."""
    PETSc, SLEPc = load_petsc(operator.comm)
    comm, count = operator.comm, start.shape[1]
    with ExitStack() as owned:
        matrix = _petsc_operator(operator, owned)
        columns = [matrix.createVecRight() for _ in range(count)]
        for vector, column in zip(columns, start.T, strict=True):
            owned.callback(vector.destroy)
            vector.setArray(column)
        eps = SLEPc.EPS().create(comm)
        owned.callback(eps.destroy)
        eps.setOperators(matrix)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setWhichEigenpairs(SLEPc.EPS.Which.SMALLEST_REAL)
        eps.setConvergenceTest(SLEPc.EPS.Conv.ABS)
        # A single-vector method has little use for the start, and needs many restarts.
        eps.setTolerances(target, 10 * max_iter if steered else max_iter)
        failure = InputError if steered else ConvergenceError
        blame = "SLEPc refused the -eps_ options" if steered else "SLEPc broke down"
        with failures_as(PETSc, failure, blame):
            eps.setDimensions(count)
            eps.getST().getKSP().getPC().setType(PETSc.PC.Type.NONE)
            slepc._set_method(comm, eps, matrix.getSize()[0] >= 5 * count, steered)
            if not steered and eps.getType() == SLEPc.EPS.Type.LOBPCG:
                # Converged start vectors need only a test, and its work space goes by the block.
                eps.setLOBPCGBlockSize(1)
            eps.setInitialSpace(columns)
            eps.solve()
        if eps.getConverged() < count:
            raise ConvergenceError(f"SLEPc converged {eps.getConverged()} of {count} eigenpairs")
        values = np.array([eps.getEigenvalue(pair).real for pair in range(count)])
        order = np.argsort(values, kind="stable")
        vectors, residuals = np.empty((count, len(start))), np.empty(count)
        for i, pair in enumerate(order.tolist()):
            eps.getEigenpair(pair, columns[0])
            vectors[i] = columns[0].getArray(readonly=True)
            residuals[i] = eps.getErrorEstimate(pair)
            if steered:
                residuals[i] = eps.computeError(pair, SLEPc.EPS.ErrorType.ABSOLUTE)
        method, iterations = eps.getType(), max(eps.getIterationNumber(), 0)
        return slepc.SlepcPairs(values[order], vectors.T, residuals, method, iterations)


def _certified(
    operator: ModularityOperator, values: np.ndarray, start: np.ndarray, target: float,
    max_iter: int, steered: bool, report: Report,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    pairs = _slepc_pairs(operator, start, target, max_iter, steered)
    # Ritz values bound eigenvalues from above, so a larger value means a skipped eigenvalue.
    if steered and (pairs.values > values + 2 * pairs.residuals.max() + 1e-13).any():
        report.warn(
            f"SLEPc's {pairs.method} skipped an eigenvalue under the given -eps_ options, "
            "so the solve was repeated without them"
        )
        pairs = _slepc_pairs(operator, start, target, max_iter, steered=False)
    report.facts["eigensolver"].update(
        solver="slepc",
        slepc_type=pairs.method,
        slepc_iterations=pairs.iterations,
        residuals=(pairs.residuals * operator.radius).tolist(),
    )
    return pairs.values, pairs.vectors


def _solved_densely(
    problem: Problem, operator: ModularityOperator, max_iter: int, steered: bool, report: Report
) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = _dense_pairs(operator)
    _settle_copies(problem, values, vectors)
    values, vectors = values[: problem.count], vectors[:, : problem.count].copy()
    report.facts["eigensolver"].update(solver="dense")
    if steered:
        return _certified(operator, values, vectors, 1e-12, max_iter, True, report)
    return values, vectors


def _solved_by_blocks(
    problem: Problem, operator: ModularityOperator, tol: float, max_iter: int, steered: bool,
    report: Report,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    stage, wanted = ModularityStage(problem, operator), slice(0, problem.count)
    target = stage.converge(tol, max_iter)
    report.facts["eigensolver"].update(rounds={"filter": stage.rounds}, products=stage.products)
    values, block, residuals = stage.values, stage.block, stage.residuals[wanted]
    del stage
    operator.release()
    _settle_copies(problem, values, block)
    try:
        return _certified(
            operator, values[wanted], block[:, wanted], target, max_iter, steered, report
        )
    except ConvergenceError as failure:
        if steered and residuals.max() < target:
            raise ConvergenceError(f"{failure} under the given -eps_ options") from None
        raise ConvergenceError(
            f"{failure}; residuals of up to {residuals.max() * operator.radius:.1e} went in, and "
            f"must fall below {target * operator.radius:.1e}. "
            f"Raise max_iter={max_iter} or tol={tol:g}"
        ) from None


def require_edges(graph: Adjacency) -> None:
    """Collective."""
    if not graph.layout.comm.allreduce(len(graph.weights) > 0, op=MPI.LOR):
        raise InputError("the graph has no edges, so it has no modularity matrix")


def top_modularity_pairs(
    graph: Adjacency,
    count: int,
    *,
    resolution: float = 1.0,
    seed: int,
    report: Report,
    tol: float = 1e-8,
    max_iter: int = 500,
) -> tuple[np.ndarray, np.ndarray]:
    """M's `count` algebraically largest eigenvalues, descending, and orthonormal vectors.

    Collective. The vectors are this rank's rows, in the graph's order; `count` is at most the
    number of vertices. Components and isolated vertices need no care.
    """
    comm, n = graph.layout.comm, graph.layout.n
    require_edges(graph)
    operator = ModularityOperator(graph, resolution, seed)
    problem = Problem(operator, np.zeros(graph.layout.n_local, np.int32), 0, count, seed)
    is_tiny = n <= max(_DENSE_VERTICES, 5 * problem.width)
    needed = 32 * n * n if is_tiny else 32 * problem.width * n / comm.size
    work = f"finding {count:,} eigenvectors of {n:,} vertices"
    require_memory(comm, needed, work, "ask for fewer, or use more hosts")
    steered = slepc.is_steered(comm)
    report.facts["eigensolver"] = {"converged": True}
    if is_tiny:
        values, vectors = _solved_densely(problem, operator, max_iter, steered, report)
    else:
        try:
            values, vectors = _solved_by_blocks(problem, operator, tol, max_iter, steered, report)
        except ConvergenceError as failure:
            if steered or n > _DENSE_FALLBACK_VERTICES:
                raise
            report.facts["eigensolver"].update(fallback=str(failure))
            values, vectors = _solved_densely(problem, operator, max_iter, steered, report)
    _settle_copies(problem, values, vectors)
    fix_signs(comm, vectors, graph.ids)
    return operator.modularity_values(values), vectors
