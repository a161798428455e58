"""Principal directions of a sample, in which wide rows are compared before they are measured."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.random import RowSample, signs, substream
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.threads import one_thread

_SAMPLE_ROWS = 2048
_POWER_STEPS = 2
# Near neighbours share about half of what the projection leaves out, so the other half of a
# row's squared remainder is the best guess at what it adds to the distance.
_REMAINDER_WEIGHT = 0.5


class Projection:
    def __init__(self, mean: np.ndarray, basis: np.ndarray) -> None:
        self._mean, self._basis, self._wide_basis = mean, basis, basis.astype(np.float64)

    def of_rows(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's coordinates, and the penalty for what they leave out."""
        points = np.empty((len(X), self._basis.shape[1]), X.dtype)
        totals = np.empty(len(X), X.dtype)
        for rows in row_chunks(*X.shape):
            centred = X[rows] - self._mean
            np.matmul(centred, self._basis, out=points[rows])
            np.einsum("ij,ij->i", centred, centred, out=totals[rows])
        remainders = totals - np.einsum("ij,ij->i", points, points)
        remainders[remainders < 100 * np.finfo(X.dtype).eps * totals] = 0  # Only rounding.
        return points, remainders * X.dtype.type(_REMAINDER_WEIGHT)

    def of_queries(self, queries: np.ndarray) -> np.ndarray:
        """Coordinates by way of float64, as a float32 product rounds by the size of its batch."""
        points = np.empty((len(queries), self._basis.shape[1]), queries.dtype)
        for rows in row_chunks(*queries.shape):
            points[rows] = (queries[rows] - self._mean).astype(np.float64) @ self._wide_basis
        return points


class Projector:
    """Collective. The sample, and so the directions, do not depend on the number of ranks."""

    def __init__(self, X: np.ndarray, layout: RowLayout, seed: int) -> None:
        self._seed = substream(seed, "projection")
        sample = RowSample(layout.comm, self._seed, layout.indices(), _SAMPLE_ROWS).gather(X)
        self._mean = sample.mean(axis=0)
        sample -= self._mean
        self._sample = sample
        self.most_dimensions = min(X.shape[1] // 2, len(sample) // 2)

    def onto(self, dimensions: int) -> Projection:
        sample = self._sample
        basis = signs(self._seed, np.arange(sample.shape[1]), dimensions).astype(sample.dtype)
        with one_thread():
            for _ in range(_POWER_STEPS):
                images = sample @ basis
                images /= max(np.abs(images).max(), 1e-30)
                basis = scipy.linalg.qr(sample.T @ images, mode="economic", check_finite=False)[0]
        return Projection(self._mean, np.ascontiguousarray(basis))
