"""The rows that go through Python: every estimator, function and reader."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sweep import baselines as base
from sweep import files, functions, scores
from sweep import linear_baselines as linear
from sweep.clock import Clock
from sweep.inputs import KINDS
from sweep.records import Task

_LIMITS = {"wide": (100_000, "the input alone would be 3 GB, and the peer copies it")}


class Use(NamedTuple):
    """How an estimator is used and judged."""

    output: str
    score: Callable[..., str]
    apply: str | None
    new_score: Callable[..., str] | None = None
    labelled: float = 0
    """The share of the rows whose class is given."""
    dim: int | None = None
    """Its first argument, if not the number of classes."""


_CLUSTERS = Use("labels_", scores.nmi, "predict")
_COMMUNITIES = Use("labels_", scores.modularity, "predict", scores.nmi)
_EMBEDS = Use("embedding_", scores.nearest, "transform", dim=7)
_LEARNS = _EMBEDS._replace(labelled=1, dim=5)
_CLASSIFIES = _LEARNS._replace(apply="predict", new_score=scores.accuracy)
_SPREADS = Use("transduction_", scores.accuracy, "predict", labelled=0.05)


def _gram_work(X: Any) -> dict[str, float]:
    """Half of the product of X with itself, and one pass for that and one for the embedding."""
    return {f"GEMM {X.dtype}": X.size * X.shape[1], "memory read": 2 * X.nbytes}


def _life(clock: Clock, use: Use, fit: Any, save: Any, load: Any, is_gram: bool = False) -> None:
    """Fit, save, load, and give new rows to a model that has just been loaded."""
    data, ranks, path = clock.data, clock.share[1], Path("model.h5")
    X, y, count = data.rows(*clock.share), data.classes(), use.dim or data.k
    if use.labelled < 1:
        is_given = np.random.default_rng(0).random(len(y)) < use.labelled
        y = np.where(is_given, y, np.nan)
    start = len(y) * clock.share[0] // ranks
    y = y[start : start + len(data.classes(*clock.share))] if use.labelled else None
    output = attrgetter(use.output if clock.world else "output")
    work = _gram_work(X) if is_gram else {}
    model = clock.time(
        "fit",
        lambda: fit(X, y, count),
        clock.scoring(use.score, data, output),
        lambda: {rate: amount * ranks for rate, amount in work.items()},
    )
    clock.time("save", lambda: save(model, path), needs=lambda: {"file write": path.stat().st_size})
    clock.time("load", lambda: load(path), needs=lambda: {"file read": path.stat().st_size})
    if use.apply:
        new, method = data.new.rows(*clock.share), use.apply if clock.world else "apply"
        clock.time(
            use.apply,
            lambda loaded: getattr(loaded, method)(new),
            clock.scoring(use.new_score or use.score, data.new),
            lambda: {"memory read": new.nbytes * ranks} if is_gram else {},
            fresh=lambda: load(path),
        )


def _ours(name: str, use: Use, options: dict[str, Any], is_gram: bool, clock: Clock) -> None:
    hpcspec = import_module("hpcspec")

    def fit(X: Any, y: Any, count: int) -> Any:
        is_counted = name not in ("ModularityClustering", "SubgraphAnomalies") and use != _SPREADS
        return getattr(hpcspec, name)(*[count][:is_counted], **options).fit(X, y)

    _life(clock, use, fit, hpcspec.save, hpcspec.load, is_gram)


def _pickle(model: Any, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(model, file, 5)
        file.flush()
        os.fsync(file.fileno())


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _estimator(
    name: str, data: str, peer: Any, use: Use = _CLUSTERS, most: Any = None, **options: Any
) -> Task:
    what, is_gram = ",".join([name, *options.values()]), name in ("PCA", "FDA") and not options
    if KINDS[data].is_graph and name != "SubgraphAnomalies":
        options["affinity"] = "precomputed"
    return Task(
        what,
        data,
        ("fit", "save", "load", *filter(None, [use.apply])),
        partial(_ours, name, use, options, is_gram and data != "sparse"),
        partial(_life, use=use, fit=peer, save=_pickle, load=_unpickle),
        peer.__name__.replace("_", " "),
        largest=most or _LIMITS.get(data, Task.largest),
        in_our_environment=peer in (base.modularity_vectors, base.eigenvector_norms),
        is_default=what == name,
    )


def _read(file: str, is_graph: bool, clock: Clock) -> None:
    path, form = files.path_of(clock.data, file), files.FORMATS[file.partition(".")[2]]
    if clock.world:
        read = partial(import_module("hpcspec").read, path, graph=is_graph, return_ids=True)
    else:
        read = lambda: [form.read(path)]  # noqa: E731

    def summed(result: Any) -> list[float]:
        X = result[0]
        return [np.abs(X.data if sp.issparse(X) else X).sum(dtype=float)]

    work = {"file read": path.stat().st_size} if form.is_binary else {}
    clock.time("read", read, clock.scoring(scores.total, clock.data, summed), lambda: work)


def _reader(suffix: str, data: str) -> Task:
    read, peer = partial(_read, f"X.{suffix}", KINDS[data].is_graph), files.FORMATS[suffix].peer
    on_arrow = suffix == "parquet"
    return Task(
        f"read,{suffix}",
        data,
        ("read",),
        read,
        read,
        peer,
        (f"X.{suffix}",),
        Task.largest,
        on_arrow,
    )


def regularised_expert(W: sp.csr_array, y: Any, k: int) -> base.Model:
    return base.expert_on_graph(W, y, k, tau=1)


_FEATURES = ("dense", "two", "many", "plane", "sorted", "wide", "isotropic", "duplicates", "sparse")
_FUSIONS = ("MultiViewClustering", "ConcatenatedSpectral", "KernelAddition", "AMGL", "MSE")
_FUSIONS += ("CoRegularisedSpectral", "CoTrainedSpectral", "LRGO")
_READ = {
    "dense": ("npy", "v73.mat", "parquet", "csv", "csv.gz"),
    "two": ("npz", "v5.mat", "ids.tsv"),
    "sorted": ("h5",),
    "sparse": ("csr.npz", "h5ad", "petsc", "libsvm"),
    "hubs": ("edges.csv", "names.csv", "metis", "mtx"),
}
_KERNEL_ROWS = (100_000, "2,000 kernel features of a million rows are 16 GB")
CALLS = [
    *(_estimator("SpectralClustering", data, base.expert) for data in _FEATURES),
    _estimator("SpectralClustering", "blocks", base.expert_on_graph),
    _estimator("SpectralClustering", "blocks200", base.expert_on_graph),
    _estimator("SpectralClustering", "hubs", regularised_expert),
    _estimator("ModularityClustering", "hubs", base.leiden, _COMMUNITIES),
    _estimator(
        "SubgraphAnomalies", "clique", base.eigenvector_norms, Use("labels_", scores.jaccard, None)
    ),
    _estimator("LaplacianEigenmap", "dense", base.eigenmap, _EMBEDS),
    _estimator("ModularityEmbedding", "blocks", base.modularity_vectors, _EMBEDS),
    *(_estimator("PCA", data, linear.pca, _EMBEDS) for data in ("sorted", "wide", "sparse")),
    _estimator("PCA", "dense", linear.kernel_pca, _EMBEDS, _KERNEL_ROWS, kernel="rbf"),
    _estimator("LPP", "duplicates", linear.lpp, _EMBEDS),
    *(_estimator("FDA", data, linear.fda, _LEARNS) for data in ("many", "wide")),
    _estimator("LFDA", "sorted", linear.lfda, _LEARNS),
    _estimator("SELF", "dense", linear.lfda, _LEARNS._replace(labelled=0.1)),
    _estimator("LADA", "duplicates", linear.lada, _LEARNS),
    _estimator("CMSE", "sorted", linear.lfda_and_nearest, _CLASSIFIES),
    _estimator("CMSE", "dense", base.label_spreading, _SPREADS),
    *(_estimator(name, "views", base.concatenation) for name in _FUSIONS),
    *(_estimator("MultiViewClustering", data, base.concatenation) for data in ("mixed", "missing")),
    _estimator("RMSC", "views", base.concatenation, most=(1000, "it holds matrices of n x n")),
    _estimator("MultiKernelKMeans", "views", base.kernel_kmeans),
    _estimator("MultiNMF", "views", base.nmf),
    *(_estimator(name, "missing", base.mini_batch_kmeans) for name in ("IMCOIRG", "OMVC", "OPIMC")),
    *functions.TASKS,
    *(_reader(suffix, data) for data, suffixes in _READ.items() for suffix in suffixes),
]
