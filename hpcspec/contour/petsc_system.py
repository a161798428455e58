"""A sparse symmetric system in PETSc, factorised again and again on one analysis."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.petsc import failures_as, load_petsc, petsc_matrix
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import gigabytes
from hpcspec.parallel.rows import RowLayout

# (package, factorisation, works on several ranks), best first.
_DIRECT_SOLVERS = (
    ("mumps", "cholesky", True),
    ("umfpack", "lu", False),
    ("superlu_dist", "lu", True),
    ("petsc", "lu", False),
)
# Older PETSc versions know these only by their collection's name.
_PROVIDED_BY = {"umfpack": "suitesparse", "amd": "suitesparse"}
FACTORISING = ("cholesky", "lu")
_ITERATIVE_TOLERANCE = 1e-10

# MUMPS's controls, and the errors it reports in INFOG(1).
_MATCHING, _ORDERING, _SCALING, _PAIRING, _SERIAL_ROOT = 6, 7, 8, 12, 13
_HEADROOM, _BLOCKS, _MEGABYTES = 14, 15, 23
_MINIMUM_FILL, _METIS = 2, 5
_NEEDS_HEADROOM = (-8, -9, -11, -14, -17, -20)
_OUT_OF_MEMORY = (-13, -19)
# Percentages of spare workspace, since MUMPS cannot foresee the pivots that it must delay.
_FIRST_HEADROOM, _MOST_HEADROOM = 50, 10_000
# A factor that takes more bytes, and more operations, for each entry of the matrix repays
# the slower ordering by METIS.
_MODEST_BYTES, MODEST_FLOPS = 250, 5000
_LEAST_MEGABYTES = 50


class FillError(InputError):
    """The factors of a sparse matrix would not fit in memory."""


class WorkError(FillError):
    """The factors would take more operations than the caller allows."""


@dataclass(frozen=True)
class Budget:
    """What one factorisation may take."""

    memory: float
    """Bytes on each rank."""
    flops: float = math.inf


@dataclass(frozen=True, order=True)
class Fill:
    entries: float
    flops: float


def has_package(PETSc: Any, name: str) -> bool:
    names = (name, _PROVIDED_BY.get(name, name))
    return name == "petsc" or any(map(PETSc.Sys.hasExternalPackage, names))


def direct_solver(PETSc: Any, n_ranks: int) -> tuple[str, str] | None:
    """The best package that can factorise on so many ranks, and its kind of factorisation."""
    for package, factorisation, parallel in _DIRECT_SOLVERS:
        if (parallel or n_ranks == 1) and has_package(PETSc, package):
            return package, factorisation
    return None


def minimum_degree_order(rows: sp.csr_array, layout: RowLayout) -> np.ndarray | None:
    """An order of elimination for a symmetric matrix on one rank, if SuiteSparse is there."""
    if layout.comm.size > 1 or not has_package(load_petsc(layout.comm)[0], "amd"):
        return None
    matrix = petsc_matrix(rows, layout)
    orders = matrix.getOrdering("amd")
    order = orders[0].getIndices()
    for handle in (matrix, *orders):
        handle.destroy()
    return order


class System:
    """A KSP on a matrix whose values change while its pattern stays. All is collective."""

    def __init__(
        self,
        rows: sp.csr_array,
        layout: RowLayout,
        prefix: str,
        direct: tuple[str, str] | None,
        budget: Budget,
        is_paired: bool,
    ) -> None:
        """A system that `is_paired` has 2 x 2 blocks for entries; any other gives the inertia."""
        self.PETSc, _ = load_petsc(layout.comm)
        self.layout, self.comm, self._prefix, self._direct = layout, layout.comm, prefix, direct
        self._nonzeros, self._most_flops = self.comm.allreduce(rows.nnz), budget.flops
        self._megabytes = max(int(budget.memory / 1e6), 1)
        modest = _LEAST_MEGABYTES + _MODEST_BYTES * self._nonzeros // (self.comm.size * 10**6)
        self._controls = {
            _MATCHING: 0,  # With _PAIRING, this keeps the first shift's values out of the analysis.
            _PAIRING: 1,
            _SCALING: 0,  # The pencil comes balanced.
            _ORDERING: _MINIMUM_FILL,
            _HEADROOM: _FIRST_HEADROOM,
            # A cap is the only way to see the analysis before the factorisation is paid for.
            _MEGABYTES: min(modest, self._megabytes),
        }
        # ScaLAPACK's pivots on the last front would be missing from the inertia.
        self._controls |= {_BLOCKS: -2} if is_paired else {_SERIAL_ROOT: 1}
        self._is_tentative, self._failure = True, 0
        self.matrix = petsc_matrix(rows, layout)
        for option in ("SYMMETRIC", "SYMMETRY_ETERNAL", "NO_OFF_PROC_ENTRIES"):
            self.matrix.setOption(getattr(self.PETSc.Mat.Option, option), True)
        self._values: np.ndarray | None = rows.data
        self._create_solver()

    def _create_solver(self) -> None:
        self.ksp = self.PETSc.KSP().create(self.comm)
        self.ksp.setOptionsPrefix(self._prefix)
        self.ksp.setOperators(self.matrix)
        self.ksp.setTolerances(rtol=_ITERATIVE_TOLERANCE)
        self.pc = self.ksp.getPC()
        if self._direct is not None:
            self.ksp.setType("preonly")
            self.pc.setType(self._direct[1])
            self.pc.setFactorSolverType(self._direct[0])
        with failures_as(self.PETSc, InputError, f"PETSc refused the -{self._prefix} options"):
            self.ksp.setFromOptions()
        self.mumps: Any = None
        """The factor, if MUMPS makes it."""
        if self.pc.getType() in FACTORISING and self.pc.getFactorSolverType() == "mumps":
            self.pc.setFactorSetUpSolverType()
            self.mumps = self.pc.getFactorMatrix()
            for control, value in self._controls.items():
                self.mumps.setMumpsIcntl(control, value)

    def _destroy_solver(self) -> None:
        for handle in (self.mumps, self.pc, self.ksp):
            if handle is not None:
                handle.destroy()

    def destroy(self) -> None:
        self._destroy_solver()
        self.matrix.destroy()

    def factor(self, rows: sp.csr_array) -> bool:
        """Take new values and set the solver up. False if a factorisation broke down."""
        if rows.data is not self._values:
            index = self.PETSc.IntType
            pattern = (part.astype(index, copy=False) for part in (rows.indptr, rows.indices))
            self.matrix.setValuesCSR(*pattern, rows.data)
            self.matrix.assemble()
        self._values = None
        while True:
            self.pc.setUp()
            if not self.comm.allreduce(self._broke_down(), op=MPI.LOR):
                return True
            can_retry = self.mumps is not None and self._make_room()
            self._failure = self.mumps.getMumpsInfog(1) if self.mumps is not None else 0
            # PETSc never calls a MUMPS instance again once it has failed.
            self._destroy_solver()
            self._create_solver()
            if not can_retry:
                return False

    def _broke_down(self) -> bool:
        if hasattr(self.pc, "getFailedReason"):
            return bool(self.pc.getFailedReason())
        # An older petsc4py tells only through a KSP that is set up afresh.
        self.ksp.setConvergedReason(self.PETSc.KSP.ConvergedReason.ITERATING)
        self.ksp.setOperators(self.matrix)
        self.ksp.setUp()
        return self.ksp.getConvergedReason() < 0

    def _make_room(self) -> bool:
        """Change what made MUMPS run out of space, if that is why it failed."""
        code, controls = self.mumps.getMumpsInfog(1), self._controls
        if code not in _NEEDS_HEADROOM + _OUT_OF_MEMORY:
            return False
        if self._is_tentative:
            if (flops := self.mumps.getMumpsRinfog(1)) > self._most_flops:
                raise WorkError(f"take {flops:.1g} operations")
            if flops > MODEST_FLOPS * self._nonzeros:
                controls[_ORDERING] = _METIS  # Where it is missing, MUMPS chooses another.
            controls[_MEGABYTES], self._is_tentative = self._megabytes, False
        elif code in _NEEDS_HEADROOM and controls[_HEADROOM] <= _MOST_HEADROOM:
            controls[_HEADROOM] *= 4
        else:
            needed = max(self.mumps.getMumpsInfog(16), self._megabytes)
            raise FillError(
                f"fill in to about {gigabytes(needed * 1e6)} on one rank, but there is room for "
                f"{gigabytes(self._megabytes * 1e6)}"
            )
        return True

    def diagnosis(self) -> str:
        if self._failure < 0:
            return f"MUMPS failed with INFOG(1) = {self._failure}"
        return (
            f"{self.ksp.getType()} with the preconditioner {self.pc.getType()} failed; "
            f"-{self.ksp.getOptionsPrefix()}ksp_converged_reason shows why"
        )

    def negative_pivots(self) -> int:
        return self.mumps.getMumpsInfog(12)

    def fill(self) -> Fill:
        entries = self.mumps.getMumpsInfog(29)  # Millions, if negative.
        return Fill(entries if entries >= 0 else -entries * 1e6, self.mumps.getMumpsRinfog(3))

    def solve(self, sides: np.ndarray) -> np.ndarray | None:
        """One solution for each row of the C-ordered `sides`, or None if the solver fails."""
        size = ((self.layout.n_local, self.layout.n), (None, len(sides)))
        solutions = np.zeros_like(sides)
        with ExitStack() as owned:
            matrices = []
            for values in (sides, solutions):
                matrices.append(
                    self.PETSc.Mat().createDense(size, array=values.reshape(-1), comm=self.comm)
                )
                owned.callback(matrices[-1].destroy)
            return solutions if self._solve_block(*matrices) else None

    def _solve_block(self, sides: Any, solutions: Any) -> bool:
        if hasattr(self.ksp, "matSolve"):
            self.ksp.matSolve(sides, solutions)
            return self.ksp.getConvergedReason() > 0
        # In an older petsc4py, only a factor takes many right-hand sides at once.
        if self.mumps is not None and self.ksp.getType() == "preonly":
            self.mumps.matSolve(sides, solutions)
            return True
        for column in range(sides.getSize()[1]):
            self.ksp.solve(sides.getDenseColumnVec(column), solutions.getDenseColumnVec(column))
            for matrix in (sides, solutions):
                matrix.restoreDenseColumnVec(column)
            if self.ksp.getConvergedReason() <= 0:
                return False
        return True
