"""The first centres: k-means on the views that each sample has, in a sample's principal axes."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import scipy.linalg as la
from mpi4py import MPI

from hpcspec.linalg.kmeans import best_start
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.online.centres import move_centres, nearest, totals
from hpcspec.multiview.online.chunks import Chunk
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.rows import Matrix, RowLayout, dense
from hpcspec.parallel.threads import one_thread

_ROUNDS = 15
_FILLS = 10
_AXES_PER_CLUSTER, _SPARE_AXES, _POWER_STEPS = 2, 20, 6
_ROUNDING = 1e-12
_STARTS = 10
_FEW_TIES = 0.2


def column_slices(widths: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(offsets_of(widths).tolist())]


def _row_basis(rows: Matrix, size: int, seed: int) -> np.ndarray:
    """Orthonormal columns near the leading right singular vectors, by subspace iteration."""
    block = np.random.RandomState(seed % 2**32).normal(size=(rows.shape[0], size))
    block = block.astype(np.result_type(rows.dtype, np.float32))
    for factor in (rows.T, rows) * _POWER_STEPS:
        block = la.lu(factor @ block, permute_l=True, check_finite=False)[0]
    return la.qr(rows.T @ block, mode="economic", check_finite=False)[0]


def _leading(X: Matrix, present: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The present rows' leading principal components, which hold little of a text's noise."""
    rows, count = X[np.flatnonzero(present)], _AXES_PER_CLUSTER * k
    if rows.shape[0] < 2:
        return np.zeros((len(present), 0))
    if min(rows.shape) > 2 * count + _SPARE_AXES:  # A basis that holds them and the mean.
        rows = rows @ _row_basis(rows, 2 * count + _SPARE_AXES, seed)
    rows = dense(rows)
    left, values, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    values = values[values > _ROUNDING * np.linalg.norm(rows)][:count]
    Z = np.zeros((len(present), len(values)))
    Z[present] = left[:, : len(values)] * (values / np.linalg.norm(values) * len(rows) ** 0.5)
    return Z if isinstance(X, np.ndarray) else unit_rows(Z)


def _completed(Z: np.ndarray, known: np.ndarray, rank: int) -> np.ndarray:
    """Z, with the other entries than the `known` from its best fit of that rank."""
    for _ in range(0 if known.all() else _FILLS):
        axes = np.linalg.eigh(Z.T @ Z)[1][:, -rank:]
        Z = np.where(known, Z, Z @ axes @ axes.T)
    return Z


def _clusters(comm: MPI.Intracomm, sample: Chunk, k: int, seed: int) -> np.ndarray:
    """The ranks share out the starts of k-means. Collective."""
    present, n = sample.present, len(sample.present)
    pairs = zip(sample.views, present.T, strict=True)
    parts = on_first_rank(
        comm, lambda: [_leading(X, has, k, seed).astype(np.float32) for X, has in pairs]
    )
    widths = [Z.shape[1] for Z in parts]
    if not sum(widths):
        return np.zeros(n, int)
    columns, known = column_slices(widths), np.repeat(present, widths, axis=1)
    joined, reduced = np.hstack(parts), Chunk(list(parts), present)
    squares = np.square(joined).sum(dtype=np.float64)

    def settled(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nearest(reduced, [centres[:, part] for part in columns])

    def judge(_rows: np.ndarray, centres: np.ndarray) -> tuple[float, np.ndarray]:
        centres, (labels, closeness) = centres.copy(), settled(centres)
        for _ in range(_ROUNDS):
            move_centres(centres, columns, totals(reduced, labels, k))
            earlier, (labels, closeness) = labels, settled(centres)
            if np.array_equal(labels, earlier):
                break
        return float(squares - 2 * closeness.max(axis=0).sum(dtype=np.float64)), centres

    def best_of(ids: np.ndarray) -> np.ndarray:
        rows = on_first_rank(comm, _completed, joined[ids], known[ids], k)
        layout = RowLayout.even(comm, len(ids))
        rows, ids = rows[layout.start : layout.stop], ids[layout.start : layout.stop]
        return best_start(comm, rows, ids, np.ones(len(ids)), k, seed, _STARTS, judge)

    best, tying = best_of(np.arange(n)), np.flatnonzero(present.sum(axis=1) > 1)
    if k <= len(tying) < _FEW_TIES * n:  # The others would settle each view's clusters apart.
        best = min(best, best_of(tying), key=lambda centres: judge(joined, centres)[0])
    return settled(best)[0]


def first_centres(
    comm: MPI.Intracomm, sample: Chunk, k: int, seed: int, is_random: bool
) -> np.ndarray:
    """A row for each cluster of the scaled sample, with the views side by side. Collective."""
    seed, n = substream(seed, "start"), len(sample.present)
    with one_thread():
        if is_random:
            labels = (k * uniform(seed, np.arange(n), 1)[:, 0]).astype(int)
        else:
            labels = _clusters(comm, sample, k, seed)
        sums, columns = totals(sample, labels, k), column_slices([X.shape[1] for X in sample.views])
    centres = np.zeros((k, columns[-1].stop))
    # A cluster with no sample in a view keeps that view's mean.
    move_centres(centres, columns, np.tile(sums.sum(axis=0), (k, 1)))
    move_centres(centres, columns, sums)
    return comm.bcast(centres)
