"""A graph's own pencil (L, D), whose vectors give each vertex a coordinate."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.graph.components import Components
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.eigensolver import lowest_eigenpairs
from hpcspec.parallel.exchange import csr_from_parts
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.report import Report

_FIRST_COUNT = 32
# Past these the block solver's dense work outweighs a factorisation.
_MOST_PAIRS = 512
_ROWS_PER_PAIR = 12
_BLOCK_COPIES = 10


class GraphPencil:
    """(L / vol, D / vol) of a graph with no isolated vertex, in the graph's order. Collective.

    Dividing by the volume gives the vectors unit variance, as in the linear pencils.
    """

    def __init__(self, graph: Adjacency, components: Components) -> None:
        layout = graph.layout
        self.graph, self.components = graph, components
        self.volume = layout.comm.allreduce(graph.degrees.sum())
        pointers = np.arange(layout.n_local + 1)
        D = csr_from_parts(graph.degrees / self.volume, layout.indices(), pointers, layout.n)
        L = sp.csr_array(D - graph.rows() / self.volume)
        self.pencil = Pencil(L, D, layout, (0.0, 2.0))

    def low_end(self, window: Window, tol: float, seed: int, report: Report) -> Eigenpairs | None:
        """The window's pairs with no factorisation, if they are the lowest and few. Collective."""
        pencil = self.pencil
        if window.lower > 0:
            return None
        # One pair beyond the window shows that none inside it is missing.
        count = max(window.count or _FIRST_COUNT, self.components.count) + 1
        while count <= min(pencil.n // _ROWS_PER_PAIR, max(_MOST_PAIRS, 2 * (window.count or 0))):
            require_memory(
                pencil.comm,
                _BLOCK_COPIES * 8 * count * pencil.layout.n_local,
                f"a block of {count:,} eigenvectors",
                "ask for fewer eigenvalues, or use more hosts",
            )
            pairs = lowest_eigenpairs(
                self.graph, self.components.rank, count, seed=seed, report=report, tol=tol
            )
            wanted = window.select(pairs.values, pencil.rounding)
            if not wanted[-1]:
                values, vectors = pairs.values[wanted], pairs.vectors[:, wanted] * self.volume**0.5
                return Eigenpairs(values, vectors, pencil.residuals(values, vectors))
            if count <= window.most < np.inf:
                count = int(window.most) + 1
            else:
                count += count if window.count is None else max(count - window.count, 4)
        return None
