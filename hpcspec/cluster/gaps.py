"""The number of clusters, from the gaps between the lowest eigenvalues."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcspec.linalg.adjacency import Adjacency

MOST_CLUSTERS = 420
"""The furthest that the search goes by itself."""
# With the values that follow a gap, these just fill the eigensolver's blocks.
_REACHES = (20, 100, 207, MOST_CLUSTERS)
_USUAL_REACH = 100
_FOLLOWING = 7
_SMOOTH = 0.1
_RIVAL = 1 / 3
_CANDIDATES_REPORTED = 5


def noise_level(graph: Adjacency, tau: np.ndarray | None) -> float:
    """1 - lambda at the edge of the spectrum of a random graph with these degrees. Collective."""
    comm, inverse = graph.layout.comm, 1 / (graph.degrees + (0 if tau is None else tau))
    variances = graph.mean_under_step(inverse) * (graph.degrees * inverse)
    onward = 1 - 1 / np.diff(graph.indptr)  # A walk that never steps back has one edge fewer.
    total = comm.allreduce((variances * onward) @ graph.degrees)
    return float(2 * np.sqrt(total / comm.allreduce(graph.degrees.sum())))


class Gaps:
    """The gaps after the 2nd to `most`-th of some ascending eigenvalues, indexed by that count."""

    def __init__(self, values: np.ndarray, most: int, noise: float) -> None:
        self.values, self._noise = values, noise
        self.counts = np.arange(2, min(most, len(values) - 1) + 1)
        # Regularisation moves the first eigenvalue off 0; this moves it back.
        shifted = np.maximum(1 - (1 - values) / (1 - values[0]), 0)
        self._roots = np.sqrt(np.where(shifted > 1e-14, shifted, 0))
        below, above = self._roots[self.counts - 1], self._roots[self.counts]
        self._widths = above - below
        self._relative = 1 - np.square(below / np.where(above > 0, above, 1))
        # Alone, the relative gap favours few clusters, and the width those of a curve's overtones.
        self.scores = np.round(self._relative * self._widths, 12)

    def _spread_of_next(self, number: int) -> np.ndarray:
        last = np.minimum(self.counts + number, len(self._roots) - 1)
        return np.where(last > self.counts, self._roots[last] - self._roots[self.counts], np.inf)

    def edge_of_noise(self, are_points: bool = False) -> int | None:
        """The count after which the values step up to a dense crowd at the noise level."""
        signals, rest = 1 - self.values[self.counts - 1], 1 - self.values[self.counts]
        is_step = self._widths > 3 * self._spread_of_next(_FOLLOWING - 1)
        is_step &= (signals > 0.9 * self._noise) & (rest < 1.15 * self._noise)
        # Among points, a faint step is where the like overtones of like clusters end.
        is_step &= self.scores > (_RIVAL if are_points else 0.01) * self.scores.max()
        return int(self.counts[is_step][-1]) if is_step.any() else None

    def widest(self) -> int:
        return int(self.counts[self.scores.argmax()])

    def last_rival(self) -> int:
        """The highest count whose gap is comparable with the widest."""
        return int(self.counts[self.scores >= _RIVAL * self.scores.max()][-1])

    def is_clear(self, following: int = 3) -> bool:
        """Whether the eigenvalue doubles at the widest gap, and the next ones stay close."""
        best = self.scores.argmax()
        stands_out = self._widths[best] >= self._spread_of_next(following)[best]
        return bool(self._relative[best] >= 0.5 and stands_out)

    def is_split(self) -> bool:
        """Whether the eigenvalue grows tenfold at the widest gap, as after components."""
        return bool(self._relative[self.scores.argmax()] >= 0.9)

    def is_plateau(self) -> bool:
        """Whether the values after the first are much alike, as before a block model's gap."""
        is_signal = 1 - self.values[-1] > 1.15 * self._noise
        return bool(is_signal and self._roots[-1] < 2 * self._roots[1])

    def widest_per_octave(self) -> list[int]:
        octaves = np.log2(self.counts).astype(int)
        scores = (np.where(octaves == octave, self.scores, -1) for octave in np.unique(octaves))
        return [int(self.counts[within.argmax()]) for within in scores]


@dataclass(frozen=True, eq=False)
class Choice:
    gaps: Gaps
    counts: list[int]
    """One, or several for modularity to decide between."""
    reason: str
    is_clear: bool

    @classmethod
    def by_modularity(cls, gaps: Gaps) -> Choice:
        reason = "the highest modularity among the widest gaps of each scale"
        return cls(gaps, gaps.widest_per_octave(), reason, False)

    def facts(self, chosen: int) -> dict[str, Any]:
        gaps = self.gaps
        ranking = np.lexsort((-gaps.scores, gaps.counts != chosen))[:_CANDIDATES_REPORTED]
        return {
            "n_clusters": chosen,
            "reason": self.reason,
            "clear": self.is_clear,
            "candidates": [
                {"n_clusters": int(gaps.counts[i]), "gap": float(gaps.scores[i])} for i in ranking
            ],
            "eigenvalues": gaps.values.tolist(),
        }


def choose_count(
    estimate: Callable[[int], np.ndarray], n: int, least: int, most: int | None, noise: float,
    is_network: bool, are_points: bool,
) -> Choice:  # fmt: skip
    """Look at ever more eigenvalues, which `estimate(count)` gives, until a gap settles it.

    There are `n` of them in all, and the first `least` are known to be 0.
    """
    limit = min(most or MOST_CLUSTERS, max(n // 2, 2))
    if least > limit:
        reason = "the most allowed, as there are more components"
        return Choice(Gaps(np.zeros(limit + 1), limit, noise), [limit], reason, False)
    for reach in [r for r in _REACHES if least < r < limit] + [limit]:
        gaps = Gaps(estimate(min(reach + _FOLLOWING, n)), reach, noise)
        if count := gaps.edge_of_noise(are_points):
            return Choice(gaps, [count], "the eigenvalues after it are noise", True)
        # Only in a smooth spectrum does a gap tell that no finer clusters follow.
        if gaps.values[-1] < _SMOOTH and gaps.is_clear(reach):
            break
        if most is None and reach >= _USUAL_REACH and not gaps.is_plateau():
            break
    if gaps.is_clear() or gaps.is_split():
        return Choice(gaps, [gaps.widest()], "the widest gap", True)
    if is_network:
        return Choice.by_modularity(gaps)
    # Modularity would cut a smooth shape into ever more pieces.
    return Choice(gaps, [gaps.last_rival()], "the last gap that rivals the widest", False)
