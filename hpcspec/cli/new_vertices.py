"""From an edge list between new and fitted vertices to rows of affinities."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.cli.job import Job
from hpcspec.graph.links import Links
from hpcspec.io.numbering import comparable_ids, number_ids
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows, csr_from_parts, offsets_of
from hpcspec.parallel.rows import RowLayout


def _fitted_rows(comm: MPI.Intracomm, ids: np.ndarray, fitted_ids: np.ndarray) -> np.ndarray:
    """The row of the model that has each of `ids`, or -1. Collective."""
    numbers, distinct = number_ids(comm, comparable_ids(comm, ids, fitted_ids))
    by_id, fitted = RowLayout.of(comm, len(distinct)), RowLayout.of(comm, len(fitted_ids))
    rows = by_id.place(fitted.indices(), numbers[len(ids) :], fill=-1)
    return by_id.fetch(rows, numbers[: len(ids)])


def _fitted_ids(job: Job, model: Any) -> np.ndarray:
    if hasattr(model, "ids_"):
        return model.ids_
    job.report.warn("the model has no ids, so its vertices go by their row numbers, from 0")
    return RowLayout.even(job.comm, model.n_features_in_).indices()


def link_new_vertices(job: Job, model: Any) -> Links:
    """The links of the listed vertices that `model` lacks; the job's data shrinks to those."""
    comm, data = job.comm, job.data
    layout = RowLayout.of(comm, data.rows.shape[0])
    ids, fitted_ids = layout.indices() if data.ids is None else data.ids, _fitted_ids(job, model)
    known = _fitted_rows(comm, ids, fitted_ids)
    new = np.flatnonzero(known < 0)
    n_new = comm.allreduce(len(new))
    if n_new == layout.n:
        ours, theirs = (str(all_rows(comm, part[:1])[0]) for part in (ids, fitted_ids))
        raise InputError(
            f"no vertex of {job.source}, such as {ours!r}, is among the model's, such as "
            f"{theirs!r}; list edges between new and fitted vertices"
        )
    if not n_new:
        job.report.warn(f"{job.source} has no new vertex, so the fitted results are repeated")
        links = model._links(sp.csr_array((len(known), model.n_features_in_)))
        return replace(links, twins=known, is_outlier=np.zeros(len(known), bool))
    rows = sp.csr_array(data.rows[new])
    columns = layout.fetch(known, rows.indices)
    kept = columns >= 0
    if unused := comm.allreduce(int((~kept).sum())) // 2:
        job.report.warn(f"edges between two new vertices are not used: {unused:,}")
    labels = {key: values[new] for key, values in data.labels.items()}
    job.data = replace(data, ids=ids[new], labels=labels)
    indptr = offsets_of(kept)[rows.indptr]
    return model._links(
        csr_from_parts(rows.data[kept], columns[kept], indptr, model.n_features_in_)
    )
