"""MultiNMF: non-negative factors of each view, whose codes are drawn to a consensus."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.core.footprint import planned
from hpcspec.core.inputs import entry_position
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scikit_learn import TransformerMixin
from hpcspec.linalg.dense import serial_eigh
from hpcspec.linalg.kmeans import kmeans, labels_and_centres, nearest_centres
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.base import MultiViewEstimator
from hpcspec.multiview.codes import Coder
from hpcspec.multiview.factorisation import Factorisation, lift, start_from_labels, stored_values
from hpcspec.multiview.profile import Profile
from hpcspec.multiview.sampling import is_constant, sampled_views
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.principal import principal_axes
from hpcspec.reduce.space import FeatureSpace

_SAMPLE_ROWS = 10_000
_ROWS_PER_COMPONENT = 200
_SINGLE_ROWS = 20_000


class MultiNMF(TransformerMixin, MultiViewEstimator):
    """Joint non-negative factorisation of several views (Liu, Wang, Gao and Han 2013).

    docs/multiview-factors.md describes the options.

    Attributes:
        labels_: This rank's clusters, numbered in order of first occurrence.
        embedding_: This rank's rows of the consensus codes.
        components_: The bases as rows, with the views' columns side by side. Within each view a
            row sums to 1.
        view_weights_: The views' shares in the consensus.
        objective_: Its value after each of the `n_iter_` rounds on all samples.
    """

    n_components: int | None
    consensus: Any
    updates: str
    assign_labels: str
    tol: float
    max_iter: int
    _metric_: Any
    _centres_: Any

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        consensus: Any = 0.1,
        updates: str = "hals",
        assign_labels: str = "kmeans",
        tol: float = 1e-4,
        max_iter: int = 500,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        n, m = sizes[0].rows, len(sizes)
        rank = planned(self.n_components, self._planned_width(n), n)
        shared = sum(size.nbytes for size in sizes) + between(8, 12) * rank * (m + 3) * n
        replicated = 8 * rank * (5 * sum(size.columns for size in sizes) + 6 * m**2 * rank)
        return shared / ranks + replicated

    def fit(self, views: Any, y: Any = None) -> Self:
        """Factorise and cluster this rank's rows of each view. Collective."""
        _, seed, report = self._begin_fit()
        views, layout = self._first_views(views, report)
        k = self._checked_count(layout.n)
        rank = self._checked_count(layout.n, "n_components", k)
        self._check_options(k, rank, len(views))
        given, views = views, self._scaled(views, layout, report, usual="range")
        self._refuse_negative(views, layout)
        self._factors_ = np.array(
            [self._factor(given, views, v, layout) for v in range(len(views))]
        )
        self._in_float32_ = layout.n >= _SINGLE_ROWS
        self.components_ = np.vstack(self._factorised(views, layout, rank, seed, report)).T.copy()
        with report.stage("codes"):
            self.embedding_ = self._coder(self._bases()).consensus(views)
        with report.stage("k-means"):
            labels = self._fit_labels(layout, k, seed)
        self._names_ = self._finish(labels, k, self._pulls_ / self._pulls_.sum(), layout, report)
        return self

    def _check_options(self, k: int, rank: int, m: int) -> None:
        check_choice("updates", self.updates, ("hals", "multiplicative"))
        check_choice("assign_labels", self.assign_labels, ("kmeans", "argmax"))
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        if self.assign_labels == "argmax" and rank != k:
            raise InputError(
                f"assign_labels='argmax' makes a cluster of each component, but n_components is "
                f"{rank} and n_clusters {k}"
            )
        pulls = self.consensus if np.ndim(self.consensus) else [self.consensus] * m
        if len(pulls) != m:
            raise InputError(f"consensus lists {len(pulls)} numbers, but there are {m} views")
        self._pulls_ = np.array([check_positive("consensus", pull, 100) for pull in pulls])

    def _refuse_negative(self, views: list[Matrix], layout: RowLayout) -> None:
        problem, first = None, (len(views), 0)
        for v, X in enumerate(views):
            values = stored_values(X)
            if values.min(initial=0) < 0:
                row, column = entry_position(X, int((values < 0).argmax()))
                first = (v, layout.start + row)
                problem = (
                    f"views[{v}] is negative at row {first[1]}, column {column} (counting from 0) "
                    f"after scale={self._scalings_[v]['kind']!r}, but MultiNMF needs entries of "
                    "at least 0; give that view scale='range'"
                )
                break
        is_first = layout.comm.allreduce(first, op=MPI.MIN) == first
        raise_together(layout.comm, problem if is_first else None)

    def _factor(self, given: list[Matrix], views: list[Matrix], v: int, layout: RowLayout) -> float:
        """What gives the view a total of n."""
        with np.errstate(over="ignore"):
            total = layout.comm.allreduce(float(stored_values(views[v]).sum(dtype=np.float64)))
        if not total:
            is_zero = not Profile.of(given[v], layout).filled.any()
            found = "all zeros" if is_zero else "constant, which scales to all zeros"
            raise InputError(f"views[{v}] is {found}, so it has no factors; leave it out")
        if not 1e-100 < total < 1e100:
            raise InputError(f"the sum of views[{v}] is {total:.3g}, too far from 1; scale it")
        return layout.n / total

    def _factorised(
        self, views: list[Matrix], layout: RowLayout, rank: int, seed: int, report: Report
    ) -> list[np.ndarray]:
        """The bases, which settle on a sample before the rounds on all rows."""
        comm, by_columns, facts = layout.comm, self.updates == "hals", {}

        def run(rows: list[Matrix], V: np.ndarray) -> tuple[list[float], bool]:
            factors = Factorisation(comm, rows, self._factors_, bases, V, self._pulls_, by_columns)
            return factors.run(self.tol, self.max_iter)

        with report.stage("start"):
            size = max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * rank)
            samples, held = sampled_views(views, layout, size, seed)
            labels = _joined_clusters(samples, held, rank, seed)
            bases, V = start_from_labels(comm, samples, labels, rank)
        with report.stage("factorise"):
            if held.n < layout.n:
                facts = {"sample": held.n, "sample_rounds": len(run(samples, V)[0])}
                V = self._coder(bases).codes(views)
                if not by_columns:
                    lift(comm, views, bases, V)
            objective, converged = run(views, V)
        self.objective_, self.n_iter_ = np.array(objective), len(objective)
        report.facts["solver"] = {"rounds": self.n_iter_, "converged": converged, **facts}
        if not converged:
            report.warn(f"the objective still fell after {self.max_iter} rounds; raise max_iter")
        return bases

    def _bases(self) -> list[np.ndarray]:
        return np.vsplit(self.components_.T.copy(), np.cumsum(self.n_features_per_view_[:-1]))

    def _coder(self, bases: list[np.ndarray]) -> Coder:
        dtype = np.float32 if self._in_float32_ else np.float64
        return Coder(bases, self._factors_, self._pulls_, dtype)

    def _fit_labels(self, layout: RowLayout, k: int, seed: int) -> np.ndarray:
        self._metric_ = self._centres_ = None
        if self.assign_labels == "argmax":
            return self.embedding_.argmax(axis=1)
        # Many pairs of bases and codes have one product, so codes are compared by what they build.
        grams = [U.T @ U for U in self._bases()]
        values, vectors = serial_eigh(sum(G / G.trace() for G in grams))
        self._metric_ = layout.comm.bcast((vectors * np.sqrt(values.clip(0))) @ vectors.T)
        rows = unit_rows(self.embedding_ @ self._metric_)
        labels, self._centres_ = labels_and_centres(
            layout.comm, rows, layout.indices(), np.ones(len(rows)), k, seed
        )
        return labels

    def _new_codes(self, views: Any) -> np.ndarray:
        views, layout = self._new_views(views)
        self._refuse_negative(views, layout)
        return self._coder(self._bases()).consensus(views)

    def transform(self, views: Any) -> np.ndarray:
        """The consensus codes of this rank's new samples. Collective."""
        return self._new_codes(views)

    def predict(self, views: Any) -> np.ndarray:
        """The clusters of this rank's new samples. Collective."""
        codes = self._new_codes(views)
        if self._centres_ is None:
            return self._names_[codes.argmax(axis=1)]
        return self._names_[nearest_centres(unit_rows(codes @ self._metric_), self._centres_)]

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        (rank, width), k, m = self.components_.shape, len(self._names_), len(self.view_weights_)
        fits = width == sum(self.n_features_per_view_) and np.isfinite(self.components_).all()
        fits &= self._factors_.shape == self._pulls_.shape == (m,)
        if self._centres_ is None:
            fits &= k == rank
        else:
            fits &= (self._centres_.shape, self._metric_.shape) == ((k, rank), (rank, rank))
        if not fits:
            raise ValueError("the bases do not fit the views or the centres")


def _joined_clusters(views: list[Matrix], layout: RowLayout, k: int, seed: int) -> np.ndarray:
    """k-means on the directions of the joined views' leading principal components. Collective."""
    if all(is_constant(X, layout) for X in views):
        return np.zeros(layout.n_local, np.intp)
    if all(isinstance(X, np.ndarray) for X in views):
        joined = np.hstack(views, dtype=np.float64)
    else:
        joined = sp.hstack([sp.csr_array(X) for X in views], "csr", np.float64)
    space = FeatureSpace(joined, layout, None, None, None, seed, Report(layout.comm))
    axes = principal_axes(space, min(2 * k, layout.n, joined.shape[1]))
    rows = unit_rows(space.features.times(axes.directions))
    return kmeans(layout.comm, rows, layout.indices(), np.ones(len(rows)), k, seed)
