"""`predict` and `transform` for estimators whose new rows take after their fitted neighbours.

List the mixins before the base that makes the linker: `RemembersGraph`, or `LinkedViews`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.base import Estimator
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.scaling import Scaling
from hpcspec.core.scikit_learn import TransformerMixin
from hpcspec.core.training import AffinityLinker, FeatureLinker, Linker, Training
from hpcspec.graph.links import Links
from hpcspec.graph.neighbors import Neighbours
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import warn_once
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter

LACKS_TRAINING_ROWS = (
    "this result was written without its training rows, which new rows are compared "
    "with; run the command that made it again with --keep-model"
)


class TakesNewRows(Estimator):
    """Links new rows to the fitted ones."""

    _cache: dict[str, Any]
    """The linker, once built. It is no part of the model, which `predict` must leave as it is."""

    def __getstate__(self) -> dict[str, Any]:
        """Without the linker, which holds a communicator."""
        return {**super().__getstate__(), "_cache": {}}

    def _new_linker(self, layout: RowLayout) -> Linker:
        raise NotImplementedError

    def _links(self, X: Any) -> Links:
        """The edges from this rank's new rows to the fitted rows. Collective."""
        raise NotImplementedError

    def _ready(self) -> Linker:
        """The linker, which is built when first needed. Collective."""
        self._require_fit()
        comm = enter(self.comm)
        cache = self.__dict__.setdefault("_cache", {})  # A loaded model has none yet.
        if not cache or cache["linker"].layout.comm is not comm:
            rows = (getattr(self, name, None) for name in self._row_attributes)
            n_local = len(next(part for part in rows if part is not None))
            cache["linker"] = self._new_linker(RowLayout.of(comm, n_local))
        return cache["linker"]

    def _outlier_warning(self, links: Links) -> str | None:
        counts = np.array([links.is_outlier.sum(), len(links.is_outlier)])
        outliers, total = reduced(links.layout.comm, counts).tolist()
        if not outliers:
            return None
        is_graph = isinstance(self._cache["linker"], AffinityLinker)
        why = "no edge to a fitted vertex" if is_graph else "far from all training rows"
        return f"outliers ({why}), whose results mean little: {outliers:,} of {total:,} new rows"

    def _answer(self, results: np.ndarray, links: Links, return_outliers: bool) -> Any:
        if return_outliers:
            return results, links.is_outlier
        if message := self._outlier_warning(links):
            warn_once(links.layout.comm, f"{message}; return_outliers=True tells which")
        return results


class RemembersGraph(TakesNewRows, GraphEstimator):
    """Keeps the training rows, if `fit` goes through `_checked_input` and `_graph`."""

    def _remember(
        self, comm: MPI.Comm, X: Matrix, neighbours: Neighbours | None, seed: int
    ) -> None:
        self._training_, self._cache = Training.of(comm, X, neighbours), {}
        if neighbours is not None:
            self._link_settings_ = {
                "metric": self.metric,
                "weights": self.weights,
                "gamma": self.gamma,
                "seed": seed,
                "search": neighbours.facts,
            }

    @property
    def n_iter_(self) -> int:
        """The rounds and iterations of the last eigensolve; 1 if it was direct, or not needed."""
        facts = self.report_.get("eigensolver", {})
        return max(sum(facts.get("rounds", {}).values()) + facts.get("slepc_iterations", 0), 1)

    def _check_loaded(self, n: int) -> None:
        if hasattr(self, "_training_"):
            self._training_.check(n, self.n_features_in_, getattr(self, "_link_settings_", {}))
        if self.affinity == "precomputed" and self.n_features_in_ != n:
            raise ValueError(
                f"the graph has {self.n_features_in_} vertices, but there are {n} rows"
            )

    def _new_linker(self, layout: RowLayout) -> Linker:
        training = getattr(self, "_training_", Training())
        if training.features is not None:
            scaling = Scaling(self._shift_, self._factor_) if hasattr(self, "_shift_") else None
            return FeatureLinker(layout, training, self._link_settings_, scaling)
        if self.affinity == "precomputed":
            return AffinityLinker(layout, training)
        raise InputError(LACKS_TRAINING_ROWS)

    def _links(self, X: Any) -> Links:
        linker = self._ready()
        advice = ": a new vertex's affinity to each fitted one" * isinstance(linker, AffinityLinker)
        return linker.links(self._checked_new_rows(linker.layout.comm, X, advice))


class LabelsNewRows(TakesNewRows):
    """Gives `predict` to an estimator whose `labels_` count from 0, in one or more columns."""

    labels_: np.ndarray

    def predict(self, X: Any, *, return_outliers: bool = False) -> Any:
        """Label this rank's new rows by a weighted vote of their fitted neighbours. Collective.

        After a fit with `affinity="precomputed"`, X holds affinities to the fitted vertices.
        Outliers get a warning, or with `return_outliers` the result is (labels, is_outlier).
        """
        links = self._links(X)
        return self._answer(self._labels_along(links), links, return_outliers)

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        labels = self.labels_
        if labels.dtype.kind != "i" or labels.ndim > 2 or ((labels < 0) | (labels >= n)).any():
            raise ValueError("the labels are not the numbers of clusters")

    def _labels_along(self, links: Links) -> np.ndarray:
        if self.labels_.ndim == 1:
            return _voted(links, self.labels_)
        return np.column_stack([_voted(links, column) for column in self.labels_.T])


def _voted(links: Links, labels: np.ndarray) -> np.ndarray:
    comm, winners = links.layout.comm, links.vote(labels)
    links.copy_to_twins(labels, winners)
    if comm.allreduce(int((winners < 0).sum())):  # Without an edge, join the largest cluster.
        count = comm.allreduce(int(labels.max(initial=0)) + 1, op=MPI.MAX)
        winners[winners < 0] = reduced(comm, np.bincount(labels, minlength=count)).argmax()
    return winners.astype(labels.dtype, copy=False)


class EmbedsNewRows(TransformerMixin, TakesNewRows):
    """Gives `transform` to an estimator that leaves `embedding_`."""

    embedding_: np.ndarray

    def fit_transform(self, X: Any, y: None = None) -> np.ndarray:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_

    def transform(self, X: Any, *, return_outliers: bool = False) -> Any:
        """Embed this rank's new rows from the coordinates of their fitted neighbours. Collective.

        After a fit with `affinity="precomputed"`, X holds affinities to the fitted vertices.
        Outliers get a warning, or with `return_outliers` the result is (embedding, is_outlier).
        """
        links = self._links(X)
        return self._answer(self._embedding_along(links), links, return_outliers)

    def _extended(self, sums: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """The method's formula for new rows; here, the mean of the neighbours. Not collective.

        With w the new rows' edge weights, `sums` is w @ embedding_, and `degrees` is the vector
        of w's row sums, which are 0 for rows without an edge.
        """
        return sums / np.where(degrees > 0, degrees, 1)[:, None]

    def _embedding_along(self, links: Links) -> np.ndarray:
        embedded = self._extended(*links.sums(self.embedding_))
        links.copy_to_twins(self.embedding_, embedded)
        return embedded.astype(self.embedding_.dtype, copy=False)
