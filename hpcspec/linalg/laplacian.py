"""The product of a graph's scaled Laplacian with blocks of vectors.

A *block* is this rank's rows of some vectors, in a multiple of LANES columns. Products work on a
*panel*: one cache line or two of columns, with room for the ghost rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.assemble import with_unit_diagonal
from hpcspec.linalg.gram import gram
from hpcspec.linalg.petsc import petsc_matrix
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.simd import (
    LANES,
    add_product,
    add_scaled,
    aligned_zeros,
    load,
    prefetch,
    scale,
    store,
    subtract,
)

BFLOAT16 = np.dtype(np.uint16)
# Enough edges ahead to hide a trip to main memory when neighbours are scattered.
PREFETCH_DISTANCE = 192


@kernel
def _divide_rows(
    indptr: np.ndarray, weights: np.ndarray, divisors: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(divisors)):
        factor = 1.0 / divisors[i]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out[e] = weights[e] * factor


@kernel
def _fused_product(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    diagonal: np.ndarray,
    first: int,
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    factors: np.ndarray,
    of_z: np.ndarray,
) -> None:
    of_product, of_x, of_y = factors[0], factors[1], factors[2]
    one, last = np.uint64(1), np.uint64(max(len(columns) - 2, 0))
    for i in range(len(indptr) - 1):
        own = load(x, first + i)
        total = other = subtract(own, own)
        e, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        # Differences keep small eigenvalues accurate in low precision; two sums run side by side.
        while e + one < stop:
            ahead = min(e + np.uint64(PREFETCH_DISTANCE), last)
            prefetch(x, columns[ahead])
            prefetch(x, columns[ahead + one])
            total = add_scaled(total, weights[e], subtract(own, load(x, columns[e])))
            other = add_scaled(other, weights[e + one], subtract(own, load(x, columns[e + one])))
            e += one + one
        if e < stop:
            prefetch(x, columns[min(e + np.uint64(PREFETCH_DISTANCE), last)])
            total = add_scaled(total, weights[e], subtract(own, load(x, columns[e])))
        total = add_scaled(total, 1, other)
        if len(diagonal):
            total = add_scaled(total, diagonal[i], own)
        total = add_scaled(scale(of_product, total), of_x, own)
        if of_y != 0:
            total = add_scaled(total, of_y, load(y, first + i))
        if len(z):
            total = add_product(total, load(of_z, 0), load(z, first + i))
        store(y, first + i, total)


@kernel
def _subtract_scaled(
    products: np.ndarray, vectors: np.ndarray, values: np.ndarray, mass: np.ndarray,
    out: np.ndarray, first: int, squares: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(out)):
        for j in range(LANES):
            residual = products[i, j] - values[j] * vectors[i, j]
            out[i, np.uint64(first + j)] = residual
            squares[j] += mass[i] * residual * residual


def column_panels(width: int, lanes: int = LANES) -> Iterator[slice]:
    for start in range(0, width, lanes):
        yield slice(start, min(start + lanes, width))


class Laplacian:
    """A = M^-1 (D - W) for M = diag(mass). With M >= D its eigenvalues lie in [0, UPPER_BOUND].

    If `regularised`, A = M^-1 (M - W). That has no null vectors, and the same holds for M >= +-W.
    """

    UPPER_BOUND = 2.0
    takes_bfloat16 = True

    def __init__(self, graph: Adjacency, mass: np.ndarray, regularised: bool = False) -> None:
        self.graph, self.mass, self.regularised = graph, mass, regularised
        self.comm = graph.layout.comm
        self.own = graph.halo.own
        self._entries: dict[np.dtype, tuple[np.ndarray, np.ndarray]] = {}
        self._panels: dict[tuple[int, int], np.ndarray] = {}

    @cached_property
    def unit_mass(self) -> np.ndarray:
        """`mass` scaled to mean 1, which keeps float32 in range for any weights. Collective."""
        return self.mass * (self.graph.layout.n / self.comm.allreduce(self.mass.sum()))

    def panel(self, number: int, dtype: Any) -> np.ndarray:
        """A work panel, reused between calls since fresh memory costs as much as a product."""
        row_bytes = max(LANES * np.dtype(dtype).itemsize, 64)
        if (number, row_bytes) not in self._panels:
            shape = (self.graph.halo.size, row_bytes)
            self._panels[number, row_bytes] = aligned_zeros(shape, np.uint8)
        return self._panels[number, row_bytes].view(dtype)

    def release(self) -> None:
        """Free the work memory."""
        self._panels.clear()
        self._entries.clear()

    def _scaled_entries(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The weights of A's differences, and what its diagonal has beyond them, if anything."""
        if dtype not in self._entries:
            weights = np.empty(len(self.graph.weights), dtype)
            _divide_rows(self.graph.indptr, self.graph.weights, self.mass, weights)
            diagonal = 1 - self.graph.degrees / self.mass if self.regularised else np.empty(0)
            self._entries[dtype] = weights, diagonal.astype(dtype)
        return self._entries[dtype]

    def for_petsc(self, owned: ExitStack) -> Any:
        """M^1/2 A M^-1/2 = I - M^-1/2 W M^-1/2 as a matrix that `owned` destroys. Collective."""
        layout, rows = self.graph.layout, self.graph.scaled(self.mass**-0.5).rows()
        rows.data = -rows.data
        matrix = petsc_matrix(with_unit_diagonal(rows, layout), layout)
        owned.callback(matrix.destroy)
        return matrix

    def step(
        self,
        x: np.ndarray,
        y: np.ndarray,
        of_product: float = 1.0,
        of_x: float = 0.0,
        of_y: float = 0.0,
        of_z: float | np.ndarray = 0.0,
        z: np.ndarray | None = None,
    ) -> None:
        """y <- of_product A x + of_x x + of_y y + z diag(of_z), for panels. Collective."""
        self.graph.halo.update(x)
        self.local_step(x, y, of_product, of_x, of_y, of_z, z)

    def local_step(
        self, x: np.ndarray, y: np.ndarray, of_product: float, of_x: float, of_y: float,
        of_z: float | np.ndarray, z: np.ndarray | None,
    ) -> None:  # fmt: skip
        """`step` for an x whose ghost rows are up to date."""
        graph = self.graph
        weights, diagonal = self._scaled_entries(np.result_type(x.dtype, np.float32))
        factors = np.array([of_product, of_x, of_y], weights.dtype)
        z, z_factors = x[:0] if z is None else z, np.full((1, x.shape[1]), of_z, x.dtype)
        _fused_product(
            graph.indptr, graph.columns, weights, diagonal, self.own.start, x, y, z, factors,
            z_factors,
        )  # fmt: skip

    def _products(self, block: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each panel's columns, and this rank's rows of it and of A times it, as work space."""
        x, y = self.panel(0, block.dtype), self.panel(1, block.dtype)
        for columns in column_panels(block.shape[1]):
            x[self.own] = block[:, columns]
            self.step(x, y)
            yield columns, x[self.own], y[self.own]

    def apply(self, block: np.ndarray, out: np.ndarray) -> np.ndarray:
        """out <- A block. Collective."""
        for columns, _, products in self._products(block):
            out[:, columns] = products
        return out

    def projected(
        self, block: np.ndarray, picks: np.ndarray | slice = slice(0)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """block^T M block, block^T M A block, and the rows `picks` of A block. Collective.

        M is `unit_mass`. Both are symmetric, so only their lower halves are summed.
        """
        pencil, picked = np.zeros((2, block.shape[1], block.shape[1])), []
        mass = self.unit_mass.astype(block.dtype, copy=False)
        for columns, x, y in self._products(block):
            first = columns.start
            pencil[:, first:, columns] = gram(self.comm, block, mass, x, y, first=first)
            pencil[:, columns, columns.stop :] = pencil[:, columns.stop :, columns].swapaxes(1, 2)
            picked.append(y[picks].copy())
        return pencil[0], pencil[1], np.hstack(picked)

    def residuals(self, block: np.ndarray, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        """out <- A block - block diag(values); returns the columns' M-norms. Collective."""
        squares = np.zeros(len(values))
        for columns, x, y in self._products(block):
            _subtract_scaled(
                y, x, values[columns], self.unit_mass, out, columns.start, squares[columns]
            )
        return np.sqrt(reduced(self.comm, squares))
