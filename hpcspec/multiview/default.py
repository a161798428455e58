"""The recommended multi-view clustering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.modularity import ModularityClustering
from hpcspec.cluster.partitioner import Settings
from hpcspec.cluster.regularisation import Attempt
from hpcspec.cluster.spectral import SpectralClustering
from hpcspec.core.footprint import largest, planned
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.graph.links import Links
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview import joint_space
from hpcspec.multiview.axes import check_loaded_axes
from hpcspec.multiview.by_kind import KINDS
from hpcspec.multiview.completion import check_loaded_donors
from hpcspec.multiview.joint_graph import (
    NARROW_NEIGHBOURS,
    JointGraphs,
    broad_count,
    shortened,
    with_copies_together,
)
from hpcspec.multiview.linked import LinkedViews
from hpcspec.multiview.missing import doubt_targets
from hpcspec.multiview.overlap import require_overlap
from hpcspec.multiview.placing import Placer
from hpcspec.multiview.scaled_chunks import as_csr
from hpcspec.multiview.scaling import kinds_per_view
from hpcspec.multiview.space_fit import SpaceFit
from hpcspec.multiview.weighing import checked_weights
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.eigenmap import LaplacianEigenmap

# While the number of clusters is unknown, the views keep axes enough for many, and a sample gets
# neighbours enough for few.
_MANY_CLUSTERS, _FEW_CLUSTERS = 30, 10
_PLANNED_AXES = 64


class MultiViewClustering(LinkedViews):
    """Scales each view by its kind, weighs the views, and clusters their joint neighbour graph.

    `fit` is collective: every rank passes a list with its own consecutive rows of each view, and
    the same options. They are described in docs/multiview.md.

    Attributes:
        labels_: This rank's labels, numbered in order of first occurrence.
        n_clusters_: The count that was given, or the one chosen.
        view_weights_: Each view's share; they sum to 1.
        embedding_: This rank's rows of the joint graph's eigenmap with `n_components`. Without,
            the rows that k-means clustered, or after modularity those of the joint space.
        report_: What was done to each view and why, stage times and warnings, as JSON values.
    """

    _takes_missing = True

    max_clusters: int | None
    view_weights: Any
    n_neighbors: int | None
    neighbor_search: str
    recall: float | None
    assign_labels: str
    resolution: float

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        max_clusters: int | None = None,
        n_components: int | None = None,
        scale: Any = "auto",
        view_weights: Any = None,
        missing: str = "auto",
        n_neighbors: int | None = None,
        n_landmarks: int | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        assign_labels: str = "kmeans",
        resolution: float = 1.0,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, views: Any, y: None = None, *, mask: Any = None) -> Self:
        """Cluster this rank's samples, given as a list of dense or sparse matrices.

        A sample lacks a view where its row is all NaN, or where `mask` is false.
        """
        comm, seed, report = self._begin_fit()
        self._check_options()
        views, layout, present = self._first_partial_views(views, mask, report)
        doubt_targets(comm, y, mask, len(views))
        k = None if self.n_clusters is None else self._checked_count(layout.n)
        if self.n_components is not None and self.n_components >= layout.n:
            raise InputError(f"n_components={self.n_components} needs more than {layout.n} samples")
        most = self.max_clusters or max(layout.n // 10, 2)
        nominal = k or min(_FEW_CLUSTERS, most)
        require_overlap(present, nominal, report)
        everything = self._joint_rows(
            views, present, layout, k or min(_MANY_CLUSTERS, most), seed, report
        )
        del views
        placed = self._placed(everything, present, layout, k, report)
        spaces = [everything, joint_space.trust(present, self._space_)]
        (rows, trust), sampled, ids = self._landmarks(spaces, layout, nominal, seed, placed)
        has_gaps = comm.allreduce(not present[:, joint_space.joined_views(self._space_)].all())
        self._cluster(rows, trust if has_gaps else None, sampled, k, nominal, seed, report)
        self._keep_weights(self._space_["weights"], report)
        self._extend([everything], layout, ids, report, placed)
        return self

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        n = sizes[0].rows
        k = planned(self.n_clusters, _FEW_CLUSTERS)
        count = planned(self.n_neighbors, max(broad_count(n, k), NARROW_NEIGHBOURS))
        joint = Size(n, sum(min(size.columns, _PLANNED_AXES) for size in sizes), 4)
        joining = between(1, 2.5) * joint.nbytes / ranks
        return largest(joining, self._bytes_for_spaces([joint], count, ranks))

    def _cluster(
        self, rows: Any, trust: Any, layout: RowLayout, k: int | None, nominal: int, seed: int,
        report: Report,
    ) -> None:  # fmt: skip
        fixed, usual = self.n_neighbors, broad_count(layout.n, nominal)
        if joint_space.link_views(self._space_):
            fixed = fixed or usual  # Mates have drawn together, and a narrow graph would part them.
        count = fixed or max(usual, NARROW_NEIGHBOURS)
        neighbours = self._neighbours(rows, layout, count, seed, report)
        self._remember(rows, shortened(neighbours, NARROW_NEIGHBOURS), seed)
        report.facts["neighbors"] = neighbours.facts
        settings = Settings("kmeans", True, True, 1e-6, 500, self.max_clusters, seed)
        graphs = JointGraphs(neighbours, fixed, rows, trust, layout, settings, report)

        divider: ModularityClustering | SpectralClustering
        if self.assign_labels == "modularity":
            partitioner = graphs.broad(nominal)
            divider = ModularityClustering(k, resolution=self.resolution)
            divider._divide(partitioner.graph, layout, seed, report)
            self.embedding_ = rows.copy()
        else:
            choice = None if k or layout.n < 3 else graphs.choose()
            made, partitioner = graphs.partition(choice.counts[0] if choice else k or 1)
            divider = SpectralClustering(k)
            divider._keep(Attempt(0.0, made.partitions, choice), partitioner, [k] if k else None)
            self.embedding_ = divider.embedding_
        if self.n_components is not None:
            eigenmap = LaplacianEigenmap(self.n_components, tol=1e-4)
            eigenmap._embed(partitioner.graph, layout, seed, report)
            self.embedding_ = eigenmap.embedding_
        self.labels_, self.n_clusters_ = divider.labels_, divider.n_clusters_
        if layout.comm.allreduce(not neighbours.squares[:, 0].all(), op=MPI.LOR):
            self.labels_ = with_copies_together(self.labels_, rows, layout, report)

    def _check_options(self) -> None:
        for name, least in (("max_clusters", 2), ("n_components", 1), ("n_neighbors", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        check_choice("neighbor_search", self.neighbor_search, ("auto", "exact", "approximate"))
        if self.recall is not None:
            check_positive("recall", self.recall, maximum=1)
        check_choice("assign_labels", self.assign_labels, ("kmeans", "modularity"))
        by_modularity = self.assign_labels == "modularity"
        if check_positive("resolution", self.resolution) != 1 and not by_modularity:
            raise InputError("resolution applies only with assign_labels='modularity'")
        if self.max_clusters is not None and (self.n_clusters is not None or by_modularity):
            raise InputError("max_clusters applies only when k-means is to choose n_clusters")

    def _joint_rows(
        self, views: list[Matrix], present: np.ndarray, layout: RowLayout, k: int, seed: int,
        report: Report,
    ) -> np.ndarray:  # fmt: skip
        kinds = kinds_per_view(self.scale, len(views), KINDS)
        weights = checked_weights(self.view_weights, len(views))
        fit = SpaceFit(views, present, layout, kinds, weights, k, seed, report)
        self._space_, self._landmark_donors_ = fit.space, fit.donors
        links = {f"links_{v}": as_csr(views[v]).copy() for v in joint_space.link_views(fit.space)}
        if links:
            self._training_rows_: dict[str, Any] = {"unlinked": fit.unlinked, **links}
        return fit.rows

    def _placed(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        layout: RowLayout,
        k: int | None,
        report: Report,
    ) -> np.ndarray | None:
        """The samples of which anything is known, unless all. The rest would be a cluster at 0."""
        placed = joint_space.are_known(rows, present, self._space_)
        count = layout.comm.allreduce(int(placed.sum()))
        if count == layout.n or count <= max(k or 2, self.n_components or 0):
            return None
        report.warn(
            f"{layout.n - count:,} samples have only views that say nothing of them, so they "
            "joined the largest cluster"
        )
        return placed

    def predict(self, views: Any, *, mask: Any = None, return_outliers: bool = False) -> Any:
        """Label this rank's new samples by a vote of their fitted neighbours. Collective.

        Outliers get a warning, or with `return_outliers` the result is (labels, is_outlier).
        """
        links = self._links(views, mask)
        return self._answer(self._labels_along(links), links, return_outliers)

    def transform(self, views: Any, *, mask: Any = None, return_outliers: bool = False) -> Any:
        """Embed this rank's new samples, in the way of `predict`. Collective."""
        links = self._links(views, mask)
        return self._answer(self._embedding_along(links), links, return_outliers)

    def fit_transform(self, views: Any, y: None = None, *, mask: Any = None) -> np.ndarray:
        """Fit, and return `embedding_`."""
        return self.fit(views, y, mask=mask).embedding_

    def fit_predict(self, views: Any, y: None = None, *, mask: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(views, y, mask=mask).labels_

    def _links(self, X: Any, mask: Any = None) -> Links:
        linker = self._ready()
        views, _, present = self._new_partial_views(X, mask)
        if "placer" not in self._cache or self._cache["placer"].linker is not linker:
            fitted = getattr(self, "_training_rows_", {})
            self._cache["placer"] = Placer(linker, self._space_, self._landmark_donors_, fitted)
        return self._cache["placer"].links(views, present)

    def _space_widths(self) -> list[int]:
        return [joint_space.width(self._space_)]

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        are_unit = self.n_components is None and self.assign_labels == "kmeans"
        return unit_rows(sums) if are_unit else super()._extended(sums, degrees)

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        for fitted, width in zip(self._space_["maps"], self.n_features_per_view_, strict=True):
            if fitted:
                check_loaded_axes(fitted, width)
        if hasattr(self, "_landmark_donors_"):
            maps = (self._space_["maps"][v] for v in joint_space.joined_views(self._space_))
            check_loaded_donors(self._landmark_donors_, [len(fitted["origin"]) for fitted in maps])
        for v in joint_space.link_views(self._space_) if hasattr(self, "_training_rows_") else ():
            widths = [self._training_rows_[name].shape[1] for name in (f"links_{v}", "unlinked")]
            if widths != [self.n_features_per_view_[v], *self._space_widths()]:
                raise ValueError("the training rows' links do not fit the views")
