"""`save` and `load`: fitted estimators as result files."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

import hpcspec
from hpcspec.core.base import Estimator
from hpcspec.core.training import Training
from hpcspec.core.version_1 import upgrade
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.runtime import enter
from hpcspec.store.atomic import check_replaceable
from hpcspec.store.result import Model, Result, write_result
from hpcspec.store.values import decoded, encoded

MULTIVIEW_CLASSES = (
    "AMGL",
    "CoRegularisedSpectral",
    "CoTrainedSpectral",
    "ConcatenatedSpectral",
    "IMCOIRG",
    "KernelAddition",
    "LRGO",
    "MSE",
    "MultiKernelKMeans",
    "MultiNMF",
    "MultiViewClustering",
    "OMVC",
    "OPIMC",
    "RMSC",
)
CLASSES = (
    "CMSE",
    "FDA",
    "LADA",
    "LFDA",
    "LPP",
    "LaplacianEigenmap",
    "ModularityClustering",
    "ModularityEmbedding",
    "PCA",
    "SELF",
    "SpectralClustering",
    "SubgraphAnomalies",
    *MULTIVIEW_CLASSES,
)
"""All that a file may name."""

_AT_THE_ROOT = {
    "labels_": "labels",
    "transduction_": "labels",
    "embedding_": "embedding",
    "ids_": "ids",
    "eigenvalues_": "eigenvalues",
}
_ATTRIBUTE = re.compile(r"_?[a-z]\w*[a-z0-9]_")


def _plain_options(model: Estimator) -> dict[str, Any]:
    """A generator gives way to the seed drawn from it, and a function to its name."""
    options = model.options()
    if not isinstance(options["random_state"], numbers.Integral | None):
        options["random_state"] = model.report_["seed"]
    for name, value in options.items():
        if callable(value):
            options[name] = f"{getattr(value, '__name__', 'a function')} (functions are not saved)"
        elif isinstance(value, range):
            options[name] = list(value)
    return options


def _given_options(options: dict[str, Any]) -> dict[str, Any]:
    """JSON has neither tuples nor infinities."""
    options = dict(options)
    if options.get("grid") is not None:
        options["grid"] = tuple(options["grid"])
    if options.get("interval") is not None:
        low, high = options["interval"]
        options["interval"] = (-np.inf if low is None else low, np.inf if high is None else high)
    return options


def as_result(comm: MPI.Intracomm, model: Estimator, keep_features: bool = True) -> Result:
    """The fitted `model` as plain data, with or without its training rows. Collective."""
    stored, fitted = Model(type(model).__name__, _plain_options(model)), model._fitted()
    result = Result(stored, fitted.pop("report_"))
    training = fitted.pop("_training_", None)
    if training is not None and (keep_features or training.features is None):
        stored.training = training.arrays(comm)
    for space, training in enumerate(fitted.pop("_trainings_", ())):
        arrays = training.arrays(comm) if keep_features else {}
        stored.training |= {f"{field}.{space}": rows for field, rows in arrays.items()}
    further_rows = fitted.pop("_training_rows_", {})
    stored.training |= further_rows if keep_features else {}
    per_view = stored.arrays if stored.name in MULTIVIEW_CLASSES else None
    for name, value in fitted.items():
        if name.startswith("_landmark") and not keep_features:
            continue
        if not isinstance(value, np.ndarray | np.generic | numbers.Real):
            stored.values[name] = encoded(value, per_view, name)
        elif name in _AT_THE_ROOT:
            setattr(result, _AT_THE_ROOT[name], value)
        elif name in model._row_attributes:
            stored.rows[name] = value
        else:
            stored.arrays[name] = np.asarray(value, str if name == "feature_names_in_" else None)
    return result


def _shared_path(comm: MPI.Comm, path: str | os.PathLike[str]) -> Path:
    paths = comm.allgather(Path(path).expanduser())
    if others := [theirs for theirs in paths if theirs != paths[0]]:
        raise InputError(f"one rank names {paths[0]} and another {others[0]}; all share one file")
    return paths[0]


def save(model: Estimator, path: str | os.PathLike[str], *, compress: bool = False) -> None:
    """Write a fitted estimator, with all that it needs for new rows, to one file. Collective.

    The file is HDF5, and replaces `path` only once it is whole. Every rank writes its own rows.
    """
    name = type(model).__name__
    if name not in CLASSES or type(model) is not getattr(hpcspec, name):
        raise InputError(f"save takes a fitted {', '.join(CLASSES)} and then a path, not a {name}")
    model._require_fit()
    comm = enter(model.comm)
    target = _shared_path(comm, path)
    check_replaceable(comm, target)
    write_result(comm, target, as_result(comm, model), compress)


def _unfitted(stored: Model, path: Path, comm: MPI.Intracomm | None) -> Estimator:
    newer = "; if a later release wrote it, upgrade hpcspec"
    if stored.name not in CLASSES:
        raise InputError(f"{path} holds a {stored.name[:60]!r}, which is no known model{newer}")
    kind = getattr(hpcspec, stored.name)
    if unknown := sorted(set(stored.options) - set(kind().options())):
        raise InputError(f"{path} gives {stored.name} the unknown option {unknown[0]!r}{newer}")
    return kind(**_given_options(stored.options), comm=comm)


def _restore(model: Estimator, stored: Model, result: Result) -> None:
    """Set the fitted attributes. Raises a built-in error for contents that make no sense."""
    fitted = decoded(stored.values, stored.arrays) | stored.rows
    fitted |= {name: a if a.ndim else a.item() for name, a in stored.arrays.items()}
    for name, entry in _AT_THE_ROOT.items():
        if name in (*model._row_attributes, "ids_", "eigenvalues_"):
            fitted |= {} if getattr(result, entry) is None else {name: getattr(result, entry)}
    if "feature_names_in_" in fitted:
        fitted["feature_names_in_"] = fitted["feature_names_in_"].astype(object)
    fitted["report_"] = {key: value for key, value in result.evidence.items() if key != "versions"}
    if stored.training and stored.name in MULTIVIEW_CLASSES:
        rows = stored.training
        spaces = range(sum(name.startswith("features.") for name in rows))
        pairs = ((rows.pop(f"features.{i}"), rows.pop(f"scales.{i}")) for i in spaces)
        parts = {"_trainings_": [Training(*pair) for pair in pairs], "_training_rows_": rows}
        fitted |= {name: part for name, part in parts.items() if part}
    elif stored.training:
        fitted["_training_"] = Training(**stored.training)
    for name, value in fitted.items():
        if not _ATTRIBUTE.fullmatch(name) or hasattr(type(model), name):
            raise ValueError(f"{name!r} is no fitted attribute")
        setattr(model, name, value)


def load(path: str | os.PathLike[str], comm: MPI.Intracomm | None = None) -> Any:
    """The estimator in a file from `save` or from the command line, on any ranks. Collective.

    Its rows are split as `local_rows` splits. Nothing in the file is run.
    """
    return load_model(path, comm)


def load_model(
    path: str | os.PathLike[str], comm: MPI.Intracomm | None = None, rowless: Container[str] = ()
) -> Any:
    """`load`, without the fitted samples' labels and codes for the classes in `rowless`."""
    from hpcspec.store.reading import damaged, read_result  # Only these need h5py.

    private = enter(comm)
    source = _shared_path(private, path)
    result, problem = read_result(private, source, rowless), None
    assert result.model is not None
    held = [len(rows) for rows in (result.labels, result.embedding) if rows is not None]
    n = private.allreduce(max(held, default=0))
    try:
        if result.version == 1:
            upgrade(result.model, result)
        model = _unfitted(result.model, source, comm)
        _restore(model, result.model, result)
        model._check_loaded(n)
    except InputError as error:
        problem = str(error)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        problem = str(damaged(source, error))
    raise_together(private, problem)
    return model
