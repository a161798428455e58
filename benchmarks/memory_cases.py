"""Generated inputs of many shapes, for comparing the estimates of memory with the peaks."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

import hpcspec
from hpcspec import datasets

Input = tuple[Any, np.ndarray]


def blobs(n: int, classes: int, columns: int, dtype: str = "float32") -> Input:
    """They overlap, so that the graph is connected and there are eigenvectors to find."""
    X, y = datasets.make_blobs(n, n_clusters=classes, n_features=min(columns, 10), separation=3)
    if columns > 10:  # As in most real data, the rows lie near a space of few dimensions.
        X = X @ np.random.default_rng(0).standard_normal((10, columns), np.float32)
    return X.astype(dtype), y


def words(n: int, classes: int, columns: int, per_row: int) -> Input:
    """Sparse counts. Half of a row's words belong to its class."""
    own = hpcspec.local_rows(np.arange(n))
    rng, y = np.random.default_rng(own[0]), own % classes
    drawn = rng.integers(columns, size=(len(own), per_row), dtype=np.int32)
    drawn[:, ::2] = drawn[:, ::2] % 200 * classes + y[:, None]
    starts = np.arange(0, drawn.size + 1, per_row, dtype=np.int32)
    X = sp.csr_array((np.ones(drawn.size, np.float32), drawn.ravel(), starts), (len(own), columns))
    X.sum_duplicates()
    return X, y


def network(n: int, classes: int, degree: int) -> Input:
    return datasets.make_block_model(n, n_clusters=classes, degree=degree)


def mesh(n: int, classes: int) -> Input:
    path = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(round(n**0.5),) * 2)
    W = hpcspec.local_rows(sp.csr_array(sp.kronsum(path, path))).copy()
    return W, np.arange(W.shape[0]) % classes


def views(n: int, classes: int, *columns: int) -> Input:
    return datasets.make_views(n, n_clusters=classes, n_features=columns)


INPUTS: dict[str, Any] = {make.__name__: make for make in (blobs, words, network, mesh, views)}
SUPERVISED = ("CMSE", "FDA", "LFDA")
