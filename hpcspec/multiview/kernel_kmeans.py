"""Multi-kernel k-means: kernel PCA of each view, then k-means with a weighted Gaussian kernel."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import planned
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scikit_learn import TransformerMixin
from hpcspec.linalg.kmeans import best_start
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.base import MultiViewEstimator
from hpcspec.multiview.kernel_components import (
    fit_components,
    joined_components,
    map_attributes,
    stored_map,
)
from hpcspec.multiview.sampling import sampled_views
from hpcspec.multiview.weighted_gaussian import Solution, WeightedGaussian, balanced_weights
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.random import substream
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.kernels import KernelMap, kernel_bytes
from hpcspec.reduce.principal import principal_axes
from hpcspec.reduce.space import FeatureSpace

_LANDMARKS = 500
_SAMPLE_ROWS = 4000
_SINGLE_ROWS = 20_000
_HIGHEST_DEGREE = 20


class MultiKernelKMeans(TransformerMixin, MultiViewEstimator):
    """Clusters the views' kernel principal components, and weighs each view by how tightly it fits.

    docs/multiview-factors.md describes the options.

    Attributes:
        labels_: This rank's clusters, numbered in order of first occurrence.
        embedding_: This rank's rows of the principal components of the joined, weighted views.
        view_weights_: They sum to 1, and are 0 for a constant view.
        sample_view_weights_: With weighting="sample", this rank's rows of weights, whose product
            over the views that vary is 1. Otherwise None.
        objective_: Its value after each of the `n_iter_` rounds on all samples.
    """

    _row_attributes = ("labels_", "embedding_", "sample_view_weights_")

    n_components: int | None
    view_components: int | None
    weighting: str
    cluster_width: float
    degree: int
    coef0: float
    kernel_gamma: float | None
    n_landmarks: int | None
    n_init: int
    tol: float
    max_iter: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        view_components: int | None = None,
        weighting: str = "view",
        cluster_width: float = 2.0,
        degree: int = 2,
        coef0: float = 1.0,
        kernel_gamma: float | None = None,
        n_landmarks: int | None = None,
        n_init: int = 10,
        tol: float = 1e-6,
        max_iter: int = 100,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        n = sizes[0].rows
        count = min(planned(self.view_components, 2 * planned(self.n_clusters, 1, n)), n)
        row = (4 if n >= _SINGLE_ROWS else 8) * len(sizes) * count + 8 * self._planned_width(n)
        shared = sum(size.nbytes for size in sizes) + between(1, 2) * row * n
        landmarks = min(planned(self.n_landmarks, max(_LANDMARKS, 2 * count)), n)
        sample = min(max(_SAMPLE_ROWS, 4 * landmarks), n)
        return shared / ranks + between(1, 2) * kernel_bytes(landmarks, sample / ranks)

    def fit(self, views: Any, y: Any = None) -> Self:
        """Cluster this rank's rows of each view. Collective."""
        comm, seed, report = self._begin_fit()
        model = self._checked_model()
        views, layout = self._first_views(views, report)
        k = self._checked_count(layout.n)
        n_components = self._checked_count(layout.n, "n_components", k)
        count = 2 * k if self.view_components is None else self.view_components
        count = min(check_count("view_components", count), layout.n)
        self._in_float32_ = layout.n >= _SINGLE_ROWS
        views = self._scaled(views, layout, report)
        with report.stage("kernel"):
            Z = self._components(views, self._fit_maps(views, layout, count, seed, report))
        with report.stage("k-means"):
            found = self._solved(model, Z, layout, k, seed, report)
        self._model_ = asdict(model)
        self._centres_, self._weights_ = found.centres, found.weights
        self.objective_ = np.array(found.objective) * (1 + model.offset) ** model.degree
        self.n_iter_ = len(found.objective)
        weights = self._view_weights(found, model.per_sample, len(views), comm)
        with report.stage("embed"):
            self._fit_axes(Z, layout, weights[self._varying_], n_components, seed)
            self.embedding_ = self._embedded(Z)
        self._names_ = self._finish(found.labels, k, weights, layout, report)
        return self

    def _checked_model(self) -> WeightedGaussian:
        check_choice("weighting", self.weighting, ("view", "sample"))
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        if self.kernel_gamma is not None:
            check_positive("kernel_gamma", self.kernel_gamma)
        if not 0.01 <= check_positive("cluster_width", self.cluster_width) <= 100:
            raise InputError(f"cluster_width must be from 0.01 to 100, not {self.cluster_width!r}")
        if check_count("degree", self.degree) > _HIGHEST_DEGREE:
            raise InputError(f"degree must be at most {_HIGHEST_DEGREE}, not {self.degree}")
        if not (isinstance(self.coef0, numbers.Real) and 0 <= self.coef0 <= 100):
            raise InputError(f"coef0 must be a number from 0 to 100, not {self.coef0!r}")
        per_sample = self.weighting == "sample"
        return WeightedGaussian(
            float(self.cluster_width), float(self.coef0), int(self.degree), per_sample
        )

    def _fit_maps(
        self, views: list[Matrix], layout: RowLayout, count: int, seed: int, report: Report
    ) -> dict[int, KernelMap]:
        given = max(_LANDMARKS, 2 * count) if self.n_landmarks is None else self.n_landmarks
        n_landmarks = check_count("n_landmarks", given, 2)
        samples, held = sampled_views(views, layout, max(_SAMPLE_ROWS, 4 * n_landmarks), seed)
        maps, where = {}, f" on a sample of {held.n:,} rows" * (held.n < layout.n)
        for v, (X, facts) in enumerate(zip(samples, report.facts["views"], strict=True)):
            name = f"views[{v}]"
            fitted = fit_components(X, held, name, count, self.kernel_gamma, n_landmarks, seed)
            if fitted is None:
                report.warn(f"{name} is constant{where}, so it is left out")
                facts["treatment"] = "constant, left out"
            else:
                maps[v] = fitted
                facts["treatment"] += f", {len(fitted.offset)} kernel components"
        if not maps:
            raise InputError(f"there is nothing to cluster, as every view is constant{where}")
        report.facts["landmarks"] = min(n_landmarks, layout.n)
        self._varying_ = list(maps)
        self.__dict__.update(map_attributes(maps))
        return maps

    def _components(self, views: list[Matrix], maps: dict[int, KernelMap]) -> np.ndarray:
        Z = joined_components(views, maps, np.float32 if self._in_float32_ else np.float64)
        for place, v in enumerate(maps):
            # In text, the length of the components tells how typical a row is, not of what.
            if self._scalings_[v]["kind"] == "unit_rows":
                Z[:, place] = unit_rows(Z[:, place])
        return Z

    def _solved(
        self, model: WeightedGaussian, Z: np.ndarray, layout: RowLayout, k: int, seed: int,
        report: Report,
    ) -> Solution:  # fmt: skip
        shape, limits = (-1, *Z.shape[1:]), (self.tol, self.max_iter)

        def judge(sample: np.ndarray, centres: np.ndarray) -> tuple[float, np.ndarray]:
            alone = RowLayout.even(MPI.COMM_SELF, len(sample))
            found = model.solve(sample.reshape(shape), alone, centres.reshape(shape), *limits)
            # If the sample is everything, the winner runs again, for the record of its rounds.
            chosen = centres if len(sample) == layout.n else found.centres.reshape(centres.shape)
            return found.objective[-1], chosen

        centres = best_start(
            layout.comm, _side_by_side(Z), layout.indices(), np.ones(len(Z)), k,
            substream(seed, "k-means"), self.n_init, judge,
        )  # fmt: skip
        found = model.solve(Z, layout, centres.reshape(shape), *limits)
        report.facts["solver"] = {
            "rounds": len(found.objective),
            "converged": found.converged,
            "reseeded": found.reseeded,
        }
        if not found.converged:
            report.warn(f"the objective still fell after {self.max_iter} rounds; raise max_iter")
        return found

    def _view_weights(
        self, found: Solution, per_sample: bool, m: int, comm: MPI.Intracomm
    ) -> np.ndarray:
        weights, self.sample_view_weights_ = np.zeros(m), None
        weights[self._varying_] = found.weights
        if per_sample:
            each = self.sample_view_weights_ = np.zeros((len(found.labels), m))
            each[:, self._varying_] = balanced_weights(found.distances)
            weights = reduced(comm, (1 / each.sum(axis=1)) @ each)
        return weights / weights.sum()

    def _fit_axes(
        self, Z: np.ndarray, layout: RowLayout, weights: np.ndarray, count: int, seed: int
    ) -> None:
        factors = np.repeat(np.sqrt(weights), Z.shape[2])
        (sample,), held = sampled_views([_side_by_side(Z)], layout, 5 * _SAMPLE_ROWS, seed)
        space = FeatureSpace(sample * factors, held, None, None, None, seed, Report(layout.comm))
        directions = principal_axes(space, min(count, len(factors), held.n)).directions
        self._axes_ = np.zeros((len(factors), count))
        self._axes_[:, : directions.shape[1]] = factors[:, None] * directions

    def _embedded(self, Z: np.ndarray) -> np.ndarray:
        return (_side_by_side(Z) @ self._axes_.astype(Z.dtype)).astype(np.float64, copy=False)

    def _new_components(self, views: Any) -> np.ndarray:
        views, _ = self._new_views(views)
        return self._components(views, {v: stored_map(vars(self), v) for v in self._varying_})

    def predict(self, views: Any) -> np.ndarray:
        """The clusters of this rank's new samples. Collective."""
        Z, model = self._new_components(views), WeightedGaussian(**self._model_)
        return self._names_[model.labels(Z, self._centres_, self._weights_)]

    def transform(self, views: Any) -> np.ndarray:
        """This rank's new samples in the coordinates of `embedding_`. Collective."""
        return self._embedded(self._new_components(views))

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        WeightedGaussian(**self._model_)
        k, m, width = self._centres_.shape
        shapes = (self._names_.shape, self._weights_.shape, len(self._varying_), len(self._axes_))
        widths = [len(vars(self)[f"_kernel_offset_{v}_"]) for v in self._varying_]
        if shapes != ((k,), (m,), m, m * width) or max(widths) != width:
            raise ValueError("the centres do not fit the views' components")
        for v in self._varying_:
            if len(vars(self)[f"_kernel_mean_{v}_"]) != self.n_features_per_view_[v]:
                raise ValueError("a kernel does not fit its view's columns")
            if f"_landmarks_{v}_" in vars(self):
                stored_map(vars(self), v)


def _side_by_side(Z: np.ndarray) -> np.ndarray:
    return Z.reshape(len(Z), math.prod(Z.shape[1:]))
