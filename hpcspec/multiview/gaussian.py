"""The Gaussian graph of a view, A_ij = exp(-|x_i - x_j|^2 / (2 width^2)), in dense rows."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from hpcspec.core.options import check_choice, check_positive
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import Matrix, RowLayout, dense, gather_rows

WIDTHS = ("mean", "median")

_ROUNDING = 64 * np.finfo(np.float64).eps
_SPARSE_DENSITY = 1 / 16
# Subnormal numbers would slow every later product.
_LEAST_EXPONENT = -150.0


def check_width(width: object) -> None:
    if isinstance(width, str):
        check_choice("width", width, WIDTHS)
    else:
        check_positive("width", width)


def require_square_matrices(
    layout: RowLayout, count: float, work: str, remedy: str, whole: float = 0
) -> None:
    """Refuse `work` unless its n x n float64 matrices fit. Collective.

    `count` of them are spread by rows as in `layout`, and `whole` more lie on each rank.
    """
    n = layout.n
    needed = 8.0 * n * (count * layout.n_local + whole * n)
    require_memory(layout.comm, needed, f"{work}, with its {n:,} x {n:,} matrices,", remedy)


class Distances:
    """Squared distances from any rows to the `references`, in multiples of `unit` squared."""

    def __init__(self, references: Matrix) -> None:
        self.count, width = references.shape
        references = references.astype(np.float64)
        self._is_sparse = references.size < _SPARSE_DENSITY * self.count * width
        lowest, highest = dense(references.min(axis=0)), dense(references.max(axis=0))
        # An offset would swamp the differences. Only a column without zeros can have one.
        self._origin = np.where((lowest > 0) | (highest < 0), lowest / 2 + highest / 2, 0).ravel()
        reach = np.maximum(highest - self._origin, self._origin - lowest).max()
        self.unit = math.ldexp(0.5, math.frexp(reach)[1])
        moved = self._moved(references)
        self._squares = _squares(moved)
        self._columns = sp.csr_array(-2 * moved.T) if self._is_sparse else -2 * moved.T

    def _moved(self, X: Matrix) -> Matrix:
        if not self._is_sparse:
            moved = values = dense(X) - self._origin
        else:
            origins = sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(self._origin[None])
            moved = sp.csr_array(X) - origins
            values = moved.data
        with np.errstate(over="ignore"):
            values /= self.unit
        np.clip(values, -1e100, 1e100, out=values)
        return moved

    def parts(self, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The squares less each row's own squared length, and those lengths."""
        moved = self._moved(X)
        rest = np.ascontiguousarray(dense(moved @ self._columns))
        rest += self._squares
        return rest, _squares(moved)

    def squares(self, X: Matrix) -> np.ndarray:
        """Equal rows are at distance 0, not at that of the rounding."""
        squares = np.empty((X.shape[0], self.count))
        for rows in row_chunks(*squares.shape, 1 << 18):
            rest, own = self.parts(X[rows])
            rest += own[:, None]
            np.multiply(rest, rest > _ROUNDING * own[:, None], out=squares[rows])
        return np.abs(squares, out=squares)


def _squares(rows: Matrix) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return np.einsum("ij,ij->i", rows, rows)
    return rows.multiply(rows).sum(axis=1)


def _median_distance(squares: np.ndarray, layout: RowLayout) -> float:
    """Over the pairs of different rows, by bisection on the numbers' bits. Collective."""
    later = [row[i + 1 :] for i, row in enumerate(squares, layout.start)]
    ascending = np.concatenate([np.empty(0), *later]).view(np.int64)
    ascending.sort()
    pairs = layout.n * (layout.n - 1) // 2
    places, found = np.array([(pairs - 1) // 2, pairs // 2]), np.zeros(2, np.int64)
    for bit in range(62, -1, -1):
        trial = found | (1 << bit)
        below = reduced(layout.comm, np.searchsorted(ascending, trial))
        found = np.where(below <= places, trial, found)
    return float(np.sqrt(found.view(np.float64)).mean())


def _mean_distance(squares: np.ndarray, layout: RowLayout) -> float:
    total = sum(float(np.sqrt(squares[rows]).sum()) for rows in row_chunks(*squares.shape))
    return layout.comm.allreduce(total) / (layout.n * (layout.n - 1))


def spread_of(squares: np.ndarray, layout: RowLayout, width: str | float, unit: float) -> float:
    """`width` in multiples of `unit`, given this rank's rows of all `squares`. Collective."""
    if not isinstance(width, str):
        return min(max(float(width) / unit, 1e-50), 1e100)
    median = _median_distance(squares, layout) if width == "median" else 0
    return median or _mean_distance(squares, layout) or 1.0


def gaussian_rows(X: Matrix, layout: RowLayout, width: str | float = "mean") -> np.ndarray:
    """This rank's rows of the graph, shape (n_local, n), diagonal included. Collective.

    `width` is a distance, or the "mean" or "median" one between two rows. Where most rows are
    equal the median is 0, and the mean stands in. Every rank holds all of X for a moment.
    """
    check_width(width)
    if layout.n == 1:
        return np.ones((layout.n_local, 1))
    distances = Distances(gather_rows(X, layout.comm))
    squares = distances.squares(X)
    squares[np.arange(layout.n_local), layout.indices()] = 0
    squares *= -0.5 / spread_of(squares, layout, width, distances.unit) ** 2
    np.maximum(squares, _LEAST_EXPONENT, out=squares)
    return np.exp(squares, out=squares)
