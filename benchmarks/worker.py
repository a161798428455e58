"""Times one contender on one saved case: worker.py JOB, where JOB is a JSON object.

hpcspec runs here under mpirun, and the peers in their own environment. The result is written
beside the input, since launchers mix up standard output.
"""

from __future__ import annotations

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cases
import numpy as np
import scipy.sparse as sp

Job = dict[str, Any]
Outcome = tuple[dict[str, Any], np.ndarray]
_WARM_UP_ROWS = 5000


def megabytes_of(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def best_of(repeats: int, run: Callable[[], Any], wait: Callable[[], Any]) -> tuple[Any, float]:
    times = []
    forget_peak()
    for _ in range(repeats):
        result = None  # So that the last result does not count towards this run's memory.
        wait()
        started = time.perf_counter()
        result = run()
        wait()
        times.append(time.perf_counter() - started)
    return result, min(times)


def _over_seeds(count: int, run: Callable[[int], Any], wait: Callable[[], Any]) -> Outcome:
    """The median time and the largest peak over seeds, and a column of labels for each."""
    columns, times, peaks = [], [], []
    for seed in range(count):
        labels, seconds = best_of(1, partial(run, seed), wait)
        columns.append(np.asarray(labels, np.int32))
        times.append(seconds)
        peaks.append(megabytes_of("VmHWM"))
    return {"seconds": float(np.median(times)), "megabytes": max(peaks)}, np.column_stack(columns)


def _communities(job: Job, world: Any, hpcspec: Any) -> Outcome:
    X = hpcspec.local_rows(cases.load(job["input"])[0]).copy()

    def run(seed: int) -> np.ndarray:
        model = hpcspec.ModularityClustering(affinity="precomputed", random_state=seed)
        return model.fit_predict(X)

    run(0)
    facts, labels = _over_seeds(job["count"], run, world.Barrier)
    return {**facts, "megabytes": world.allreduce(facts["megabytes"])}, hpcspec.gather_rows(labels)


def _estimator(job: Job, world: Any, hpcspec: Any) -> Outcome:
    X = hpcspec.local_rows(cases.load(job["input"])[0]).copy()
    affinity = "precomputed" if sp.issparse(X) else "nearest_neighbors"
    model = getattr(hpcspec, job["method"])(job["count"], affinity=affinity, **job["options"])
    model.fit(X)
    _, seconds = best_of(job["repeats"], lambda: model.fit(X), world.Barrier)
    facts = {"seconds": seconds, "megabytes": world.allreduce(megabytes_of("VmHWM"))}
    output = hpcspec.gather_rows(getattr(model, "labels_", model.embedding_))
    return {**facts, "report": model.report_}, output


def _memory(job: Job, world: Any, hpcspec: Any) -> Outcome:
    """Peak memory above idle, with reading included. Idle is measured after a tiny fit."""
    model = hpcspec.SpectralClustering(job["count"])
    model.fit(hpcspec.read(f"{job['input']}:/tiny"))
    idle = megabytes_of("VmRSS")
    forget_peak()
    model.fit(hpcspec.read(f"{job['input']}:/X"))
    largest = max(world.allgather(megabytes_of("VmHWM") - idle))
    return {"megabytes": largest}, hpcspec.gather_rows(model.labels_)


def _few_labels(job: Job, world: Any, hpcspec: Any) -> Outcome:
    """CMSE's accuracy on the unlabelled rows, for each draw of `count` labels per class."""
    options, (X, classes) = job["options"], cases.load(job["input"])
    rng, accuracies, times = np.random.default_rng(options["seed"]), [], []
    model, X = hpcspec.CMSE(pencil=options["pencil"]), hpcspec.local_rows(X)
    for _ in range(options["draws"]):
        given = np.full(len(classes), np.nan)
        for value in np.unique(classes):
            given[rng.choice(np.flatnonzero(classes == value), job["count"], replace=False)] = value
        times.append(best_of(1, partial(model.fit, X, hpcspec.local_rows(given)), world.Barrier)[1])
        right = hpcspec.gather_rows(model.transduction_) == classes
        accuracies.append(right[np.isnan(given)].mean())
    return {"seconds": min(times)}, np.array(accuracies)


def _subspace(job: Job, _world: Any, hpcspec: Any) -> Outcome:
    """An embedding as wide as the interval's usable eigenvectors, and so a basis of them."""
    X, classes = map(hpcspec.local_rows, cases.load(job["input"]))
    model = hpcspec.CMSE(1, **job["options"]).fit(X, classes)
    width = int((model.eigenvalues_ > 1e-10).sum())
    model.set_params(n_components=width).fit(X, classes)
    return {"report": model.report_}, hpcspec.gather_rows(model.embedding_)


def _run_hpcspec(job: Job) -> Outcome | None:
    from mpi4py import MPI

    import hpcspec

    warnings.simplefilter("ignore", hpcspec.DataWarning)
    tasks = {
        "communities": _communities,
        "few labels": _few_labels,
        "memory": _memory,
        "subspace": _subspace,
    }
    outcome = tasks.get(job["method"], _estimator)(job, MPI.COMM_WORLD, hpcspec)
    return outcome if MPI.COMM_WORLD.rank == 0 else None


def _run_peer(job: Job) -> Outcome:
    import peers

    method = partial(getattr(peers, job["method"]), **job["options"])
    if job["method"] == "leiden_on":
        return _over_seeds(job["count"], method(cases.load(job["input"])[0]), lambda: None)
    X, _ = cases.load(job["input"])
    run = partial(method, X, job["count"])
    if not sp.issparse(X):  # Only the neighbour search has anything to compile.
        method(X[:_WARM_UP_ROWS], job["count"])
    output, seconds = best_of(job["repeats"], run, lambda: None)
    facts = {"seconds": seconds, "megabytes": megabytes_of("VmHWM")}
    return facts, output


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if result := (_run_peer if job["kind"] == "peer" else _run_hpcspec)(job):
        np.savez(job["output"], facts=json.dumps(result[0]), output=result[1])
