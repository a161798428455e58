"""The hierarchical contour solver: choosing the grid, counting, searching and reporting."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hpcspec.contour.counting import Interval, estimated_interval, exact_interval, scale_cuts
from hpcspec.contour.kept import packed, pencil_step, unpacked
from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.contour.petsc_system import FillError
from hpcspec.contour.resolvent import Resolvent, resolvent_on_grid
from hpcspec.contour.search import IntervalSearch
from hpcspec.contour.slicing import joined, slices
from hpcspec.contour.sparse_shifts import can_factorise_together, user_chose_iterations
from hpcspec.parallel.grid import GridShape, choose_shape
from hpcspec.parallel.memory import memory_per_rank, require_memory
from hpcspec.parallel.report import Report
from hpcspec.parallel.resuming import Work, kept

# With fewer rows each, more ranks no longer speed a factorisation up.
_DENSE_ROWS_PER_RANK = 500
_SPARSE_ROWS_PER_RANK = 20_000
# The work on the subspace grows with the square of its size, so wider intervals are sliced.
_MOST_PER_CONTOUR, _SLICING_ROUNDS = 200, 8


class ContourSolver:
    """All methods are collective. The evidence goes to `report.facts["contour"]`."""

    def __init__(
        self, pencil: Pencil, window: Window, options: ContourOptions, seed: int, report: Report
    ) -> None:
        self.pencil, self.window, self.options = pencil, window, options
        self.seed, self.report = seed, report
        self._iterative = pencil.is_sparse and user_chose_iterations(pencil.comm)
        self._searches: list[dict[str, Any]] = []

    def solve(self) -> Eigenpairs:
        pencil = self.pencil
        shape = self._shape_for(pencil.group_bytes())
        try:
            return self._solve_from(shape)
        except FillError:
            if shape == (widest := self._shape_for(math.inf)):
                raise
        return self._solve_from(widest)

    def _shape_for(self, group_bytes: float) -> GridShape:
        """The user's grid, or the quickest in which a group has room for `group_bytes`."""
        if self.options.grid is not None:
            return self.options.grid
        pencil, comm, n_points = self.pencil, self.pencil.comm, self.options.n_points // 2
        if pencil.is_sparse and not (self._iterative or can_factorise_together(comm)):
            return choose_shape(comm.size, n_points, rows_needed=1, rows_useful=1)
        needed = math.ceil(min(group_bytes / max(memory_per_rank(comm), 1), comm.size))
        useful = pencil.n // (_SPARSE_ROWS_PER_RANK if pencil.is_sparse else _DENSE_ROWS_PER_RANK)
        return choose_shape(comm.size, n_points, rows_needed=needed, rows_useful=useful)

    @contextmanager
    def _resolvent(self, shape: GridShape) -> Iterator[Resolvent]:
        with ExitStack() as owned:
            with self.report.stage("grid"):
                made = owned.enter_context(resolvent_on_grid(self.pencil, shape, self._iterative))
            yield made

    def _solve_from(self, shape: GridShape) -> Eigenpairs:
        """Count on one grid, and search on the one that the fill then calls for."""
        pencil = self.pencil
        with self._resolvent(shape) as resolvent:
            with self.report.stage("count"):
                cuts = self._counted_slices(resolvent) if resolvent.shifts.has_inertia else None
            resolvent.shifts.close()
            group_bytes = resolvent.shifts.group_bytes()
            best = self._shape_for(group_bytes)
            require_memory(
                pencil.comm,
                group_bytes / best.rows,
                f"factorising a shifted {pencil.n:,} x {pencil.n:,} pencil on {best.rows} rank(s)",
                "use solver='auto', or more hosts and a grid with a larger last number",
            )
            if best == shape:
                return self._search_all(resolvent, cuts)
        with self._resolvent(best) as resolvent:
            return self._search_all(resolvent, cuts)

    def _counted_slices(self, resolvent: Resolvent) -> list[Interval]:
        whole = exact_interval(resolvent, self.window)
        marks = np.r_[whole.lower, scale_cuts(self.pencil, whole.lower, whole.upper), whole.upper]
        # A block that the user holds fixed is meant for the whole interval.
        most = math.inf if self.options.block_size else _MOST_PER_CONTOUR
        cuts, counts = [], np.diff(resolvent.counts_below(marks)).tolist()
        for ends, count in zip(pairwise(marks.tolist()), counts, strict=True):
            parts = max(math.ceil(count / most), 1)
            cuts += slices(resolvent, Interval(*ends, count), parts, _SLICING_ROUNDS)
        return self._as_first_cut(cuts)

    def _as_first_cut(self, cuts: list[Interval]) -> list[Interval]:
        """The cuts depend on the grid, and a resumed run needs those that its saved work has."""
        pencil, window = self.pencil, self.window
        return kept(
            pencil.comm,
            partial(pencil_step, "counts", pencil, [window.count], [window.lower, window.upper]),
            lambda: cuts,
            lambda cuts: Work({}, {"cuts": [astuple(cut) for cut in cuts]}),
            lambda work: [Interval(*cut) for cut in work.values["cuts"]],
        )

    def _search(self, resolvent: Resolvent, interval: Interval, width: float) -> Eigenpairs:
        def search() -> tuple[dict[str, Any], Eigenpairs]:
            one = IntervalSearch(resolvent, interval, self.options, self.seed, self.report, width)
            pairs = one.run()
            return one.facts(), pairs

        pencil, sketch = self.pencil, [interval.lower, interval.upper, width]
        step = partial(pencil_step, "slice", pencil, [interval.count, self.seed], sketch)
        facts, pairs = kept(pencil.comm, step, search, packed, partial(unpacked, pencil))
        self._searches.append(facts)
        return pairs

    def _search_uncounted(self, resolvent: Resolvent) -> Eigenpairs:
        """Search an estimated interval, and a wider one while that holds too few eigenvalues."""
        with self.report.stage("count"):
            interval = estimated_interval(resolvent, self.window, self.options, self.seed)
        ceiling = self.pencil.bounds[1]
        while True:
            self._searches.clear()
            pairs = self._search(resolvent, interval, interval.upper - interval.lower)
            if len(pairs.values) >= (self.window.count or 0) or interval.upper >= ceiling:
                return pairs
            wider = interval.upper + (interval.upper - interval.lower) / 2
            interval = Interval(interval.lower, min(wider, ceiling), None)

    def _search_all(self, resolvent: Resolvent, cuts: list[Interval] | None) -> Eigenpairs:
        self._searches.clear()
        if cuts is None:
            pairs = self._search_uncounted(resolvent)
        else:
            width = cuts[-1].upper - cuts[0].lower
            pairs = Eigenpairs.of_parts([self._search(resolvent, cut, width) for cut in cuts])
            if len(cuts) > 1:
                with self.report.stage("subspace"):
                    pairs = joined(self.pencil, pairs)
        searches = self._searches
        self.report.facts["contour"] = {
            "grid": list(resolvent.grid.shape),
            "linear_solver": resolvent.shifts.method,
            "interval": [searches[0]["interval"][0], searches[-1]["interval"][1]],
            "slices": len(searches),
            "ellipses": [search["ends"] for search in searches],
            "aspect": self.options.aspect,
            "count": len(pairs.values),
            "count_certified": cuts is not None,
            "n_points": self.options.n_points,
            "n_moments": self.options.n_moments,
            **{name: max(s[name] for s in searches) for name in ("block_size", "subspace")},
            **{name: sum(s[name] for s in searches) for name in ("count_estimate", "refinements")},
            "groups": resolvent.groups(),
        }
        return pairs.subset(self.window.select(pairs.values, self.pencil.rounding))
