"""A set of vertices seen in the whole graph: who belongs to it, and what it scores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcspec.cluster.subgraphs.background import Background
from hpcspec.cluster.subgraphs.proposals import SMALLEST
from hpcspec.cluster.subgraphs.surprise import local_surprise, surprise
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.grouping import ranges

_MAX_ROUNDS = 12
# As powers of e, the odds that a vertex must show to join a set, and to stay in it.
_TO_JOIN, _TO_STAY = 4.0, 2.0
# A member has at least this share of the mean member's links.
_LEAST_SHARE = 0.4
# Seeing no vertex with two links to a set still leaves room for a few.
_UNSEEN_PAIRS = 3


@dataclass(frozen=True, eq=False)
class Core:
    members: np.ndarray
    """Ascending global positions."""
    density: float
    score: float
    outside_degree: float
    """The mean number of edges from a member to the rest of the graph."""


def edges_from(graph: Adjacency, members: np.ndarray) -> np.ndarray:
    """Where the edges of this rank's `members`, given as global positions, are stored."""
    own = members[(members >= graph.layout.start) & (members < graph.layout.stop)]
    own = own - graph.layout.start
    return ranges(graph.indptr[own], graph.indptr[own + 1])


class _Surroundings:
    """The vertices that have links to a set, members among them."""

    def __init__(self, members: np.ndarray, ends: np.ndarray, whole: Background) -> None:
        self.n, self.volume, self.size = whole.n, whole.volume, len(members)
        self.clustering = whole.clustering
        self.vertices, first, self.links = np.unique(
            ends[:, 0], return_index=True, return_counts=True
        )
        self.degrees = ends[first, 1]
        self.inside = np.isin(self.vertices, members, assume_unique=True)
        self.edges = int(self.links[self.inside].sum()) // 2
        self.pairs = self.size * (self.size - 1) // 2
        self.outside_degrees = (self.degrees - self.links)[self.inside]

    def nearby_density(self) -> float:
        """How densely the set would be joined if it were any part of what lies around it."""
        links = self.links[~self.inside]
        count = max(self.size // 2, 4, min(int((links > 1).sum()) // 3, 2 * self.size))
        closest = np.argsort(-links, kind="stable")[:count]
        # Being seen at all took one link, so only the further ones are evidence.
        of_closest = (links[closest] - 1).sum() / count
        if of_closest:  # Outsiders of lower degree than the members would have fewer links anyway.
            theirs = np.median(self.degrees[~self.inside][closest])
            of_closest *= max(np.median(self.outside_degrees) / theirs, 1)
        exposure = max(links.sum(), self.size * max(self.volume / self.n, 2))
        of_all = (links @ (links - 1) + 2 * _UNSEEN_PAIRS) / exposure
        return max(of_closest, of_all) / (self.size - 1)

    def score(self) -> float:
        """The lesser surprise: given the members' degrees, and given the density around them."""
        spare = np.maximum(self.outside_degrees, 1) * (self.n - 1) / max(self.n - self.size, 1)
        by_degrees = np.minimum(np.outer(spare, spare) / self.volume, 1)
        chance = (by_degrees.sum() - by_degrees.trace()) / (2 * self.pairs)
        typical = float(np.median(self.outside_degrees))
        nearby = min(max(self.nearby_density(), self.clustering), 0.99)
        return min(
            float(surprise(self.n, self.size, self.edges, chance, self.n)),
            float(local_surprise(self.n, self.size, self.edges, nearby, typical)),
        )

    def likely_members(self) -> np.ndarray:
        """The vertices whose links the set's density explains better than their other causes."""
        density = (self.edges + 1) / (self.pairs + 2)
        by_degree = self.degrees * float(np.mean(self.outside_degrees)) / self.volume
        # The caps let a hub stay in a set that it is fully joined to, though seldom join one.
        nearby = min(self.nearby_density(), density / 2)
        chance = np.maximum(np.minimum(by_degree, 0.75 * density), nearby)
        missing = self.size - self.inside - self.links
        odds = self.links * np.log(density / chance)
        odds += missing * np.log((1 - density) / (1 - chance))
        is_likely = odds > np.where(self.inside, _TO_STAY, _TO_JOIN)
        fewest = max(_LEAST_SHARE * 2 * self.edges / self.size, 2)
        return self.vertices[is_likely & (self.links >= fewest)]


class CoreFinder:
    """Settles proposed sets, by the pattern of the edges alone. All methods are collective."""

    def __init__(self, graph: Adjacency, background: Background) -> None:
        self.graph, self.background = graph, background
        degrees = graph.halo.extend(np.diff(graph.indptr))
        self._ends = np.column_stack([graph.halo.indices, degrees])

    def _surroundings(self, members: np.ndarray) -> _Surroundings:
        graph = self.graph
        ends = all_rows(graph.layout.comm, self._ends[graph.columns[edges_from(graph, members)]])
        return _Surroundings(members, ends, self.background)

    def settle(self, members: np.ndarray, largest: int) -> Core | None:
        """Let vertices join and leave until nothing changes; None if the set falls apart."""
        around = self._surroundings(members)
        for _ in range(_MAX_ROUNDS):
            likely = around.likely_members()
            if len(likely) > largest or np.array_equal(likely, members):
                break
            if len(likely) < SMALLEST:
                return None
            members, around = likely, self._surroundings(likely)
            if not around.edges:
                return None
        density = around.edges / around.pairs
        return Core(members, density, around.score(), float(around.outside_degrees.mean()))
