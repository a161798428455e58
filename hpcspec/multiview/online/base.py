"""The methods that users call on IMCOIRG, OMVC and OPIMC."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.numbering import warn_if_fewer
from hpcspec.core.scikit_learn import TransformerMixin
from hpcspec.linalg.kmeans import names_by_first_row
from hpcspec.multiview.missing import (
    absence_counts,
    absence_facts,
    doubt_targets,
    doubtful_zeros,
)
from hpcspec.multiview.online import scaling
from hpcspec.multiview.online.chunks import ArrayReader, Chunk, SourceReader
from hpcspec.multiview.online.learning import Learning
from hpcspec.multiview.online.stream import Labelled, Progress, Runs, Source, State
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report, warn_once
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter


class OnlineEstimator(TransformerMixin, Learning):
    """A `StreamEstimator`, whose docstrings describe the methods for a `Source`."""

    column_clusters_: np.ndarray
    _absences_: np.ndarray
    missing: str

    def fit(self, views: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Cluster this rank's rows of each view, of which `mask` tells the present. Collective."""
        _, seed, report = self._begin_fit()
        self._check_options()
        views, layout, present = self._first_partial_views(views, mask, report)
        doubt_targets(layout.comm, y, mask, len(views))
        held = Chunk(views, present)
        self._fit_held(held, layout, seed, report)
        with report.stage("label"):
            labels, self.embedding_ = self._labelled(held)
        self._describe(report, layout.n)
        self._absences_ = reduced(layout.comm, absence_counts(present))
        self.column_clusters_ = self._finish(
            labels, self.n_clusters, self._equal_weights(), layout, report
        )
        return self

    def _fit_held(self, held: Chunk, layout: RowLayout, seed: int, report: Report) -> None:
        self._checked_count(layout.n)
        reader = ArrayReader(held, layout)
        with report.stage("start"):
            self._start(reader, *self._sample(reader, seed), report)
        with report.stage("learn"):
            self._passes(reader)

    def _equal_weights(self) -> np.ndarray:
        return np.full(len(self.n_features_per_view_), 1 / len(self.n_features_per_view_))

    def _describe(self, report: Report, n: int) -> None:
        state = self._state_
        for facts, fitted in zip(report.facts["views"], self._scalings(), strict=True):
            facts["treatment"] = scaling.treatment(fitted)
        report.facts["stream"] = {"chunk_size": state["chunk_size"], "chunks": state["done"]}
        self.n_samples_seen_, self.n_clusters_ = n, len(state["components"])

    def fit_transform(self, views: Any, y: Any = None, *, mask: Any = None) -> np.ndarray:
        """`fit`, and then `embedding_`. Collective."""
        return self.fit(views, y, mask=mask).embedding_

    def fit_predict(self, views: Any, y: Any = None, *, mask: Any = None) -> np.ndarray:
        """`fit`, and then `labels_`. Collective."""
        return self.fit(views, y, mask=mask).labels_

    def _doubts_of_zeros(self, chunk: Chunk, layout: RowLayout) -> Iterator[str]:
        """Warnings of rows that look absent, and that the model takes for data. Collective."""
        for v, (X, has) in enumerate(zip(chunk.views, chunk.present.T, strict=True)):
            if self.missing != "auto" or self._absent_zeros_[v]:
                continue
            if doubtful_zeros(X, has, layout):
                yield (
                    f"views[{v}] has many rows of only zeros, which are data, as in the fit; if "
                    "they are missing views, give missing='zeros'"
                )

    def _settle_absent(self, views: list[Matrix], present: np.ndarray, layout: RowLayout) -> None:
        if self.missing in ("zeros", "nan"):  # It may have been set since the start.
            self._absent_zeros_ = [self.missing == "zeros"] * len(views)
        super()._settle_absent(views, present, layout)

    def _new_samples(self, views: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        views, layout, present = self._new_partial_views(views, mask)
        chunk = Chunk(views, present)
        for doubt in self._doubts_of_zeros(chunk, layout):
            warn_once(layout.comm, doubt)
        return self._labelled(chunk)

    def transform(self, views: Any, *, mask: Any = None) -> np.ndarray:
        """The codes of this rank's new samples, each from that sample alone. Collective."""
        return self._new_samples(views, mask)[1]

    def predict(self, views: Any, *, mask: Any = None) -> np.ndarray:
        """The clusters of this rank's new samples. Collective."""
        labels = self._new_samples(views, mask)[0]
        return self.column_clusters_[labels]

    def _settle(self, chunk: Chunk) -> None:
        alone = RowLayout(MPI.COMM_SELF, np.array([0, len(chunk.present)]))
        if (
            self.missing == "zeros"
            or any(self._absent_zeros_)
            or not chunk.present.any(axis=1).all()
        ):
            self._settle_absent(chunk.views, chunk.present, alone)

    def fit_stream(
        self, source: Source, *, state: State | None = None,
        on_chunk: Callable[[Progress], None] | None = None,
    ) -> Self:  # fmt: skip
        """Learn from a `Source` in bounded memory, or go on from a `state`. Collective."""
        comm, seed, report = self._begin_fit()
        self._check_options()
        self._forget_fit()
        k, widths = self._checked_count(source.n), [int(width) for width in source.widths]
        self.n_features_per_view_, self.n_features_in_ = widths, sum(widths)
        self._view_columns_ = [[] for _ in widths]
        report.facts["views"] = [{"features": width} for width in widths]
        reader = SourceReader(comm, source, self._settle)
        with report.stage("start"):
            if state is None:
                self._start_stream(reader, seed, report)
            else:
                self._resume(state, source.n, report)
        with report.stage("learn"):
            self._passes(reader, on_chunk)
        self._describe(report, source.n)
        self.labels_, self.embedding_ = np.empty(0, np.intp), np.empty((0, k))
        self.column_clusters_, self._absences_ = np.arange(k), np.zeros(len(widths) + 1, int)
        self._keep_weights(self._equal_weights(), report)
        return self

    def _start_stream(self, reader: SourceReader, seed: int, report: Report) -> None:
        self._absent_zeros_ = [self.missing == "zeros"] * len(report.facts["views"])
        sample, most_rows = self._sample(reader, seed)
        alone = RowLayout.even(MPI.COMM_SELF, len(sample.present))
        self._find_absent_zeros(sample.views, sample.present, alone, report)
        self._settle(sample)
        if not (is_found := sample.present.any(axis=0)).all():
            raise InputError(
                f"views[{is_found.argmin()}] is missing for every sample; leave it out"
            )
        self._start(reader, sample, most_rows, report)
        self._state_["warnings"] = "\n".join(report.facts["warnings"])

    def _resume(self, state: State, n: int, report: Report) -> None:
        self._state_ = {
            name: np.array(value, order="C") if np.ndim(value) else np.asarray(value).item()
            for name, value in state.items()
        }
        try:
            self._check_state()
            if self._state_["n"] != n or len(self._state_["components"]) != self.n_clusters:
                raise ValueError("it has another number of samples or of clusters")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the state does not belong to this fit: {error}") from None
        self._absent_zeros_ = [bool(flag) for flag in self._state_["absent_zeros"]]
        report.facts["seed"] = int(self._state_["seed"])
        for message in self._state_.get("warnings", "").splitlines():
            report.warn(message)

    def stream_state(self) -> State:
        """A copy of all that has been learnt, the same on all ranks, for `fit_stream`."""
        if not hasattr(self, "_state_"):
            self._require_fit()
        return copy.deepcopy(self._state_)

    def last_pass(self, source: Source, *, renumber: bool = True) -> Iterator[Labelled]:
        """Label the source in its own order, a chunk at a step, and end the report. Collective."""
        self._require_fit()
        comm, k, m = enter(self.comm), self.n_clusters_, len(self.n_features_per_view_)
        if list(source.widths) != self.n_features_per_view_:
            raise InputError(
                f"the source's views have {list(source.widths)} columns, but the model was "
                f"fitted on {self.n_features_per_view_}"
            )
        reader, step = SourceReader(comm, source, self._settle), self._state_["chunk_size"]
        report, names, counts = Report(comm), np.full(k, -1), np.zeros(k + m + 1, np.int64)
        report.facts = self.report_
        if not renumber:  # New samples keep the numbers of the fit.
            names = self.column_clusters_
        with report.stage("label"):
            for first in range(0, source.n, step):
                share = RowLayout.even(comm, min(step, source.n - first))
                ends = first + np.array([[share.start], [share.stop]])[:, : share.n_local]
                chunk = reader.read(Runs(ends[0], ends[1], np.array([0, share.n_local])))
                labels, codes = self._labelled(chunk)
                if names.min() < 0:
                    _name_new_clusters(names, labels, share)
                labels = names[labels]
                counts += np.r_[np.bincount(labels, minlength=k), absence_counts(chunk.present)]
                yield Labelled(first + share.start, labels, codes)
        counts, found = reduced(comm, counts), names.max() + 1
        names[names < 0] = np.arange(found, k)
        self.column_clusters_, self._absences_ = names, counts[k:]
        warn_if_fewer(found, k, report)
        report.facts["clusters"] = {"sizes": counts[:found].tolist()}
        absence_facts(counts[k:], source.n, report.facts)

    def _check_state(self) -> None:
        """Raise a built-in error unless the arrays have the shapes that the kernels rely on."""
        state, widths = self._state_, self.n_features_per_view_
        if list(state["widths"]) != widths or len(state["absent_zeros"]) != len(widths):
            raise ValueError("its views have other widths")
        for fitted, width in zip(self._scalings(), widths, strict=True):
            scaling.check_loaded(fitted, width)
        learner = self._learner()
        fresh = replace(learner, state={"seed": 0})
        fresh.start(np.zeros((len(state["components"]), self._columns()[-1].stop)), False)
        for name, value in fresh.state.items():
            if np.shape(state[name]) != np.shape(value):
                raise ValueError(f"{name!r} has the wrong shape")
        if state["precision"] not in ("float32", "float64") or state["chunk_size"] < 1:
            raise ValueError("its precision or chunk size is unknown")

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        self._check_state()
        if sorted(self.column_clusters_) != list(range(len(self._state_["components"]))):
            raise ValueError("the clusters' numbers do not fit the model")


def _name_new_clusters(names: np.ndarray, labels: np.ndarray, layout: RowLayout) -> None:
    """Give the next numbers to those that have none yet, in order of occurrence. Collective."""
    places = names_by_first_row(layout.comm, labels, layout.start, len(names))
    occurs = reduced(layout.comm, np.bincount(labels, minlength=len(names))) > 0
    new = np.flatnonzero(occurs & (names < 0))
    names[new[np.argsort(places[new])]] = names.max() + 1 + np.arange(len(new))
