"""Spectral partitions of one graph, at a given regularisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.assign import assign_labels
from hpcspec.cluster.communities.fixed_count import merged_groups
from hpcspec.cluster.communities.level import Level
from hpcspec.cluster.communities.moves import Rules
from hpcspec.cluster.gaps import Choice, choose_count, noise_level
from hpcspec.cluster.leftovers import (
    NOMINAL_CLUSTERS,
    adopt_leftovers,
    components_to_keep,
    major_components,
)
from hpcspec.graph.components import Components
from hpcspec.graph.nearest import nearest_source
from hpcspec.graph.quality import partition_quality
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.certify import Eigenpairs
from hpcspec.linalg.eigensolver import estimate_eigenvalues, lowest_eigenpairs
from hpcspec.linalg.subspace import FAINT_ROW
from hpcspec.linalg.tall import fix_signs, spread, unit_rows
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

_CAPTURED = 0.05


@dataclass(frozen=True)
class Settings:
    assign_labels: str
    unit_rows: bool
    may_stop_early: bool
    tol: float
    max_iter: int
    max_clusters: int | None
    seed: int
    blend: bool = False
    """Whether eigenvectors after the k-th count too, the less the higher their eigenvalues."""


@dataclass(eq=False)
class Partition:
    n_clusters: int
    n_kept: int
    """How many of the largest components the clusters were drawn from."""
    labels: np.ndarray
    """In the graph's order."""
    quality: dict[str, float]
    spread: float
    """How evenly the eigenvectors cover the graph, from 0 to 1."""
    rows: np.ndarray
    """The kept vertices' rows that were clustered."""
    ids: np.ndarray
    eigenvalues: np.ndarray
    """Only estimates unless `solver_facts` says that they converged."""
    solver_facts: dict[str, Any]
    merged_from: int | None = None


@dataclass(frozen=True, eq=False)
class Partitioner:
    """All methods are collective. `share` is the mean tau as a multiple of the mean degree."""

    graph: Adjacency
    components: Components
    features: Matrix | None
    layout: RowLayout
    settings: Settings
    report: Report

    @cached_property
    def is_network(self) -> bool:
        """False if no vertex has under half the mean number of neighbours.

        That holds for every neighbour graph and most meshes, and for hardly any real network.
        """
        comm, lengths = self.layout.comm, np.diff(self.graph.indptr)
        fewest = comm.allreduce(
            int(lengths[lengths > 0].min(initial=self.graph.layout.n)), op=MPI.MIN
        )
        linked = self.graph.layout.n - self.components.isolated
        return bool(2 * fewest * linked < comm.allreduce(int(lengths.sum())))

    def n_major(self, counts: Sequence[int] | None) -> int:
        k = max(counts) if counts else NOMINAL_CLUSTERS
        return major_components(self.components, k, self.layout.n)

    def _core(self, n_kept: int, share: float) -> tuple[Adjacency, np.ndarray, np.ndarray | None]:
        """The graph of the largest components, its vertices' components, and their tau."""
        kept = self.components.rank < n_kept
        core = self.graph.restricted(kept) if n_kept < self.components.count else self.graph
        return core, self.components.rank[kept], share * _added_degrees(core) if share else None

    def noise_level(self, n_kept: int, share: float) -> float:
        core, _, tau = self._core(n_kept, share)
        return noise_level(core, tau)

    def lowest_values(self, count: int) -> np.ndarray:
        """Estimates, for a graph with fewer components than that."""
        count, seed = min(count, self.graph.layout.n), self.settings.seed
        with self.report.stage("eigensolve"):
            return estimate_eigenvalues(
                self.graph, self.components.rank, count, tau=None, seed=seed
            )

    def choose(self, share: float, least_spread: float) -> Choice:
        """The number of clusters in the major components."""
        n_kept, most = self.n_major(None), self.settings.max_clusters
        core, component, tau = self._core(n_kept, share)
        if core.layout.n < 3:
            raise InputError("a single edge is too little to choose from; give n_clusters")
        estimate = partial(
            estimate_eigenvalues, core, component, tau=tau, seed=self.settings.seed,
            least_spread=least_spread,
        )  # fmt: skip
        with self.report.stage("choice"):
            return choose_count(
                estimate, core.layout.n, n_kept, most, noise_level(core, tau), self.is_network,
                are_points=self.features is not None,
            )  # fmt: skip

    def partitions(
        self, counts: Sequence[int], share: float, least_spread: float, are_chosen: bool
    ) -> Iterator[Partition]:
        """One for each count, ascending. Counts that keep the same components share a solve."""

        def n_kept_for(k: int) -> int:
            if are_chosen:
                return min(self.n_major(None), k)
            return components_to_keep(self.components, k, self.layout.n, spare_minor=not share)

        for n_kept, group in groupby(sorted(counts), n_kept_for):
            core, component, tau = self._core(n_kept, share)
            wanted = list(group)
            if wanted[0] == n_kept:
                yield self._of_components(core, component, wanted.pop(0))
            if wanted:
                pairs = self._solve(core, component, wanted, tau, least_spread)
                yield from (self._of_pairs(core, n_kept, tau, pairs, k) for k in wanted)

    def is_captured(self, partition: Partition) -> bool:
        """Whether a few tight groups of a network hold the eigenvectors, to the clusters' harm."""
        k = partition.n_clusters
        is_poor = partition.quality["modularity"] < (1 - 1 / k) / 2
        return self.is_network and partition.n_kept < k and partition.spread < _CAPTURED and is_poor

    def merged(self, finer: Partition, k: int) -> Partition:
        """The clusters of `finer`, merged to k where that costs the least modularity."""
        level, seed = Level.of(self.graph), self.settings.seed
        with self.report.stage("labels"):
            groups = level.numbered(level.named_by_members(finer.labels, finer.n_clusters, seed))
            labels = merged_groups(level, groups, k, Rules(1.0, seed))
            quality = partition_quality(self.graph, labels)
        return replace(
            finer, n_clusters=k, labels=labels, quality=quality, merged_from=finer.n_clusters
        )

    def _solve(
        self, core: Adjacency, component: np.ndarray, counts: list[int], tau: np.ndarray | None,
        least_spread: float,
    ) -> Eigenpairs:  # fmt: skip
        settings = self.settings
        counts = [min(k, core.layout.n) for k in counts]  # The rest may be isolated vertices.
        count = min(_blended_count(counts[-1]), core.layout.n) if settings.blend else counts[-1]
        with self.report.stage("eigensolve"):
            pairs = lowest_eigenpairs(
                core, component, count, seed=settings.seed, report=self.report, tau=tau,
                tol=settings.tol, max_iter=settings.max_iter, least_spread=least_spread,
                label_counts=counts if settings.may_stop_early else (),
            )  # fmt: skip
            fix_signs(self.layout.comm, pairs.vectors, core.ids)
        return pairs

    def _of_components(self, core: Adjacency, component: np.ndarray, k: int) -> Partition:
        with self.report.stage("labels"):
            labels, quality = self._completed(component, k, k)
        rows = (component[:, None] == np.arange(k)).astype(np.float32)
        volumes = reduced(self.layout.comm, np.bincount(component, core.degrees, k) * 1.0)
        evenness = float(k**2 / (volumes.sum() / volumes).sum()) if volumes.all() else 0.0
        facts = {"solver": "components", "converged": True}
        return Partition(k, k, labels, quality, evenness, rows, core.ids, np.zeros(k), facts)

    def _of_pairs(
        self, core: Adjacency, n_kept: int, tau: np.ndarray | None, pairs: Eigenpairs, k: int
    ) -> Partition:
        comm, settings = self.layout.comm, self.settings
        values, vectors = pairs.values[:k], pairs.vectors[:, :k]
        with self.report.stage("labels"):
            if settings.blend:
                values, scale = pairs.values, max(pairs.values[k - 1 : k + 1].mean(), 1e-12)
                vectors = pairs.vectors * np.exp(-np.square(values / scale)).astype(vectors.dtype)
            mass = core.degrees if tau is None else core.degrees + tau
            squares = np.einsum("ij,ij->i", vectors, vectors)
            leverage = mass / comm.allreduce(mass.sum()) * squares
            typical = comm.allreduce(leverage.sum())
            leverage /= typical  # Whatever the unit of weight, it then fits in float32.
            rows = unit_rows(vectors) if settings.unit_rows else vectors / typical**0.5
            reached = mend_faint_rows(core, rows, squares >= FAINT_ROW**2 * typical)
            found = np.full(len(rows), -1)
            found[reached] = assign_labels(
                comm, rows[reached], core.ids[reached], leverage[reached], settings.assign_labels,
                settings.unit_rows, k, settings.seed,
            )  # fmt: skip
            labels, quality = self._completed(found, n_kept, k)
            evenness = spread(comm, leverage, core.degrees)
        facts = self.report.facts["eigensolver"]
        return Partition(k, n_kept, labels, quality, evenness, rows, core.ids, values, facts)

    def _completed(
        self, found: np.ndarray, n_kept: int, k: int
    ) -> tuple[np.ndarray, dict[str, float]]:
        """All vertices' labels, from those `found` in the kept components, and their quality."""
        labels = np.full(len(self.graph.ids), -1)
        labels[self.components.rank < n_kept] = found
        if self.layout.comm.allreduce(bool((labels < 0).any()), op=MPI.LOR):
            adopt_leftovers(labels, k, self.features, self.layout, self.graph, self.components)
        return labels, partition_quality(self.graph, labels)


def _blended_count(k: int) -> int:
    return max(k + 4, k * 3 // 2)


def _added_degrees(graph: Adjacency) -> np.ndarray:
    """The mean degree, dealt out in proportion to the typical weight at each vertex. Collective.

    Equal parts would be nothing to the ends of a heavy edge, and eigenvectors would gather there.
    """
    comm, typical = graph.layout.comm, graph.mean_under_step(np.ones(len(graph.ids)))
    return typical * (comm.allreduce(graph.degrees.sum()) / (comm.allreduce(typical.sum()) or 1))


def mend_faint_rows(graph: Adjacency, rows: np.ndarray, is_clear: np.ndarray) -> Any:
    """Give each faint row that of the nearest clear vertex; returns an index of rows with one.

    Regularised eigenvectors die away along dangling trees, and can miss a component altogether.
    """
    if graph.layout.comm.allreduce(bool(is_clear.all()), op=MPI.LAND):
        return slice(None)
    source = nearest_source(graph, is_clear)
    mended = ~is_clear & (source >= 0)
    rows[mended] = graph.layout.fetch(rows, source[mended])
    rows[source < 0] = 0
    return slice(None) if (source >= 0).all() else source >= 0
