"""PCA, LPP, FDA, LFDA, SELF and LADA. Their options are described in docs/reductions.md."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import planned
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.inputs import check_rows
from hpcspec.core.labels import encode_classes, warn_if_measurements
from hpcspec.core.options import check_count, check_positive
from hpcspec.linalg.operators import column_products
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.coordinates import FORMED_ORDER
from hpcspec.reduce.family import Task, build_pencil
from hpcspec.reduce.principal import principal_axes
from hpcspec.reduce.space import FeatureSpace
from hpcspec.reduce.trace import TraceEstimator

_ROUNDING = 1e-20


def _check_ridge(ridge: Any) -> None:
    if not (isinstance(ridge, numbers.Real) and 0 <= float(ridge) < np.inf):
        raise InputError(f"ridge must be a number of at least 0, not {ridge!r}")


class _Reduction(TraceEstimator):
    """A map to the lowest eigenvectors of a pencil.

    All methods are collective: every rank passes its own consecutive rows, and the same options.

    Attributes:
        embedding_: This rank's rows, shape (n_local, n_components).
        eigenvalues_: One for each column of the embedding.
        components_, mean_: Without a kernel, `transform(X)` is `(X - mean_) @ components_.T`.
        report_: Stage times, the pencil's order and ridge, residuals and warnings.
    """

    _pencil: ClassVar[str]

    n_components: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map from this rank's rows, and from their classes if the method takes any."""
        comm, seed, report = self._begin_fit()
        self._check_options()
        with report.stage("check"):
            X, layout = self._first_look(comm, X)
            codes = self._class_codes(y, layout, report)
            self._require_memory([Size.of(comm, X)], report)
        space = self._feature_space(X, layout, seed, report)
        B = self._find_map(space, codes)
        with report.stage("embed"):
            self._keep_map(space, B)
            self._orient(layout)
        self.n_components_ = B.shape[1]
        self.report_ = report.facts
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X, y).embedding_.copy()

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        usual = max(len(getattr(self, "classes_", ())) - 1, 1)
        width = planned(self.n_components, usual, sizes[0].rows)
        return self._bytes_for_map(sizes[0], ranks, self._pencil, width)

    def _orient(self, layout: RowLayout) -> None:
        """Make each column's largest entry positive, unless the column is only rounding."""
        Y = self.embedding_
        squares = column_products(layout.comm, Y, Y)
        signs = fix_signs(layout.comm, Y.copy(), layout.indices())
        self._turn_map(np.diag(np.where(squares > _ROUNDING * squares.max(), signs, 1)))

    def _check_options(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        _check_ridge(getattr(self, "ridge", 0))

    def _class_codes(self, y: Any, layout: RowLayout, report: Report) -> np.ndarray | None:
        return None

    def _task(self, space: FeatureSpace, codes: np.ndarray | None) -> Task:
        given = {k: v for k, v in self.options().items() if k in ("ridge", "beta", "group_size")}
        return Task(space, codes, width=self.n_components, **given)

    def _width(self, most: int) -> int:
        """The embedding's width. Only a default shrinks to what the data have to offer."""
        if (self.n_components or 0) > most:
            raise InputError(
                f"n_components={self.n_components} is too many: these rows span at most {most} "
                f"dimension{'s' * (most != 1)} (n_features={self.n_features_in_})"
            )
        return int(self.n_components or most)

    def _find_map(self, space: FeatureSpace, codes: np.ndarray | None) -> np.ndarray:
        """The map of the space's features; leaves `eigenvalues_`."""
        self._width(min(space.features.width, space.layout.n - 1))
        pencil = build_pencil(self._pencil, self._task(space, codes))
        with space.report.stage("eigensolve"):
            pairs = pencil.lowest(self._width(min(pencil.n, space.layout.n - 1)))
            self.eigenvalues_ = pairs.values
            return pencil.feature_map(pairs.vectors)


class PCA(_Reduction):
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


class LPP(_Reduction, GraphEstimator):
    """Locality preserving projections (He and Niyogi, 2003): graph neighbours stay close."""

    _pencil = "lpp"
    affinity = "nearest_neighbors"
    symmetrise = None

    ridge: float

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        ridge: float = 0.1,
        kernel: str | None = None,
        kernel_gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | None = None,
        scale: str | None = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "local",
        gamma: float | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _check_options(self) -> None:
        super()._check_options()
        self._check_graph_options()

    def _task(self, space: FeatureSpace, codes: np.ndarray | None) -> Task:
        graph = self._affinity_rows(space.scaled, space.layout, space.seed, space.report)
        return replace(super()._task(space, codes), graph=graph)


class _Discriminant(_Reduction):
    """A reduction that learns from classes. NaN, None or "" leaves a row unlabelled.

    Attributes:
        classes_: The distinct labels, sorted.
    """

    unlabelled: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_options(self) -> None:
        super()._check_options()
        if (size := getattr(self, "group_size", None)) is not None:
            check_count("group_size", size, minimum=16)

    def _class_codes(self, y: Any, layout: RowLayout, report: Report) -> np.ndarray:
        try:
            labels = encode_classes(y, layout, self.unlabelled)
        except InputError as error:  # That option is CMSE's alone.
            raise InputError(str(error).replace("pass target=", "use CMSE with target=")) from None
        if (count := len(labels.classes)) < 2:
            raise InputError(
                f"the labelled rows hold {'1 class' if count else '0 classes'}; "
                "2 or more are needed"
            )
        warn_if_measurements(labels, report, "use CMSE with target='numeric'")
        self.classes_ = labels.classes
        return labels.codes

    def _width(self, most: int) -> int:
        return super()._width(most if self.n_components else min(most, len(self.classes_) - 1))

    def _task(self, space: FeatureSpace, codes: np.ndarray | None) -> Task:
        return replace(super()._task(space, codes), n_classes=len(self.classes_))


class FDA(_Discriminant):
    """Fisher discriminant analysis, regularised: least variance within the classes."""

    _pencil = "fda"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float = 0.1,
        unlabelled: Any = "auto",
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

    def _width(self, most: int) -> int:
        if (self.n_components or 0) >= (count := len(self.classes_)):
            raise InputError(
                f"n_components={self.n_components} is too many: the means of {count} classes "
                f"differ in at most {count - 1} direction{'s' * (count != 2)}; LFDA can find more"
            )
        return super()._width(most)


class LFDA(_Discriminant):
    """Local Fisher discriminant analysis (Sugiyama, 2007): a class may have several modes."""

    _pencil = "lfda"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float = 0.1,
        group_size: int | None = None,
        unlabelled: Any = "auto",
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


class LADA(LFDA):
    """Locality adaptive discriminant analysis: neighbours are learnt in the embedding itself."""

    _pencil = "lada"


class SELF(_Discriminant):
    """Semi-supervised LFDA (Sugiyama et al., 2010): the share `beta` is PCA of all rows."""

    _pencil = "self"

    beta: float

    def __init__(
        self,
        n_components: int | None = None,
        *,
        beta: float = 0.1,
        group_size: int | None = None,
        unlabelled: Any = "auto",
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

    def _check_options(self) -> None:
        super()._check_options()
        check_positive("beta", self.beta, maximum=1)

    def _find_map(self, space: FeatureSpace, codes: np.ndarray | None) -> np.ndarray:
        B = super()._find_map(space, codes)
        return B * np.sqrt((1 - self.eigenvalues_).clip(0) / self.eigenvalues_)


class _StepName(str):
    """`make_pipeline` calls a step by its class's name in lower case, and passes that name as a
    keyword to methods of its own, where "self" would clash."""

    def lower(self) -> str:
        return "self_lfda"


SELF.__name__ = _StepName("SELF")
