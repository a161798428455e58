"""Edge lists: lines of `source target [weight]`, in one file or in shards."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.io.careful import Column, NotAnInteger
from hpcspec.io.cells import shown
from hpcspec.io.dataset import GRAPH_OPTIONS, TEXT_OPTIONS, Dataset, Reading, ReadOptions
from hpcspec.io.delimited import estimated_rows, read_columns
from hpcspec.io.dialect import Dialect
from hpcspec.io.edge_columns import end_columns, has_integer_ids, is_adjacency_table, weight_column
from hpcspec.io.header import undecided
from hpcspec.io.numbering import number_ids
from hpcspec.io.pieces import as_piece, stack
from hpcspec.io.sniffing import sniff
from hpcspec.io.source import Source
from hpcspec.io.strings import factorise, lookalikes
from hpcspec.io.table import read_table, shared_dialect
from hpcspec.io.undirected import graph_from_edges, graph_from_rows, merging_bytes
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import all_rows, index_type
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout, local_rows
from hpcspec.spelling import listed

_END_BYTES = {"integer": 9, "text": 48}


@dataclass
class _Edges:
    """The lines that this rank read, with vertices numbered from 0."""

    ends: np.ndarray
    """Shape (2, lines): sources, then targets."""
    weights: np.ndarray | None
    ids: np.ndarray
    """The ids of this rank's even share of the vertices."""


def _sniff_shards(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> list[Dialect]:
    if source.format == "parquet":
        return [shared_dialect(comm, source, options)]
    with together(comm):
        mine = [sniff(path, options) for path in local_rows(source.paths, comm)]
    found = [dialect for dialect in mine if dialect]
    for dialect in found[1:]:
        del dialect.sample[8:]  # There may be thousands of shards.
    dialects = [dialect for theirs in comm.allgather(found) for dialect in theirs]
    if not dialects:
        raise InputError(f"{source.location} has no edges")
    first = dialects[0]
    for other in dialects:
        renamed = (
            first.names
            and other.names
            and sorted(first.names) == sorted(other.names)
            and first.names != other.names
        )
        if other.width != first.width or renamed:
            raise InputError(
                f"{other.body.path} has other columns than {first.body.path}; "
                "give a pattern that matches only the shards of the edge list"
            )
    return dialects


def _narrowed(ids: np.ndarray) -> np.ndarray:
    return as_piece(ids, index_type(max(int(ids.max(initial=0)), -int(ids.min(initial=0)))))


def _number_texts(
    comm: MPI.Intracomm, chunks: list[Any], warnings: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    values, codes = factorise(comm, chunks)
    is_digits = np.char.isdecimal(values)
    if comm.allreduce(bool(is_digits.all()), op=MPI.LAND) and comm.allreduce(len(values)):
        # Padding puts numbers that are too long for 64 bits in numeric order.
        width = values.itemsize // 4
        padded = np.array([value.rjust(width) for value in values.tolist()], values.dtype)
        numbers, ids = number_ids(comm, padded)
        return numbers[codes], np.char.lstrip(ids).astype(values.dtype)
    numbers, ids = number_ids(comm, values)
    warnings += lookalikes(comm, ids, "vertices")
    words = ids[~np.char.isdecimal(ids)]
    if 0 < 4 * comm.allreduce(len(words)) <= comm.allreduce(len(ids)):
        examples = listed(map(shown, all_rows(comm, words[:3])[:3].tolist()))
        warnings.append(f"most vertex ids are numbers, but these are vertices too: {examples}")
    return numbers[codes], ids


def _read_edges(
    comm: MPI.Intracomm, dialects: list[Dialect], columns: list[Column], warnings: list[str]
) -> _Edges:
    integers = columns[0].kind == "integer"

    def pack(values: list[Any]) -> list[Any]:
        ends = map(_narrowed, values[:2]) if integers else values[:2]
        return [*ends, *map(as_piece, values[2:])]

    sources, targets, *rest = map(
        list, zip(*read_columns(comm, dialects, columns, pack), strict=True)
    )
    weights = stack(rest[0]) if rest else None
    pieces = sources + targets
    del sources, targets
    if integers:
        ends = stack(pieces)
        ends = ends.astype(f"i{comm.allreduce(ends.itemsize, op=MPI.MAX)}", copy=False)
        numbers, ids = number_ids(comm, ends, overwrite=True)
    else:
        numbers, ids = _number_texts(comm, pieces, warnings)
    return _Edges(numbers.reshape(2, -1), weights, ids)


def _uses_of_first_line(comm: MPI.Comm, edges: _Edges) -> list[int]:
    """How often each end of the file's first line occurs on other lines. Collective."""
    first = all_rows(comm, edges.ends[:, :1].T.astype(np.int64))[0].tolist()
    uses = [int(np.count_nonzero(edges.ends == vertex)) for vertex in first]
    return [comm.allreduce(count) - first.count(v) for count, v in zip(uses, first, strict=True)]


def _first_line_gives_sizes(comm: MPI.Comm, dialect: Dialect, edges: _Edges) -> bool:
    """Whether the first line is "vertices edges"; an InputError if that cannot be told."""
    cells = dialect.sample[0]
    n_lines = comm.allreduce(edges.ends.shape[1])
    if n_lines < 8 or not all(map(str.isdecimal, cells)) or int(cells[-1]) != n_lines - 1:
        return False
    uses = _uses_of_first_line(comm, edges)
    strangers = {int(cell) for cell, count in zip(cells, uses, strict=False) if not count}
    if int(cells[0]) != comm.allreduce(len(edges.ids)) - len(strangers):
        return False
    if not strangers:
        raise undecided(dialect.body.path, cells, "the numbers of vertices and edges")
    return True


def read_edge_list(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> Dataset:
    """The graph of an edge list, or of an adjacency matrix saved as a table. Collective."""
    options.allow_only((*GRAPH_OPTIONS, *TEXT_OPTIONS, "edge_weight"), "an edge list")
    if source.name:
        raise InputError(f"{source.location} is an edge list, so it takes no :{source.name}")
    dialects = _sniff_shards(comm, source, options)
    first, warnings = dialects[0], [text for dialect in dialects[:3] for text in dialect.warnings]
    if first.width < 2:
        raise InputError(f"{first.body.path} has one column, but an edge needs two vertices")
    if options.edge_weight is None and len(dialects) == 1 and is_adjacency_table(first):
        table = read_table(comm, Reading(source, replace(options, graph=False, symmetrise=None)))
        graph = graph_from_rows(
            RowLayout.of(comm, table.rows.shape[0]), table.rows, source.location, options
        )
        return replace(graph, ids=table.ids, warnings=table.warnings)

    ends = end_columns(first)
    integers = has_integer_ids(first, ends[0]) & has_integer_ids(first, ends[1])
    weight = weight_column(first, ends, options.edge_weight, warnings)
    advice = "; correct it, or give edge_weight=none to ignore the weights"
    weights = [] if weight is None else [Column(weight, "number", advice, minimum=0)]

    lines = estimated_rows(comm, dialects)

    def read(kind: str) -> _Edges:
        needed = lines * (_END_BYTES[kind] + 8 * len(weights)) + merging_bytes(
            lines, 8 * len(weights)
        )
        work = f"reading about {lines:,} edges of {source.location}"
        require_memory(comm, needed / comm.size, work, "use more hosts")
        return _read_edges(comm, dialects, [Column(end, kind) for end in ends] + weights, warnings)

    try:
        edges = read("integer" if integers else "text")
    except NotAnInteger:
        edges = read("text")
    if options.header is None and not first.names and len(dialects) == 1:
        if _first_line_gives_sizes(comm, first, edges):
            graph = read_edge_list(comm, source, replace(options, header=True))
            graph.warnings.append(
                f"{first.body.path}: took the first line, {shown(' '.join(first.sample[0]))}, for "
                "the numbers of vertices and edges; give header=False if it is an edge"
            )
            return graph
        words = first.kinds[0] == "text" and weight is None and len(first.sample) > 2
        if words and not any(_uses_of_first_line(comm, edges)):
            raise undecided(first.body.path, first.sample[0])
    layout = RowLayout.of(comm, len(edges.ids))
    graph = graph_from_edges(layout, edges.ends[0], edges.ends[1], edges.weights, options)
    graph.facts["edge_weight"] = options.edge_weight
    if weight is not None:
        graph.facts["weight_column"] = first.name(weight)
    return replace(graph, ids=edges.ids, warnings=warnings)
