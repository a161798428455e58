"""Row ownership: every rank holds one run of consecutive rows, which may be empty."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel import exchange
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import (
    Route,
    all_rows,
    csr_from_parts,
    offsets_of,
    reduced,
    swap_rows,
    swap_sparse_rows,
)
from hpcspec.parallel.runtime import enter

Matrix: TypeAlias = np.ndarray | sp.csr_array
Rows = TypeVar("Rows", np.ndarray, sp.csr_array)


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Rank r of `comm` owns the global rows offsets[r] to offsets[r + 1]."""

    comm: MPI.Intracomm
    offsets: np.ndarray

    @classmethod
    def of(cls, comm: MPI.Intracomm, n_local: int) -> RowLayout:
        """The layout in which this rank holds `n_local` rows. Collective."""
        return cls(comm, offsets_of(comm.allgather(int(n_local))))

    @classmethod
    def even(cls, comm: MPI.Intracomm, n: int) -> RowLayout:
        """`n` rows in near-equal shares, split as PETSc splits them."""
        share, extra = divmod(int(n), comm.size)
        return cls(comm, offsets_of(share + (np.arange(comm.size) < extra)))

    @classmethod
    def first_only(cls, comm: MPI.Intracomm, n: int) -> RowLayout:
        """All `n` rows on the first rank."""
        return cls(comm, offsets_of([n] + [0] * (comm.size - 1)))

    @property
    def n(self) -> int:
        return int(self.offsets[-1])

    @property
    def start(self) -> int:
        return int(self.offsets[self.comm.rank])

    @property
    def stop(self) -> int:
        return int(self.offsets[self.comm.rank + 1])

    @property
    def n_local(self) -> int:
        return self.stop - self.start

    def indices(self) -> np.ndarray:
        """The global numbers of this rank's rows."""
        return np.arange(self.start, self.stop)

    def owners(self, indices: np.ndarray) -> np.ndarray:
        if self.comm.size > 16:
            return np.searchsorted(self.offsets[1:], indices, side="right")
        # A few vector comparisons are several times faster than a search per index.
        owners = np.zeros(len(indices), np.uint8)
        for border in self.offsets[1:-1].tolist():
            owners += indices >= border
        return owners

    def balanced(self, work_before: np.ndarray) -> RowLayout:
        """A layout with about equal work on each rank; this one if it is near enough. Collective.

        `work_before` is the work of this rank's rows before each one, and then of them all.
        """
        shares = self.comm.allgather(int(work_before[-1]))
        if max(shares) <= 1.15 * sum(shares) / self.comm.size:
            return self
        borders = np.linspace(0, sum(shares), self.comm.size + 1) - sum(shares[: self.comm.rank])
        return RowLayout(self.comm, reduced(self.comm, np.searchsorted(work_before[:-1], borders)))

    def move(self, rows: Rows, target: RowLayout) -> Rows:
        """The same rows in the same order, split as in `target`. Collective."""
        if np.array_equal(self.offsets, target.offsets):
            return rows
        sent = np.diff(np.clip(target.offsets, self.start, self.stop))
        received = np.diff(np.clip(self.offsets, target.start, target.stop))
        swap = swap_sparse_rows if sp.issparse(rows) else swap_rows
        return swap(self.comm, rows, sent, received)

    def summed(self, term: np.ndarray) -> np.ndarray:
        """This rank's rows of the sum of all ranks' float64 terms, which are whole. Collective."""
        if self.comm.size == 1:
            return term
        if term.nbytes > exchange.MAX_MESSAGE_BYTES:
            return reduced(self.comm, term)[self.start : self.stop]
        own, counts = np.empty((self.n_local, term.shape[1])), np.diff(self.offsets) * term.shape[1]
        self.comm.Reduce_scatter(np.ascontiguousarray(term), own, counts.tolist())
        return own

    def fetch(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The rows with the given global numbers, from whichever rank holds them. Collective."""
        route = Route(self.comm, self.owners(indices))
        return route.reply(rows, route.send(indices) - self.start)

    def place(self, rows: np.ndarray, indices: np.ndarray, fill: float = 0) -> np.ndarray:
        """Deliver rows[i] to global row indices[i]; other rows get `fill`. Collective."""
        route = Route(self.comm, self.owners(indices))
        placed = np.full((self.n_local, *rows.shape[1:]), fill, rows.dtype)
        placed[route.send(indices) - self.start] = route.send(rows)
        return placed


def dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def all_sparse_rows(comm: MPI.Comm, rows: sp.csr_array) -> sp.csr_array:
    """Every rank's CSR rows, in rank order, on every rank. Collective; the types must agree."""
    return csr_from_parts(
        all_rows(comm, rows.data),
        all_rows(comm, rows.indices.astype(np.int64)),
        offsets_of(all_rows(comm, np.diff(rows.indptr).astype(np.int64))),
        rows.shape[1],
    )


def _all_objects(comm: MPI.Comm, rows: np.ndarray) -> np.ndarray:
    """`all_rows` for Python objects. MPI's own pickling would make one message of any size."""
    mine = np.frombuffer(pickle.dumps(rows), np.uint8)
    parts = np.split(all_rows(comm, mine), np.cumsum(comm.allgather(len(mine)))[:-1])
    return np.concatenate([pickle.loads(part.data) for part in parts])


def local_rows(X: Any, comm: MPI.Intracomm | None = None) -> Any:
    """This rank's share of an array, sparse matrix or list that every rank holds whole."""
    comm = enter(comm)
    if sp.issparse(X):
        X = X.tocsr()
    layout = RowLayout.even(comm, X.shape[0] if hasattr(X, "shape") else len(X))
    return X[layout.start : layout.stop]


def gather_rows(X_local: Any, comm: MPI.Intracomm | None = None) -> Any:
    """All ranks' rows as one array on every rank: the inverse of `local_rows`. Collective."""
    comm = enter(comm)
    is_sparse = sp.issparse(X_local)
    rows = sp.csr_array(X_local) if is_sparse else np.atleast_1d(X_local)
    forms = comm.allgather((rows.shape[0], rows.shape[1:], rows.dtype, is_sparse))
    # An empty rank often cannot know the type or the width, so it has no say in them.
    forms = [form for form in forms if form[0]] or forms[:1]
    _, width, _, is_sparse = forms[0]
    if any((form[1], form[3]) != (width, is_sparse) for form in forms):
        raise InputError("gather_rows needs rows of one width, all dense or all sparse")
    dtype = np.result_type(*(form[2] for form in forms))
    if not rows.shape[0]:
        rows = sp.csr_array((0, *width)) if is_sparse else np.empty((0, *width))
    rows = rows.astype(dtype, copy=False)
    if is_sparse:
        return all_sparse_rows(comm, rows)
    if dtype.hasobject:
        return _all_objects(comm, rows)
    return all_rows(comm, rows)
