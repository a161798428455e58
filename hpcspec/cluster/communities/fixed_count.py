"""Exactly k communities, by merging the cheapest pairs of those that the free search finds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from hpcspec.cluster.communities.level import Groups, Level, looked_up
from hpcspec.cluster.communities.moves import Rules
from hpcspec.cluster.communities.search import communities
from hpcspec.parallel.exchange import index_type

# Every rank merges on its own copy, so more communities than this are first pooled.
_MOST_COPIED = 50_000
_SHARE_MERGED_AT_ONCE = 1 / 8


def _cheapest_pairs(level: Level, resolution: float, count: int) -> np.ndarray:
    """The `count` pairs of vertices whose merger raises Q most or lowers it least, best first."""
    edges = sp.triu(level.graph.rows(), format="coo")
    # Of the pairs without an edge, the lightest lose least.
    by_mass = np.argsort(level.mass, kind="stable")
    unjoined = by_mass[: len(by_mass) // 2 * 2].reshape(-1, 2)
    pairs = np.vstack([np.column_stack(edges.coords), unjoined])
    weights = np.append(edges.data, np.zeros(len(unjoined)))
    losses = resolution / level.total * level.mass[pairs].prod(axis=1) - weights
    count = min(count, len(pairs))
    short = np.flatnonzero(losses <= np.partition(losses, count - 1)[count - 1])
    return pairs[short[np.lexsort((*pairs[short].T, losses[short]))[:count]]]


def _merger(level: Level, resolution: float, most: int) -> Groups:
    """Groups that lower the number of vertices by at least one, and at most `most`."""
    pairs, n = _cheapest_pairs(level, resolution, most), level.layout.n
    is_best, mass = np.zeros(pairs.shape, bool), level.mass[pairs]
    is_best.flat[np.unique(pairs, return_index=True)[1]] = True
    # A merger changes the worth of the others that its vertices are in, unless it is very uneven.
    is_slight = mass * len(pairs) <= mass[:, ::-1]
    pairs = pairs[is_best.all(axis=1) | (is_best & is_slight).any(axis=1)]
    links = sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n, n))
    labels = sp.csgraph.connected_components(links, directed=False)[1]
    heads = np.unique(labels, return_index=True)[1]
    return level.numbered(heads[labels].astype(index_type(n)))


def merged_groups(level: Level, groups: Groups, k: int, rules: Rules) -> np.ndarray:
    """Labels below k that keep each of the k or more groups whole. Collective."""
    coarse, membership = level.contracted(groups)
    n, n_pools = coarse.layout.n, max(_MOST_COPIED, 4 * k) // 2
    if n > 2 * n_pools:  # Nearly all are then tiny components, which go equally well anywhere.
        is_heavy = coarse.mass > coarse.total / n_pools
        pools = np.where(is_heavy, coarse.singletons(), n + coarse.keys(rules.seed) % n_pools)
        pooled = coarse.numbered(coarse.named_by_members(pools, n + n_pools, rules.seed))
        return looked_up(membership, merged_groups(coarse, pooled, k, rules))
    (copy, rows), labels = coarse.gathered(), np.empty(n, index_type(n))
    labels[rows] = np.arange(n)
    while copy.layout.n > k:
        most = int(_SHARE_MERGED_AT_ONCE * (copy.layout.n - k)) + 1
        merger = _merger(copy, rules.resolution, most)
        copy, labels = copy.contracted(merger)[0], merger.rows[labels]
    return looked_up(membership, labels[coarse.layout.start : coarse.layout.stop])


def merged_communities(level: Level, k: int, rules: Rules) -> np.ndarray:
    """Labels below k that leave no community empty; k is at most the vertex count. Collective.

    Where the search finds too few, it runs again at a higher resolution, which splits communities
    along their own weak seams.
    """
    resolution, least_step = rules.resolution, 1.25
    while True:
        groups = level.numbered(communities(level, replace(rules, resolution=resolution)))
        if groups.layout.n >= k:
            return merged_groups(level, groups, k, rules)
        # The steps grow, so the resolution soon reaches that at which all vertices stay single.
        resolution *= max(k / groups.layout.n, least_step)
        least_step **= 1.5
