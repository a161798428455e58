"""METIS graphs: a header, then a line for each vertex that lists its neighbours, from 1."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from mpi4py import MPI

from hpcspec.io.blocks import Block, Body, Head, bad_line, share_lines
from hpcspec.io.cells import plain_number, shown
from hpcspec.io.dataset import GRAPH_OPTIONS, Dataset, ReadOptions
from hpcspec.io.opening import open_bytes, reading
from hpcspec.io.pieces import stack
from hpcspec.io.source import Source
from hpcspec.io.undirected import graph_from_edges
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import index_type, offsets_of
from hpcspec.parallel.rows import RowLayout

# The numbers of vertices and edges; flags for vertex sizes, vertex weights and edge weights;
# and the number of weights of a vertex.
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})(?:\s+([01]{1,3})(?:\s+(\d{1,4}))?)?\s*")
_LINES_EXAMINED = 200
_LONGEST_LINE = 1 << 26
_IF_EDGES = "if it is an edge list, give graph=True and header=False"


class _Header(NamedTuple):
    vertices: int
    edges: int
    leading: int
    """How many numbers of a line describe its vertex."""
    stride: int
    """2 if a weight follows each neighbour, else 1."""


def _header(line: bytes) -> _Header | None:
    if not (found := _HEADER.fullmatch(line)):
        return None
    has_sizes, has_weights, has_edge_weights = map(int, (found[3] or b"").decode().zfill(3))
    leading = has_sizes + has_weights * int(found[4] or 1)
    return _Header(int(found[1]), int(found[2]), leading, 1 + has_edge_weights)


def is_metis(path: Path) -> bool:
    """Whether the lines after the first list as many vertices and edges as that one announces."""
    with reading(path), open_bytes(path) as stream:
        pieces = iter(lambda: stream.readline(_LONGEST_LINE), b"")
        lines = (line for line in pieces if not line.startswith(b"%"))
        header = _header(next(lines, b""))
        if not header:
            return False
        n, ends_left = header.vertices, 2 * header.edges
        listed: dict[int, set[int]] = {}
        vertex = 0
        for vertex, line in enumerate(lines, start=1):
            words = line.split()[header.leading :: header.stride]
            ends_left -= len(words)
            if ends_left < 0 or (words and vertex > n):
                return False
            if vertex <= _LINES_EXAMINED:
                listed[vertex] = {int(w) if w.isdigit() and len(w) < 19 else 0 for w in words}
                if not _fits_the_earlier(listed, vertex, n):
                    return False
        return ends_left == 0 and vertex >= n > 1


def _fits_the_earlier(listed: dict[int, set[int]], vertex: int, n: int) -> bool:
    """Whether `vertex` lists other vertices, and of the earlier ones just those that list it."""
    own = listed[vertex]
    if vertex in own or not all(0 < other <= n for other in own):
        return False
    return all((other in own) == (vertex in listed[other]) for other in range(1, vertex))


def _read_header(path: Path) -> tuple[_Header, Body]:
    head = Head(path, 2)
    filled = (pair for pair in enumerate(head.lines) if pair[1].strip()[:1] not in ("", "%"))
    number, line = next(filled, (0, ""))
    if not (header := _header(line.encode())):
        raise InputError(
            f"{path} starts with {shown(line.strip())}, not with a METIS header of the numbers "
            f"of vertices and edges; {_IF_EDGES}"
        )
    return header, head.body(number + 1)


def _parse(header: _Header, body: Body, block: Block) -> list[np.ndarray]:
    """Each line's number of neighbours; then all neighbours from 0, and any weights."""
    import pyarrow.compute as pc

    with reading(body.path):
        text = pa.array([block.data.removesuffix(b"\n").decode()], pa.large_string())
    lines = pc.ascii_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    is_vertex = ~pc.starts_with(lines, "%").to_numpy(zero_copy_only=False)
    is_filled = is_vertex & (pc.binary_length(lines).to_numpy() > 0)
    words = pc.ascii_split_whitespace(pc.filter(lines, is_filled))
    counts = np.zeros(len(lines), int)
    counts[is_filled] = pc.list_value_length(words).to_numpy()
    words, starts = words.flatten(), offsets_of(counts)

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            word = int(is_bad.argmax())
            line = int(np.searchsorted(starts, word, side="right")) - 1
            raise bad_line(body, block, line, f"{shown(words[word].as_py())} {problem}")

    try:
        numbers = words.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        numbers = np.array([float(plain_number(word, ".") or "nan") for word in words.to_pylist()])
    refuse(~((numbers >= 0) & (numbers < np.inf)), "is not a number of 0 or more")
    places = np.arange(len(numbers)) - np.repeat(starts[:-1] + header.leading, counts)
    is_end = (places >= 0) & (places % header.stride == 0)
    is_known = (numbers >= 1) & (numbers <= header.vertices) & (numbers == np.floor(numbers))
    refuse(is_end & ~is_known, f"is not a vertex from 1 to {header.vertices:,}")
    degrees, odd = np.divmod(np.maximum(counts - header.leading, 0), header.stride)
    if odd.any():
        raise bad_line(body, block, int(odd.argmax()), "its last neighbour has no weight")
    ends = numbers[is_end].astype(index_type(header.vertices)) - 1
    return [degrees[is_vertex], ends, numbers[(places >= 0) & ~is_end]]


def read_metis(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> Dataset:
    """The graph. The sizes and weights of its vertices are not used. Collective."""
    options.allow_only(GRAPH_OPTIONS, "a METIS file")
    if source.name:
        raise InputError(f"{source.path} holds one graph, so it takes no :{source.name}")
    with together(comm):
        header, body = _read_header(source.path)
        parts = [_parse(header, body, block) for block in share_lines(comm, body)]
    parts = parts or [_parse(header, body, Block(0, 0, b"%"))]
    pieces = list(map(list, zip(*parts, strict=True)))
    del parts
    degrees, targets, weights = map(stack, pieces)
    held = RowLayout.of(comm, len(degrees))
    sources = np.repeat(held.indices().astype(index_type(held.n)), degrees)
    last = comm.allreduce(int(sources.max(initial=-1)), op=MPI.MAX) + 1
    n_ends, n_loops = (comm.allreduce(int(n)) for n in (len(sources), (sources == targets).sum()))
    # Blank lines may follow, and a last vertex without edges may have lost its line.
    has_all = last <= header.vertices <= held.n + 1
    if not has_all or 2 * header.edges not in (n_ends, n_ends + n_loops):
        raise InputError(
            f"{source.path} has {last:,} lines of neighbours with {n_ends // 2:,} edges, but its "
            f"METIS header promises {header.vertices:,} vertices and {header.edges:,} edges; "
            f"it is cut short or damaged, or {_IF_EDGES}"
        )
    layout, once = RowLayout.even(comm, header.vertices), replace(options, symmetrise=None)
    graph = graph_from_edges(layout, sources, targets, weights if header.stride > 1 else None, once)
    if lone := graph.facts["edges"] - graph.facts["reciprocal_edges"]:
        raise InputError(
            f"{source.path} lists {lone:,} edges at only one of their ends, but METIS needs both; "
            f"it is damaged, or {_IF_EDGES}"
        )
    return graph
