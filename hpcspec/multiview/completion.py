"""Coordinates for the views that a sample lacks, from its neighbours in those that it has.

The neighbours are sought among donors: a bounded sample that every rank holds. So a sample's result
depends on no other, and `Completion` does not communicate.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.graph.neighbors import NeighbourIndex, find_neighbours
from hpcspec.linalg.sparse_products import times
from hpcspec.linalg.tall import row_chunks, unit_rows
from hpcspec.multiview.joint_graph import broad_count, place_weights
from hpcspec.parallel.exchange import all_rows, csr_from_parts
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import RowLayout

Parts = list[np.ndarray]
"""Coordinates in each view, which are 0 where it is absent."""

_DONORS, _DONORS_PER_CLUSTER = 20_000, 100
_ROUNDS, _FEWEST_NEAR = 3, 5
# What a donor's own filled-in view counts beside a real one.
_SECOND_HAND = 0.2
_CHUNK_ENTRIES = 1 << 22
# A mean needs near rows and not the very nearest, and from here on those are found sooner.
_MANY_DONORS = 5000


def near_count(n: int, k: int) -> int:
    """Half a broad neighbourhood: a mean over more would be drawn toward other clusters."""
    return max(broad_count(n, k) // 2, _FEWEST_NEAR)


def nearest_among(
    comm: MPI.Intracomm, Z: np.ndarray, count: int, seed: int, search: str = "auto"
) -> tuple[np.ndarray, float]:
    """Up to `count` nearest others of the rows that all ranks hold, and the reach. Collective."""
    layout = RowLayout.even(comm, len(Z))
    found = find_neighbours(
        Z[layout.start : layout.stop], layout, min(count, len(Z) - 1), metric="euclidean",
        search=search, recall=None, seed=seed,
    )  # fmt: skip
    ids = all_rows(comm, found.ids)
    return ids[all_rows(comm, found.positions)][np.argsort(ids)], found.facts.get("reach", 1.0)


def donors_from(parts: Parts, present: np.ndarray, k: int, seed: int) -> dict[str, Any]:
    counts = [near_count(count, k) for count in present.sum(axis=0)]
    return {"parts": parts, "present": present, "neighbors": counts, "seed": seed}


def _neighbour_counts(donors: dict[str, Any]) -> list[int]:
    if "neighbors" in donors:
        return donors["neighbors"]
    # Earlier files hold the number of clusters, and their rows were filled from more neighbours.
    return [broad_count(count, donors["k"]) for count in donors["present"].sum(axis=0)]


def choose_donors(
    parts: Parts, present: np.ndarray, layout: RowLayout, k: int, seed: int
) -> dict[str, Any]:
    """As plain arrays, the same on all ranks. Collective."""
    count = max(_DONORS, _DONORS_PER_CLUSTER * k)
    gather = RowSample(layout.comm, substream(seed, "donors"), layout.indices(), count).gather
    return donors_from(list(map(gather, parts)), gather(present), k, seed)


def check_loaded_donors(donors: dict[str, Any], widths: list[int]) -> None:
    present, forms = donors["present"], [(Z.shape, Z.dtype) for Z in donors["parts"]]
    is_sound = forms == [((len(present), width), np.float32) for width in widths]
    if not is_sound or (present.shape[1:], present.dtype) != ((len(widths),), bool):
        raise ValueError("the donors do not fit the views")
    if [count in range(1, 100) for count in _neighbour_counts(donors)] != [True] * len(widths):
        raise ValueError("the donors' numbers of neighbours are out of range")
    if [0 <= reach < 2 for reach in donors.get("reaches", [1] * len(widths))] != [True] * len(
        widths
    ):
        raise ValueError("the donors' searches are out of range")


def _seen(Z: np.ndarray, are_counts: bool) -> np.ndarray:
    return unit_rows(Z) if are_counts else Z


def _edges(lists: np.ndarray, has: np.ndarray, weight: float, n_donors: int) -> sp.csr_array:
    """The rows that `has` marks share out `weight` among the donors that they list."""
    shares = place_weights(lists.shape[1])
    starts = np.r_[0, np.cumsum(has)] * len(shares)
    shares = np.tile(shares * (weight / shares.sum()), len(lists))
    return csr_from_parts(shares, lists.reshape(-1), starts, n_donors)


def _offers(Z: np.ndarray, has: np.ndarray) -> np.ndarray:
    """The donors' rows times what each counts, with that as a last column."""
    trust = np.where(has, 1, _SECOND_HAND)[:, None]
    return np.hstack([Z * trust, trust])


def _means(sums: np.ndarray) -> np.ndarray:
    """From weighted sums of `_offers`."""
    return sums[:, :-1] / np.where(sums[:, -1:] > 0, sums[:, -1:], 1)


def _searched_views(present: np.ndarray) -> list[int]:
    return np.flatnonzero(present.sum(axis=0) > 1).tolist()


def filled_donors(
    comm: MPI.Intracomm, donors: dict[str, Any], weights: list[float], are_counts: list[bool],
    is_stored: bool = True,
) -> dict[str, Any]:  # fmt: skip
    """With their own gaps filled, and with the "reaches" of their searches. Collective.

    Donors that were not stored so get exact means and the usual search, as their fit had.
    """
    present, counts = donors["present"], _neighbour_counts(donors)
    n, reaches = len(present), [1.0] * len(counts)
    edges, parts = sp.csr_array((n, n)), [Z.astype(np.float64) for Z in donors["parts"]]
    for v in _searched_views(present):
        has = present[:, v]
        search = "approximate" if is_stored and has.sum() > _MANY_DONORS else "auto"
        rows = _seen(donors["parts"][v][has], are_counts[v])
        lists, reaches[v] = nearest_among(comm, rows, counts[v], donors["seed"], search)
        edges += _edges(np.flatnonzero(has)[lists], has, weights[v], n)
    mirror = edges.T.tocsr()
    for Z, has in zip(parts, present.T, strict=True):
        forth, back = edges[~has], mirror[~has]
        for _ in range(_ROUNDS):
            offers = _offers(Z, has)
            Z[~has] = _means(times(forth, offers) + times(back, offers))
    parts = [Z.astype(np.float32) for Z in parts] if is_stored else parts
    return donors | {"parts": parts, "reaches": reaches}


class Completion:
    def __init__(
        self, donors: dict[str, Any], weights: list[float], are_counts: list[bool]
    ) -> None:
        if "reaches" not in donors:
            donors = filled_donors(MPI.COMM_SELF, donors, weights, are_counts, is_stored=False)
        parts, present, counts = donors["parts"], donors["present"], _neighbour_counts(donors)
        self._weights, self._are_counts, self._present = weights, are_counts, present
        self._offers, self._indexes = list(map(_offers, parts, present.T)), {}
        for v in _searched_views(present):
            rows = _seen(parts[v][present[:, v]].astype(np.float32), are_counts[v])
            layout = RowLayout.even(MPI.COMM_SELF, len(rows))
            facts = {"n_neighbors": min(counts[v], layout.n - 1), "reach": donors["reaches"][v]}
            self._indexes[v] = NeighbourIndex(rows, layout, "euclidean", donors["seed"], facts)

    def _to_donors(self, v: int, Z: np.ndarray, has: np.ndarray) -> sp.csr_array:
        """From each row to its nearest donors in a view; none from those that lack it."""
        lists = self._indexes[v].search(_seen(Z[has], self._are_counts[v]))[0]
        ids = np.flatnonzero(self._present[:, v])
        return _edges(ids[lists], has, self._weights[v], len(self._present))

    def fill(self, parts: Parts, present: np.ndarray) -> None:
        """In place."""
        lacking = np.flatnonzero(~present.all(axis=1))
        for chunk in row_chunks(len(lacking), 32, _CHUNK_ENTRIES):
            rows, has = lacking[chunk], present[lacking[chunk]].T
            found = {
                u: self._to_donors(u, parts[u][rows], has[u]) for u in self._indexes if has[u].any()
            }
            for v, (Z, offers) in enumerate(zip(parts, self._offers, strict=True)):
                gaps = np.flatnonzero(~has[v])
                if len(gaps) and (others := found.keys() - {v}):
                    sums: Any = sum(times(found[u][gaps], offers) for u in sorted(others))
                    Z[rows[gaps]] = _means(sums)
