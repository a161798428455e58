"""The landmark form of the LRGO estimator: its fit, its new samples and its part of a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from hpcspec.core.footprint import planned
from hpcspec.core.new_points import LACKS_TRAINING_ROWS
from hpcspec.core.options import check_count
from hpcspec.linalg.kmeans import cluster_totals, nearest_centres
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.low_rank import Consensus, noise_rows
from hpcspec.multiview.low_rank_landmarks import (
    FrozenPass,
    LandmarkGraph,
    Placed,
    Placer,
    embedding_projection,
    without_own,
)
from hpcspec.multiview.low_rank_steps import ViewGraphs
from hpcspec.multiview.sampling import packed, unpacked
from hpcspec.multiview.transitions import (
    TIGHTNESS_DIGITS,
    WHOLE_MATRICES,
    ConsensusEstimator,
    are_unrelated,
    cluster_directions,
    tightness,
)
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout, gather_rows

Solver = Callable[[ViewGraphs], Consensus]

_FITTED_ROWS = 10_000


class LandmarkForm(ConsensusEstimator):
    """After `_fit_landmarks`, new samples take the frozen pass; else they follow neighbours."""

    n_landmarks: int | None
    _centre_labels_: np.ndarray
    _weighting_: list[Any]
    """The arguments of each LandmarkGraph that follow its landmarks."""

    def _landmark_sizes(self, n: int, counts: tuple[int, int]) -> tuple[int, int]:
        """The landmarks and the fitted rows."""
        # A sample's neighbours among the landmarks should lie in its own cluster.
        usual = max(200, min(20 * counts[0], 1000), 5 * counts[0], 2 * counts[1])
        p = min(planned(self.n_landmarks, usual), n)
        return p, min(max(_FITTED_ROWS, 10 * p), n)

    def _bytes_for_landmarks(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        n, m = sizes[0].rows, len(sizes)
        k = planned(self.n_clusters, 1, n)
        p, fitted = self._landmark_sizes(n, (k, planned(self.n_components, k, n)))
        copies = between(5, 9) + 3 * m * between(
            self.graph == "gaussian", self.graph != "neighbors"
        )
        row = between(16, 40) * self._planned_width(n) + 4 * p * (m + 1) * bool(self.keep_noise)
        shared = sum(size.nbytes for size in sizes) + 8 * p * copies * fitted + row * n
        return shared / ranks + 8 * WHOLE_MATRICES * p**2

    def _memory_remedy(self) -> str:
        return "drop keep_noise, " * bool(self.keep_noise) + "lower n_landmarks"

    def _fit_landmarks(
        self, views: list[Matrix], layout: RowLayout, counts: tuple[int, int], solve: Solver,
        seed: int, report: Report,
    ) -> tuple[np.ndarray, Consensus, dict[str, Any]]:  # fmt: skip
        """Leave the model; return the labels, the sample's consensus and facts. Collective."""
        comm, ids, (k, width) = layout.comm, layout.indices(), counts
        p, n_fitted = self._landmark_sizes(layout.n, counts)
        if p < max(counts):
            raise InputError(f"n_landmarks={p} cannot give {max(counts)} clusters or components")
        dtype = np.float64 if n_fitted == layout.n else np.float32
        views = self._scaled(views, layout, report)
        chosen, sample = (
            RowSample(comm, substream(seed, "landmarks"), ids, count).local
            for count in (p, n_fitted)
        )
        self.anchors_ = gather_rows(ids[chosen], comm)
        self._landmarks_ = [packed(gather_rows(X[chosen], comm)) for X in views]

        kinds, tries = ["gaussian" if self.graph == "gaussian" else "neighbors"], []
        for kind in kinds:
            with report.stage("graph"):
                self._weighting_ = [self.n_neighbors, self.width if kind == "gaussian" else None]
                pairs = zip(self._landmark_graphs(), views, strict=True)
                rows = [one.rows(X[sample])[0] for one, X in pairs]
                if self.graph == "auto" and kind == "neighbors":
                    others = [without_own(one, ids[sample], self.anchors_) for one in rows]
                    kinds += ["gaussian"] * are_unrelated(comm, others)
            found = solve(graphs := ViewGraphs.of(rows))
            with report.stage("embedding"):
                frozen = FrozenPass.after(comm, found, dtype)
                # Fitted rows take that pass too, so `transform` gives them their own places.
                S = frozen.consensus(graphs.astype(dtype))
                projection, score = embedding_projection(comm, S, max(counts), seed), 0.0
                if len(kinds) > 1:
                    leading = S @ projection[:, :k]
                    labels = cluster_directions(comm, leading, ids[sample], seed)
                    score = round(tightness(comm, leading, labels), TIGHTNESS_DIGITS)
            tries.append((score, kind, found, frozen, self._weighting_, projection))
        _, kind, found, frozen, self._weighting_, self._projection_ = max(tries, key=itemgetter(0))
        self._frozen_ = vars(frozen).copy()

        with report.stage("embedding"):
            keep = self._keeper(layout.n_local, frozen) if self.keep_noise else None
            coordinates = self._new_linker(layout).links(views, keep).coordinates
        with report.stage("labels"):
            labels = self._centred_labels(coordinates[:, :k], layout, seed)
        self.embedding_ = np.ascontiguousarray(coordinates[:, :width])
        facts = {"form": "landmark", "graph": kind, "landmarks": p, "fitted_rows": n_fitted}
        return labels, found, facts

    def _centred_labels(self, leading: np.ndarray, layout: RowLayout, seed: int) -> np.ndarray:
        """Leave the clusters' centres, and give each row its nearest. Collective."""
        labels = cluster_directions(layout.comm, leading, layout.indices(), seed)
        directions, k = unit_rows(leading), leading.shape[1]
        totals = reduced(layout.comm, cluster_totals(directions, np.ones(len(labels)), labels, k))
        totals = totals[totals[:, -1] > 0]
        self._centres_ = (totals[:, :-1] / totals[:, -1:]).astype(leading.dtype)
        return nearest_centres(directions, self._centres_)

    def _keeper(self, n_local: int, frozen: FrozenPass) -> Any:
        p, dtype = len(frozen.remainder), frozen.remainder.dtype
        self.consensus_ = np.empty((n_local, p), dtype)
        self.noise_ = np.empty((n_local, len(frozen.weights), p), dtype)

        def keep(rows: slice, graphs: ViewGraphs, S: np.ndarray) -> None:
            self.consensus_[rows], self.noise_[rows] = S, noise_rows(graphs, S, frozen.limit)

        return keep

    def _landmark_graphs(self) -> list[LandmarkGraph]:
        return [
            LandmarkGraph(unpacked(parts, (len(self.anchors_), width)), *self._weighting_)
            for parts, width in zip(self._landmarks_, self.n_features_per_view_, strict=True)
        ]

    def _new_linker(self, layout: RowLayout) -> Any:
        if not hasattr(self, "_frozen_"):
            return super()._new_linker(layout)
        if not hasattr(self, "_landmarks_"):
            raise InputError(LACKS_TRAINING_ROWS)
        frozen = FrozenPass(**self._frozen_)
        return Placer(layout, self._landmark_graphs(), frozen, self._projection_)

    def _labels_along(self, links: Any) -> np.ndarray:
        if not isinstance(links, Placed):
            return super()._labels_along(links)
        directions = unit_rows(links.coordinates[:, : self.n_clusters_])
        return self._centre_labels_[nearest_centres(directions, self._centres_)]

    def _embedding_along(self, links: Any) -> np.ndarray:
        if not isinstance(links, Placed):
            return super()._embedding_along(links)
        return np.ascontiguousarray(links.coordinates[:, : self.embedding_.shape[1]])

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        if not hasattr(self, "_frozen_"):
            return
        FrozenPass(**self._frozen_).check(len(self.view_weights_))
        p, k = len(self._frozen_["remainder"]), self.n_clusters_
        if (
            (len(self.anchors_), *self._projection_.shape) != (p, p, max(k, self._n_features_out))
            or not 0 < len(self._centres_) <= len(self._centre_labels_)
            or self._centres_.shape[1:] != (k,)
        ):
            raise ValueError("the landmarks, the projection and the centres differ in shape")
        if hasattr(self, "_landmarks_"):
            check_count("n_neighbors", self._weighting_[0])
            self._landmark_graphs()
