"""Dense rows cut into k-means cells, which are dealt to the ranks and scanned near to far."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from hpcspec.graph.neighbors.lists import Lists, make_keys, outside_keys, search_all_ranks
from hpcspec.graph.neighbors.scan import Scanner, brute_force, planes_within
from hpcspec.linalg.kmeans import lloyd
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import Route, offsets_of, reduced
from hpcspec.parallel.grouping import order_by_group, ranges
from hpcspec.parallel.random import RowSample, row_hashes, substream, uniform
from hpcspec.parallel.report import activities
from hpcspec.parallel.rows import RowLayout

_SAMPLE_PER_CELL = 24
_LLOYD_PASSES = 3
_VISITS_PER_BATCH = 1 << 22
_FETCH_BYTES = 1 << 21


def _neighbourly_order(centres: np.ndarray) -> np.ndarray:
    """Halve the centres along their main direction, again and again."""
    if len(centres) <= 4:
        return np.arange(len(centres))
    offsets = centres - centres.mean(axis=0)
    along = offsets @ offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(3):
        along = offsets @ (along / max(np.abs(along).max(), 1e-300) @ offsets)
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[_neighbourly_order(centres[half])] for half in halves])


def _train(points: np.ndarray, layout: RowLayout, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """An origin near the data, and float64 centres relative to it."""
    n_cells = max(min(int(layout.n**0.5), layout.n // 256), 1)
    comm, seed = layout.comm, substream(seed, "cells")
    start = RowSample(comm, seed, layout.indices(), n_cells).gather(points)
    origin = np.median(start.astype(np.float64), axis=0)
    mine = RowSample(comm, seed, layout.indices(), _SAMPLE_PER_CELL * n_cells).local
    sample, start = points[mine] - origin, np.unique(start, axis=0) - origin
    # Whole-number data ties often, and rounding would settle that by rank count.
    sample *= 1 + 1e-7 * uniform(seed, layout.start + mine, 1)
    labels, centres = lloyd(comm, sample, np.ones(len(sample)), start, _LLOYD_PASSES)
    centres = centres[reduced(comm, np.bincount(labels, minlength=len(centres))) > 0]
    return origin, centres[on_first_rank(comm, _neighbourly_order, centres)]


def _home_cells(points: np.ndarray, origin: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each point's nearest centre."""
    # In their neighbourly order, one centre after another would be the nearest so far.
    order = np.argsort(row_hashes(0, np.arange(len(offsets))))
    search, cell = brute_force(offsets[order], order), np.empty(len(points), np.intp)
    for rows in row_chunks(*points.shape):
        homes = Lists.empty(rows.stop - rows.start, 1)
        search(points[rows] - origin, outside_keys(len(homes.keys)), homes)
        cell[rows] = homes.keys[:, 0]
    return cell


def _by_cell(items: np.ndarray, cells: np.ndarray) -> dict[int, np.ndarray]:
    """The items of each cell that has any, in ascending order of cell."""
    items, starts = items[order_by_group(cells)], offsets_of(np.bincount(cells))
    return {c: items[starts[c] : starts[c + 1]] for c in np.flatnonzero(np.diff(starts)).tolist()}


class Cells:
    """This rank's cells, with their points in order of cell and then of input row. Collective."""

    def __init__(
        self, points: np.ndarray, penalties: np.ndarray, layout: RowLayout, seed: int
    ) -> None:
        comm = self.comm = layout.comm
        origin, self._offsets = _train(points, layout, seed)
        self._centres = self._offsets + origin
        n_cells = len(self._centres)
        cell = _home_cells(points, origin, self._offsets)
        self.starts = offsets_of(reduced(comm, np.bincount(cell, minlength=n_cells)))
        """Each cell's first global position."""
        middles = (self.starts[:-1] + self.starts[1:]) // 2
        owners = self._owners = np.minimum(middles * comm.size // layout.n, comm.size - 1)
        self._mine = range(*np.searchsorted(owners, [comm.rank, comm.rank + 1]))
        self._own = slice(self._mine.start, self._mine.stop)

        route = Route(comm, owners[cell])
        order = order_by_group(route.send(cell))
        self.layout = RowLayout.of(comm, len(order))
        self.points = route.send(points).take(order, axis=0)
        self.penalties = route.send(penalties)[order]
        self.keys = make_keys(route.send(layout.indices())[order], self.layout.indices())

    def _rows(self, cell: int) -> slice:
        return slice(*(self.starts[cell : cell + 2] - self.layout.start))

    def wall_distances(self, cell: int, points: np.ndarray, only_own: bool = False) -> np.ndarray:
        """Lower bounds on the distance from points of `cell` to any point of the other cells.

        `only_own` leaves out the other ranks' cells.
        """
        inside = points - self._centres[cell]
        radii = np.sqrt(np.einsum("ij,ij->i", inside, inside))[:, None]
        across, lengths, halves = self._walls(cell, radii, self._own if only_own else slice(None))
        return halves - inside @ across.T / lengths

    def _walls(
        self, cell: int, radius: np.ndarray | float, others: slice
    ) -> tuple[np.ndarray, ...]:
        """The way to the `others`, its length, and that to their walls for points so far out."""
        across = self._offsets[others] - self._offsets[cell]
        lengths = np.sqrt(np.maximum(np.einsum("ij,ij->i", across, across), 1e-300))
        # The bounds allow for rounding, here and when the points were given their cells.
        rounding = (across.shape[1] + 8) * np.finfo(np.float32).eps
        far = np.linalg.norm(self._offsets[cell]) + lengths + radius
        halves = lengths / 2 - rounding * (lengths + radius) - 1e-8 * rounding * far**2 / lengths
        return across, lengths, np.maximum(halves, -1e30)

    def cell_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def scan_own_cells(self, length: int) -> Lists:
        """Each point's `length` nearest within its own cell."""
        lists = Lists.empty(len(self.keys), length)
        scanner = Scanner(self.points, self.keys, lists)
        for cell in self._mine:
            rows = self._rows(cell)
            self._scan(scanner, np.arange(rows.start, rows.stop), cell, self._parts(), rows)
        return lists

    def _parts(self) -> list[np.ndarray]:
        return [self.points, self.keys, self.penalties]

    def _scan(
        self, scanner: Scanner, asking: np.ndarray, cell: int, parts: list[np.ndarray], rows: slice
    ) -> None:
        points, keys, penalties = (part[rows] for part in parts)
        scanner.scan(
            asking.astype(np.intp, copy=False),
            points,
            keys,
            penalties,
            self._centres[cell].astype(points.dtype),
        )

    def _visits(self, radii: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of (point, other cell) for the cells whose wall is within the point's radius."""
        batch, size, n_cells = [], 0, len(self._centres)
        for cell in self._mine:
            activities.note(f"{(cell - self._mine.start) / len(self._mine):.0%}")
            rows = self._rows(cell)
            centre = self._centres[cell].astype(self.points.dtype)
            for chunk in row_chunks(rows.stop - rows.start, n_cells, _VISITS_PER_BATCH):
                part = slice(rows.start + chunk.start, rows.start + chunk.stop)
                points = self.points[part]
                radius = np.sqrt(np.einsum("ij,ij->i", *[points - centre] * 2).max())
                normals, lengths, halves = self._walls(cell, radius, slice(None))
                normals *= 1 / lengths[:, None]
                halves -= normals @ (centre - self._centres[cell])  # The centre is rounded.
                halves[cell] = np.nan
                batch.append(planes_within(points, centre, normals, halves, radii[part]))
                batch[-1][0] += part.start
                size += batch[-1].shape[1]
                if size > _VISITS_PER_BATCH:
                    yield np.hstack(batch)
                    batch, size = [], 0
        if size:
            yield np.hstack(batch)

    def _scan_here(
        self, scanner: Scanner, cells: np.ndarray, asking: dict[int, np.ndarray]
    ) -> None:
        """Scan the ascending `cells` for their `asking` points, fetching as needed. Collective."""
        remote = cells[self._owners[cells] != self.comm.rank]
        positions = ranges(self.starts[remote], self.starts[remote + 1])
        route = Route(self.comm, self.layout.owners(positions))
        picks = route.send(positions) - self.layout.start
        fetched = [route.reply(part, picks) for part in self._parts()]
        for cell in cells.tolist():
            if cell in self._mine:
                self._scan(scanner, asking[cell], cell, self._parts(), self._rows(cell))
            else:
                rows = slice(*np.searchsorted(positions, self.starts[cell : cell + 2]))
                self._scan(scanner, asking[cell], cell, fetched, rows)

    def _scan_there(self, lists: Lists, cells: np.ndarray, asking: dict[int, np.ndarray]) -> None:
        """Send the points `asking` for the `cells` to those, and merge their finds. Collective."""
        visitors = [asking[cell] for cell in cells.tolist()]
        rows = np.concatenate([cells[:0], *visitors])
        cells = np.repeat(cells, [len(some) for some in visitors])
        route = Route(self.comm, self._owners[cells])
        cells = route.send(cells)
        found = Lists.empty(len(cells), lists.keys.shape[1])
        found.squares[:] = route.send(lists.squares[rows, -1])[:, None]
        scanner = Scanner(route.send(self.points[rows]), route.send(self.keys[rows]), found)
        self._scan_own(scanner, _by_cell(np.arange(len(cells)), cells))
        lists.merge(rows, Lists(route.reply(found.squares), route.reply(found.keys)))

    def scan_other_cells(self, lists: Lists, radii: np.ndarray) -> None:
        """Offer each point the cells whose wall is within its radius. Collective.

        Another rank's cell comes here, or its visitors go there if they are the lighter load. So a
        rank's traffic is bounded by its own visits, however many ranks there are.
        """
        scanner, row_bytes = Scanner(self.points, self.keys, lists), self.points[:1].nbytes + 24
        cell_bytes = np.diff(self.starts) * row_bytes * (self._owners != self.comm.rank)
        visit_bytes = row_bytes + 16 * lists.keys.shape[1]
        batches = self._visits(np.nextafter(radii.astype(np.float32), np.float32(np.inf)))
        nothing = np.empty((2, 0), np.int32)
        at_once = max(self.points.nbytes // 2, _FETCH_BYTES)
        while self.comm.allreduce((batch := next(batches, None)) is not None, op=MPI.LOR):
            points, cells = nothing if batch is None else batch
            asking = _by_cell(points, cells)
            wanted = np.array(list(asking), np.intp)
            going = visit_bytes * np.array([len(some) for some in asking.values()], np.intp)
            traffic = int(np.minimum(going, cell_bytes[wanted]).sum())
            goes = going < cell_bytes[wanted]
            turns = self.comm.allreduce(traffic // at_once + 1, op=MPI.MAX)
            for turn in range(turns):  # Striding gives every turn a like share of the work.
                self._scan_here(scanner, wanted[~goes][turn::turns], asking)
                if self.comm.size > 1:
                    self._scan_there(lists, wanted[goes][turn::turns], asking)

    def nearest_to(self, queries: np.ndarray, length: int, k: int, reach: float) -> Lists:
        """The lists of outside queries. Collective.

        A query scans the cell of its nearest centre, and then those whose wall is within `reach`
        times the distance to its k-th there. Queries travel to the cells, since they may be few.
        """
        n_cells, homes = len(self._centres), Lists.empty(len(queries), 1)
        nearest_centre = brute_force(self._centres.astype(queries.dtype), np.arange(n_cells))
        nearest_centre(queries, outside_keys(len(queries)), homes)

        def search(everyone: np.ndarray, their_homes: np.ndarray, lists: Lists) -> None:
            scanner = Scanner(everyone, outside_keys(len(everyone)), lists)
            at_home = _by_cell(np.arange(len(everyone)), their_homes)
            self._scan_own(scanner, at_home)
            kth, last = reduced(self.comm, lists.squares[:, [k - 1, -1]], MPI.MIN).T
            np.minimum(lists.squares, last[:, None], out=lists.squares)
            if not reach:  # Only those whose own cell is too small look further.
                short = np.flatnonzero(np.isinf(kth))
                at_home = _by_cell(short, their_homes[short])
            if at_home:
                radii = (reach or 1) * np.sqrt(kth)
                self._scan_own(scanner, self._visitors(everyone, at_home, radii))

        return search_all_ranks(self.comm, queries, homes.keys[:, 0], length, search)

    def _scan_own(self, scanner: Scanner, asking: dict[int, np.ndarray]) -> None:
        for cell, queries in asking.items():
            if cell in self._mine:
                self._scan(scanner, queries, cell, self._parts(), self._rows(cell))

    def _visitors(
        self, queries: np.ndarray, at_home: dict[int, np.ndarray], radii: np.ndarray
    ) -> dict[int, np.ndarray]:
        """For each of this rank's cells, the queries from other cells that reach its wall."""
        visitors, cells = [], []
        for home, asking in at_home.items():
            walls = self.wall_distances(home, queries[asking], only_own=True)
            which, reached = np.nonzero(walls <= radii[asking, None])
            reached += self._mine.start
            visitors.append(asking[which[reached != home]])
            cells.append(reached[reached != home])
        return _by_cell(np.concatenate(visitors), np.concatenate(cells))
