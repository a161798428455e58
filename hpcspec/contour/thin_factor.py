"""The LDL' factor of a matrix that fills in little, as those of planar meshes do.

MUMPS spends most of its time on such a matrix in stepping through thousands of tiny fronts. These
kernels do not pivot, so each factor is tested before it is used, and MUMPS takes over if it fails.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.contour.petsc_system import MODEST_FLOPS, Budget, Fill
from hpcspec.contour.supernodes import Supernodes, analysed
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.random import uniform
from hpcspec.parallel.simd import (
    LANES,
    NARROW_LANES,
    add_scaled,
    aligned_zeros,
    load,
    load_narrow,
    prefetch_item,
    scale,
    store,
    subtract,
)

_FEWEST_ROWS = 2000
# Beyond this, MUMPS gains more from its wide fronts and its nested dissection.
_MOST_FLOPS_PER_ENTRY = 800
_BYTES_PER_ENTRY = 12
# The growth that leaves rounding well within the clearance of a count from the eigenvalues.
_GROWTH_FOR_COUNTS = 200
# Refinement wins back the digits that solves lose up to this.
_WORST_BACKWARD_ERROR = 1e-10
_TILE, _AHEAD = 256, np.uint64(512)


def is_thin(n: int, fill: Fill) -> bool:
    return n >= _FEWEST_ROWS and 0 < fill.flops <= _MOST_FLOPS_PER_ENTRY * fill.entries


@kernel
def _spread(
    L: np.ndarray, pivots: np.ndarray, rows: np.ndarray, first: int, stop: int, factors: np.ndarray
) -> int:
    """Make `factors` -DL' for the `rows` from `first` to `stop`, and return their number."""
    factors[: len(pivots)] = 0
    for p in range(len(rows)):
        if rows[p] >= stop:
            return p
        for k in range(len(pivots)):
            factors[k, np.uint64(rows[p] - first)] = -L[np.uint64(p * len(pivots) + k)] * pivots[k]
    return len(rows)


@kernel
def _add_update(
    work: np.ndarray, places: np.ndarray, rows: np.ndarray, L: np.ndarray, width: int,
    factors: np.ndarray,
) -> None:  # fmt: skip
    """Add L times `factors` to the `rows` of `work`, four at a time."""
    w, whole = np.uint64(width), len(rows) // 4 * 4
    for p in range(0, whole, 4):
        r0, r1, r2, r3 = (
            places[rows[p]],
            places[rows[p + 1]],
            places[rows[p + 2]],
            places[rows[p + 3]],
        )
        s0, s1, s2, s3 = load(work, r0), load(work, r1), load(work, r2), load(work, r3)
        for k in range(w):
            e, v = np.uint64(p) * w + k, load(factors, k)
            s0, s1 = add_scaled(s0, L[e], v), add_scaled(s1, L[e + w], v)
            s2, s3 = add_scaled(s2, L[e + w + w], v), add_scaled(s3, L[e + w + w + w], v)
        store(work, r0, s0)
        store(work, r1, s1)
        store(work, r2, s2)
        store(work, r3, s3)
    for p in range(whole, len(rows)):
        total = load(work, places[rows[p]])
        for k in range(w):
            total = add_scaled(total, L[np.uint64(p) * w + k], load(factors, k))
        store(work, places[rows[p]], total)


@kernel
def _eliminate(
    work: np.ndarray, L: np.ndarray, pivots: np.ndarray, terms: np.ndarray, line: np.ndarray
) -> None:
    """Factorise an updated supernode. `terms` gets the largest l^2 |d| of each row."""
    width = len(pivots)
    terms[:] = 0
    for k in range(width):
        pivots[k] = work[k, k]
        for j in range(LANES):
            line[0, j] = -work[j, k] if k < j < width else 0.0
        inverse, column = 1 / pivots[k], load(line, 0)
        for p in range(np.uint64(k + 1), np.uint64(len(terms))):
            entry = work[p, np.uint64(k)]
            L[p * np.uint64(width) + np.uint64(k)] = ratio = entry * inverse
            terms[p] = max(terms[p], abs(ratio * entry))
            store(work, p, add_scaled(load(work, p), ratio, column))


@kernel
def _factorise(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, nodes: Supernodes, L: np.ndarray,
    pivots: np.ndarray, work: np.ndarray, factors: np.ndarray,
) -> float:  # fmt: skip
    """Left-looking. Returns the growth: the largest l^2 |d| over the size of its row."""
    firsts, owners, row_starts, rows, entry_starts = nodes
    places, terms = np.zeros(len(owners), np.uint32), np.empty(len(work))
    largest, growth = np.zeros(len(owners)), 0.0
    # Each finished supernode waits in the list of the next one that its rows reach.
    heads, links, reached = np.full(len(firsts), -1), np.empty_like(firsts), row_starts.copy()
    for node in range(len(firsts) - 1):
        first, stop = firsts[node], firsts[node + 1]
        own = rows[row_starts[node] : row_starts[node + 1]]
        work[: len(own)] = 0
        for p in range(len(own)):
            places[own[p]] = p
        for j in range(first, stop):
            for e in range(starts[j], starts[j + 1]):
                if columns[e] >= j:
                    work[places[columns[e]], j - first] = values[e]
        while heads[node] >= 0:
            other = heads[node]
            heads[node] = links[other]
            theirs = rows[reached[other] : row_starts[other + 1]]
            their_pivots = pivots[firsts[other] : firsts[other + 1]]
            block = L[entry_starts[other + 1] - len(theirs) * len(their_pivots) :]
            reached[other] += _spread(block, their_pivots, theirs, first, stop, factors)
            _add_update(work, places, theirs, block, len(their_pivots), factors)
            if reached[other] < row_starts[other + 1]:
                target = owners[rows[reached[other]]]
                links[other], heads[target] = heads[target], other
        _eliminate(work, L[entry_starts[node] :], pivots[first:stop], terms[: len(own)], factors)
        for p in range(len(own)):
            largest[own[p]] = max(largest[own[p]], terms[p])
        if stop - first < len(own):
            reached[node] += stop - first
            parent = owners[own[stop - first]]
            links[node], heads[parent] = heads[parent], node
    for j in range(len(owners)):
        size = 0.0
        for e in range(starts[j], starts[j + 1]):
            size += abs(values[e])
        growth = max(growth, largest[j] / size)
    return growth


@kernel
def _forward(nodes: Supernodes, L: np.ndarray, panel: np.ndarray) -> None:
    """Solve with L in place. Rows below a supernode's own go four at a time."""
    firsts, _, row_starts, rows, entry_starts = nodes
    for node in range(len(firsts) - 1):
        first, w = firsts[node], firsts[node + 1] - firsts[node]
        top, height = row_starts[node], row_starts[node + 1] - row_starts[node]
        singles = w + (height - w) % 4
        for p in range(1, singles):
            total, e = load_narrow(panel, rows[top + p]), entry_starts[node] + p * w
            for k in range(min(p, w)):
                total = add_scaled(total, -L[np.uint64(e + k)], load_narrow(panel, first + k))
            store(panel, rows[top + p], total)
        for p in range(top + singles, top + height, 4):
            s0, s1 = load_narrow(panel, rows[p]), load_narrow(panel, rows[p + 1])
            s2, s3 = load_narrow(panel, rows[p + 2]), load_narrow(panel, rows[p + 3])
            e, step = np.uint64(entry_starts[node] + (p - top) * w), np.uint64(w)
            for k in range(w):
                x, at = scale(-1.0, load_narrow(panel, first + k)), e + np.uint64(k)
                s0, s1 = add_scaled(s0, L[at], x), add_scaled(s1, L[at + step], x)
                at += step + step
                s2, s3 = add_scaled(s2, L[at], x), add_scaled(s3, L[at + step], x)
            for i, total in enumerate((s0, s1, s2, s3)):
                store(panel, rows[p + i], total)


@kernel
def _backward(nodes: Supernodes, L: np.ndarray, pivots: np.ndarray, panel: np.ndarray) -> None:
    """Likewise with DL', from the last entry to the first."""
    firsts, _, row_starts, rows, entry_starts = nodes
    for node in range(len(firsts) - 2, -1, -1):
        first, w = firsts[node], firsts[node + 1] - firsts[node]
        top, height = row_starts[node], row_starts[node + 1] - row_starts[node]
        singles = w + (height - w) % 4
        for j in range(first, first + w):
            store(panel, j, scale(1 / pivots[j], load_narrow(panel, j)))
        for p in range(top + height - 4, top + singles - 1, -4):
            x0, x1 = load_narrow(panel, rows[p]), load_narrow(panel, rows[p + 1])
            x2, x3 = load_narrow(panel, rows[p + 2]), load_narrow(panel, rows[p + 3])
            e, step = np.uint64(entry_starts[node] + (p - top) * w), np.uint64(w)
            for k in range(w):
                at = e + np.uint64(k)
                prefetch_item(L, at - _AHEAD + np.uint64(3 * k))
                total = add_scaled(scale(L[at], x0), L[at + step], x1)
                at += step + step
                total = add_scaled(add_scaled(total, L[at], x2), L[at + step], x3)
                store(panel, first + k, subtract(load_narrow(panel, first + k), total))
        for p in range(singles - 1, 0, -1):
            x, start = load_narrow(panel, rows[top + p]), entry_starts[node] + p * w
            for k in range(min(p, w)):
                total = add_scaled(load_narrow(panel, first + k), -L[np.uint64(start + k)], x)
                store(panel, first + k, total)


@kernel
def _to_panel(vectors: np.ndarray, places: np.ndarray, panel: np.ndarray) -> None:
    for i in range(len(places)):
        for c in range(NARROW_LANES):
            panel[np.uint64(places[i]), c] = vectors[c, i] if c < len(vectors) else 0.0


@kernel
def _from_panel(panel: np.ndarray, places: np.ndarray, vectors: np.ndarray) -> None:
    for first in range(0, len(places), _TILE):
        for c in range(len(vectors)):
            for i in range(np.uint64(first), np.uint64(min(first + _TILE, len(places)))):
                vectors[c, i] = panel[np.uint64(places[i]), c]


class ThinFactor:
    """For matrices of one symmetric pattern on one rank, which is in its order of elimination.

    A vector's entry i belongs to the row places[i].
    """

    def __init__(self, nodes: Supernodes, fill: Fill, places: np.ndarray) -> None:
        self._nodes, self.fill, self._places = nodes, fill, places
        self._L, self._pivots = np.empty(nodes.entry_starts[-1]), np.empty(len(places))
        self._panel = aligned_zeros((len(places), NARROW_LANES), np.float64)
        self._growth = np.inf

    @classmethod
    def of(cls, pattern: sp.csr_array, places: np.ndarray, budget: Budget) -> ThinFactor | None:
        """None unless the factor is thin, and within the budget."""
        n = len(places)
        most = min(budget.flops, MODEST_FLOPS * pattern.nnz)
        if n < _FEWEST_ROWS or not (found := analysed(pattern, most)):
            return None
        nodes, fill = found
        fits = _BYTES_PER_ENTRY * fill.entries <= budget.memory
        return cls(nodes, fill, places) if fits and is_thin(n, fill) else None

    def factorise(self, matrix: sp.csr_array) -> None:
        self._matrix, height = matrix, np.diff(self._nodes.row_starts).max()
        work = [aligned_zeros((count, LANES), np.float64) for count in (height, LANES)]
        parts = (matrix.indptr, matrix.indices, matrix.data)
        self._growth = _factorise(*parts, self._nodes, self._L, self._pivots, *work)
        if not (np.isfinite(self._pivots).all() and self._pivots.all()):
            self._growth = np.inf

    def negative_pivots(self) -> int | None:
        """None if rounding may have changed their number."""
        return int((self._pivots < 0).sum()) if self._growth <= _GROWTH_FOR_COUNTS else None

    def solves(self) -> bool:
        """Whether solves with the last factor are accurate enough."""
        if not _GROWTH_FOR_COUNTS < self._growth < np.inf:
            return self._growth < np.inf
        matrix, (side, solution) = self._matrix, np.empty((2, len(self._places), 1))
        side[self._places] = given = uniform(0, np.arange(len(side)), 1) - 0.5
        solution[self._places] = self.solve(given)
        errors = (matrix @ solution - side) / (abs(matrix) @ abs(solution) + abs(side))
        return bool(np.sqrt(np.mean(errors**2)) <= _WORST_BACKWARD_ERROR)

    def solve(self, Y: np.ndarray) -> np.ndarray:
        sides, solutions = np.ascontiguousarray(Y.T), np.empty(Y.shape[::-1])
        for start in range(0, len(sides), NARROW_LANES):
            some = slice(start, start + NARROW_LANES)
            _to_panel(sides[some], self._places, self._panel)
            _forward(self._nodes, self._L, self._panel)
            _backward(self._nodes, self._L, self._pivots, self._panel)
            _from_panel(self._panel, self._places, solutions[some])
        return solutions.T
