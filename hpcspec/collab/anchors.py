"""The anchor: dummy rows that every worker passes through its map, and the master never sees."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.collab.secret import normals, orthonormalised, uniforms
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter

WIDEST_WHITENED = 2048
SMOTE_ROWS = 1000
_PLAIN_ROWS = 4096
_PLAIN_COLUMNS_AT_ONCE = 256
_SMOTE_NEIGHBOURS, _SMOTE_REACH = 25, 1.5


def whitened_anchor(secret: bytes, width: int, n_rows: int) -> np.ndarray:
    """A with A'A = n_rows I and columns of mean 0. Its law is the same in every basis."""
    draws = normals(secret, "anchor", n_rows, width)
    return np.sqrt(n_rows) * orthonormalised(draws - draws.mean(axis=0))


def plain_anchor_times(secret: bytes, F: np.ndarray) -> np.ndarray:
    """A @ F for an A of plain normals, which is too wide to whiten and is never held whole."""
    image = np.zeros((_PLAIN_ROWS, F.shape[1]))
    for start in range(0, len(F), _PLAIN_COLUMNS_AT_ONCE):
        part = F[start : start + _PLAIN_COLUMNS_AT_ONCE]
        if part.any():
            image += normals(secret, f"anchor {start}", _PLAIN_ROWS, len(part)) @ part
    return image - image.mean(axis=0)


def smote_anchor(secret: bytes, sample: np.ndarray) -> np.ndarray:
    """Points on the lines from public rows to, and past, their neighbours."""
    from hpcspec.graph.neighbors import find_neighbours

    n, count = len(sample), min(_SMOTE_NEIGHBOURS, len(sample) - 1)
    found = find_neighbours(
        sample, RowLayout.of(enter(MPI.COMM_SELF), n), count,
        metric="euclidean", search="exact", recall=None, seed=0,
    )  # fmt: skip
    neighbours = found.ids[found.positions][np.argsort(found.ids)]
    start, which, reach = uniforms(secret, "smote", 3 * SMOTE_ROWS).reshape(3, -1)
    first = (start * n).astype(int)
    second = neighbours[first, (which * count).astype(int)]
    return sample[first] + _SMOTE_REACH * reach[:, None] * (sample[second] - sample[first])
