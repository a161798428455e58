"""Spectral clustering on 1 to 32 ranks, however few the cores: counts, and a model from them."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cases
import counts_model
import numpy as np
import scipy.sparse as sp
from launcher import Launcher
from sklearn.metrics import normalized_mutual_info_score

Row = list[str]
Maker = Callable[..., cases.Data]
_WARM_UP_ROWS = 8000
_STAGES = ("read", "neighbors", "graph", "eigensolve", "labels")


def _by_class(make: Maker, sources: cases.Sources, **size: int) -> cases.Data:
    X, classes = make(sources, **size)
    order = np.argsort(classes, kind="stable")
    return X[order], classes[order]


def _fashion(sources: cases.Sources, n: int | None = None) -> cases.Data:
    X, classes = cases.fashion_mnist(sources)
    return X[:n], classes[:n]


_STRONG: dict[str, Maker] = {
    "A": _fashion,
    "B": cases.block_model,
    "C": cases.gaussians_on_circle,
    "A, sorted by class": partial(_by_class, _fashion),
    "C, sorted by class": partial(_by_class, cases.gaussians_on_circle),
    "Heavy tail, sorted by degree": cases.heavy_tailed_blocks,
}
_WEAK: dict[str, Maker] = {
    "B": cases.block_model,
    "C": cases.gaussians_on_circle,
    "32 columns": cases.overlapping_blobs,
}


@dataclass(frozen=True)
class Run:
    ranks: list[dict[str, Any]]
    nmi: float

    def busiest(self, count: str, stage: str | None = None) -> float:
        """The most that a rank has, in one stage or in all."""
        join = max if count == "megabytes" else sum
        return max(
            join([0, *(mine.get(count, 0) for name, mine in stages if stage in (name, None))])
            for stages in (rank["stages"].items() for rank in self.ranks)
        )

    def product(self, count: str) -> float:
        return max(rank["product"][count] for rank in self.ranks)


def _saved(stem: Path, X: np.ndarray | sp.csr_array) -> str:
    if sp.issparse(X):
        sp.save_npz(path := f"{stem}.npz", X, compressed=False)
    else:
        np.save(path := f"{stem}.npy", X)
    return path


class _Study:
    """Inputs on disk. All share one launch, since starting many ranks takes longest."""

    def __init__(
        self, makers: dict[str, Maker], sources: cases.Sources, launcher: Launcher, **size: int
    ) -> None:
        self._launcher = replace(launcher, worker=Path(__file__).with_name("counts_worker.py"))
        self._inputs, self._classes = [], {}
        for place, (name, make) in enumerate(makers.items()):
            X, self._classes[name] = make(sources, **size)
            path = _saved(launcher.scratch / f"input-{place}", X)
            small = _saved(launcher.scratch / f"small-{place}", make(sources, n=_WARM_UP_ROWS)[0])
            self._inputs.append((path, small, len(set(self._classes[name].tolist()))))

    def on(self, ranks: int) -> dict[str, Run]:
        runs = self._launcher.ours("counts", Path(), 0, ranks, inputs=self._inputs).facts["runs"]
        return {
            name: Run(run, normalized_mutual_info_score(classes, np.load(f"{path}.labels.npy")))
            for (name, classes), run, (path, *_) in zip(
                self._classes.items(), runs, self._inputs, strict=True
            )
        }


def _cells(run: Run, alone: Run, stage: str | None) -> Row:
    cells = []
    for count, unit in (("operations", 1e9), ("seconds", 1), ("megabytes", 1)):
        now, whole = run.busiest(count, stage), alone.busiest(count, stage)
        cells.append(
            f"{now / unit:.{3 + (now / unit >= 1000)}g} ({now / whole * len(run.ranks):.2f})"
            if whole > 0
            else ""
        )
    for count, unit in (("messages", 1), ("sent", 1e6), ("collectives", 1), ("shared", 1e6)):
        cells.append(f"{run.busiest(count, stage) / unit:,.{int(unit > 1)}f}")
    return cells


def counts(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """In brackets, the figure as a multiple of an even share of one rank's."""
    yield [
        "Input", "Ranks", "Stage", "Operations, 10⁹", "CPU seconds", "Peak MB", "Messages",
        "MB sent", "Collectives", "Their MB", "NMI",
    ]  # fmt: skip
    makers = {name: make for name, make in _STRONG.items() if name[0] in f"{arguments.cases}H"}
    study = _Study(makers, arguments.sources, launcher)
    alone = study.on(1)
    for ranks in (1, 2, 4, 8, 16, 32):
        for name, run in (study.on(ranks) if ranks > 1 else alone).items():
            yield [name, str(ranks), "all", *_cells(run, alone[name], None), f"{run.nmi:.3f}"]
            for stage in (stage for stage in _STAGES if stage in run.ranks[0]["stages"]):
                yield [name, str(ranks), stage, *_cells(run, alone[name], stage), ""]


def weak_counts(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """Each rank has as many rows as in the model, whose table follows."""
    yield [
        "Input", "Ranks", "Operations, 10⁹", "Peak MB", "Messages", "MB sent", "Collectives",
        "Products", "kB sent in one", "Over what the neighbours need", "NMI",
    ]  # fmt: skip
    series: dict[int, dict[str, Run]] = {}
    for ranks in (1, 4, 8, 16, 32):
        n = ranks * counts_model.ROWS_PER_RANK
        series[ranks] = _Study(_WEAK, arguments.sources, launcher, n=n).on(ranks)
        for name, run in series[ranks].items():
            products = [rank["product"] for rank in run.ranks]
            excess = max(each["sent"] / max(each["needed"], 1) for each in products)
            yield [
                name, str(ranks), f"{run.busiest('operations') / 1e9:.3g}",
                f"{run.busiest('megabytes'):.0f}", f"{run.busiest('messages'):,.0f}",
                f"{run.busiest('sent') / 1e6:,.1f}", f"{run.busiest('collectives'):.0f}",
                f"{run.product('count'):.0f}", f"{run.product('sent') / 1e3:,.0f}",
                f"{excess:.2f}x" * (ranks > 1), f"{run.nmi:.3f}",
            ]  # fmt: skip
    counts_model.print_model(series, _STAGES[1:])


SUITES = {"counts": counts, "weak_counts": weak_counts}
