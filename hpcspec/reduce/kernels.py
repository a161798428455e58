"""Kernels, their values against landmark rows, and maps that combine those values.

With x and y measured from the mean of the fitted rows, the kernels are

    rbf  exp(-gamma |x - y|^2)      poly     (gamma x.y + coef0)^degree
    linear  x.y                     sigmoid  tanh(gamma x.y + coef0)

and gamma defaults to 1 / tr(S_t), so neither the offset nor the unit of the rows matters.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.linalg.sparse_products import times_sparse
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.jit import kernel as compiled
from hpcspec.parallel.rows import Matrix, RowLayout, dense

KERNELS = ("rbf", "poly", "sigmoid", "linear")
DEFAULT_LANDMARKS = 2000
LANDMARK_ATTRIBUTES = ("_landmarks_", "_landmark_columns_", "_landmark_starts_")
"""The attributes of a KernelMap that hold training rows."""

DOUBLE: np.dtype = np.dtype(np.float64)
_CHUNK_ENTRIES = 1 << 20
FARTHEST = 1e100
_SPARSE_DENSITY = 1 / 16
_GRAM_COPIES = 5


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
        np.clip(values, -FARTHEST, FARTHEST, out=values)
        return moved

    def _chunks(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        width = self.count if self._is_sparse else max(self.count, X.shape[1])
        for rows in row_chunks(X.shape[0], width, _CHUNK_ENTRIES):
            yield rows, self._moved(X[rows])

    def scatter(self, X: Matrix) -> float:
        """This rank's term of n tr(S_t), for the rows times `factor`."""
        total = sum(float(_squares(moved).sum()) for _, moved in self._chunks(X))
        return total - X.shape[0] * float(self._remaining_mean @ self._remaining_mean)

    def values(self, X: Matrix, dtype: np.dtype = DOUBLE) -> Iterator[tuple[slice, np.ndarray]]:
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
        self, X: Matrix, dtype: np.dtype = DOUBLE, out: np.ndarray | None = None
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
