"""Chunks of samples: from a source or from the ranks' arrays, and gathered into a sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.core.inputs import entry_position, first_non_finite
from hpcspec.multiview.online.stream import Plan, Runs, Source, rows_of_runs
from hpcspec.multiview.overlap import are_apart, shared_counts
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import Route, all_rows, swap_sparse_rows
from hpcspec.parallel.random import substream
from hpcspec.parallel.rows import Matrix, RowLayout, all_sparse_rows

_SAMPLE_RUNS = 1024


class Chunk(NamedTuple):
    """This rank's samples of a chunk, and which views each has."""

    views: list[Matrix]
    present: np.ndarray
    borders: np.ndarray | None = None
    """Of the blocks, if the rank holds whole ones."""

    def take(self, rows: Any) -> Chunk:
        return Chunk([X[rows] for X in self.views], self.present[rows])


def stacked(chunks: Sequence[Chunk]) -> Chunk:
    """A view is sparse if it is in any of the chunks."""
    views = [
        sp.vstack([sp.csr_array(X) for X in parts], "csr")
        if any(map(sp.issparse, parts))
        else np.vstack(parts)
        for parts in zip(*(chunk.views for chunk in chunks), strict=True)
    ]
    return Chunk(views, np.vstack([chunk.present for chunk in chunks]))


def gathered(comm: MPI.Comm, chunk: Chunk) -> Chunk:
    """All ranks' samples on every rank. Collective."""
    views = [(all_sparse_rows if sp.issparse(X) else all_rows)(comm, X) for X in chunk.views]
    return Chunk(views, all_rows(comm, chunk.present))


class SourceReader:
    """Reads a `Source`, and checks what comes. `settle` marks absent zeros, or raises."""

    def __init__(
        self, comm: MPI.Intracomm, source: Source, settle: Callable[[Chunk], None] | None = None
    ) -> None:
        self.comm, self.source, self.n, self.settle = comm, source, source.n, settle

    def chunk(self, plan: Plan, pass_index: int, index: int, in_blocks: bool = True) -> Chunk:
        """Collective."""
        return self.read(plan.runs(pass_index, index, self.comm.rank, self.comm.size))

    def read(self, runs: Runs) -> Chunk:
        """Collective."""
        with together(self.comm):
            views, present = self.source.read(runs.starts, runs.stops)
            views = [X if sp.issparse(X) else np.ascontiguousarray(X) for X in views]
            # NumPy is slow along a short last axis, so each view's flags lie together.
            chunk = Chunk(views, np.array(present, bool, order="F"), runs.borders)
            for v, X in enumerate(views):
                if first_non_finite(X, 0, ""):
                    values = X.data if sp.issparse(X) else X.reshape(-1)
                    row = entry_position(X, int(np.isfinite(values).argmin()))[0]
                    number = rows_of_runs(runs.starts, runs.stops)[row]
                    raise InputError(first_non_finite(X[row : row + 1], number, f"views[{v}]"))
            try:
                if self.settle is not None:
                    self.settle(chunk)
            except InputError:  # Its message counts rows within the chunk.
                number = rows_of_runs(runs.starts, runs.stops)[~chunk.present.any(axis=1)].min()
                raise InputError(
                    f"the sample in row {number} (counting from 0) has no view; leave such out"
                ) from None
        return chunk


class ArrayReader:
    """Reads the checked rows that the ranks hold."""

    def __init__(self, held: Chunk, layout: RowLayout) -> None:
        self.held, self.layout, self.comm, self.n = held, layout, layout.comm, layout.n

    def chunk(self, plan: Plan, pass_index: int, index: int, in_blocks: bool = True) -> Chunk:
        """Unless `in_blocks`, the rows stay on their ranks. Collective."""
        comm, layout = self.comm, self.layout
        if not in_blocks or comm.size == 1:
            runs = plan.runs(pass_index, index)
            own = np.clip([runs.starts, runs.stops], layout.start, layout.stop) - layout.start
            return self._take(rows_of_runs(*own))._replace(
                borders=runs.borders if in_blocks else None
            )
        runs = plan.runs(pass_index, index, comm.rank, comm.size)
        wanted = rows_of_runs(runs.starts, runs.stops)
        asking = Route(comm, layout.owners(wanted))
        picks = asking.send(wanted) - layout.start
        views = [
            asking.reply(X, picks)
            if isinstance(X, np.ndarray)
            else self._sparse(X[picks], asking, wanted)
            for X in self.held.views
        ]
        return Chunk(views, asking.reply(self.held.present, picks), runs.borders)

    def _take(self, rows: np.ndarray) -> Chunk:
        views = [X.take(rows, 0) if isinstance(X, np.ndarray) else X[rows] for X in self.held.views]
        return Chunk(views, self.held.present.take(rows, 0))

    def _sparse(self, asked: sp.csr_array, asking: Route, wanted: np.ndarray) -> sp.csr_array:
        by_owner = swap_sparse_rows(self.comm, asked, asking.receive_counts, asking.send_counts)
        return by_owner[np.argsort(np.argsort(self.layout.owners(wanted), kind="stable"))]


Reader = SourceReader | ArrayReader


def rows_to_fill(comm: MPI.Comm, present: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    """This rank's among the first samples that give each view its `lacking` rows. Collective."""
    before = np.cumsum(comm.allgather(present.sum(axis=0)), axis=0)[comm.rank] - present.sum(axis=0)
    return np.flatnonzero((present & (before + present.cumsum(axis=0) <= lacking)).any(axis=1))


def spread_sample(reader: Reader, size: int, fewest: int, seed: int) -> Chunk:
    """Up to `size` samples from all over, on every rank. Collective.

    More are added until every view has `fewest` rows and as many tie it to the others, or until
    there are no more.
    """
    comm, plan = reader.comm, Plan(reader.n, size, 64, substream(seed, "sample"), _SAMPLE_RUNS)
    parts = [gathered(comm, reader.chunk(plan, 0, 0))]
    shared = shared_counts(parts[0].present)
    for index in range(1, plan.n_chunks):
        are_needed = are_apart(shared, fewest) | np.diag(shared.diagonal() < fewest)
        ones, others = np.nonzero(np.triu(are_needed))
        if not len(ones):
            break
        chunk = reader.chunk(plan, 0, index)
        has_pair = chunk.present[:, ones] & chunk.present[:, others]
        rows = rows_to_fill(comm, has_pair, fewest - shared[ones, others])
        if comm.allreduce(len(rows)):
            parts.append(gathered(comm, chunk.take(rows)))
            shared += shared_counts(parts[-1].present)
    return stacked(parts)
