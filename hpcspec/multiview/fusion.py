"""What the methods that fuse the views' graphs share: all but the way to their vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from hpcspec.core.footprint import planned
from hpcspec.core.options import check_choice, check_count
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.gaussian import check_width, gaussian_rows, require_square_matrices
from hpcspec.multiview.graphs import adaptive_graph, in_order_of, summed_graph
from hpcspec.multiview.linked import LinkedViews
from hpcspec.multiview.pieces import Pieces, clustered, unit_embedding
from hpcspec.multiview.sampling import is_constant
from hpcspec.multiview.spectra import GaussianSpectra, NeighbourSpectra, Spectra
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout


def side_by_side(views: list[Matrix]) -> Matrix:
    """The views' columns as one matrix, which is sparse if any of them is."""
    if any(sp.issparse(X) for X in views):
        return sp.csr_array(sp.hstack([sp.csr_array(X) for X in views], format="csr"))
    return np.hstack(views)


class GraphFusion(LinkedViews):
    """Builds a graph for each view, and clusters the unit rows of the vectors from `_fuse`.

    `fit` is collective: every rank passes its own consecutive rows of each view, and the same
    options. The options are described in docs/multiview-graphs.md.

    Attributes:
        labels_: This rank's labels, numbered in order of first occurrence.
        embedding_: This rank's rows that were clustered.
        view_weights_: The views' weights, which sum to 1. A constant view has none.
        report_: Stage times, recall, solver facts and warnings, as plain JSON values.
    """

    _GRAPHS: ClassVar[tuple[str, ...]] = ("neighbors", "gaussian")
    _ADDS_GRAPHS: ClassVar[bool] = False

    n_components: int | None
    graph: str
    n_neighbors: int
    width: str | float

    def _fuse(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal vectors and each graph's weight; here, those of one graph. Collective."""
        return spectra.leading(np.ones(1)), np.ones(1)

    def _check_options(self) -> None:
        check_choice("graph", self.graph, self._GRAPHS)
        check_count("n_neighbors", self.n_neighbors)
        check_width(self.width)

    def _is_gaussian(self, n: int) -> bool:
        return self.graph == "gaussian"

    def _square_matrices(self, n_views: int) -> int:
        """How many are held at once, with one for the distances being sorted or added."""
        return 1 + (min(n_views, 2) if self._ADDS_GRAPHS else n_views)

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        if self._is_gaussian(sizes[0].rows):  # Its n x n matrices have a check of their own.
            return 0
        return self._bytes_for_spaces(sizes, planned(self.n_neighbors, 1) + 1, ranks)

    def _fit_spaces(
        self, views: list[Matrix], varies: np.ndarray, layout: RowLayout
    ) -> tuple[list[Matrix], np.ndarray]:
        """`_spaces` of the scaled views, and which of them get a graph. Collective."""
        return views, varies

    def fit(self, views: Any, y: None = None) -> Self:
        """Cluster this rank's rows of a list of views."""
        _, seed, report = self._begin_fit()
        self._check_options()
        views, layout = self._first_views(views, report)
        k = self._checked_count(layout.n)
        count = self._checked_count(layout.n, "n_components", k)
        is_gaussian = self._is_gaussian(layout.n)
        report.facts["graph"] = {"kind": "gaussian" if is_gaussian else "neighbors"}
        if is_gaussian:
            work = f"{type(self).__name__} on Gaussian graphs"
            matrices = self._square_matrices(len(views))
            require_square_matrices(layout, matrices, work, "use graph='neighbors'")
        views = self._scaled(views, layout, report)
        varies = np.array([not is_constant(X, layout) for X in views])
        for v in np.flatnonzero(~varies):
            report.warn(f"views[{v}] is the same for all samples, and was left out")
        spaces, is_used = self._fit_spaces(views, varies, layout)
        del views
        everything, whole = spaces, layout
        spaces, layout, ids = self._landmarks(everything, whole, k, seed)
        if is_gaussian and layout.n < whole.n:
            raise InputError("n_landmarks applies only with graph='neighbors'")
        graphs = self._neighbour_graphs(spaces, is_used & (not is_gaussian), layout, seed, report)
        if not varies.any():
            self._as_one_cluster(k, count, layout, report)
            self._extend(everything, whole, ids, report)
            return self

        used = [spaces[v] for v in np.flatnonzero(is_used)]
        pieces, spectra = None, Spectra(count, seed, report)
        with report.stage("graph"):
            if is_gaussian:
                spectra = GaussianSpectra(self._dense(used, layout), layout, count, seed, report)
            else:
                graphs = [summed_graph(graphs)] if self._ADDS_GRAPHS else graphs
                if pieces := Pieces.of(graphs, max(k, count)):
                    pieces.warn(k, report)
                    graphs = list(map(pieces.core, graphs))
                spectra = NeighbourSpectra(graphs, min(count, graphs[0].layout.n), seed, report)
            del graphs
        spectra.views = np.flatnonzero(is_used)
        with report.stage("eigensolve"):
            vectors, shares = self._fuse(spectra)
        with report.stage("labels"):
            rows, leverage = unit_embedding(spectra, vectors)
            are_clusters = pieces and pieces.n_kept == k
            found = (
                pieces.numbers()
                if pieces and are_clusters
                else clustered(spectra, rows, leverage, k)
            )
            if pieces:
                labels = pieces.completed(found, k, lambda: side_by_side(used), layout)
            else:
                labels = layout.place(found, spectra.ids)
            rows = np.pad(rows, ((0, 0), (0, count - rows.shape[1])))
            self.embedding_ = layout.place(rows, spectra.ids)
        weights = np.zeros(len(varies))
        weights[varies] = shares
        self._finish(labels, k, weights / weights.sum(), layout, report)
        self._extend(everything, whole, ids, report)
        return self

    def _neighbour_graphs(
        self, spaces: list[Matrix], is_wanted: np.ndarray, layout: RowLayout, seed: int,
        report: Report,
    ) -> list[Adjacency]:  # fmt: skip
        """Search all spaces, as new samples need. The graphs take the first one's order."""
        graphs: list[Adjacency] = []
        for X, wanted in zip(spaces, is_wanted, strict=True):
            neighbours = self._search(X, layout, self.n_neighbors + 1, seed, report)
            if wanted:
                with report.stage("graph"):
                    if graphs:
                        neighbours = in_order_of(neighbours, graphs[0].layout, graphs[0].ids)
                    graphs.append(adaptive_graph(neighbours))
            del neighbours
        return graphs

    def _dense(self, spaces: list[Matrix], layout: RowLayout) -> list[np.ndarray]:
        graphs = [gaussian_rows(spaces[0], layout, self.width)]
        for X in spaces[1:]:
            graphs.append(gaussian_rows(X, layout, self.width))
            if self._ADDS_GRAPHS:
                graphs[0] += graphs.pop()
        return graphs

    def _as_one_cluster(self, k: int, count: int, layout: RowLayout, report: Report) -> None:
        m = len(self.n_features_per_view_)
        self.embedding_ = np.tile(np.eye(1, count), (layout.n_local, 1))
        self._finish(np.zeros(layout.n_local, int), k, np.full(m, 1 / m), layout, report)

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        if hasattr(self, "_lacks_first_"):  # `hpcspec embed` has dropped a coordinate.
            return super()._extended(sums, degrees)
        return unit_rows(sums)


class IteratedFusion(GraphFusion):
    """A method that works in rounds.

    Attributes:
        n_iter_: The rounds that were made.
    """

    max_iter: int
    n_iter_: int

    def _check_options(self) -> None:
        super()._check_options()
        check_count("max_iter", self.max_iter)

    def _as_one_cluster(self, k: int, count: int, layout: RowLayout, report: Report) -> None:
        self.n_iter_ = 0
        super()._as_one_cluster(k, count, layout, report)
