"""A result file whose rows arrive a few at a time, so that no rank ever holds them all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

from hpcspec.parallel.errors import together
from hpcspec.parallel.exchange import swap_rows
from hpcspec.store.atomic import replacing, writing
from hpcspec.store.checksum import checksum_of_rows
from hpcspec.store.layout import create_dataset, note_checksum, reserve, write_shared
from hpcspec.store.result import ATTRIBUTES, Result, entries
from hpcspec.store.sheltered import ShelteredFile, sheltered

Step = dict[str, np.ndarray]
"""One rank's next rows of some of the ROW_ENTRIES, as numbers or as bytes of a fixed length."""


class _Writer:
    """The first rank's open file."""

    def __init__(self, file: ShelteredFile, temporary: Path, n: int, compress: bool) -> None:
        self._temporary, self._n, self._compress = temporary, n, compress
        self.file = file
        self.file.attrs.update(ATTRIBUTES)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._written = 0

    def _lay_out(self, step: Step) -> None:
        for name, rows in step.items():
            text = h5py.string_dtype("utf-8", rows.itemsize) if rows.dtype.kind == "S" else None
            shape = (self._n, *rows.shape[1:])
            made = create_dataset(self.file, name, shape, text or rows.dtype, self._compress)
            self._datasets[name] = h5py.Dataset(made)
        self.file.flush()
        reserve(self._temporary)

    def append(self, step: Step) -> None:
        if not self._datasets:
            self._lay_out(step)
        start = self._written
        for name, rows in step.items():
            dataset, self._written = self._datasets[name], start + len(rows)
            dataset[start : self._written] = rows.view(dataset.dtype)
        self.file.raise_if_failed()

    def finish(self, checksums: dict[str, int], result: Result) -> None:
        assert self._written == self._n
        for name, dataset in self._datasets.items():
            note_checksum(dataset.id, checksums[name])
        write_shared(self.file, entries(result)[1])


def _on_first(comm: MPI.Intracomm, step: Step) -> Step:
    """All ranks' rows on the first. Collective."""
    counts = np.array(comm.allgather(len(next(iter(step.values())))))
    if comm.size == 1:
        return step
    sent, received = counts[comm.rank] * (np.arange(comm.size) == 0), counts * (comm.rank == 0)
    return {name: swap_rows(comm, rows, sent, received) for name, rows in step.items()}


def write_result_in_steps(
    comm: MPI.Intracomm, path: Path, n: int, steps: Iterable[Step], result: Callable[[], Result],
    compress: bool = False,
) -> None:  # fmt: skip
    """`write_result` for `n` rows, which the ranks give in their order at each step. Collective.

    `result` is called after the last step. It has the same entries as the steps, without rows.
    """
    writer = None
    checksums: dict[str, int] = {}
    with replacing(comm, path) as temporary, ExitStack() as opened:

        @contextmanager
        def guarded() -> Iterator[None]:
            with together(comm), writing(path):
                try:
                    yield
                except OSError:
                    opened.close()  # This raises the first failure, if another came before.
                    raise

        with guarded():
            if comm.rank == 0:
                file = opened.enter_context(sheltered(temporary, "w"))
                writer = _Writer(file, temporary, n, compress)
        for step in steps:
            for name, rows in step.items():
                checksums[name] = checksum_of_rows(comm, rows, checksums.get(name, 1))
            step = _on_first(comm, step)
            with guarded():
                if writer:
                    writer.append(step)
        rest = result()
        with guarded():
            if writer:
                writer.finish(checksums, rest)
            opened.close()
