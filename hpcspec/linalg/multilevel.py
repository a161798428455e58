"""Aggregation multigrid for mesh-like graphs: start vectors, and a preconditioner."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from hpcspec.linalg.chebyshev import damp
from hpcspec.linalg.coarsen import attachment, coarsen
from hpcspec.linalg.dense import dense_eigenpairs
from hpcspec.linalg.laplacian import Laplacian, column_panels
from hpcspec.linalg.subspace import Problem, Subspace
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import substream
from hpcspec.parallel.simd import LANES, add_scaled, aligned_zeros, load, store

_COARSEST_VERTICES = 300
_LARGEST_DENSE = 2500
_SMOOTHING_EDGE = float(os.environ.get("EDGE", 0.1))
_SMOOTHING_DEGREE = int(os.environ.get("DEG", 4))
# Constant interpolation makes a smooth vector look stiffer than it is, by about this factor.
_OVERCORRECTION = float(os.environ.get("OM", 2.4))
_W = int(os.environ.get("WC", 1))
_SH = float(os.environ.get("SH", 0.3))
_START_EDGE = 0.05
_START_DEGREE = int(os.environ.get("SD", 8))


@kernel
def _restrict(group: np.ndarray, factors: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> None:
    for i in range(len(group)):
        store(coarse, group[i], add_scaled(load(coarse, group[i]), factors[i], load(fine, i)))


@kernel
def _prolong(group: np.ndarray, factor: float, coarse: np.ndarray, fine: np.ndarray) -> None:
    for i in range(len(group)):
        store(fine, i, add_scaled(load(fine, i), factor, load(coarse, group[i])))


class _Transfer:
    """Moves panels between a level and the next coarser one."""

    def __init__(self, membership: Halo, fine: Laplacian, coarse: Laplacian) -> None:
        self._halo = membership
        self._buffer = aligned_zeros((membership.size, LANES), np.float32)
        coarse_mass = membership.extend(coarse.mass)[membership.columns]
        self._factors = (fine.mass / coarse_mass).astype(np.float32)

    def restrict(self, residual: np.ndarray) -> np.ndarray:
        self._buffer[:] = 0
        _restrict(self._halo.columns, self._factors, residual, self._buffer)
        return self._halo.accumulate(self._buffer)

    def add_prolonged(self, coarse: np.ndarray, fine: np.ndarray, factor: float) -> None:
        self._buffer[self._halo.own] = coarse
        self._halo.update(self._buffer)
        _prolong(self._halo.columns, factor, self._buffer, fine)


@dataclass(frozen=True, eq=False)
class _Level:
    operator: Laplacian
    to_coarser: _Transfer
    visits: int


class Hierarchy:
    """Ever coarser graphs, down to one that every rank solves densely. Collective."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._levels: list[_Level] = []
        comm, operator, mass = problem.comm, problem.operator, problem.operator.mass
        self.sizes = [operator.graph.layout.n]
        while self.sizes[-1] > max(_COARSEST_VERTICES, 4 * problem.width):
            seed = substream(problem.seed, f"level {len(self.sizes)}")
            coarse = coarsen(operator.graph, mass, seed)
            size = coarse.graph.layout.n
            if size < 3 * problem.width and self.sizes[-1] <= _LARGEST_DENSE and self._levels:
                break
            # Smoothing goes by degree, but must not divide by next to nothing.
            floor = max(0.02 * attachment(coarse.graph, coarse.mass), 1e-20) * coarse.mass
            coarser = Laplacian(coarse.graph, np.maximum(coarse.graph.degrees, floor))
            edges = reduced(comm, np.array([len(o.graph.weights) for o in (operator, coarser)]))
            transfer = _Transfer(coarse.membership, operator, coarser)
            self._levels.append(_Level(operator, transfer, _W if edges[0] > 4 * edges[1] else 1))
            self.sizes.append(size)
            operator, mass = coarser, coarse.mass
        self._coarsest = operator
        self._values, self._vectors = dense_eigenpairs(operator.graph, mass)

    def start(self) -> Subspace:
        """The coarsest graph's eigenvectors, interpolated and smoothed level by level."""
        problem = self.problem
        vectors = np.zeros((len(self._vectors), problem.width), np.float32)
        known = self._vectors[:, : problem.width]
        lengths = np.sqrt(reduced(problem.comm, np.square(known).sum(axis=0)))
        vectors[:, : known.shape[1]] = known / lengths
        block = np.empty((len(problem.mass), problem.width), np.float32)
        for columns in column_panels(problem.width):
            rows = vectors[:, columns]
            for level in reversed(self._levels):
                operator = level.operator
                x, y = operator.panel(0, np.float32), operator.panel(1, np.float32)
                x[:] = 0
                level.to_coarser.add_prolonged(rows, x[operator.own], 1.0)
                rows = damp(operator, x, y, _START_EDGE, _START_DEGREE)[0][operator.own]
            block[:, columns] = rows
        return problem.rayleigh_ritz(block)

    def solve(self, rhs: np.ndarray, shift: float, depth: int = 0) -> np.ndarray:
        """Roughly A^-1 rhs for LANES columns, with gains limited to about 1 / shift.

        The result is a view of work space.
        """
        if depth == len(self._levels):
            loads = self._vectors.T @ (rhs * self._coarsest.mass[:, None])
            gains = 1 / (self._values + _SH * shift * _OVERCORRECTION**depth)
            gains[: self.problem.n_null] = 0
            return self._vectors @ (gains[:, None] * reduced(self.problem.comm, loads))
        level = self._levels[depth]
        operator, own = level.operator, level.operator.own
        x, y, z = (operator.panel(number, np.float32) for number in range(3))
        z[own] = rhs
        x[:] = 0
        x, y = damp(operator, x, y, _SMOOTHING_EDGE, _SMOOTHING_DEGREE, z)
        for _ in range(self._levels[depth - 1].visits if depth else 1):
            operator.step(x, y, of_product=-1, of_z=1, z=z)
            correction = self.solve(level.to_coarser.restrict(y[own]), shift, depth + 1)
            level.to_coarser.add_prolonged(correction, x[own], _OVERCORRECTION)
            x, y = damp(operator, x, y, _SMOOTHING_EDGE, _SMOOTHING_DEGREE, z)
        return x[own]
