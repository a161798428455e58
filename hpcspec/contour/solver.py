"""The hierarchical contour solver: choosing the grid, counting, searching and reporting."""

from __future__ import annotations

import math

from mpi4py import MPI

from hpcspec.contour.counting import Interval, estimated_interval, exact_interval
from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.contour.resolvent import Resolvent, resolvent_on_grid
from hpcspec.contour.search import IntervalSearch
from hpcspec.contour.sparse_shifts import can_split_rows
from hpcspec.parallel.grid import GridShape, choose_shape
from hpcspec.parallel.memory import memory_per_rank, require_memory
from hpcspec.parallel.report import Report

# With fewer rows each, more ranks no longer speed a factorisation up.
_DENSE_ROWS_PER_RANK = 500
_SPARSE_ROWS_PER_RANK = 20_000


def _shape_for(pencil: Pencil, options: ContourOptions, group_bytes: float) -> GridShape:
    """The user's grid, or the quickest in which a group has room for `group_bytes`."""
    if options.grid is not None:
        return options.grid
    comm, n_points = pencil.comm, options.n_points // 2
    if pencil.is_sparse and not can_split_rows(comm):
        return choose_shape(comm.size, n_points, rows_needed=1, rows_useful=1)
    return choose_shape(
        comm.size,
        n_points,
        rows_needed=math.ceil(group_bytes / max(memory_per_rank(comm), 1)),
        rows_useful=pencil.n
        // (_SPARSE_ROWS_PER_RANK if pencil.is_sparse else _DENSE_ROWS_PER_RANK),
    )


def _count(
    pencil: Pencil, window: Window, options: ContourOptions
) -> tuple[Interval | None, float]:
    """The interval if inertia can count it, and the memory that a group's solves will take."""
    # The fill is not known yet, so allow for a full triangle.
    with resolvent_on_grid(pencil, _shape_for(pencil, options, 8.0 * pencil.n**2)) as resolvent:
        interval = exact_interval(resolvent, window) if resolvent.shifts.has_inertia else None
        return interval, pencil.comm.allreduce(resolvent.shifts.group_bytes(), op=MPI.MAX)


def _search_uncounted(
    resolvent: Resolvent, window: Window, options: ContourOptions, seed: int, report: Report
) -> tuple[IntervalSearch, Eigenpairs]:
    """Search an estimated interval, and a wider one while that holds too few eigenvalues."""
    with report.stage("count"):
        interval = estimated_interval(resolvent, window, options, seed)
    ceiling = resolvent.pencil.bounds[1]
    while True:
        search = IntervalSearch(resolvent, interval, options, seed, report)
        pairs = search.run()
        if len(pairs.values) >= (window.count or 0) or interval.upper >= ceiling:
            return search, pairs
        wider = interval.upper + (interval.upper - interval.lower) / 2
        interval = Interval(interval.lower, min(wider, ceiling), None)


def contour_eigenpairs(
    pencil: Pencil, window: Window, options: ContourOptions, seed: int, report: Report
) -> Eigenpairs:
    """All eigenpairs in the window, with the evidence in `report.facts["contour"]`. Collective."""
    with report.stage("count"):
        interval, group_bytes = _count(pencil, window, options)
    shape = _shape_for(pencil, options, group_bytes)
    require_memory(
        pencil.comm,
        group_bytes / shape.rows,
        f"factorising a shifted {pencil.n:,} x {pencil.n:,} pencil on groups of {shape.rows}",
        "use solver='auto', or more hosts and a grid with a larger last number",
    )
    with resolvent_on_grid(pencil, shape) as resolvent:
        if interval is None:
            search, pairs = _search_uncounted(resolvent, window, options, seed, report)
        else:
            search = IntervalSearch(resolvent, interval, options, seed, report)
            pairs = search.run()
        report.facts["contour"] = {
            "grid": list(shape),
            "linear_solver": resolvent.shifts.method,
            "interval": [float(search.interval.lower), float(search.interval.upper)],
            "count": len(pairs.values),
            "count_certified": interval is not None,
            "count_estimate": search.estimate,
            "n_points": options.n_points,
            "block_size": search.block_size,
            "n_moments": options.n_moments,
            "subspace": search.subspace,
            "refinements": search.refinements,
            "groups": resolvent.groups(),
        }
    return pairs.subset(window.select(pairs.values, pencil.rounding))
