"""A block of trial vectors for a Laplacian's lowest eigenpairs, and the tests of its quality."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.kmeans import cluster_totals
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.tall import combine, ritz_pairs, row_chunks, spread
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import RowSample, bits, substream
from hpcspec.parallel.simd import LANES

_TEST_ROWS = 4000
# A start must not depend on rounding, which a direction with less of its own would magnify.
_NEW_DIRECTION = 1e-3
FAINT_ROW = 1e-3
"""Below this share of the typical length, a row's direction is lost in the solver's error."""


def dependence_cut(dtype: Any) -> float:
    """The Gram eigenvalue below which a direction held in `dtype` is mostly rounding."""
    return 1e-5 if dtype == np.float32 else 1e-11


def block_width(count: int) -> int:
    """Columns of a block: the spare ones speed convergence and expose repeated eigenvalues."""
    return -(-(count + max(4, count // 5)) // LANES) * LANES


@kernel
def _write_signs(flips: np.ndarray, sizes: np.ndarray, block: np.ndarray) -> None:
    first = np.uint64(block.shape[1] - flips.shape[1])
    for i in range(len(block)):
        size = sizes[i]
        for j in range(np.uint64(flips.shape[1])):
            block[i, first + j] = (np.float32(flips[i, j]) - np.float32(0.5)) * size


@dataclass(frozen=True, eq=False)
class Problem:
    """The `count` lowest pairs of L u = lambda M u. Components 0 to n_null - 1 are null vectors."""

    operator: Laplacian
    component: np.ndarray
    n_null: int
    count: int
    seed: int
    least_spread: float = 0.0
    """A slow solve is given up if its vectors' `spread` is below this."""

    @property
    def comm(self) -> MPI.Intracomm:
        return self.operator.comm

    @property
    def width(self) -> int:
        return block_width(self.count)

    @property
    def mass(self) -> np.ndarray:
        return self.operator.unit_mass

    @cached_property
    def test_rows(self) -> RowSample:
        ids = self.operator.graph.ids
        return RowSample(self.comm, substream(self.seed, "test rows"), ids, _TEST_ROWS)

    def set_null_vectors(self, block: np.ndarray) -> None:
        """Write the components' indicators into the leading columns."""
        block[:, : self.n_null] = self.component[:, None] == np.arange(self.n_null)

    def randomise(self, block: np.ndarray, purpose: str, first: int = 0) -> None:
        """Fill the columns from `first` on with signs hashed from the ids, of even size and length
        1 in the M-norm."""
        size = (np.maximum(self.mass, 1e-12) * (self.operator.graph.layout.n / 4)) ** -0.5
        seed, ids = substream(self.seed, purpose), self.operator.graph.ids
        for rows in row_chunks(len(block), 4):
            flips = bits(seed, ids[rows], block.shape[1] - first)
            _write_signs(flips, size[rows].astype(block.dtype), block[rows])

    def deflate(self, block: np.ndarray) -> None:
        """Put the null vectors in the leading columns, and take them from the rest. Collective."""
        if not self.n_null:
            return
        mass = self.mass.astype(block.dtype)
        totals = reduced(self.comm, cluster_totals(block, mass, self.component, self.n_null))
        means = (totals[:, :-1] / totals[:, -1:]).astype(block.dtype)
        for rows in row_chunks(*block.shape):
            block[rows] -= means.take(self.component[rows], axis=0)
        self.set_null_vectors(block)

    def rayleigh_ritz(self, block: np.ndarray, rough_spares: bool = False) -> Subspace:
        """Rotate `block`, in place, into M-orthonormal Ritz vectors. Collective.

        Dependent columns are replaced by random ones. With `rough_spares`, those beyond the wanted
        are left as they are, with a normalised Laplacian's mean eigenvalue of 1.
        """
        self.set_null_vectors(block)
        tested = self.test_rows
        for attempt in range(self.width):
            inner, energy, images = self.operator.projected(block, tested.local)
            values, coefficients = ritz_pairs(
                inner, energy, self.n_null, dependence_cut(block.dtype)
            )
            wanted = coefficients[:, : self.count]
            residuals = images @ wanted - block[tested.local] @ (wanted * values[: self.count])
            combine(block, coefficients)
            missing = self.width - len(values)
            if missing:
                self.randomise(block, f"refill {attempt}", first=len(values))
            if len(values) >= (self.count if rough_spares else self.width):
                padded = np.r_[values, np.full(missing, max(values[-1], 1))]
                return Subspace(self, block, padded, tested.joined(residuals))
        raise ArithmeticError("random vectors did not complete the block")

    def best_within(self, trusted: np.ndarray, *others: np.ndarray) -> Subspace:
        """The lowest Ritz vectors in the span of all these columns. Collective.

        Those of `trusted` are independent or 0, and the others count only where they add to them.
        """
        parts = (trusted, *others)
        borders = np.cumsum([0, *(part.shape[1] for part in parts)])
        width = max(-(-borders[-1] // LANES) * LANES, self.width)
        basis = np.zeros((len(self.mass), width), np.float32)
        for part, first in zip(parts, borders, strict=False):
            basis[:, first : first + part.shape[1]] = part
        if width > self.width:
            inner, energy, _ = self.operator.projected(basis)
            used = np.flatnonzero(inner.diagonal())
            among, n_trusted = np.ix_(used, used), int((used < borders[1]).sum())
            lowest = ritz_pairs(inner[among], energy[among], 0, _NEW_DIRECTION, n_trusted)[1]
            coefficients = np.zeros((width, self.width), np.float32)
            coefficients[used, : lowest.shape[1]] = lowest[:, : self.width]
            basis = basis @ coefficients
        return self.rayleigh_ritz(basis)


class Subspace:
    """Ritz vectors in the columns of `block`, with their ascending `values`."""

    def __init__(
        self, problem: Problem, block: np.ndarray, values: np.ndarray, test_residuals: np.ndarray
    ) -> None:
        self.problem, self.block, self.values = problem, block, values
        wanted = slice(0, problem.count)
        self._rows = problem.test_rows.gather(block)[:, wanted].astype(np.float64)
        self._residual_rows = test_residuals[:, wanted].astype(np.float64)

    def moved(self, problem: Problem, block: np.ndarray) -> Subspace:
        """The same subspace with its vertices in another order; the test rows go by id."""
        moved = copy.copy(self)
        moved.problem, moved.block = problem, block
        return moved

    def _squared_lengths(self, count: int) -> np.ndarray:
        """Those of the test rows' first `count` columns, with no row less than faint."""
        faint = FAINT_ROW**2 * count / self.problem.operator.graph.layout.n
        return np.maximum(np.square(self._rows[:, :count]).sum(axis=1), faint)

    def row_error(self, count: int) -> float:
        """An estimate, from residuals and gaps, of the RMS relative error of rows `count` wide."""
        gaps = np.maximum(self.values[-1] - self.values[:count], 1e-12)
        errors = np.square(self._residual_rows[:, :count] / gaps).sum(axis=1)
        from_outside = np.sqrt(np.mean(errors / self._squared_lengths(count)))
        # Within the block, vectors mix if their values are closer than the values' own errors.
        value_error = np.max(np.square(self.estimated_residuals()[:count]) / gaps)
        from_inside = value_error / max(self.values[count] - self.values[count - 1], 1e-30)
        return float(max(from_outside, from_inside))

    def row_change(self, earlier: Subspace, count: int) -> float:
        """The RMS distance between the unit rows now and earlier, after the best rotation."""
        now, then = (
            s._rows[:, :count] / np.sqrt(s._squared_lengths(count))[:, None]
            for s in (self, earlier)
        )
        agreement = np.linalg.svd(now.T @ then, compute_uv=False).sum()
        squares = np.square(now).sum() + np.square(then).sum() - 2 * agreement
        return float(np.sqrt(max(squares, 0) / len(now)))

    def spread(self) -> float:
        """How evenly the wanted vectors cover the graph. Collective."""
        wanted, mass = self.block[:, : self.problem.count], self.problem.mass
        return spread(self.problem.comm, mass * np.einsum("ij,ij->i", wanted, wanted), mass)

    def estimated_residuals(self) -> np.ndarray:
        """The wanted pairs' residual norms, as the test rows show them."""
        problem = self.problem
        mass = problem.test_rows.gather(problem.mass)
        share = len(mass) / problem.operator.graph.layout.n
        return np.sqrt(mass @ np.square(self._residual_rows) / share)

    def residuals(self) -> np.ndarray:
        """The wanted pairs' residuals in the M-norm. Collective."""
        scratch = np.empty(self.block.shape, np.float32)
        norms = self.problem.operator.residuals(self.block, self.values, scratch)
        return norms[: self.problem.count]
