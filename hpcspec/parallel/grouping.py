"""Index arithmetic for rows that come in groups."""

from __future__ import annotations

import numpy as np

from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.jit import kernel_unless_tiny


@kernel_unless_tiny
def _deal(group: np.ndarray, free: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(group)):
        order[free[group[i]]] = i
        free[group[i]] += 1


def order_by_group(group: np.ndarray) -> np.ndarray:
    """A stable argsort of integers from 0, in time linear in their number and their range."""
    group, order = np.ascontiguousarray(group, np.intp), np.empty(len(group), np.intp)
    _deal(group, offsets_of(np.bincount(group)), order)
    return order


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The integers from each start up to its stop, joined."""
    offsets = offsets_of(stops - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
