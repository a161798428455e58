"""`hpcspec generate`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

import h5py
import numpy as np
from mpi4py import MPI

from hpcspec.cli.closing import sum_up
from hpcspec.cli.tools import KINDS
from hpcspec.datasets import recipe
from hpcspec.datasets.recipe import Recipe
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import index_type, offsets_of, reduced
from hpcspec.parallel.report import Report, activities
from hpcspec.parallel.runtime import enter
from hpcspec.store.atomic import check_writable
from hpcspec.store.data import DATA_ATTRIBUTES, data_description, require_space
from hpcspec.store.filling import Put, filling
from hpcspec.store.layout import write_shared


def _options(request: Namespace) -> dict[str, object]:
    for name in (name for own in KINDS.values() for name in own):
        if name in request and name not in KINDS[request.kind]:
            raise InputError(f"{name}={getattr(request, name)} does not apply to {request.kind}")
    names = ("n_samples", "n_clusters", *KINDS[request.kind])
    return {name: getattr(request, name) for name in names if name in request}


def _own_chunks(comm: MPI.Comm, made: Recipe) -> Iterator[int]:
    for chunk in range(comm.rank, made.n_chunks, comm.size):
        activities.note(f"{chunk / made.n_chunks:.0%}")
        yield chunk


def _entries_before(comm: MPI.Comm, made: Recipe) -> np.ndarray:
    """Where each chunk of a graph starts in the file, which only making them all can tell."""
    counts = np.zeros(made.n_chunks, np.int64)
    for chunk in _own_chunks(comm, made):
        counts[chunk] = made.chunk(chunk)[0].size
    return offsets_of(reduced(comm, counts))


def _datasets(made: Recipe, before: np.ndarray | None) -> dict[str, tuple[int, np.ndarray]]:
    labels = {"labels": (made.n, np.empty(0, np.int32))}
    if before is None:
        widths = made.widths.items()
        return labels | {name: (made.n, np.empty((0, d), np.float32)) for name, d in widths}
    return labels | {
        "graph/data": (int(before[-1]), np.empty(0, np.float32)),
        "graph/indices": (int(before[-1]), np.empty(0, index_type(made.n))),
        "graph/indptr": (made.n + 1, np.empty(0, np.int64)),
    }


def _write_chunk(put: Put, made: Recipe, chunk: int, before: np.ndarray | None) -> None:
    start, stop = made.bounds(chunk)
    put("labels", start, made.labels(np.arange(start, stop)))
    for name, rows in zip(made.widths, made.chunk(chunk), strict=True):
        if isinstance(rows, np.ndarray):
            put(name, start, rows)
        elif before is not None:
            first, skipped = int(before[chunk]), int(chunk > 0)
            put(f"{name}/data", first, rows.data)
            put(f"{name}/indices", first, rows.indices)
            put(f"{name}/indptr", start + skipped, rows.indptr[skipped:].astype(np.int64) + first)


def run(request: Namespace) -> None:
    comm, path, options = enter(None), request.output, _options(request)
    report, seed = Report(comm), getattr(request, "random_state", 0)
    made = recipe(request.kind, seed=seed, **options)  # type: ignore[arg-type]
    check_writable(comm, path)
    made.require_room(comm, 0, "ask for fewer clusters, features or edges per vertex")
    require_space(comm, path, made.n * (4 + made.row_entries * (8 if made.is_sparse else 4)))
    sizes, before = {"samples": made.n, "clusters": made.k}, None
    if made.is_sparse:
        with report.stage("count"):
            before = _entries_before(comm, made)
    sizes |= {} if before is None else {"edges": int(before[-1]) // 2}
    widths = {} if made.is_sparse else {"features": list(made.widths.values())}
    # Times and ranks stay out of the file, which is then the same from every run.
    facts = {"command": "generate", "method": request.kind, "seed": seed, "options": options}
    facts["generated"] = sizes | widths

    def describe(file: h5py.File) -> None:
        write_shared(file, data_description(made.widths, facts))
        if made.is_sparse:
            file["graph"].attrs["shape"] = (made.n, made.n)

    datasets = _datasets(made, before)
    with report.stage("write"), filling(comm, path, DATA_ATTRIBUTES, datasets, describe) as put:
        for chunk in _own_chunks(comm, made):
            _write_chunk(put, made, chunk, before)
    stored = [f"/{name}" for name in (*made.widths, "labels")]
    report.facts |= facts | {"stored": stored, "output": str(path)}
    sum_up(report, request.json, request.quiet)
