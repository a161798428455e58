"""Missing views as rows of NaN. A sparse row of that kind stores a single NaN."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.io.dataset import Dataset
from hpcspec.parallel.exchange import Route
from hpcspec.parallel.rows import Matrix, RowLayout


def as_floats(rows: Matrix) -> Matrix:
    return rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float64)


def _picked(rows: sp.csr_array, picks: np.ndarray) -> sp.csr_array:
    """rows[picks], where -1 picks a missing row."""
    if picks.min(initial=0) >= 0:
        return rows[picks]
    rows = as_floats(rows)
    missing = sp.csr_array(([np.nan], [0], [0, 1]), (1, rows.shape[1]), rows.dtype)
    return sp.csr_array(sp.vstack([rows, missing], format="csr"))[picks]


def nan_rows(rows: Matrix) -> np.ndarray:
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if rows.dtype.kind != "f" or not np.isnan(values.min(initial=0)):
        return np.zeros(rows.shape[0], bool)
    from hpcspec.multiview.missing import blank_rows

    return blank_rows(as_floats(rows))[0]


def blank_out(view: Dataset, present: np.ndarray) -> None:
    """Make the rows that are not `present` missing. The type does not depend on the rank."""
    rows = as_floats(view.rows)
    if not isinstance(rows, np.ndarray):
        view.rows = _picked(rows, np.where(present, np.arange(len(present)), -1))
    else:
        view.rows = rows if rows.flags.owndata else rows.copy()
        view.rows[~present] = np.nan


def spread(view: Dataset, places: np.ndarray, target: RowLayout) -> None:
    """Move each row, and its labels, to its place; the other samples lack the view. Collective."""
    comm = target.comm
    has_gaps = comm.allreduce(len(places)) < target.n
    rows = as_floats(view.rows) if has_gaps else view.rows
    if isinstance(rows, np.ndarray):
        view.rows = target.place(rows, places, np.nan if has_gaps else 0)
    else:
        route, picks = Route(comm, target.owners(places)), np.full(target.n_local, -1)
        arrived = route.send(places) - target.start
        picks[arrived] = np.arange(len(arrived))
        view.rows = _picked(route.send_sparse(rows), picks)
    for key, labels in view.labels.items():
        if labels.dtype.kind == "U":
            view.labels[key] = target.place(labels, places, "")  # type: ignore[arg-type]
        elif has_gaps:
            view.labels[key] = target.place(as_floats(labels), places, np.nan)
        else:
            view.labels[key] = target.place(labels, places)
