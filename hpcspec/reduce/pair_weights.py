"""The weights of all pairs in a group of rows, for LFDA and LADA."""

from __future__ import annotations

import numpy as np

from hpcspec.parallel.jit import kernel, summing_kernel
from hpcspec.parallel.rows import dense
from hpcspec.parallel.simd import LANES, if_at_most, load, load_part, store, store_part
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.forms import FLOAT32_SQUARES

SCALE_NEIGHBOUR = 7
WIDEST_SPARSE_BLOCK = 256
"""Sparse rows with more columns are never made dense."""

# Squared distances below this share of a row's squared length are rounding: duplicates.
_DUPLICATE = 1e-12
# float32 serves a group whose neighbours are all farther than this share, and whose squares fit.
_CLEAR_IN_FLOAT32 = 1e-3
_FEWEST_FLOAT32_COLUMNS = 16
# exp() of less would lead to subnormal numbers, which are very slow to multiply.
_LOWEST_EXPONENT = {np.dtype(np.float32): -40.0, np.dtype(np.float64): -300.0}
_SOFTENING = 0.1


@kernel
def _to_distances(gram: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(gram)):
        row, own = gram[i], lengths[i]
        for j in range(len(row)):
            row[j] = own + lengths[j] - (row[j] + row[j])


@kernel
def _lowest_in_columns(matrix: np.ndarray, place: int, found: np.ndarray) -> None:
    """The entry at `place` in each sorted column. Many columns are sorted side by side."""
    lowest = np.empty((place + 1, LANES), matrix.dtype)
    for column in range(0, matrix.shape[1], LANES):
        lowest[:] = np.inf
        for i in range(len(matrix)):
            entry = load_part(matrix, i, column)
            for k in range(place + 1):
                held = load(lowest, k)
                store(lowest, k, if_at_most(entry, held, entry, held))
                entry = if_at_most(entry, held, held, entry)
        store_part(found, 0, column, load(lowest, place))


@kernel
def _to_exponents(squares: np.ndarray, factors: np.ndarray, least: float, shift: float) -> None:
    zero = least - least
    for i in range(len(squares)):
        row, own = squares[i], -factors[i]
        for j in range(len(row)):
            exponent = row[j] * own * factors[j]
            row[j] = (min(exponent, zero) if exponent > least else least) + shift


def _products(rows: np.ndarray) -> np.ndarray:
    """Given the same array twice, NumPy would make one triangle and be slow to mirror it."""
    return rows @ (rows.T if rows.shape[1] > len(rows) else rows.copy().T)


def _neighbourhoods(
    samples: CentredRows, members: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A group's squared distances and lengths, and each row's square to its 7th neighbour."""
    with np.errstate(over="ignore", invalid="ignore"):
        if samples.is_sparse and samples.width > WIDEST_SPARSE_BLOCK:
            X = samples.X[members]
            P = (X @ X.T).toarray(order="C")
        else:
            centre = dense(samples.X[members[:: 1 + len(members) // 16]]).mean(axis=0, dtype=float)
            P = _products(CentredRows(samples.X, centre).block(members, dtype=dtype))
    lengths, squares = P.diagonal().copy(), np.empty((1, len(P)), P.dtype)
    _to_distances(P, lengths)
    _lowest_in_columns(P, min(SCALE_NEIGHBOUR, len(P) - 1), squares)  # A row's own 0 comes first.
    return P, lengths, squares[0]


def local_affinities(samples: CentredRows, members: np.ndarray, may_round: bool) -> np.ndarray:
    """LFDA's weights: exp(-d_ij^2 / (sigma_i sigma_j)) over the size of the group.

    With `may_round` they come in float32, where that resolves the distances.
    """
    may_round &= samples.width >= _FEWEST_FLOAT32_COLUMNS
    if may_round:
        P, lengths, squares = _neighbourhoods(samples, members, np.float32)
        lowest, highest = FLOAT32_SQUARES
        is_clear = bool((squares > _CLEAR_IN_FLOAT32 * lengths).all())
        may_round = is_clear and lowest < lengths.max() < highest
    if not may_round:
        P, lengths, squares = _neighbourhoods(samples, members, np.float64)
        if not (positive := squares > _DUPLICATE * lengths).all():
            # A group of nothing but duplicates has only those as neighbours.
            fallback = squares[positive].min() if positive.any() else 1e-6 * lengths.max() or 1.0
            squares = np.where(positive, squares, fallback)
    least, shift = np.array([_LOWEST_EXPONENT[P.dtype], -np.log(len(P))], P.dtype)
    _to_exponents(P, squares**-0.5, least, shift)
    return np.exp(P, out=P)


@summing_kernel
def _to_adaptive(gram: np.ndarray, lengths: np.ndarray, softening: float) -> None:
    shares, one = np.empty_like(lengths), softening / softening
    for i in range(len(gram)):
        row, own, total = gram[i], lengths[i] + softening, one - one
        row[i] = -np.inf  # A row is no neighbour of itself.
        for j in range(len(row)):
            row[j] = one / (own + lengths[j] - (row[j] + row[j]))
            total += row[j]
        shares[i] = len(gram) / (2 * total * total)
    for i in range(len(gram)):
        row, own = gram[i], shares[i]
        for j in range(len(row)):
            row[j] *= row[j] * (own + shares[j])


def adaptive_weights(embedded: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """LADA's weights, which favour the pairs that an embedding has put close together."""
    centred = embedded - np.full(len(embedded), 1 / len(embedded)) @ embedded
    # In the unit of the mean square distance, all stays within any type's range.
    unit = (2 * np.vdot(centred, centred) / len(centred)) ** 0.5 or 1.0
    S = _products((centred / unit).astype(dtype, copy=False))
    _to_adaptive(S, S.diagonal().copy(), S.dtype.type(_SOFTENING))
    return S


@summing_kernel
def to_laplacian(W: np.ndarray) -> None:
    for i in range(len(W)):
        row = W[i]
        row[i] = 0
        total = row[i]
        for j in range(len(row)):
            total += row[j]
            row[j] = -row[j]
        row[i] = total
