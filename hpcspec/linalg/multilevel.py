"""Aggregation multigrid for mesh-like graphs: start vectors, a preconditioner and an ordering."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from hpcspec.linalg.chebyshev import damp, respond
from hpcspec.linalg.coarsen import attachment, coarsen
from hpcspec.linalg.dense import dense_eigenpairs
from hpcspec.linalg.laplacian import Laplacian, column_panels
from hpcspec.linalg.subspace import Problem, Subspace
from hpcspec.parallel.exchange import Route, offsets_of, reduced
from hpcspec.parallel.grouping import order_by_group
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import substream
from hpcspec.parallel.simd import LANES, add_scaled, aligned_zeros, load, store

_COARSEST_VERTICES = 300
_LARGEST_DENSE = 2500
# Chebyshev polynomials as (lower edge, degree). Coarse levels are small, so they get long ones.
_FINE_SMOOTHER = (0.2, 3)
_COARSE_SMOOTHER = (0.04, 8)
_START_SMOOTHER = (0.05, 8)
# Constant interpolation makes a smooth vector look stiffer than it is, by about this factor.
_OVERCORRECTION = 2.2
# Solving with a shift of this share of the wanted eigenvalues keeps lower ones from taking over.
_SHIFT_SHARE = 0.3


@kernel
def _restrict(group: np.ndarray, factors: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> None:
    for i in range(len(group)):
        store(coarse, group[i], add_scaled(load(coarse, group[i]), factors[i], load(fine, i)))


@kernel
def _prolong(group: np.ndarray, factor: float, coarse: np.ndarray, fine: np.ndarray) -> None:
    for i in range(len(group)):
        store(fine, i, add_scaled(load(fine, i), factor, load(coarse, group[i])))


class _Level:
    """A graph's operator, and the transfer of panels to and from the next coarser graph."""

    def __init__(self, operator: Laplacian, membership: Halo, coarser: Laplacian) -> None:
        self.operator, self.membership = operator, membership
        self._buffer = aligned_zeros((membership.size, LANES), np.float32)
        coarse_mass = membership.extend(coarser.mass)[membership.columns]
        self._factors = (operator.mass / coarse_mass).astype(np.float32)

    def restrict(self, residual: np.ndarray) -> np.ndarray:
        self._buffer[:] = 0
        _restrict(self.membership.columns, self._factors, residual, self._buffer)
        return self.membership.accumulate(self._buffer)

    def add_prolonged(self, coarse: np.ndarray, fine: np.ndarray, factor: float) -> None:
        self._buffer[self.membership.own] = coarse
        self.membership.update(self._buffer)
        _prolong(self.membership.columns, factor, self._buffer, fine)


def _nested_starts(membership: Halo, sizes: np.ndarray, parent_starts: np.ndarray) -> np.ndarray:
    """Lay each aggregate's members, of the given sizes, side by side from its start."""
    layout, parents = membership.layout, membership.indices[membership.columns]
    route = Route(layout.comm, layout.owners(parents))
    parents, sizes = route.send(parents) - layout.start, route.send(sizes)
    order = order_by_group(parents)
    before = offsets_of(sizes[order])
    first_members = offsets_of(np.bincount(parents, minlength=layout.n_local))[:-1]
    starts = np.empty(len(parents), np.int64)
    starts[order] = before[:-1] + (parent_starts - before[first_members])[parents[order]]
    return route.reply(starts)


class Hierarchy:
    """Ever coarser graphs, down to one that is solved densely. Collective."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._levels: list[_Level] = []
        operator, mass = problem.operator, problem.operator.mass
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
            self._levels.append(_Level(operator, coarse.membership, coarser))
            self.sizes.append(size)
            operator, mass = coarser, coarse.mass
        self._coarsest, self._coarsest_mass = operator, mass

    @cached_property
    def _coarsest_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return dense_eigenpairs(self._coarsest.graph, self._coarsest_mass)

    def nested_positions(self) -> np.ndarray:
        """A new global position for each vertex, which keeps every aggregate together."""
        sizes = [np.ones(len(self.problem.mass), np.int64)]
        for level in self._levels:
            members = np.bincount(level.membership.columns, sizes[-1], level.membership.size)
            sizes.append(level.membership.accumulate(members.astype(np.int64)))
        weights, places = self._coarsest.graph.gathered()
        order = sp.csgraph.reverse_cuthill_mckee(sp.csr_array(weights), symmetric_mode=True)
        all_sizes, all_starts = np.zeros(len(order), np.int64), np.empty(len(order), np.int64)
        all_sizes[places] = sizes.pop()
        all_starts[order] = offsets_of(reduced(self.problem.comm, all_sizes)[order])[:-1]
        starts = all_starts[places]
        for level in reversed(self._levels):
            starts = _nested_starts(level.membership, sizes.pop(), starts)
        return starts

    def start(self) -> Subspace:
        """The coarsest graph's eigenvectors, interpolated and smoothed level by level."""
        problem = self.problem
        known = self._coarsest_pairs[1][:, : problem.width]
        lengths = np.sqrt(reduced(problem.comm, np.square(known).sum(axis=0)))
        vectors = np.zeros((len(known), problem.width), np.float32)
        vectors[:, : known.shape[1]] = known / lengths
        block = np.empty((len(problem.mass), problem.width), np.float32)
        for columns in column_panels(problem.width):
            rows = vectors[:, columns]
            for level in reversed(self._levels):
                operator = level.operator
                x, y = operator.panel(0, np.float32), operator.panel(1, np.float32)
                x[:] = 0
                level.add_prolonged(rows, x[operator.own], 1.0)
                rows = damp(operator, x, y, *_START_SMOOTHER)[0][operator.own]
            block[:, columns] = rows
        return problem.rayleigh_ritz(block)

    def precondition(
        self, residuals: np.ndarray, values: np.ndarray, _columns: slice
    ) -> np.ndarray:
        """One V-cycle: roughly A^-1 times LANES columns. The result is a view of work space."""
        wanted = max(values[self.problem.count - 1], 0.01 * values[-1], 1e-13)
        return self._cycle(residuals, _SHIFT_SHARE * wanted, 0)

    def _cycle(self, rhs: np.ndarray, shift: float, depth: int) -> np.ndarray:
        if depth == len(self._levels):
            values, vectors = self._coarsest_pairs
            loads = reduced(self.problem.comm, vectors.T @ (rhs * self._coarsest.mass[:, None]))
            gains = 1 / (values + shift * _OVERCORRECTION**depth)
            gains[: self.problem.n_null] = 0
            return vectors @ (gains[:, None] * loads)
        level = self._levels[depth]
        operator, own = level.operator, level.operator.own
        x, y, z = (operator.panel(number, np.float32) for number in range(3))
        z[own] = rhs
        edge, degree = _COARSE_SMOOTHER if depth else _FINE_SMOOTHER
        x, y = respond(operator, x, y, edge, degree, z)
        operator.step(x, y, of_product=-1, of_z=1, z=z)
        correction = self._cycle(level.restrict(y[own]), shift, depth + 1)
        level.add_prolonged(correction, x[own], _OVERCORRECTION)
        return damp(operator, x, y, edge, degree, z)[0][own]
