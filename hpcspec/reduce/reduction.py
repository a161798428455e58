"""The fit that PCA, LPP and the discriminants share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from hpcspec.core.footprint import planned
from hpcspec.core.options import check_count
from hpcspec.linalg.tall import largest_entries, scale_columns
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.family import Task, build_pencil
from hpcspec.reduce.space import FeatureSpace
from hpcspec.reduce.trace import TraceEstimator

_ROUNDING = 1e-10


def _check_ridge(ridge: Any) -> None:
    if not (isinstance(ridge, numbers.Real) and 0 <= float(ridge) < np.inf):
        raise InputError(f"ridge must be a number of at least 0, not {ridge!r}")


class Reduction(TraceEstimator):
    """A map to the lowest eigenvectors of a pencil.

    All methods are collective: every rank passes its own consecutive rows, and the same options.

    Attributes:
        embedding_: This rank's rows, shape (n_local, n_components).
        eigenvalues_: One for each column of the embedding.
        components_, mean_: Without a kernel, `transform(X)` is `(X - mean_) @ components_.T`.
        report_: Stage times, the pencil's order and ridge, residuals and warnings.
    """

    _pencil: ClassVar[str]

    n_components: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map from this rank's rows, and from their classes if the method takes any."""
        comm, seed, report = self._begin_fit()
        self._check_options()
        with report.stage("check"):
            X, layout = self._first_look(comm, X)
            codes = self._class_codes(y, layout, report)
            self._require_memory([Size.of(comm, X)], report)
        space = self._feature_space(X, layout, seed, report)
        B = self._find_map(space, codes)
        with report.stage("embed"):
            self._keep_map(space, B)
            self._orient(layout)
        self.n_components_ = B.shape[1]
        self.report_ = report.facts
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X, y).embedding_.copy()

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        usual = max(len(getattr(self, "classes_", ())) - 1, 1)
        width = planned(self.n_components, usual, sizes[0].rows)
        return self._bytes_for_map(sizes[0], ranks, self._pencil, width)

    def _orient(self, layout: RowLayout) -> None:
        """Make each column's largest entry positive, unless the column is only rounding."""
        largest = largest_entries(layout.comm, self.embedding_, layout.indices())
        signs = np.where(largest < -_ROUNDING * np.abs(largest).max(), -1.0, 1.0)
        scale_columns(self.embedding_, signs)
        self._turn_map(np.diag(signs))

    def _check_options(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        _check_ridge(getattr(self, "ridge", 0))

    def _class_codes(self, y: Any, layout: RowLayout, report: Report) -> np.ndarray | None:
        return None

    def _task(self, space: FeatureSpace, codes: np.ndarray | None) -> Task:
        given = {k: v for k, v in self.options().items() if k in ("ridge", "beta", "group_size")}
        return Task(space, codes, width=self.n_components, **given)

    def _width(self, most: int) -> int:
        """The embedding's width. Only a default shrinks to what the data have to offer."""
        if (self.n_components or 0) > most:
            raise InputError(
                f"n_components={self.n_components} is too many: these rows span at most {most} "
                f"dimension{'s' * (most != 1)} (n_features={self.n_features_in_})"
            )
        return int(self.n_components or most)

    def _find_map(self, space: FeatureSpace, codes: np.ndarray | None) -> np.ndarray:
        """The map of the space's features; leaves `eigenvalues_`."""
        self._width(min(space.features.width, space.layout.n - 1))
        pencil = build_pencil(self._pencil, self._task(space, codes))
        with space.report.stage("eigensolve"):
            pairs = pencil.lowest(self._width(min(pencil.n, space.layout.n - 1)))
            self.eigenvalues_ = pairs.values
            return pencil.feature_map(pairs.vectors)
