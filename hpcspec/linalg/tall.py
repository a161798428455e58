"""Operations on tall, narrow matrices whose rows are spread over the ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import reduced

_CHUNK_ENTRIES = 1 << 16
_SIGN_TIE = 1e-4


def row_chunks(n_rows: int, width: int, entries: int = _CHUNK_ENTRIES) -> Iterator[slice]:
    """Runs of rows whose temporaries stay in the cache."""
    step = max(256, entries // max(width, 1))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def gram(comm: MPI.Comm, left: np.ndarray, mass: np.ndarray, *rights: np.ndarray) -> np.ndarray:
    """left^T diag(mass) right for each right, stacked, in float64. Collective.

    Only short sums are taken in the operands' own precision.
    """
    totals = np.zeros((len(rights), left.shape[1], rights[0].shape[1]))
    mass = mass.astype(left.dtype, copy=False)
    for rows in row_chunks(len(left), rights[0].shape[1], _CHUNK_ENTRIES // 4):
        weighted = (left[rows] * mass[rows, None]).T
        for total, right in zip(totals, rights, strict=True):
            total += weighted @ right[rows]
    return reduced(comm, totals)


def combine(block: np.ndarray, coefficients: np.ndarray) -> None:
    """Overwrite the leading columns of `block` with combinations of its leading columns."""
    used, made = coefficients.shape
    coefficients = np.ascontiguousarray(coefficients, block.dtype)
    for rows in row_chunks(len(block), used, _CHUNK_ENTRIES // 4):
        block[rows, :made] = block[rows, :used] @ coefficients


def orthonormalising(inner: np.ndarray, cut: float) -> np.ndarray:
    """C with C^T inner C = I. Directions below `cut`, after equilibration, are left out."""
    lengths = np.sqrt(np.maximum(inner.diagonal(), 0))
    factors = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    values, vectors = np.linalg.eigh(inner * factors * factors[:, None])
    kept = values > cut
    return factors[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def ritz_pairs(
    inner: np.ndarray, energy: np.ndarray, n_null: int, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rayleigh-Ritz: ascending values, and coefficients C with C^T inner C = I.

    The first `n_null` basis vectors are exact, mutually orthogonal null vectors and stay as they
    are. Dependent directions are dropped, so there may be fewer pairs than basis vectors.
    """
    null, rest = slice(0, n_null), slice(n_null, None)
    null_squares = inner.diagonal()[null]
    overlap = inner[null, rest] / null_squares[:, None]
    projected = inner[rest, rest] - inner[rest, null] @ overlap
    independent = projected.diagonal() > cut * inner.diagonal()[rest]
    basis = orthonormalising(projected * independent * independent[:, None], cut)
    small = basis.T @ energy[rest, rest] @ basis
    values, rotation = np.linalg.eigh((small + small.T) / 2)
    coefficients = np.zeros((len(inner), n_null + len(values)))
    coefficients[null, null] = np.diag(null_squares**-0.5)
    coefficients[rest, rest] = basis @ rotation
    coefficients[null, rest] = -overlap @ coefficients[rest, rest]
    return np.concatenate([np.zeros(n_null), np.maximum(values, 0)]), coefficients


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """A copy with every row that is not zero scaled to length 1."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def fix_signs(comm: MPI.Comm, vectors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive, in place, and return the signs. Collective.

    Symmetric data ties that entry with its opposite, so among near-ties the lowest id decides.
    """
    magnitudes = np.abs(vectors)
    largest = reduced(comm, magnitudes.max(axis=0, initial=0), MPI.MAX)
    rows, columns = np.nonzero(magnitudes >= largest * (1 - _SIGN_TIE))
    votes = np.full(vectors.shape[1], np.iinfo(np.int64).max - 1)
    np.minimum.at(votes, columns, 2 * ids[rows].astype(np.int64) + (vectors[rows, columns] < 0))
    signs = 1.0 - 2.0 * (reduced(comm, votes, MPI.MIN) % 2)
    vectors *= signs
    return signs
