"""Results of format version 1, which held less of a model: what the rest of the file tells."""

from __future__ import annotations

import numpy as np

from hpcspec.store.result import Model, Result


def _require(model: Model, *names: str) -> None:
    for name in names:
        if name not in model.arrays:
            raise ValueError(f"/model/arrays/{name} is missing")


def _upgrade_cmse(model: Model, result: Result, labels: np.ndarray) -> None:
    facts = result.evidence["cmse"]
    _require(model, "coef_", "intercept_")
    if facts["pencil"] != "laplacian":
        _require(model, "components_", "mean_")
    if model.options["target"] != "classes":
        return
    _require(model, "classes_")
    # Unless every row was learnt from, nothing tells the given labels from the inferred ones.
    if facts["labelled"] == result.evidence["input"]["samples"] and not facts.get("unreached"):
        if not np.isin(labels, model.arrays["classes_"]).all():
            raise ValueError("/labels holds a value that is none of the classes")
        model.rows["label_codes_"] = np.searchsorted(model.arrays["classes_"], labels)


def upgrade(model: Model, result: Result) -> None:
    """Add to `model` what later versions store. Raises a built-in error for a damaged result."""
    _require(model, "n_features_in_")
    if result.embedding is None:
        raise ValueError("/embedding is missing")
    if result.eigenvalues is None:
        if model.name != "SpectralClustering":
            raise ValueError("/eigenvalues is missing")
        model.values["eigenvalues_"] = None
    if model.name not in ("SpectralClustering", "CMSE"):
        return
    if result.labels is None:
        raise ValueError("/labels is missing")
    if model.name == "CMSE":
        _upgrade_cmse(model, result, result.labels)
    else:
        model.options["regularisation"] = 0  # There was none.
        model.values["n_clusters_"] = model.options["n_clusters"]
