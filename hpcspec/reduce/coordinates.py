"""The coordinates in which a pencil is set up: as few as keep all distances between the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from hpcspec.parallel.exchange import csr_from_parts, reduced
from hpcspec.parallel.rows import RowLayout, dense
from hpcspec.reduce.features import CentredRows, pass_on, stored_counts

FORMED_ORDER = 4096
"""No square matrix of a higher order is formed, unless most of its eigenvectors are asked for."""

_RANK_CUT = 1e-12
_GRAM_COLUMNS = 512


class Coordinates:
    """The features themselves."""

    name = "features"

    def __init__(self, features: CentredRows) -> None:
        self.rows = features

    def to_features(self, B: np.ndarray) -> np.ndarray:
        """The map of the features that equals the map B of the coordinates. Collective."""
        return B


class UsedColumns(Coordinates):
    """The columns in which sparse rows have entries; of hashed features those are few."""

    def __init__(self, features: CentredRows, layout: RowLayout) -> None:
        X = features.X
        self._used = stored_counts(X, layout.comm) > 0
        self._used[0] = True  # Rows that are all empty still need a width.
        if not self._used.all():
            places = np.cumsum(self._used) - 1
            X = csr_from_parts(X.data, places[X.indices], X.indptr, int(places[-1]) + 1)
        self.rows = CentredRows(X, features.mean[self._used])

    def to_features(self, B: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(self._used), B.shape[1]))
        whole[self._used] = B
        return whole


def narrowed(features: CentredRows, layout: RowLayout) -> Coordinates:
    """The features, without the empty columns of wide sparse rows. Collective."""
    if features.is_sparse and features.width > FORMED_ORDER:
        return UsedColumns(features, layout)
    return Coordinates(features)


def gram_rows(features: CentredRows, layout: RowLayout, dtype: Any = np.float64) -> np.ndarray:
    """This rank's rows of the inner products, taken in `dtype`, of centred rows. Collective.

    Each rank meets the others' rows one rank at a time.
    """
    comm = layout.comm
    own = (
        features.X if features.is_sparse else features.block(np.arange(layout.n_local), dtype=dtype)
    )
    gram = np.empty((layout.n_local, layout.n))
    for step in range(comm.size):
        source = (comm.rank - step) % comm.size
        visitor = pass_on(comm, own, step).T
        products = gram[:, layout.offsets[source] : layout.offsets[source + 1]]
        if not features.is_sparse:
            products[:] = own @ visitor
            continue
        visitor = sp.csr_array(visitor)
        for start in range(0, layout.n_local, _GRAM_COLUMNS):
            rows = slice(start, start + _GRAM_COLUMNS)
            products[rows] = dense(own[rows] @ visitor)
    gram -= reduced(comm, gram.sum(axis=0)) / layout.n
    gram -= gram.mean(axis=1)[:, None]
    return gram


class SpanCoordinates(Coordinates):
    """Wide rows in an orthonormal basis of their span. Collective.

    The coordinates are the pivoted Cholesky factor of the Gram matrix. They are principal
    coordinates up to a rotation, which no pencil sees, at a twentieth of the cost.
    """

    name = "span"

    def __init__(self, features: Coordinates, layout: RowLayout) -> None:
        self._features, self._layout, comm = features, layout, layout.comm
        first_only = RowLayout.first_only(comm, layout.n)
        gram = layout.move(gram_rows(features.rows, layout), first_only)
        Phi = self._factorise(gram) if comm.rank == 0 else np.empty((0, 0))
        width = comm.bcast(Phi.shape[1])
        Phi = first_only.move(Phi.reshape(len(Phi), width), layout)
        self.rows = CentredRows(Phi, np.zeros(width))

    def _factorise(self, gram: np.ndarray) -> np.ndarray:
        cut = _RANK_CUT * gram.diagonal().max()
        if not 0 < cut < np.inf:
            return np.zeros((len(gram), 1))
        factor, pivots, rank, _ = la.lapack.dpstrf(gram.T, tol=cut, overwrite_a=True)
        L = np.tril(factor.T[:, :rank])
        self._pivots, self._triangle = pivots[:rank] - 1, L[:rank]
        return L[np.argsort(pivots)]

    def to_features(self, B: np.ndarray) -> np.ndarray:
        layout = self._layout
        weights, pivots = np.empty((0, B.shape[1])), np.empty(0, np.int64)
        if layout.comm.rank == 0:
            weights = la.solve_triangular(self._triangle, B, trans="T", lower=True)
            pivots = self._pivots.astype(np.int64)
        combined = self._features.rows.transposed_times(layout.place(weights, pivots))
        return self._features.to_features(reduced(layout.comm, combined))


def fewest_coordinates(features: CentredRows, layout: RowLayout) -> Coordinates:
    """Chosen from the sizes alone. Collective."""
    coordinates = narrowed(features, layout)
    if layout.n <= min(coordinates.rows.width, FORMED_ORDER):
        return SpanCoordinates(coordinates, layout)
    return coordinates
