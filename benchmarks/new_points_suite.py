"""`predict` beside scikit-learn's KNeighborsClassifier, and `save` and `load`.

The launcher runs this file again as the timed process, with the job as its last argument.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cases
import numpy as np
from launcher import Launcher
from sklearn.metrics import normalized_mutual_info_score
from worker import Job, Outcome, best_of

_SINGLE_ROWS = 200
_N_CLUSTERS = 10


def _split_case(name: str, sources: cases.Sources) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows, their classes, and how many of the first are fitted."""
    X, classes = cases.CASES[name](sources)
    if name == "A":
        return X, classes, 60_000
    more = cases.CASES[name](replace(sources, seed=sources.seed + 1))
    return np.vstack([X, more[0]]), np.concatenate([classes, more[1]]), len(X)


def new_points(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[list[str]]:
    yield [
        "Case", "Fitted, new", "Method", "First batch, seconds", "Speed", "Later batches, seconds",
        "One row, ms", "NMI, fitted", "NMI, new", "Outliers", "Save, seconds", "Load, seconds",
    ]  # fmt: skip
    own, path = replace(launcher, worker=Path(__file__)), launcher.scratch / "case.npz"
    for name in (name for name in "AC" if name in arguments.cases):
        try:
            X, classes, n = _split_case(name, arguments.sources)
        except cases.MissingData as reason:
            print(f"| {name} | not run: {reason} |")
            continue
        cases.save(path, X, classes)
        ranks = dict.fromkeys((launcher.cores, 1))
        results = {f"hpcspec on {p}": own.ours("predict", path, n, p) for p in ranks}
        cases.save(path, X, next(iter(results.values())).output)  # The peer learns our clusters.
        peer = results["KNeighborsClassifier"] = own.peer("predict", path, n)
        for label, result in results.items():
            facts = result.facts
            parts = zip(np.split(classes, [n]), np.split(result.output, [n]), strict=True)
            yield [
                name,
                f"{n:,}, {len(X) - n:,}",
                label,
                f"{result.seconds:.3g}",
                f"{peer.seconds / result.seconds:.1f}x",
                f"{facts['later']:.3g}",
                f"{1000 * facts['single']:.2f}",
                *(f"{normalized_mutual_info_score(*part):.3f}" for part in parts),
                *(
                    f"{facts[key]:.3g}" if key in facts else ""
                    for key in ("outliers", "save", "load")
                ),
            ]


def _time_predictions(
    job: Job, fresh: Callable[[], Any], new: np.ndarray, singles: list[np.ndarray],
    wait: Callable[[], Any],
) -> tuple[dict[str, Any], Any]:  # fmt: skip
    """The first batch includes building the index, which each `fresh` model lacks."""
    firsts = []
    for _ in range(job["repeats"]):
        predict = fresh()
        firsts.append(best_of(1, lambda predict=predict: predict(new), wait)[1])
    output, later = best_of(job["repeats"], lambda: predict(new), wait)
    _, in_a_loop = best_of(1, lambda: [predict(row) for row in singles], wait)
    return {"seconds": min(firsts), "later": later, "single": in_a_loop / len(singles)}, output


def _ours(job: Job, X: np.ndarray, new: np.ndarray) -> Outcome | None:
    from mpi4py import MPI

    import hpcspec

    world, path = MPI.COMM_WORLD, Path(job["output"]).with_name("model.h5")
    model = hpcspec.SpectralClustering(_N_CLUSTERS)

    def fresh() -> Callable[[np.ndarray], Any]:
        model.fit(hpcspec.local_rows(X))
        return lambda rows: model.predict(rows, return_outliers=True)

    fresh()(hpcspec.local_rows(new))
    singles = [hpcspec.local_rows(row[None]) for row in new[:_SINGLE_ROWS]]
    facts, (labels, is_outlier) = _time_predictions(
        job, fresh, hpcspec.local_rows(new), singles, world.Barrier
    )
    facts["outliers"] = world.allreduce(int(is_outlier.sum()))
    facts["save"] = best_of(job["repeats"], lambda: hpcspec.save(model, path), world.Barrier)[1]
    facts["load"] = best_of(job["repeats"], lambda: hpcspec.load(path), world.Barrier)[1]
    output = np.concatenate([hpcspec.gather_rows(part) for part in (model.labels_, labels)])
    return (facts, output) if world.rank == 0 else None


def _peer(job: Job, X: np.ndarray, labels: np.ndarray, new: np.ndarray) -> Outcome:
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(10, weights="distance")

    def predict(rows: np.ndarray) -> np.ndarray:
        model.n_jobs = -1 if len(rows) > 1 else 1  # Threads only delay a single row.
        return (model if hasattr(model, "classes_") else model.fit(X, labels)).predict(rows)

    def fresh() -> Callable[[np.ndarray], np.ndarray]:
        vars(model).pop("classes_", None)
        return predict

    singles = [row[None] for row in new[:_SINGLE_ROWS]]
    facts, predicted = _time_predictions(job, fresh, new, singles, lambda: None)
    return facts, np.concatenate([labels, predicted])


def _main(job: Job) -> None:
    rows, labels = cases.load(job["input"])
    X, new = np.split(rows, [job["count"]])
    outcome = _peer(job, X, labels[: len(X)], new) if job["kind"] == "peer" else _ours(job, X, new)
    if outcome:
        np.savez(job["output"], facts=json.dumps(outcome[0]), output=outcome[1])


SUITES = {"new_points": new_points}

if __name__ == "__main__":
    _main(json.loads(sys.argv[-1]))
