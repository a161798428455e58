"""The forms of LFDA and LADA, which weigh the pairs within a class.

With W the weights within a group of rows, Lap(W) = diag(W 1) - W, S_k the scatter of class k and
s_k a share:

    A1 = 1/n sum_groups X' Lap(W) X
    A2 = 1/n sum_k (s_k sum_(groups of k) X' Lap(W) X + (1 - s_k) S_k) + the between-class part

LFDA (Sugiyama, 2007) has s_k = n_k / n. LADA has s_k = 0, so that A2 is the covariance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.class_groups import ClassGroups
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.forms import WIDEST_PANEL, ClassForms, Pair, assembled
from hpcspec.reduce.pair_weights import WIDEST_SPARSE_BLOCK, to_laplacian

_BATCH_ROWS = 256
_STRIP = 128

# From the numbers of a group's rows to the symmetric weights of its pairs.
Weights = Callable[[np.ndarray], np.ndarray]
# Row numbers, those rows centred in their classes from a panel's first column on, and the
# Laplacians times the panel's own columns.
_Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


def _as_laplacian(W: np.ndarray) -> np.ndarray:
    to_laplacian(W)
    return W


def _add_lower_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add left' right on and below the diagonal, which is half the work."""
    for first in range(0, total.shape[1], _STRIP):
        strip = slice(first, first + _STRIP)
        total[first:, strip] += left[:, first:].T @ right[:, strip]


class LocalForms(ClassForms):
    """Over `rows` as `groups` has moved them. `is_local` chooses LFDA's A2 over LADA's."""

    def __init__(
        self, comm: MPI.Intracomm, rows: CentredRows, groups: ClassGroups, weights: Weights,
        is_local: bool,
    ) -> None:  # fmt: skip
        super().__init__(comm, rows, groups.codes, len(groups.is_cut))
        self._groups, self._weights = groups, weights
        self._shares = (is_local * self.sizes / self.n)[self.codes, None]

    def _laplacian(self, members: np.ndarray) -> np.ndarray:
        return np.zeros((1, 1)) if len(members) == 1 else _as_laplacian(self._weights(members))

    @cached_property
    def _laplacians(self) -> list[np.ndarray]:
        """Kept only where they are needed again and again."""
        require_memory(
            self.comm,
            8 * sum(len(members) ** 2 for members in self._groups.members),
            "weighing the pairs within the classes",
            "lower group_size, or use more hosts",
        )
        laplacians = map(self._laplacian, self._groups.members)
        return [L if L.dtype == np.float64 else _as_laplacian(-L.astype(float)) for L in laplacians]

    def weigh(self, Y: np.ndarray) -> Pair:
        laplacians, within = self._laplacians, Y - self.class_means(Y)
        pulled = np.empty(Y.shape)
        for members, laplacian in zip(self._groups.members, laplacians, strict=True):
            pulled[members] = laplacian @ within[members]
        return pulled / self.n, (Y + self._shares * (pulled - within)) / self.n

    def trace(self) -> float:
        """A2 is the covariance less s_k X'(C - Lap(W))X / n, where C centres the class."""
        laplacians, rows, removed = self._laplacians, self.rows, 0.0
        for members, laplacian in zip(self._groups.members, laplacians, strict=True):
            X = rows.X[members] if rows.is_sparse else rows.block(members)
            removed -= self._shares[members[0], 0] * ((X @ X.T) * laplacian).sum()
        removed += rows.squares(self._shares[:, 0]).sum()
        counted = np.bincount(self.codes, self._shares[:, 0], len(self.sizes))
        removed -= counted @ np.einsum("ij,ij->i", self.offsets, self.offsets)
        return super().trace() - self.comm.allreduce(removed) / self.n

    def _weighed_batches(self, columns: slice) -> Iterator[_Batch]:
        waiting: list[_Batch] = []
        n_waiting, offsets = 0, self.offsets
        for members in self._groups.members:
            laplacian = self._laplacian(members)
            in_class = CentredRows(self.rows.X, self.rows.mean + offsets[self.codes[members[0]]])
            X = in_class.block(members, slice(columns.start, None), laplacian.dtype)
            batch = members, X, laplacian @ X[:, : columns.stop - columns.start]
            # Products in float32 are never pooled, so their rounding ignores the rank count.
            if len(members) >= _BATCH_ROWS or X.dtype == np.float32:
                yield batch
                continue
            waiting.append(batch)
            if (n_waiting := n_waiting + len(members)) >= _BATCH_ROWS:
                yield _joined(waiting)
                waiting, n_waiting = [], 0
        if waiting:
            yield _joined(waiting)

    def _panel(self, columns: slice) -> list[np.ndarray]:
        """Without the between-class part. The weights are cheap enough to make for each panel."""
        width = columns.stop - columns.start
        terms = [np.zeros((self.rows.width - columns.start, width)) for _ in range(2)]
        for members, X, pulled in self._weighed_batches(columns):
            _add_lower_product(terms[0], X, pulled)
            pulled -= X[:, :width]
            pulled *= self._shares[members].astype(X.dtype)
            pulled += X[:, :width]
            _add_lower_product(terms[1], X, pulled)
        return terms

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        if self.rows.is_sparse and layout.n > WIDEST_SPARSE_BLOCK:
            return super().matrices(layout)
        A1, A2 = assembled(layout, self._panel, WIDEST_PANEL)
        A1 /= self.n
        A2 /= self.n
        A2 += self.between(layout)
        return [A1, A2]


def _joined(parts: list[_Batch]) -> _Batch:
    members, X, pulled = map(np.concatenate, zip(*parts, strict=True))
    return members, X, pulled
