"""The peers of the commands: python -m sweep.scripts FUNCTION ARGUMENTS.

Each imports only what it needs, since starting up is part of its time.
"""

from __future__ import annotations

import pickle
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from sweep import study
from sweep.files import read

INTERVAL_TOP = 100
"""Over the number of vertices, it has about 28 of the pencil's eigenvalues below it."""


def lowest_pairs(L: sp.csr_array, degrees: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
    """ARPACK needs a count, which a user would guess with a margin."""
    from interval_worker import shift_invert

    values, vectors = shift_invert(L, degrees, 34, top / 2)
    return values[values <= top], vectors[:, values <= top]


def _write(path: str, **arrays: np.ndarray) -> None:
    if path.endswith(".h5"):
        import_module("cases").save_hdf5(path, **arrays)
    else:
        import_module("pandas").DataFrame({"label": arrays["labels"]}).to_csv(path, index=False)


def _dump(path: str, thing: Any) -> None:
    Path(path).write_bytes(pickle.dumps(thing, 5))


def _load(path: str) -> Any:
    return pickle.loads(Path(path).read_bytes())


def expert(path: str, k: str, output: str) -> None:
    _write(output, labels=import_module("peers").expert(read(path), int(k)))


def fit(peer: str, count: str, output: str, *paths: str) -> None:
    """By one of the estimators' peers. The output model.h5 keeps the model too."""
    module, _, name = peer.partition(".")
    y = read(paths[-1]) if paths[-1].endswith("y.npy") else None
    views = [read(path) for path in paths[: len(paths) - (y is not None)]]
    method = getattr(import_module(f"sweep.{module}"), name)
    model = method(views if len(views) > 1 else views[0], y, int(count))
    _write(output, **{"labels" if model.output.ndim == 1 else "embedding": model.output})
    if output == "model.h5":
        _dump("model.pickle", model)


def predict(path: str, output: str) -> None:
    _write(output, labels=_load("model.pickle").apply(read(path)))


def plot(path: str) -> None:
    """Two coordinates of 20,000 samples, and the clusters' sizes."""
    from matplotlib.figure import Figure

    X, labels, figure = read(path), _load("model.pickle").output, Figure((12, 5))
    left, right = figure.subplots(1, 2)
    shown = slice(None, None, max(len(X) // 20_000, 1))
    left.scatter(*X[shown, :2].T, s=2, c=labels[shown], cmap="tab20", linewidths=0)
    right.bar(*np.unique(labels, return_counts=True))
    figure.savefig("out.png", dpi=150)


def eigs(first: str, second: str, top: str, output: str) -> None:
    values, vectors = lowest_pairs(read(first), read(second).diagonal(), float(top))
    _write(output, eigenvalues=values, eigenvectors=vectors)


def graph(path: str, output: str) -> None:
    W = import_module("sweep.baselines").neighbour_graph(read(path))
    _write(output, data=W.data, indices=W.indices, indptr=W.indptr)


def info(path: str) -> None:
    X = read(path)
    print(X.shape, X.dtype, X.min(), X.max(), X[0])


def convert(path: str, output: str) -> None:
    _write(output, X=read(path))


def generate(size: str, output: str) -> None:
    rng = np.random.default_rng(0)
    labels, X = rng.integers(10, size=int(size)), rng.standard_normal((int(size), 32), np.float32)
    X += rng.standard_normal((10, 32), np.float32)[labels]
    _write(output, X=X, labels=labels)


def init(path: str) -> None:
    _dump("key", study.key(read(path)))


def share(path: str, labels: str, output: str) -> None:
    _dump(output, study.share(read(path), read(labels), _load("key")))


def combine(model: str, *papers: str) -> None:
    _dump("reply", study.combine([_load(paper) for paper in papers], model == "linear"))


def apply(path: str, output: str) -> None:
    _write(output, labels=study.predict(read(path), *map(_load, ("key", "a", "reply"))))


def part(path: str, output: str) -> None:
    _write(output, X=study.coordinates(read(path), *map(_load, ("key", "a", "reply"))))


def explain() -> None:
    way, _, weights = _load("reply")
    np.savetxt("out.csv", _load("a").map @ way @ weights[:-1], delimiter=",")


def simulate(path: str, labels: str) -> None:
    """One deal to two workers: the first alone, both jointly, and one who has all rows."""
    X, y = read(path), read(labels)
    n_test, key = min(len(X) // 5, 5000), study.key(X[:100])
    for holdings in ([slice(n_test, None, 2)], [slice(n_test + i, None, 2) for i in (0, 1)], [...]):
        papers = [study.share(X[rows], y[rows], key) for rows in holdings]
        found = study.predict(X[:n_test], key, papers[0], study.combine(papers))
        print(np.mean(found == y[:n_test]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
