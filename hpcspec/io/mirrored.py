"""A graph whose file has each edge at both of its ends, row by row, needs no merging."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.symmetry import survey
from hpcspec.parallel.exchange import csr_from_parts, index_type, offsets_of, swap_counts, swap_rows
from hpcspec.parallel.rows import RowLayout


def _runs(comm: MPI.Comm, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The row of each run of edges, and the runs' borders, if the rows never fall. Collective."""
    starts = np.flatnonzero(np.concatenate([sources[:1] >= 0, sources[1:] != sources[:-1]]))
    rows = sources[starts].astype(np.int64)
    ends = comm.allreduce([*rows[:1].tolist(), *rows[-1:].tolist()])
    if comm.allreduce(bool((rows[1:] < rows[:-1]).any()), op=MPI.LOR) or ends != sorted(ends):
        return None
    return rows, np.append(starts, len(sources))


def rows_if_mirrored(
    layout: RowLayout, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> sp.csr_array | None:
    """This rank's rows, if there are no loops, repeats or zeros either. Collective."""
    comm, kind = layout.comm, index_type(layout.n)
    if comm.allreduce(2 * int(np.count_nonzero(sources < targets)) - len(sources)):
        return None
    if (runs := _runs(comm, sources)) is None:
        return None
    (owners, borders), cuts = runs, np.searchsorted(runs[0], layout.offsets)
    sent = np.diff(cuts), np.diff(borders[cuts])
    of_runs, of_edges = ((counts, swap_counts(comm, counts)) for counts in sent)
    owners, lengths = (swap_rows(comm, part, *of_runs) for part in (owners, np.diff(borders)))
    indptr = offsets_of(np.bincount(owners - layout.start, lengths, layout.n_local).astype(int))

    def own(values: np.ndarray, dtype: type) -> np.ndarray:
        return swap_rows(comm, values.astype(dtype, copy=comm.size == 1), *of_edges)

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
    flaws = loops + len(data) - rows.nnz + (not rows.data.all())
    return rows if is_symmetric and not comm.allreduce(flaws) else None
