"""64-bit hashes of rows, by which a row is known again. Model files hold them: never alter them."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import Route
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.rows import Matrix, RowLayout


@inlined
def _term(column: int, value: float) -> np.uint64:
    """Zeros add nothing, so dense and sparse rows of equal values get one signature."""
    word = np.float64(value).view(np.uint64) ^ (np.uint64(column) * np.uint64(0x9E3779B97F4A7C15))
    word = (word ^ (word >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return word ^ (word >> np.uint64(29)) if value != 0 else np.uint64(0)


@kernel
def _sign_dense(X: np.ndarray, signatures: np.ndarray) -> None:
    for i in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            total += _term(column, X[i, column])
        signatures[i] = total


@kernel
def _sign_sparse(
    indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, signatures: np.ndarray
) -> None:
    for i in range(len(signatures)):
        total = np.uint64(0)
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += _term(columns[e], values[e])
        signatures[i] = total


def row_signatures(X: Matrix) -> np.ndarray:
    signatures = np.empty(X.shape[0], np.uint64)
    if isinstance(X, np.ndarray):
        _sign_dense(X, signatures)
    else:
        _sign_sparse(X.indptr, X.indices, X.data, signatures)
    return signatures


class RowFinder:
    """Finds rows by their signatures, each of which one rank looks after. Collective."""

    def __init__(self, comm: MPI.Intracomm, signatures: np.ndarray) -> None:
        self._comm, layout = comm, RowLayout.of(comm, len(signatures))
        route = self._route(signatures)
        arrived = route.send(signatures)
        order = np.argsort(arrived)
        is_first = np.ones(len(order), bool)
        is_first[1:] = np.diff(arrived[order]) != 0
        self._signatures = arrived[order[is_first]]
        rows = route.send(layout.indices())[order]
        self._rows = np.minimum.reduceat(rows, np.flatnonzero(is_first))

    def _route(self, signatures: np.ndarray) -> Route:
        return Route(self._comm, (signatures % self._comm.size).astype(np.intp))

    def find(self, signatures: np.ndarray) -> np.ndarray:
        """The number of the first row with each signature, or -1. Collective."""
        route = self._route(signatures)
        wanted = route.send(signatures)
        if not len(self._rows):
            return route.reply(np.full(len(wanted), -1))
        places = np.minimum(np.searchsorted(self._signatures, wanted), len(self._rows) - 1)
        return route.reply(np.where(self._signatures[places] == wanted, self._rows[places], -1))
