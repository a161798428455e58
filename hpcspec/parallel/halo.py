"""Ghost rows: copies of other ranks' rows that this rank's columns refer to."""

from __future__ import annotations

import copy

import numpy as np

from hpcspec.parallel.exchange import Route, index_type, offsets_of, transfer
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import count_ones

# Beyond this share of a rank's rows, taking them all costs less than picking them out.
_TAKE_ALL_SHARE = 0.85
# Copies for all other ranks at once could be as large as the ghosts, so they leave in turn.
_LEAST_SENDING_BYTES = 1 << 22


@kernel
def _mark(columns: np.ndarray, words: np.ndarray, start: int, stop: int) -> None:
    for column in columns:  # A branch here would often be mispredicted.
        is_ghost = np.uint64(column - start) >= np.uint64(stop - start)
        words[np.uint64(column >> 6)] |= np.uint64(is_ghost) << np.uint64(column & 63)


@kernel
def _rank_among_marked(columns: np.ndarray, words: np.ndarray, places: np.ndarray) -> None:
    before = np.empty(len(words), np.int64)
    total = 0
    for i in range(len(words)):
        before[i] = total
        total += count_ones(words[i])
    for e in range(len(columns)):
        word = np.uint64(columns[e] >> 6)
        below = (np.uint64(1) << np.uint64(columns[e] & 63)) - np.uint64(1)
        places[e] = before[word] + count_ones(words[word] & below)


def _marked(words: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(words)
    bits = np.flatnonzero(np.unpackbits(words[used].view(np.uint8), bitorder="little"))
    return used[bits >> 6] * 64 + (bits & 63)


def _mark_range(words: np.ndarray, start: int, stop: int) -> None:
    bits = np.zeros(stop - start // 8 * 8, np.uint8)
    bits[start % 8 :] = 1
    packed = np.packbits(bits, bitorder="little")
    words.view(np.uint8)[start // 8 : start // 8 + len(packed)] |= packed


class Halo:
    """The exchange plan for a set of global columns. Collective.

    An *extended* array holds the ghosts and this rank's own rows together, in global order, so
    sums over a row's columns are the same on any number of ranks.
    """

    def __init__(self, layout: RowLayout, columns: np.ndarray) -> None:
        self.layout = layout
        self._incoming: list[tuple[int, slice]] = []
        self._outgoing: list[tuple[int, np.ndarray | slice]] = []
        self.indices = layout.indices()
        """The global number of each extended row."""
        self.own = slice(0, layout.n_local)
        """Where this rank's own rows lie among the extended rows."""
        if layout.comm.size > 1:
            columns = self._plan(columns)
        self.size = len(self.indices)
        self.columns = columns.astype(index_type(self.size), copy=False)
        """The columns as positions among the extended rows."""

    def _plan(self, columns: np.ndarray) -> np.ndarray:
        layout = self.layout
        words = np.zeros(layout.n // 64 + 1, np.uint64)
        _mark(columns, words, layout.start, layout.stop)
        ghosts = _marked(words)
        sizes = np.diff(layout.offsets)
        counts = np.diff(np.searchsorted(ghosts, layout.offsets))
        whole = counts > _TAKE_ALL_SHARE * sizes
        whole[layout.comm.rank] = True
        for rank in np.flatnonzero(whole).tolist():
            _mark_range(words, layout.offsets[rank], layout.offsets[rank + 1])
        picked = ghosts[np.repeat(~whole, counts)]
        runs = offsets_of(np.where(whole, sizes, counts))
        pieces = np.split(ghosts, np.cumsum(counts)[:-1])
        for rank in np.flatnonzero(whole).tolist():
            pieces[rank] = np.arange(layout.offsets[rank], layout.offsets[rank + 1])
        self.indices = np.concatenate(pieces)

        route = Route(layout.comm, layout.owners(picked))
        requested = np.split(route.send(picked) - layout.start, np.cumsum(route.receive_counts))
        for rank, takes_all in enumerate(layout.comm.alltoall(whole.tolist())):
            run = slice(int(runs[rank]), int(runs[rank + 1]))
            if rank == layout.comm.rank:
                self.own = run
                continue
            if run.stop > run.start:
                self._incoming.append((rank, run))
            if takes_all or len(requested[rank]):
                self._outgoing.append((rank, slice(None) if takes_all else requested[rank]))
        if len(self.indices) == layout.n:
            return columns
        places = np.empty(len(columns), index_type(len(self.indices)))
        _rank_among_marked(columns, words, places)
        return places

    def with_columns(self, columns: np.ndarray) -> Halo:
        """The same plan for other `columns`, which are positions among the extended rows."""
        halo = copy.copy(self)
        halo.columns = columns
        return halo

    def update(self, extended: np.ndarray) -> None:
        """Refresh the ghost rows of `extended` from their owners."""
        own, comm = extended[self.own], self.layout.comm
        # Each rank starts with the next one, so that they do not all send to the same.
        in_turn = sorted(self._outgoing, key=lambda pair: (pair[0] - comm.rank) % comm.size)
        sends = (
            (rank, own if isinstance(rows, slice) else own.take(rows, axis=0))
            for rank, rows in in_turn
        )
        receives = [(rank, extended[run]) for rank, run in self._incoming]
        transfer(comm, sends, receives, max(2 * own.nbytes, _LEAST_SENDING_BYTES))

    def extend(self, rows: np.ndarray) -> np.ndarray:
        """A new extended array around this rank's `rows`."""
        extended = np.empty((self.size, *rows.shape[1:]), rows.dtype)
        extended[self.own] = rows
        self.update(extended)
        return extended

    def accumulate(self, extended: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Add the ghost rows of `extended` to their owners' rows; return this rank's own."""
        own = extended[self.own]
        receives = [(rank, np.empty_like(own[rows])) for rank, rows in self._outgoing]
        transfer(self.layout.comm, [(r, extended[run]) for r, run in self._incoming], receives)
        for (_, rows), (_, part) in zip(self._outgoing, receives, strict=True):
            own[rows] = combine(own[rows], part, out=part)
        return own
