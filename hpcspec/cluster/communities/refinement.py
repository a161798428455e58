"""Leiden's refinement in one pass: small connected groups that never cross a community's border."""

from __future__ import annotations

import numpy as np

from hpcspec.cluster.communities.level import Groups, Level
from hpcspec.cluster.communities.moves import Rules
from hpcspec.linalg.coarsen import trees
from hpcspec.parallel.jit import kernel

# Partners of nearly equal worth take turns, so that each cycle tries to move other groups.
_NOISE = 0.25


@kernel
def _best_partners(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first: int,
    labels: np.ndarray,
    mass: np.ndarray,
    keys: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """The neighbour in its community with which each vertex gains most, or else itself."""
    partners = np.empty(len(indptr) - 1, np.int64)
    for i in range(len(partners)):
        best, best_worth = np.uint32(first + i), 0.0
        label, key, price = labels[best], keys[best], penalty * mass[best]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            other = np.uint32(columns[e])
            worth = (weights[e] - price * mass[other]) * (labels[other] == label)
            worth *= 1 + _NOISE * 2.0**-63 * (keys[other] ^ key)
            best = other if worth > best_worth else best
            best_worth = max(worth, best_worth)
        partners[i] = best
    return partners


def refined(level: Level, partition: np.ndarray, rules: Rules) -> Groups:
    """Groups of a few vertices each, headed by one of them. Collective."""
    graph, halo = level.graph, level.graph.halo
    keys = halo.extend(level.keys(rules.seed))
    partners = _best_partners(
        graph.indptr, graph.columns, graph.weights, halo.own.start, halo.extend(partition),
        halo.extend(level.mass), keys, rules.resolution / level.total,
    )  # fmt: skip
    return Groups(*trees(halo, partners, keys))
