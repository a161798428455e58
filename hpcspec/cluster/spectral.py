"""Spectral clustering (Ng, Jordan and Weiss 2001)."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.assign import METHODS
from hpcspec.cluster.gaps import MOST_CLUSTERS
from hpcspec.cluster.leftovers import NOMINAL_CLUSTERS, remedy_for
from hpcspec.cluster.partitioner import Partition, Partitioner, Settings
from hpcspec.cluster.regularisation import Attempt, attempt, best_attempt
from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.graph_estimator import reported_components
from hpcspec.core.new_points import EmbedsNewRows, LabelsNewRows, RemembersGraph
from hpcspec.core.numbering import names_and_sizes
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scikit_learn import ClusterMixin
from hpcspec.graph.components import Components
from hpcspec.linalg.tall import unit_rows
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.planning import Bytes
from hpcspec.parallel.report import Report

_MOST_REGULARISATION = 1000


class SpectralClustering(ClusterMixin, LabelsNewRows, EmbedsNewRows, RemembersGraph):
    """Clusters of the rows of the lowest eigenvectors of (L + tau I) u = lambda (D + tau I) u.

    `fit` is collective: every rank passes its own consecutive rows, and the same options. The
    options are described in docs/clustering.md, and those of the graph in docs/graphs.md.

    Attributes:
        labels_: This rank's labels, numbered in order of first occurrence. With a list of counts
            as `n_clusters`, a column for each.
        n_clusters_: The count or counts that were given, or the one chosen.
        embedding_: This rank's rows that were clustered, a column for each of the most clusters.
        eigenvalues_: The eigenvalues, or None if the solve stopped once the labels were settled.
        report_: Stage times, recall, components, residuals and warnings, as plain JSON values.
    """

    n_clusters: int | Sequence[int] | None
    max_clusters: int | None
    regularisation: str | float
    assign_labels: str
    unit_rows: bool
    eigen_solver: str
    tol: float
    max_iter: int

    def __init__(
        self,
        n_clusters: int | Sequence[int] | None = 8,
        *,
        max_clusters: int | None = None,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "local",
        gamma: float | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        symmetrise: str | None = None,
        scale: str | None = None,
        regularisation: str | float = "auto",
        assign_labels: str = "kmeans",
        unit_rows: bool = True,
        eigen_solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int = 500,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        """Cluster this rank's rows of features, or of W if `affinity="precomputed"`."""
        _, seed, report = self._begin_fit()
        counts, settings = self._checked_counts(), self._checked_settings(seed)
        X, layout = self._checked_input(X, report)
        if counts and max(counts) > layout.n:
            raise InputError(f"n_clusters={max(counts)} is more than the {layout.n} samples")
        most = max(counts) if counts else self.max_clusters or 1
        likely = max(counts) if counts else NOMINAL_CLUSTERS
        graph, layout = self._merged_graph(X, layout, seed, report, most, likely)
        listed = max(counts) if counts else (self.max_clusters or MOST_CLUSTERS) + 1
        components = reported_components(graph, listed, report, layout)
        features = None if self.affinity == "precomputed" else X
        partitioner = Partitioner(graph, components, features, layout, settings, report)
        if isinstance(self.regularisation, str):
            best, reason, tried = best_attempt(partitioner, counts)
        else:
            best = attempt(partitioner, counts, float(self.regularisation))
            reason, tried = "given", []
        report.facts["regularisation"] = {"tau": best.share, "reason": reason, "tried": tried}
        self._keep(best, partitioner, counts)
        self.report_ = report.facts
        return self

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        is_exact = self.eigen_solver == "slepc"
        if self.n_clusters is None:
            return graph.choosing(self.max_clusters, is_exact)
        counts = [planned(k, 1, n) for k in np.ravel(self.n_clusters)]
        return graph.eigensolve(max(counts, default=1), is_exact)

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        return unit_rows(sums) if self.unit_rows else super()._extended(sums, degrees)

    def _checked_counts(self) -> list[int] | None:
        given = self.n_clusters
        if given is None:
            return None
        if self.max_clusters is not None:
            raise InputError("max_clusters applies only when n_clusters is left to be chosen")
        is_list = isinstance(given, list | tuple | range) or np.ndim(given) == 1
        counts = [check_count("n_clusters", k) for k in (given if is_list else [given])]  # type: ignore[union-attr]
        if not counts or len(set(counts)) < len(counts):
            raise InputError(f"n_clusters must list at least one count and none twice, not {given}")
        return counts

    def _checked_settings(self, seed: int) -> Settings:
        if self.max_clusters is not None:
            check_count("max_clusters", self.max_clusters, minimum=2)
        share = self.regularisation
        is_number = isinstance(share, numbers.Real) and not isinstance(share, bool)
        if not (0 <= float(share) <= _MOST_REGULARISATION if is_number else share == "auto"):
            raise InputError(
                f"regularisation must be 'auto' or a number from 0 to {_MOST_REGULARISATION}, "
                f"not {share!r}"
            )
        check_choice("assign_labels", self.assign_labels, METHODS)
        if not isinstance(self.unit_rows, bool | np.bool_):
            raise InputError(f"unit_rows must be True or False, not {self.unit_rows!r}")
        check_choice("eigen_solver", self.eigen_solver, ("auto", "slepc"))
        return Settings(
            self.assign_labels,
            bool(self.unit_rows),
            may_stop_early=self.eigen_solver == "auto",
            tol=check_positive("tol", self.tol, maximum=0.1),
            max_iter=check_count("max_iter", self.max_iter),
            max_clusters=self.max_clusters,
            seed=seed,
        )

    def _keep(self, best: Attempt, partitioner: Partitioner, counts: list[int] | None) -> None:
        """Set the fitted attributes, in the user's row order, and report on them."""
        report, last = partitioner.report, best.partitions[-1]
        report.facts["eigensolver"] = last.solver_facts
        self.eigenvalues_ = last.eigenvalues if last.solver_facts["converged"] else None
        self._warn_of_components(partitioner.components, last, report)
        with report.stage("labels"):
            self.embedding_ = partitioner.layout.place(last.rows, last.ids)
            results = {p.n_clusters: _numbered(p, partitioner) for p in best.partitions}
        self.n_clusters_: int | list[int] = last.n_clusters
        if counts and not isinstance(self.n_clusters, numbers.Integral):
            self.n_clusters_ = counts
            self.labels_ = np.column_stack([results[k][0] for k in counts])
            report.facts["sweep"] = [{"n_clusters": k, **results[k][1]} for k in counts]
        else:
            self.labels_, report.facts["clusters"] = results[last.n_clusters]
        is_settled = last.merged_from or best.beat_a_spread_one
        if counts and not is_settled and partitioner.is_captured(last):
            remedy = (
                "ModularityClustering" if self.regularisation == "auto" else "regularisation=auto"
            )
            report.warn(
                "the eigenvectors gather on a few small groups, and the modularity is only "
                f"{last.quality['modularity']:.3f}; {remedy} may divide the graph better"
            )
        if best.choice:
            facts = report.facts["choice"] = best.choice.facts(last.n_clusters)
            if not best.choice.is_clear:
                others = ", ".join(str(other["n_clusters"]) for other in facts["candidates"][1:])
                report.warn(
                    f"the spectrum has no clear gap, so {last.n_clusters} clusters is a guess; "
                    f"compare {others or 'others'} with n_clusters"
                )

    def _warn_of_components(
        self, components: Components, partition: Partition, report: Report
    ) -> None:
        k, n_kept = partition.n_clusters, partition.n_kept
        if components.count == 1 or components.count == n_kept == k:
            return
        may_regularise = self.affinity == "precomputed" or self.regularisation not in ("auto", 0)
        needs = " with regularisation=0" if may_regularise else ""
        remedy = remedy_for(components, k, self._how_to_connect(), needs)
        if self.affinity == "precomputed":
            remedy += ". Modularity clustering without a count keeps them all apart"
        if n_kept == components.count:
            if _mixes_components(report.comm, partition, components):
                report.warn(f"{components.describe()}, and some of them share a cluster. {remedy}")
            elif self.n_clusters is not None:
                report.warn(
                    f"{components.describe()}, which take as many of the {k} clusters; "
                    f"if they should not, {self._how_to_connect()}"
                )
            return
        where = "the largest cluster" if self.affinity == "precomputed" else "the nearest cluster"
        report.warn(
            f"{components.describe()}. The {k} clusters were found in the largest {n_kept}, and "
            f"each other component joined {where} whole. {remedy}"
        )


def _mixes_components(comm: MPI.Comm, partition: Partition, components: Components) -> bool:
    """Whether a cluster spans components, as k-means may pass over a tiny one. Collective."""
    last = np.zeros(partition.n_clusters, np.int64)
    np.maximum.at(last, partition.labels, components.rank)
    differ = reduced(comm, last, MPI.MAX)[partition.labels] != components.rank
    return comm.allreduce(bool(differ.any()), op=MPI.LOR)


def _numbered(partition: Partition, partitioner: Partitioner) -> tuple[np.ndarray, dict[str, Any]]:
    """The labels in the user's order and without gaps, and the facts about them."""
    layout, k = partitioner.layout, partition.n_clusters
    labels = layout.place(partition.labels, partitioner.graph.ids)
    names, sizes = names_and_sizes(labels, k, layout, partitioner.report)
    origin = {"merged_from": partition.merged_from} if partition.merged_from else {}
    return names[labels], {"sizes": sizes, **partition.quality, **origin}
