"""How well a partition fits a graph: its modularity and its normalised cut."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import index_type, reduced
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import summing_kernel
from hpcspec.parallel.rows import RowLayout


@summing_kernel
def _add_volumes_and_cuts(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first: int,
    labels: np.ndarray,
    places: np.ndarray,
    totals: np.ndarray,
) -> None:
    for i in range(len(places)):
        label, degree, leaving = labels[first + i], 0.0, 0.0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            degree += weights[e]
            leaving += weights[e] * (labels[np.uint32(columns[e])] != label)
        totals[places[i], 0] += degree
        totals[places[i], 1] += leaving


def volumes_and_cuts(
    graph: Adjacency, labels: np.ndarray, mass: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Total degree (or `mass`) and leaving weight of this rank's share of clusters. Collective.

    Clusters of volume 0 are left out.
    """
    comm = graph.layout.comm
    count = comm.allreduce(int(labels.max(initial=0)), op=MPI.MAX) + 1
    labels = labels.astype(index_type(count), copy=False)
    clusters = Halo(RowLayout.even(comm, count), labels)
    totals = np.zeros((clusters.size, 2))
    _add_volumes_and_cuts(
        graph.indptr, graph.columns, graph.weights, graph.halo.own.start,
        graph.halo.extend(labels), clusters.columns, totals,
    )  # fmt: skip
    if mass is not None:
        totals[:, 0] = np.bincount(clusters.columns, mass, clusters.size)
    totals = clusters.accumulate(totals)
    volumes, cuts = totals[totals[:, 0] > 0].T
    return volumes, cuts


def partition_quality(
    graph: Adjacency, labels: np.ndarray, resolution: float = 1.0
) -> dict[str, float]:
    """The "modularity" and "normalised_cut" of labels from 0, in the graph's order. Collective.

    A cluster without edges adds nothing to either, so both are 0 for an edgeless graph.
    """
    comm = graph.layout.comm
    with np.errstate(over="ignore"):
        volumes, cuts = volumes_and_cuts(graph, labels)
        whole = comm.allreduce(float(volumes.sum()))
    if whole == np.inf:
        return partition_quality(
            replace(graph, weights=graph.weights / 2.0**64), labels, resolution
        )
    shares = volumes / whole
    terms = (volumes - cuts) / whole - resolution * shares**2
    modularity, normalised_cut = reduced(comm, np.array([terms.sum(), (cuts / volumes).sum()]))
    return {"modularity": float(modularity), "normalised_cut": float(normalised_cut)}
