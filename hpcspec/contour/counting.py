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
# Not a round number, so that trial limits miss the simple eigenvalues of regular graphs.
_DESCENT = 5.3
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


def _limit_holding(
    pencil: Pencil, wanted: int, counts_below: Callable[[np.ndarray], np.ndarray], n_trials: int
) -> tuple[float, float]:
    """An upper limit with at least `wanted` eigenvalues and few more, and their number.

    Low eigenvalues can be of any magnitude, so the search is on a logarithmic scale.
    """
    floor, ceiling = pencil.bounds
    short, enough, count = 0.0, ceiling - floor, pencil.n
    steps = np.arange(1, n_trials + 1)
    while count > 1.25 * wanted + 2 and enough > max(1.001 * short, pencil.rounding):
        if short:
            widths = enough * (short / enough) ** (steps / (n_trials + 1))
        else:
            widths = enough * _DESCENT ** -(steps / max(n_trials / 8, 1))
        for width, found in zip(
            widths, counts_below(floor + widths + pencil.rounding), strict=True
        ):
            if found < wanted:
                short = width
                break
            enough, count = width, found
    return floor + enough, count


def exact_interval(resolvent: Resolvent, window: Window) -> Interval:
    """An interval that covers the window, counted by inertia. Collective."""
    pencil = resolvent.pencil
    floor, ceiling = pencil.bounds
    if window.count is not None:
        trials = resolvent.grid.n_groups
        upper, count = _limit_holding(pencil, window.count, resolvent.counts_below, trials)
        return Interval(floor, upper, int(count))
    ends = np.array([window.lower - pencil.rounding, window.upper + pencil.rounding])
    below, up_to = resolvent.counts_below(ends)
    return Interval(max(window.lower, floor), min(window.upper, ceiling), int(up_to - below))


def estimated_interval(
    resolvent: Resolvent, window: Window, options: ContourOptions, seed: int
) -> Interval:
    """An interval that covers the window; if that is a count, only probably. Collective."""
    pencil = resolvent.pencil
    floor, ceiling = pencil.bounds
    if window.count is None:
        return Interval(max(window.lower, floor), min(window.upper, ceiling), None)
    V = probes(pencil, seed, 0, _ESTIMATE_PROBES)

    def estimates(limits: np.ndarray) -> np.ndarray:
        S = resolvent.moments(contour_around(pencil, floor, limits[0], options), V, 1, first=0)
        return np.array([estimated_count(pencil, V, S[:, :, 0])])

    generous = window.count + int(window.count**0.5) + 2
    return Interval(floor, _limit_holding(pencil, generous, estimates, 1)[0], None)
