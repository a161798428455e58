"""Each method's estimate of its memory, beside the peak of the busiest rank."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from launcher import Launcher
from suites import Row

_GRAPH = {"affinity": "precomputed"}
_EIGHT = {"n_clusters": 8}
_SAMPLED = _EIGHT | {"n_landmarks": 10_000}
# The estimator, its options, a function of memory_cases.py with its arguments, and rank counts.
CASES: list[tuple[str, dict[str, Any], tuple[Any, ...], tuple[int, ...]]] = [
    ("SpectralClustering", _EIGHT, ("blobs", 600_000, 8, 2), (1, 4)),
    ("SpectralClustering", _EIGHT, ("blobs", 400_000, 8, 8), (1, 2)),
    ("SpectralClustering", _EIGHT, ("blobs", 150_000, 8, 256), (1, 3)),
    ("SpectralClustering", _EIGHT | {"metric": "cosine"}, ("blobs", 60_000, 8, 500, "f8"), (1, 2)),
    ("SpectralClustering", _EIGHT | {"scale": "standard"}, ("blobs", 150_000, 8, 64, "f8"), (1,)),
    ("SpectralClustering", _EIGHT | {"n_neighbors": 50}, ("blobs", 120_000, 8, 8), (1, 2)),
    ("SpectralClustering", {"n_clusters": 50}, ("blobs", 200_000, 50, 8), (1,)),
    ("SpectralClustering", _EIGHT, ("words", 20_000, 8, 50_000, 150), (1, 2)),
    ("SpectralClustering", _EIGHT | _GRAPH, ("network", 1_000_000, 8, 16), (1, 4)),
    ("SpectralClustering", _EIGHT | _GRAPH, ("network", 300_000, 8, 80), (1, 3)),
    ("SpectralClustering", {"n_clusters": 64} | _GRAPH, ("network", 400_000, 64, 30), (1, 2)),
    ("SpectralClustering", {"n_clusters": None} | _GRAPH, ("network", 400_000, 12, 16), (1,)),
    ("SpectralClustering", _EIGHT | _GRAPH, ("mesh", 1_000_000, 8), (1, 4)),
    ("SpectralClustering", {"n_clusters": 40} | _GRAPH, ("mesh", 300_000, 8), (1,)),
    ("LaplacianEigenmap", {}, ("blobs", 400_000, 8, 2), (1, 2)),
    ("LaplacianEigenmap", {"n_components": 16}, ("blobs", 200_000, 8, 8), (1,)),
    ("LaplacianEigenmap", {"n_components": 7} | _GRAPH, ("network", 500_000, 8, 16), (1, 3)),
    ("LaplacianEigenmap", {"n_components": 20} | _GRAPH, ("mesh", 200_000, 8), (1,)),
    ("ModularityClustering", _GRAPH, ("network", 400_000, 8, 16), (1, 2)),
    ("ModularityClustering", _GRAPH, ("mesh", 1_000_000, 8), (1,)),
    ("ModularityClustering", {"n_clusters": 16} | _GRAPH, ("network", 200_000, 16, 30), (1,)),
    ("ModularityEmbedding", {"n_components": 7} | _GRAPH, ("network", 400_000, 8, 16), (1, 2)),
    ("SubgraphAnomalies", {}, ("network", 200_000, 8, 16), (1,)),
    ("PCA", {"n_components": 50}, ("blobs", 500_000, 8, 128), (1, 2)),
    ("PCA", {"n_components": 7}, ("words", 100_000, 8, 50_000, 60), (1,)),
    ("PCA", {"kernel": "rbf", "n_landmarks": 500}, ("blobs", 100_000, 8, 32), (1,)),
    ("LPP", {"n_components": 10}, ("blobs", 200_000, 8, 32), (1, 2)),
    ("FDA", {}, ("blobs", 1_000_000, 8, 32), (1,)),
    ("LFDA", {"n_components": 10}, ("blobs", 150_000, 8, 128, "f8"), (1, 2)),
    ("CMSE", {}, ("blobs", 400_000, 8, 64), (1, 2)),
    ("CMSE", {"pencil": "laplacian"}, ("blobs", 150_000, 4, 8), (1, 2)),
    ("MultiViewClustering", _EIGHT, ("views", 60_000, 8, 16, 32, 64), (1,)),
    ("MultiViewClustering", _SAMPLED, ("views", 200_000, 8, 30, 90), (1, 2)),
    ("AMGL", _EIGHT, ("views", 100_000, 8, 8, 8, 8), (1,)),
    ("AMGL", _SAMPLED, ("views", 200_000, 8, 8, 16), (1,)),
    ("MultiKernelKMeans", _EIGHT, ("views", 300_000, 8, 16, 32, 64), (1, 2)),
    ("MultiNMF", _EIGHT, ("views", 300_000, 8, 16, 32, 64), (1, 2)),
    ("LRGO", _EIGHT, ("views", 300_000, 8, 16, 32, 64), (1, 2)),
]  # fmt: skip


def compared(launcher: Launcher, cases: Sequence[Any]) -> Iterator[Row]:
    launcher = replace(launcher, worker=Path(__file__).with_name("memory_worker.py"))
    for method, options, made, counts in cases:
        named = ", ".join(f"{name}={value}" for name, value in options.items())
        for ranks in counts:
            facts = launcher.ours(method, Path(), 0, ranks, estimator=options, made=made).facts
            peak, usual, most = (facts[name] for name in ("peak", "usual", "most"))
            yield [
                f"{method}({named})", " ".join(map(str, made)), str(ranks), f"{peak / 1e6:.0f}",
                f"{usual / 1e6:.0f}", f"{most / 1e6:.0f}", f"{usual / peak:.2f}",
                f"{most / peak:.2f}",
            ]  # fmt: skip


def memory_estimates(_: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield [
        "Method", "Input", "Ranks", "Peak MB above idle", "Usual estimate", "Upper estimate",
        "Usual over peak", "Upper over peak",
    ]  # fmt: skip
    yield from compared(launcher, CASES)


SUITES = {"memory_estimates": memory_estimates}
