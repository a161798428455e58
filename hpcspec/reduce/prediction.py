"""From a supervised embedding to classes or numbers, for the fitted rows and for new ones."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from mpi4py import MPI

from hpcspec.core.labels import encode_classes, numeric_targets, warn_if_measurements
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.features import column_means
from hpcspec.reduce.inference import nearest_codes
from hpcspec.reduce.left_out import CLEAR_LEAD, FEWEST_TO_FOLD, lead, right_in_folds
from hpcspec.reduce.searched import Request, Subspace
from hpcspec.reduce.targets import Labelling
from hpcspec.reduce.trace import TraceEstimator

_LARGEST_COORDINATE = 1e15


def _as_given(targets: np.ndarray) -> np.ndarray:
    """A single numeric target as a vector."""
    return targets[:, 0] if targets.shape[1] == 1 else targets


def _best_class(rule: np.ndarray, embedded: np.ndarray) -> np.ndarray:
    codes = np.empty(len(embedded), np.int64)
    for rows in row_chunks(len(embedded), len(rule)):
        codes[rows] = (embedded[rows] @ rule[:, :-1].T + rule[:, -1]).argmax(axis=1)
    return codes


def _determination(comm: MPI.Intracomm, truth: np.ndarray, predicted: np.ndarray) -> float:
    """R^2, averaged over the targets. A constant one counts 1 if it is met, and else 0."""
    mean = column_means(truth, RowLayout.of(comm, len(truth)))
    misses, spread = reduced(comm, np.square([truth - predicted, truth - mean]).sum(axis=1))
    return float(np.mean(1 - np.divide(misses, spread, out=np.sign(misses), where=spread > 0)))


class Predictor(TraceEstimator):
    """A subclass's fit leaves `embedding_`, `coef_` and `intercept_`, then calls `_transduce`."""

    _row_attributes: ClassVar[tuple[str, ...]] = (
        "transduction_",
        "embedding_",
        "label_codes_",
        "_spread_codes_",
    )

    target: str
    unlabelled: Any
    classifier: str
    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags  # As new as this method.

        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self.target == "numeric":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def predict(self, X: Any) -> np.ndarray:
        """The classes or targets of this rank's new rows. Collective."""
        return self._predicted(self._embedded(X))

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, or R^2 for numeric targets, over all ranks' labelled rows. Collective."""
        predicted, comm = self.predict(X), enter(self.comm)
        layout = RowLayout.of(comm, len(predicted))
        if hasattr(self, "classes_"):
            is_class = self.unlabelled == "auto" and {-1, "-1"} & set(self.classes_.tolist())
            labels = encode_classes(y, layout, None if is_class else self.unlabelled)
            known = labels.codes >= 0
        else:
            truth = numeric_targets(y, layout, self.unlabelled)
            known = ~np.isnan(truth).any(axis=1)
        if not (count := comm.allreduce(int(known.sum()))):
            raise InputError("y has no label, so there is nothing to score")
        if hasattr(self, "classes_"):
            right = labels.classes[labels.codes[known]] == predicted[known]
            return comm.allreduce(int(right.sum())) / count
        if truth.shape[1] != len(self.coef_):
            raise InputError(f"y has {truth.shape[1]} columns, but the model {len(self.coef_)}")
        return _determination(comm, truth[known], predicted.reshape(truth.shape)[known])

    def _labelling(self, y: Any, layout: RowLayout, report: Report) -> Labelling:
        """Check this rank's labels, and leave `classes_`. Collective."""
        if self.target == "numeric":
            return Labelling(layout, numeric_targets(y, layout, self.unlabelled))
        labels = encode_classes(y, layout, self.unlabelled)
        self.classes_, count = labels.classes, len(labels.classes)
        warn_if_measurements(labels, report, "give target='numeric'")
        return Labelling(layout, labels.codes, count)

    def _predicted(self, embedded: np.ndarray) -> np.ndarray:
        if hasattr(self, "classes_"):
            return self.classes_[self._classify(enter(self.comm), embedded)]
        return _as_given(self._regress(embedded))

    def _regress(self, embedded: np.ndarray) -> np.ndarray:
        return embedded @ self.coef_.T + self.intercept_

    def _classify(self, comm: MPI.Intracomm, embedded: np.ndarray) -> np.ndarray:
        """Class codes for embedded rows. Collective."""
        if self.classifier == "least_squares" or not comm.allreduce(len(embedded)):
            return self._regress(embedded).argmax(axis=1)
        if self.classifier == "auto" and hasattr(self, "_discriminant_"):
            return _best_class(self._discriminant_, embedded)
        if not hasattr(self, "label_codes_"):
            raise InputError(
                "this result of format version 1 does not say which rows were labelled "
                "(label_codes_), which the nearest-row classifier needs; fit it again"
            )
        codes = getattr(self, "_spread_codes_", self.label_codes_)
        return nearest_codes(comm, embedded, self.embedding_, codes, getattr(self, "_unit_", 1.0))

    def _choose_classifier(self, subspace: Subspace, C: np.ndarray, request: Request) -> None:
        """Keep Fisher's rule if it clearly beats the nearest row, as where classes overlap."""
        learnt, comm, Y = subspace.labelling, request.report.comm, self.embedding_
        is_open = self.classifier == "auto" and self.target == "classes"
        if not is_open or learnt.targets.n < FEWEST_TO_FOLD:
            return
        rule = on_first_rank(comm, subspace.covariances.discriminant, C, learnt.targets)
        tested, by_nearest = right_in_folds(
            learnt,
            request.seed,
            lambda codes, rows: nearest_codes(comm, Y[rows], Y, codes, subspace.unit),
        )
        if lead(comm, _best_class(rule, Y[tested]) == learnt.y[tested], by_nearest) > CLEAR_LEAD:
            self._discriminant_ = rule
        chosen = "discriminant" if hasattr(self, "_discriminant_") else "nearest"
        request.report.facts["cmse"]["classifier"] = chosen

    def _transduce(self, given: Labelling, learnt: Labelling) -> None:
        """Fill in the labels that are neither `given` nor `learnt` from. Collective."""
        if self.target == "numeric":
            filled, missing = given.y.copy(), given.codes < 0
            filled[missing] = self._regress(self.embedding_[missing])
            self.transduction_ = _as_given(filled)
            return
        self.label_codes_ = np.minimum(given.y, learnt.y)
        if learnt.targets.n > given.targets.n:
            self._spread_codes_ = learnt.y
        filled = np.maximum(given.y, learnt.y)
        filled[filled < 0] = self._classify(given.layout.comm, self.embedding_[filled < 0])
        self.transduction_ = self.classes_[filled]

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        (_, width), (outputs,) = self.embedding_.shape, self.intercept_.shape
        if not (np.abs(self.embedding_) < _LARGEST_COORDINATE * getattr(self, "_unit_", 1.0)).all():
            raise ValueError("the embedding has values that no fit gives")
        shapes = {"coef_": (outputs, width), "_discriminant_": (outputs, width + 1)}
        for name, shape in (shapes | {"classes_": (outputs,)}).items():
            if hasattr(self, name) and getattr(self, name).shape != shape:
                raise ValueError(f"{name} has the shape {getattr(self, name).shape}, not {shape}")
