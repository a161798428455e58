"""Pairs of quadratic forms in centred rows, A1 = X'M1X and A2 = X'M2X.

A method says how M1 and M2 weigh a block of samples. From that alone follow both the products
with A1 and A2, and the matrices themselves, by rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.laplacian import Laplacian, column_panels
from hpcspec.parallel.exchange import Route, reduced
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import LANES
from hpcspec.reduce.features import CentredRows, column_means, summed_offsets

WIDEST_PANEL = 1024
FLOAT32_SQUARES = (1e-18, 1e18)
"""Squared lengths of rows for which sums of products neither vanish nor overflow in float32."""
# Panels that pass through the samples are within these widths, and hold about so many entries.
_SAMPLE_PANELS = (32, 256)
_SAMPLE_ENTRIES = 1 << 22
_WIDEST_MOVED = 128

Pair = tuple[np.ndarray, np.ndarray]


def assembled(
    layout: RowLayout, panel: Callable[[slice], list[np.ndarray]], width: int
) -> list[np.ndarray]:
    """This rank's rows of symmetric matrices that are sums over the ranks. Collective.

    `panel(columns)` gives this rank's terms of those columns, on and below the diagonal. Only
    one panel at a time is summed, and each rank keeps the part that falls in its rows.
    """
    own: list[np.ndarray] = []
    for first in range(0, layout.n, width):
        last = min(first + width, layout.n)
        terms = panel(slice(first, last))
        own = own or [np.empty((layout.n_local, layout.n)) for _ in terms]
        below, across = slice(max(layout.start, first), layout.stop), slice(first, last)
        for rows, term in zip(own, terms, strict=True):
            total = reduced(layout.comm, term)
            square = total[: last - first]
            np.copyto(square, square.T, where=~np.tri(last - first, dtype=bool))
            if below.start < below.stop:
                mine = total[below.start - first : below.stop - first]
                rows[below.start - layout.start :, across] = mine
            top, bottom = below.start, min(layout.stop, last)
            if top < bottom:
                mirrored = total[last - first :, top - first : bottom - first].T
                rows[top - layout.start : bottom - layout.start, last:] = mirrored
    return own


def scatter_rows(rows: CentredRows, layout: RowLayout, dtype: Any) -> np.ndarray:
    """The rows in `layout` of X'X, with products in `dtype`. Collective."""
    width = layout.n if layout.n <= WIDEST_PANEL else WIDEST_PANEL // 2
    return assembled(layout, lambda columns: [rows.scatter(columns, dtype)], width)[0]


def covariance_rows(
    rows: CentredRows, n: int, layout: RowLayout, dtype: Any = np.float64
) -> np.ndarray:
    """`scatter_rows` over n, taken again in float64 if float32 lacked the range. Collective."""
    total = scatter_rows(rows, layout, dtype)
    total /= n
    if dtype == np.float32:
        lowest, highest = FLOAT32_SQUARES
        if not lowest < layout.comm.allreduce(float(total.trace(layout.start))) < highest:
            return covariance_rows(rows, n, layout)
    return total


class Forms(ABC):
    """Over `rows`, which are `n` on all ranks together. All methods are collective."""

    def __init__(self, comm: MPI.Intracomm, rows: CentredRows) -> None:
        self.comm, self.rows, self.n = comm, rows, comm.allreduce(rows.n_local)

    @abstractmethod
    def weigh(self, Y: np.ndarray) -> Pair:
        """M1 Y and M2 Y, for a block with a row for each sample."""

    def trace(self) -> float:
        """The trace of A2, without forming it."""
        return self.comm.allreduce(self.rows.squares().sum()) / self.n

    def products(self, V: np.ndarray, sides: slice) -> np.ndarray:
        """This rank's term of [A1 V, A2 V][sides], side by side, for a whole block V."""
        weighed = list(self.weigh(self.rows.times(V)))
        return self.rows.transposed_times(np.hstack(weighed[sides]))

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        """The rows in `layout` of A1 and A2."""

        def panel(columns: slice) -> list[np.ndarray]:
            weighed = np.hstack(self.weigh(self.rows.columns(columns)))
            return np.hsplit(self.rows.transposed_times(weighed, columns.start), 2)

        width = np.clip(_SAMPLE_ENTRIES * self.comm.size // self.n, *_SAMPLE_PANELS)
        return assembled(layout, panel, int(width))


class TotalForms(Forms):
    """0 and the covariance."""

    def __init__(self, comm: MPI.Intracomm, rows: CentredRows, dtype: Any) -> None:
        super().__init__(comm, rows)
        self._dtype = dtype

    def weigh(self, Y: np.ndarray) -> Pair:
        return np.zeros(Y.shape), Y / self.n

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        total = covariance_rows(self.rows, self.n, layout, self._dtype)
        return [np.zeros(total.shape), total]


class GraphForms(Forms):
    """X'LX / vol and X'DX / vol (He and Niyogi, 2003), for rows in `layout`.

    Blocks travel to the graph's own order, in which neighbours are close, and back.
    """

    def __init__(self, rows: CentredRows, graph: Adjacency, layout: RowLayout) -> None:
        super().__init__(layout.comm, rows)
        volume = self.comm.allreduce(graph.degrees.sum())
        self._laplacian = Laplacian(graph, np.full(len(graph.ids), volume))
        self._route = Route(self.comm, layout.owners(graph.ids))
        self._asked = self._route.send(graph.ids) - layout.start
        self._shares, self._degrees = graph.degrees / volume, np.empty(layout.n_local)
        self._degrees[self._asked] = self._route.send(self._shares)

    def _pulled(self, Y: np.ndarray) -> np.ndarray:
        """LY / vol, for a panel in the graph's order."""
        laplacian, used = self._laplacian, (self._laplacian.own, slice(Y.shape[1]))
        x, y = (laplacian.panel(number, np.float64) for number in range(2))
        x[used] = Y
        laplacian.step(x, y)
        return y[used]

    def weigh(self, Y: np.ndarray) -> Pair:
        pulled, route = np.empty(Y.shape), self._route
        for columns in column_panels(Y.shape[1]):
            there = self._pulled(route.reply(Y[:, columns], self._asked))
            pulled[self._asked, columns] = route.send(there)
        return pulled, self._degrees[:, None] * Y

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        """Narrow rows make the trip themselves, and only one way."""
        if self.rows.is_sparse or layout.n > _WIDEST_MOVED:
            return super().matrices(layout)
        rows = CentredRows(self._route.reply(self.rows.X, self._asked), self.rows.mean)

        def panel(columns: slice) -> list[np.ndarray]:
            Y = rows.columns(columns)
            blocks = self._pulled(Y), np.multiply(Y, self._shares[:, None], out=Y)
            return [rows.transposed_times(block)[columns.start :] for block in blocks]

        return assembled(layout, panel, LANES)

    def trace(self) -> float:
        return self.comm.allreduce(self.rows.squares(self._degrees).sum())


class ClassForms(Forms):
    """Forms over labelled rows, centred on their own mean. Every class must have a row."""

    def __init__(
        self, comm: MPI.Intracomm, rows: CentredRows, codes: np.ndarray, n_classes: int
    ) -> None:
        super().__init__(comm, rows)
        self.codes, self.sizes = codes, reduced(comm, np.bincount(codes, minlength=n_classes))
        ones, places = np.ones(len(codes)), np.arange(len(codes) + 1)
        self._members = sp.csc_array((ones, codes, places), (n_classes, len(codes)))

    def class_means(self, Y: np.ndarray) -> np.ndarray:
        """For each row of Y, the mean of its class."""
        return (reduced(self.comm, self._members @ Y) / self.sizes[:, None])[self.codes]

    @cached_property
    def offsets(self) -> np.ndarray:
        """From the mean to each class's mean."""
        sums = summed_offsets(self.rows.X, self.rows.mean, self.codes, len(self.sizes))
        return reduced(self.comm, sums) / self.sizes[:, None]

    @property
    def spread(self) -> np.ndarray:
        """A row for each class, whose Gram matrix is the covariance of the class means."""
        return self.offsets * np.sqrt(self.sizes / self.n)[:, None]

    def between(self, layout: RowLayout) -> np.ndarray:
        """The rows in `layout` of the covariance of the class means."""
        return self.spread[:, layout.start : layout.stop].T @ self.spread


class FisherForms(ClassForms):
    """The covariance within the classes, and the whole covariance (Fisher, 1936)."""

    def __init__(
        self, comm: MPI.Intracomm, rows: CentredRows, codes: np.ndarray, n_classes: int, dtype: Any
    ) -> None:
        super().__init__(comm, rows, codes, n_classes)
        self._dtype = dtype

    def weigh(self, Y: np.ndarray) -> Pair:
        return (Y - self.class_means(Y)) / self.n, Y / self.n

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        total = covariance_rows(self.rows, self.n, layout, self._dtype)
        return [total - self.between(layout), total]


class Blend:
    """A weighted sum of forms."""

    def __init__(self, *parts: tuple[float, Forms]) -> None:
        self._parts = parts

    def trace(self) -> float:
        return sum(weight * forms.trace() for weight, forms in self._parts)

    def products(self, V: np.ndarray, sides: slice) -> np.ndarray:
        return np.sum([weight * forms.products(V, sides) for weight, forms in self._parts], axis=0)

    def matrices(self, layout: RowLayout) -> list[np.ndarray]:
        totals = [np.zeros((layout.n_local, layout.n)) for _ in range(2)]
        for weight, forms in self._parts:
            for total, term in zip(totals, forms.matrices(layout), strict=True):
                term *= weight
                total += term
        return totals


def labelled_rows(comm: MPI.Intracomm, rows: CentredRows, codes: np.ndarray) -> CentredRows:
    """The rows whose code is not negative, centred on their own mean. Collective."""
    if not comm.allreduce(int((codes < 0).sum())):
        return rows
    X = rows.X[np.flatnonzero(codes >= 0)]
    return CentredRows(X, column_means(X, RowLayout.of(comm, X.shape[0])))
