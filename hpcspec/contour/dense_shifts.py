"""Shifted systems (zB - A) P = Y of a dense pencil, by complex LAPACK on a group of ranks."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, lapack, ldl, solve_triangular

from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.grid import even_shares
from hpcspec.parallel.rows import RowLayout

_PANEL_WIDTH = 128


def _panels(layout: RowLayout) -> list[tuple[int, slice, slice]]:
    """(owner, its local columns, their place in the elimination), dealt to the ranks in turn."""
    counts = np.diff(layout.offsets).tolist()
    width = layout.n if len(counts) == 1 else _PANEL_WIDTH
    panels, done = [], 0
    for start, stop in pairwise(range(0, max(counts) + width, width)):
        for owner, count in enumerate(counts):
            if (size := min(stop, count) - start) > 0:
                panels.append((owner, slice(start, start + size), slice(done, done + size)))
                done += size
    return panels


class DenseShifts:
    """Gaussian elimination with partial pivoting, each rank updating its own columns.

    The matrix is symmetric, so a rank's rows are also its columns. Taking panels from the ranks
    in turn only reorders the unknowns, and keeps all ranks busy to the end.
    """

    method = "lapack"
    has_inertia = True

    def __init__(self, A: np.ndarray, B: np.ndarray, layout: RowLayout) -> None:
        self.A, self.B, self.layout = A, B, layout
        self._panels = _panels(layout)

    def close(self) -> None:
        """Nothing is held between solves."""

    def group_bytes(self) -> float:
        """What the ranks of a group hold between them during a solve."""
        return 64.0 * self.layout.n**2

    def count_below(self, shift: float) -> int:
        """The number of eigenvalues below `shift`, by Sylvester's law of inertia. Collective."""
        comm = self.layout.comm
        _, D, _ = ldl(all_rows(comm, self.A - shift * self.B))
        return comm.bcast(int((eigvalsh_tridiagonal(D.diagonal(), D.diagonal(-1)) < 0).sum()))

    def solve(self, z: complex, Y: np.ndarray) -> np.ndarray:
        """This rank's rows of P, from its rows of the real Y. Collective."""
        comm, n_local = self.layout.comm, self.layout.n_local
        my_sides = all_rows(comm, Y)[:, even_shares(Y.shape[1], comm.size)[comm.rank]]
        columns = np.vstack([z * self.B - self.A, my_sides.T]).T
        self._eliminate(columns)
        return self._substitute(columns[:, :n_local], all_rows(comm, columns[:, n_local:].T).T)

    def _eliminate(self, columns: np.ndarray) -> None:
        """Turn this rank's columns, and its right-hand sides after them, into those of U."""
        comm, pending = self.layout.comm, 0
        for owner, local, place in self._panels:
            size = place.stop - place.start
            if comm.rank == owner:
                panel, pivots, _ = lapack.zgetrf(columns[place.start :, local])
                columns[place, local], pending = panel[:size], local.stop
            else:
                panel = np.empty((len(columns) - place.start, size), complex, order="F")
                pivots = np.empty(size, np.int32)
            comm.Bcast(panel, owner)
            comm.Bcast(pivots, owner)
            if pending < columns.shape[1]:
                rest = lapack.zlaswp(columns[place.start :, pending:], pivots)
                top = solve_triangular(
                    panel[:size], rest[:size], lower=True, unit_diagonal=True, check_finite=False
                )
                columns[place, pending:] = top
                columns[place.stop :, pending:] = rest[size:] - (top.T @ panel[size:].T).T

    def _substitute(self, U: np.ndarray, Y: np.ndarray) -> np.ndarray:
        comm = self.layout.comm
        P = np.empty((U.shape[1], Y.shape[1]), complex)
        solved = len(P)
        for owner, local, place in reversed(self._panels):
            known = reduced(comm, U[place, solved:] @ P[solved:])
            if comm.rank == owner:
                P[local] = solve_triangular(U[place, local], Y[place] - known, check_finite=False)
                solved = local.start
        return P
