"""Times one reduction on one saved case: reduction_worker.py JOB.

The clock covers `fit_transform` of the first `rows` rows. The output has the embedding of all.
"""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from worker import Job, Outcome, best_of, megabytes_of


def _metric_learn_lfda(count: int) -> Any:
    """metric-learn needs a function that scikit-learn has dropped, and an option it has renamed."""
    from sklearn.utils import extmath

    vars(extmath).setdefault("stable_cumsum", np.cumsum)
    import metric_learn

    def renaming(check: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays, force_all_finite=True, **options: check(
            *arrays, ensure_all_finite=force_all_finite, **options
        )

    checks = metric_learn._util
    checks.check_array, checks.check_X_y = renaming(checks.check_array), renaming(checks.check_X_y)
    return metric_learn.LFDA(n_components=count)


def _peer(name: str, count: int, options: dict[str, Any]) -> Any:
    from sklearn.decomposition import PCA, KernelPCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline

    if name == "LFDA":
        return _metric_learn_lfda(count)
    kind = {"PCA": PCA, "KernelPCA": KernelPCA, "LDA": LinearDiscriminantAnalysis}[name]
    nystroem = options.pop("nystroem", None)
    model = kind(n_components=count, **options)
    return make_pipeline(Nystroem(random_state=0, **nystroem), model) if nystroem else model


def _load(job: Job) -> tuple[Any, np.ndarray, Any]:
    """The rows to fit, their classes, and the other rows."""
    rows = job["options"].pop("rows")
    with np.load(job["input"]) as file:
        if "features" in file:
            X = file["features"]
        else:
            X = sp.csr_array((file["data"], file["indices"], file["indptr"]))
        return X[:rows], file["classes"][:rows], X[rows:]


def _by_peer(job: Job) -> Outcome:
    X, classes, others = _load(job)
    model = _peer(job["method"], job["count"], job["options"])
    Y, seconds = best_of(job["repeats"], lambda: model.fit_transform(X, classes), lambda: None)
    facts = {"seconds": seconds, "megabytes": megabytes_of("VmHWM")}
    output = np.vstack([Y, model.transform(others)]) if others.shape[0] else Y
    return facts, output.real  # metric-learn's is complex where the pencil is singular.


def _on_ranks(job: Job) -> Outcome | None:
    from mpi4py import MPI

    import hpcspec

    world = MPI.COMM_WORLD
    X, classes, others = (hpcspec.local_rows(part).copy() for part in _load(job))
    model = getattr(hpcspec, job["method"])(job["count"], **job["options"])
    model.fit(X, classes)
    Y, seconds = best_of(job["repeats"], lambda: model.fit_transform(X, classes), world.Barrier)
    facts = {"seconds": seconds, "megabytes": world.allreduce(megabytes_of("VmHWM"))}
    output = np.vstack([hpcspec.gather_rows(part) for part in (Y, model.transform(others))])
    return (facts, output) if world.rank == 0 else None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(sys.argv[1])
    if outcome := (_by_peer if job["kind"] == "peer" else _on_ranks)(job):
        np.savez(job["output"], facts=json.dumps(outcome[0]), output=outcome[1])
