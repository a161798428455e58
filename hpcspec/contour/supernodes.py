"""The pattern of a sparse LDL' factor, in runs of columns that share their rows (Liu, 1990)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hpcspec.contour.petsc_system import Fill
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.simd import LANES

# A column joins a run if no more than this share of the run's entries are then zeros.
_ZEROS = 0.2


class Supernodes(NamedTuple):
    """Each has up to LANES columns, and holds its entries row by row."""

    firsts: np.ndarray
    """Where the columns of each start, and last the order."""
    owners: np.ndarray
    """The supernode of each column."""
    row_starts: np.ndarray
    rows: np.ndarray
    """Ascending in each supernode, from its own columns on."""
    entry_starts: np.ndarray


@kernel
def _count_columns(
    starts: np.ndarray, columns: np.ndarray, most_flops: float, parents: np.ndarray,
    counts: np.ndarray,
) -> int:  # fmt: skip
    """Fill in the elimination tree and the entries below the diagonal; return the operations."""
    seen, flops = np.empty_like(parents), 0
    for i in range(len(parents)):
        parents[i], seen[i], counts[i] = -1, i, 0
        for column in columns[starts[i] : starts[i + 1]]:
            j = np.uint64(min(column, i))
            while seen[j] != i:
                if parents[j] < 0:
                    parents[j] = i
                flops += 2 * counts[j] + 1
                counts[j] += 1
                seen[j], j = i, np.uint64(parents[j])
        if flops > most_flops:
            break
    return flops


@kernel
def _find_firsts(parents: np.ndarray, counts: np.ndarray, is_first: np.ndarray) -> None:
    width = entries = 0
    for j in range(len(parents)):
        width, entries = width + 1, entries + counts[j] + 1
        held = width * counts[j] + width * (width + 1) // 2
        if not j or parents[j - 1] != j or width > LANES or entries < (1 - _ZEROS) * held:
            is_first[j], width, entries = True, 1, counts[j] + 1


@kernel
def _list_rows(
    starts: np.ndarray, columns: np.ndarray, parents: np.ndarray, nodes: Supernodes
) -> None:
    free, seen = nodes.row_starts.copy(), np.empty(len(nodes.firsts), np.int32)
    for i in range(len(parents)):
        own = nodes.owners[i]
        nodes.rows[free[own]], seen[own] = i, i
        free[own] += 1
        for column in columns[starts[i] : starts[i + 1]]:
            node = nodes.owners[min(column, i)]
            while seen[node] != i:
                nodes.rows[free[node]], seen[node] = i, i
                free[node] += 1
                node = nodes.owners[parents[nodes.firsts[node + 1] - 1]]


def analysed(matrix: sp.csr_array, most_flops: float) -> tuple[Supernodes, Fill] | None:
    """For a symmetric pattern in its order of elimination; None if it takes more operations."""
    n, pattern = matrix.shape[0], (matrix.indptr, matrix.indices)
    parents, counts = np.empty((2, n), np.int32)
    if (flops := _count_columns(*pattern, float(most_flops), parents, counts)) > most_flops:
        return None
    is_first = np.zeros(n, bool)
    _find_firsts(parents, counts, is_first)
    firsts, owners = np.append(np.flatnonzero(is_first), n), np.cumsum(is_first, dtype=np.int32) - 1
    widths = np.diff(firsts)
    heights = widths + counts[firsts[1:] - 1]
    rows = np.empty(heights.sum(), np.int32)
    nodes = Supernodes(firsts, owners, offsets_of(heights), rows, offsets_of(heights * widths))
    _list_rows(*pattern, parents, nodes)
    return nodes, Fill(float(nodes.entry_starts[-1]), float(flops))
