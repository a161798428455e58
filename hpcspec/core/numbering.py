"""The numbers that a user sees for the clusters."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.kmeans import names_by_first_row
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout


def names_and_sizes(
    labels: np.ndarray, k: int, layout: RowLayout, report: Report
) -> tuple[np.ndarray, list[int]]:
    """Each label's number by first occurrence, and the sizes in that order. Collective.

    Empty clusters get the last numbers, no size, and a warning.
    """
    names = names_by_first_row(layout.comm, labels, layout.start, k)
    sizes = np.trim_zeros(reduced(layout.comm, np.bincount(names[labels], minlength=k)))
    warn_if_fewer(len(sizes), k, report)
    return names, sizes.tolist()


def warn_if_fewer(found: int, k: int, report: Report) -> None:
    """Once, however often a fit renumbers its clusters."""
    message = f"found {found} clusters, not {k}: too few samples differ"
    if found < k and message not in report.facts["warnings"]:
        report.warn(message)
