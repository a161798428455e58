"""Harrell's concordance of risks with times."""

from __future__ import annotations

import numpy as np

from hpcspec.parallel.jit import kernel


@kernel
def _count_pairs(ranks: np.ndarray, times: np.ndarray, events: np.ndarray) -> tuple[float, float]:
    """Rows come by falling time, the censored first. A Fenwick tree counts those who outlived."""
    tree, entered, agreeing, pairs = np.zeros(len(ranks) + 1, np.int64), 0, 0.0, 0.0
    for i in range(len(ranks)):
        if not events[i]:
            continue
        while entered < i and (times[entered] > times[i] or not events[entered]):
            node = ranks[entered] + 1
            while node < len(tree):
                tree[node] += 1
                node += node & -node
            entered += 1
        for node in (ranks[i], ranks[i] + 1):  # Equal risks count half.
            while node > 0:
                agreeing += tree[node] / 2
                node -= node & -node
        pairs += entered
    return agreeing, pairs


def concordance(risks: np.ndarray, times: np.ndarray, events: np.ndarray) -> float | None:
    """Harrell's: the share of comparable pairs in which the earlier event has the higher risk."""
    order = np.lexsort((events, -times))
    ranks = np.unique(risks, return_inverse=True)[1].astype(np.int64)
    agreeing, pairs = _count_pairs(ranks[order], times[order], events[order] > 0)
    return agreeing / pairs if pairs else None
