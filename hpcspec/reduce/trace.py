"""The base of the reductions that end in a map, linear in the features or in kernel features.

A subclass has the options `kernel`, `kernel_gamma`, `degree`, `coef0`, `n_landmarks` and `scale`.
Its `fit` goes, with every step collective:

    space = self._feature_space(X, layout, seed, report)
    graph = self._graph(space.scaled, ...) if PENCILS[name].needs_graph else None
    pencil = build_pencil(name, Task(space, codes, n_classes, graph, ridge))    # family.py
    V = ...                                   # by rows of pencil.layout; see feature_pencil.py
    self._keep_map(space, pencil.feature_map(V))

`pencil.formed` is a Pencil for the interval solvers, or None if the order is too high to form one.
Either way there are `times`, `times_b`, `solve` and `lowest`, and `embedded` (XV) and `pulled_back`
(X'Z) lead to the samples and back. `_keep_map` leaves `embedding_` and all that `transform` and
`save` need; `_turn_map` rotates, flips or stretches the columns of the map afterwards.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from hpcspec.core.base import Estimator
from hpcspec.core.footprint import largest, planned
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.scaling import Scaling
from hpcspec.core.scikit_learn import TransformerMixin
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.coordinates import FORMED_ORDER
from hpcspec.reduce.family import PENCILS
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.kernels import DEFAULT_LANDMARKS, Kernel, KernelMap, kernel_bytes
from hpcspec.reduce.space import FeatureSpace

_GROUPING_PENCILS = ("lfda", "self", "lada")


class TraceEstimator(TransformerMixin, Estimator):
    _row_attributes: ClassVar[tuple[str, ...]] = ("embedding_",)

    kernel: str | None
    kernel_gamma: float | None
    degree: int
    coef0: float
    n_landmarks: int | None
    scale: str | None

    def transform(self, X: Any) -> np.ndarray:
        """Embed this rank's new rows. Collective."""
        return self._embedded(X)

    def _embedded(self, X: Any) -> np.ndarray:
        """`transform`, always as an array."""
        self._require_fit()
        X = self._checked_new_rows(enter(self.comm), X)
        if not X.shape[0]:
            return np.empty((0, self.embedding_.shape[1]))
        if hasattr(self, "components_"):
            return CentredRows(X, self.mean_).times(self.components_.T)
        if hasattr(self, "_factor_"):
            X = Scaling(self._shift_, self._factor_).apply(X)
        return KernelMap.from_attributes(vars(self)).apply(X)

    def _checked_kernel(self) -> Kernel | None:
        if self.kernel is not None:
            return Kernel(self.kernel, self.kernel_gamma, self.degree, self.coef0)
        for name in ("kernel_gamma", "n_landmarks"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} applies only with a kernel, such as kernel='rbf'")
        return None

    def _bytes_for_map(self, size: Size, ranks: int, name: str, width: int) -> Bytes:
        """A rank's need for a map to `width` coordinates, from the pencil `name`."""
        rows, order = size.rows / ranks, min(size.columns, size.rows)
        held = (self.scale is not None) * size.nbytes / ranks
        held += between(12, 36) * (size.stored or 0) / ranks
        if self.kernel is not None:
            order = min(planned(self.n_landmarks, DEFAULT_LANDMARKS), size.rows)
            narrowing = between(0.5, 1) if self.kernel == "rbf" else 1  # It may take float32.
            held = held + kernel_bytes(order, rows * narrowing)
        width = min(width, order)
        if order <= FORMED_ORDER:  # Chunks of rows are multiplied, and one rank solves.
            pencil = between(8, 56) * order**2 + between(0, min(30e6, 4 * size.nbytes))
        else:
            pencil = between(16, 160) * width * min(size.columns, size.stored or size.columns)
        if ranks > 1 and name in _GROUPING_PENCILS:  # The rows of a class travel to one rank.
            moved = 8 * order * rows if self.kernel else size.nbytes / ranks
            pencil = pencil + between(1.5, 3) * moved
        stages = [pencil + 60 * rows, (between(8, 24) * width + between(60, 140)) * rows]
        if isinstance(self, GraphEstimator) and PENCILS[name].needs_graph:
            graph = self._graph_plan(size, ranks)
            weighed = between(0, 180e6) + 200 * graph.ghosts
            stages += [graph.making, graph.in_input_order() + pencil + weighed]
        return held + largest(*stages)

    def _feature_space(
        self, X: Matrix, layout: RowLayout, seed: int, report: Report
    ) -> FeatureSpace:
        """For rows from `_first_look`. Collective."""
        kernel = self._checked_kernel()
        return FeatureSpace(X, layout, self.scale, kernel, self.n_landmarks, seed, report)

    def _keep_map(self, space: FeatureSpace, B: np.ndarray) -> None:
        """Embed the rows by the map B of the space's features, and keep it for new rows."""
        scaling = space.scaling
        if space.kernel is None:
            self.mean_ = scaling.shift + space.mean / scaling.factor
            self.components_ = np.ascontiguousarray(B.T * scaling.factor)
            self.embedding_ = CentredRows(space.given, self.mean_).times(self.components_.T)
            return
        self.__dict__.update(space.kernel.fold(B, space.features.mean).attributes())
        if self.scale is not None:
            self._shift_, self._factor_ = np.array(scaling.shift), scaling.factor
        self.embedding_ = space.features.times(B)

    def _turn_map(self, turn: np.ndarray) -> None:
        """Multiply the embedding of all later rows by a square matrix."""
        if hasattr(self, "components_"):
            self.components_ = turn.T @ self.components_
        else:
            self._kernel_coefficients_: np.ndarray = self._kernel_coefficients_ @ turn
            self._kernel_offset_: np.ndarray = self._kernel_offset_ @ turn

    def _check_loaded(self, n: int) -> None:
        width, m = self.embedding_.shape[1], self.n_features_in_
        shapes = {"components_": (width, m), "_kernel_offset_": (width,)}
        shapes |= dict.fromkeys(("mean_", "_kernel_mean_", "_shift_", "_factor_"), (m,))
        for name, shape in shapes.items():
            if hasattr(self, name) and getattr(self, name).shape != shape:
                raise ValueError(f"{name} has the shape {getattr(self, name).shape}, not {shape}")
        if hasattr(self, "components_") != hasattr(self, "mean_"):
            raise ValueError("components_ and mean_ belong together")
        if hasattr(self, "_landmarks_"):
            KernelMap.from_attributes(vars(self))
