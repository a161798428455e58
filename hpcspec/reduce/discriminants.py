"""FDA, LFDA, SELF and LADA. Their options are described in docs/reductions.md."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.labels import encode_classes, warn_if_measurements
from hpcspec.core.options import check_count, check_positive
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.family import Task
from hpcspec.reduce.reduction import Reduction
from hpcspec.reduce.space import FeatureSpace


class _Discriminant(Reduction):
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
