"""The base of estimators that take a list of views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from hpcspec.core.base import Estimator
from hpcspec.core.footprint import planned
from hpcspec.core.inputs import check_column_names, column_names
from hpcspec.core.numbering import names_and_sizes
from hpcspec.core.options import check_choice, check_count
from hpcspec.core.scikit_learn import ClusterMixin
from hpcspec.multiview.missing import (
    MISSING,
    TAKERS,
    missing_facts,
    present_rows,
    require_a_view_each,
    zeros_stand_for_absent,
)
from hpcspec.multiview.scaling import (
    TREATMENTS,
    check_loaded_scaling,
    fit_view_scaling,
    kinds_per_view,
    scaled_view,
)
from hpcspec.multiview.views import check_views, listed_views, with_absent_views
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter


class MultiViewEstimator(ClusterMixin, Estimator):
    """`fit` goes through `_begin_fit`, `_first_views`, `_scaled` and, last of all, `_finish`.

    New samples go through `_new_views`. All of these are collective.
    """

    _takes_missing: ClassVar[bool] = False

    n_clusters: Any
    scale: Any
    labels_: np.ndarray
    view_weights_: np.ndarray

    def _first_views(self, views: Any, report: Report) -> tuple[list[Matrix], RowLayout]:
        """`_first_partial_views` for a method that needs all views of every sample."""
        views, layout, _ = self._first_partial_views(views, None, report)
        return views, layout

    def _first_partial_views(
        self, views: Any, mask: Any, report: Report
    ) -> tuple[list[Matrix], RowLayout, np.ndarray]:
        """Forget any earlier fit, check this rank's rows of each view and note their columns.

        The last result tells which views each sample has. The rows of the others are 0.
        """
        self._forget_fit()
        with report.stage("check"):
            views = listed_views(report.comm, views)
            self._view_columns_ = [list(map(str, column_names(report.comm, X))) for X in views]
            views, layout, present = check_views(report.comm, views, True, mask)
        if layout.n < 2:
            raise InputError("a fit needs at least 2 rows, but the input has 1 sample")
        self.n_features_per_view_ = [X.shape[1] for X in views]
        self.n_features_in_ = sum(self.n_features_per_view_)
        report.facts["views"] = [{"features": X.shape[1]} for X in views]
        with report.stage("check"):
            self._find_absent_zeros(views, present, layout, report)
            self._settle_absent(views, present, layout)
        missing_facts(present, layout, report.facts)
        for v, facts in enumerate(report.facts["views"]):
            if facts.get("missing") == layout.n:
                raise InputError(f"views[{v}] is missing for every sample; leave it out")
        self._require_memory([Size.of(report.comm, X) for X in views], report)
        return views, layout, present

    def _planned_width(self, n: int) -> int:
        """The clusters or the embedding's columns, whichever are more."""
        counts = (getattr(self, name, None) for name in ("n_clusters", "n_components"))
        return max(planned(count, 1, n) for count in counts)

    def _find_absent_zeros(
        self, views: list[Matrix], present: np.ndarray, layout: RowLayout, report: Report
    ) -> None:
        """Decide for each view whether its all-zero rows stand for its absence."""
        missing = getattr(self, "missing", "auto")
        check_choice("missing", missing, MISSING)
        self._absent_zeros_ = [missing == "zeros"] * len(views)
        for v, X in enumerate(views if missing == "auto" else ()):
            if count := zeros_stand_for_absent(X, present[:, v], layout):
                found = f"views[{v}] has {count:,} rows of only zeros"
                self._absent_zeros_[v] = self._takes_missing
                report.warn(
                    f"{found}, which were taken for a missing view; declare that with "
                    "missing='zeros', or keep them as data with missing='nan'"
                    if self._takes_missing
                    else f"{found}, which may become a cluster; if they are missing, {TAKERS}"
                )

    def _settle_absent(self, views: list[Matrix], present: np.ndarray, layout: RowLayout) -> None:
        """Mark in `present` the rows of zeros that are absent, and refuse what cannot be taken."""
        if not self._takes_missing:
            if count := layout.comm.allreduce(int((~present).any(axis=1).sum())):
                raise InputError(
                    f"{count:,} samples lack a view (their row of it is all NaN), which "
                    f"{type(self).__name__} cannot take; {TAKERS}"
                )
            return
        before = present.copy()
        for v in np.flatnonzero(self._absent_zeros_):
            present[:, v] &= present_rows(views[v], zeros_are_absent=True)
        if getattr(self, "missing", "auto") == "auto":  # A guess takes no sample's last view.
            present |= before & ~present.any(axis=1, keepdims=True)
        require_a_view_each(present, layout)

    def _checked_count(self, n: int, name: str = "n_clusters", default: int | None = None) -> int:
        """An option that counts up to the `n` samples, or `default` in place of None."""
        given = getattr(self, name)
        count = check_count(name, default if given is None else given)
        if count > n:
            raise InputError(f"{name}={count} is more than the {n} samples")
        return count

    def _scaled(
        self, views: list[Matrix], layout: RowLayout, report: Report, usual: str = "standard"
    ) -> list[Matrix]:
        """Fit and apply `scale`, where "auto" means unit rows for text and otherwise `usual`."""
        kinds = kinds_per_view(self.scale, len(views), ("auto", *TREATMENTS))
        with report.stage("scale"):
            self._scalings_ = [
                fit_view_scaling(X, layout, kind, usual)
                for X, kind in zip(views, kinds, strict=True)
            ]
            for facts, fitted in zip(report.facts["views"], self._scalings_, strict=True):
                facts["treatment"] = TREATMENTS[fitted["kind"]]
            return list(map(scaled_view, views, self._scalings_))

    def _finish(
        self, labels: np.ndarray, k: int, weights: Sequence[float] | np.ndarray, layout: RowLayout,
        report: Report, **quality: Any,
    ) -> np.ndarray:  # fmt: skip
        """Keep this rank's labels below k, in the user's order, and the views' weights.

        Returns each cluster's number in `labels_`; empty clusters get the last numbers.
        """
        names, sizes = names_and_sizes(labels, k, layout, report)
        self.labels_ = names[labels]
        self.n_clusters_: Any = k
        report.facts["clusters"] = {"sizes": sizes, **quality}
        self._keep_weights(weights, report)
        return names

    def _keep_weights(self, weights: Sequence[float] | np.ndarray, report: Report) -> None:
        """The last step of every fit."""
        self.view_weights_ = np.array(weights, np.float64)
        for facts, weight in zip(report.facts["views"], self.view_weights_, strict=True):
            facts["weight"] = float(weight)
        self.report_ = report.facts

    def _new_views(self, views: Any) -> tuple[list[Matrix], RowLayout]:
        """This rank's new samples, checked, and scaled if the fit went through `_scaled`."""
        views, layout, _ = self._new_partial_views(views, None)
        if hasattr(self, "_scalings_"):
            views = list(map(scaled_view, views, self._scalings_))
        return views, layout

    def _new_partial_views(
        self, views: Any, mask: Any
    ) -> tuple[list[Matrix], RowLayout, np.ndarray]:
        """This rank's new samples, checked and not scaled, and which views each has."""
        self._require_fit()
        views, layout, present = self._views_like_the_first(views, mask)
        self._settle_absent(views, present, layout)
        return views, layout, present

    def _views_like_the_first(
        self, views: Any, mask: Any
    ) -> tuple[list[Matrix], RowLayout, np.ndarray]:
        """As `check_views` gives them, if they have the columns that were noted."""
        comm, widths = enter(self.comm), self.n_features_per_view_
        views = with_absent_views(listed_views(comm, views, len(widths)), widths)
        for v, (X, names) in enumerate(zip(views, self._view_columns_, strict=True)):
            check_column_names(comm, X, names, f"views[{v}]")
        views, layout, present = check_views(comm, views, False, mask)
        if not layout.n:
            views = [np.empty((0, width)) for width in widths]
        for v, (X, width) in enumerate(zip(views, widths, strict=True)):
            if X.shape[1] != width:
                raise InputError(
                    f"views[{v}] has {X.shape[1]} features, but {type(self).__name__} is "
                    f"expecting {width} features as input; pass the views in the fitted order"
                )
        return views, layout, present

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        widths = self.n_features_per_view_
        if not len(widths) == len(self._view_columns_) == len(self.view_weights_):
            raise ValueError("the views' sizes and weights differ in number")
        if hasattr(self, "_scalings_"):
            for fitted, width in zip(self._scalings_, widths, strict=True):
                check_loaded_scaling(fitted, width)
