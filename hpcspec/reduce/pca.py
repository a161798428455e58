"""PCA. Its options are described in docs/reductions.md."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import planned
from hpcspec.core.inputs import check_rows
from hpcspec.core.options import check_count
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.coordinates import FORMED_ORDER
from hpcspec.reduce.principal import principal_axes
from hpcspec.reduce.reduction import Reduction
from hpcspec.reduce.space import FeatureSpace


class PCA(Reduction):
    """Principal component analysis: the orthonormal directions of largest variance.

    Attributes:
        explained_variance_: The variance along each direction, with the divisor n - 1.
        explained_variance_ratio_: Its share of the variance in all directions.
        eigenvalues_: The same variances with the divisor n, descending.
    """

    _pencil = "pca"

    whiten: bool

    def __init__(
        self,
        n_components: int | float | None = 2,
        *,
        whiten: bool = False,
        kernel: str | None = None,
        kernel_gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | None = None,
        scale: str | None = None,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The points of the fitted plane that this rank's embedded rows stand for. Collective."""
        self._require_fit()
        if not hasattr(self, "components_"):
            raise InputError("inverse_transform needs the linear form; fit with kernel=None")
        Y, layout = check_rows(enter(self.comm), X, fitting=False)
        if layout.n and Y.shape[1] != self.n_components_:
            raise InputError(f"X has {Y.shape[1]} columns, but the embedding {self.n_components_}")
        axes = self.components_ / getattr(self, "_factor_", 1.0)
        lengths = np.einsum("ij,ij->i", axes, axes)[:, None]
        back = np.divide(axes, lengths, out=np.zeros(axes.shape), where=lengths > 0)
        back /= getattr(self, "_factor_", 1.0)
        return Y.reshape(Y.shape[0], len(back)) @ back + self.mean_

    @property
    def _is_share(self) -> bool:
        wanted = self.n_components
        return isinstance(wanted, numbers.Real) and 0 < float(wanted) < 1

    def _check_options(self) -> None:
        if not isinstance(self.whiten, bool | np.bool_):
            raise InputError(f"whiten must be True or False, not {self.whiten!r}")
        if not self._is_share:
            super()._check_options()

    def _has_exact_kernel(self, n: int) -> bool:
        kernel, most = self._checked_kernel(), planned(self.n_landmarks, FORMED_ORDER)
        return kernel is not None and kernel.is_semidefinite and n <= most

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        """An exact kernel's n x n matrix has a check of its own."""
        return 0 if self._has_exact_kernel(sizes[0].rows) else super()._working_bytes(sizes, ranks)

    def _feature_space(
        self, X: Matrix, layout: RowLayout, seed: int, report: Report
    ) -> FeatureSpace:
        kernel, count = self._checked_kernel(), self.n_landmarks
        if count is not None:
            check_count("n_landmarks", count, minimum=2)
        is_exact = self._has_exact_kernel(layout.n)
        return FeatureSpace(X, layout, self.scale, kernel, count, seed, report, is_exact)

    def _find_map(self, space: FeatureSpace, codes: np.ndarray | None) -> np.ndarray:
        n = space.layout.n
        most = min(n, space.features.width)
        axes = principal_axes(
            space, float(self.n_components) if self._is_share else self._width(most)
        )
        self.eigenvalues_ = axes.variances
        self.explained_variance_ = axes.variances * (n / (n - 1))
        self.explained_variance_ratio_ = axes.variances / axes.total
        self.singular_values_ = np.sqrt(axes.variances * n)
        if self.scale is not None and space.kernel is None:
            self._factor_ = space.scaling.factor
        if not self.whiten:
            return axes.directions
        return (
            axes.directions / np.where(axes.variances > 0, self.explained_variance_, np.inf) ** 0.5
        )
