"""Label propagation (Zhu and Ghahramani, 2002), stopped while labels are still local."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.laplacian import Laplacian, column_panels
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import RowLayout

_ROUNDS = 20
_LIGHTEST = 1e-100
# Chances this close are a tie, which goes to the first class whatever the rounding.
_TIE = 1e-9


@kernel
def _keep_likeliest(chances: np.ndarray, first: int, found: np.ndarray, best: np.ndarray) -> None:
    for i in range(len(found)):
        for j in range(chances.shape[1]):
            if chances[i, j] > best[i] * (1 + _TIE):
                found[i], best[i] = first + j, chances[i, j]


class Diffusion:
    """Gives a row the class that a short random walk from it most likely meets first. Collective.

    Codes are those of the rows in `layout`, and negative for no class.
    """

    def __init__(self, graph: Adjacency, layout: RowLayout, n_classes: int) -> None:
        # Squared weights keep the walk to the nearer neighbours.
        heaviest = layout.comm.allreduce(graph.weights.max(initial=0), op=MPI.MAX)
        graph = replace(graph, weights=np.square(np.maximum(graph.weights / heaviest, _LIGHTEST)))
        self._laplacian = Laplacian(graph, graph.degrees)
        self._layout, self._ids, self._n_classes = layout, graph.ids, n_classes

    def _chances(self, codes: np.ndarray, classes: slice) -> np.ndarray:
        laplacian, own = self._laplacian, self._laplacian.own
        x, y = (laplacian.panel(number, np.float64) for number in range(2))
        given = np.flatnonzero(codes >= 0)
        one_hot = (codes[given, None] == classes.start + np.arange(x.shape[1])).astype(float)
        x[own] = 0
        x[own][given] = one_hot
        for _ in range(_ROUNDS):
            laplacian.step(x, y, of_product=-1.0, of_x=1.0)
            x, y = y, x
            x[own][given] = one_hot
        return x[own, : classes.stop - classes.start]

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        codes = self._layout.fetch(codes, self._ids)
        found, best = np.full(len(codes), -1), np.zeros(len(codes))
        for classes in column_panels(self._n_classes):
            _keep_likeliest(self._chances(codes, classes), classes.start, found, best)
        return self._layout.place(found, self._ids)
