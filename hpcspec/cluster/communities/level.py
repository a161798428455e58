"""A graph on which modularity can be summed exactly, and its coarser forms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from hpcspec.graph.quality import volumes_and_cuts
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.coarsen import contract
from hpcspec.parallel.exchange import all_rows, index_type, reduced
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.random import row_hashes
from hpcspec.parallel.rows import RowLayout, all_sparse_rows

_EXACT_BITS = 52
_ROW_COST_IN_EDGES = 3
# Terms of modularity are rounded to whole units, so that their sum is the same in any order.
Q_UNIT = 2.0**-50


class Groups(NamedTuple):
    """Sets of vertices, each of which becomes one vertex of a coarser level."""

    rows: np.ndarray
    """Each extended vertex's group, as a row of `layout`."""
    is_head: np.ndarray
    """Which of this rank's vertices lend a group their id and their rank."""
    layout: RowLayout


@dataclass(frozen=True, eq=False)
class Level:
    """Weights and masses are whole numbers that float64 adds exactly, so in any order.

    A *partition* of a level gives each of this rank's vertices a number below `layout.n`.
    """

    graph: Adjacency
    mass: np.ndarray
    """The total degree of the original vertices that each vertex stands for."""
    total: float
    """The mass of all vertices: twice the weight of the original edges."""

    @classmethod
    def of(cls, graph: Adjacency) -> Level:
        """The finest level of a graph that has edges. Collective."""
        comm, weights = graph.layout.comm, graph.weights
        heaviest = comm.allreduce(weights.max(initial=0.0), op=MPI.MAX)
        lightest = comm.allreduce(weights.min(initial=np.inf), op=MPI.MIN)
        if lightest == heaviest:
            whole = weights if heaviest == 1 else np.ones(len(weights))
            mass = np.diff(graph.indptr).astype(np.float64)
        else:
            # The step through float32 hides the rounding that a change of units leaves.
            whole = weights / heaviest
            whole[:] = whole.astype(np.float32)
            whole *= 2.0 ** (_EXACT_BITS - comm.allreduce(len(weights)).bit_length())
            np.maximum(np.rint(whole, out=whole), 1, out=whole)
            mass = replace(graph, weights=whole).degrees
        return cls(replace(graph, weights=whole), mass, comm.allreduce(float(mass.sum())))

    @property
    def layout(self) -> RowLayout:
        return self.graph.layout

    @cached_property
    def entries(self) -> int:
        """Twice the number of edges. Collective."""
        return self.layout.comm.allreduce(len(self.graph.weights))

    def singletons(self) -> np.ndarray:
        return self.layout.indices().astype(index_type(self.layout.n))

    def keys(self, seed: int) -> np.ndarray:
        """A distinct random int64 for each of this rank's vertices."""
        return row_hashes(seed, self.graph.ids).view(np.int64)

    def least_of_each(self, labels: np.ndarray, n_labels: int, values: np.ndarray) -> np.ndarray:
        """For each vertex, the least of the integer `values` that share its label. Collective."""
        return _least(Halo(RowLayout.even(self.layout.comm, n_labels), labels), values)

    def named_by_members(self, labels: np.ndarray, n_labels: int, seed: int) -> np.ndarray:
        """The partition in which each label becomes the row of a random member. Collective."""
        groups, keys = Halo(RowLayout.even(self.layout.comm, n_labels), labels), self.keys(seed)
        rows = np.where(keys == _least(groups, keys), self.layout.indices(), self.layout.n)
        return _least(groups, rows).astype(index_type(self.layout.n))

    def numbered(self, partition: np.ndarray) -> Groups:
        """The communities as groups, each headed by the row that names it. Collective."""
        groups = Halo(self.layout, partition)
        is_used = np.zeros(groups.size, bool)
        is_used[groups.columns] = True
        is_name = groups.accumulate(is_used)
        layout = RowLayout.of(self.layout.comm, int(is_name.sum()))
        rows = np.cumsum(is_name, dtype=index_type(layout.n)) + (layout.start - 1)
        return Groups(self.graph.halo.extend(looked_up(groups, rows)), is_name, layout)

    def contracted(self, groups: Groups) -> tuple[Level, Halo]:
        """The level with a vertex for each group, and each vertex's row in it. Collective."""
        group, is_head, layout = groups
        coarse = contract(self.graph, self.mass, group, layout, self.graph.ids[is_head])
        return Level(coarse.graph, coarse.mass, self.total), coarse.membership

    def balanced(self) -> Level:
        """The same level in the same order, with about equal work on each rank. Collective."""
        graph, old = self.graph, self.layout
        new = old.balanced(graph.indptr + _ROW_COST_IN_EDGES * np.arange(old.n_local + 1))
        if new is old:
            return self
        graph = Adjacency.from_rows(old.move(graph.rows(), new), new, old.move(graph.ids, new))
        return Level(graph, old.move(self.mass, new), self.total)

    def modularity(self, partition: np.ndarray, resolution: float) -> float:
        """Q, the same to the last bit on any number of ranks. Collective."""
        volumes, cuts = volumes_and_cuts(self.graph, partition, self.mass)
        inside = np.rint((volumes - cuts) / self.total / Q_UNIT).astype(np.int64)
        expected = np.rint((volumes / self.total) ** 2 / Q_UNIT).astype(np.int64)
        sums = reduced(self.layout.comm, np.array([inside.sum(), expected.sum()]))
        return (float(sums[0]) - resolution * float(sums[1])) * Q_UNIT

    def gathered(self) -> tuple[Level, np.ndarray]:
        """A whole copy for each rank, in order of id, and the row that each came from."""
        comm = self.layout.comm
        ids = all_rows(comm, self.graph.ids)
        order = np.argsort(ids)
        places = np.empty(len(order), index_type(len(order)))
        places[order] = np.arange(len(order))
        rows = self.graph.rows(places[self.layout.start : self.layout.stop])
        rows = all_sparse_rows(comm, rows)[order]
        graph = Adjacency.from_rows(rows, RowLayout.even(MPI.COMM_SELF, len(order)), ids[order])
        return Level(graph, all_rows(comm, self.mass)[order], self.total), order


def looked_up(halo: Halo, values: np.ndarray) -> np.ndarray:
    """The entries of the distributed `values` that the halo's columns name. Collective."""
    return halo.extend(values).take(halo.columns)


def _least(groups: Halo, values: np.ndarray) -> np.ndarray:
    least = np.full(groups.size, np.iinfo(np.int64).max)
    np.minimum.at(least, groups.columns, values)
    return looked_up(groups, groups.accumulate(least, np.minimum))
