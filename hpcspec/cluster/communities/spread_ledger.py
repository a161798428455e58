"""The ledger for many ranks.

The rank that owns row c keeps the volume of community c, and sends every change of it to the ranks
that have met c. So the traffic of a batch of moves grows with the moves, and no rank knows of more
communities than its own vertices and their neighbours have been in.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcspec.cluster.communities.ledger import VOLUME
from hpcspec.cluster.communities.level import Level
from hpcspec.parallel.exchange import Route
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import count_ones, lowest_one

_USED, _PENDING = 0, 1
_RANKS_IN_A_WORD = 64


class _Slots(NamedTuple):
    """The communities that a rank knows: those of its own rows, then others as it meets them."""

    names: np.ndarray
    sums: np.ndarray
    keys: np.ndarray
    changes: np.ndarray
    """The volume that this rank has moved in since the last settlement."""
    is_pending: np.ndarray
    pending: np.ndarray
    table: np.ndarray
    """A hash table from the names of other ranks' communities to their slots."""
    counts: np.ndarray
    """How many slots are used, and how many are pending."""


def _count_foreign(layout: RowLayout, names: np.ndarray) -> int:
    return int(np.count_nonzero((names < layout.start) | (names >= layout.stop)))


def _empty_slots(layout: RowLayout, n_foreign: int, kind: np.dtype) -> _Slots:
    """Slots for this rank's rows and for `n_foreign` other names, with room to grow."""
    n_foreign = min(n_foreign + n_foreign // 4 + layout.n_local // 16, layout.n - layout.n_local)
    capacity = layout.n_local + n_foreign
    return _Slots(
        np.empty(capacity, kind),
        np.zeros((capacity, 2)),
        np.empty(capacity, np.int64),
        np.zeros(capacity),
        np.zeros(capacity, bool),
        np.empty(capacity + 1, kind),
        np.zeros(1 << (3 * n_foreign // 2).bit_length(), kind),
        np.zeros(2, np.int64),
    )


@inlined
def _place(table: np.ndarray, names: np.ndarray, name: int) -> int:
    """Where `name` is or belongs in the table, which holds slots plus one."""
    mask = len(table) - 1
    place = name & mask  # The first probe keeps neighbouring rows in one cache line.
    while table[place] and names[table[place] - 1] != name:
        place = (place + ((name * 0x5851F42D4C957F2D >> 32) | 1)) & mask
    return place


@kernel
def _enter_foreign(slots: _Slots, n_own: int) -> None:
    for slot in range(n_own, slots.counts[_USED]):
        slots.table[_place(slots.table, slots.names, slots.names[slot])] = slot + 1


@kernel
def _relabel(
    slots: _Slots, start: int, n_own: int, vertices: np.ndarray, names: np.ndarray, out: np.ndarray
) -> None:
    """Look up the slots of the vertices' communities. A new one is pending, to get its volume."""
    table, known, is_pending, pending = slots.table, slots.names, slots.is_pending, slots.pending
    used, n_pending = slots.counts
    for vertex in vertices:
        name = names[vertex]
        if start <= name < start + n_own:
            out[vertex] = name - start
            continue
        place = _place(table, known, name)
        if not table[place]:
            table[place], known[used], is_pending[used], pending[n_pending] = (
                used + 1,
                name,
                1,
                used,
            )
            used, n_pending = used + 1, n_pending + 1
        out[vertex] = table[place] - 1
    slots.counts[_USED], slots.counts[_PENDING] = used, n_pending


@kernel
def _post(slots: _Slots, which: np.ndarray, amounts: np.ndarray) -> None:
    changes, is_pending, pending = slots.changes, slots.is_pending, slots.pending
    count = slots.counts[_PENDING]
    for at in range(len(which)):
        slot = np.uint32(which[at])
        changes[slot] += amounts[at]
        pending[count] = slot
        count += not is_pending[slot]
        is_pending[slot] = True
    slots.counts[_PENDING] = count


@kernel
def _take_foreign(slots: _Slots, n_own: int) -> np.ndarray:
    """Remove other ranks' communities from the pending ones, as rows of (name, change)."""
    names, changes, is_pending, pending = (
        slots.names,
        slots.changes,
        slots.is_pending,
        slots.pending,
    )
    rows = np.empty((slots.counts[_PENDING], 2), np.int64)
    kept = taken = 0
    for at in range(len(rows)):
        slot = pending[at]
        if slot < n_own:
            pending[kept] = slot
            kept += 1
        else:
            rows[taken, 0], rows[taken, 1] = names[slot], changes[slot]
            changes[slot], is_pending[slot] = 0.0, False
            taken += 1
    slots.counts[_PENDING] = kept
    return rows[:taken]


@kernel
def _subscribe(watchers: np.ndarray, own: np.ndarray, ranks: np.ndarray) -> None:
    for at in range(len(own)):
        watchers[own[at], ranks[at] // _RANKS_IN_A_WORD] |= 1 << ranks[at] % _RANKS_IN_A_WORD


@kernel
def _close(slots: _Slots, watchers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Book the pending changes. Returns the ranks to tell, and rows of (name, volume, key)."""
    names, sums, keys, changes, is_pending = slots[:5]
    pending, count = slots.pending[: slots.counts[_PENDING]], 0
    for slot in pending:
        sums[slot, VOLUME] += changes[slot]
        changes[slot], is_pending[slot] = 0.0, False
        for word in range(watchers.shape[1]):
            count += count_ones(np.uint64(watchers[slot, word]))
    ranks, rows, at = np.empty(count, np.int64), np.empty((count, 3), np.int64), 0
    for slot in pending:
        for word in range(watchers.shape[1]):
            bits = watchers[slot, word]
            while bits:
                ranks[at] = word * _RANKS_IN_A_WORD + lowest_one(bits)
                rows[at, 0], rows[at, 1], rows[at, 2] = names[slot], sums[slot, VOLUME], keys[slot]
                bits &= bits - 1
                at += 1
    slots.counts[_PENDING] = 0
    return ranks, rows


@kernel
def _learn(slots: _Slots, rows: np.ndarray) -> None:
    table, names, sums, keys = slots.table, slots.names, slots.sums, slots.keys
    for at in range(len(rows)):
        slot = table[_place(table, names, rows[at, 0])] - 1
        sums[slot, VOLUME], keys[slot] = rows[at, 1], rows[at, 2]


class SpreadLedger:
    """A `Ledger` whose memory and work fall with the number of ranks. Collective."""

    def __init__(self, level: Level, partition: np.ndarray, keys: np.ndarray) -> None:
        self._level, self._halo, layout = level, level.graph.halo, level.layout
        self._names = self._halo.extend(partition)
        self._names_before = self._names.copy()
        self.labels, self.first_slot = np.empty_like(self._names), 0
        self._slots = _empty_slots(layout, _count_foreign(layout, self._names), partition.dtype)
        self._slots.names[: len(keys)], self._slots.keys[: len(keys)] = layout.indices(), keys
        self._slots.counts[_USED] = layout.n_local
        words = -(-layout.comm.size // _RANKS_IN_A_WORD)
        self._watchers = np.zeros((layout.n_local, words), np.int64)
        """For each of this rank's communities, a bit for every rank that has met it."""
        self._look_up(np.arange(self._halo.size))
        _post(self._slots, self.labels[self._halo.own], level.mass)
        self._settle()

    def figures(self) -> tuple[np.ndarray, np.ndarray]:
        return self._slots.sums, self._slots.keys

    def move(self, vertices: np.ndarray, targets: np.ndarray) -> None:
        places, mass = vertices + self._halo.own.start, self._level.mass.take(vertices)
        _post(self._slots, self.labels.take(places), -mass)
        _post(self._slots, targets, mass)
        self.labels[places] = targets
        self._names[places] = self._names_before[places] = self._slots.names.take(targets)
        self._halo.update(self._names)
        ghosts = np.flatnonzero(self._names != self._names_before)
        self._names_before[ghosts] = self._names.take(ghosts)
        self._look_up(ghosts)
        self._settle()

    def partition(self) -> np.ndarray:
        return self._slots.names.take(self.labels[self._halo.own])

    def _look_up(self, vertices: np.ndarray) -> None:
        layout, old = self._level.layout, self._slots
        needed = int(old.counts[_USED]) + _count_foreign(layout, self._names.take(vertices))
        if min(needed, layout.n) > len(old.names):
            self._slots = _empty_slots(layout, needed - layout.n_local, old.names.dtype)
            for name in set(_Slots._fields) - {"table"}:
                getattr(self._slots, name)[: len(getattr(old, name))] = getattr(old, name)
            _enter_foreign(self._slots, layout.n_local)
        _relabel(self._slots, layout.start, layout.n_local, vertices, self._names, self.labels)

    def _settle(self) -> None:
        """Send the changes to the communities' owners, and their new volumes to all who watch."""
        layout = self._level.layout
        rows = _take_foreign(self._slots, layout.n_local)
        route = Route(layout.comm, layout.owners(rows[:, 0]))
        rows = route.send(rows)
        own = (rows[:, 0] - layout.start).astype(self.labels.dtype)
        _post(self._slots, own, rows[:, 1].astype(np.float64))
        senders = np.repeat(np.arange(layout.comm.size), route.receive_counts)
        _subscribe(self._watchers, own, senders)
        ranks, rows = _close(self._slots, self._watchers)
        _learn(self._slots, Route(layout.comm, ranks).send(rows))
