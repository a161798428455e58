"""A graph whose file has each edge at both of its ends, row by row, needs no merging."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.symmetry import survey
from hpcspec.parallel.exchange import csr_from_parts, index_type, swap_counts, swap_rows
from hpcspec.parallel.rows import RowLayout


def _may_be_mirrored(
    comm: MPI.Comm, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> bool:
    """Whether half of the edges lead upwards, and their sources never fall. Collective."""
    if comm.allreduce(2 * int(np.count_nonzero(sources < targets)) - len(sources)):
        return False
    ends = comm.allreduce([*sources[:1].tolist(), *sources[-1:].tolist()])
    is_odd = (sources[1:] < sources[:-1]).any() or not (weights is None or weights.all())
    return not comm.allreduce(bool(is_odd), op=MPI.LOR) and ends == sorted(ends)


def rows_if_mirrored(
    layout: RowLayout, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> sp.csr_array | None:
    """This rank's rows, if there are no loops, repeats or zeros either. Collective."""
    comm, kind = layout.comm, index_type(layout.n)
    if not _may_be_mirrored(comm, sources, targets, weights):
        return None
    sent = np.diff(np.searchsorted(sources, layout.offsets.astype(kind)))
    arriving = swap_counts(comm, sent)

    def own(values: np.ndarray, dtype: type) -> np.ndarray:
        return swap_rows(comm, values.astype(dtype, copy=comm.size == 1), sent, arriving)

    indptr = np.searchsorted(
        own(sources, kind), np.arange(layout.start, layout.stop + 1, dtype=kind)
    )
    if weights is None:
        data = np.ones(indptr[-1], np.float32)
    else:
        data = own(weights, np.float32 if np.can_cast(weights.dtype, np.float32) else np.float64)
    rows = csr_from_parts(data, own(targets, kind), indptr, layout.n)
    rows.sum_duplicates()
    doubles = csr_from_parts(
        rows.data.astype(float, copy=False), rows.indices, rows.indptr, layout.n
    )
    is_symmetric, loops = survey(doubles, layout)
    return rows if is_symmetric and not comm.allreduce(loops + len(data) - rows.nnz) else None
