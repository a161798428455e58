"""The process grid: quadrature points x right-hand-side blocks x matrix rows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import Route, all_rows, offsets_of, transfer
from hpcspec.parallel.rows import RowLayout, Rows, all_sparse_rows

# Splitting columns leaves a point's factorisation whole, and splitting rows costs traffic.
_FACTORISATION_SHARE = 0.75
ROW_SPEEDUP_EXPONENT = 0.6


class GridShape(NamedTuple):
    points: int
    blocks: int
    rows: int


def check_shape(grid: Any, n_ranks: int) -> GridShape:
    """The user's `grid` option as a shape that holds exactly `n_ranks` ranks."""
    sizes = list(grid) if isinstance(grid, list | tuple | np.ndarray) else []
    if len(sizes) != 3 or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in sizes):
        raise InputError(
            f"grid must be three whole numbers above 0 (points, blocks, rows), not {grid!r}"
        )
    shape = GridShape(*map(int, sizes))
    if math.prod(shape) != n_ranks:
        raise InputError(
            f"grid {'x'.join(map(str, shape))} takes {math.prod(shape)} ranks, but the job has "
            f"{n_ranks}; change either, or leave grid unset to have it chosen"
        )
    return shape


def divisors(n: int) -> list[int]:
    return [d for d in range(1, n + 1) if n % d == 0]


def choose_shape(n_ranks: int, n_points: int, *, rows_needed: int, rows_useful: int) -> GridShape:
    """The quickest shape whose groups have `rows_needed` ranks or more, or else all ranks.

    Groups of more than `rows_useful` ranks are taken to be no faster.
    """

    def cost(shape: GridShape) -> float:
        one_point = _FACTORISATION_SHARE + (1 - _FACTORISATION_SHARE) / shape.blocks
        speedup = min(shape.rows, max(rows_useful, 1)) ** ROW_SPEEDUP_EXPONENT
        return math.ceil(n_points / shape.points) * one_point / speedup

    shapes = [
        GridShape(n_ranks // (rows * blocks), blocks, rows)
        for rows in divisors(n_ranks)
        if rows >= min(rows_needed, n_ranks)
        for blocks in divisors(n_ranks // rows)
    ]
    return min(shapes, key=cost)


def even_shares(n: int, parts: int) -> list[slice]:
    """`n` items in `parts` consecutive, near-equal runs."""
    bounds = offsets_of(n // parts + (np.arange(parts) < n % parts)).tolist()
    return [slice(*pair) for pair in pairwise(bounds)]


class ProcessGrid:
    """The ranks of `home`, in groups that each hold one whole copy of its rows. Collective.

    A group is `shape.rows` consecutive ranks, so that its traffic tends to stay on one host.
    It serves one point and one block of columns at a time. Use as a context manager.
    """

    def __init__(self, home: RowLayout, shape: GridShape) -> None:
        comm = home.comm
        self.home, self.shape = home, shape
        self.n_groups = shape.points * shape.blocks
        self.group, member = divmod(comm.rank, shape.rows)
        group_comm: Any = comm.Split(self.group, member)
        self.layout = RowLayout.even(group_comm, home.n)
        """How this group's ranks share the rows."""
        self.across = comm.Split(member, self.group)
        """The ranks, one from each group, that hold the same rows as this one."""

        # Rows travel through a piece of each rank's share, so that all ranks relay equally much.
        self._pieces = even_shares(self.layout.n_local, self.n_groups)
        self.n_relayed = self._pieces[self.group].stop - self._pieces[self.group].start
        """The rows in this rank's own piece."""
        stops = [
            start + piece.stop
            for start, stop in pairwise(self.layout.offsets)
            for piece in even_shares(stop - start, self.n_groups)
        ]
        members, groups = np.divmod(np.searchsorted(stops, home.indices(), "right"), self.n_groups)
        self._route = Route(comm, groups * shape.rows + members)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.layout.comm.Free()
        self.across.Free()

    def ranks(self) -> list[int]:
        """The ranks of this group."""
        return list(range(self.group * self.shape.rows, (self.group + 1) * self.shape.rows))

    def rounds(self, points: range, n_columns: int) -> Iterator[list[tuple[int, slice]]]:
        """The point and the columns of every group, for each round of solves.

        A round with too few points cuts their columns finer, so that no group is left idle.
        """
        for first in range(0, len(points), self.shape.points):
            due = points[first : first + self.shape.points]
            yield [
                (point, columns)
                for point, groups in zip(due, even_shares(self.n_groups, len(due)), strict=True)
                for columns in even_shares(n_columns, groups.stop - groups.start)
            ]

    def spread(self, rows: Rows) -> Rows:
        """Copy rows from the home layout into every group's layout. Collective."""
        if sp.issparse(rows):
            return all_sparse_rows(self.across, self._route.send_sparse(rows))
        return all_rows(self.across, self._route.send(rows))

    def relayed(self, block: np.ndarray, shares: list[slice]) -> Iterator[tuple[int, np.ndarray]]:
        """Each group in turn, with this rank's piece of its block. Collective.

        `block` has this rank's rows of the columns that `shares` gives its group.
        """
        for step in range(self.n_groups):
            target, source = (
                (self.group + step) % self.n_groups,
                (self.group - step) % self.n_groups,
            )
            arriving = np.ascontiguousarray(block[self._pieces[target]])
            if step:
                shape = (self.n_relayed, shares[source].stop - shares[source].start)
                leaving, arriving = arriving, np.empty(shape, block.dtype)
                transfer(self.across, [(target, leaving)], [(source, arriving)])
            yield source, arriving

    def at_home(self, piece: np.ndarray) -> np.ndarray:
        """The ranks' pieces in the home layout. Collective."""
        return self._route.reply(piece)

    def join(self, block: np.ndarray) -> np.ndarray:
        """All groups' columns side by side, in the home layout. Collective."""
        if self.home.comm.size == 1:
            return block
        borders = offsets_of(self.across.allgather(block.shape[1])).tolist()
        shares = [slice(*pair) for pair in pairwise(borders)]
        joined = np.empty((self.n_relayed, borders[-1]))
        for group, piece in self.relayed(block, shares):
            joined[:, shares[group]] = piece
        return self.at_home(joined)
