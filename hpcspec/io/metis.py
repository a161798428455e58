"""METIS graphs: a header, then a line for each vertex that lists its neighbours, from 1."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from hpcspec.io.blocks import Block, Body, Head, bad_line, share_lines
from hpcspec.io.cells import plain_number, shown
from hpcspec.io.dataset import GRAPH_OPTIONS, Dataset, ReadOptions
from hpcspec.io.decimals import append_digits, as_lines, borrowed, count_of, number_at
from hpcspec.io.opening import open_bytes, reading
from hpcspec.io.pieces import stack
from hpcspec.io.source import Source
from hpcspec.io.undirected import graph_from_edges
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import index_type, offsets_of
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import RowLayout

# The numbers of vertices and edges; flags for vertex sizes, vertex weights and edge weights;
# and the number of weights of a vertex.
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})(?:\s+([01]{1,3})(?:\s+(\d{1,4}))?)?\s*")
_COMMENT, _POINT, _SPACE, _TAB, _RETURN, _LINE_FEED = b"%. \t\r\n"
_ONE = np.uint64(1)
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


@kernel
def _scan(text: np.ndarray, counts: np.ndarray, numbers: np.ndarray) -> int:
    """Each line's number of words, or -1 for a comment; and their values, or NaN if not plain."""
    at, filled, text = np.uint64(0), 0, borrowed(text)
    for line in range(len(counts)):
        start, is_comment = filled, False
        while text[at] != _LINE_FEED:
            is_comment |= filled == start and text[at] == _COMMENT
            if is_comment or _is_space(text[at]):
                at += _ONE
                continue
            first = at
            at, digits = append_digits(text, first, np.uint64(0))
            value = float(np.int64(digits))
            if not (_is_space(text[at]) and np.int64(at - first) < 16):
                at, value = number_at(text, first, _POINT)
                while not _is_space(text[at]):
                    at, value = at + _ONE, np.nan
            numbers[np.uint64(filled)], filled = value, filled + 1
            at += np.uint64(text[at] == _SPACE)
        counts[line], at = -1 if is_comment else filled - start, at + _ONE
    return filled


@kernel
def _is_space(letter: int) -> bool:
    return (letter == _SPACE) | (letter >= _TAB) & (letter <= _RETURN)


def _parse(header: _Header, body: Body, block: Block) -> list[np.ndarray]:
    """Each line's number of neighbours; then all neighbours from 0, and any weights."""
    text = as_lines(block.data)
    counts, numbers = np.empty(count_of(text, _LINE_FEED), int), np.empty(len(text) // 2)
    numbers = numbers[: _scan(text, counts, numbers)]
    is_vertex, counts = counts >= 0, counts.clip(0)
    starts = offsets_of(counts)

    @cache
    def words() -> list[str]:
        lines = compress(block.data.split(b"\n"), is_vertex)
        with reading(body.path):
            return [word.decode() for line in lines for word in line.split()]

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            word = int(is_bad.argmax())
            line = int(np.searchsorted(starts, word, side="right")) - 1
            raise bad_line(body, block, line, f"{shown(words()[word])} {problem}")

    for word in np.flatnonzero(np.isnan(numbers)).tolist():
        numbers[word] = float(plain_number(words()[word], ".") or "nan")
    refuse(~((numbers >= 0) & (numbers < np.inf)), "is not a number of 0 or more")
    is_unknown = (numbers < 1) | (numbers > header.vertices) | (numbers != np.floor(numbers))
    ends, weights = numbers, np.empty(0)
    if header.leading or header.stride > 1:
        places = np.arange(len(numbers)) - np.repeat(starts[:-1] + header.leading, counts)
        is_end = (places >= 0) & (places & header.stride - 1 == 0)
        ends, weights = numbers[is_end], numbers[(places >= 0) & ~is_end]
        is_unknown &= is_end
    refuse(is_unknown, f"is not a vertex from 1 to {header.vertices:,}")
    degrees, odd = np.divmod(np.maximum(counts - header.leading, 0), header.stride)
    if odd.any():
        raise bad_line(body, block, int(odd.argmax()), "its last neighbour has no weight")
    return [degrees[is_vertex], ends.astype(index_type(header.vertices)) - 1, weights]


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
