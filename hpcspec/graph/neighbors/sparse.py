"""Neighbours of sparse rows: exact, tuned to a recall, or with a bounded effort for each row."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from hpcspec.graph.neighbors.dense import CellIndex, approximate_neighbours
from hpcspec.graph.neighbors.lists import (
    Lists,
    LocalSearch,
    ids_of,
    outside_keys,
    search_all_ranks,
)
from hpcspec.graph.neighbors.postings import Postings
from hpcspec.graph.neighbors.recall import Witnesses, allowed_misses, input_keys
from hpcspec.graph.neighbors.topics import Topics
from hpcspec.parallel.exchange import all_rows, csr_from_parts, offsets_of
from hpcspec.parallel.rows import RowLayout

_SHARES = (0.01, 0.03, 0.1, 0.3, 1)
_CANDIDATES_PER_NEIGHBOUR = 8
_SPARE_CANDIDATES = 4
# A bounded search reads this many index entries for a row, and so many more for each of its own.
_BUDGET, _BUDGET_PER_ENTRY = 2500, 40
# It takes about as long as reading this many budgets, and is not worth it for so few entries.
_AFFORDABLE_BUDGETS, _AFFORDABLE_ENTRIES = 5, 1e9
_TOPIC_EFFORT, _SPARE_TOPIC_CANDIDATES = 0.2, 20
# The index finds more for some rows than for others, so all keep a little more than the mean.
_KEPT_PER_FOUND = 1.25
_SECOND_HAND = 10
# Below these recalls, neither the index nor a look at neighbours' neighbours repays its time.
_RECALL_FOR_INDEX, _RECALL_FOR_SECOND_HAND = 0.2, 0.1


class _Columns:
    """Keeps only the columns in use, if there are very many: each takes a slot. Collective."""

    def __init__(self, X: sp.csr_array, layout: RowLayout) -> None:
        self._used = None
        if X.shape[1] > max(layout.comm.allreduce(X.nnz), 1 << 20):
            self._used = np.unique(all_rows(layout.comm, np.unique(X.indices).astype(np.int64)))

    def narrowed(self, X: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        """X in the columns kept, and each row's squared length in the others."""
        if self._used is None:
            return X, np.zeros(X.shape[0])
        places = np.searchsorted(self._used, X.indices)
        kept = np.append(self._used, -1)[places] == X.indices
        rows = np.searchsorted(X.indptr, np.flatnonzero(~kept), side="right") - 1
        rest = np.bincount(rows, np.square(X.data[~kept], dtype=np.float64), X.shape[0])
        indptr = offsets_of(kept)[X.indptr]
        return csr_from_parts(X.data[kept], places[kept], indptr, len(self._used)), rest


def _through(index: Postings, share: float = 1, budget: float = np.inf) -> LocalSearch:
    """A search that reads `share` of the entries that an exact one reads, and `budget` at most."""

    def search(queries: sp.csr_array, query_keys: np.ndarray, lists: Lists) -> None:
        k, is_exact = lists.keys.shape[1], (share, budget) == (1, np.inf)
        length = k + _SPARE_CANDIDATES if is_exact else k * _CANDIDATES_PER_NEIGHBOUR
        found = index.shortlist(queries, index.chosen(queries, share, budget), query_keys, length)
        index.measure(queries, ids_of(query_keys), found, lists)

    return search


def _nearest_among(
    index: Postings, queries: sp.csr_array, keys: np.ndarray, k: int, *candidates: np.ndarray
) -> Lists:
    """The k nearest of the rows whose numbers each query brings. Collective."""

    def search(everyone: sp.csr_array, theirs: np.ndarray, lists: Lists) -> None:
        index.measure(everyone, theirs[:, 0], theirs[:, 1:], lists)

    brought = np.hstack([ids_of(keys)[:, None], *candidates], dtype=np.int32)
    return search_all_ranks(index.layout.comm, queries, brought, k, search)


def _bounded(
    index: Postings, queries: sp.csr_array, keys: np.ndarray, k: int, by_topic: np.ndarray,
    facts: dict[str, Any],
) -> Lists:  # fmt: skip
    """The nearest among the candidates `by_topic` and those that rare columns give. Collective.

    Of the latter, a row keeps about as many as are true neighbours. The rest share a few rare
    columns with it by chance, and would crowd out rows that are a little farther but related.
    """
    budget, kept = facts["index_budget"], facts["index_neighbors"]
    is_exact = index.costs(queries) <= budget
    asking = slice(None) if kept else np.flatnonzero(is_exact)
    search, by_index = _through(index, budget=budget), np.full((len(keys), k), -1, np.int32)
    some = queries if kept else queries[asking]
    by_index[asking] = ids_of(
        search_all_ranks(index.layout.comm, some, keys[asking], k, search).keys
    )
    by_index[~is_exact, kept:] = -1
    return _nearest_among(index, queries, keys, k, by_index, by_topic)


def _by_topic(
    index: Postings, X: sp.csr_array, k: int, seed: int, facts: dict[str, Any]
) -> np.ndarray:
    """The numbers of the rows that are nearest to each among the topics. Collective."""
    layout = index.layout
    points = Topics(X, layout, index.usage, seed).of(X)
    length = min(k + _SPARE_TOPIC_CANDIDATES, layout.n - 1)
    keys, lists = approximate_neighbours(points, layout, length, None, seed, facts, _TOPIC_EFFORT)
    del points
    return layout.place(ids_of(lists.keys).astype(np.int32), ids_of(keys))


def _with_second_hand(index: Postings, X: sp.csr_array, keys: np.ndarray, lists: Lists) -> Lists:
    """The lists after a look at each row's neighbours' neighbours. Collective."""
    ids = ids_of(lists.keys).astype(np.int32)
    first = np.ascontiguousarray(ids[:, :_SECOND_HAND])
    second = index.layout.fetch(first, first.ravel()).reshape(len(ids), first.shape[1] ** 2)
    return _nearest_among(index, X, keys, ids.shape[1], ids, second)


def sparse_neighbours(
    X: sp.csr_array,
    layout: RowLayout,
    k: int,
    recall: float | None,
    seed: int,
    facts: dict[str, Any],
) -> tuple[np.ndarray, Lists]:
    """This rank's keys and their k nearest; all of them if `recall` is 1. Collective."""
    X, keys = _Columns(X, layout).narrowed(X)[0], input_keys(layout)
    index, search_all = Postings(X, layout), partial(search_all_ranks, layout.comm, X, keys, k)
    if recall == 1:
        return keys, search_all(_through(index))
    witnesses = Witnesses(X, layout, k, seed, _through(index))
    sample = X[witnesses.local]

    def misses(search: LocalSearch) -> float:
        return (witnesses.search(X, k, search).squares > witnesses.truth.squares[:, -1:]).mean()

    budget = _BUDGET + _BUDGET_PER_ENTRY * int(index.usage.sum()) // layout.n
    affordable = max(_AFFORDABLE_BUDGETS * budget, _AFFORDABLE_ENTRIES / layout.n)
    for share in _SHARES:
        read = int(index.usage[sample.indices[index.chosen(sample, share, np.inf)]].sum())
        if recall is None and layout.comm.allreduce(read) > affordable * len(witnesses.ids):
            break
        if share == 1 or misses(_through(index, share)) <= allowed_misses(recall):
            lists = search_all(_through(index, share))
            facts.update(recall=witnesses.recall(keys, lists), index_share=share)
            return keys, lists

    found = 1 - misses(_through(index, budget=budget))
    kept = min(round(_KEPT_PER_FOUND * found * k), k) if found >= _RECALL_FOR_INDEX else 0
    facts.update(index_budget=budget, index_neighbors=kept)
    lists = _bounded(index, X, keys, k, _by_topic(index, X, k, seed, facts), facts)
    if _RECALL_FOR_SECOND_HAND <= witnesses.recall(keys, lists) < 1 - allowed_misses(recall):
        lists = _with_second_hand(index, X, keys, lists)
    facts.update(recall=witnesses.recall(keys, lists))
    return keys, lists


class SparseIndex:
    """The rows' index, for outside queries, with the settings of an earlier search. Collective."""

    def __init__(
        self, X: sp.csr_array, layout: RowLayout, seed: int, facts: dict[str, Any]
    ) -> None:
        self._columns, self._facts = _Columns(X, layout), facts
        X = self._columns.narrowed(X)[0]
        self._index = Postings(X, layout)
        if "index_budget" in facts:
            self._topics = Topics(X, layout, self._index.usage, seed)
            self._cells = CellIndex(self._topics.of(X), layout, seed, facts)

    def nearest_to(self, queries: sp.csr_array, k: int) -> Lists:
        """The k nearest rows of each of this rank's queries. Collective."""
        index, facts = self._index, self._facts
        (queries, rest), keys = self._columns.narrowed(queries), outside_keys(queries.shape[0])
        if "index_budget" in facts:
            near = self._cells.nearest_to(self._topics.of(queries), facts["candidates"])
            lists = _bounded(index, queries, keys, k, ids_of(near.keys), facts)
        else:
            search = _through(index, facts.get("index_share", 1))
            lists = search_all_ranks(index.layout.comm, queries, keys, k, search)
        lists.squares[:] += rest[:, None]
        return lists
