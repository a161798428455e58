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
from hpcspec.linalg.petsc import load_petsc, petsc_matrix
from hpcspec.linalg.subspace import Problem
from hpcspec.parallel.errors import ConvergenceError, InputError

# SLEPc's LOBPCG needs five rows for each column of its block.
_ROWS_PER_COLUMN = 5


@dataclass(frozen=True, eq=False)
class SlepcPairs:
    """The wanted pairs after the null vectors, with vectors orthonormal in `Problem.mass`."""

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
    """I - D^-1/2 W D^-1/2, whose eigenvectors are D^1/2 times those of the pencil."""
    graph, scale = problem.operator.graph, problem.operator.mass**-0.5
    rows = graph.rows()
    ends = np.repeat(scale, np.diff(graph.indptr)) * graph.halo.extend(scale)[graph.columns]
    rows.data = -rows.data * ends
    return petsc_matrix(with_unit_diagonal(rows, graph.layout), graph.layout)


def solve(
    problem: Problem, start: np.ndarray, target: float, max_iter: int, steered: bool
) -> SlepcPairs:
    """Converge the pairs from the columns of `start` to residuals below `target`. Collective.

    With `steered`, PETSc's options have the last word.
    """
    PETSc, SLEPc = load_petsc(problem.comm)
    wanted, root = problem.count - problem.n_null, np.sqrt(problem.mass)
    with ExitStack() as owned:

        def own(petsc_object: Any) -> Any:
            owned.callback(petsc_object.destroy)
            return petsc_object

        matrix = own(_normalised_laplacian(problem))
        matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
        columns = [own(matrix.createVecRight()) for _ in range(problem.count)]
        scaled = (start[:, : problem.count] * root[:, None]).T
        for vector, column in zip(columns, scaled, strict=True):
            vector.setArray(column)

        eps = own(SLEPc.EPS().create(problem.comm))
        eps.setOperators(matrix)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setWhichEigenpairs(SLEPc.EPS.Which.SMALLEST_REAL)
        eps.setDimensions(wanted)
        eps.setConvergenceTest(SLEPc.EPS.Conv.ABS)
        eps.setTolerances(target, None if steered else max_iter)
        eps.setDeflationSpace(columns[: problem.n_null])
        eps.setInitialSpace(columns[problem.n_null :])
        roomy = matrix.getSize()[0] - problem.n_null >= _ROWS_PER_COLUMN * wanted
        eps.setType(SLEPc.EPS.Type.LOBPCG if roomy else SLEPc.EPS.Type.LAPACK)
        try:
            if steered:
                eps.setFromOptions()
            elif roomy:
                transform = own(eps.getST())
                transform.setType(SLEPc.ST.Type.PRECOND)
                own(own(transform.getKSP()).getPC()).setType(PETSc.PC.Type.NONE)
            eps.solve()
        except PETSc.Error as error:
            if not steered:
                raise
            reason = str(error).strip().splitlines()[-1].partition("] ")[2]
            raise InputError(f"SLEPc refused the -eps_ options: {reason}") from error
        if eps.getConverged() < wanted:
            raise ConvergenceError(f"SLEPc converged {eps.getConverged()} of {wanted} eigenpairs")

        values, residuals = np.empty(wanted), np.empty(wanted)
        vectors = np.empty((wanted, len(root)))
        for i in range(wanted):
            values[i] = eps.getEigenpair(i, columns[0]).real
            vectors[i] = columns[0].getArray(readonly=True) / root
            residuals[i] = eps.computeError(i, SLEPc.EPS.ErrorType.ABSOLUTE)
        return SlepcPairs(values, vectors.T, residuals, eps.getType(), eps.getIterationNumber())
