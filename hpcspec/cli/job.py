"""The steps that all commands share: read, write and sum up."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcspec.cli.parser import HDF5_SUFFIXES, Request
from hpcspec.cli.session import say
from hpcspec.cli.summary import summary_lines
from hpcspec.io import load_dataset
from hpcspec.io.columns import Columns
from hpcspec.io.dataset import Dataset, ReadOptions
from hpcspec.io.source import locate
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.runtime import enter
from hpcspec.store.atomic import check_writable
from hpcspec.store.result import Result, to_json, versions, write_result


class Job:
    """One run of a command. Making it finds the inputs and tries the output. All is collective."""

    data: Dataset

    def __init__(self, request: Request) -> None:
        self.request, self.comm = request, enter(None)
        self.report = Report(self.comm)
        self.facts = self.report.facts
        self.facts |= {"command": request.command, "method": request.method_name}
        self.source = locate(self.comm, request.input)
        self._labels = {
            key: locate(self.comm, text, self.source) for key, text in request.labels.items()
        }
        inputs = [path for given in (self.source, *self._labels.values()) for path in given.paths]
        if request.model is not None and self.comm.bcast(request.model.exists()):
            inputs.append(request.model)
        check_writable(self.comm, request.output, inputs)

    def read(self, options: dict[str, Any], like: Columns | None = None) -> None:
        with self.report.stage("read"):
            data = load_dataset(self.comm, self.source, ReadOptions(**options), self._labels, like)
        if data.rows.ndim != 2 or data.rows.dtype.kind == "U":
            found = "text" if data.rows.dtype.kind == "U" else f"a {data.rows.ndim}-D array"
            raise InputError(
                f"{self.source} holds {found}, not a matrix with a row for each sample"
            )
        sizes = {"samples": self.comm.allreduce(data.rows.shape[0])}
        if "edges" not in data.facts:
            sizes["features"] = data.rows.shape[1]
        self.facts["input"] = {"source": str(self.source), **sizes, **data.facts}
        self.facts["warnings"] += data.warnings
        self.data = data

    def write(self, result: Callable[[], Result], columns: Callable[[], dict[str, Any]]) -> None:
        """Write the `result`, or the `columns` if the output is a table."""
        path = self.request.output
        self.facts["output"] = str(path)
        with self.report.stage("write"):
            if path.suffix.lower() in HDF5_SUFFIXES:
                write_result(self.comm, path, result(), self.request.compress)
            else:
                from hpcspec.io.csv_result import write_csv

                write_csv(self.comm, path, columns())

    def columns(
        self, embedding: np.ndarray | None, labels: np.ndarray | None, counts: Any = None
    ) -> dict[str, np.ndarray]:
        """A table's columns. Several columns of labels are named by their `counts` of clusters."""
        columns = {} if self.data.ids is None else {"id": self.data.ids}
        if embedding is not None:
            columns |= {f"dim_{i}": column for i, column in enumerate(embedding.T, start=1)}
        if labels is not None and labels.ndim == 1:
            columns["label"] = labels
        elif labels is not None:
            names = counts or range(1, labels.shape[1] + 1)
            columns |= {f"label_{k}": column for k, column in zip(names, labels.T, strict=True)}
        return columns

    def sum_up(self) -> None:
        if self.comm.rank:
            return
        for message in self.facts["warnings"]:
            say("warning", message)
        if self.request.json:
            _show(to_json({**self.facts, "versions": versions()}))
        elif not self.request.quiet:
            _show("\n".join(summary_lines(self.facts)))


def _show(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The reader has seen enough, and the result is written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
