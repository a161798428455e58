"""The embedding by the modularity matrix's leading eigenvectors (Newman 2006)."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.new_points import EmbedsNewRows, RemembersGraph
from hpcspec.core.options import check_count, check_positive
from hpcspec.graph.modularity import top_modularity_pairs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.planning import Bytes

# An eigenvalue below this share of the mean degree is zero but for rounding.
_ZERO = 1e-9


class ModularityEmbedding(EmbedsNewRows, RemembersGraph):
    """The eigenvectors of M = W - resolution d d^T / vol with the largest eigenvalues; U^T U = I.

    `fit` is collective: every rank passes its own consecutive rows, and the same options. The
    options are described in docs/eigenmaps.md, and those of the graph in docs/graphs.md.

    Attributes:
        embedding_: This rank's rows of U, shape (n_local, n_components).
        eigenvalues_: The eigenvalue of each column, descending.
        report_: Stage times, recall, residuals and warnings, as plain JSON values.
    """

    n_components: int
    resolution: float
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
        resolution: float = 1.0,
        tol: float = 1e-8,
        max_iter: int = 500,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        """Embed this rank's rows of features, or of W if `affinity="precomputed"`."""
        comm, seed, report = self._begin_fit()
        count = check_count("n_components", self.n_components)
        resolution = check_positive("resolution", self.resolution)
        check_positive("tol", self.tol, maximum=0.1)
        check_count("max_iter", self.max_iter)
        X, layout = self._checked_input(X, report)
        graph = self._graph(X, layout, seed, report)
        if count > layout.n:
            raise InputError(
                f"n_components={count} needs at least {count} samples, but there are {layout.n}"
            )
        with report.stage("eigensolve"):
            values, vectors = top_modularity_pairs(
                graph,
                count,
                resolution=resolution,
                seed=seed,
                report=report,
                tol=self.tol,
                max_iter=self.max_iter,
            )
            self.embedding_ = layout.place(vectors, graph.ids)
        volume = comm.allreduce(graph.degrees.sum())
        values[np.abs(values) < _ZERO * volume / layout.n] = 0
        if values[-1] <= 0:
            report.warn(
                f"only {(values > 0).sum()} of the {count} eigenvalues are positive, and the other "
                "coordinates say nothing of communities; lower n_components"
            )
        self.eigenvalues_ = values
        self._expected_sums_ = resolution * reduced(comm, (graph.degrees / volume) @ vectors)
        self.report_ = report.facts
        return self

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        return graph.eigensolve(planned(self.n_components, 1, n), is_exact=True)

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """A new vertex's row of M u = lambda u, solved; the neighbours' mean if lambda is 0."""
        excess = sums - degrees[:, None] * self._expected_sums_
        means = super()._extended(sums, degrees)
        return np.divide(excess, self.eigenvalues_, out=means, where=self.eigenvalues_ != 0)
