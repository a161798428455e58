"""A clustering's embedding, laid flat."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcspec.linalg.kmeans import cluster_totals
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.random import RowSample

_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)
_MOST_SPREAD, _CUT, _HIGHEST_POWER = 1000, 1e-3, 4
_ROOM = 0.6
"""Neighbouring places are about 1.7 / sqrt(k) apart."""


def _even_places(k: int) -> np.ndarray:
    """k points that fill a disc as a sunflower's seeds do; a few stand on a circle."""
    steps = np.arange(k)
    if k <= 7:
        places = np.exp(2j * np.pi * steps / k)
    else:
        places = np.sqrt((steps + 0.5) / k) * np.exp(1j * _GOLDEN_ANGLE * steps)
    return np.column_stack([places.real, places.imag]) - [places.real.mean(), places.imag.mean()]


def _placed_by_likeness(centres: np.ndarray) -> np.ndarray:
    """An even place for each centre, such that similar ones tend to be near each other."""
    from scipy.optimize import linear_sum_assignment

    places, likeness = _even_places(len(centres)), centres @ centres.T
    # The lift makes every step an ascent, and the rounding keeps the rank count out of ties.
    likeness = np.round(likeness / likeness.diagonal().max(), 6)
    np.fill_diagonal(likeness, 0)
    np.fill_diagonal(likeness, -np.linalg.eigvalsh(likeness)[0] / 2)
    order = np.arange(len(centres))
    for _ in range(20):
        _, order = linear_sum_assignment(likeness @ places[order] @ places.T, maximize=True)
    return places[order]


@dataclass(frozen=True)
class _Map:
    """A row is a mixture of the clusters' means, and goes to that mixture of their places."""

    origin: np.ndarray
    unmixing: np.ndarray
    places: np.ndarray

    def __call__(self, rows: np.ndarray, power: int) -> np.ndarray:
        """A higher `power` hushes the many small shares, whose noise would blur the clusters."""
        points = np.empty((len(rows), 2))
        for chunk in row_chunks(len(rows), len(self.places)):
            shares = (rows[chunk] - self.origin) @ self.unmixing + 1 / len(self.places)
            if power > 1:
                shares = np.maximum(shares, 0, out=shares) ** power
            points[chunk] = shares @ self.places / np.maximum(shares.sum(axis=1), 1e-30)[:, None]
        return points

    def least_power(self, rows: np.ndarray, labels: np.ndarray) -> int:
        """That at which most of these rows are well within the room of their cluster."""
        k = len(self.places)
        for power in range(1, _HIGHEST_POWER):
            points = self(rows, power)
            misses = np.linalg.norm(points - self.places[labels], axis=1)
            if np.median(misses) < _ROOM / k**0.5:
                return power
        return _HIGHEST_POWER


def spread_out(
    sample: RowSample, rows: np.ndarray, labels: np.ndarray, k: int
) -> np.ndarray | None:
    """This rank's rows in a plane where the k clusters' means have even places. Collective.

    A clustering's embedding gives each cluster a direction of its own, so that any two coordinates
    show all but a few clusters on top of each other. None if that is not the case.
    """
    if not 2 < k <= _MOST_SPREAD or rows.shape[1] < max(k - 1, 3):
        return None
    comm = sample.comm
    totals = reduced(comm, cluster_totals(rows, np.ones(len(rows)), labels, k))
    centres = totals[:, :-1] / np.maximum(totals[:, -1:], 1)
    origin = centres.mean(axis=0)
    centres -= origin
    if not (np.isfinite(centres).all() and centres.any()):
        return None
    some, chosen = [sample.gather(part) for part in (rows, labels)], None
    if comm.rank == 0:
        parts = (origin, np.linalg.pinv(centres, _CUT), _placed_by_likeness(centres))
        mapping = _Map(*(part.astype(rows.dtype) for part in parts))
        chosen = mapping, mapping.least_power(*some)
    mapping, power = comm.bcast(chosen)
    return mapping(rows, power)
