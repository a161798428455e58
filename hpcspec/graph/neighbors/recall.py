"""The sampled rows whose true neighbours tune an approximate search and measure its recall."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcspec.graph.neighbors.lists import Lists, LocalSearch, ids_of, make_keys, search_all_ranks
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import RowLayout

USUAL_RECALL = 0.95
_SAMPLE_ROWS = 256
# Tuning allows only this share of the permitted misses, as a margin for the sample's own error.
_SPENT_SHARE = 0.75


def input_keys(layout: RowLayout) -> np.ndarray:
    """Keys for rows that stay where the user put them."""
    return make_keys(layout.indices(), layout.indices())


def allowed_misses(recall: float | None) -> float:
    return _SPENT_SHARE * (1 - (recall or USUAL_RECALL))


class Witnesses:
    """Collective. Every rank holds the same `ids` and `truth`, in the same order."""

    def __init__(self, X: Any, layout: RowLayout, k: int, seed: int, exact: LocalSearch) -> None:
        self._layout = layout
        self._sample = RowSample(
            layout.comm, substream(seed, "witnesses"), layout.indices(), _SAMPLE_ROWS
        )
        self.local = self._sample.local
        self.ids = self._sample.gather(layout.indices())
        self.truth = self.search(X, k, exact)

    def search(self, X: Any, length: int, search: LocalSearch) -> Lists:
        """The witnesses' lists under `search`, given this rank's rows X. Collective."""
        keys = input_keys(self._layout)[self.local]
        return self.shared(search_all_ranks(self._layout.comm, X[self.local], keys, length, search))

    def shared(self, lists: Lists) -> Lists:
        """All witnesses' lists, from those of this rank's own. Collective."""
        return Lists(self._sample.joined(lists.squares), self._sample.joined(lists.keys))

    def places_in(self, found: Lists) -> np.ndarray:
        """Where each true neighbour stands in `found`; one past the end if it is absent."""
        places = np.empty(self.truth.keys.shape, np.int64)
        for i, (wanted, listed) in enumerate(zip(self.truth.keys, found.keys, strict=True)):
            order = np.argsort(listed)
            nearest = order[np.searchsorted(listed, wanted, sorter=order).clip(max=len(listed) - 1)]
            places[i] = np.where(listed[nearest] == wanted, nearest, len(listed))
        return places

    def recall(self, keys: np.ndarray, lists: Lists) -> float:
        """The share of neighbours found that are no farther than the true k-th. Collective."""
        by_id = np.argsort(self.ids)
        rows = np.flatnonzero(np.isin(ids_of(keys), self.ids))
        which = by_id[np.searchsorted(self.ids, ids_of(keys[rows]), sorter=by_id)]
        hits = lists.squares[rows] <= self.truth.squares[which, -1:] * (1 + 1e-5)
        return self._layout.comm.allreduce(int(hits.sum())) / self.truth.keys.size
