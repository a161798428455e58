"""Users' file formats. Every rank reads its own part of a file; docs/files.md has the rules."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from hpcspec.io.columns import Columns
from hpcspec.io.dataset import Dataset, ReadOptions
from hpcspec.io.source import Source, locate
from hpcspec.parallel.errors import DataWarning, InputError
from hpcspec.parallel.runtime import enter


def _read_samples(
    comm: MPI.Intracomm,
    source: Source,
    options: ReadOptions,
    label_columns: Sequence[str],
    like: Columns | None,
) -> Dataset:
    # Arrow and h5py take a while to import, so each reader is loaded when it is needed.
    if options.symmetrise and not options.graph:
        raise InputError(f"symmetrise={options.symmetrise!r} needs graph=True")
    if source.format == "mtx":
        from hpcspec.io.matrix_market import read_matrix_market

        return read_matrix_market(comm, source, options)
    if source.format != "text":
        from hpcspec.io.arrays import read_binary

        return read_binary(comm, source, options)
    if options.graph:
        from hpcspec.io.edges import read_edge_list

        return read_edge_list(comm, source, options)
    from hpcspec.io.table import read_table

    return read_table(comm, source, options, label_columns, like)


def load_dataset(
    comm: MPI.Intracomm,
    source: Source,
    options: ReadOptions,
    labels: dict[str, Source],
    like: Columns | None = None,
) -> Dataset:
    """The samples of `source`, with the `labels` (by any key) matched to them. Collective.

    A table gives the features that an earlier one gave, if `like` describes that.
    """
    if len(source.paths) > 1:
        source = source.without(list(labels.values()))
    inside = {}
    for key, theirs in labels.items():
        if source.format == "text" and os.path.samefile(theirs.path, source.path):
            if options.graph or not theirs.name:
                raise InputError(
                    f"{key}={theirs.name or theirs.location!r} must name a file of labels"
                    + ("" if options.graph else f", or a column as in {source.location}:NAME")
                )
            inside[key] = theirs.name
    data = _read_samples(comm, source, options, list(inside.values()), like)
    data.labels = {key: data.labels[name] for key, name in inside.items()}
    if labels:
        from hpcspec.io.labels import read_labels
        from hpcspec.io.strings import lookalikes

        for key, theirs in labels.items():
            if key not in inside:
                data.labels[key] = read_labels(comm, theirs, data)
            data.warnings += lookalikes(comm, data.labels[key], "classes")
    return data


def read(
    source: str | os.PathLike[str],
    *,
    comm: MPI.Intracomm | None = None,
    return_ids: bool = False,
    **options: Any,
) -> Any:
    """This rank's rows of `FILE` or `FILE:NAME`, split as `local_rows` splits. Collective.

    Gives an array or CSR rows; one named column of a table gives a vector. With `graph=True`
    the file is an edge list or adjacency matrix, and the rows are those of the undirected graph.
    With `return_ids=True` the result is (rows, ids), where ids is None if the file has none.
    The other options are those of `ReadOptions`.
    """
    comm = enter(comm)
    found, settings = locate(comm, source), ReadOptions(**options)
    if found.format == "text" and found.name and "," not in found.name and not settings.graph:
        from hpcspec.io.labels import read_column

        data = read_column(comm, found, settings)
    else:
        data = load_dataset(comm, found, settings, {})
    if comm.rank == 0:
        for message in data.warnings:
            warnings.warn(message, DataWarning, stacklevel=2)
    return (data.rows, data.ids) if return_ids else data.rows
