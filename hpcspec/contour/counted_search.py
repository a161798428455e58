"""Shift-invert Lanczos runs until inertia says that no eigenvalue is missing.

A *mark* is a shift with the number of eigenvalues below it. Between two marks it is known how many
are still missing, so the next shift goes there (Grimes, Lewis and Simon, 1994).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hpcspec.contour.counting import near_middle, scale_cuts
from hpcspec.contour.dense_shifts import DenseShifts
from hpcspec.contour.krylov_run import Accuracy, Run
from hpcspec.contour.pencil import Eigenpairs, Pencil, crowds, slack
from hpcspec.contour.sparse_shifts import SparseShifts
from hpcspec.contour.transforms import ShiftInvert
from hpcspec.parallel.errors import ConvergenceError
from hpcspec.parallel.random import substream

MOST_PER_RUN = 128
# A split that leaves this share of the eigenvalues on one side hints at a cluster.
_LOPSIDED = 0.9
_PATIENCE = 40
# Shares of a gap's width: eigenvalues that act as copies, and the reach of a run for them.
_CLUSTER, _CLUSTER_REACH = 1e-6, 4e-5
# A run also takes what lies this many slacks beyond its ends, where a count may have put it.
_PAD_IN_SLACKS = 1e3


def room_for(count: int, width: int) -> int:
    """The most vectors that a run for so many eigenvalues may hold."""
    return 4 * min(count, MOST_PER_RUN) + 24 * min(width, 16) + 4 * width


@dataclass(frozen=True)
class _Gap:
    lower: float
    upper: float
    missing: int

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values > self.lower) & (values < self.upper)


def _useful(marks: dict[float, int]) -> dict[float, int]:
    """The marks without those that would only part eigenvalues that one run can find."""
    ordered = sorted(marks.items())
    kept = ordered[:1]
    for mark, following in pairwise(ordered[1:]):
        trims = mark[1] in (ordered[0][1], ordered[-1][1])
        if trims or following[1] - kept[-1][1] > MOST_PER_RUN:
            kept.append(mark)
    return dict([*kept, ordered[-1]])


class CountedSearch:
    """Finds all eigenpairs between the outermost `marks`. Collective over the pencil's ranks."""

    def __init__(
        self, pencil: Pencil, shifts: DenseShifts | SparseShifts, marks: dict[float, int], *,
        accuracy: Accuracy, width: int, seed: int,
    ) -> None:  # fmt: skip
        self.pencil, self.shifts, self.marks = pencil, shifts, _useful(marks)
        self.accuracy, self.width, self.seed = accuracy, width, seed
        self.runs = self.solves = self._turns = 0
        self._found = [Eigenpairs.none(pencil.layout.n_local)]
        self._lopsided: set[tuple[float, float]] = set()
        self._leads = np.empty((0, 2))
        """Where the last run saw eigenvalues that it could not finish, and how vaguely."""
        self._clusters = np.empty(0)
        """Eigenvalues with as many copies as the block had vectors, so there may be more."""

    def run(self) -> list[Eigenpairs]:
        fewest, idle = math.inf, 0
        while gaps := self._gaps():
            missing = sum(gap.missing for gap in gaps)
            fewest, idle = min(fewest, missing), 0 if missing < fewest else idle + 1
            if idle > _PATIENCE or min(gap.missing for gap in gaps) < 0:
                raise self._failure(gaps)
            self._turns += 1
            self._work_on(gaps[0])
        whole = _Gap(min(self.marks), max(self.marks), 0)
        return [part.subset(whole.holds(part.values)) for part in self._found]

    def _failure(self, gaps: list[_Gap]) -> ConvergenceError:
        lower, upper = min(self.marks), max(self.marks)
        count = self.marks[upper] - self.marks[lower]
        return ConvergenceError(
            f"[{lower:.6g}, {upper:.6g}] holds {count} eigenvalues, but {self.runs} Krylov runs "
            f"found {count - sum(gap.missing for gap in gaps)} that pass the tolerance; raise tol, "
            "or check whether B is nearly singular"
        )

    def _gaps(self) -> list[_Gap]:
        """The stretches between marks whose eigenvalues are not all found."""
        values = np.concatenate([part.values for part in self._found])
        doubts = np.concatenate([part.residuals for part in self._found])
        self._clear_marks_from(values, doubts + slack(values, self.pencil.rounding))
        values.sort()
        gaps = []
        for lower, upper in pairwise(sorted(self.marks)):
            found = int(np.diff(np.searchsorted(values, [lower, upper]))[0])
            gaps.append(_Gap(lower, upper, self.marks[upper] - self.marks[lower] - found))
        return [gap for gap in gaps if gap.missing]

    def _clear_marks_from(self, values: np.ndarray, doubts: np.ndarray) -> None:
        """Rounding decides on which side of a mark an eigenvalue at it is counted."""
        outwards = {min(self.marks): -1, max(self.marks): 1}
        for mark in list(self.marks):
            moved = mark
            while (near := np.abs(values - moved) <= doubts).any() and mark in outwards:
                moved += 4 * outwards[mark] * doubts[near].max()
            if near.any() or moved != mark:
                del self.marks[mark]
            if moved != mark:
                self.marks[moved] = self.shifts.count_below(moved)

    def _pad(self, gap: _Gap) -> float:
        return _PAD_IN_SLACKS * slack(max(abs(gap.lower), abs(gap.upper)), self.pencil.rounding)

    def _work_on(self, gap: _Gap) -> None:
        pad, clusters = self._pad(gap), self._clusters[gap.holds(self._clusters)]
        if len(clusters):
            self._clusters = self._clusters[self._clusters != clusters[0]]
            reach = max(_CLUSTER_REACH * gap.width, pad)
            around = _Gap(clusters[0] - reach, clusters[0] + reach, gap.missing)
            width = max(min(gap.missing, MOST_PER_RUN), self.width)
            self._search(around, clusters[0] + reach / 2 * near_middle(self._turns), width)
        elif gap.width <= 10 * pad:
            self._search(gap, gap.upper + pad * near_middle(self._turns), self.width)
        elif len(cuts := scale_cuts(self.pencil, gap.lower, gap.upper)):
            self._split(gap, cuts[len(cuts) // 2])
        elif gap.missing > MOST_PER_RUN and (gap.lower, gap.upper) not in self._lopsided:
            parts = math.ceil(gap.missing / (0.85 * MOST_PER_RUN))
            share = 2 * near_middle(self._turns) * (parts // 2) / parts
            self._split(gap, gap.lower + share * gap.width)
        else:
            shift = self._likeliest_shift(gap)
            if self._search(gap, shift, self.width) < gap.missing:
                self._split(gap, shift)

    def _split(self, gap: _Gap, shift: float) -> None:
        self.marks[shift] = self.shifts.count_below(shift)
        for part in self._gaps():
            if shift in (part.lower, part.upper) and part.missing >= _LOPSIDED * gap.missing:
                self._lopsided.add((part.lower, part.upper))

    def _likeliest_shift(self, gap: _Gap) -> float:
        share = near_middle(self._turns)
        middle, places = gap.lower + share * gap.width, self._leads[:, 0]
        leads = self._leads[(places >= gap.lower) & (places <= gap.upper)]
        if not len(leads):
            return middle
        place, doubt = leads[np.argsort(leads[:, 0])[len(leads) // 2]]
        # A shift on an eigenvalue would drown the others in rounding.
        least = max(_CLUSTER * gap.width, self._pad(gap))
        return place + math.copysign(
            2 * share * np.clip(doubt, least, gap.width / 10), middle - place
        )

    def _take(self, lower: float, upper: float) -> Eigenpairs:
        """Remove the pairs in a range from those found."""
        inside = [(part.values >= lower) & (part.values <= upper) for part in self._found]
        taken = [part.subset(which) for part, which in zip(self._found, inside, strict=True)]
        self._found = [part.subset(~which) for part, which in zip(self._found, inside, strict=True)]
        return Eigenpairs.of_parts(taken)

    def _search(self, gap: _Gap, shift: float, width: int) -> int:
        """One run at the shift. Returns how many eigenpairs it added in the gap."""
        pencil, pad = self.pencil, self._pad(gap) + _CLUSTER * gap.width
        known = self._take(gap.lower - 2 * pad, gap.upper + 2 * pad)
        transform = ShiftInvert(self.shifts.inverse(shift), shift, gap.lower - pad, gap.upper + pad)
        aim, room = self.accuracy.aim(pencil, gap.lower, gap.upper), room_for(gap.missing, width)
        seed = substream(self.seed, f"run {self.runs}")
        run = Run(pencil, transform, known, width=width, room=room + width, seed=seed)
        places, settled = np.empty(0), 0
        for ritz in run.looks(first=min(gap.missing, MOST_PER_RUN) + width):
            with np.errstate(divide="ignore"):
                places, converged = shift + 1 / ritz.values, run.converged(aim)
            settled = settled + 1 if converged[run.wanted].all() else 0
            is_complete = (converged & gap.holds(places)).sum() >= gap.missing
            if is_complete or settled > (1 if run.wanted.any() else 5) or run.space.size >= room:
                break
        passed, _ = run.harvest(aim, self.accuracy)
        self._found.append(passed)
        self.runs, self.solves = self.runs + 1, self.solves + run.solves
        self._note_leads(gap, run, places, aim, width)
        return int(gap.holds(passed.values).sum() - gap.holds(known.values).sum())

    def _note_leads(self, gap: _Gap, run: Run, places: np.ndarray, aim: float, width: int) -> None:
        inside, converged = gap.holds(places), run.converged(aim)
        leads = np.column_stack([places, run.transform.residuals(run.ritz)])[inside & ~converged]
        if len(places) and not inside.any():  # The missing ones hide behind the nearest outside.
            nearest = places[np.abs(run.ritz.values).argmax()]
            leads = np.array([[np.clip(nearest, gap.lower, gap.upper), np.inf]])
        self._leads = np.vstack([self._leads[~gap.holds(self._leads[:, 0])], leads])
        fresh = np.sort(places[inside & converged])
        tight = _CLUSTER * gap.width + self._pad(gap) / 10
        self._clusters = np.r_[self._clusters, crowds(fresh, width, tight)]
