"""ModularityClustering without a count, beside igraph's Leiden.

Both sides run once for each of --repeats seeds; the table has the mean Q and the median time. Ours
runs from SciPy rows to labels, checks included, and Leiden's leaves out building igraph's graph.
"""

from __future__ import annotations

import argparse
import subprocess
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from launcher import Launcher
from networks import NETWORKS
from sklearn.metrics import normalized_mutual_info_score
from suites import Row, saved_cases


def modularity_of(W: sp.csr_array, labels: np.ndarray) -> float:
    """Q from its definition, by neither contender's code."""
    edges = W.tocoo()
    inside = edges.data[labels[edges.row] == labels[edges.col]].sum() / W.sum()
    return inside - ((np.bincount(labels, W.sum(axis=1)) / W.sum()) ** 2).sum()


def modularity(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield [
        "Graph", "Method", "Q", "Against Leiden's Q", "Worst seed against it", "Communities",
        "NMI", "Seconds", "Speed against Leiden", "Peak MB in all",
    ]  # fmt: skip
    ranks, seeds = launcher.cores, launcher.repeats
    for name, path, W, classes in saved_cases([*NETWORKS, "B", "D"], arguments, launcher):
        results = {
            "igraph Leiden, 2 iterations": (leiden := launcher.peer("leiden_on", path, seeds)),
            f"hpcspec, {ranks} ranks": launcher.ours("communities", path, seeds, ranks),
            "hpcspec, 1 rank": launcher.ours("communities", path, seeds, 1),
        }
        if arguments.all_peers:
            label = "igraph Leiden to convergence, one run"
            try:
                results[label] = launcher.peer("leiden_on", path, 1, iterations=-1)
            except subprocess.TimeoutExpired:
                yield [name, label, *[""] * 5, f"over {launcher.time_limit:.0f}", "", ""]
        goal = np.mean([modularity_of(W, labels) for labels in leiden.output.T])
        for label, result in results.items():
            scores = [modularity_of(W, labels) for labels in result.output.T]
            nmi = np.mean([normalized_mutual_info_score(classes, x) for x in result.output.T])
            yield [
                name,
                label,
                f"{np.mean(scores):.4f}",
                f"{np.mean(scores) / goal:.4f}",
                f"{min(scores) / goal:.4f}",
                f"{np.median(result.output.max(axis=0)) + 1:.0f}",
                f"{nmi:.3f}" if classes.any() else "",
                f"{result.seconds:.3g}",
                f"{leiden.seconds / result.seconds:.2f}x",
                f"{result.facts['megabytes']:.0f}",
            ]


SUITES = {"modularity": modularity}
