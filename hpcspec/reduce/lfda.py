"""The matrices of local Fisher discriminant analysis (Sugiyama, 2007), from distributed rows.

With P_k the locally scaled affinities within class k, and Lap(P) = diag(P 1) - P:

    A1 = 1/n sum_k X_k' Lap(P_k) X_k / n_k
    A2 = S_t - 1/n^2 sum_k X_k' Lap(1 1' - P_k) X_k

P_k is only ever held one tile at a time, and a rank holds its own rows and one other rank's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.features import CentredRows, dense, pass_on

SCALE_NEIGHBOUR = 7
_TILE_ROWS = 768
# Squared distances below this share of a row's squared length are rounding: duplicates.
_DUPLICATE = 1e-12
# exp() of less would give subnormal numbers, which are very slow to multiply.
_LOWEST_EXPONENT = -300.0


@dataclass(frozen=True)
class _Tile:
    """Rows of one class, centred on its mean."""

    number: int
    label: int
    rows: slice
    X: np.ndarray
    squares: np.ndarray

    def squared_distances(self, other: _Tile) -> np.ndarray:
        distances = self.X @ other.X.T
        distances *= -2
        distances += self.squares[:, None]
        distances += other.squares
        return distances


class _Share:
    """One rank's rows, sorted by class and cut into tiles."""

    def __init__(self, X: Matrix, codes: np.ndarray, class_means: np.ndarray, rank: int) -> None:
        self.X, self.codes, self.class_means, self.rank = X, codes, class_means, rank
        self.tiles_of: dict[int, list[tuple[int, slice]]] = defaultdict(list)
        number = 0
        for label, first, size in zip(
            *np.unique(codes, return_index=True, return_counts=True), strict=True
        ):
            cuts = np.linspace(first, first + size, -(-size // _TILE_ROWS) + 1).round().astype(int)
            for start, stop in zip(cuts[:-1], cuts[1:], strict=True):
                self.tiles_of[int(label)].append((number, slice(start, stop)))
                number += 1

    def tile(self, label: int, number: int, rows: slice) -> _Tile:
        X = dense(self.X[rows]) - self.class_means[label]
        return _Tile(number, label, rows, X, np.einsum("ij,ij->i", X, X))

    def tiles(self) -> Iterator[_Tile]:
        return (self.tile(k, *place) for k, places in self.tiles_of.items() for place in places)

    def visitor(self, comm: MPI.Comm, step: int) -> _Share:
        """The share of the rank `step` places behind. Collective."""
        X, codes = pass_on(comm, self.X, step), pass_on(comm, self.codes, step)
        return _Share(X, codes, self.class_means, (self.rank - step) % comm.size)

    def partners(self, tile: _Tile, rank: int) -> Iterator[_Tile]:
        """The tiles here that `tile` of `rank` must meet.

        Affinities are symmetric, so a pair is met once. A chequerboard deals the pairs evenly.
        """
        mine = (rank, tile.number)
        for number, rows in self.tiles_of.get(tile.label, ()):
            theirs = (self.rank, number)
            if mine == theirs:
                yield tile
            elif (mine < theirs) == (sum(mine + theirs) % 2 == 0):
                yield self.tile(tile.label, number, rows)


def _keep_nearest(nearest: np.ndarray, distances: np.ndarray) -> None:
    """Merge each row of `distances` into that row of `nearest`, whose last entry is its largest."""
    merged = np.hstack([nearest, distances])
    merged.partition(nearest.shape[1] - 1, axis=1)
    nearest[:] = merged[:, : nearest.shape[1]]


def _local_scales(comm: MPI.Comm, own: _Share, sizes: np.ndarray) -> np.ndarray:
    """Each row's distance to its 7th neighbour in its class, or its last. Collective."""
    nearest = np.full((len(own.codes), SCALE_NEIGHBOUR + 1), np.inf)  # Its own 0 comes first.
    lengths = np.empty(len(own.codes))
    for step in range(comm.size):
        visitor = own.visitor(comm, step)
        theirs = np.full((len(visitor.codes), nearest.shape[1]), np.inf)
        for tile in own.tiles():
            lengths[tile.rows] = tile.squares
            for partner in visitor.partners(tile, comm.rank):
                distances = tile.squared_distances(partner)
                _keep_nearest(nearest[tile.rows], distances)
                if partner is not tile:
                    _keep_nearest(theirs[partner.rows], distances.T)
        _keep_nearest(nearest, pass_on(comm, theirs, -step))
    nearest.sort(axis=1)
    squares = nearest[np.arange(len(nearest)), np.minimum(sizes[own.codes] - 1, SCALE_NEIGHBOUR)]
    positive = squares > _DUPLICATE * lengths
    smallest = comm.allreduce(squares[positive].min(initial=np.inf), op=MPI.MIN)
    if smallest == np.inf:  # Nothing but duplicates, which alone are then neighbours.
        smallest = 1e-6 * comm.allreduce(lengths.max(initial=0), op=MPI.MAX) or 1.0
    return np.sqrt(np.where(positive, squares, smallest))


def _affinities(tile: _Tile, partner: _Tile, scales: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    P = tile.squared_distances(partner)
    P *= -1 / scales[tile.rows, None]
    P *= 1 / theirs[partner.rows]
    np.exp(np.clip(P, _LOWEST_EXPONENT, 0, out=P), out=P)
    if partner is tile:
        P *= 0.5  # Every other pair stands for its mirror image too.
        np.fill_diagonal(P, 0)
    return P


def _class_laplacians(
    comm: MPI.Comm, own: _Share, scales: np.ndarray
) -> Iterator[tuple[_Tile, np.ndarray]]:
    """Tiles X with blocks Y, such that all X'Y + Y'X sum to X_k' Lap(P_k) X_k. Collective."""
    degrees = np.zeros(len(scales))
    for step in range(comm.size):
        visitor, their_scales = own.visitor(comm, step), pass_on(comm, scales, step)
        their_degrees = np.zeros(len(their_scales))
        for tile in own.tiles():
            pulled = None
            for partner in visitor.partners(tile, comm.rank):
                P = _affinities(tile, partner, scales, their_scales)
                degrees[tile.rows] += P.sum(axis=1)
                their_degrees[partner.rows] += P.sum(axis=0)
                pulled = P @ partner.X if pulled is None else pulled + P @ partner.X
            if pulled is not None:
                yield tile, -pulled
        degrees += pass_on(comm, their_degrees, -step)
    for tile in own.tiles():
        yield tile, tile.X * (degrees[tile.rows, None] / 2)


def _sorted_share(
    comm: MPI.Intracomm, features: CentredRows, codes: np.ndarray, n_classes: int
) -> tuple[_Share, np.ndarray]:
    """An even share of the labelled rows, and the sizes of the classes."""
    labelled = np.flatnonzero(codes >= 0)
    rows, codes = (
        features.take(labelled[np.argsort(codes[labelled], kind="stable")]),
        np.sort(codes[labelled]),
    )
    sizes = reduced(comm, np.bincount(codes, minlength=n_classes))
    held = RowLayout.of(comm, len(codes))
    even = RowLayout.even(comm, held.n)
    X, codes = held.move(rows.X, even), held.move(codes, even)
    if (codes[1:] < codes[:-1]).any():
        X, codes = X[np.argsort(codes, kind="stable")], np.sort(codes)
    sums = np.zeros((n_classes, X.shape[1]))
    for tile in _Share(X, codes, np.broadcast_to(features.mean, sums.shape), comm.rank).tiles():
        sums[tile.label] += tile.X.sum(axis=0)
    means = features.mean + reduced(comm, sums) / sizes[:, None]
    return _Share(X, codes, means, comm.rank), sizes


def lfda_matrices(
    comm: MPI.Intracomm, features: CentredRows, codes: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """A1 and A2 on every rank, from the rows whose class code is not negative. Collective."""
    own, sizes = _sorted_share(comm, features, codes, n_classes)
    n, m = float(sizes.sum()), len(features.mean)
    A1, A2 = np.zeros((2, m, m))
    for tile, laplacian_rows in _class_laplacians(comm, own, _local_scales(comm, own, sizes)):
        term = tile.X.T @ laplacian_rows
        A1 += term / (n * sizes[tile.label])
        A2 += term / n**2
    for tile in own.tiles():
        A2 += (tile.X.T @ tile.X) * ((1 - sizes[tile.label] / n) / (2 * n))
    A1, A2 = reduced(comm, A1), reduced(comm, A2)
    offsets = own.class_means - features.mean
    between = (offsets - sizes @ offsets / n) * np.sqrt(sizes / n)[:, None]
    return A1 + A1.T, A2 + A2.T + between.T @ between
