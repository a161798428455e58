"""Turning a window into an interval, with the number of eigenvalues in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Pencil, Window
from hpcspec.contour.quadrature import Quadrature
from hpcspec.contour.resolvent import Resolvent
from hpcspec.parallel.random import substream, uniform

_ESTIMATE_PROBES = 8
_MARGIN = 0.02


@dataclass(frozen=True)
class Interval:
    lower: float
    upper: float
    count: int | None
    """Exact, or None where no factorisation gives the inertia."""


def probes(pencil: Pencil, seed: int, start: int, stop: int) -> np.ndarray:
    """Random columns with covariance 1 / diag(B).

    They are not +1 or -1, which half the time would miss an eigenvector such as e_i - e_j.
    """
    centred = uniform(substream(seed, "probes"), pencil.layout.indices(), stop)[:, start:] - 0.5
    return centred * np.sqrt(12 / pencil.b_diagonal)[:, None]


def estimated_count(pencil: Pencil, V: np.ndarray, S0: np.ndarray) -> float:
    """The trace of the spectral projector, from probes and their projections. Collective."""
    return (
        pencil.comm.allreduce(float(np.einsum("ij,ij,i->", V, S0, pencil.b_diagonal))) / V.shape[1]
    )


def contour_around(
    pencil: Pencil, lower: float, upper: float, options: ContourOptions
) -> Quadrature:
    """The rule for an interval. Beyond the spectrum's ends a margin costs nothing."""
    margin = _MARGIN * (upper - lower)
    least = 1e3 * pencil.rounding
    return Quadrature(
        lower - least - (margin if lower <= pencil.bounds[0] else 0),
        upper + least + (margin if upper >= pencil.bounds[1] else 0),
        options.n_points,
        options.aspect,
    )


class _Bracket:
    """Widths, from the bottom of the spectrum, that hold too few eigenvalues and enough of them.

    Low eigenvalues can be of any magnitude, and their count grows roughly as a power of the
    width, so trials are placed on logarithmic scales.
    """

    def __init__(self, wanted: int, most: float, whole_width: float, n: int) -> None:
        self.wanted, self.most = wanted, most
        self.short, self.short_count = 0.0, 0.0
        self.enough, self.count = whole_width, float(n)
        self._descents = 0

    def is_tight(self, rounding: float) -> bool:
        few_more = self.count <= 1.25 * self.wanted + 2
        # Only a jump that stays in a very narrow bracket is taken for a repeated eigenvalue.
        ratio = 1 + 1e-7 if self.count > self.most else 1.005
        return few_more or self.enough <= max(ratio * self.short, rounding)

    def trials(self, n_trials: int) -> np.ndarray:
        """Descending widths around the likeliest one."""
        excess = np.log(self.count / (1.1 * self.wanted + 1))
        if self.short:
            gap = np.log(self.enough / self.short)
            step = gap * np.clip(
                excess / np.log(self.count / max(self.short_count, 0.5)), 0.25, 0.75
            )
        else:
            # Ever longer steps, in case the count stalls at a repeated lowest eigenvalue.
            step = max(excess, 0.1 * 3**self._descents)
            gap, self._descents = np.inf, self._descents + 1
        spacing = min(0.4 * min(step, gap - step) / max(n_trials / 2, 1), 0.3)
        return self.enough * np.exp(-step - spacing * (np.arange(n_trials) - (n_trials - 1) / 2))

    def narrow(self, widths: np.ndarray, counts: np.ndarray) -> None:
        for width, count in zip(widths, counts, strict=True):
            if count < self.wanted:
                self.short, self.short_count = width, count
                return
            self.enough, self.count = width, count


def _limit_holding(
    pencil: Pencil,
    wanted: int,
    counts_below: Callable[[np.ndarray], np.ndarray],
    n_trials: int,
    most: float = np.inf,
) -> tuple[float, float]:
    """An upper limit with at least `wanted` eigenvalues and few more, and their number.

    If that number jumps past `most`, the limit is just below the jump.
    """
    floor, ceiling = pencil.bounds
    bracket = _Bracket(wanted, most, ceiling - floor, pencil.n)
    while not bracket.is_tight(pencil.rounding):
        widths = bracket.trials(n_trials)
        bracket.narrow(widths, counts_below(floor + widths + pencil.rounding))
    if bracket.count > most and bracket.short:
        return floor + bracket.short, bracket.short_count
    return floor + bracket.enough, bracket.count


def _clipped(pencil: Pencil, window: Window) -> tuple[float, float]:
    lower, upper = np.clip([window.lower, window.upper], *pencil.bounds)
    return lower, upper


def exact_interval(resolvent: Resolvent, window: Window) -> Interval:
    """An interval that covers the window, counted by inertia. Collective."""
    pencil, floor = resolvent.pencil, resolvent.pencil.bounds[0]
    if window.count is not None:
        trials = resolvent.grid.n_groups
        upper, count = _limit_holding(
            pencil, window.count, resolvent.counts_below, trials, window.most
        )
        return Interval(floor, upper, int(count))
    ends = np.array([window.lower - pencil.rounding, window.upper + pencil.rounding])
    below, up_to = resolvent.counts_below(ends)
    return Interval(*_clipped(pencil, window), int(up_to - below))


def estimated_interval(
    resolvent: Resolvent, window: Window, options: ContourOptions, seed: int
) -> Interval:
    """An interval that covers the window; if that is a count, only probably. Collective."""
    pencil, floor = resolvent.pencil, resolvent.pencil.bounds[0]
    if window.count is None:
        return Interval(*_clipped(pencil, window), None)
    V = probes(pencil, seed, 0, _ESTIMATE_PROBES)

    def estimates(limits: np.ndarray) -> np.ndarray:
        S = resolvent.moments(contour_around(pencil, floor, limits[0], options), V, 1, first=0)
        return np.array([estimated_count(pencil, V, S[:, :, 0])])

    generous = window.count + int(window.count**0.5) + 2
    return Interval(floor, _limit_holding(pencil, generous, estimates, 1)[0], None)
