"""The base of all estimators."""

from __future__ import annotations

import copy
import hashlib
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI
from sklearn.base import BaseEstimator

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.random import shared_seed
from hpcspec.parallel.report import Report
from hpcspec.parallel.runtime import enter


def _comparable(value: Any) -> str:
    """A text that is equal on two ranks exactly when they were given the same option."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_comparable, value))})"
    if isinstance(value, np.ndarray):
        return f"array {hashlib.sha1(repr(value.tolist()).encode()).hexdigest()[:8]}"
    if sp.issparse(value):
        return "sparse rows"
    return getattr(value, "__qualname__", type(value).__name__)


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose methods are collective over `comm`."""

    comm: MPI.Intracomm | None
    random_state: Any

    def _store_options(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchanged, under their own names."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def options(self) -> dict[str, Any]:
        """The constructor's arguments, without the communicator."""
        return {name: value for name, value in self.get_params().items() if name != "comm"}

    def __sklearn_clone__(self) -> Self:
        return type(self)(**copy.deepcopy(self.options()), comm=self.comm)

    def _begin_fit(self) -> tuple[MPI.Intracomm, int, Report]:
        """Check that the ranks agree on the options; return the communicator, seed and report."""
        comm = enter(self.comm)
        everyone = comm.allgather({k: _comparable(v) for k, v in self.options().items()})
        for rank, theirs in enumerate(everyone):
            for name, value in everyone[0].items():
                if theirs.get(name) != value:
                    raise InputError(
                        f"{name} is {value} on rank 0 but {theirs.get(name)} on rank {rank}; "
                        "every rank must pass the same options"
                    )
        seed = shared_seed(comm, self.random_state)
        report = Report(comm)
        report.facts["seed"] = seed
        return comm, seed, report
