"""Operations on tall, narrow matrices whose rows are spread over the ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import reduced

_CHUNK_ENTRIES = 1 << 16
_SIGN_TIE = 1e-4
_FOLD = 64


def row_chunks(n_rows: int, width: int, entries: int = _CHUNK_ENTRIES) -> Iterator[slice]:
    """Runs of rows whose temporaries stay in the cache."""
    step = max(256, entries // max(width, 1))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def combine(block: np.ndarray, coefficients: np.ndarray) -> None:
    """Overwrite the leading columns of `block` with combinations of its leading columns."""
    used, made = coefficients.shape
    coefficients = np.ascontiguousarray(coefficients, block.dtype)
    for rows in row_chunks(len(block), used, _CHUNK_ENTRIES // 4):
        block[rows, :made] = block[rows, :used] @ coefficients


def orthonormal_complement(inner: np.ndarray, n_first: int, cut: float) -> np.ndarray:
    """Coefficients of an orthonormal basis for what the later vectors add to the first `n_first`.

    `inner` is the vectors' Gram matrix. Directions below `cut`, relative to the squared lengths,
    are left out.
    """
    first, rest = slice(0, n_first), slice(n_first, None)
    lengths = np.sqrt(np.maximum(inner.diagonal(), 0))
    factors = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    inner = inner * factors * factors[:, None]
    overlap = np.linalg.solve(inner[first, first], inner[first, rest])
    values, vectors = np.linalg.eigh(inner[rest, rest] - inner[rest, first] @ overlap)
    basis = vectors[:, values > cut] / np.sqrt(values[values > cut])
    return factors[:, None] * np.vstack([-overlap @ basis, basis])


def ritz_pairs(
    inner: np.ndarray, energy: np.ndarray, n_null: int, cut: float, n_trusted: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Rayleigh-Ritz: ascending values, and coefficients C with C^T inner C = I.

    The first `n_null` vectors are exact, mutually orthogonal null vectors and stay as they are.
    Dependent directions are dropped, though never from the span of the first `n_trusted`.
    """
    n_trusted = max(n_trusted, n_null)
    trusted = orthonormal_complement(inner[:n_trusted, :n_trusted], n_null, 0)
    trusted = np.pad(trusted, ((0, len(inner) - n_trusted), (0, 0)))
    basis = np.hstack([trusted, orthonormal_complement(inner, n_trusted, cut)])
    small = basis[n_null:].T @ energy[n_null:, n_null:] @ basis[n_null:]
    values, rotation = np.linalg.eigh((small + small.T) / 2)
    null = np.eye(len(inner), n_null) / np.sqrt(inner.diagonal()[:n_null])
    return np.r_[np.zeros(n_null), np.maximum(values, 0)], np.hstack([null, basis @ rotation])


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """A copy with every row that is not zero scaled to length 1."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def spread(comm: MPI.Comm, leverage: np.ndarray, mass: np.ndarray) -> float:
    """How evenly vectors with these squared row lengths cover the mass, from 0 to 1. Collective.

    For the indicators of clusters it is the harmonic mean of their masses over the plain mean.
    """
    sums = np.array([leverage.sum(), leverage @ (leverage / mass), mass.sum()], np.float64)
    total, crowding, whole = reduced(comm, sums)
    return float(total / whole * total / crowding)


def _folded(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of several rows side by side, as NumPy is slow on short ones, and of the rest."""
    height = len(block) // _FOLD if block.flags.c_contiguous else 0
    return block[: height * _FOLD].reshape(height, _FOLD * block.shape[1]), block[height * _FOLD :]


def largest_entries(comm: MPI.Comm, vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each column's entry of the largest size. Collective.

    Symmetric data ties that entry with its opposite; then the lowest id among the ties decides.
    """
    folded, rest = _folded(vectors)
    extremes = []
    for sign, pick in ((1, np.max), (-1, np.min)):
        few = pick(folded, axis=0, initial=0).reshape(_FOLD, vectors.shape[1])
        extremes.append(sign * pick(np.vstack([few, rest]), axis=0))
    highest, lowest = reduced(comm, np.array(extremes, np.float64), MPI.MAX)
    signs, sizes = np.where(lowest > highest, -1.0, 1.0), np.maximum(highest, lowest)
    borders = sizes * (1 - _SIGN_TIE)
    for j in np.flatnonzero(np.minimum(highest, lowest) >= borders):
        ties = np.flatnonzero(np.abs(vectors[:, j]) >= borders[j])
        votes = 2 * ids[ties].astype(np.int64) + (vectors[ties, j] < 0)
        signs[j] = 1 - 2 * (comm.allreduce(int(votes.min(initial=2**62)), op=MPI.MIN) % 2)
    return signs * sizes


def scale_columns(block: np.ndarray, factors: np.ndarray) -> None:
    """In place."""
    (folded, rest), factors = _folded(block), factors.astype(block.dtype)
    folded *= np.tile(factors, _FOLD)
    rest *= factors


def fix_signs(comm: MPI.Comm, vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive, in place, and return the signs. Collective."""
    signs = np.where(largest_entries(comm, vectors, ids) < 0, -1.0, 1.0)
    scale_columns(vectors, signs)
    return signs
