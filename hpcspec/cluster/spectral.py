"""Spectral clustering (Ng, Jordan and Weiss 2001)."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from mpi4py import MPI
from sklearn.base import ClusterMixin

from hpcspec.cluster.leftovers import adopt_leftovers, components_to_keep
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.graph.components import Components
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.eigensolver import lowest_eigenpairs
from hpcspec.linalg.kmeans import kmeans, number_by_first_row
from hpcspec.linalg.tall import fix_signs, unit_rows
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report


class SpectralClustering(ClusterMixin, GraphEstimator):
    """k-means on the unit rows of the `n_clusters` lowest eigenvectors of L u = lambda D u.

    `fit` is collective: every rank passes its own consecutive rows, and the same options. The
    options are described in docs/clustering.md, and those of the graph in docs/graphs.md.

    Attributes:
        labels_: This rank's labels, numbered in order of first occurrence.
        embedding_: This rank's rows that k-means clustered, shape (n_local, n_clusters).
        eigenvalues_: The eigenvalues, or None if the solve stopped once the labels were settled.
        report_: Stage times, recall, components, residuals and warnings, as plain JSON values.
    """

    n_clusters: int
    eigen_solver: str
    tol: float
    max_iter: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "local",
        gamma: float | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        symmetrise: str | None = None,
        scale: str | None = None,
        eigen_solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int = 500,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        """Cluster this rank's rows of features, or of W if `affinity="precomputed"`."""
        comm, seed, report = self._begin_fit()
        k = check_count("n_clusters", self.n_clusters)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "slepc"))
        check_positive("tol", self.tol, maximum=0.1)
        check_count("max_iter", self.max_iter)
        X, layout = self._checked_input(X, report)
        if k > layout.n:
            raise InputError(f"n_clusters={k} is more than the {layout.n} samples")
        graph = self._graph(X, layout, seed, report)
        components = self._components(graph, k, report)
        n_kept = components_to_keep(components, k, layout.n)
        self._warn_of_components(components, n_kept, report)

        kept = components.rank < n_kept
        core = graph.restricted(kept) if n_kept < components.count else graph
        rows, labels = self._cluster(core, components.rank[kept], n_kept, seed, report)
        with report.stage("labels"):
            self.embedding_ = layout.place(rows, core.ids)
            labels = layout.place(labels, core.ids, fill=-1)
            if n_kept < components.count:
                features = None if self.affinity == "precomputed" else X
                adopt_leftovers(labels, k, features, layout, graph, components)
            self.labels_ = number_by_first_row(comm, labels, layout.start, k)
        sizes = np.trim_zeros(reduced(comm, np.bincount(self.labels_, minlength=k)))
        report.facts["clusters"] = {"sizes": sizes.tolist()}
        if len(sizes) < k:
            report.warn(f"found {len(sizes)} clusters, not {k}: too few rows embed differently")
        self.report_ = report.facts
        return self

    def _cluster(
        self, graph: Adjacency, component: np.ndarray, n_components: int, seed: int, report: Report
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unit rows and the labels of the graph's vertices."""
        k = int(self.n_clusters)
        self.eigenvalues_: np.ndarray | None = np.zeros(k)
        if n_components == k:
            report.facts["eigensolver"] = {"solver": "components", "converged": True}
            return (component[:, None] == np.arange(k)).astype(np.float32), component
        with report.stage("eigensolve"):
            pairs = lowest_eigenpairs(
                graph,
                component,
                k,
                seed=seed,
                report=report,
                tol=self.tol,
                max_iter=self.max_iter,
                labels_suffice=self.eigen_solver == "auto",
            )
        self.eigenvalues_ = pairs.values if pairs.converged else None
        with report.stage("labels"):
            fix_signs(report.comm, pairs.vectors, graph.ids)
            leverage = graph.degrees * np.einsum("ij,ij->i", pairs.vectors, pairs.vectors)
            rows = unit_rows(pairs.vectors)
            return rows, kmeans(report.comm, rows, graph.ids, leverage, k, seed)

    def _warn_of_components(self, components: Components, n_kept: int, report: Report) -> None:
        if components.count in (1, self.n_clusters):
            return
        if n_kept == components.count:
            report.warn(
                f"{components.describe()}, which take as many of the {self.n_clusters} clusters; "
                f"if they should not, {self._how_to_connect()}"
            )
            return
        where = "the largest cluster" if self.affinity == "precomputed" else "the nearest cluster"
        report.warn(
            f"{components.describe()}. The {self.n_clusters} clusters were found in the largest "
            f"{n_kept}, and each other component joined {where} whole. Ask for "
            f"{components.count:,} clusters to keep them apart, or {self._how_to_connect()}"
        )
