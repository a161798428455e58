"""The whole search: weight levels, proposals, their cores, and which of those to report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from mpi4py import MPI

from hpcspec.cluster.subgraphs.background import Background
from hpcspec.cluster.subgraphs.cores import Core, CoreFinder
from hpcspec.cluster.subgraphs.proposals import candidates, proposals
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import all_rows, offsets_of
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.random import row_hashes

_LOOSEST = 0.25
# Where more groups than this are looser than that, they are the graph's communities.
_MANY_GROUPS, _TIGHT = 8, 0.5
_LARGEST_LOOSE, _ALOOF, _CLUSTERED = 75, 0.6, 0.003
_SAMPLED_WEIGHTS = 20_000
_LEVEL_RATIO = 4


@dataclass(frozen=True)
class Limits:
    threshold: float
    min_density: float | None
    max_size: int
    max_subgraphs: int


def _weight_sample(graph: Adjacency, volume: int, seed: int) -> np.ndarray:
    """The sorted weights of edges picked by a hash of their ends."""
    hashes = row_hashes(seed, graph.ids)
    keys = np.repeat(hashes, np.diff(graph.indptr)) * graph.halo.extend(hashes | 1)[graph.columns]
    is_picked = keys <= np.uint64(min(int(_SAMPLED_WEIGHTS / volume * 2.0**64), 2**64 - 1))
    return np.sort(all_rows(graph.layout.comm, graph.weights[is_picked]))


def _heavier_than(graph: Adjacency, cut: float) -> Adjacency:
    kept = graph.weights > cut
    columns, indptr = graph.halo.indices[graph.columns[kept]], offsets_of(kept)[graph.indptr]
    return Adjacency(Halo(graph.layout, columns), indptr, np.ones(len(columns)), graph.ids)


def weight_levels(graph: Adjacency, seed: int) -> Iterator[Adjacency]:
    """Unweighted graphs of all edges, their heaviest quarter, its heaviest quarter, and so on."""
    comm, n = graph.layout.comm, graph.layout.n
    volume = comm.allreduce(len(graph.weights))
    yield replace(graph, weights=np.ones(len(graph.weights)))
    heaviest = comm.allreduce(graph.weights.max(initial=0), op=MPI.MAX)
    if not comm.allreduce(int((graph.weights < heaviest).sum())):
        return
    sample = _weight_sample(graph, volume, seed)
    n_levels = max(int(np.log(2 * volume / n) / np.log(_LEVEL_RATIO)), 1)
    shares = 1 - float(_LEVEL_RATIO) ** -np.arange(1, n_levels + 1)
    cuts = sample[(shares * (len(sample) - 1)).astype(int)]
    # Where the heaviest weight is common, its edges are the last level.
    for cut in np.unique(np.minimum(cuts, np.nextafter(heaviest, 0))):
        yield _heavier_than(graph, cut)


def disjoint(cores: list[Core]) -> list[Core]:
    """The cores by falling score, without those that lie mostly in better ones."""
    kept, taken = [], set[int]()
    for core in sorted(cores, key=lambda core: (-round(core.score, 6), core.members[0])):
        members = set(core.members.tolist())
        if 2 * len(members & taken) < len(members):
            kept.append(core)
            taken |= members
    return kept


def _without_communities(cores: list[Core], background: Background) -> list[Core]:
    """The cores that are not just some of the groups that the graph is made of."""
    groups = disjoint(cores)
    if len(groups) > 1 and 2 * sum(len(group.members) for group in groups) > background.n:
        usual = float(np.median([group.density for group in groups]))
        return [core for core in cores if 2 * core.density > 1 + usual]
    are_many = sum(group.density < _TIGHT for group in groups) > _MANY_GROUPS
    # A community's edges are most of what its members have; an anomaly's come on top.
    few_others = _ALOOF * background.median_degree * (background.clustering > _CLUSTERED)

    def is_community(core: Core) -> bool:
        return are_many or len(core.members) > _LARGEST_LOOSE or core.outside_degree < few_others

    return [core for core in cores if core.density >= _TIGHT or not is_community(core)]


def _is_host(core: Core, others: list[Core]) -> bool:
    """Whether a far denser subgraph lies inside."""
    denser = (other for other in others if other.density >= 2 * core.density)
    return any(np.isin(other.members, core.members).mean() > 0.5 for other in denser)


def level_cores(
    level: Adjacency, leverages: list[np.ndarray], limits: Limits, seed: int
) -> tuple[list[Core], list[Core]]:
    """An unweighted graph's subgraphs, and the sets that pass the threshold alone. Collective.

    They may overlap.
    """
    least = limits.min_density or _LOOSEST
    vertices, background = candidates(level, leverages, seed), Background(level, seed)
    finder = CoreFinder(level, background)
    limit = 2 * limits.max_subgraphs + 100
    settled = (
        finder.settle(members, 2 * limits.max_size)
        for members in proposals(level, vertices, least, limits.max_size, limit)
    )
    cores = surprising = [core for core in settled if core and core.score >= limits.threshold]
    if limits.min_density is None:
        cores = _without_communities(cores, background)
    largest = min(limits.max_size, 2 * background.n // 3)
    cores = [core for core in cores if core.density >= least and len(core.members) <= largest]
    return [core for core in cores if not _is_host(core, cores)], surprising
