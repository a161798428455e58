"""The features in which a reduction is linear: the scaled rows, or their kernel features."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from hpcspec.core.scaling import fit_scaling
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.features import CentredRows, column_means, stored_counts
from hpcspec.reduce.kernel_columns import KernelColumns
from hpcspec.reduce.kernel_features import KernelFeatures, fit_kernel_features
from hpcspec.reduce.kernels import Kernel

# Below this many multiplications, a covariance is so quick that float32 would gain nothing.
_FLOAT32_WORK = 2e9


def require_variance(trace: float) -> None:
    if not 0 < trace < np.inf:
        raise InputError(
            "the rows do not differ, or their squares leave the range of float64, so there is "
            "nothing to embed"
        )


def _centred(X: Matrix, mean: np.ndarray, layout: RowLayout) -> CentredRows:
    """Sparse rows lose the means of their full columns at once. Collective.

    That stores no further entry, and no other column's mean can swamp its spread.
    """
    if isinstance(X, np.ndarray):
        return CentredRows(X, mean)
    is_full = stored_counts(X, layout.comm) == layout.n
    removed, data = mean * is_full, X.data.astype(np.float64, copy=False)
    if is_full.any():
        data = data - removed[X.indices]
    return CentredRows(sp.csr_array((data, X.indices, X.indptr), X.shape), mean - removed)


class FeatureSpace:
    """For this rank's checked rows. Collective.

    Attributes:
        scaled: The rows after `scale`; graphs are built from these.
        samples: The same, centred; distances within classes come from these.
        features: What a map multiplies: `samples` itself, or the centred kernel features. With
            `as_columns`, for PCA alone, they are the centred kernel matrix.
    """

    def __init__(
        self, X: Matrix, layout: RowLayout, scale: str | None, kernel: Kernel | None,
        n_landmarks: int | None, seed: int, report: Report, as_columns: bool = False,
    ) -> None:  # fmt: skip
        self.given, self.layout, self.comm = X, layout, layout.comm
        self.seed, self.report = seed, report
        with report.stage("centre"):
            self.scaling = fit_scaling(X, layout, scale)
            self.scaled = self.scaling.apply(X)
            self.mean = column_means(self.scaled, layout)
            self.features = self.samples = _centred(self.scaled, self.mean, layout)
        self.kernel: KernelFeatures | KernelColumns | None = None
        if kernel is None:
            return
        if as_columns:
            with report.stage("kernel"):
                self.kernel = KernelColumns(self.scaled, self.mean, layout, kernel, report)
        else:
            self.kernel = fit_kernel_features(
                self.scaled, layout, kernel, n_landmarks, seed, report
            )
        with report.stage("kernel"):
            Phi = self.kernel.features(self.scaled)
            self.features = CentredRows(Phi, column_means(Phi, layout))

    @property
    def product_type(self) -> Any:
        """float32 for many features that come in it, and else float64."""
        n, m = self.layout.n, self.features.width
        is_large = n * m * min(n, m) >= _FLOAT32_WORK
        return self.features.X.dtype if is_large else np.float64
