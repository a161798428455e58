"""Neighbours of dense rows in many dimensions, exact or tuned to a recall."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcspec.graph.neighbors.cells import Cells
from hpcspec.graph.neighbors.lists import Lists, ids_of, positions_of
from hpcspec.graph.neighbors.projection import Projector
from hpcspec.graph.neighbors.recall import Witnesses, allowed_misses, input_keys
from hpcspec.graph.neighbors.rerank import reranked, reranked_for
from hpcspec.graph.neighbors.scan import brute_force
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.rows import RowLayout

_FIRST_DIMENSIONS = 128
_MOST_CANDIDATES_PER_NEIGHBOUR = 5
# Where every row is about equally far from the rest, a high recall costs time quadratic in n and
# buys no better graph. Unless a recall is demanded, a row is compared with this many at most.
_AFFORDABLE_ROWS = 30_000
_AFFORDABLE_CELLS = 20


def exact_neighbours(
    X: np.ndarray, layout: RowLayout, k: int, seed: int
) -> tuple[np.ndarray, Lists]:
    """The keys of the rows that this rank takes, and their k nearest. Collective."""
    cells = Cells(X, np.zeros(len(X), X.dtype), layout, seed)
    lists = cells.scan_own_cells(k)
    cells.scan_other_cells(lists, np.sqrt(lists.squares[:, -1]))
    return cells.keys, lists


def _working_space(
    X: np.ndarray, layout: RowLayout, witnesses: Witnesses, misses: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fewest dimensions in which short lists hold the true neighbours. Collective.

    Returns the points, their penalties, and each true neighbour's place in its witness's list.
    """
    k = witnesses.truth.keys.shape[1]
    dimensions = min(_FIRST_DIMENSIONS, X.shape[1] // 64 * 16)
    if dimensions >= 32:
        projector = Projector(X, layout, seed)
        longest = _MOST_CANDIDATES_PER_NEIGHBOUR * max(k, 10)
        while dimensions <= projector.most_dimensions:
            points, penalties = projector.onto(dimensions).of_rows(X)
            search = brute_force(points, input_keys(layout), penalties)
            places = witnesses.places_in(witnesses.search(points, longest, search))
            if (places == longest).mean() <= misses / 2:
                return points, penalties, np.where(places == longest, np.inf, places)
            dimensions *= 2
    return X, np.zeros(len(X), X.dtype), np.zeros(witnesses.truth.keys.shape)


def _reaches(
    cells: Cells, radii: np.ndarray, witnesses: Witnesses
) -> tuple[np.ndarray, np.ndarray]:
    """The share of each witness's radius that reaches each cell, and its true neighbours' cells."""
    ids = np.column_stack([witnesses.ids, ids_of(witnesses.truth.keys)])
    known = np.sort(all_rows(cells.comm, cells.keys[np.isin(ids_of(cells.keys), ids)]))
    positions = positions_of(known[np.searchsorted(ids_of(known), ids)])
    homes = cells.cell_at(positions)
    reaches = np.zeros((len(ids), len(cells.starts) - 1))
    for i in np.flatnonzero(cells.layout.owners(positions[:, 0]) == cells.comm.rank):
        row = positions[i, 0] - cells.layout.start
        walls = cells.wall_distances(homes[i, 0], cells.points[row : row + 1])[0]
        reaches[i] = np.maximum(walls.astype(np.float64), 0) / max(radii[row], 1e-100)
    return reduced(cells.comm, reaches), homes[:, 1:]


def _affordable_reach(reaches: np.ndarray, sizes: np.ndarray, effort: float) -> float:
    # Only copies of one row make a huge cell, and those cost next to nothing.
    sizes = np.minimum(sizes, 4 * sizes.mean())
    order = np.flatnonzero(reaches <= 1)
    order = order[np.argsort(reaches.flat[order])]
    compared = np.cumsum(sizes[order % len(sizes)]) / len(reaches)
    too_many = compared > effort * max(_AFFORDABLE_ROWS, _AFFORDABLE_CELLS * sizes.mean())
    return float(reaches.flat[order[too_many.argmax()]]) if too_many.any() else np.inf


def _tuned(needs: np.ndarray, misses: float) -> float:
    """The least setting that meets all `needs` but the share `misses`."""
    finite = needs[np.isfinite(needs)].max(initial=0)
    return min(float(np.quantile(needs, 1 - misses, method="higher")), finite)


def approximate_neighbours(
    X: np.ndarray, layout: RowLayout, k: int, recall: float | None, seed: int,
    facts: dict[str, Any], effort: float = 1,
) -> tuple[np.ndarray, Lists]:  # fmt: skip
    """Like `exact_neighbours`, but finding about the share `recall` of them, or more.

    Without a `recall`, `effort` scales the number of rows that each is compared with at most.
    """
    witnesses = Witnesses(X, layout, k, seed, brute_force(X, input_keys(layout)))
    misses = allowed_misses(recall)
    points, penalties, places = _working_space(X, layout, witnesses, misses, seed)
    is_projected = points is not X
    length = max(int(_tuned(places, misses / 2)) + 1, k)

    cells = Cells(points, penalties, layout, seed)
    del points, penalties
    lists = cells.scan_own_cells(length)
    radii = np.sqrt(lists.squares[:, k - 1])
    reaches, wanted = _reaches(cells, radii, witnesses)
    needs = np.where(places < length, np.take_along_axis(reaches, wanted, axis=1), np.inf)
    reach = min(_tuned(needs, misses), 1)
    if recall is None:
        reach = min(reach, _affordable_reach(reaches, np.diff(cells.starts), effort))
    reach = np.ceil(reach * 400 + 0.5) / 400  # In steps, so that rounding cannot move it.
    cells.scan_other_cells(lists, reach * radii)
    keys, dimensions = cells.keys, cells.points.shape[1]
    del cells
    if is_projected:
        lists = reranked(X, layout, keys, lists.keys, k)
    facts.update(
        recall=witnesses.recall(keys, lists), dimensions=dimensions, candidates=length,
        reach=float(reach),
    )  # fmt: skip
    return keys, lists


class CellIndex:
    """The rows' cells, for outside queries, with the settings of an earlier search. Collective."""

    def __init__(self, X: np.ndarray, layout: RowLayout, seed: int, facts: dict[str, Any]) -> None:
        self._X, self._layout = X, layout
        self._reach = facts.get("reach", 1.0)
        self._length = facts.get("candidates", facts["n_neighbors"])
        self._projection = None
        points, penalties = X, np.zeros(len(X), X.dtype)
        if facts.get("dimensions", X.shape[1]) < X.shape[1]:
            self._projection = Projector(X, layout, seed).onto(facts["dimensions"])
            points, penalties = self._projection.of_rows(X)
        self._cells = Cells(points, penalties, layout, seed)

    def nearest_to(self, queries: np.ndarray, k: int) -> Lists:
        """The k nearest rows of each of this rank's queries. Collective."""
        if self._projection is None:
            return self._cells.nearest_to(queries, k, k, self._reach)
        points = self._projection.of_queries(queries)
        candidates = self._cells.nearest_to(points, self._length, k, self._reach).keys
        return reranked_for(queries, self._X, self._layout, candidates, k)
