"""The kernel-feature map: rows as coordinates Phi whose inner products are a kernel's values.

The coordinates are those of the span of some landmark rows (Nystroem). Few rows are all landmarks,
and the map is then exact. With x and y measured from the mean of the fitted rows, the kernels are

    rbf  exp(-gamma |x - y|^2)      poly     (gamma x.y + coef0)^degree
    linear  x.y                     sigmoid  tanh(gamma x.y + coef0)

and gamma defaults to 1 / tr(S_t), so neither the offset nor the unit of the rows matters.

    fitted = fit_kernel_features(X, layout, Kernel("rbf"), None, seed, report)
    Phi = fitted.features(X)               # run a linear method on this, which finds B
    final = fitted.fold(B, mean_of_Phi)    # final.apply(X) is (Phi - mean_of_Phi) @ B
    vars(estimator).update(final.attributes())
    KernelMap.from_attributes(vars(estimator)).apply(X_new)
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.sparse_products import times_sparse
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.jit import kernel as compiled
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.features import CentredRows, column_means, dense
from hpcspec.reduce.landmarks import choose_landmarks

KERNELS = ("rbf", "poly", "sigmoid", "linear")
DEFAULT_LANDMARKS = 2000
LANDMARK_ATTRIBUTES = ("_landmarks_", "_landmark_columns_", "_landmark_starts_")
"""The attributes of a KernelMap that hold training rows."""

_DOUBLE: np.dtype = np.dtype(np.float64)
_CHUNK_ENTRIES = 1 << 20
_RANK_CUT = 1e-10
# Pivots above this share of the trace leave no doubt about the rank.
_CLEAR_PIVOT = 1e-8
_ROUNDING = 8 * np.finfo(np.float64).eps
_FARTHEST = 1e100
_SPARSE_DENSITY = 1 / 16
_GRAM_COPIES = 5
# float32 serves where its errors are neither magnified nor few enough to show in a covariance.
_SINGLE_ROWS, _SINGLE_PIVOT, _SINGLE_SQUARE = 20_000, 1e-3, 30.0


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, KERNELS)
        if self.gamma is not None:
            check_positive("kernel_gamma", self.gamma)
        check_count("degree", self.degree)
        if not (isinstance(self.coef0, numbers.Real) and math.isfinite(self.coef0)):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}")

    @property
    def is_semidefinite(self) -> bool:
        return self.name in ("rbf", "linear") or (self.name == "poly" and self.coef0 >= 0)


class KernelBasis:
    """The functions k(., landmark). Rows are measured from `mean`, and multiplied by `factor`."""

    def __init__(self, kernel: Kernel, landmarks: Matrix, mean: np.ndarray, factor: float) -> None:
        self.kernel, self.landmarks, self.mean, self.factor = kernel, landmarks, mean, factor
        self.count, width = landmarks.shape
        self._is_sparse = landmarks.size < _SPARSE_DENSITY * self.count * width
        self._origin = mean
        if self._is_sparse:
            # Only a column without zeros can have an offset that swamps its spread.
            is_full = np.bincount(sp.csr_array(landmarks).indices, minlength=width) == self.count
            self._origin = np.where(is_full, mean, 0)
        self._remaining_mean = (mean - self._origin) * factor
        own = self._moved(landmarks)
        self._columns = sp.csr_array(own.T) if self._is_sparse else own.T
        self.squares, self._along_mean = _squares(own), own @ self._remaining_mean

    def _moved(self, X: Matrix) -> Matrix:
        if self._is_sparse:
            origins = sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(self._origin[None])
            moved = sp.csr_array(X) - origins
            values = moved.data
        else:
            moved = values = dense(X) - self._origin
        with np.errstate(over="ignore"):
            values *= self.factor
        np.clip(values, -_FARTHEST, _FARTHEST, out=values)
        return moved

    def _chunks(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        width = self.count if self._is_sparse else max(self.count, X.shape[1])
        for rows in row_chunks(X.shape[0], width, _CHUNK_ENTRIES):
            yield rows, self._moved(X[rows])

    def scatter(self, X: Matrix) -> float:
        """This rank's term of n tr(S_t), for the rows times `factor`."""
        total = sum(float(_squares(moved).sum()) for _, moved in self._chunks(X))
        return total - X.shape[0] * float(self._remaining_mean @ self._remaining_mean)

    def values(self, X: Matrix, dtype: np.dtype = _DOUBLE) -> Iterator[tuple[slice, np.ndarray]]:
        """k(row, landmark), for a run of rows at a time."""
        columns, theirs = self._columns.astype(dtype, copy=False), self.squares.astype(dtype)
        for rows, moved in self._chunks(X):
            if self.kernel.name != "rbf":
                yield rows, self._of_products(dense(moved @ columns), moved)
                continue
            with np.errstate(over="ignore"):
                if self._is_sparse:
                    values = times_sparse(moved, columns, dtype)
                else:
                    values = moved.astype(dtype, copy=False) @ columns
                own = _squares(moved).astype(dtype)
            # Subnormal numbers would slow every later product.
            _to_exponents(values, own, theirs, dtype.type(np.log(np.finfo(dtype).tiny) / 4))
            yield rows, np.exp(values, out=values)

    def _of_products(self, products: np.ndarray, moved: Matrix) -> np.ndarray:
        if self._is_sparse:
            products -= (moved @ self._remaining_mean)[:, None]
            products -= self._along_mean - self._remaining_mean @ self._remaining_mean
        if self.kernel.name == "linear":
            return products
        products += self.kernel.coef0
        if self.kernel.name == "sigmoid":
            return np.tanh(products, out=products)
        return _power(products, self.kernel.degree)


@compiled
def _to_exponents(products: np.ndarray, own: np.ndarray, theirs: np.ndarray, least: float) -> None:
    """x.y becomes -|x - y|^2, from `least` to 0."""
    zero = least - least
    for i in range(len(own)):
        row, square = products[i], own[i]
        for j in range(len(theirs)):
            exponent = row[j] + row[j] - square - theirs[j]
            row[j] = min(exponent, zero) if exponent > least else least


def _squares(rows: Matrix) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return np.einsum("ij,ij->i", rows, rows)
    return rows.multiply(rows).sum(axis=1)


def _power(base: np.ndarray, degree: int) -> np.ndarray:
    """By squaring, which is many times faster than `pow`."""
    if degree == 1:
        return base
    with np.errstate(over="ignore"):
        power = np.square(_power(base, degree // 2))
        return np.multiply(power, base, out=power) if degree % 2 else power


@dataclass(frozen=True, eq=False)
class KernelMap:
    """x -> k(x, landmarks) @ coefficients + offset, the same on every rank."""

    basis: KernelBasis
    coefficients: np.ndarray
    offset: np.ndarray

    def apply(
        self, X: Matrix, dtype: np.dtype = _DOUBLE, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The mapped rows, from kernel values and products in the precision `dtype`."""
        mapped = np.empty((X.shape[0], len(self.offset))) if out is None else out
        coefficients = self.coefficients.astype(dtype, copy=False)
        for rows, values in self.basis.values(X, dtype):
            mapped[rows] = values @ coefficients + self.offset
        return mapped

    def attributes(self) -> dict[str, Any]:
        """Fitted attributes that `save` can write. Later changes of options do not touch them."""
        basis, kernel, rows = self.basis, self.basis.kernel, self.basis.landmarks
        parts = [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indices, rows.indptr]
        return dict(zip(LANDMARK_ATTRIBUTES, parts, strict=False)) | {
            "_kernel_": [kernel.name, int(kernel.degree), float(kernel.coef0)],
            "_kernel_mean_": basis.mean,
            "_kernel_factor_": basis.factor,
            "_kernel_coefficients_": self.coefficients,
            "_kernel_offset_": self.offset,
        }

    @classmethod
    def from_attributes(cls, fitted: Mapping[str, Any]) -> KernelMap:
        """The inverse of `attributes`. Raises a ValueError for arrays that do not fit together."""
        if "_landmarks_" not in fitted:
            raise InputError(
                "this result was written without its training rows, which a kernel compares new "
                "rows with; run the command that made it again with --keep-model"
            )
        name, degree, coef0 = fitted["_kernel_"]
        mean, offset = fitted["_kernel_mean_"], fitted["_kernel_offset_"]
        landmarks, coefficients = fitted["_landmarks_"], fitted["_kernel_coefficients_"]
        shape = (len(coefficients), len(mean))
        if "_landmark_starts_" in fitted:
            landmarks = sp.csr_array(tuple(fitted[part] for part in LANDMARK_ATTRIBUTES), shape)
            landmarks.check_format(full_check=True)
        if landmarks.shape != shape or coefficients.shape[1:] != offset.shape:
            raise ValueError("the kernel's landmarks and coefficients differ in shape")
        kernel = Kernel(name, None, degree, coef0)
        return cls(
            KernelBasis(kernel, landmarks, mean, fitted["_kernel_factor_"]), coefficients, offset
        )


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
    if not largest < _FARTHEST**2:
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
        self.dtype = np.dtype(np.float32) if is_benign and n >= _SINGLE_ROWS else _DOUBLE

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


def kernel_factor(
    X: Matrix, layout: RowLayout, kernel: Kernel, landmarks: Matrix, mean: np.ndarray
) -> float:
    """The square root of gamma. Collective."""
    if kernel.name == "linear":
        return 1.0
    if kernel.gamma is not None:
        return math.sqrt(kernel.gamma)
    # A rough unit first, in which squares neither overflow nor vanish.
    rough = 1 / (float(landmarks.max()) - float(landmarks.min()) or 1.0)
    scatter = layout.comm.allreduce(KernelBasis(kernel, landmarks, mean, rough).scatter(X))
    return rough * math.sqrt(layout.n / scatter) if scatter > 0 else rough


def kernel_bytes(count: int, rows: float) -> float:
    """For a rank's rows of Phi with so many landmarks, and the landmarks' own matrices."""
    return 8 * count * (_GRAM_COPIES * count + rows)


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
