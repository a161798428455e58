"""Each rank's index from columns to the sparse rows that use them, and its searches."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.graph.neighbors.instructions import insert_sorted
from hpcspec.graph.neighbors.lists import Lists, best_of_all_ranks, ids_of
from hpcspec.graph.neighbors.recall import input_keys
from hpcspec.graph.neighbors.sparse_distances import (
    Csr,
    csr_parts,
    entries,
    measure_own,
    squared_lengths,
)
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.jit import inlined, kernel
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import prefetch_item

_BISECTIONS = 12
_LIST_ENTRIES = 1 << 18


@kernel
def _costs(queries: Csr, usage: np.ndarray) -> np.ndarray:
    costs = np.zeros(len(queries[0]) - 1, np.int64)
    for q in range(len(costs)):
        for e in entries(queries, q):
            costs[q] += usage[queries[1][e]]
    return costs


@kernel
def _choose(queries: Csr, usage: np.ndarray, share: float, budget: float) -> np.ndarray:
    """Mark each query's most telling entries for their cost, up to `share` of it and `budget`."""
    chosen = np.zeros(len(queries[1]), np.bool_)
    longest = np.diff(queries[0]).max() if len(chosen) else 0
    merits, order = np.empty(longest), np.empty(longest, np.uint64)
    for q in range(len(queries[0]) - 1):
        whole, spent, count = 0, 0, 0
        for e in entries(queries, q):
            cost = usage[queries[1][e]]
            whole += cost
            merits[count], order[count] = -queries[2][e] * queries[2][e] / np.sqrt(max(cost, 1)), e
            count += cost <= budget
        for place in np.argsort(merits[:count], kind="mergesort"):
            cost = usage[queries[1][order[place]]]
            if spent <= share * whole and spent + cost <= budget:
                chosen[order[place]], spent = True, spent + cost
    return chosen


@inlined
def _cut(scores: np.ndarray, count: int) -> float:
    """A limit that at least `count` of the scores meet, if there are so many, and few more."""
    low, high = np.inf, -np.inf
    for i in range(0, len(scores), 16):  # A few of them bracket it well enough.
        low, high = min(low, scores[i]), max(high, scores[i])
    limit, middle = np.inf, (low + high) / 2
    low -= high - low
    for _ in range(_BISECTIONS if len(scores) > 2 * count else 0):
        below = 0
        for i in range(len(scores)):
            below += scores[i] <= middle
        if below < count:
            low = middle
        else:
            high = limit = middle
            if 4 * below <= 5 * count:
                break
        middle = (low + high) / 2
    return limit


@kernel
def _shortlist(
    queries: Csr, chosen: np.ndarray, query_keys: np.ndarray, postings: Csr, lengths: np.ndarray,
    by_length: np.ndarray, row_keys: np.ndarray, scores: np.ndarray, keys: np.ndarray,
) -> None:  # fmt: skip
    """List the rows of least |x|^2 - 2 q.x, over the queries' `chosen` entries."""
    starts, rows, values = postings
    n, last = len(lengths), scores.shape[1] - 1
    products, met, met_scores = np.zeros(n), np.empty(n + 1, np.uint32), np.empty(n + 1)
    for q in range(len(query_keys)):
        work = 0
        for e in entries(queries, min(q + 1, len(query_keys) - 1)):
            if chosen[e]:
                prefetch_item(rows, starts[queries[1][e]])
                prefetch_item(values, starts[queries[1][e]])
        for e in entries(queries, q):
            if chosen[e]:
                column, factor = queries[1][e], -2 * np.float64(queries[2][e])
                work += starts[column + 1] - starts[column]
                for p in entries(postings, column):
                    products[np.uint64(rows[p])] += factor * values[p]
        if 2 * work > n:
            for row in range(n):
                score, products[row] = lengths[row] + products[row], 0.0
                if score <= scores[q, last] and row_keys[row] != query_keys[q]:
                    insert_sorted(scores, keys, q, score, row_keys[row])
            continue
        # Of the rows that share no column with the query, only the shortest can be near.
        count = np.uint64(0)
        for row in by_length:
            met[count], met_scores[count] = row, lengths[row]
            count += np.uint64(products[row] == 0)
            if count > last + 1:
                break
        for e in entries(queries, q):
            if chosen[e]:
                for p in entries(postings, queries[1][e]):
                    other = np.uint64(rows[p])
                    product, products[other] = products[other], 0.0
                    met[count], met_scores[count] = other, lengths[other] + product
                    count += np.uint64(product != 0)
        limit = _cut(met_scores[:count], last + 2)
        for i in range(count):
            if met_scores[i] <= limit:
                key = row_keys[met[i]]
                # Thousands may tie, as they do in rows of ones.
                if key != query_keys[q] and (
                    met_scores[i] < scores[q, last] or key < keys[q, last]
                ):
                    insert_sorted(scores, keys, q, met_scores[i], key)


class Postings:
    """Collective. All ranks call its searches together, with the same queries."""

    def __init__(self, X: sp.csr_array, layout: RowLayout) -> None:
        self.layout, self._keys = layout, input_keys(layout)
        self._rows, self._postings = csr_parts(X), csr_parts(X.tocsc())
        self._lengths = squared_lengths(X)
        self._by_length = np.argsort(self._lengths, kind="stable")
        self.usage = reduced(layout.comm, np.diff(self._postings[0]))
        """The number of rows that use each column, which is the cost of reading it."""

    def costs(self, queries: sp.csr_array) -> np.ndarray:
        """The entries that an exact search reads for each query."""
        return _costs(csr_parts(queries), self.usage)

    def chosen(self, queries: sp.csr_array, share: float, budget: float) -> np.ndarray:
        """Which of the queries' entries to look up, for `share` of the cost and within `budget`."""
        if share == 1 and budget == np.inf:
            return np.ones(queries.nnz, bool)
        return _choose(csr_parts(queries), self.usage, float(share), float(budget))

    def shortlist(
        self, queries: sp.csr_array, chosen: np.ndarray, query_keys: np.ndarray, length: int
    ) -> np.ndarray:
        """The numbers of the rows that are nearest by the `chosen` entries."""
        comm, (starts, *rest) = self.layout.comm, csr_parts(queries)
        ids = np.empty((len(query_keys), length), np.int32)
        # Each call clears a slot for every row, which a part that grows with them repays.
        for part in row_chunks(*ids.shape, max(_LIST_ENTRIES, self.layout.n // comm.size)):
            found = Lists.empty(part.stop - part.start, length)
            _shortlist(
                (starts[part.start : part.stop + 1], *rest), chosen, query_keys[part],
                self._postings, self._lengths, self._by_length, self._keys, found.squares,
                found.keys,
            )  # fmt: skip
            # It is cut over all ranks, so that it does not grow with their number.
            ids[part] = ids_of(best_of_all_ranks(comm, found).keys)
        return ids

    def measure(
        self, queries: sp.csr_array, query_ids: np.ndarray, candidates: np.ndarray, lists: Lists
    ) -> None:
        """Fill the empty lists from this rank's rows among the `candidates`, which may repeat."""
        measure_own(
            csr_parts(queries), query_ids.astype(np.int32), self._rows, len(self.usage),
            self.layout.start, self._keys, np.ascontiguousarray(candidates), lists.squares,
            lists.keys,
        )  # fmt: skip
