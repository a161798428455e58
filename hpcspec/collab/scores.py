"""How good a model's scores are."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import all_rows, reduced

MEASURES = {"classes": "accuracy", "numeric": "R2", "survival": "concordance", "novelty": "AUC"}


def score(comm: MPI.Comm, target: str, scores: np.ndarray, outcomes: np.ndarray) -> float | None:
    """The target's measure over the rows with an outcome; None if they cannot tell. Collective.

    For novelty the outcome is 1 for a novel row and 0 for a normal one.
    """
    is_known = ~np.isnan(outcomes).any(axis=1)
    scores, outcomes = scores[is_known], outcomes[is_known]
    if not (n := comm.allreduce(len(scores))):
        return None
    if target == "classes":
        return comm.allreduce(int((scores.argmax(axis=1) == outcomes[:, 0]).sum())) / n
    if target == "numeric":
        mean = comm.allreduce(float(outcomes.sum())) / n
        sums = [np.square(outcomes - scores).sum(), np.square(outcomes - mean).sum()]
        residual, total = reduced(comm, np.array(sums))
        return float(1 - residual / total) if total else None
    from hpcspec.collab.concordance import concordance  # It loads the compiler.

    risks, outcomes = all_rows(comm, scores[:, 0]), all_rows(comm, outcomes)
    if target == "novelty":  # The AUC is the concordance of novel rows that all precede the rest.
        return concordance(risks, -outcomes[:, 0], outcomes[:, 0])
    return concordance(risks, outcomes[:, 0].copy(), outcomes[:, 1])
