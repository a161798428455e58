"""Small dense subgraphs, from the localised eigenvectors of the modularity matrix."""

from __future__ import annotations

import math
import numbers
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.subgraphs.cores import Core, edges_from
from hpcspec.cluster.subgraphs.proposals import SMALLEST
from hpcspec.cluster.subgraphs.search import Limits, disjoint, level_cores, weight_levels
from hpcspec.cluster.subgraphs.spectrum import Part, deeper_parts, interval_part, top_part
from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.graph.precomputed import SYMMETRISE_RULES
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.planning import Bytes
from hpcspec.parallel.report import Report

_TOP_EIGENVECTORS = 10
# The least share of a subgraph's indicator vector that an interval must hold to report it.
_IN_INTERVAL = 0.1
_FEW_NEAR_MISSES = 2


def _checked_interval(interval: Any) -> tuple[float, float]:
    ends = list(interval) if isinstance(interval, tuple | list | np.ndarray) else []
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise InputError(f"interval must be two numbers (lower, upper), not {interval!r}")
    if not ends[0] < ends[1]:
        raise InputError(f"interval must have its lower end first, not ({ends[0]:g}, {ends[1]:g})")
    return float(ends[0]), float(ends[1])


def _shares(graph: Adjacency, part: Part, members: np.ndarray) -> np.ndarray:
    """The squared overlap of the members' unit indicator vector with each of the part's columns."""
    layout = graph.layout
    own = members[(members >= layout.start) & (members < layout.stop)] - layout.start
    sums = reduced(layout.comm, part.rows[own].sum(axis=0, dtype=np.float64))
    return np.square(sums) / len(members)


def _described(graph: Adjacency, volume: float, part: Part, core: Core) -> dict[str, Any]:
    comm, members, size = graph.layout.comm, core.members, len(core.members)
    stored = edges_from(graph, members)
    ends = all_rows(comm, graph.halo.indices[graph.columns[stored]])
    weights, is_inner = all_rows(comm, graph.weights[stored]), np.isin(ends, members)
    shares = _shares(graph, part, members)
    if len(part.values) and shares.sum() > 0.5:
        eigenvalue = part.values[shares.round(4).argmax()]
    else:  # One Lanczos step from the indicator, taking M as 0 on the neighbours.
        inner = (weights[is_inner].sum() - weights.sum() / volume * weights.sum()) / size
        outer = np.bincount(np.unique(ends[~is_inner], return_inverse=True)[1], weights[~is_inner])
        eigenvalue = inner / 2 + math.hypot(inner / 2, math.hypot(*outer) / math.sqrt(size))
    return {
        "members": members.tolist(),
        "size": size,
        "density": int(is_inner.sum()) / (size * (size - 1)),
        "score": core.score,
        "eigenvalue": float(eigenvalue),
    }


def _warn_of_near_misses(cores: list[Core], limits: Limits, report: Report) -> None:
    """Keep "none found" from passing for an all-clear when one or two sets do stand out."""
    if not 0 < len(cores) <= _FEW_NEAR_MISSES:
        return
    size, density = len(cores[0].members), cores[0].density
    remedies = [f"max_size={size}"] * (size > limits.max_size)
    remedies += [f"min_density={math.floor(density * 90) / 100:g}"] * (density < 0.5)
    if remedies:
        report.warn(
            f"a set of {size:,} vertices with density {density:.2f} stands out, but is too large "
            f"or loose to be listed; give {' and '.join(remedies)} to see it"
        )


class SubgraphAnomalies(GraphEstimator):
    """Finds small subgraphs that are denser than their degrees and surroundings explain.

    `fit` is collective: every rank passes its own consecutive rows of W, and the same options. The
    options and the score are described in docs/anomalies.md.

    Attributes:
        labels_: This rank's vertices' subgraphs, from 0 by falling score, and -1 elsewhere.
        subgraphs_: A dict for each: members (global rows), size, density, score and eigenvalue.
        eigenvalues_: The modularity matrix's eigenvalues that were computed, descending.
        report_: Stage times, the solver's evidence and warnings, as plain JSON values.
    """

    affinity, scale = "precomputed", None

    n_eigenvectors: int | None
    interval: tuple[float, float] | None
    threshold: float
    min_density: float | None
    max_size: int
    max_subgraphs: int

    def __init__(
        self,
        *,
        n_eigenvectors: int | None = None,
        interval: tuple[float, float] | None = None,
        threshold: float = 4.0,
        min_density: float | None = None,
        max_size: int = 200,
        max_subgraphs: int = 100,
        symmetrise: str | None = None,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _check_graph_options(self) -> None:
        check_choice("symmetrise", self.symmetrise, SYMMETRISE_RULES)

    def _checked_limits(self) -> Limits:
        if self.n_eigenvectors is not None:
            check_count("n_eigenvectors", self.n_eigenvectors)
        if self.min_density is not None:
            check_positive("min_density", self.min_density, maximum=1)
        return Limits(
            check_positive("threshold", self.threshold),
            self.min_density,
            check_count("max_size", self.max_size, SMALLEST),
            check_count("max_subgraphs", self.max_subgraphs),
        )

    def _bytes_on_graph(self, graph: GraphPlan, n: int) -> Bytes:
        return graph.eigensolve(planned(self.n_eigenvectors, _TOP_EIGENVECTORS, n), is_exact=True)

    def fit(self, X: Any, y: None = None) -> Self:
        """Search the graph whose adjacency matrix has X as this rank's rows."""
        comm, seed, report = self._begin_fit()
        limits = self._checked_limits()
        interval = None if self.interval is None else _checked_interval(self.interval)
        X, layout = self._checked_input(X, report)
        graph = self._graph(X, layout, seed, report)
        volume = comm.allreduce(graph.degrees.sum())
        part, cores = Part(np.empty((graph.layout.n_local, 0))), []
        if volume:
            with report.stage("eigensolve"):
                if interval is None:
                    part = top_part(graph, self.n_eigenvectors or _TOP_EIGENVECTORS, seed, report)
                else:
                    part = interval_part(graph, interval, self.n_eigenvectors, seed, report)
            cores = self._cores(graph, part, limits, seed, report)

        self.eigenvalues_ = part.values
        self.subgraphs_ = [_described(graph, volume, part, core) for core in cores]
        self.labels_ = np.full(layout.n_local, -1)
        # A given graph keeps its order, so positions are the user's rows.
        for label, core in reversed(list(enumerate(cores))):
            self.labels_[np.isin(layout.indices(), core.members)] = label
        report.facts["anomalies"] = [
            {name: value for name, value in subgraph.items() if name != "members"}
            for subgraph in self.subgraphs_
        ]
        self.report_ = report.facts
        return self

    def fit_predict(self, X: Any, y: None = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X).labels_

    def _cores(
        self, graph: Adjacency, part: Part, limits: Limits, seed: int, report: Report
    ) -> list[Core]:
        cores: list[Core] = []
        surprising: list[Core] = []
        for level in weight_levels(graph, seed):
            with report.stage("sketch"):
                deeper = deeper_parts(level, seed) if self.interval is None else []
            with report.stage("subgraphs"):
                leverages = [each.leverages() for each in (part, *deeper)]
                passing, others = level_cores(level, leverages, limits, seed)
                cores, surprising = cores + passing, surprising + others
        if not cores:
            _warn_of_near_misses(disjoint(surprising), limits, report)
        if self.interval is not None:
            cores = [c for c in cores if _shares(graph, part, c.members).sum() >= _IN_INTERVAL]
        cores = disjoint(cores)
        if len(cores) > limits.max_subgraphs:
            report.warn(
                f"more than max_subgraphs={limits.max_subgraphs} subgraphs pass the threshold, so "
                "they are common in this graph; the strongest found are listed"
            )
        return cores[: limits.max_subgraphs]
