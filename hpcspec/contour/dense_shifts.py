"""Shifted systems of a dense pencil, by LAPACK on a group of ranks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from hpcspec.contour.dense_factor import DenseFactor
from hpcspec.parallel.rows import RowLayout


def negative_eigenvalues(matrix: np.ndarray) -> int:
    """How many a symmetric matrix has, by Sylvester's law of inertia. Overwrites it."""
    room, _ = lapack.dsytrf_lwork(len(matrix), lower=True)
    factor, pivots, _ = lapack.dsytrf(matrix.T, lower=True, lwork=int(room), overwrite_a=True)
    # Each 2 x 2 pivot has one eigenvalue of either sign, and marks both its rows as negative.
    return int((factor.diagonal()[pivots > 0] < 0).sum() + (pivots < 0).sum() // 2)


class DenseShifts:
    """All methods are collective over the group."""

    method = "lapack"
    has_quick_solves = False

    def __init__(self, A: np.ndarray, B: np.ndarray, layout: RowLayout, memory: int) -> None:
        """`memory` is the bytes that each rank may take."""
        self.A, self.B, self.layout = A, B, layout
        # Symmetric pivoting does not spread over ranks, so counting needs room on the first.
        self.has_inertia = layout.comm.size == 1 or 12 * layout.n**2 < memory
        self.factorisations = 0
        """Those made for `solve`."""
        self._last: dict[complex, Callable[[np.ndarray], np.ndarray]] = {}

    def close(self) -> None:
        """Free the last point's factors."""
        self._last.clear()

    def group_bytes(self) -> float:
        """What the ranks of a group hold between them during a complex solve."""
        return 48.0 * self.layout.n**2

    def _shifted(self, shift: complex) -> np.ndarray:
        shifted = self.B * -shift
        shifted += self.A
        return shifted

    def count_below(self, shift: float) -> int:
        """The number of eigenvalues below `shift`."""
        comm = self.layout.comm
        whole = self.layout.move(self._shifted(shift), RowLayout.first_only(comm, self.layout.n))
        return comm.bcast(negative_eigenvalues(whole) if comm.rank == 0 else None)

    def inverse(self, shift: complex) -> Callable[[np.ndarray], np.ndarray]:
        """The product with (A - shift B)^-1."""
        return DenseFactor(self._shifted(shift), self.layout, overwrite=True).solve

    def solve(self, z: complex, Y: np.ndarray) -> np.ndarray:
        """This rank's rows of P in (zB - A) P = Y, from its rows of the real Y.

        The factors are kept, so that a group with one point never makes them again.
        """
        if z not in self._last:
            self.close()
            self._last[z] = self.inverse(z)
            self.factorisations += 1
        return self._last[z](-Y)
