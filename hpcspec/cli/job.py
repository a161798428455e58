"""The steps that commands share: read, fit, write and sum up."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from mpi4py import MPI

import hpcspec
from hpcspec.cli.options import CONTOUR_OPTIONS, FLAGS, SEARCH_OPTIONS
from hpcspec.cli.parser import HDF5_SUFFIXES, Request
from hpcspec.cli.session import say
from hpcspec.cli.summary import summary_lines
from hpcspec.io import load_dataset
from hpcspec.io.dataset import Dataset, ReadOptions
from hpcspec.io.source import Source, locate
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.runtime import enter
from hpcspec.store.atomic import check_writable
from hpcspec.store.result import Model, Result, to_json, versions, write_result

_MODEL_ARRAYS = ("n_features_in_", "classes_", "components_", "mean_", "coef_", "intercept_")
"""Fitted attributes that are the same on every rank."""


class Job:
    """One run of a command. Making it reads the input; all methods are collective."""

    def __init__(self, request: Request) -> None:
        self.request, self.comm = request, enter(None)
        self.report = Report(self.comm)
        self.facts = self.report.facts
        self.facts |= {"command": request.command, "method": request.method_name}
        source = locate(self.comm, request.input)
        labels = {key: locate(self.comm, text, source) for key, text in request.labels.items()}
        inputs = [path for given in (source, *labels.values()) for path in given.paths]
        check_writable(self.comm, request.output, inputs)
        with self.report.stage("read"):
            self.data = load_dataset(self.comm, source, ReadOptions(**request.read_options), labels)
        self._describe(source, self.data)

    def _describe(self, source: Source, data: Dataset) -> None:
        if data.rows.ndim != 2 or data.rows.dtype.kind == "U":
            found = "text" if data.rows.dtype.kind == "U" else f"a {data.rows.ndim}-D array"
            raise InputError(f"{source} holds {found}, not a matrix with a row for each sample")
        sizes = {"samples": self.comm.allreduce(data.rows.shape[0])}
        if "edges" not in data.facts:
            sizes["features"] = data.rows.shape[1]
            if sizes["features"] == sizes["samples"]:
                self.report.warn(f"{source} is square; if it is a graph, give graph=True")
        self.facts["input"] = {"source": str(source), **sizes, **data.facts}
        self.facts["warnings"] += data.warnings

    def fit(self, *targets: np.ndarray) -> Any:
        """The fitted estimator, whose report joins the facts."""
        estimator = getattr(hpcspec, self.request.method.estimator)(**self.request.options)
        estimator.fit(self.data.rows, *targets)
        theirs = dict(estimator.report_)
        self.facts["seconds"] |= theirs.pop("seconds")
        self.facts["warnings"] += theirs.pop("warnings")
        self.facts |= theirs
        self._note_unused(SEARCH_OPTIONS, "neighbors", "the pencil needed no neighbour graph")
        self._note_unused(CONTOUR_OPTIONS, "contour", "the contour solver was not chosen")
        if self.request.petsc_options:
            self._note_petsc_options()
        return estimator

    def _note_unused(self, options: tuple[str, ...], part: str, reason: str) -> None:
        """Warn of options for a `part` that an automatic choice has left out of the run."""
        for option in options:
            if option in self.request.options and part not in self.facts:
                self.report.warn(f"{FLAGS[option].spellings[0]} had no effect, as {reason}")

    def _note_petsc_options(self) -> None:
        from hpcspec.linalg.petsc import load_petsc

        database = load_petsc(self.comm)[0].Options()
        self.facts["petsc_options"] = self.request.petsc_options
        if hasattr(database, "used"):  # Older petsc4py cannot tell.
            for name in self.request.petsc_options:
                # The viewers are looked up only when PETSc ends.
                used = name.startswith(("-log_", "-options_", "-memory_")) or database.used(
                    name[1:]
                )
                if not self.comm.allreduce(bool(used), op=MPI.LOR):
                    self.report.warn(f"no solver of this run used the PETSc option {name}")

    def write(self, estimator: Any, labels: np.ndarray | None, columns: dict[str, Any]) -> None:
        """Write the result; `columns` are those of a CSV file, after the ids."""
        path, ids = self.request.output, self.data.ids
        self.facts["output"] = str(path)
        with self.report.stage("write"):
            if path.suffix.lower() in HDF5_SUFFIXES:
                fitted = {name: getattr(estimator, name, None) for name in _MODEL_ARRAYS}
                arrays = {name: np.asarray(a) for name, a in fitted.items() if a is not None}
                model = Model(type(estimator).__name__, estimator.options(), arrays)
                result = Result(
                    model, self.facts, labels, estimator.embedding_, ids, estimator.eigenvalues_
                )
                write_result(self.comm, path, result, self.request.compress)
            else:
                from hpcspec.io.csv_result import write_csv

                write_csv(self.comm, path, columns if ids is None else {"id": ids, **columns})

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
