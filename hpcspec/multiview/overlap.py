"""Only samples that have two views tell which clusters of one are which of the other."""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report

_FEWEST_ROWS, _TIES_PER_CLUSTER, _ROWS_PER_TIE = 8, 3, 10


def shared_counts(present: np.ndarray) -> np.ndarray:
    """How many samples have each pair of views; on the diagonal, each view."""
    flags = present.astype(np.float64)
    return (flags.T @ flags).astype(np.int64)


def are_apart(shared: np.ndarray, least: int) -> np.ndarray:
    """For each pair of views, whether no chain of pairs with `least` samples leads between them."""
    groups = connected_components(shared >= least, directed=False)[1]
    return groups[:, None] != groups


def require_overlap(present: np.ndarray, k: int, report: Report) -> None:
    """For all ranks' samples. Collective."""
    shared = reduced(report.comm, shared_counts(present))
    if (is_loose := are_apart(shared, 1)[0]).any():
        raise InputError(
            f"no sample joins views[{is_loose.argmax()}] to views[0], even by way of other views, "
            "so their clusters cannot be matched; cluster them apart"
        )
    if (
        is_loose := are_apart(shared, min(_TIES_PER_CLUSTER * k, shared.diagonal().min()))[0]
    ).any():
        pair = f"views[{is_loose.argmax()}] to views[0]"
        report.warn(f"few samples join {pair}, so their clusters may be mismatched")


def warn_of_loose_views(present: np.ndarray, k: int, report: Report) -> None:
    """For a sample of a stream, whose later rows may yet join the views."""
    counts = present.sum(axis=0)
    views = np.flatnonzero(counts >= _FEWEST_ROWS)
    if len(views) < 2:
        return
    shared = shared_counts(present)
    enough = min(_TIES_PER_CLUSTER * k, counts[views].min() // _ROWS_PER_TIE)
    for least, how_many, outcome in (
        (1, "no samples", "are matched to the others' by chance"),
        (enough, "few samples", "may be mismatched"),
    ):
        if (is_loose := are_apart(shared, least)[views[0], views]).any():
            pair = f"views[{views[is_loose][0]}] to views[{views[0]}]"
            report.warn(f"{how_many} join {pair}, so its clusters {outcome}")
            return
