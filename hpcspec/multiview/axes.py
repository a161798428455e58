"""A view's coordinates for the default: its leading principal components, evened out.

Distances need only the rough span of the components, so a few power steps on a sample find them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.linalg.blas import dger, dsyrk

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.sparse_products import times, transposed_times
from hpcspec.linalg.tall import fix_signs
from hpcspec.multiview.bases import factored
from hpcspec.multiview.scaled_chunks import scaled_chunks, width_of
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.random import signs, substream, uniform
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.threads import one_thread

_AXES, _SPARSE_AXES, _SPARE_AXES = 64, 100, 12
_POWER_STEPS = 4
_FEWEST_ROWS, _ROWS_PER_COLUMN, _ROWS_PER_CLUSTER = 4096, 3, 100
_FEW_ENTRIES = 1 << 19
_FORMED_WIDTH = 1200
_ROUNDING = 1e-12
_KNEE_OVER_KTH, _KNEE_OVER_MEDIAN = 3, 15
_NOISE_SHARE = 0.95
_NEGLIGIBLE_SHARE = 0.01
# A new row may be anywhere, and the neighbour search takes float32.
_FARTHEST = 1e15

Axes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The mean, the descending variances that are more than rounding, and their directions."""


class _Covariance:
    """That of the scaled rows `picks`, with its own rows split as in `layout`. Collective."""

    def __init__(
        self, comm: MPI.Intracomm, X: Matrix, picks: np.ndarray, fitted: dict[str, Any]
    ) -> None:
        self.comm, self.width = comm, width_of(fitted)
        self.n = self.comm.allreduce(len(picks))
        self.layout = RowLayout.even(comm, self.width)
        self._chunks: Callable[[], Iterator[Matrix]]
        self._chunks = lambda: (chunk for _, chunk in scaled_chunks(X, picks, fitted))
        if "columns" in fitted:  # Sparse rows are small enough to keep.
            self._chunks = list(self._chunks()).__iter__
        is_formed = "shift" in fitted and self.width <= min(_FORMED_WIDTH, 4 * self.n)
        sums, lower = np.zeros(self.width), np.zeros((self.width * is_formed,) * 2)
        for chunk in self._chunks():
            sums += np.ones(chunk.shape[0]) @ chunk
            if is_formed:
                dsyrk(1.0, chunk.T, 1.0, lower.T, overwrite_c=True)
        self.mean, self._matrix = reduced(self.comm, sums) / self.n, None
        if is_formed:
            lower = reduced(self.comm, lower)
            self._matrix = lower + np.tril(lower, -1).T

    def times(self, own: np.ndarray) -> np.ndarray:
        """From this rank's rows of a block to those of its product."""
        B, mine = all_rows(self.comm, own), slice(self.layout.start, self.layout.stop)
        if self._matrix is not None:
            product = self._matrix[mine] @ B
        else:
            terms = (transposed_times(chunk, times(chunk, B)) for chunk in self._chunks())
            product = next(terms, np.zeros(B.shape))
            for term in terms:
                product += term
            product = self.layout.summed(product)
        product /= self.n
        if len(product):
            dger(-1.0, self.mean @ B, self.mean[mine], a=product.T, overwrite_a=True)
        return product


def _next_basis(comm: MPI.Intracomm, B: np.ndarray, product: np.ndarray) -> np.ndarray:
    """Centring the unwanted values on 0 doubles the rate at which a weak axis stands out."""
    B *= on_first_rank(comm, np.linalg.eigvalsh, reduced(comm, B.T @ product))[0] / 2
    product -= B
    basis, change, _ = factored(comm, product)
    return np.matmul(basis, change, out=B)


def _leading_axes(covariance: _Covariance, count: int, seed: int) -> Axes:
    comm, layout, block = covariance.comm, covariance.layout, count + _SPARE_AXES
    if layout.n <= 2 * block:
        B = np.eye(layout.n_local, layout.n, layout.start)
    else:
        B = signs(substream(seed, "start"), layout.indices(), block) / layout.n**0.5
        for _ in range(_POWER_STEPS):
            B = _next_basis(comm, B, covariance.times(B))
    small = reduced(comm, B.T @ covariance.times(B))
    variances, rotation = (
        a[..., : -count - 1 : -1] for a in on_first_rank(comm, np.linalg.eigh, small)
    )
    is_real = variances > _ROUNDING * (variances[0] + covariance.mean @ covariance.mean)
    axes = B @ np.ascontiguousarray(rotation)
    fix_signs(comm, axes, layout.indices())
    return covariance.mean, variances[is_real], all_rows(comm, axes)[:, : is_real.sum()]


def _sampled_axes(
    X: Matrix, has: np.ndarray, layout: RowLayout, fitted: dict[str, Any], k: int, seed: int
) -> Axes:
    comm, count = layout.comm, max(_SPARSE_AXES if fitted["kind"] == "counts" else _AXES, 2 * k)
    size = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * width_of(fitted), _ROWS_PER_CLUSTER * k)
    draws = uniform(substream(seed, "axes"), layout.indices(), 1)[:, 0]
    picks = np.flatnonzero(has & (draws < size / comm.allreduce(int(has.sum()))))
    entries = (
        len(picks) * X.shape[1] if isinstance(X, np.ndarray) else np.diff(X.indptr)[picks].sum()
    )
    if comm.allreduce(int(entries)) > _FEW_ENTRIES:
        return _leading_axes(_Covariance(comm, X, picks, fitted), count, seed)
    # Small data of whole numbers is full of ties, which no rounding by rank count may settle.
    held = RowLayout.of(comm, len(picks))
    rows = held.move(X[picks], RowLayout.first_only(comm, held.n))

    def alone() -> Axes:
        with one_thread():
            covariance = _Covariance(MPI.COMM_SELF, rows, np.arange(held.n), fitted)
            return _leading_axes(covariance, count, seed)

    return on_first_rank(comm, alone)


def _evened(variances: np.ndarray, are_counts: bool, k: int) -> np.ndarray:
    """What the variances become: those above a knee nearly equal, so that none rules."""
    if are_counts and len(variances) >= max(_SPARSE_AXES, 3 * k):
        variances = variances - _NOISE_SHARE * variances[-1]  # Sampling adds as much to each.
    # The median keeps the knee clear of the noise when there are more clusters than real axes.
    knee = max(_KNEE_OVER_KTH * variances[:k][-1], _KNEE_OVER_MEDIAN * np.median(variances))
    return variances / (variances + knee)


def fit_axes(
    X: Matrix, has: np.ndarray, layout: RowLayout, fitted: dict[str, Any], k: int, seed: int
) -> dict[str, Any]:
    """`fitted` with the map to coordinates, of which a constant view has none. Collective."""
    width = width_of(fitted)
    mean, variances, axes = np.zeros(width), np.empty(0), np.empty((width, 0))
    if width:
        mean, variances, axes = _sampled_axes(X, has, layout, fitted, k, seed)
    if len(variances):
        wanted = _evened(variances, fitted["kind"] == "counts", k) if fitted["kind"] else variances
        # Squared distances vary by the root of the sum of these, which all views are to share.
        squares = np.cumsum(wanted**2)
        kept = slice(int(np.searchsorted(squares, (1 - _NEGLIGIBLE_SHARE) * squares[-1])) + 1)
        axes = (axes * np.sqrt(wanted / variances / np.sqrt(squares[-1])))[:, kept]
    return fitted | {"axes": np.ascontiguousarray(axes), "origin": mean @ axes}


def coordinates(X: Matrix, fitted: dict[str, Any], picks: np.ndarray) -> np.ndarray:
    """Those of the rows `picks`, and 0 for the others.

    They are float32, but made in float64, so that a row's do not depend on its batch.
    """
    Z = np.zeros((X.shape[0], len(fitted["origin"])), np.float32)
    for rows, chunk in scaled_chunks(X, picks, fitted) if Z.size else ():
        centred = times(chunk, fitted["axes"]) - fitted["origin"]
        Z[picks[rows]] = np.clip(centred, -_FARTHEST, _FARTHEST, out=centred)
    return Z


def check_loaded_axes(fitted: dict[str, Any], n_features: int) -> None:
    columns = fitted.get("columns", np.arange(n_features))
    sizes = (fitted["factor"].shape, fitted.get("shift", fitted["factor"]).shape)
    if "shift" in fitted and fitted["fences"].shape != (3, n_features):
        raise ValueError("a view's fences do not fit its columns")
    is_sound = sizes == ((n_features,),) * 2 and ((columns >= 0) & (columns < n_features)).all()
    if not is_sound or fitted["axes"].shape != (width_of(fitted), len(fitted["origin"])):
        raise ValueError("a view's axes do not fit its columns")
