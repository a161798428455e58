"""A partition, and the volume of every community in sight, as batches of vertices move.

A community is named by a row of the level, and a rank keeps its figures in a *slot*.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from hpcspec.cluster.communities.level import Level
from hpcspec.parallel.exchange import all_rows, reduced

VOLUME, LINK = 0, 1


class Ledger(Protocol):
    labels: np.ndarray
    """The slot of each extended vertex's community."""
    first_slot: int
    """The slot of the community that this rank's first row names. The other rows' follow it."""

    def figures(self) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's VOLUME and LINK (zeroed scratch in one cache line), and its key for ties."""

    def move(self, vertices: np.ndarray, targets: np.ndarray) -> None:
        """Move some of this rank's vertices to the slots `targets`. Collective."""

    def partition(self) -> np.ndarray:
        """The name of the community of each of this rank's vertices."""


class WholeLedger:
    """Every rank has a slot for every name, and books every move. Collective.

    That is cheapest where ranks have most vertices as ghosts anyway.
    """

    def __init__(self, level: Level, partition: np.ndarray, keys: np.ndarray) -> None:
        self._level, self._halo, layout = level, level.graph.halo, level.layout
        self.labels, self.first_slot = self._halo.extend(partition), layout.start
        self._sums, self._keys = np.zeros((layout.n, 2)), all_rows(layout.comm, keys)
        volumes = np.bincount(partition, level.mass, layout.n).astype(np.float64, copy=False)
        self._sums[:, VOLUME] = reduced(layout.comm, volumes)

    def figures(self) -> tuple[np.ndarray, np.ndarray]:
        return self._sums, self._keys

    def move(self, vertices: np.ndarray, targets: np.ndarray) -> None:
        own = self.partition()
        moves = np.column_stack([own.take(vertices), targets, self._level.mass.take(vertices)])
        moves = all_rows(self._level.layout.comm, moves)
        np.subtract.at(self._sums[:, VOLUME], moves[:, 0].astype(np.intp), moves[:, 2])
        np.add.at(self._sums[:, VOLUME], moves[:, 1].astype(np.intp), moves[:, 2])
        own[vertices] = targets
        self._halo.update(self.labels)

    def partition(self) -> np.ndarray:
        return self.labels[self._halo.own]
