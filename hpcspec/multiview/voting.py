"""A last vote on the labels, among the neighbours in a graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hpcspec.cluster.partitioner import Partition
from hpcspec.graph.quality import partition_quality
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.jit import kernel

# With more, large clusters go on to eat into their neighbours.
_ROUNDS = 2
# Equal totals are common, and rounding must not decide between them.
_TIE = 1e-9


@kernel
def _vote(
    indptr: np.ndarray, columns: np.ndarray, weights: np.ndarray, theirs: np.ndarray, k: int,
    labels: np.ndarray,
) -> None:  # fmt: skip
    """In place. A vertex keeps its label unless one alone leads."""
    totals = np.zeros(k)
    for i in range(len(labels)):
        edges = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        for e in edges:
            totals[np.uint32(theirs[np.uint32(columns[e])])] += weights[e]
        most, second, winner = 0.0, 0.0, labels[i]
        for e in edges:
            label = np.uint32(theirs[np.uint32(columns[e])])
            total, totals[label] = totals[label], 0
            if total > most:
                most, second, winner = total, most, label
            elif total > second:
                second = total
        if second <= (1 - _TIE) * most:
            labels[i] = winner


def voted_labels(graph: Adjacency, labels: np.ndarray, k: int) -> np.ndarray:
    """Each vertex joins the cluster that has most of its edges' weight, or stays. Collective.

    A cluster that would lose half its members is only smaller than a neighbourhood, and loses none.
    """
    voted = labels.astype(np.int64)
    for _ in range(_ROUNDS):
        theirs = graph.halo.extend(voted.astype(np.int32))
        _vote(graph.indptr, graph.columns, graph.weights, theirs, k, voted)
    counts = [np.bincount(part, minlength=k) for part in (labels, labels[voted != labels])]
    sizes, leaving = reduced(graph.layout.comm, np.array(counts))
    return np.where((2 * leaving < sizes)[labels], voted, labels)


def after_vote(graph: Adjacency, partition: Partition) -> Partition:
    """Collective."""
    labels = voted_labels(graph, partition.labels, partition.n_clusters)
    return replace(partition, labels=labels, quality=partition_quality(graph, labels))
