"""Recognising a METIS graph, whose lists of neighbours could pass for a list of edges."""

from __future__ import annotations

import re
from pathlib import Path

from hpcspec.io.source import open_bytes, reading

# The numbers of vertices and edges; flags for vertex sizes, vertex weights and edge weights;
# and the number of weights of a vertex.
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})(?:\s+([01]{1,3})(?:\s+(\d{1,4}))?)?\s*")
_LINES_EXAMINED = 200
_LONGEST_LINE = 1 << 26


def is_metis(path: Path) -> bool:
    """Whether the lines after the first list as many vertices and edges as that one announces."""
    with reading(path), open_bytes(path) as stream:
        pieces = iter(lambda: stream.readline(_LONGEST_LINE), b"")
        lines = (line for line in pieces if not line.startswith(b"%"))
        header = _HEADER.fullmatch(next(lines, b""))
        if not header:
            return False
        n, ends_left = int(header[1]), 2 * int(header[2])
        has_sizes, has_weights, has_edge_weights = map(int, (header[3] or b"").decode().zfill(3))
        first = has_sizes + has_weights * int(header[4] or 1)
        listed: dict[int, set[int]] = {}
        vertex = 0
        for vertex, line in enumerate(lines, start=1):
            words = line.split()[first :: 1 + has_edge_weights]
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
