"""The steps of the commands that fit an estimator."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from mpi4py import MPI

import hpcspec
from hpcspec.cli.job import Job
from hpcspec.cli.options import CONTOUR_OPTIONS, FLAGS, SEARCH_OPTIONS
from hpcspec.cli.parser import Request
from hpcspec.parallel.errors import InputError
from hpcspec.store.result import Result


class FittingJob(Job):
    """Making it reads the input, and makes the `estimator`."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.read(request.read_options)
        sizes = self.facts["input"]
        if "edges" in sizes and "graph" not in request.read_options:
            raise InputError(
                f"{self.source} is a saved graph, not samples; give graph=True to cluster or embed"
            )
        if sizes.get("features") == sizes["samples"]:
            self.report.warn(f"{self.source} is square; if it is a graph, give graph=True")
        self.estimator = getattr(hpcspec, request.method.estimator)(**request.options)

    def fit(self, *targets: np.ndarray) -> Any:
        self.estimator.fit(self.data.rows, *targets)
        self.adopt(self.estimator.report_)
        return self.estimator

    def adopt(self, facts: dict[str, Any]) -> None:
        """Join the estimator's facts to those of the job."""
        theirs = dict(facts)
        self.facts["seconds"] |= theirs.pop("seconds")
        self.facts["warnings"] += theirs.pop("warnings")
        self.facts |= theirs
        self._note_unused(SEARCH_OPTIONS, "neighbors", "the pencil needed no neighbour graph")
        self._note_unused(CONTOUR_OPTIONS, "contour", "the contour solver was not chosen")
        if self.request.petsc_options:
            self._note_petsc_options()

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

    def result(self) -> Result:
        """The fitted model, with what `hpcspec predict` must know of the input."""
        from hpcspec.core.saving import as_result

        if table := self.data.columns:
            self.estimator._table_ = asdict(table)
            if table.feature_names:
                self.estimator.feature_names_in_ = np.array(table.feature_names, object)
        result = as_result(self.comm, self.estimator, keep_features=self.request.keep_model)
        return replace(result, evidence=self.facts, ids=self.data.ids)
