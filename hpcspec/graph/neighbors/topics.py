"""A few dense coordinates for sparse rows, in which rows that use related columns are near."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.graph.neighbors.sparse_distances import squared_lengths
from hpcspec.linalg.sparse_products import times, transposed_times
from hpcspec.linalg.tall import orthonormal_complement, row_chunks, unit_rows
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.random import signs, substream, uniform
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.threads import one_thread

_DIRECTIONS = 63
_MOST_COLUMNS = 1 << 14
_POWER_STEPS = 5
_SAMPLE_ENTRIES, _LEAST_SAMPLE_SHARE = 2e6, 0.25
_CHUNK_ENTRIES = 1 << 21
# This share of the mean count is added to each column's, or the rarest would weigh most.
_PRIOR_COUNT = 0.25
_TINY_SQUARE = 1e-200
_ONLY_ROUNDING = 1e-12  # Directions past the sample's rank have no more weight than this.


class Topics:
    """The leading singular vectors of a sample of unit rows, in the most used columns. Collective.

    Each column is divided by the root of its count. Otherwise the vectors would be the commonest
    columns one by one, and not the groups of columns that occur together.
    """

    def __init__(self, X: sp.csr_array, layout: RowLayout, usage: np.ndarray, seed: int) -> None:
        comm, seed = layout.comm, substream(seed, "topics")
        self._columns = np.sort(np.argsort(-usage, kind="stable")[:_MOST_COLUMNS])
        share = max(_SAMPLE_ENTRIES / usage.sum(), _LEAST_SAMPLE_SHARE)
        sampled = np.flatnonzero(uniform(seed, layout.indices(), 1)[:, 0] < share)
        chunks = row_chunks(len(sampled), _DIRECTIONS, _CHUNK_ENTRIES)
        parts = [self._narrowed(X[sampled[rows]])[0] for rows in chunks]
        counts = usage[self._columns, None]
        weights = (counts + _PRIOR_COUNT * counts.mean()) ** -0.5
        basis = weights * signs(seed, self._columns, _DIRECTIONS)
        for _ in range(_POWER_STEPS):
            images = np.zeros_like(basis)
            for part in parts:
                images += transposed_times(part, times(part, basis))
            images = weights * reduced(comm, images)
            with one_thread():
                rotation = orthonormal_complement(images.T @ images, 0, _ONLY_ROUNDING)
                basis = weights * (images @ rotation)
        self._basis = np.pad(basis, ((0, 0), (0, _DIRECTIONS - basis.shape[1]))).astype(np.float32)

    def _narrowed(self, X: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        """The rows at length 1, in the columns kept, and their lengths."""
        lengths = np.sqrt(np.maximum(squared_lengths(X), _TINY_SQUARE))
        X = X[:, self._columns]
        X.data = X.data / np.repeat(lengths, np.diff(X.indptr))
        return X, lengths

    def of(self, X: sp.csr_array) -> np.ndarray:
        """Each row's direction among the topics, and the logarithm of its length."""
        points = np.empty((X.shape[0], self._basis.shape[1] + 1), np.float32)
        for rows in row_chunks(len(points), _DIRECTIONS, _CHUNK_ENTRIES):
            part, lengths = self._narrowed(X[rows])
            points[rows, :-1] = unit_rows(part.astype(np.float32) @ self._basis)
            points[rows, -1] = np.log(lengths)
        return points
