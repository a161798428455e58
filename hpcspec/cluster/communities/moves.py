"""Moving single vertices to the community in which they raise modularity most.

Taking a vertex of mass m out on its own and into a community of volume v, to which its edges weigh
w, raises Q by 2 (w - resolution m v / total) / total. The bracket is the community's *worth*.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hpcspec.cluster.communities.ledger import LINK, VOLUME, Ledger, WholeLedger
from hpcspec.cluster.communities.level import Q_UNIT, Level
from hpcspec.cluster.communities.spread_ledger import SpreadLedger
from hpcspec.linalg.coarsen import prefetch_row
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.random import substream
from hpcspec.parallel.simd import prefetch_item

_ROUNDING = 1e-12
_FEWEST_BATCHES, _MOST_BATCHES = 4, 64
_MOST_SWEEPS = 40
_AHEAD = 8
# Ranks that see this share of all vertices, as their own or as ghosts, may as well see every move.
_SHARE_FOR_WHOLE_LEDGER = 0.6


@dataclass(frozen=True)
class Rules:
    resolution: float
    seed: int
    keep_count: bool = False
    """Whether no community may be founded or emptied."""
    in_turn: bool = False
    """Whether each vertex sees all earlier moves, which needs the whole level on one rank."""
    patient: bool = False
    """Whether to spend more sweeps and batches on small gains."""

    @property
    def least_gain(self) -> float:
        """The rise in Q that is not worth another sweep."""
        return 1e-5 if self.in_turn or self.patient else 2e-4

    def reseeded(self, purpose: str) -> Rules:
        return replace(self, seed=substream(self.seed, purpose))


@inlined
def _batch_of(key: int, salt: int, n_batches: int) -> int:
    return ((key * salt >> 32) & 0xFFFFFFFF) * n_batches >> 32


@kernel
def _schedule(
    keys: np.ndarray, salt: int, due: np.ndarray, starts: np.ndarray, vertices: np.ndarray
) -> None:
    """Sort the vertices that are `due` into hashed batches. `starts` has one entry to spare."""
    n_batches = len(starts) - 2
    for i in due:
        starts[_batch_of(keys[i], salt, n_batches) + 2] += 1
    for batch in range(n_batches):
        starts[batch + 2] += starts[batch + 1]
    for i in due:
        batch = _batch_of(keys[i], salt, n_batches) + 1
        vertices[starts[batch]] = i
        starts[batch] += 1


@inlined
def _best_offer(
    offers: np.ndarray, count: int, sums: np.ndarray, keys: np.ndarray, price: float,
    own: np.uint32, to_beat: float,
) -> tuple[np.uint32, float]:  # fmt: skip
    """The slot of highest worth and that worth, or `own`. Clears the offers' links."""
    best, best_worth = own, to_beat
    for offer in range(count):
        slot = np.uint32(offers[offer])
        worth = sums[slot, LINK] - price * sums[slot, VOLUME]
        sums[slot, LINK] = 0.0
        if worth == best_worth and keys[slot] < keys[best]:
            best = slot
        best = slot if worth > best_worth else best
        best_worth = max(worth, best_worth)
    return best, best_worth


@kernel
def _choose(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first: int,
    mass: np.ndarray,
    vertices: np.ndarray,
    labels: np.ndarray,
    first_slot: int,
    sums: np.ndarray,
    keys: np.ndarray,
    penalty: float,
    unit: float,
    keep_count: bool,
    in_turn: bool,
    stirred: np.ndarray,
    offers: np.ndarray,
    movers: np.ndarray,
    targets: np.ndarray,
) -> tuple[int, int]:
    """List the vertices that gain by a move, and their targets; return their count and gain.

    With `in_turn`, each move is made at once and marks the neighbours in `stirred`.
    """
    n_movers = gain = 0
    sums = sums.reshape((len(keys), 2))  # A width that the compiler knows.
    for at in range(len(vertices)):
        if at + 2 * _AHEAD < len(vertices):
            later, soon = vertices[at + 2 * _AHEAD], np.uint32(vertices[at + _AHEAD])
            prefetch_item(indptr, later)
            prefetch_item(mass, later)
            prefetch_item(labels, first + later)
            prefetch_item(sums, 2 * (first_slot + later))
            prefetch_item(sums, 2 * labels[np.uint32(first + soon)])
            prefetch_row(columns, weights, indptr[soon])
        i = np.uint32(vertices[at])
        own, m = np.uint32(labels[np.uint32(first + i)]), mass[i]
        rest, price = sums[own, VOLUME] - m, penalty * m
        if in_turn:
            stirred[i] = 0
        if keep_count and rest == 0:
            continue
        edges, count = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])), np.uint64(0)
        for e in edges:
            slot = np.uint32(labels[np.uint32(columns[e])])
            offers[count] = slot
            count += np.uint64(sums[slot, LINK] == 0)
            sums[slot, LINK] += weights[e]
        if not keep_count:  # The community of its own name, nearly always empty, lets it be alone.
            slot = np.uint32(first_slot + i)
            offers[count] = slot
            count += np.uint64(sums[slot, LINK] == 0)
        staying = sums[own, LINK] - price * rest
        best, worth = _best_offer(offers, count, sums, keys, price, own, staying + _ROUNDING * m)
        movers[n_movers], targets[n_movers] = i, best
        n_movers += best != own
        gain += int(min(worth - staying, 2 * m) * unit) * (best != own)
        if in_turn and best != own:
            labels[i] = best
            sums[own, VOLUME] -= m
            sums[best, VOLUME] += m
            for e in edges:
                other = np.uint32(columns[e])
                stirred[other] |= np.uint32(labels[other]) != best
    return n_movers, gain


@kernel
def _stir(
    indptr: np.ndarray,
    columns: np.ndarray,
    first: int,
    movers: np.ndarray,
    labels: np.ndarray,
    stamp: int,
    stirred: np.ndarray,
) -> None:
    """Stamp the movers' neighbours in other communities, which may now do better elsewhere."""
    for at in range(len(movers)):
        if at + _AHEAD < len(movers):
            prefetch_item(columns, indptr[movers[at + _AHEAD]])
        i = movers[at]
        label = labels[first + i]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            other = np.uint32(columns[e])
            stirred[other] = max(stirred[other], stamp * (labels[other] != label))


def _ledger(level: Level, partition: np.ndarray, keys: np.ndarray) -> Ledger:
    layout = level.layout
    in_sight = layout.comm.allreduce(level.graph.halo.size) / layout.comm.size
    kind = WholeLedger if in_sight >= _SHARE_FOR_WHOLE_LEDGER * layout.n else SpreadLedger
    return kind(level, partition, keys)


class _Sweeper:
    """Visits vertices in hashed batches. Those of one batch choose at once, unless `in_turn`."""

    def __init__(self, level: Level, partition: np.ndarray, rules: Rules) -> None:
        self._level, self._rules, self._keys = level, rules, level.keys(rules.seed)
        self.ledger = _ledger(level, partition, self._keys)
        self._offers = np.empty(np.diff(level.graph.indptr).max(initial=0) + 2, partition.dtype)
        self._movers, self._targets = np.empty(len(partition), np.int64), np.empty_like(partition)

    def sweep(self, due: np.ndarray, number: int) -> tuple[float, np.ndarray]:
        """Visit the vertices `due`. Returns the gain, and who has seen a neighbour move since."""
        graph, ledger, n_batches = self._level.graph, self.ledger, self._batch_count(due)
        salt = substream(self._rules.seed, f"sweep {number}") >> 1 | 1
        starts, vertices = np.zeros(n_batches + 2, np.int64), np.empty_like(due)
        _schedule(self._keys, salt, due, starts, vertices)
        stirred = np.zeros(graph.halo.size, np.uint8)
        if self._rules.in_turn:
            return self._choose(vertices, stirred)[1] * Q_UNIT, np.flatnonzero(stirred)
        gain, visited, first = 0, np.ones(graph.layout.n_local, np.uint8), graph.halo.own.start
        for stamp in range(1, n_batches + 1):
            batch = vertices[starts[stamp - 1] : starts[stamp]]
            count, more = self._choose(batch, stirred)
            movers, gain, visited[batch] = self._movers[:count], gain + more, stamp
            ledger.move(movers, self._targets[:count])
            _stir(graph.indptr, graph.columns, first, movers, ledger.labels, stamp, stirred)
        is_due = graph.halo.accumulate(stirred, np.maximum) >= visited
        return graph.layout.comm.allreduce(gain) * Q_UNIT, np.flatnonzero(is_due)

    def _batch_count(self, due: np.ndarray) -> int:
        """More batches cost more messages; fewer let more neighbours move unseen by each other."""
        if self._rules.in_turn:
            return _MOST_BATCHES
        layout = self._level.layout
        for_all = max(self._level.entries / layout.n / 2, _FEWEST_BATCHES)
        for_all = min(for_all * (2 if self._rules.patient else 1), _MOST_BATCHES)
        share = layout.comm.allreduce(len(due)) / layout.n
        return max(int(for_all * min(4 * share, 1)), 2)

    def _choose(self, vertices: np.ndarray, stirred: np.ndarray) -> tuple[int, int]:
        level, graph, ledger, rules = self._level, self._level.graph, self.ledger, self._rules
        return _choose(
            graph.indptr, graph.columns, graph.weights, graph.halo.own.start, level.mass, vertices,
            ledger.labels, ledger.first_slot, *ledger.figures(), rules.resolution / level.total,
            2 / level.total / Q_UNIT, rules.keep_count, rules.in_turn, stirred, self._offers,
            self._movers, self._targets,
        )  # fmt: skip


def moved(
    level: Level, partition: np.ndarray, rules: Rules, least_share: float = 0.0
) -> tuple[np.ndarray, float]:
    """The partition after sweeps of moves, and about how much Q rose. Collective.

    Sweeps end when one gains next to nothing, or less than `least_share` of all so far.
    """
    is_free = np.ones(len(partition), bool)
    if rules.keep_count and not rules.in_turn:
        # All members of a community could leave in one batch, so one of them must stay.
        partition = level.named_by_members(partition, level.layout.n, rules.seed)
        is_free = partition != level.singletons()
    sweeper, due, total = _Sweeper(level, partition, rules), np.arange(len(partition)), 0.0
    for number in range(_MOST_SWEEPS):
        gain, due = sweeper.sweep(due[is_free[due]] if rules.keep_count else due, number)
        total += gain
        if gain <= max(rules.least_gain, least_share * total):
            break
    return sweeper.ledger.partition(), total
