"""Distributed k-means: starts compete on a weighted sample, and the best runs on all rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.threads import one_thread

_SAMPLE_PASSES = 30
_FULL_PASSES = 20
_SETTLED_SHARE = 2e-4
_INERTIA_TIE = 1e-5
_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER, _SEEDING_PER_CLUSTER = 4000, 100, 25
_ROWS_WITHOUT_KERNEL = 1000  # So few do not repay its loading.

Judge = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]
"""From the sample and one start's centres to that start's cost and the centres to go on from."""


@kernel
def _pick_closest(products: np.ndarray, halves: np.ndarray, labels: np.ndarray) -> None:
    """`products` has a column for each row, so that many rows are judged side by side."""
    best = products[0] - halves[0]
    labels[:] = 0
    for centre in range(1, len(halves)):
        for i in range(len(labels)):
            closeness = products[centre, i] - halves[centre]
            labels[i] = centre if closeness > best[i] else labels[i]
            best[i] = max(closeness, best[i])


def nearest_centres(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The index of each row's nearest centre, computed in the centres' precision."""
    labels = np.empty(len(rows), np.intp)
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    if len(rows) <= _ROWS_WITHOUT_KERNEL:
        return (rows @ centres.T - halves).argmax(axis=1)
    for chunk in row_chunks(len(rows), len(centres)):
        _pick_closest(centres @ rows[chunk].T, halves, labels[chunk])
    return labels


def cluster_totals(rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's weighted sum of rows, with its total weight as a last column."""
    totals = np.zeros((k, rows.shape[1] + 1))
    for chunk in row_chunks(len(rows), rows.shape[1], 1 << 18):
        starts = np.arange(chunk.stop - chunk.start + 1)
        members = sp.csc_array((weights[chunk], labels[chunk], starts), (k, len(starts) - 1))
        totals[:, :-1] += members @ rows[chunk]
    totals[:, -1] = np.bincount(labels, weights, k)
    return totals


def lloyd(
    comm: MPI.Comm, rows: np.ndarray, weights: np.ndarray, centres: np.ndarray, passes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's iteration until next to no label changes; returns labels and centres. Collective."""
    k, n = len(centres), comm.allreduce(len(rows))
    centres = centres.copy()
    labels = nearest_centres(rows, centres)
    totals = reduced(comm, cluster_totals(rows, weights, labels, k))
    for _ in range(passes):
        filled = totals[:, -1] > 1e-6
        centres[filled] = totals[filled, :-1] / totals[filled, -1:]
        earlier, labels = labels, nearest_centres(rows, centres)
        moved = np.flatnonzero(labels != earlier)
        if comm.allreduce(len(moved)) <= _SETTLED_SHARE * n:
            break
        both = np.concatenate([moved, moved])
        signed = np.concatenate([weights[moved], -weights[moved]])
        ends = np.concatenate([labels[moved], earlier[moved]])
        totals += reduced(comm, cluster_totals(rows[both], signed, ends, k))
    return labels, centres


def _pivoted_start(rows: np.ndarray, emphasis: np.ndarray, k: int) -> np.ndarray:
    """The k most independent rows (Damle, Minden and Ying 2019)."""
    scaled = (rows * emphasis[:, None]).T
    return rows[scipy.linalg.qr(scaled, mode="r", pivoting=True, check_finite=False)[1][:k]]


def _greedy_start(
    rows: np.ndarray, weights: np.ndarray, ids: np.ndarray, k: int, seed: int
) -> np.ndarray:
    """Greedy k-means++. Draws are races of hashed clocks, which rounding hardly ever upsets."""
    trials = 2 + int(np.log(k))
    # Each draw reads the clocks from another offset, so one row of them serves all draws.
    speeds = np.tile(-1 / np.log(uniform(seed, ids, 1)[:, 0]), 2).astype(rows.dtype)
    offsets = (uniform(substream(seed, "offsets"), np.arange(k), trials) * len(rows)).astype(int)
    clocks = np.lib.stride_tricks.sliding_window_view(speeds, len(rows))
    halves = np.einsum("ij,ij->i", rows, rows) / 2
    columns = np.ascontiguousarray(rows.T)
    costs = np.full(len(rows), 4 * halves.max())
    chosen = []
    for step in range(k):
        candidates = (clocks[offsets[step, : trials if step else 1]] * (costs * weights)).argmax(1)
        offers = halves - rows[candidates] @ columns
        offers += halves[candidates, None]
        np.clip(offers, 0, costs, out=offers)
        totals = offers @ weights
        best = int(np.argmax(totals <= totals.min() * (1 + _INERTIA_TIE)))
        chosen.append(candidates[best])
        costs = offers[best]
    return rows[chosen]


def best_start(
    comm: MPI.Comm, rows: np.ndarray, ids: np.ndarray, leverage: np.ndarray, k: int, seed: int,
    n_starts: int | None = None, judge: Judge | None = None,
) -> np.ndarray:  # fmt: skip
    """The centres of the start that does best on a sample, by inertia or `judge`. Collective.

    The ranks share the starts out, so `judge` must not communicate.
    """
    # Half of the sample goes by leverage, of which every cluster has the same however small it is.
    n, draws = comm.allreduce(len(rows)), uniform(substream(seed, "sample"), ids, 1)[:, 0]
    shares = (1 / n + leverage / comm.allreduce(float(leverage.sum(dtype=np.float64)))) / 2

    def drawn(per_cluster: int) -> list[np.ndarray]:
        size = max(per_cluster * k, _LEAST_SAMPLE)
        chance = np.minimum(size * shares, 1) if n > size else np.ones(len(rows))
        taken = np.flatnonzero(draws < chance)
        order = np.argsort(all_rows(comm, ids[taken]))
        parts = (rows[taken], (1 / chance[taken]).astype(rows.dtype), ids[taken], leverage[taken])
        return [all_rows(comm, part)[order] for part in parts]

    sample, weights, *_ = everything = drawn(_SAMPLE_PER_CLUSTER)
    # A start passes over its rows once for each cluster, so with many clusters it gets fewer.
    has_many = _SAMPLE_PER_CLUSTER * k > 2 * _LEAST_SAMPLE
    few, few_weights, few_ids, leverage = drawn(_SEEDING_PER_CLUSTER) if has_many else everything

    n_starts = n_starts or int(np.clip(120 // k, 4, 12))
    inertias, found = np.zeros(n_starts), np.zeros((n_starts, k, rows.shape[1]), rows.dtype)
    with one_thread():
        for start in range(comm.rank, n_starts, comm.size):
            start_seed = substream(seed, f"start {start}")
            if start == 0 and k <= min(few.shape):
                jitter = 1 + 1e-3 * uniform(start_seed, few_ids, 1)[:, 0]  # Breaks ties.
                emphasis = (np.sqrt(leverage) * jitter).astype(rows.dtype)
                centres = _pivoted_start(few, emphasis, k)
            else:
                centres = _greedy_start(few, few_weights, few_ids, k, start_seed)
            # Rows of a component with no centre are equally far from all; break that tie.
            centres = centres * np.linspace(0.98, 1, k, dtype=rows.dtype)[:, None]
            labels, found[start] = lloyd(MPI.COMM_SELF, sample, weights, centres, _SAMPLE_PASSES)
            if judge is not None:
                inertias[start], found[start] = judge(sample, found[start])
                continue
            errors = sample - found[start][labels]
            inertias[start] = np.einsum("ij,ij->i", errors, errors) @ weights.astype(np.float64)
    inertias = reduced(comm, inertias)
    best = np.argmax(inertias <= inertias.min() * (1 + _INERTIA_TIE) + 1e-12 * n)
    return reduced(comm, found[best])


def labels_and_centres(
    comm: MPI.Comm, rows: np.ndarray, ids: np.ndarray, leverage: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`kmeans`, and the centres for which `nearest_centres` gives those labels. Collective."""
    centres = best_start(comm, rows, ids, leverage, k, substream(seed, "k-means"))
    return lloyd(comm, rows, np.ones(len(rows), rows.dtype), centres, _FULL_PASSES)


def kmeans(
    comm: MPI.Comm, rows: np.ndarray, ids: np.ndarray, leverage: np.ndarray, k: int, seed: int
) -> np.ndarray:
    """Labels below k for this rank's rows, whose global numbers are `ids`. Collective.

    `leverage` is each row's share of the embedding before it was normalised.
    """
    return labels_and_centres(comm, rows, ids, leverage, k, seed)[0]


def names_by_first_row(comm: MPI.Comm, labels: np.ndarray, start: int, k: int) -> np.ndarray:
    """Each cluster's place in the order of first occurrence; empty ones come last. Collective."""
    first = np.full(k, np.iinfo(np.int64).max)
    np.minimum.at(first, labels, np.arange(start, start + len(labels)))
    return np.argsort(np.argsort(reduced(comm, first, MPI.MIN), kind="stable"))
