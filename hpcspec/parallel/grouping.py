"""Index arithmetic for rows that come in groups."""

from __future__ import annotations

import numpy as np

from hpcspec.parallel.exchange import offsets_of


def order_by_group(group: np.ndarray, n_groups: int) -> np.ndarray:
    """A stable argsort of integers below `n_groups`, in linear time."""
    order = np.argsort(group.astype(np.uint16), kind="stable")  # NumPy sorts 16 bits by radix.
    for shift in range(16, max(n_groups - 1, 1).bit_length(), 16):
        order = order[np.argsort((group[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The integers from each start up to its stop, joined."""
    offsets = offsets_of(stops - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
