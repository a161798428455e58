"""Eigenpairs in a window by one dense reduction to tridiagonal form."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la
from scipy.linalg import lapack

from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.contour.ritz import rayleigh_ritz
from hpcspec.parallel.errors import ConvergenceError, InputError, together
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import Matrix, RowLayout

# The two matrices, LAPACK's workspace, and the vectors on their way back.
_COPIES = 6
# Up to this share of the vectors, inverse iteration beats computing them all.
_FEW = 1 / 16
_LAPACK_ROUNDING = 8 * np.finfo(float).eps
_WORST_ERROR = 1e-9


class StiffError(ConvergenceError):
    """The largest eigenvalues would drown the wanted ones in LAPACK's rounding."""


def dense_bytes(pencil: Pencil) -> float:
    """What the first rank needs for a dense solve."""
    return _COPIES * 8.0 * pencil.n**2


def _own_copy(matrix: Matrix) -> np.ndarray:
    """In the column order that lets LAPACK work in place."""
    return (matrix.copy() if isinstance(matrix, np.ndarray) else matrix.toarray()).T


class _Tridiagonal:
    """R^-1 A R^-T = Q T Q', where B = R R'."""

    def __init__(self, A: Matrix, B: Matrix, is_b_diagonal: bool) -> None:
        reduced = _own_copy(A)
        if is_b_diagonal:
            self._root = np.sqrt(B.diagonal())
            reduced /= self._root
            reduced /= self._root[:, None]
        else:
            self._root, failure = lapack.dpotrf(_own_copy(B), lower=True, overwrite_a=True)
            if failure:
                raise InputError("B must be positive definite, but it is singular or indefinite")
            reduced, _ = lapack.dsygst(reduced, self._root, lower=True, overwrite_a=True)
        room = int(lapack.dsytrd_lwork(len(reduced), lower=True)[0])
        self._reflectors, *self._bands, self._tau, _ = lapack.dsytrd(
            reduced, lower=True, lwork=room, overwrite_a=True
        )
        self._vectors: np.ndarray | None = None

    def values(self, with_vectors: bool) -> np.ndarray:
        if not with_vectors:
            return la.eigvalsh_tridiagonal(*self._bands, lapack_driver="sterf")
        if hasattr(lapack, "dstevd"):
            values, self._vectors = la.eigh_tridiagonal(*self._bands, lapack_driver="stevd")
        else:  # Before SciPy 1.16, only the slower band solver divides and conquers.
            diagonal, below = self._bands
            values, self._vectors = la.eig_banded([diagonal, np.append(below, 0)], lower=True)
        return values

    def _own_vectors(self, first: int, count: int) -> np.ndarray:
        if self._vectors is None and count <= _FEW * len(self._reflectors):
            places = (first, first + count - 1)
            try:
                return la.eigh_tridiagonal(*self._bands, select="i", select_range=places)[1]
            except la.LinAlgError:  # Inverse iteration can stall in a tight cluster.
                pass
        if self._vectors is None:
            self.values(with_vectors=True)
        assert self._vectors is not None
        return self._vectors[:, first : first + count]

    def vectors(self, first: int, count: int) -> np.ndarray:
        """The pencil's eigenvectors for `count` consecutive eigenvalues."""
        X = np.array(self._own_vectors(first, count), order="F")
        if len(X) > 1:
            room = 64 * (count + 65)
            X[1:] = lapack.dormqr("L", "N", self._reflectors[1:, :-1], self._tau, X[1:], room)[0]
        if self._root.ndim == 1:
            return X / self._root[:, None]
        return la.solve_triangular(
            self._root, X, "T", lower=True, overwrite_b=True, check_finite=False
        )


def _require_accuracy(pencil: Pencil, pairs: Eigenpairs) -> None:
    scale = float(np.abs(pairs.values).max(initial=0))
    if (pairs.residuals > pencil.allowed_residuals(pairs, scale, _WORST_ERROR)).any():
        raise StiffError(
            "this pencil's eigenvalues span so many orders that a dense solve leaves errors of "
            f"{pairs.residuals.max():.1g} in the wanted ones; use solver='auto'"
        )


def dense_eigenpairs(pencil: Pencil, window: Window) -> Eigenpairs:
    """Solve on the first rank. Collective; refuses a pencil that would not fit there."""
    comm, n = pencil.comm, pencil.n
    require_memory(
        comm,
        dense_bytes(pencil),
        f"a dense solve of a {n:,} x {n:,} pencil",
        "use solver='auto' on a part of the spectrum",
    )
    first_only = RowLayout.first_only(comm, n)
    A, B = (pencil.layout.move(matrix.rows, first_only) for matrix in (pencil.A, pencil.B))
    values = np.empty(0)
    with together(comm):
        if comm.rank == 0:
            form = _Tridiagonal(A, B, pencil.is_b_diagonal)
            values = form.values(with_vectors=window.is_whole(pencil))
    values = comm.bcast(values)
    error = _LAPACK_ROUNDING * float(np.abs(values).max())
    wanted = np.flatnonzero(window.select(values, max(pencil.rounding, error)))
    vectors = np.empty((first_only.n_local, len(wanted)))
    if comm.rank == 0 and len(wanted):
        vectors = form.vectors(wanted[0], len(wanted))
    values, vectors = values[wanted], first_only.move(vectors, pencil.layout)
    if error <= pencil.rounding / 4 or not len(wanted):
        return Eigenpairs(values, vectors, pencil.residuals(values, vectors))
    # LAPACK's errors follow the largest eigenvalue; those of a Rayleigh quotient are far smaller.
    pairs = rayleigh_ritz(pencil, vectors)[0]
    if error > 100 * pencil.rounding:
        _require_accuracy(pencil, pairs)
    return pairs.subset(window.select(pairs.values, pencil.rounding))
