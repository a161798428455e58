"""`--truth`: scores of labels against known classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcspec import metrics
from hpcspec.cli.job import Job
from hpcspec.io.dataset import is_unlabelled
from hpcspec.parallel.errors import InputError

_OF_THE_GRAPH = ("n_clusters", "modularity", "normalised_cut")


class Scorer:
    """Making it refuses a truth without classes, before any work. Collective."""

    def __init__(self, job: Job) -> None:
        self._job, self._truth = job, job.data.labels.get("truth")
        if self._truth is not None:
            self._labelled = job.comm.allreduce(int((~is_unlabelled(self._truth)).sum()))
            if not self._labelled:
                raise InputError(f"--truth {job.request.labels['truth']} gives no sample a class")

    def _scores(self, labels: np.ndarray, partition: dict[str, Any]) -> dict[str, Any]:
        measures = (metrics.accuracy, metrics.nmi, metrics.ari)
        scores = {f.__name__: f(self._truth, labels, self._job.comm) for f in measures}
        theirs = {name: partition[name] for name in _OF_THE_GRAPH if name in partition}
        return {**scores, **theirs, "labelled": self._labelled}

    def score(self, labels: np.ndarray, partitions: Any) -> None:
        """Add scores to the facts. `partitions` has facts on the labels, or on each column."""
        if self._truth is None:
            return
        facts = self._job.facts
        if labels.ndim == 1:
            facts["scores"] = self._scores(labels, partitions)
        else:
            facts["scores"] = list(map(self._scores, labels.T, partitions))
