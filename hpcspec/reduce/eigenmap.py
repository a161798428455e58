"""The Laplacian eigenmap (Belkin and Niyogi 2003)."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.graph_estimator import reported_components
from hpcspec.core.new_points import EmbedsNewRows, RemembersGraph
from hpcspec.core.options import check_count, check_positive
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.eigensolver import lowest_eigenpairs
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.planning import Bytes
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout

# Near lambda = 1 a vertex's neighbours say nothing of it, and dividing would only magnify noise.
_LEAST_DIVISOR = 1e-3


def _contrasts(graph: Adjacency, component: np.ndarray, count: int) -> np.ndarray:
    """D-orthonormal null vectors: the j-th sets component j against all later ones."""
    component = np.minimum(component, count)
    volumes = reduced(graph.layout.comm, np.bincount(component, graph.degrees, count + 1) * 1.0)
    own, later = volumes[:-1], np.cumsum(volumes[::-1])[-2::-1]
    share = own / (own + later)
    table = np.tril(np.ones((count + 1, count)), -1) * -np.sqrt(share / later)
    np.fill_diagonal(table, np.sqrt(later / (own + later) / own))
    return table[component]


class LaplacianEigenmap(EmbedsNewRows, RemembersGraph):
    """The lowest eigenvectors of L u = lambda D u after the constant one, with U^T D U = I.

    `fit` is collective: every rank passes its own consecutive rows, and the same options. The
    options are described in docs/eigenmaps.md, and those of the graph in docs/graphs.md.

    Attributes:
        embedding_: This rank's rows of U, shape (n_local, n_components).
        eigenvalues_: The eigenvalue of each column, ascending.
        report_: Stage times, recall, components, residuals and warnings, as plain JSON values.
    """

    n_components: int
    tol: float
    max_iter: int

    def __init__(
        self,
        n_components: int = 2,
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
        tol: float = 1e-8,
        max_iter: int = 500,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        """Embed this rank's rows of features, or of W if `affinity="precomputed"`."""
        _, seed, report = self._begin_fit()
        check_count("n_components", self.n_components)
        check_positive("tol", self.tol, maximum=0.1)
        check_count("max_iter", self.max_iter)
        X, layout = self._checked_input(X, report)
        self._embed(
            *self._merged_graph(X, layout, seed, report, int(self.n_components)), seed, report
        )
        self.report_ = report.facts
        return self

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        return graph.eigensolve(planned(self.n_components, 1, n) + 1, is_exact=True)

    def _embed(self, graph: Adjacency, layout: RowLayout, seed: int, report: Report) -> None:
        comm, count = layout.comm, int(self.n_components)
        components = reported_components(graph, count + 1, report)
        if count >= layout.n - components.isolated:
            raise InputError(
                f"n_components={count} needs at least {count + 1} samples with an edge, "
                f"but there are {layout.n - components.isolated}"
            )
        component = components.rank
        if components.isolated:
            report.warn(f"{components.isolated:,} vertices have no edge, and are embedded at 0")
            component, graph = component[graph.degrees > 0], graph.restricted(graph.degrees > 0)
        n_zeros = min(components.count - components.isolated - 1, count)
        if n_zeros:
            report.warn(
                f"{components.describe()}, so the first {n_zeros} of the {count} coordinates only "
                f"tell components apart; {self._how_to_connect()}"
            )

        with report.stage("eigensolve"):
            values, vectors = np.zeros(count), np.empty((len(component), count))
            report.facts["eigensolver"] = {"solver": "components", "converged": True}
            if n_zeros < count:
                pairs = lowest_eigenpairs(
                    graph,
                    component,
                    count + 1,
                    seed=seed,
                    report=report,
                    tol=self.tol,
                    max_iter=self.max_iter,
                )
                values, vectors[:] = pairs.values[1:], pairs.vectors[:, 1:]
            if n_zeros:
                vectors[:, :n_zeros] = _contrasts(graph, component, n_zeros)
            fix_signs(comm, vectors, graph.ids)
            self.embedding_ = layout.place(vectors, graph.ids)
        self.eigenvalues_ = values

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """A row of W u = (1 - lambda) D u, solved for the new vertex."""
        divisors = 1 - self.eigenvalues_
        divisors[np.abs(divisors) < _LEAST_DIVISOR] = 1
        return super()._extended(sums, degrees) / divisors
