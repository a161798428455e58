"""`partial_fit`. A good start needs more samples than a batch may hold, so the first ones wait."""

from __future__ import annotations

import re
from typing import Any, Self

import numpy as np

from hpcspec.core.inputs import are_copies, column_names
from hpcspec.linalg.kmeans import names_by_first_row
from hpcspec.multiview.missing import (
    absence_counts,
    absence_facts,
    doubt_targets,
    require_a_view_each,
)
from hpcspec.multiview.online.base import OnlineEstimator
from hpcspec.multiview.online.chunks import ArrayReader, Chunk, gathered, rows_to_fill, stacked
from hpcspec.multiview.sampling import packed, unpacked
from hpcspec.multiview.views import check_views, listed_views
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout

_WAITING_ROWS, _WAITING_ROWS_PER_CLUSTER = 2000, 50
_GROWTH = 1.5
_TELLING_ROWS = 100
_UNKNOWN_WIDTH = (
    "the first batch sets the views' widths, so it cannot have None for one; pass rows of NaN"
)


class _BatchReport(Report):
    """Shows no warning that differs only in its counts from one in `shown`."""

    def __init__(self, begun: Report, shown: list[str]) -> None:
        self.comm, self.facts, self._shown = begun.comm, begun.facts, shown

    def warn(self, message: str) -> None:
        kind = re.sub(r" [\d,]+ ", " ", message)
        if kind in self._shown:
            self.facts["warnings"].append(message)
        else:
            self._shown.append(kind)
            super().warn(message)


def _packed(chunk: Chunk) -> dict[str, Any]:
    """As plain arrays, which a file can hold."""
    return {"views": list(map(packed, chunk.views)), "present": chunk.present.astype(np.uint8)}


def _unpacked(stored: dict[str, Any], widths: list[int]) -> Chunk:
    present = stored["present"].astype(bool).reshape(-1, len(widths))
    shapes = [(len(present), width) for width in widths]
    return Chunk([unpacked(*pair) for pair in zip(stored["views"], shapes, strict=True)], present)


class BatchEstimator(OnlineEstimator):
    """`_waiting_` holds the first samples, on all ranks, until every view has enough of them.

    Each time they have grown by half, the fit starts again from them.
    """

    _waiting_: dict[str, Any]
    _started_from_: np.ndarray
    _warned_: list[str]

    def partial_fit(self, views: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Learn from this rank's rows of one more batch, of any size, and label them. Collective.

        A batch that is refused leaves the model as it was.
        """
        before = self._fitted()
        try:
            self._take_batch(views, y, mask)
        except InputError:
            self._forget_fit()
            self.__dict__.update(before)
            raise
        return self

    def _take_batch(self, views: Any, y: Any, mask: Any) -> None:
        comm, seed, begun = self._begin_fit()
        self._warned_ = list(getattr(self, "_warned_", ()))
        report = _BatchReport(begun, self._warned_)
        self._check_options()
        if getattr(self, "n_clusters_", self.n_clusters) != self.n_clusters:
            raise InputError(f"n_clusters was {self.n_clusters_} for the earlier batches")
        if is_first := not hasattr(self, "n_samples_seen_"):
            given = listed_views(comm, views)
            raise_together(comm, _UNKNOWN_WIDTH if any(X is None for X in given) else None)
            views, layout, present = check_views(comm, given, False, mask)
        else:
            views, layout, present = self._views_like_the_first(views, mask)
        if not layout.n:
            return
        if are_copies(comm, *views):
            raise InputError("every rank passed the same batch; each must pass only its own share")
        require_a_view_each(present, layout)
        doubt_targets(comm, y, mask, len(views))
        batch = Chunk(views, present)
        if is_first:
            self._note_columns(given, batch, report)
        report.facts["views"] = [{"features": X.shape[1]} for X in views]

        earlier = self._wait(batch, layout)
        if earlier is not None:
            self._start_again(earlier, batch, seed, report)
        elif hasattr(self, "_state_"):
            self._find_more_absent_zeros(batch, layout, report)
            self._go_on(ArrayReader(batch, layout), report)
        self.n_samples_seen_ += layout.n
        self._absences_ = self._absences_ + reduced(comm, absence_counts(present))
        if hasattr(self, "_state_"):
            for doubt in self._doubts_of_zeros(batch, layout):
                report.warn(doubt)
            labels, self.embedding_ = self._labelled(batch)
            self.labels_ = self.column_clusters_[labels]
            self._describe(report, self.n_samples_seen_)
            absence_facts(self._absences_, self.n_samples_seen_, report.facts)
            self._keep_weights(self._equal_weights(), report)

    def _note_columns(self, given: list[Any], batch: Chunk, report: Report) -> None:
        self._view_columns_ = [list(map(str, column_names(report.comm, X))) for X in given]
        widths = self.n_features_per_view_ = [X.shape[1] for X in batch.views]
        if 0 in widths:
            raise InputError(f"views[{widths.index(0)}] has no columns")
        self.n_features_in_, self.n_samples_seen_ = sum(widths), 0
        self._waiting_ = _packed(batch.take(np.arange(0)))
        self._started_from_ = np.zeros(len(widths), int)
        self._absences_ = np.zeros(len(widths) + 1, int)

    def _wait(self, batch: Chunk, layout: RowLayout) -> Chunk | None:
        """Keep what the views still need of `batch`; the earlier samples, if a start is due."""
        if not hasattr(self, "_waiting_"):
            return None
        earlier = _unpacked(self._waiting_, self.n_features_per_view_)
        wanted = max(_WAITING_ROWS, _WAITING_ROWS_PER_CLUSTER * self.n_clusters)
        lacking = wanted - earlier.present.sum(axis=0)
        needed = batch.take(rows_to_fill(layout.comm, batch.present, lacking))
        waiting = stacked([earlier, gathered(layout.comm, needed)])
        counts = np.minimum(waiting.present.sum(axis=0), wanted)
        self._waiting_ = _packed(waiting)
        if counts.min() == wanted:
            del self._waiting_
        has_grown = counts >= np.minimum(_GROWTH * self._started_from_, wanted)
        is_due = (has_grown & (counts > self._started_from_)).any()
        if not is_due or len(waiting.present) < max(self.n_clusters, 2):
            return None
        self._started_from_ = counts
        return earlier

    def _start_again(self, earlier: Chunk, batch: Chunk, seed: int, report: Report) -> None:
        comm, n_batch = report.comm, len(batch.present)
        held = stacked([earlier if comm.rank == 0 else earlier.take(np.arange(0)), batch])
        layout = RowLayout.of(comm, len(held.present))
        self._find_absent_zeros(held.views, held.present, layout, report)
        self._settle_absent(held.views, held.present, layout)
        batch.present[:] = held.present[layout.n_local - n_batch :]
        self._fit_held(held, layout, seed, report)
        labels = self._labelled(held)[0]
        self.column_clusters_ = names_by_first_row(comm, labels, layout.start, self.n_clusters)

    def _find_more_absent_zeros(self, batch: Chunk, layout: RowLayout, report: Report) -> None:
        """Zeros may start to stand for a view in any batch, and do so from then on."""
        if layout.n >= _TELLING_ROWS:  # Among very many small batches, one would look so by chance.
            earlier = self._absent_zeros_
            self._find_absent_zeros(batch.views, batch.present, layout, report)
            self._absent_zeros_ = np.logical_or(earlier, self._absent_zeros_).tolist()
        self._settle_absent(batch.views, batch.present, layout)

    def _go_on(self, reader: ArrayReader, report: Report) -> None:
        state = self._state_
        report.facts["seed"] = int(state["seed"])
        self._suit_sizes(self.n_samples_seen_ + reader.n)
        plan = self._plan(reader.n)
        with report.stage("learn"):
            for index in range(plan.n_chunks):
                self._learn(reader, plan, 0, index, 0.0)
        state["total"] = state["done"]

    def _require_fit(self) -> None:
        if hasattr(self, "_waiting_") and not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(
                f"this {type(self).__name__} has seen {self.n_samples_seen_} samples, too few for "
                f"{self.n_clusters} clusters; give partial_fit more"
            )
        super()._require_fit()

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        if hasattr(self, "_waiting_"):
            _unpacked(self._waiting_, self.n_features_per_view_)
