"""The SLEPc solve that converges and certifies a Laplacian's eigenpairs."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.assemble import with_unit_diagonal
from hpcspec.linalg.petsc import failures_as, load_petsc, petsc_matrix
from hpcspec.linalg.subspace import Problem
from hpcspec.parallel.errors import ConvergenceError, InputError

# SLEPc's LOBPCG needs five rows for each column of its block.
_ROWS_PER_COLUMN = 5


@dataclass(frozen=True, eq=False)
class SlepcPairs:
    """The ascending pairs after the null vectors, orthonormal in `Problem.mass`."""

    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray
    method: str
    iterations: int


def is_steered(comm: MPI.Comm) -> bool:
    """Whether the user has given any -eps_ option. Collective; does not start PETSc."""
    names = os.environ.get("PETSC_OPTIONS", "").split()
    if "petsc4py.PETSc" in sys.modules:
        names = [f"-{name}" for name in sys.modules["petsc4py.PETSc"].Options().getAll()]
    return comm.allreduce(any(name.startswith("-eps_") for name in names), op=MPI.LOR)


def _normalised_laplacian(problem: Problem) -> Any:
    """I - M^-1/2 W M^-1/2, whose eigenvectors are M^1/2 times those of the pencil."""
    graph, scale = problem.operator.graph, problem.operator.mass**-0.5
    rows = graph.rows()
    ends = np.repeat(scale, np.diff(graph.indptr)) * graph.halo.extend(scale)[graph.columns]
    rows.data = -rows.data * ends
    return petsc_matrix(with_unit_diagonal(rows, graph.layout), graph.layout)


def _set_method(comm: MPI.Comm, eps: Any, roomy: bool, steered: bool) -> None:
    """LOBPCG, which unlike Krylov-Schur starts from a whole block, unless the options differ."""
    PETSc, SLEPc = load_petsc(comm)
    if not (steered and PETSc.Options().hasName("eps_type")):
        eps.setType(SLEPc.EPS.Type.LOBPCG if roomy else SLEPc.EPS.Type.LAPACK)
    if steered:
        eps.setFromOptions()
    elif eps.getType() == SLEPc.EPS.Type.LOBPCG:
        # The default preconditioner would factorise a singular matrix.
        eps.getST().getKSP().getPC().setType(PETSc.PC.Type.NONE)


def solve(
    problem: Problem, start: np.ndarray, target: float, max_iter: int, steered: bool
) -> SlepcPairs:
    """Converge the pairs from the columns of `start` to residuals below `target`. Collective.

    With `steered`, PETSc's options have the last word.
    """
    PETSc, SLEPc = load_petsc(problem.comm)
    count, n_null, root = problem.count, problem.n_null, np.sqrt(problem.mass)
    with ExitStack() as owned:

        def own(petsc_object: Any) -> Any:
            owned.callback(petsc_object.destroy)
            return petsc_object

        matrix = own(_normalised_laplacian(problem))
        matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
        columns = [own(matrix.createVecRight()) for _ in range(count)]
        for vector, column in zip(columns, (start[:, :count] * root[:, None]).T, strict=True):
            vector.setArray(column)

        eps = own(SLEPc.EPS().create(problem.comm))
        eps.setOperators(matrix)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setWhichEigenpairs(SLEPc.EPS.Which.SMALLEST_REAL)
        eps.setConvergenceTest(SLEPc.EPS.Conv.ABS)
        eps.setTolerances(target, None if steered else max_iter)
        failure = InputError if steered else ConvergenceError
        blame = "SLEPc refused the -eps_ options" if steered else "SLEPc broke down"
        with failures_as(PETSc, failure, blame):
            eps.setDimensions(count)
            _set_method(problem.comm, eps, matrix.getSize()[0] >= _ROWS_PER_COLUMN * count, steered)
            # Some methods ignore a deflation space; those of the user's choice find the zeros.
            deflated = n_null if eps.getType() == SLEPc.EPS.Type.LOBPCG and not steered else 0
            if deflated:
                eps.setDimensions(count - deflated)
                eps.setDeflationSpace(columns[:deflated])
            eps.setInitialSpace(columns[deflated:])
            eps.solve()
        found, wanted = max(eps.getConverged() + deflated - n_null, 0), count - n_null
        if found < wanted:
            raise ConvergenceError(f"SLEPc converged {found} of {wanted} eigenpairs")

        # Options can change the order of the pairs.
        values = np.array([eps.getEigenvalue(pair).real for pair in range(count - deflated)])
        order = np.argsort(values, kind="stable")[n_null - deflated :]
        vectors, residuals = np.empty((wanted, len(root))), np.empty(wanted)
        for i, pair in enumerate(order.tolist()):
            eps.getEigenpair(pair, columns[0])
            vectors[i] = columns[0].getArray(readonly=True) / root
            residuals[i] = eps.getErrorEstimate(pair)
            if not deflated:  # Only our own settings make that estimate the residual itself.
                residuals[i] = eps.computeError(pair, SLEPc.EPS.ErrorType.ABSOLUTE)
        method, iterations = eps.getType(), eps.getIterationNumber()
        return SlepcPairs(values[order], vectors.T, residuals, method, iterations)
