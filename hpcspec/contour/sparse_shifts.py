"""Shifted systems (zB - A) P = Y of a sparse pencil, by PETSc on a group of ranks."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.petsc import failures_as, load_petsc, petsc_matrix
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
# MUMPS's controls, and the errors it reports in INFOG(1).
_SERIAL_ROOT, _HEADROOM, _MEGABYTES = 13, 14, 23
_NEEDS_HEADROOM = (-8, -9, -11, -14, -17, -20)
_OUT_OF_MEMORY = (-13, -19)
# Percentages of spare workspace, since MUMPS cannot foresee the pivots that it must delay.
_FIRST_HEADROOM, _MOST_HEADROOM = 50, 10_000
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

    def __init__(
        self,
        rows: sp.csr_array,
        layout: RowLayout,
        prefix: str,
        direct: tuple[str, str] | None,
        controls: dict[int, int],
    ) -> None:
        """`controls` are values of MUMPS's ICNTL, which PETSc's options may override."""
        self.PETSc, _ = load_petsc(layout.comm)
        self.comm, self._prefix, self._direct = layout.comm, prefix, direct
        self._controls = {**controls, _HEADROOM: _FIRST_HEADROOM}
        self.matrix = petsc_matrix(rows, layout)
        for option in ("SYMMETRIC", "SYMMETRY_ETERNAL", "NO_OFF_PROC_ENTRIES"):
            self.matrix.setOption(getattr(self.PETSc.Mat.Option, option), True)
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
        if self.pc.getType() in _FACTORISING and self.pc.getFactorSolverType() == "mumps":
            self.pc.setFactorSetUpSolverType()
            self.mumps = self.pc.getFactorMatrix()
            for control, value in self._controls.items():
                self.mumps.setMumpsIcntl(control, value)

    def _destroy_solver(self) -> None:
        for handle in (self.mumps, self.pc, self.ksp):
            if handle is not None:
                handle.destroy()

    def factor(self, rows: sp.csr_array) -> bool:
        """Take new values and set the solver up. False if a factorisation broke down."""
        index = self.PETSc.IntType
        self.matrix.setValuesCSR(rows.indptr.astype(index), rows.indices.astype(index), rows.data)
        self.matrix.assemble()
        while True:
            self.pc.setUp()
            if not self.comm.allreduce(bool(self.pc.getFailedReason()), op=MPI.LOR):
                return True
            is_cramped = self.mumps is not None and self.mumps.getMumpsInfog(1) in _NEEDS_HEADROOM
            if not is_cramped or self._controls[_HEADROOM] > _MOST_HEADROOM:
                return False
            # PETSc never calls a MUMPS instance again once it has failed.
            self._controls[_HEADROOM] *= 4
            self._destroy_solver()
            self._create_solver()

    def diagnosis(self) -> str:
        if self.mumps is not None and (code := self.mumps.getMumpsInfog(1)) < 0:
            return f"MUMPS failed with INFOG(1) = {code}"
        return (
            f"{self.ksp.getType()} with the preconditioner {self.pc.getType()} failed; "
            f"-{self.ksp.getOptionsPrefix()}ksp_converged_reason shows why"
        )

    def destroy(self) -> None:
        self._destroy_solver()
        self.matrix.destroy()


class SparseShifts:
    """With z = x + iy and K = xB - A, solves [[K, -yB], [-yB, -K]] [Re P; Im P] = [Y; 0].

    The two unknowns of a row are neighbours, so that the block form keeps the rows' layout.
    """

    def __init__(self, A: sp.csr_array, B: sp.csr_array, layout: RowLayout, memory: int) -> None:
        """`memory` is the bytes that each rank may take."""
        self.PETSc, _ = load_petsc(layout.comm)
        self.layout, self._memory = layout, memory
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
            # ScaLAPACK's pivots on the last front would be missing from the count. The cap refuses
            # a factor whose block form could never fit, before it is made.
            controls = {_SERIAL_ROOT: 1, _MEGABYTES: max(self._memory // 3 // 10**6, 1)}
            self._real_system = _System(
                shifted, self.layout, INERTIA_PREFIX, self._direct, controls
            )
        succeeded = self._real_system.factor(shifted)
        factor = self._real_system.mumps
        if not succeeded:
            if factor.getMumpsInfog(1) in _OUT_OF_MEMORY:
                raise InputError(
                    f"the factors of this {self.layout.n:,} x {self.layout.n:,} pencil fill in to "
                    f"about {4 * factor.getMumpsInfog(16) / 1e3:,.3g} GB on one rank, but "
                    f"{self._memory / 1e9:,.3g} GB are free; ask for the lowest eigenvalues with "
                    f"solver='auto', use more hosts, or iterate with -{SOLVE_PREFIX}pc_type"
                )
            raise ConvergenceError(
                f"the eigenvalues below {shift:.6g} could not be counted: "
                f"{self._real_system.diagnosis()}; move that limit slightly"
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
            self._block_system = _System(rows, doubled, SOLVE_PREFIX, self._direct, {})
        system = self._block_system
        if system.factor(rows):
            P = self._apply_inverse(system.ksp, Y)
            if system.ksp.getConvergedReason() > 0:
                return P
        raise ConvergenceError(
            f"PETSc could not solve the shifted system at z = {z:.4g}: {system.diagnosis()}"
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
