"""The pivots of a QR factorisation of a tall matrix's transpose: its most independent rows."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from mpi4py import MPI

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.random import substream, uniform

_SHORTLIST = 2000
# Decides between rows that are equal but for rounding.
_JITTER = 1e-6
_DEPENDENT = 1e-10


def _certain_pivots(rows: np.ndarray, bound: float) -> tuple[np.ndarray, np.ndarray]:
    """The pivots among `rows` that no row of squared length `bound` beats, and their directions."""
    basis, triangle, order = scipy.linalg.qr(rows.T, mode="economic", pivoting=True)
    count = max(int((np.square(triangle.diagonal()) > bound).sum()), 1)
    return order[:count], basis[:, :count]


def pivot_rows(
    comm: MPI.Intracomm, rows: np.ndarray, emphasis: np.ndarray, ids: np.ndarray, seed: int
) -> np.ndarray:
    """On every rank, the pivots of diag(emphasis) rows, scaled likewise. Collective.

    Each pivot only shortens what is left of the other rows. So a shortlist of the longest yields
    pivots until they fall to the length of the first row outside it, and few passes are needed.
    """
    width = rows.shape[1]
    emphasis = emphasis * (1 + _JITTER * uniform(substream(seed, "pivots"), ids, 1)[:, 0])
    left = np.einsum("ij,ij->i", rows, rows, dtype=np.float64) * emphasis**2
    negligible = _DEPENDENT * comm.allreduce(left.max(initial=0), op=MPI.MAX)
    pivots, spanned = np.empty((0, width)), np.empty((width, 0))
    while len(pivots) < width:
        longest = np.argpartition(-left, min(_SHORTLIST, len(left) - 1))[: _SHORTLIST + 1]
        lengths = np.sort(all_rows(comm, left[longest]))[::-1]
        if lengths[0] <= negligible:
            break
        bound = max(lengths[_SHORTLIST] if len(lengths) > _SHORTLIST else 0, negligible)
        listed = longest[left[longest] >= bound]
        shortlist = all_rows(comm, rows[listed] * emphasis[listed, None])
        remainders = shortlist - (shortlist @ spanned) @ spanned.T
        found, directions = on_first_rank(comm, _certain_pivots, remainders, bound)
        pivots, spanned = np.vstack([pivots, shortlist[found]]), np.hstack([spanned, directions])
        for chunk in row_chunks(*rows.shape):
            left[chunk] -= np.square(rows[chunk] @ directions).sum(axis=1) * emphasis[chunk] ** 2
    return pivots[:width]
