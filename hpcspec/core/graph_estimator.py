"""The base of estimators that work on a graph: built from features, or given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.core.base import Estimator
from hpcspec.core.footprint import GraphPlan, largest, planned
from hpcspec.core.inputs import as_sparse
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scaling import fit_scaling
from hpcspec.graph.components import Components
from hpcspec.graph.copies import MergedLayout, merged_if_crowded
from hpcspec.graph.neighbors import Neighbours, find_neighbours
from hpcspec.graph.neighbors.recall import USUAL_RECALL
from hpcspec.graph.precomputed import SYMMETRISE_RULES, given_graph
from hpcspec.graph.weights import Places, neighbour_graph
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.assemble import assemble
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

_SIZES_REPORTED = 20


class GraphEstimator(Estimator):
    affinity: str
    n_neighbors: int
    metric: str
    weights: str
    gamma: float | None
    neighbor_search: str
    recall: float | None
    symmetrise: str | None
    scale: str | None

    def _check_graph_options(self) -> None:
        check_choice("affinity", self.affinity, ("nearest_neighbors", "precomputed"))
        check_count("n_neighbors", self.n_neighbors)
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        check_choice("weights", self.weights, ("local", "connectivity", "gaussian"))
        check_choice("neighbor_search", self.neighbor_search, ("auto", "exact", "approximate"))
        if self.recall is not None:
            check_positive("recall", self.recall, maximum=1)
        check_choice("symmetrise", self.symmetrise, SYMMETRISE_RULES)
        if self.symmetrise is not None and self.affinity != "precomputed":
            raise InputError("symmetrise applies only with affinity='precomputed'")
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
            if self.weights != "gaussian":
                raise InputError("gamma applies only with weights='gaussian'")
        if self.affinity == "precomputed" and self.scale is not None:
            raise InputError("scale applies to features, not to a precomputed affinity")

    def _graph_plan(self, size: Size, ranks: int) -> GraphPlan:
        if self.affinity == "precomputed":
            return GraphPlan.given(size, ranks)
        count = planned(self.n_neighbors, 1)
        return GraphPlan.of_neighbours(size, count, ranks, self.metric == "cosine")

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        """A rank's need at the peak of the work that follows the making of the graph."""
        return 0

    def _bytes_with_graph(
        self, sizes: Sequence[Size], ranks: int, then: Callable[[GraphPlan, int], Bytes]
    ) -> Bytes:
        graph, scaled = self._graph_plan(sizes[0], ranks), self.scale is not None
        return scaled * sizes[0].nbytes / ranks + largest(graph.making, then(graph, sizes[0].rows))

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        return self._bytes_with_graph(sizes, ranks, self._bytes_on_graph)

    def _bytes_for_graph_alone(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        return self._bytes_with_graph(sizes, ranks, lambda graph, _: graph.in_input_order())

    def _checked_input(
        self, X: Any, report: Report, working: Callable[[Sequence[Size], int], Bytes] | None = None
    ) -> tuple[Matrix, RowLayout]:
        """This rank's rows, checked and scaled, and their layout, if the job fits. Collective."""
        self._check_graph_options()
        with report.stage("check"):
            rows, layout = self._first_look(report.comm, X, self.affinity == "precomputed")
            if self.affinity == "precomputed":
                rows = as_sparse(report.comm, rows)
            self._require_memory([Size.of(report.comm, rows)], report, working=working)
            if self.scale is not None:
                scaling = fit_scaling(rows, layout, self.scale)
                self._shift_, self._factor_ = scaling.shift, scaling.factor
                rows = scaling.apply(rows)
        return rows, layout

    def _remember(
        self, comm: MPI.Comm, X: Matrix, neighbours: Neighbours | None, seed: int
    ) -> None:
        """Keep what new rows will need, in an estimator that takes them. Collective."""

    def _graph(self, X: Matrix, layout: RowLayout, seed: int, report: Report) -> Adjacency:
        """The graph with a vertex for each row. Collective."""
        return self._merged_graph(X, layout, seed, report, layout.n)[0]

    def _merged_graph(
        self, X: Matrix, layout: RowLayout, seed: int, report: Report, count: int,
        n_clusters: int | None = None,
    ) -> tuple[Adjacency, RowLayout]:  # fmt: skip
        """The graph for `count` clusters or vectors, and the layout to `place` its results with.

        Where copies crowd the neighbours out, they share a vertex, unless they could well be one of
        about `n_clusters`. Collective.
        """
        if self.affinity == "precomputed":
            with report.stage("graph"):
                graph = given_graph(X, layout, self.symmetrise)
                self._remember(layout.comm, X, None, seed)
        else:
            neighbours = self._nearest(X, layout, seed, report)
            if count < layout.n and (merged := merged_if_crowded(X, layout, neighbours, count)):
                return self._graph_of_distinct(X, merged, neighbours, n_clusters, seed, report)
            with report.stage("graph"):
                graph = self._joined(neighbours, report)
                self._remember(layout.comm, X, neighbours, seed)
        report.facts["graph"] = graph_sizes(graph)
        return graph, layout

    def _graph_of_distinct(
        self, X: Matrix, merged: MergedLayout, crowded: Neighbours, n_clusters: int | None,
        seed: int, report: Report,
    ) -> tuple[Adjacency, MergedLayout]:  # fmt: skip
        def search(counts: np.ndarray) -> Neighbours:
            rows = X[np.flatnonzero(counts)]
            return self._nearest(rows, RowLayout.of(merged.comm, rows.shape[0]), seed, report)

        neighbours, faint = search(merged.counts), None
        if n_clusters:
            heavy = merged.heavy_rows(neighbours, n_clusters)
            if len(masses := np.sort(all_rows(merged.comm, heavy.masses()))):
                merged = merged.with_islands(masses, int(self.n_neighbors), seed)
                neighbours = search(merged.counts)
                heavy = merged.heavy_rows(neighbours, n_clusters)
            faint = heavy.forced_edges()
        with report.stage("graph"):
            graph = merged.weighted(self._joined(neighbours, report, faint))
            # New rows are searched for among all rows, and judged by the distinct ones' scales.
            last = neighbours.squares[:, -1:] * 4.0 ** (neighbours.exponent - crowded.exponent)
            kept = replace(crowded, ids=merged.indices(), squares=merged.place(last, graph.ids))
            self._remember(merged.comm, X, kept, seed)
        report.facts["graph"] = graph_sizes(graph) | {"copies": merged.n - graph.layout.n}
        return graph, merged

    def _nearest(self, X: Matrix, layout: RowLayout, seed: int, report: Report) -> Neighbours:
        with report.stage("neighbors"):
            return find_neighbours(
                X, layout, min(int(self.n_neighbors), layout.n - 1), metric=self.metric,
                search=self.neighbor_search, recall=self.recall, seed=seed,
            )  # fmt: skip

    def _joined(
        self, neighbours: Neighbours, report: Report, faint: Places | None = None
    ) -> Adjacency:
        report.facts["neighbors"] = neighbours.facts
        if self.recall is None and neighbours.facts["recall"] < USUAL_RECALL:
            report.warn(
                f"the neighbour search stopped at recall {neighbours.facts['recall']:.2f}, "
                "since these rows are nearly equally far from many others; "
                f"set recall={USUAL_RECALL} to search longer"
            )
        return neighbour_graph(neighbours, self.weights, self.gamma, faint)

    def _how_to_connect(self) -> str:
        if self.affinity == "precomputed":
            return "add edges between them, or fit each one by itself"
        return "raise n_neighbors to join them"

    def _affinity_rows(
        self, X: Matrix, layout: RowLayout, seed: int, report: Report
    ) -> sp.csr_array:
        """This rank's rows of W, with rows and columns in the user's order. Collective."""
        self._check_graph_options()
        return _in_input_order(self._graph(X, layout, seed, report), layout)

    def _graph_alone(self, X: Any) -> tuple[sp.csr_array, dict[str, Any]]:
        """This rank's rows of the W that `fit` would work on, and facts about it. Collective."""
        _, seed, report = self._begin_fit()
        X, layout = self._checked_input(X, report, self._bytes_for_graph_alone)
        graph = self._graph(X, layout, seed, report)
        reported_components(graph, 1, report)
        with report.stage("graph"):
            W = _in_input_order(graph, layout)
        return W, report.facts


def graph_sizes(graph: Adjacency) -> dict[str, int]:
    """Collective."""
    edges = graph.layout.comm.allreduce(len(graph.weights)) // 2
    return {"vertices": graph.layout.n, "edges": edges}


def reported_components(
    graph: Adjacency, listed: int, report: Report, layout: RowLayout | None = None
) -> Components:
    """The components, of which the facts about the graph then tell. Collective.

    With the input's `layout`, sizes count the rows that were merged away too.
    """
    with report.stage("graph"):
        counts = layout.counts_of(graph.ids) if isinstance(layout, MergedLayout) else None
        components = Components(graph, max(listed, _SIZES_REPORTED), counts)
    report.facts["graph"].update(
        components=components.count,
        component_sizes=components.sizes[:_SIZES_REPORTED].tolist(),
        isolated=components.isolated,
    )
    return components


def _in_input_order(graph: Adjacency, layout: RowLayout) -> sp.csr_array:
    rows = graph.rows(graph.ids)
    return assemble(layout, np.repeat(graph.ids, np.diff(rows.indptr)), rows.indices, rows.data)
