"""Means, spreads and products of encoded rows, in plain NumPy.

Loading compiled loops would take a party's command longer than all its arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import Matrix, RowLayout


def centred_times(X: Matrix, centre: np.ndarray, B: np.ndarray) -> np.ndarray:
    """(X - centre) B. An offset costs no more digits here than it did when X was scaled."""
    product = X @ B
    product -= centre @ B
    return product


@dataclass(frozen=True, eq=False)
class Moments:
    """Of all ranks' rows. A constant column has exactly its value and no spread."""

    mean: np.ndarray
    squares: np.ndarray
    """Each column's sum of squared deviations."""
    scatter: np.ndarray | None = None
    """(X - mean)'(X - mean)."""

    @classmethod
    def of(cls, X: Matrix, layout: RowLayout, with_scatter: bool = False) -> Moments:
        """Only dense rows get a scatter. Collective."""
        comm, width = layout.comm, X.shape[1]
        if not isinstance(X, np.ndarray):
            from hpcspec.reduce.features import CentredRows, column_means

            mean = column_means(X, layout)
            return cls(mean, reduced(comm, CentredRows(X, mean).squares()))
        origin = layout.fetch(X[:1], np.array([0]))[0]
        sums, products = np.zeros(width), np.zeros((width,) * (1 + with_scatter))
        for rows in row_chunks(len(X), width, max(width**2 * with_scatter, 1 << 15)):
            chunk = X[rows] - origin
            ones = np.ones(len(chunk))
            sums += ones @ chunk
            products += chunk.T @ chunk if with_scatter else ones @ np.square(chunk, out=chunk)
        sums, products = reduced(comm, sums), reduced(comm, products)
        shift = sums / layout.n
        if not with_scatter:
            return cls(origin + shift, (products - sums * shift).clip(0))
        products -= np.outer(sums, shift)
        return cls(origin + shift, products.diagonal().clip(0), products)
