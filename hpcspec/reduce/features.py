"""Centred feature rows, without a centred copy, and their principal coordinates."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import all_rows, reduced, swap_counts, swap_rows, swap_sparse_rows
from hpcspec.parallel.rows import Matrix, RowLayout

CHUNK_ENTRIES = 1 << 20
_RANK_CUT = 1e-10


def dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def pass_on(comm: MPI.Comm, rows: Matrix, step: int) -> Matrix:
    """Send `rows` to the rank `step` places ahead; return those from behind. Collective."""
    if step % comm.size == 0:
        return rows
    sent = np.zeros(comm.size, np.int64)
    sent[(comm.rank + step) % comm.size] = rows.shape[0]
    swap = swap_sparse_rows if sp.issparse(rows) else swap_rows
    return swap(comm, rows, sent, swap_counts(comm, sent))


def _summed_offsets(X: Matrix, origin: np.ndarray) -> np.ndarray:
    m = X.shape[1]
    if isinstance(X, np.ndarray):
        return sum(((X[rows] - origin).sum(axis=0) for rows in row_chunks(*X.shape)), np.zeros(m))
    absent = X.shape[0] - np.bincount(X.indices, minlength=m)
    return np.bincount(X.indices, X.data - origin[X.indices], m) - absent * origin


def column_means(X: Matrix, layout: RowLayout) -> np.ndarray:
    """The mean of all ranks' rows. Collective.

    Summing offsets from the first row makes it exact for a constant column.
    """
    origin = layout.fetch(dense(X[:1]), np.array([0]))[0].astype(np.float64)
    return origin + reduced(layout.comm, _summed_offsets(X, origin)) / layout.n


class CentredRows:
    """X - mean in float64, made a chunk at a time. Sparse rows stay sparse in products."""

    def __init__(self, X: Matrix, mean: np.ndarray) -> None:
        self.X, self.mean = X, mean

    def _chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in row_chunks(len(self.X), len(self.mean), CHUNK_ENTRIES):
            yield rows, self.X[rows] - self.mean

    def take(self, rows: np.ndarray) -> CentredRows:
        return CentredRows(self.X[rows], self.mean)

    def columns(self, columns: slice) -> np.ndarray:
        return dense(self.X[:, columns]) - self.mean[columns]

    def times(self, B: np.ndarray) -> np.ndarray:
        if sp.issparse(self.X):
            return self.X @ B - self.mean @ B
        product = np.empty((len(self.X), B.shape[1]))
        for rows, chunk in self._chunks():
            np.matmul(chunk, B, out=product[rows])
        return product

    def transposed_times(self, Y: np.ndarray) -> np.ndarray:
        """This rank's term of (X - mean)'Y."""
        if sp.issparse(self.X):
            return self.X.T @ Y - np.outer(self.mean, Y.sum(axis=0))
        product = np.zeros((self.X.shape[1], Y.shape[1]))
        for rows, chunk in self._chunks():
            product += chunk.T @ Y[rows]
        return product


def _centred_gram(features: CentredRows, layout: RowLayout) -> np.ndarray:
    """All inner products of centred rows. Each rank meets the others' rows one rank at a time."""
    comm, X = layout.comm, features.X
    own = X.astype(np.float64) if sp.issparse(X) else X - features.mean
    products = np.empty((layout.n_local, layout.n))
    for step in range(comm.size):
        source = (comm.rank - step) % comm.size
        columns = slice(*layout.offsets[source : source + 2])
        products[:, columns] = dense(own @ pass_on(comm, own, step).T)
    gram = all_rows(comm, products)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1)[:, None]
    return gram


def _leading_pairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = la.eigh(gram, overwrite_a=True, driver="evd")
    kept = values > _RANK_CUT * values[-1]
    return values[kept], vectors[:, kept]


class PrincipalCoordinates:
    """Wide rows as Phi = Q sqrt(Lambda), from their Gram matrix Q Lambda Q'. Collective.

    Distances are kept, and there are fewer coordinates than samples.
    """

    def __init__(self, features: CentredRows, layout: RowLayout) -> None:
        self._features, self._comm = features, layout.comm
        gram = _centred_gram(features, layout)
        self._values, Q = on_first_rank(layout.comm, _leading_pairs, gram)
        Phi = Q[layout.start : layout.stop] * np.sqrt(self._values)
        self.rows = CentredRows(np.ascontiguousarray(Phi), np.zeros(len(self._values)))

    def to_features(self, B: np.ndarray) -> np.ndarray:
        """The map of the features that equals the map B of the coordinates. Collective."""
        weights = self.rows.times(B / self._values[:, None])
        return reduced(self._comm, self._features.transposed_times(weights))
