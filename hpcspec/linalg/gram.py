"""Weighted inner products of blocks. Narrow ones get a kernel, which beats BLAS there."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.simd import LANES, add_scaled, convert, load, scale, store

_SHORT_SUM = 128
_WIDEST_FOR_KERNEL = 128
_ROWS_FOR_BLAS = 512


@kernel
def _accumulate(
    left: np.ndarray, first: int, mass: np.ndarray, right: np.ndarray, totals: np.ndarray
) -> None:
    """`right` and `totals` come cut into rows of LANES."""
    panels = len(right) // len(left)
    for start in range(0, len(left), _SHORT_SUM):
        rows = range(np.uint64(start), np.uint64(min(start + _SHORT_SUM, len(left))))
        for panel in range(np.uint64(panels)):
            for j in range(first, left.shape[1], 8):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = scale(0, convert(load(right, 0), left))
                for i in rows:
                    v = scale(mass[i], convert(load(right, i * np.uint64(panels) + panel), left))
                    a = left[i, np.uint64(j) :]
                    s0, s1 = add_scaled(s0, a[0], v), add_scaled(s1, a[1], v)
                    s2, s3 = add_scaled(s2, a[2], v), add_scaled(s3, a[3], v)
                    s4, s5 = add_scaled(s4, a[4], v), add_scaled(s5, a[5], v)
                    s6, s7 = add_scaled(s6, a[6], v), add_scaled(s7, a[7], v)
                place = (j - first) * panels + np.int64(panel)
                for part in (s0, s1, s2, s3, s4, s5, s6, s7):
                    store(totals, place, add_scaled(load(totals, place), 1, convert(part, totals)))
                    place += panels


def gram(
    comm: MPI.Comm, left: np.ndarray, mass: np.ndarray, *rights: np.ndarray, first: int = 0
) -> list[np.ndarray]:
    """left[:, first:]^T diag(mass) right for each right, for C-ordered blocks. Collective.

    Short sums are taken in the precision of `left`, and add up in float64.
    """
    mass = mass.astype(left.dtype, copy=False)
    totals = [np.zeros((left.shape[1] - first, right.shape[1])) for right in rights]
    if left.shape[1] > _WIDEST_FOR_KERNEL:
        joined = np.hstack(totals)
        for rows in row_chunks(len(left), 1, _ROWS_FOR_BLAS):
            weighted = np.hstack([right[rows] for right in rights], dtype=left.dtype)
            weighted *= mass[rows, None]
            joined += left[rows, first:].T @ weighted
    else:
        for rows in row_chunks(*left.shape):
            for total, right in zip(totals, rights, strict=True):
                panels = right[rows].reshape(-1, LANES)
                _accumulate(left[rows], first, mass[rows], panels, total.reshape(-1, LANES))
        joined = np.hstack(totals)
    borders = np.cumsum([right.shape[1] for right in rights[:-1]], dtype=int)
    return np.hsplit(reduced(comm, joined), borders)
