"""The directions of largest variance, from the smaller of the covariance and the Gram matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg as la

from hpcspec.linalg.largest import basis_size, largest_pairs
from hpcspec.linalg.operators import IteratedPairs, column_products
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.ties import with_copies
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.simd import LANES
from hpcspec.reduce.coordinates import FORMED_ORDER, gram_rows, narrowed
from hpcspec.reduce.forms import FLOAT32_SQUARES, scatter_rows
from hpcspec.reduce.kernel_columns import KernelColumns
from hpcspec.reduce.space import FeatureSpace, require_variance

# A sparse product is so cheap that forming a matrix pays only below this order.
_FORMED_SPARSE_ORDER = 500
_LAPACK_ORDER = 160
_CACHED_ORDER = 1200
_FIRST_COUNT = 32
# Variances below these shares of the largest are rounding, and unsafe from float32 products.
_NO_VARIANCE = 1e-14
_CLEAR_IN_FLOAT32 = 1e-4


@dataclass(frozen=True)
class Axes:
    variances: np.ndarray
    """Descending, and exactly 0 where the rows do not vary."""
    directions: np.ndarray
    """Orthonormal columns over the space's features, whole on every rank."""
    total: float
    """The variance in all directions."""


class _Covariance:
    """X'X / n, or XX' / n for wide rows, over its trace. Collective."""

    def __init__(self, space: FeatureSpace, count: int, dtype: Any) -> None:
        self.space, self.comm, self.n = space, space.comm, space.layout.n
        self.coordinates = narrowed(space.features, space.layout)
        rows = self.rows = self.coordinates.rows
        self.is_kernel = isinstance(space.kernel, KernelColumns)
        self.is_wide, self.order = self.is_kernel or rows.width > self.n, min(rows.width, self.n)
        self.layout = space.layout if self.is_wide else RowLayout.even(self.comm, self.order)
        self.matrix: np.ndarray | None = None
        self.is_rounded = False
        limit = FORMED_ORDER // 2 if count <= LANES else FORMED_ORDER
        limit = _FORMED_SPARSE_ORDER if rows.is_sparse else limit
        with np.errstate(over="ignore", invalid="ignore"):
            if self.order <= limit or self.is_kernel or not self.suits_lanczos(count):
                self._form(dtype)
            else:
                self.trace = self.comm.allreduce(rows.squares().sum()) / self.n
        require_variance(self.trace)
        space.report.facts["pencil"] = {
            "name": "pca",
            "order": self.order,
            "coordinates": "span" if self.is_wide else "features",
            "formed": self.matrix is not None,
        }
        if self.matrix is not None:
            self.matrix /= self.n * self.trace

    def suits_lanczos(self, count: int) -> bool:
        return self.order > max(_LAPACK_ORDER, 12 * count + basis_size(0, 8))

    def _form(self, dtype: Any) -> None:
        rows, layout = self.rows, self.layout
        work = f"the {self.order:,} x {self.order:,} covariance"
        needed = 16 * self.order * self.layout.n_local
        require_memory(self.comm, needed, work, "lower n_components")
        if self.is_kernel:
            self.matrix = rows.columns(slice(None))
        else:
            self.is_rounded = dtype == np.float32
            scatter = gram_rows if self.is_wide else scatter_rows
            self.matrix = scatter(rows, layout, dtype)
        self.trace = self.comm.allreduce(float(self.matrix.trace(layout.start))) / self.n
        if self.is_rounded and not FLOAT32_SQUARES[0] < self.trace < FLOAT32_SQUARES[1]:
            self._form(np.float64)

    def times(self, V: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix @ all_rows(self.comm, V)
        rows, factor = self.rows, 1 / (self.n * self.trace)
        if self.is_wide:
            return rows.times(reduced(self.comm, rows.transposed_times(V * factor)))
        return self.layout.summed(rows.scatter_times(all_rows(self.comm, V))) * factor

    def _block(self, count: int) -> int:
        """A pass over a large array costs about the same for any narrow block."""
        if self.matrix is None and not self.rows.is_sparse:
            return min(LANES, self.order // 24)
        if self.matrix is None or self.order > _CACHED_ORDER:
            return 8
        return min(2 + count // 16, 8)

    def largest(self, count: int) -> IteratedPairs:
        solver = "lanczos" if self.suits_lanczos(count) else "dense"
        if solver == "dense":
            pairs = self._by_lapack(count)
        else:
            block = self._block(count)
            needed = 16 * basis_size(count, block) * self.layout.n_local
            require_memory(self.comm, needed, f"finding {count:,} components", "ask for fewer")
            seed = substream(self.space.seed, "start")
            pairs = largest_pairs(self.layout, self.times, count, block, seed)
        probes = uniform(substream(self.space.seed, "probes"), self.layout.indices(), count) - 0.5
        pairs = pairs.settled(self.comm, probes)
        self.space.report.facts["eigensolver"] = pairs.facts(solver)
        return pairs

    def _by_lapack(self, count: int) -> IteratedPairs:
        comm, order = self.comm, self.order
        work = f"a dense solve of order {order:,}"
        require_memory(comm, 4 * 8 * order**2, work, "lower n_components")
        first_only = RowLayout.first_only(comm, order)
        whole = self.layout.move(self.matrix, first_only)
        values, vectors = np.empty(0), np.empty((0, 0))
        if comm.rank == 0:
            values, vectors = (a[..., ::-1] for a in la.eigh(whole.T, driver="evd"))
            count = with_copies(values, count)
            values, vectors = values[:count], vectors[:, :count]
        values = comm.bcast(values)
        vectors = first_only.move(vectors.reshape(len(vectors), len(values)), self.layout)
        R = (self.times(vectors) - vectors * values) / values[0]
        return IteratedPairs(values, vectors, np.sqrt(column_products(comm, R, R)), 0)

    def axes(self, pairs: IteratedPairs, count: int) -> Axes:
        values, V = pairs.values[:count], pairs.vectors[:, :count]
        values = np.where(values > _NO_VARIANCE * values[0], values, 0)
        if self.is_kernel:
            lengths = np.sqrt(np.where(values > 0, values * self.trace * self.n, np.inf))
            return Axes(values * self.trace, all_rows(self.comm, V) / lengths, self.trace)
        if self.is_wide:
            V = reduced(self.comm, self.rows.transposed_times(V))
        else:
            V = all_rows(self.comm, V)
        V = self.coordinates.to_features(V)
        if self.is_wide or len(values) < count:
            V = on_first_rank(self.comm, _completed, V[:, values > 0], count, self.space.seed)
        return Axes(np.pad(values, (0, count - len(values))) * self.trace, V, self.trace)


def _completed(V: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Nearly orthogonal columns made orthonormal, and any further ones up to `count`."""
    V = V / np.abs(V).max(axis=0)
    # The axes of tiny variances come out of a Gram matrix slightly askew.
    V = V @ np.linalg.inv(la.cholesky(V.T @ V))
    if V.shape[1] == count:
        return V
    others = uniform(substream(seed, "null"), np.arange(len(V)), count - V.shape[1]) - 0.5
    for _ in range(2):
        others = la.qr(others - V @ (V.T @ others), mode="economic")[0]
    return np.hstack([V, others])


def _axes(space: FeatureSpace, wanted: int | float, dtype: Any) -> tuple[Axes, bool]:
    count = wanted if isinstance(wanted, int) else _FIRST_COUNT
    covariance = None
    while True:
        if covariance is None or (
            covariance.matrix is None and not covariance.suits_lanczos(count)
        ):
            with space.report.stage("pencil"):
                covariance = _Covariance(space, count, dtype)
        if not isinstance(wanted, int) and not covariance.suits_lanczos(count):
            count = covariance.order
        with space.report.stage("eigensolve"):
            pairs = covariance.largest(min(count, covariance.order))
            if isinstance(wanted, int):
                return covariance.axes(pairs, count), covariance.is_rounded
            shares = np.cumsum(pairs.values)
            if shares[-1] > wanted or count == covariance.order:
                count = min(int(np.searchsorted(shares, wanted, side="right")) + 1, count)
                return covariance.axes(pairs, count), covariance.is_rounded
        # No later variance exceeds the last, which bounds the count from below.
        missing = (wanted - shares[-1]) / max(pairs.values[-1], _NO_VARIANCE)
        count = min(int(2 * (count + missing)), covariance.order)


def principal_axes(space: FeatureSpace, wanted: int | float) -> Axes:
    """A count of axes, or the fewest that hold more than a share of the variance. Collective."""
    axes, is_rounded = _axes(space, wanted, space.product_type)
    if is_rounded and axes.variances[-1] < _CLEAR_IN_FLOAT32 * axes.variances[0]:
        return _axes(space, wanted, np.float64)[0]
    return axes
