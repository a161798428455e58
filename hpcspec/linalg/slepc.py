"""The SLEPc solve that converges and certifies an operator's lowest eigenpairs."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.petsc import failures_as, load_petsc
from hpcspec.linalg.subspace import Problem
from hpcspec.parallel.errors import ConvergenceError, InputError, releasing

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
        # Converged start vectors need only a test, and the work space goes by the block.
        eps.setLOBPCGBlockSize(1)


def solve(
    problem: Problem, start: np.ndarray, target: float, max_iter: int, steered: bool
) -> SlepcPairs:
    """Converge the pairs from the columns of `start` to residuals below `target`. Collective.

    With `steered`, PETSc's options have the last word.
    """
    PETSc, SLEPc = load_petsc(problem.comm)
    count, n_null, root = problem.count, problem.n_null, np.sqrt(problem.mass)
    with releasing(problem.comm) as owned:

        def own(petsc_object: Any) -> Any:
            owned.callback(petsc_object.destroy)
            return petsc_object

        matrix = problem.operator.for_petsc(owned)
        matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
        columns = [own(matrix.createVecRight()) for _ in range(count)]
        for vector, column in zip(columns, (start[:, :count] * root[:, None]).T, strict=True):
            vector.setArray(column)

        eps = own(SLEPc.EPS().create(problem.comm))
        eps.setOperators(matrix)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setWhichEigenpairs(SLEPc.EPS.Which.SMALLEST_REAL)
        eps.setConvergenceTest(SLEPc.EPS.Conv.ABS)
        # A method of the user's choice may have little use for the start, and need many restarts.
        restarts = max(10 * max_iter, matrix.getSize()[0] // 10)
        eps.setTolerances(target, restarts if steered else max_iter)
        failure = InputError if steered else ConvergenceError
        blame = "SLEPc refused the -eps_ options" if steered else "SLEPc broke down"
        with failures_as(PETSc, failure, blame):
            eps.setDimensions(count)
            if matrix.getType() == PETSc.Mat.Type.LRC:  # It has no entries to factorise.
                eps.getST().getKSP().getPC().setType(PETSc.PC.Type.NONE)
            _set_method(problem.comm, eps, matrix.getSize()[0] >= _ROWS_PER_COLUMN * count, steered)
            # Some methods ignore a deflation space; those of the user's choice find the zeros.
            is_ours = eps.getType() == SLEPc.EPS.Type.LOBPCG and not steered
            deflated = n_null if is_ours else 0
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
            if not is_ours:  # Only our own settings make that estimate the residual itself.
                residuals[i] = eps.computeError(pair, SLEPc.EPS.ErrorType.ABSOLUTE)
        method, iterations = eps.getType(), max(eps.getIterationNumber(), 0)
        return SlepcPairs(values[order], vectors.T, residuals, method, iterations)
