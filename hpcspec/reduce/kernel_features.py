"""The kernel-feature map: rows as coordinates Phi whose inner products are a kernel's values.

The coordinates are those of the span of some landmark rows (Nystroem). Few rows are all landmarks,
and the map is then exact.

    fitted = fit_kernel_features(X, layout, Kernel("rbf"), None, seed, report)
    Phi = fitted.features(X)               # run a linear method on this, which finds B
    final = fitted.fold(B, mean_of_Phi)    # final.apply(X) is (Phi - mean_of_Phi) @ B
    vars(estimator).update(final.attributes())
    KernelMap.from_attributes(vars(estimator)).apply(X_new)
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from hpcspec.core.options import check_count
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.features import CentredRows, column_means
from hpcspec.reduce.kernels import (
    DEFAULT_LANDMARKS,
    DOUBLE,
    FARTHEST,
    Kernel,
    KernelBasis,
    KernelMap,
    kernel_factor,
)
from hpcspec.reduce.landmarks import choose_landmarks

_RANK_CUT = 1e-10
# Pivots above this share of the trace leave no doubt about the rank.
_CLEAR_PIVOT = 1e-8
_ROUNDING = 8 * np.finfo(np.float64).eps
# float32 serves where its errors are neither magnified nor few enough to show in a covariance.
_SINGLE_ROWS, _SINGLE_PIVOT, _SINGLE_SQUARE = 20_000, 1e-4, 30.0


@dataclass(frozen=True, eq=False)
class _Whitening:
    """Phi is (centred kernel values)[:, pivots] @ matrix."""

    means: np.ndarray
    """Of each landmark's kernel values over the landmarks."""
    pivots: np.ndarray
    matrix: np.ndarray
    least_pivot: float | None = None
    """Given if the matrix is upper triangular."""


def _whitening(basis: KernelBasis) -> _Whitening | None:
    """Orthonormalise the centred landmarks; None if the kernel overflows."""
    gram = np.empty((basis.count, basis.count))
    for rows, values in basis.values(basis.landmarks):
        gram[rows] = values
    largest = max(gram.max(), -gram.min())
    if not largest < FARTHEST**2:
        return None
    means, noise = gram.mean(axis=0), _ROUNDING * basis.count * largest
    gram -= means
    gram -= gram.mean(axis=1)[:, None]
    everyone = np.arange(basis.count)
    if gram.diagonal().max() <= noise and basis.kernel.is_semidefinite:
        return _Whitening(means, everyone, np.empty((basis.count, 0)))
    if not basis.kernel.is_semidefinite:
        values, vectors = la.eigh(gram.T, overwrite_a=True, driver="evd")
        kept = values > max(_RANK_CUT * values[-1], noise)
        return _Whitening(means, everyone, vectors[:, kept] / np.sqrt(values[kept]))
    trace = gram.trace()
    factor, order, rank, _ = la.lapack.dpstrf(gram.T, tol=noise / 8, overwrite_a=True)
    rank = min(rank, basis.count - 1)  # Centring takes one away, so a last pivot is rounding.
    factor, least = np.triu(factor[:rank]), float(factor[rank - 1, rank - 1] ** 2)
    if least > max(_CLEAR_PIVOT * trace, noise):
        return _Whitening(means, order[:rank] - 1, la.lapack.dtrtri(factor[:, :rank])[0], least)
    # Where the pivots fade away, rounding picks the last of them. Eigenvalues are steadier.
    values, vectors = la.eigh(factor @ factor.T, overwrite_a=True, driver="evd")
    kept = values > max(_RANK_CUT * values[-1], noise)
    return _Whitening(means, order - 1, factor.T @ (vectors[:, kept] / values[kept]))


class KernelFeatures:
    """The map from rows to Phi, the same on every rank. No method communicates.

    Phi has mean 0 over the landmarks, and so over all rows only if the map is exact.
    """

    def __init__(self, basis: KernelBasis, whitening: _Whitening, n: int) -> None:
        self._basis, self._whitening = basis, whitening
        self.width = whitening.matrix.shape[1]
        is_benign = (
            basis.kernel.name == "rbf"
            and (whitening.least_pivot or 0) > _SINGLE_PIVOT
            and basis.squares.max() < _SINGLE_SQUARE
        )
        self.dtype = np.dtype(np.float32) if is_benign and n >= _SINGLE_ROWS else DOUBLE

    def features(self, X: Matrix) -> np.ndarray:
        """Phi for these rows, of shape (rows, `width`) and type `dtype`."""
        whitening, Phi = self._whitening, np.empty((X.shape[0], self.width), self.dtype)
        matrix = np.asfortranarray(whitening.matrix, self.dtype)
        means = whitening.means.astype(self.dtype)
        triangular_product = la.get_blas_funcs("trmm", (matrix,))
        for rows, values in self._basis.values(X, self.dtype):
            values -= means
            values -= values.mean(axis=1)[:, None]
            picked = values.take(whitening.pivots, axis=1)
            if whitening.least_pivot is None:
                np.matmul(picked, matrix, out=Phi[rows])
            else:
                Phi[rows] = triangular_product(1, matrix, picked.T, trans_a=1, overwrite_b=1).T
        return Phi

    def fold(self, B: np.ndarray, mean: np.ndarray | None = None) -> KernelMap:
        """The map x -> (Phi(x) - mean) @ B, which no longer needs Phi."""
        whitening, coefficients = self._whitening, np.zeros((self._basis.count, B.shape[1]))
        coefficients[whitening.pivots] = whitening.matrix @ B
        coefficients -= coefficients.mean(axis=0)
        offset = -whitening.means @ coefficients
        return KernelMap(self._basis, coefficients, offset if mean is None else offset - mean @ B)


def fit_kernel_features(
    X: Matrix, layout: RowLayout, kernel: Kernel, n_landmarks: int | None, seed: int, report: Report
) -> KernelFeatures:
    """The map for this rank's checked rows. Collective."""
    comm = layout.comm
    count = DEFAULT_LANDMARKS if n_landmarks is None else check_count("n_landmarks", n_landmarks, 2)
    count = min(count, layout.n)
    with report.stage("kernel"):
        mean = column_means(X, layout)
        landmarks = choose_landmarks(CentredRows(X, mean), layout, count, seed)
        basis = KernelBasis(
            kernel, landmarks, mean, kernel_factor(X, layout, kernel, landmarks, mean)
        )
        whitening = on_first_rank(comm, _whitening, basis)
    if whitening is None:
        raise InputError(
            f"kernel={kernel.name!r} overflows on these rows; lower kernel_gamma or degree, or "
            "give scale='standard'"
        )
    if not whitening.matrix.size:
        advice = " in the kernel's eyes; leave kernel_gamma unset" * (kernel.gamma is not None)
        raise InputError(f"there is nothing to embed, as the rows do not differ{advice}")
    fitted, gamma = KernelFeatures(basis, whitening, layout.n), basis.factor * basis.factor
    report.facts["kernel"] = {
        "name": kernel.name,
        "gamma": gamma if gamma < math.inf else None,
        "landmarks": count,
        "exact": count == layout.n,
        "rank": fitted.width,
    }
    return fitted
