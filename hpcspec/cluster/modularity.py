"""Communities that maximise modularity (Newman 2006)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.communities.connected import connected_communities
from hpcspec.cluster.communities.fixed_count import merged_communities
from hpcspec.cluster.communities.level import Level, looked_up
from hpcspec.cluster.communities.moves import Rules
from hpcspec.cluster.communities.search import communities, improved
from hpcspec.cluster.leftovers import NOMINAL_CLUSTERS
from hpcspec.core.footprint import GraphPlan, largest, planned
from hpcspec.core.new_points import LabelsNewRows, RemembersGraph
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scikit_learn import ClusterMixin
from hpcspec.graph.modularity import top_modularity_pairs
from hpcspec.graph.quality import partition_quality
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.kmeans import kmeans
from hpcspec.linalg.tall import unit_rows
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.planning import Bytes
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout

# Beyond this the eigensolve would dwarf the rest of the fit, in time and in memory.
_MOST_EIGENVECTORS = 256
_NEGLIGIBLE = 1e-6
_HIGHEST_RESOLUTION = 1e15


class ModularityClustering(ClusterMixin, LabelsNewRows, RemembersGraph):
    """The partition of highest Q = sum over communities of inside / vol - resolution (v / vol)^2.

    Without `n_clusters`, multilevel moves choose the count, and every community is connected.
    With it, the better of two starts is returned, each refined by moves that keep the count:
    k-means on the modularity matrix's leading eigenvectors, and the multilevel communities merged.

    `fit` is collective: every rank passes its own consecutive rows, and the same options. The
    options are described in docs/modularity.md, and those of the graph in docs/graphs.md.

    Attributes:
        labels_: This rank's labels, numbered in order of first occurrence.
        n_clusters_: The number of communities.
        modularity_: Their Q, at the given resolution.
        embedding_: This rank's rows of the n_clusters - 1 eigenvectors, or None without a solve.
        eigenvalues_: Their eigenvalues, descending, or None.
        report_: Stage times, sizes, each start's Q and warnings, as plain JSON values.
    """

    n_clusters: int | None
    resolution: float
    start: str
    tol: float
    max_iter: int

    def __init__(
        self,
        n_clusters: int | None = None,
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
        resolution: float = 1.0,
        start: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 500,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        """Cluster this rank's rows of features, or of W if `affinity="precomputed"`."""
        _, seed, report = self._begin_fit()
        k = self._checked_count()
        check_positive("resolution", self.resolution, _HIGHEST_RESOLUTION)
        X, layout = self._checked_input(X, report)
        if k is not None and k > layout.n:
            raise InputError(f"n_clusters={k} is more than the {layout.n} samples")
        graph, layout = self._merged_graph(X, layout, seed, report, k or 1, k or NOMINAL_CLUSTERS)
        self._divide(graph, layout, seed, report)
        self.report_ = report.facts
        return self

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        count = planned(self.n_clusters, 1, n) - 1
        if self.start == "spectral" or (self.start == "auto" and 0 < count <= _MOST_EIGENVECTORS):
            return largest(graph.communities(), graph.eigensolve(count, is_exact=True))
        return graph.communities()

    def _divide(self, graph: Adjacency, layout: RowLayout, seed: int, report: Report) -> None:
        comm, k, rules = layout.comm, self._checked_count(), Rules(float(self.resolution), seed)
        self.embedding_: np.ndarray | None = None
        self.eigenvalues_: np.ndarray | None = None
        if not report.facts["graph"]["edges"]:
            first_rows = _without_edges(graph, k, report)
        elif k is None:
            with report.stage("communities"):
                level = Level.of(graph)
                first_rows = connected_communities(level, communities(level, rules), rules)
        elif k == 1:
            first_rows = np.zeros_like(graph.ids)
        else:
            level = Level.of(graph)
            starts = self._starts(graph, level, layout, k, rules, report)
            with report.stage("refinement"):
                first_rows = _best_refined(level, starts, k, rules, report)

        with report.stage("labels"):
            quality = partition_quality(graph, first_rows, rules.resolution)
            self.labels_, self.n_clusters_ = _numbered(layout, layout.place(first_rows, graph.ids))
            sizes = reduced(comm, np.bincount(self.labels_, minlength=self.n_clusters_))
        if k is not None and self.n_clusters_ < k:
            report.warn(
                f"found {self.n_clusters_} communities, not {k}: too few rows embed differently; "
                "start='auto' always finds as many as asked"
            )
        self.modularity_ = quality["modularity"]
        report.facts["clusters"] = {"sizes": sizes.tolist(), **quality}

    def _checked_count(self) -> int | None:
        check_choice("start", self.start, ("auto", "spectral", "multilevel"))
        check_positive("tol", self.tol, maximum=0.1)
        check_count("max_iter", self.max_iter)
        if self.n_clusters is not None:
            return check_count("n_clusters", self.n_clusters)
        if self.start == "spectral":
            raise InputError("start='spectral' needs n_clusters, the number of communities")
        return None

    def _starts(
        self,
        graph: Adjacency,
        level: Level,
        layout: RowLayout,
        k: int,
        rules: Rules,
        report: Report,
    ) -> dict[str, np.ndarray]:
        """Labels below k by each method that `start` allows."""
        if self.start == "spectral":
            return {"spectral": self._spectral_labels(graph, layout, k, rules, report)}
        with report.stage("communities"):
            starts = {"multilevel": merged_communities(level, k, rules)}
        if self.start == "auto" and k - 1 <= _MOST_EIGENVECTORS:
            try:
                starts["spectral"] = self._spectral_labels(graph, layout, k, rules, report)
            except (ConvergenceError, InputError) as failure:
                report.facts.pop("eigensolver", None)
                report.warn(f"only the multilevel start was used, as the other failed: {failure}")
        return starts

    def _spectral_labels(
        self, graph: Adjacency, layout: RowLayout, k: int, rules: Rules, report: Report
    ) -> np.ndarray:
        with report.stage("eigensolve"):
            values, vectors = top_modularity_pairs(
                graph,
                k - 1,
                resolution=rules.resolution,
                seed=rules.seed,
                report=report,
                tol=self.tol,
                max_iter=self.max_iter,
            )
        with report.stage("labels"):
            self.eigenvalues_, self.embedding_ = values, layout.place(vectors, graph.ids)
            # Only directions of positive eigenvalue can raise Q.
            rows = vectors[:, : max(int((values > _NEGLIGIBLE * abs(values).max()).sum()), 1)]
            leverage = np.einsum("ij,ij->i", rows, rows)
            # At unit length, a row of rounding errors would look like any other.
            rows = unit_rows(rows * (leverage > _NEGLIGIBLE**2 / layout.n)[:, None])
            return kmeans(report.comm, rows, graph.ids, leverage, k, rules.seed)


def _best_refined(
    level: Level, starts: dict[str, np.ndarray], k: int, rules: Rules, report: Report
) -> np.ndarray:
    """For each vertex, the lowest id in its community, from the start that ends best."""
    found, facts = {}, {}
    for name, labels in starts.items():
        found[name] = improved(level, labels, k, replace(rules, keep_count=True))
        facts[name] = {
            "communities": level.numbered(found[name]).layout.n,
            "before_refinement": level.modularity(labels, rules.resolution),
            "modularity": level.modularity(found[name], rules.resolution),
        }
    best = max(facts, key=lambda name: (facts[name]["communities"], facts[name]["modularity"]))
    report.facts["starts"] = {**facts, "chosen": best}
    return level.least_of_each(found[best], level.layout.n, level.graph.ids)


def _without_edges(graph: Adjacency, k: int | None, report: Report) -> np.ndarray:
    outcome = "each vertex is a community" if k is None else "the vertices were dealt out in turn"
    report.warn(f"the graph has no edges, so {outcome} and the modularity is 0")
    return graph.ids if k is None else graph.ids % k


def _numbered(layout: RowLayout, first_rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Labels 0, 1, ... and their count, from the first row of each row's community. Collective."""
    is_first = first_rows == layout.indices()
    firsts = RowLayout.of(layout.comm, int(is_first.sum()))
    return looked_up(Halo(layout, first_rows), np.cumsum(is_first) + (firsts.start - 1)), firsts.n
