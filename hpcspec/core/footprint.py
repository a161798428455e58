"""The memory that a rank needs in the stages that several methods share, beside the input.

The factors are fitted to measured peaks; the benchmark suite `memory_estimates` compares them.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcspec.graph.neighbors import EXACT_SPARSE_ROWS
from hpcspec.linalg.subspace import block_width
from hpcspec.parallel.planning import Bytes, Size, between

# Each neighbour makes two entries, less those of rows that are each other's neighbours.
_ENTRIES_PER_NEIGHBOUR = 1.4
_FEW_COLUMNS, _PROJECTED_COLUMNS = 4, 128
_FIRST_CLUSTERS, _USUAL_CLUSTERS = 20, 100


def planned(option: Any, default: int, most: float = math.inf) -> int:
    """A count to plan with. One that is not valid is left to the option's own check."""
    is_valid = isinstance(option, numbers.Integral) and 0 < int(option) <= most
    return int(option) if is_valid else default


def largest(*stages: Bytes) -> Bytes:
    return np.max(np.broadcast_arrays(*stages), axis=0)


@dataclass(frozen=True)
class GraphPlan:
    """One rank's part of a graph that is yet to be made."""

    rows: float
    entries: float
    ghosts: Bytes
    """The other ranks' vertices that its own are linked to."""
    making: Bytes
    """The peak while it is made."""
    is_mesh: bool = False
    coarsens: bool = False
    """Whether the eigensolver is likely to start from coarser graphs, even if it is no mesh."""

    @classmethod
    def given(cls, size: Size, ranks: int) -> GraphPlan:
        rows, entries = size.rows / ranks, (size.stored or 0) / ranks
        ghosts = min(size.rows - rows, entries)
        making = (3 + 8 * (size.itemsize == 4) + between(4, 12) * (ranks > 1)) * entries + 80 * rows
        return cls(rows, entries, ghosts, making + 40 * ghosts)

    @classmethod
    def of_neighbours(
        cls, size: Size, count: int, ranks: int, is_cosine: bool = False
    ) -> GraphPlan:
        rows, share, count = size.rows / ranks, size.nbytes / ranks, min(count, size.rows - 1)
        links, is_mesh = rows * count, size.columns <= _FEW_COLUMNS
        if size.stored is not None:
            # Each rank's index has a slot for every column, or of very many for each one in use.
            slots = size.columns if size.columns <= size.stored else between(0, size.stored)
            copies = between(20, 45) * size.stored / ranks + 32 * slots
            if size.rows > EXACT_SPARSE_ROWS:  # A bounded search adds dense rows and longer lists.
                copies += between(400 * rows, 900 * rows + 50e6)
        else:
            projected = share * min(_PROJECTED_COLUMNS / size.columns, 1)
            copies = between(projected * (1 + (ranks > 1)), share * (1.3 + (ranks > 1)))
        buffers = 0 if is_mesh else between(min(30e6, 200 * size.rows), min(70e6, 4000 * size.rows))
        search = 24 * links + 40 * rows + copies + buffers + is_cosine * share
        entries = _ENTRIES_PER_NEIGHBOUR * links
        # Near rows go to one rank, which spares fewer ghosts the more dimensions there are.
        ghosts = 0 if is_mesh else between(0, min(size.rows - rows, entries / 2))
        making = largest(search, between(48, 56) * links)
        return cls(rows, entries, ghosts, making, is_mesh, coarsens=True)

    def in_input_order(self) -> Bytes:
        """While its rows go back to the ranks that had them."""
        return between(60, 90) * self.entries

    def eigensolve(self, count: int, is_exact: bool) -> Bytes:
        """For `count` vectors, converged or only good enough for labels.

        A mesh has few ghosts, but its solver holds more blocks than the filter for other graphs.
        """
        width, graph = block_width(count), 16 * self.entries
        if is_exact:
            light, heavy, ghost = 450 + 33 * width, 500 + 44 * width, 250 + 4 * width
        else:
            light, heavy, ghost = 220 + 9 * width, 300 + 27 * width, 130 + 2 * width
        light += 240 * self.coarsens
        on_mesh = graph + heavy * self.rows
        usual = np.minimum(graph + light * self.rows + ghost * self.ghosts, on_mesh)
        return between(on_mesh if self.is_mesh else usual, 1.1 * on_mesh + ghost * self.ghosts)

    def choosing(self, max_clusters: Any, is_exact: bool = False) -> Bytes:
        """For an eigensolve that finds the number of clusters, and widens until it sees a gap."""
        most = planned(max_clusters, _USUAL_CLUSTERS)
        first = self.eigensolve(min(most, _FIRST_CLUSTERS), is_exact)
        return between(first, self.eigensolve(most, is_exact))

    def communities(self) -> Bytes:
        """The fewer edges the first merging removes, the more the coarser graphs take."""
        return between(30, 40) * self.entries + between(60, 500) * self.rows + 100 * self.ghosts
