"""Shifted systems (zB - A) P = Y of a sparse pencil, by PETSc on a group of ranks."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.petsc import load_petsc, petsc_matrix
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.rows import RowLayout

SOLVE_PREFIX = "contour_"
INERTIA_PREFIX = "inertia_"

# (package, factorisation, works on several ranks), best first.
_DIRECT_SOLVERS = (
    ("mumps", "cholesky", True),
    ("umfpack", "lu", False),
    ("superlu_dist", "lu", True),
    ("petsc", "lu", False),
)
_PROVIDED_BY = {"umfpack": "suitesparse"}
_FACTORISING = ("cholesky", "lu")
_ITERATIVE_TOLERANCE = 1e-10
# Percentages of spare workspace for MUMPS, which cannot foresee the pivots it must delay.
_MUMPS_HEADROOM = (50, 400, 3200)
_MUMPS_SINGULAR = -10
# The block form has four times the entries of A - sB's factor, and needs room to work.
_BYTES_PER_FACTOR_ENTRY = 4 * 8 * 2


def has_package(PETSc: Any, name: str) -> bool:
    return name == "petsc" or PETSc.Sys.hasExternalPackage(_PROVIDED_BY.get(name, name))


def _direct_solver(PETSc: Any, n_ranks: int) -> tuple[str, str] | None:
    for package, factorisation, parallel in _DIRECT_SOLVERS:
        if (parallel or n_ranks == 1) and has_package(PETSc, package):
            return package, factorisation
    return None


def _user_chose_iterations(PETSc: Any) -> bool:
    return PETSc.Options(SOLVE_PREFIX).getString("pc_type", _FACTORISING[0]) not in _FACTORISING


def can_split_rows(comm: MPI.Comm) -> bool:
    """Whether a system can be solved by several ranks together. Collective."""
    PETSc, _ = load_petsc(comm)
    return _user_chose_iterations(PETSc) or _direct_solver(PETSc, 2) is not None


class _System:
    """A KSP on a matrix whose values change while its pattern, and so its analysis, stays."""

    def __init__(self, rows: sp.csr_array, layout: RowLayout, prefix: str) -> None:
        self.PETSc, _ = load_petsc(layout.comm)
        self.comm = layout.comm
        self.matrix = petsc_matrix(rows, layout)
        self.matrix.setOption(self.PETSc.Mat.Option.SYMMETRIC, True)
        self.matrix.setOption(self.PETSc.Mat.Option.SYMMETRY_ETERNAL, True)
        self.matrix.setOption(self.PETSc.Mat.Option.NO_OFF_PROC_ENTRIES, True)
        self.ksp = self.PETSc.KSP().create(layout.comm)
        self.ksp.setOptionsPrefix(prefix)
        self.ksp.setOperators(self.matrix)
        self.ksp.setTolerances(rtol=_ITERATIVE_TOLERANCE)
        self.pc = self.ksp.getPC()
        self.mumps: Any = None
        """The factor, if MUMPS makes it."""

    def configure(self, direct: tuple[str, str] | None) -> None:
        if direct is not None:
            self.ksp.setType("preonly")
            self.pc.setType(direct[1])
            self.pc.setFactorSolverType(direct[0])
        self.ksp.setFromOptions()
        if self.pc.getType() in _FACTORISING and self.pc.getFactorSolverType() == "mumps":
            self.pc.setFactorSetUpSolverType()
            self.mumps = self.pc.getFactorMatrix()
            self.mumps.setMumpsIcntl(14, _MUMPS_HEADROOM[0])

    def factor(self, rows: sp.csr_array) -> bool:
        """Take new values and set the solver up. False if a factorisation broke down."""
        index = self.PETSc.IntType
        for headroom in _MUMPS_HEADROOM:
            if self.mumps is not None and headroom > self.mumps.getMumpsIcntl(14):
                self.mumps.setMumpsIcntl(14, headroom)
            self.matrix.setValuesCSR(
                rows.indptr.astype(index), rows.indices.astype(index), rows.data
            )
            self.matrix.assemble()
            self.pc.setFailedReason(0)
            self.pc.setUp()
            if not self.comm.allreduce(bool(self.pc.getFailedReason()), op=MPI.LOR):
                return True
            if self.mumps is None or self.mumps.getMumpsInfog(1) == _MUMPS_SINGULAR:
                break
        return False

    def destroy(self) -> None:
        for handle in (self.mumps, self.pc, self.ksp, self.matrix):
            if handle is not None:
                handle.destroy()


class SparseShifts:
    """With z = x + iy and K = xB - A, solves [[K, -yB], [-yB, -K]] [Re P; Im P] = [Y; 0].

    The two unknowns of a row are neighbours, so that the block form keeps the rows' layout.
    """

    def __init__(self, A: sp.csr_array, B: sp.csr_array, layout: RowLayout) -> None:
        self.PETSc, _ = load_petsc(layout.comm)
        self.layout = layout
        iterative = _user_chose_iterations(self.PETSc)
        self._direct = None if iterative else _direct_solver(self.PETSc, layout.comm.size)
        if self._direct is None and not iterative:
            raise InputError(
                "this PETSc has neither MUMPS nor SuperLU_DIST, so it cannot factorise on "
                f"{layout.comm.size} ranks; use a grid with 1 as its last number, or iterate "
                f"with -{SOLVE_PREFIX}ksp_type and -{SOLVE_PREFIX}pc_type"
            )
        self.has_inertia = self._direct is not None and self._direct[0] == "mumps"
        self.method = self._direct[0] if self._direct else "iterative"
        # One complex matrix carries both on the union of their patterns.
        self._both = sp.csr_array(A + 1j * B)
        self._both.sort_indices()
        self._factor_entries = layout.comm.allreduce(self._both.nnz)
        self._block_system: _System | None = None
        self._real_system: _System | None = None

    def close(self) -> None:
        """Free the PETSc objects. Collective."""
        for system in (self._block_system, self._real_system):
            if system is not None:
                system.destroy()

    def group_bytes(self) -> float:
        """What a group holds during a solve; only a lower bound until `count_below` has run."""
        return float(_BYTES_PER_FACTOR_ENTRY * self._factor_entries)

    def count_below(self, shift: float) -> int:
        """The number of eigenvalues below `shift`, by Sylvester's law of inertia. Collective."""
        both = self._both
        shifted = sp.csr_array(
            (both.data.real - shift * both.data.imag, both.indices, both.indptr), shape=both.shape
        )
        if self._real_system is None:
            self._real_system = _System(shifted, self.layout, INERTIA_PREFIX)
            self._real_system.configure(self._direct)
            # Pivots that ScaLAPACK takes for the last front would be missing from the count.
            self._real_system.mumps.setMumpsIcntl(13, 1)
        factor = self._real_system.mumps
        if not self._real_system.factor(shifted):
            raise ConvergenceError(
                f"MUMPS failed with INFOG(1) = {factor.getMumpsInfog(1)} when counting the "
                f"eigenvalues below {shift:.6g}; try other limits, or more ranks per group"
            )
        entries = factor.getMumpsInfog(29)
        self._factor_entries = entries if entries >= 0 else -entries * 10**6
        return factor.getMumpsInfog(12)

    def _block_form(self, z: complex) -> sp.csr_array:
        both = self._both
        K, coupling = z.real * both.data.imag - both.data.real, -z.imag * both.data.imag
        blocks = np.stack([K, coupling, coupling, -K], axis=1).reshape(-1, 2, 2)
        shape = (2 * both.shape[0], 2 * both.shape[1])
        return sp.bsr_array((blocks, both.indices, both.indptr), shape, blocksize=(2, 2)).tocsr()

    def solve(self, z: complex, Y: np.ndarray) -> np.ndarray:
        """This rank's rows of P, from its rows of the real Y. Collective."""
        rows = self._block_form(z)
        if self._block_system is None:
            doubled = RowLayout(self.layout.comm, 2 * self.layout.offsets)
            self._block_system = _System(rows, doubled, SOLVE_PREFIX)
            self._block_system.configure(self._direct)
        system = self._block_system
        if system.factor(rows):
            P = self._apply_inverse(system.ksp, Y)
            if system.ksp.getConvergedReason() > 0:
                return P
        raise ConvergenceError(
            f"PETSc could not solve the shifted system at z = {z:.4g} with {system.ksp.getType()} "
            f"and {system.pc.getType()}; -{SOLVE_PREFIX}ksp_converged_reason shows why"
        )

    def _apply_inverse(self, ksp: Any, Y: np.ndarray) -> np.ndarray:
        size = ((2 * len(Y), 2 * self.layout.n), (None, Y.shape[1]))
        # PETSc stores by columns, in which each row's pair of unknowns reads as one complex number.
        sides = np.array(Y.T, complex, order="C")
        P = np.zeros_like(sides)
        with ExitStack() as owned:
            matrices = []
            for values in (sides, P):
                array = values.view(np.float64).reshape(-1)
                matrices.append(
                    self.PETSc.Mat().createDense(size, array=array, comm=self.layout.comm)
                )
                owned.callback(matrices[-1].destroy)
            ksp.matSolve(*matrices)
        return P.T
