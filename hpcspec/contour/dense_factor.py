"""The LU factors of a dense symmetric matrix, real or complex, shared among ranks."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.linalg import get_lapack_funcs, solve_triangular

from hpcspec.parallel.exchange import all_rows, broadcast, reduced
from hpcspec.parallel.rows import RowLayout

_PANEL_WIDTH = 192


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


def _unit_lower_solve(square: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return solve_triangular(square, sides, lower=True, unit_diagonal=True, check_finite=False)


class DenseFactor:
    """Gaussian elimination with partial pivoting, each rank updating its own columns. Collective.

    The matrix is symmetric, so a rank's rows are also its columns. Taking panels from the ranks
    in turn only reorders the unknowns, and keeps all ranks busy to the end.
    """

    def __init__(self, rows: np.ndarray, layout: RowLayout, overwrite: bool = False) -> None:
        self.layout, self._panels = layout, _panels(layout)
        self._columns = (np.asarray if overwrite else np.array)(rows, order="C").T
        self._getrf, self._laswp = get_lapack_funcs(("getrf", "laswp"), (self._columns,))
        self._pivots = np.zeros(layout.n, np.int32)
        self._eliminate()

    def _swap_rows(self, columns: np.ndarray, place: slice) -> None:
        self._laswp(columns, self._pivots, k1=place.start, k2=place.stop - 1, overwrite_a=True)

    def _eliminate(self) -> None:
        comm, columns, pending = self.layout.comm, self._columns, 0
        for owner, local, place in self._panels:
            size, pivots = place.stop - place.start, self._pivots[place]
            if comm.rank == owner:
                panel, swaps, _ = self._getrf(columns[place.start :, local], overwrite_a=True)
                columns[place.start :, local], pending = panel, local.stop
                pivots[:] = swaps + place.start
            else:
                panel = np.empty((len(columns) - place.start, size), columns.dtype, order="F")
            broadcast(comm, panel, owner)
            broadcast(comm, pivots, owner)
            if pending < columns.shape[1]:
                self._swap_rows(columns[:, pending:], place)
                top = _unit_lower_solve(panel[:size], columns[place, pending:])
                columns[place, pending:] = top
                columns[place.stop :, pending:] -= (top.T @ panel[size:].T).T

    def solve(self, Y: np.ndarray) -> np.ndarray:
        """This rank's rows of the solution, from its rows of Y. Collective."""
        comm, columns = self.layout.comm, self._columns
        sides = np.array(all_rows(comm, Y), columns.dtype, order="F")
        for owner, local, place in self._panels:
            if comm.rank == owner:
                self._swap_rows(sides, place)
                sides[place] = _unit_lower_solve(columns[place, local], sides[place])
                sides[place.stop :] -= columns[place.stop :, local] @ sides[place]
            broadcast(comm, sides, owner)
        solution = np.empty(Y.shape, columns.dtype)
        solved = len(solution)
        for owner, local, place in reversed(self._panels):
            rest = sides[place] - reduced(comm, columns[place, solved:] @ solution[solved:])
            if comm.rank == owner:
                solution[local] = solve_triangular(columns[place, local], rest, check_finite=False)
                solved = local.start
        return solution
