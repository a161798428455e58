"""The base of all estimators."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.inputs import check_column_names, check_rows, column_names
from hpcspec.core.options import begin_run
from hpcspec.core.scikit_learn import BaseEstimator, available_if
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size, require_for_job
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

# What `set_output` and the `set_..._request` methods leave, which a clone keeps.
_SET_BY_METHODS = {"_sklearn_output_config", "_metadata_request"}
_SIZING_OPTIONS = ("n_clusters", "n_components", "n_eigenvalues", "n_landmarks", "n_neighbors")


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose methods are collective over `comm`.

    `save` keeps every attribute whose name ends in an underscore, private ones too. Those in
    `_row_attributes` hold this rank's rows, or None. The others are the same on all ranks, and
    hold arrays, numbers, text, None, or lists and dicts of those. `_training_`, and names that
    start with `_landmark`, hold training rows, which the command line writes only on request.

    One that has `transform` lists scikit-learn's TransformerMixin first among its bases, and
    leaves `embedding_`. `set_output` may then make `transform` give a data frame, so other
    methods must not build on it.
    """

    _row_attributes: ClassVar[tuple[str, ...]] = ("labels_", "embedding_")

    comm: MPI.Intracomm | None
    random_state: Any
    report_: dict[str, Any]

    def _store_options(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchanged, under their own names."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def options(self) -> dict[str, Any]:
        """The constructor's arguments, without the communicator."""
        return {name: value for name, value in self.get_params().items() if name != "comm"}

    def __sklearn_clone__(self) -> Self:
        twin = type(self)(**copy.deepcopy(self.options()), comm=self.comm)
        for name in _SET_BY_METHODS & vars(self).keys():
            setattr(twin, name, copy.deepcopy(getattr(self, name)))
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags  # As new as this method.

        tags = super().__sklearn_tags__()
        is_graph = getattr(self, "affinity", None) == "precomputed"
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_graph
        if hasattr(self, "transform"):
            tags.transformer_tags = TransformerTags()
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    @available_if(lambda self: hasattr(self, "transform"))
    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `transform`: the class's in lower case, and a number."""
        from sklearn.base import ClassNamePrefixFeaturesOutMixin

        return ClassNamePrefixFeaturesOutMixin.get_feature_names_out(self, input_features)

    def _begin_fit(self) -> tuple[MPI.Intracomm, int, Report]:
        """Check that the ranks agree on the options; return the communicator, seed and report."""
        return begin_run(self.comm, self.options())

    def _fitted(self) -> dict[str, Any]:
        """The attributes that `fit` has left."""
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _forget_fit(self) -> None:
        for name in self._fitted():
            delattr(self, name)

    def _first_look(
        self, comm: MPI.Intracomm, X: Any, is_graph: bool = False
    ) -> tuple[Matrix, RowLayout]:
        """Forget any earlier fit, check this rank's rows and note their columns. Collective."""
        self._forget_fit()
        if names := column_names(comm, X):
            self.feature_names_in_ = np.array(names, object)
        rows, layout = check_rows(comm, X, is_graph=is_graph)
        if layout.n < 2:
            raise InputError("a fit needs at least 2 rows, but the input has 1 sample")
        self.n_features_in_ = rows.shape[1]
        return rows, layout

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        """What each of so many ranks needs at the peak of a fit, beside inputs of these sizes."""
        return 0

    def _memory_remedy(self) -> str:
        return "ask for less"

    def _require_memory(
        self, sizes: Sequence[Size], report: Report, is_read: bool = True,
        working: Callable[[Sequence[Size], int], Bytes] | None = None,
    ) -> None:  # fmt: skip
        """Refuse a fit, or the other job that is `working`, unless it will fit. Collective."""
        counts = ((name, getattr(self, name, None)) for name in _SIZING_OPTIONS)
        is_graph = getattr(self, "affinity", None) == "precomputed"
        named = ", ".join(
            f"{name}={count}" for name, count in counts
            if count is not None and not (is_graph and name == "n_neighbors")
        )  # fmt: skip
        work = f"the work on {sizes[0].rows:,} rows" + f" with {named}" * bool(named)
        needed, warning = require_for_job(
            report.comm, partial(working or self._working_bytes, sizes),
            sum(size.nbytes for size in sizes), is_read, work, self._memory_remedy(),
        )  # fmt: skip
        if is_read and needed is not None:
            report.facts["memory"] = dict(zip(("usual", "most"), map(int, needed), strict=True))
            if warning:
                report.warn(warning)

    def _check_loaded(self, n: int) -> None:
        """Raise a ValueError if attributes from a file of `n` rows do not fit together."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _checked_new_rows(self, comm: MPI.Intracomm, X: Any, advice: str = "") -> Matrix:
        """This rank's new rows, which must have the columns of the fitted ones. Collective."""
        check_column_names(comm, X, getattr(self, "feature_names_in_", ()))
        rows, layout = check_rows(comm, X, fitting=False)
        if not layout.n:
            return np.empty((0, self.n_features_in_))
        if rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input{advice}"
            )
        return rows
