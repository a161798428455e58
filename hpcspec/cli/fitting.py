"""The steps of the commands that fit an estimator."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np

import hpcspec
from hpcspec.cli.advice import doubt_distances
from hpcspec.cli.arguments import UsageError
from hpcspec.cli.batch_checkpoints import checkpointing
from hpcspec.cli.console import say
from hpcspec.cli.job import Job
from hpcspec.cli.parser import Request
from hpcspec.core.footprint import largest
from hpcspec.io.dataset import ReadOptions
from hpcspec.io.undirected import merging_bytes
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import MAY_RUN_OUT, Bytes, Size, between, planning
from hpcspec.store.result import Result


def _tell_doubts_at_once() -> None:
    """Other warnings wait for the summary, which a job that runs out of memory never prints."""
    show = warnings.showwarning

    def tell(message: Warning | str, *rest: Any, **named: Any) -> None:
        if str(message).startswith(MAY_RUN_OUT):
            say("warning", message)
        else:
            show(message, *rest, **named)

    warnings.filterwarnings("always", MAY_RUN_OUT)
    warnings.showwarning = tell


class FittingJob(Job):
    """Making it reads the input, and makes the `estimator`."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        _tell_doubts_at_once()
        self._prepare()

    def _prepare(self) -> None:
        with planning(self._refuse_unless_it_fits) if self._has_one_matrix() else nullcontext():
            self.read(self.request.read_options)
        try:
            request = self.request = self.request.with_views(len(self.views))
        except UsageError as error:
            raise InputError(str(error)) from None
        self.facts["method"] = request.method_name
        if len(self.views) > 1 and not request.method.takes_views:
            raise InputError(
                f"{self.source} holds {len(self.views)} views; name one, as in {self.data.name}"
            )
        for view in self.views:
            if "edges" in view.facts and "graph" not in request.read_options:
                raise InputError(
                    f"{view.name} is a graph, not samples; "
                    "give graph=True to cluster or embed it by itself"
                )
        sizes = self.facts["input"]
        is_square = sizes.get("features") == sizes["samples"]
        names_features = self.source.format == "anndata" and "obsp/" not in self.data.name
        if is_square and request.method.takes_graph and not names_features:
            self.report.warn(f"{self.source} is square; if it is a graph, give graph=True")
        if self.source.is_table and len(self.views) == 1:
            self._doubt_columns()
        if self._uses_plain_distances():
            self.facts["warnings"] += doubt_distances(self.comm, self.source, self.data)
        self.estimator = self._new_estimator()

    def _new_estimator(self) -> Any:
        return getattr(hpcspec, self.request.method.estimator)(**self.request.options)

    def _has_one_matrix(self) -> bool:
        """With several, the method is not known until all are read, and nor is their size."""
        if len(self.sources) > 1 or self.request.method.takes_views:
            return False
        if self.source.format != "anndata":
            return not self.source.may_hold_views
        from hpcspec.io.anndata import holds_views

        return not holds_views(self.comm, self.source, ReadOptions(**self.request.read_options))

    def _refuse_unless_it_fits(self, size: Size) -> None:
        """Judge the whole job by the size of its input, which is yet to be read."""
        estimator, is_graph = self._new_estimator(), "graph" in self.request.read_options
        if is_graph and size.stored is None:  # Only the values tell how many edges there are.
            return
        is_alone = self.request.command == "graph"
        of_job = estimator._bytes_for_graph_alone if is_alone else estimator._working_bytes

        def working(sizes: Sequence[Size], ranks: int) -> Bytes:
            merging = merging_bytes(is_graph * (size.stored or 0) / ranks, size.itemsize)
            return largest(between(1.2, 1.8) * merging, of_job(sizes, ranks))

        estimator._require_memory([size], self.report, is_read=False, working=working)

    def _uses_plain_distances(self) -> bool:
        """Whether the neighbours are found in the features as they are, and only by default."""
        request = self.request
        return (
            request.command in ("cluster", "embed")
            and request.method.takes_graph
            and not request.method.labels
            and not request.options.keys() & {"affinity", "metric", "scale"}
        )

    def _doubt_columns(self) -> None:
        from hpcspec.io.doubts import doubt_classes, doubt_units

        request = self.request
        if not (self.data.labels or self.source.name):
            self.facts["warnings"] += doubt_classes(self.comm, self.data)
        if not (
            request.method.takes_views or "labels" in request.labels or "scale" in request.options
        ):
            self.facts["warnings"] += doubt_units(self.comm, self.data)

    def checkpointing(self, *targets: np.ndarray) -> AbstractContextManager[None]:
        data = {f"view {v}": view.rows for v, view in enumerate(self.views, start=1)}
        data = data if len(data) > 1 else {"the input": self.data.rows}
        if targets and self.request.method.labels == "needed":
            data["--labels"] = targets[0]
        return checkpointing(self, self.estimator.options(), data)

    def fit(self, *targets: np.ndarray) -> Any:
        if not self.request.method.takes_views:
            with self.checkpointing(*targets):
                self.estimator.fit(self.data.rows, *targets)
            self.adopt(self.estimator.report_)
            return self.estimator
        if "missing" not in self.request.method.options:
            self.refuse_missing(f"--method {self.request.method_name}", "use --method multiview")
        with self.checkpointing(), self.naming_views():
            self.estimator.fit([view.rows for view in self.views])
        self.adopt(self.estimator.report_)
        self.describe_views(self.facts["views"])
        return self.estimator

    def result(self) -> Result:
        """The fitted model, with what `hpcspec predict` must know of the input."""
        from hpcspec.core.saving import as_result

        tables = [view.columns for view in self.views]
        if self.request.method.takes_views:
            self.estimator._tables_ = [table and asdict(table) for table in tables]
            self.estimator._view_columns_ = [one.feature_names if one else [] for one in tables]
        elif table := tables[0]:
            self.estimator._table_ = asdict(table)
            if table.feature_names:
                self.estimator.feature_names_in_ = np.array(table.feature_names, object)
        result = as_result(self.comm, self.estimator, keep_features=self.request.keep_model)
        return replace(result, evidence=self.facts, ids=self.data.ids)
