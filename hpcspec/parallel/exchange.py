"""Exchanges of array rows between ranks, as buffers and in messages of bounded size."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

# MPI counts are 32-bit, so longer transfers go in pieces.
MAX_MESSAGE_BYTES = 1 << 30
_WIDE_ROW_BYTES = 2048

Transfers = Iterable[tuple[int, np.ndarray]]


def offsets_of(counts: np.ndarray | list[int]) -> np.ndarray:
    """Where each of the consecutive runs of `counts` items starts, then their total."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def _pieces(flat: np.ndarray) -> Iterator[np.ndarray]:
    step = MAX_MESSAGE_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, len(flat), step))


def _messages(array: np.ndarray) -> Iterator[np.ndarray]:
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be transferred")
    return _pieces(array.reshape(-1).view(np.uint8))


def transfer(comm: MPI.Comm, sends: Transfers, receives: Transfers, room: float = math.inf) -> None:
    """Send and fill the (rank, contiguous array) pairs. Only the ranks named take part.

    The next of `sends` is not asked for while more than `room` bytes are on their way.
    """
    # All receives come first, so that a wait for a send cannot deadlock.
    requests = [comm.Irecv(part, rank) for rank, array in receives for part in _messages(array)]
    leaving: deque[tuple[MPI.Request, int]] = deque()
    for rank, array in sends:
        leaving.extend((comm.Isend(part, rank), len(part)) for part in _messages(array))
        room -= array.nbytes
        while room < 0:
            request, size = leaving.popleft()
            MPI.Request.Waitall([request])
            room += size
    MPI.Request.Waitall(requests + [request for request, _ in leaving])


def _runs(array: np.ndarray, counts: np.ndarray) -> list[tuple[int, np.ndarray]]:
    ranks = counts.nonzero()[0]
    runs = zip(ranks.tolist(), counts[ranks].tolist(), counts.cumsum()[ranks].tolist(), strict=True)
    return [(rank, array[stop - count : stop]) for rank, count, stop in runs]


def swap_counts(comm: MPI.Comm, send_counts: np.ndarray) -> np.ndarray:
    """Tell every rank how much it will get from this one. Collective."""
    receive_counts = np.empty(comm.size, np.int64)
    comm.Alltoall(np.ascontiguousarray(send_counts, np.int64), receive_counts)
    return receive_counts


def swap_rows(
    comm: MPI.Comm, rows: np.ndarray, send_counts: np.ndarray, receive_counts: np.ndarray
) -> np.ndarray:
    """Send consecutive runs of `rows` to the ranks in turn; return what arrives, by rank."""
    rows = np.ascontiguousarray(rows)
    if comm.size == 1:
        return rows
    received = np.empty((int(receive_counts.sum()), *rows.shape[1:]), rows.dtype)
    transfer(comm, _runs(rows, send_counts), _runs(received, receive_counts))
    return received


def swap_picked_rows(
    comm: MPI.Comm, rows: np.ndarray, picks: np.ndarray, send_counts: np.ndarray,
    receive_counts: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """`swap_rows` of rows[picks]. MPI takes wide rows from where they lie, which spares a copy."""
    row_bytes = rows.itemsize * math.prod(rows.shape[1:])
    if comm.size == 1 or not _WIDE_ROW_BYTES <= row_bytes <= MAX_MESSAGE_BYTES:
        return swap_rows(comm, rows.take(picks, axis=0), send_counts, receive_counts)
    raw = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
    received = np.empty((int(receive_counts.sum()), *rows.shape[1:]), rows.dtype)
    row, step = MPI.BYTE.Create_contiguous(row_bytes), MAX_MESSAGE_BYTES // row_bytes
    requests = [
        comm.Irecv((run[start : start + step].view(np.uint8), MPI.BYTE), rank)
        for rank, run in _runs(received, receive_counts)
        for start in range(0, len(run), step)
    ]
    for rank, run in _runs(picks, send_counts):
        for start in range(0, len(run), step):
            picked = row.Create_indexed_block(1, run[start : start + step].tolist()).Commit()
            requests.append(comm.Isend((raw, 1, picked), rank))
            picked.Free()  # MPI keeps it until the send is done.
    MPI.Request.Waitall(requests)
    row.Free()
    return received


def swap_sparse_rows(
    comm: MPI.Comm, rows: sp.csr_array, send_counts: np.ndarray, receive_counts: np.ndarray
) -> sp.csr_array:
    """`swap_rows` for CSR rows."""
    lengths = swap_rows(comm, np.diff(rows.indptr).astype(np.int64), send_counts, receive_counts)
    indptr = offsets_of(lengths)
    sent = np.diff(rows.indptr[offsets_of(send_counts)])
    arriving = np.diff(indptr[offsets_of(receive_counts)])
    columns = rows.indices.astype(index_type(rows.shape[1]), copy=False)
    return csr_from_parts(
        swap_rows(comm, rows.data, sent, arriving),
        swap_rows(comm, columns, sent, arriving),
        indptr,
        rows.shape[1],
    )


def index_type(largest: int) -> type[np.signedinteger]:
    """The narrower of int32 and int64 that holds `largest`."""
    return np.int32 if largest <= np.iinfo(np.int32).max else np.int64


def csr_from_parts(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int
) -> sp.csr_array:
    """A CSR array with the narrowest index type; SciPy would widen both to the wider one."""
    kind = index_type(max(n_columns, len(data)))
    parts = (data, indices.astype(kind, copy=False), indptr.astype(kind, copy=False))
    return sp.csr_array(parts, shape=(len(indptr) - 1, n_columns))


def all_rows(comm: MPI.Comm, rows: np.ndarray) -> np.ndarray:
    """Every rank's rows, in rank order, on every rank. Collective; the types must agree."""
    rows = np.ascontiguousarray(rows)
    counts = np.array(comm.allgather(len(rows)))
    whole = np.empty((int(counts.sum()), *rows.shape[1:]), rows.dtype)
    if whole.nbytes > MAX_MESSAGE_BYTES:
        transfer(comm, [(rank, rows) for rank in range(comm.size)], _runs(whole, counts))
    elif whole.nbytes:
        byte_counts = (counts * (whole.nbytes // len(whole))).tolist()
        comm.Allgatherv(
            rows.reshape(-1).view(np.uint8), (whole.reshape(-1).view(np.uint8), byte_counts)
        )
    return whole


def reduced(comm: MPI.Comm, values: np.ndarray, op: MPI.Op = MPI.SUM) -> np.ndarray:
    """The elementwise sum (or `op`) of `values` over the ranks. Collective."""
    result = np.array(values, order="C")
    for part in _pieces(result.reshape(-1)):
        comm.Allreduce(MPI.IN_PLACE, part, op)
    return result


def broadcast(comm: MPI.Comm, array: np.ndarray, root: int = 0) -> None:
    """Fill `array`, which is contiguous in one order on all ranks, from the root's. Collective."""
    for part in _messages(array if array.flags.c_contiguous else array.T):
        comm.Bcast(part, root)


class Route:
    """A plan that sends row i to rank `destinations[i]`, and answers back again. Collective.

    Rows arrive ordered by source rank, and in their order there.
    """

    def __init__(self, comm: MPI.Comm, destinations: np.ndarray) -> None:
        self.comm = comm
        self.send_counts = np.bincount(destinations, minlength=comm.size)
        self.receive_counts = swap_counts(comm, self.send_counts)
        self._order: np.ndarray | None = None
        if (destinations[1:] < destinations[:-1]).any():
            # NumPy sorts 8- and 16-bit keys by radix.
            keys = destinations.astype(np.min_scalar_type(comm.size))
            self._order = np.argsort(keys, kind="stable")

    def send(self, rows: np.ndarray) -> np.ndarray:
        if self._order is None:
            return swap_rows(self.comm, rows, self.send_counts, self.receive_counts)
        return swap_picked_rows(self.comm, rows, self._order, self.send_counts, self.receive_counts)

    def send_sparse(self, rows: sp.csr_array) -> sp.csr_array:
        if self._order is not None:
            rows = rows[self._order]
        return swap_sparse_rows(self.comm, rows, self.send_counts, self.receive_counts)

    def reply(self, answers: np.ndarray, picks: np.ndarray | None = None) -> np.ndarray:
        """Return answers[i], or answers[picks[i]], to the sender of the i-th row received.

        They come back in the order in which the rows were given.
        """
        counts = (self.receive_counts, self.send_counts)
        if picks is None:
            returned = swap_rows(self.comm, answers, *counts)
        else:
            returned = swap_picked_rows(self.comm, answers, picks, *counts)
        if self._order is None:
            return returned
        ordered = np.empty_like(returned)
        ordered[self._order] = returned
        return ordered
