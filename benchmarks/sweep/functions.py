"""The rows of the exported functions. Each task serves both sides."""

from __future__ import annotations

from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn import metrics

from sweep import scores, scripts
from sweep import study as peer
from sweep.clock import Clock
from sweep.records import Task


def _interval(clock: Clock) -> None:
    L, degrees = clock.data.rows(*clock.share), clock.data.classes()
    top = scripts.INTERVAL_TOP / len(degrees)
    if clock.world:
        hpcspec = import_module("hpcspec")
        L, D = (hpcspec.local_rows(M).copy() for M in (clock.data.rows(), sp.diags_array(degrees)))
        solve = partial(hpcspec.eigenpairs_in_interval, L, D, (0, top))
    else:
        solve = partial(scripts.lowest_pairs, L, degrees, top)
    clock.time("call", solve, lambda pairs: scores.eigenvalues(pairs[0], clock.data))


def _median_rank(lists: np.ndarray) -> np.ndarray:
    return np.median(rankdata(lists, axis=0), axis=1)


def _fusion(clock: Clock) -> None:
    fuse = import_module("hpcspec").fuse_scores if clock.world else _median_rank
    run = partial(fuse, clock.data.rows(*clock.share))
    clock.time("call", run, clock.scoring(scores.correlation, clock.data))


def _sharing(clock: Clock) -> None:
    """The one is a view, and the other a copy for each rank."""
    X = clock.data.rows()
    hpcspec = import_module("hpcspec") if clock.world else None
    own = clock.time("local_rows", partial(hpcspec.local_rows, X) if hpcspec else lambda: X[:])
    gather = hpcspec.gather_rows if hpcspec else np.copy
    clock.time("gather_rows", partial(gather, own), needs=lambda: {"memory copy": 2 * X.nbytes})


def _matched_accuracy(truth: np.ndarray, labels: np.ndarray) -> float:
    k = max(truth.max(), labels.max()) + 1
    table = np.bincount(truth * k + labels, minlength=k * k).reshape(k, k)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)


def _normalised_cut(W: sp.csr_array, labels: np.ndarray) -> float:
    own = np.repeat(labels, np.diff(W.indptr))
    cuts = np.bincount(own, W.data * (own != labels[W.indices]))
    return (cuts / np.bincount(labels, W.sum(axis=1))).sum()


_METRICS = {
    "accuracy": _matched_accuracy,
    "nmi": metrics.normalized_mutual_info_score,
    "ari": metrics.adjusted_rand_score,
    "modularity": scores.modularity_of,
    "normalised_cut": _normalised_cut,
}


def _metrics(clock: Clock) -> None:
    W, truth = clock.data.rows(*clock.share), clock.data.classes(*clock.share)
    for name, plain in _METRICS.items():
        function = getattr(import_module("hpcspec.metrics"), name) if clock.world else plain
        first = W if name in ("modularity", "normalised_cut") else truth
        clock.time(name, partial(function, first, truth // 2), "{:.5f}".format)


def _collaboration(clock: Clock) -> None:
    """Two workers, of whom one has the new rows. Those are the reference and the test too."""
    large, small = (
        (part.rows(*clock.share), part.classes(*clock.share))
        for part in (clock.data, clock.data.new)
    )
    if clock.world:
        collab = import_module("hpcspec.collab")
        study = clock.time("init", lambda: collab.init(*small, dim=peer.DIM))
        message, private = clock.time("share", lambda: collab.share(*large, study=study))
        messages = [message, collab.share(*small, study=study)[0]]
        # Half of the product of all rows' 2,000 features with themselves.
        work = {"GEMM float32": 1.1 * clock.data.size * 2000.0**2}
        reply = clock.time("combine", lambda: collab.combine(messages), needs=lambda: work)[0]
        predict = lambda: collab.predict(small[0], private=private, reply=reply).values  # noqa: E731
    else:
        key = clock.time("init", lambda: peer.key(small[0]))
        papers = [clock.time("share", lambda: peer.share(*large, key))]
        papers.append(peer.share(*small, key))
        joint = clock.time("combine", lambda: peer.combine(papers))
        predict = partial(peer.predict, small[0], key, papers[0], joint)
    clock.time("predict", predict, clock.scoring(scores.accuracy, clock.data.new))


TASKS = [
    Task(what, data, steps, run, run, peer_name)
    for what, data, steps, run, peer_name in (
        ("eigenpairs_in_interval", "pencil", ("call",), _interval, "shift-invert eigsh"),
        ("fuse_scores", "scores", ("call",), _fusion, "median of SciPy's ranks"),
        ("rows", "dense", ("local_rows", "gather_rows"), _sharing, "a NumPy view or copy"),
        ("metrics", "hubs", tuple(_METRICS), _metrics, "scikit-learn or NumPy"),
        ("collab", "dense", ("init", "share", "combine", "predict"), _collaboration, "NumPy study"),
    )
]
