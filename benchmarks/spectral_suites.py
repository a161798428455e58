"""Spectral clustering on real networks, without a count, and on a very large block model."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace

import cases
import numpy as np
from launcher import Launcher
from sklearn.metrics import normalized_mutual_info_score as nmi
from suites import Row, saved_cases

_LABELLED = ("email-Eu-core", "facebook", "cora_full")
_SEEDS = 5


def networks(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield [
        "Network", "Expert, NMI", "Seconds", "Regularised expert, NMI", "Seconds",
        f"hpcspec, NMI over {_SEEDS} seeds", "Seconds", "τ", "Modularity",
    ]  # fmt: skip
    for name, path, _, classes in saved_cases(_LABELLED, arguments, launcher):
        k, row = len(set(classes)), [name]
        for tau in (0, 1):
            expert = launcher.peer("expert", path, k, tau=tau)
            row += [f"{nmi(classes, expert.output):.3f}", f"{expert.seconds:.3g}"]
        ours = [
            launcher.ours("SpectralClustering", path, k, launcher.cores, random_state=seed)
            for seed in range(_SEEDS)
        ]
        scores = [nmi(classes, result.output) for result in ours]
        reports = [result.facts["report"] for result in ours]
        yield [
            *row,
            f"{min(scores):.3f} to {max(scores):.3f}",
            f"{np.median([result.seconds for result in ours]):.3g}",
            ", ".join(sorted({f"{report['regularisation']['tau']:g}" for report in reports})),
            f"{np.median([report['clusters']['modularity'] for report in reports]):.3f}",
        ]


def choosing_k(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Case", "Classes", "Chosen", "Clear gap", "NMI", "Seconds", "Seconds with k given"]
    for name, path, _, classes in saved_cases(["challenge-1000", *"ABCD"], arguments, launcher):
        k = len(set(classes))
        free, given = (
            launcher.ours("SpectralClustering", path, n, launcher.cores) for n in (None, k)
        )
        choice = free.facts["report"]["choice"]
        yield [
            name, str(k), str(choice["n_clusters"]), "yes" if choice["clear"] else "no",
            f"{nmi(classes, free.output):.3f}", f"{free.seconds:.3g}", f"{given.seconds:.3g}",
        ]  # fmt: skip


def large(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Vertices", "Mean degree", "Blocks", "Ranks", "Seconds", "NMI", "Peak MB in all"]
    n, degree, blocks, ranks = 2_000_000, 40, 160, launcher.cores
    W, classes = cases.block_model(arguments.sources, n, blocks, degree)
    cases.save(path := launcher.scratch / "case.npz", W, classes)
    del W
    result = replace(launcher, repeats=1).ours("SpectralClustering", path, blocks, ranks)
    yield [
        f"{n:,}", str(degree), str(blocks), str(ranks), f"{result.seconds:.3g}",
        f"{nmi(classes, result.output):.4f}", f"{result.facts['megabytes']:.0f}",
    ]  # fmt: skip


SUITES = {suite.__name__: suite for suite in (networks, choosing_k, large)}
