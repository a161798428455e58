"""Shifted systems of a sparse pencil, by PETSc on a group of ranks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.contour.petsc_system import (
    FACTORISING,
    Budget,
    Fill,
    FillError,
    System,
    direct_solver,
    minimum_degree_order,
)
from hpcspec.contour.thin_factor import ThinFactor
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.rows import RowLayout

SOLVE_PREFIX = "contour_"
INERTIA_PREFIX = "inertia_"
# The block form has four times the entries of A - sB's factor, and needs room to work.
_BYTES_PER_FACTOR_ENTRY = 4 * 8 * 2


def user_chose_iterations(comm: MPI.Comm) -> bool:
    """Whether PETSc's options ask for an iterative solver at the contour's points. Collective."""
    options = load_petsc(comm)[0].Options(SOLVE_PREFIX)
    return options.getString("pc_type", FACTORISING[0]) not in FACTORISING


def can_factorise_together(comm: MPI.Comm) -> bool:
    """Whether a matrix can be factorised by several ranks. Collective."""
    return direct_solver(load_petsc(comm)[0], 2) is not None


class SparseShifts:
    """All methods are collective over the group."""

    def __init__(
        self, A: sp.csr_array, B: sp.csr_array, layout: RowLayout, budget: Budget, iterative: bool
    ) -> None:
        self.layout, self._budget = layout, budget
        PETSc, _ = load_petsc(layout.comm)
        self._direct = None if iterative else direct_solver(PETSc, layout.comm.size)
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
        self._order: np.ndarray | slice = slice(None)
        self._places: np.ndarray | None = None
        self._thin: ThinFactor | None = None
        if self.has_inertia:
            self._reorder()
        if self._places is not None and not PETSc.Options(INERTIA_PREFIX).getAll():
            self._thin = ThinFactor.of(self._both, self._places, budget)
        self.fill = (
            self._thin.fill if self._thin else Fill(layout.comm.allreduce(self._both.nnz), 0)
        )
        """Without a thin factor, only a lower bound until a real shift has been factorised."""
        self._systems: dict[str, System] = {}
        self._factored_at: dict[str, complex] = {}
        self.factorisations = 0
        """Those made for `solve`, or the set-ups of its preconditioner."""

    def _reorder(self) -> None:
        """A thin factor needs an order of elimination, and it keeps MUMPS in the cache too."""
        order = minimum_degree_order(self._shifted(0), self.layout)
        if order is not None:
            self._order, self._places = order, np.empty(len(order), np.int32)
            self._places[order] = np.arange(len(order))
            rows = self._both[order]
            parts = (rows.data, self._places[rows.indices], rows.indptr)
            # The matrix is symmetric, and transposing sorts the columns sooner than sorting does.
            self._both = sp.csc_array(parts, shape=rows.shape).tocsr()

    def close(self) -> None:
        """Free the factors."""
        self._thin = None
        self._factored_at.clear()
        while self._systems:
            self._systems.popitem()[1].destroy()

    def group_bytes(self) -> float:
        """What the ranks of a group hold between them during a complex solve."""
        return _BYTES_PER_FACTOR_ENTRY * self.fill.entries

    def _factor(self, prefix: str, rows: sp.csr_array, layout: RowLayout, at: complex) -> System:
        if prefix not in self._systems:
            paired = prefix == SOLVE_PREFIX
            self._systems[prefix] = System(rows, layout, prefix, self._direct, self._budget, paired)
        system, n = self._systems[prefix], self.layout.n
        self._factored_at.pop(prefix, None)
        try:
            if not system.factor(rows):
                raise _unsolved(system, at)
        except FillError as error:
            raise type(error)(
                f"the factors of this {n:,} x {n:,} pencil {error}; use more hosts, or iterate "
                f"with -{SOLVE_PREFIX}ksp_type and -{SOLVE_PREFIX}pc_type"
            ) from None
        self._factored_at[prefix] = at
        return system

    def _shifted(self, shift: float) -> sp.csr_array:
        both = self._both
        values = both.data.real - shift * both.data.imag
        return sp.csr_array((values, both.indices, both.indptr), shape=both.shape)

    def _real_system(self, shift: float) -> System:
        if shift != self._factored_at.get(INERTIA_PREFIX):
            system = self._factor(INERTIA_PREFIX, self._shifted(shift), self.layout, shift)
            if system.mumps is not None:
                self.fill = system.fill()
        return self._systems[INERTIA_PREFIX]

    def _thin_at(self, shift: float) -> ThinFactor:
        assert self._thin is not None
        if shift != self._factored_at.get("thin"):
            self._thin.factorise(self._shifted(shift))
            self._factored_at["thin"] = shift
        return self._thin

    def count_below(self, shift: float) -> int:
        """The number of eigenvalues below `shift`, by Sylvester's law of inertia."""
        if self._thin and (count := self._thin_at(shift).negative_pivots()) is not None:
            return count
        system = self._real_system(shift)
        if system.mumps is None:
            raise InputError(f"only MUMPS can count; drop the -{INERTIA_PREFIX}pc_ options")
        return system.negative_pivots()

    @property
    def has_quick_solves(self) -> bool:
        return self._thin is not None

    def inverse(self, shift: float) -> Callable[[np.ndarray], np.ndarray]:
        """The product with (A - shift B)^-1."""
        if self._thin and self._thin_at(shift).solves():
            return lambda Y: self._thin_at(shift).solve(Y)
        return lambda Y: self._solved(self._real_system(shift), Y, shift)

    def _solved(self, system: System, Y: np.ndarray, at: complex) -> np.ndarray:
        sides = np.array(Y[self._order].T, type(at), order="C")
        if (solutions := system.solve(sides.view(float))) is None:
            raise _unsolved(system, at)
        solutions = solutions.view(type(at))
        return (solutions if self._places is None else solutions.take(self._places, axis=1)).T

    def _block_form(self, z: complex) -> sp.csr_array:
        both = self._both
        K, coupling = z.real * both.data.imag - both.data.real, -z.imag * both.data.imag
        blocks = np.stack([K, coupling, coupling, -K], axis=1).reshape(-1, 2, 2)
        shape = (2 * both.shape[0], 2 * both.shape[1])
        return sp.bsr_array((blocks, both.indices, both.indptr), shape, blocksize=(2, 2)).tocsr()

    def solve(self, z: complex, Y: np.ndarray) -> np.ndarray:
        """This rank's rows of P in (zB - A) P = Y, from its rows of the real Y.

        With z = x + iy and K = xB - A, that is [[K, -yB], [-yB, -K]] [Re P; Im P] = [Y; 0]. The
        two unknowns of a row are neighbours, so they keep its layout and read as a complex number.
        """
        if z != self._factored_at.get(SOLVE_PREFIX):
            doubled = RowLayout(self.layout.comm, 2 * self.layout.offsets)
            self._factor(SOLVE_PREFIX, self._block_form(z), doubled, z)
            self.factorisations += 1
        return self._solved(self._systems[SOLVE_PREFIX], Y, z)


def _unsolved(system: System, at: complex) -> ConvergenceError:
    return ConvergenceError(
        f"PETSc could not solve the shifted system at {at:.6g}: {system.diagnosis()}"
    )
