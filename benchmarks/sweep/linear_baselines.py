"""The peers of the reductions. Plain Gram matrices beat scikit-learn's LDA and metric-learn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem

from sweep.baselines import Model, links, neighbour_graph, one_hot, then, vote

_GROUP, _LANDMARKS, _RIDGE = 400, 2000, 0.1


def pca(X: Any, _y: Any, dim: int) -> Model:
    model = PCA(dim, random_state=0)
    return Model(model.fit_transform(X), model.transform)


def kernel_pca(X: np.ndarray, y: Any, dim: int) -> Model:
    """On as many Nystroem features as hpcspec has landmarks."""
    gamma, count = 1 / float(X.var(axis=0).sum()), min(len(X), _LANDMARKS)
    kernel = Nystroem(gamma=gamma, n_components=count, random_state=0)
    model = pca(kernel.fit_transform(X), y, dim)
    return Model(model.output, partial(then, [kernel.transform, model.apply]))


def _project(mean: np.ndarray, B: np.ndarray, X: np.ndarray) -> np.ndarray:
    return X @ B - mean @ B


def _linear(X: np.ndarray, mean: np.ndarray, B: np.ndarray) -> Model:
    apply = partial(_project, mean, B.astype(X.dtype))
    return Model(apply(X), apply)


def _lowest(A1: np.ndarray, A2: np.ndarray, dim: int) -> np.ndarray:
    ridge = _RIDGE * np.trace(A2) / len(A2) * np.eye(len(A2))
    return scipy.linalg.eigh(A1 + ridge, A2 + ridge, subset_by_index=(0, dim - 1))[1]


def _scatter(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.ones(len(X), X.dtype) @ X / len(X)
    return mean, X.T @ X - len(X) * np.outer(mean, mean)


def fda(X: np.ndarray, y: np.ndarray, dim: int) -> Model:
    (mean, total), sizes = _scatter(X), np.bincount(y)[:, None]
    centres = one_hot(y).T.astype(X.dtype) @ X / np.maximum(sizes, 1) - mean
    return _linear(X, mean, _lowest(total - centres.T @ (sizes * centres), total, dim))


def lpp(X: np.ndarray, _y: Any, dim: int) -> Model:
    W, mean = neighbour_graph(X).astype(X.dtype), X.mean(axis=0)
    centred = X - mean
    mass = centred.T @ (W.sum(axis=1)[:, None] * centred)
    return _linear(X, mean, _lowest(mass - centred.T @ (W @ centred), mass, dim))


def _groups(y: np.ndarray) -> Iterator[np.ndarray]:
    """Like hpcspec, compare the pairs within groups of a class, and not all of them."""
    for value in np.unique(y):
        members = np.flatnonzero(y == value)
        yield from np.array_split(members, -(-len(members) // _GROUP))


def _local_scaling(squares: np.ndarray) -> np.ndarray:
    place = min(7, len(squares) - 1)
    scales = np.maximum(np.partition(squares, place)[:, place], 1e-12) ** -0.5
    return np.exp(np.maximum(-squares * scales * scales[:, None], -60))


def _within(X: np.ndarray, Z: np.ndarray, y: np.ndarray, weigh: Callable[..., Any]) -> np.ndarray:
    """The scatter of X over the pairs in each group, weighed by their squared distances in Z."""
    within = np.zeros((X.shape[1],) * 2)
    for group in _groups(y):
        rows, own = X[group], Z[group]
        lengths = np.einsum("ij,ij->i", own, own)
        P = weigh(np.maximum(lengths + lengths[:, None] - 2 * own @ own.T, 0))
        within += rows.T @ (P.sum(axis=1)[:, None] * rows - P @ rows) / len(group)
    return within


def lfda(X: np.ndarray, y: np.ndarray, dim: int) -> Model:
    """Rows without a label count only towards the total scatter, as in SELF."""
    (mean, total), known = _scatter(X), ~np.isnan(y)
    rows = X if known.all() else X[known]
    within = _within(rows, rows, y[known], _local_scaling) / known.mean()
    return _linear(X, mean, _lowest(within, total, dim))


def lada(X: np.ndarray, y: np.ndarray, dim: int) -> Model:
    def inverse(squares: np.ndarray) -> np.ndarray:
        weights = 1 / (squares + 1e-2 * squares.mean() + 1e-30)
        return weights * (len(weights) / weights.sum(axis=1, keepdims=True))

    model, (mean, total) = fda(X, y, dim), _scatter(X)
    for _ in range(10):
        within = _within(X, model.output, y, inverse)
        model = _linear(X, mean, _lowest((within + within.T) / 2, total, dim))
    return model


def lfda_and_nearest(X: np.ndarray, y: np.ndarray, dim: int) -> Model:
    model = lfda(X, y, dim)
    steps = [model.apply, partial(links, model.output, k=1), partial(vote, y)]
    return Model(model.output, partial(then, steps))
