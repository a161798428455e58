"""The one space in which the default compares samples: all views' coordinates, weighed and joined.

A fitted space is a plain dict: a map for each view (None for links), the views' weights, and the
length of the rows of counts.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.tall import row_chunks, unit_rows
from hpcspec.multiview.axes import coordinates
from hpcspec.multiview.completion import Completion, Parts
from hpcspec.multiview.scaled_chunks import stored_for
from hpcspec.parallel.rows import Matrix

Space = dict[str, Any]

# That of a sample which only its mates place.
_LEAST_TRUST = 0.05


def joined_views(space: Space) -> list[int]:
    """The views that have columns in the space; those of counts come first."""
    maps, weights = space["maps"], space["weights"]
    used = [v for v, fitted in enumerate(maps) if fitted and weights[v] > 0]
    return sorted(used, key=lambda v: maps[v]["kind"] != "counts")


def link_views(space: Space) -> list[int]:
    return [v for v, fitted in enumerate(space["maps"]) if not fitted and space["weights"][v] > 0]


def width(space: Space, kind: str | None = None) -> int:
    maps = (space["maps"][v] for v in joined_views(space))
    return sum(len(fitted["origin"]) for fitted in maps if kind in (None, fitted["kind"]))


def counts_length(comm: MPI.Comm, Z: np.ndarray, space: Space) -> float:
    """The root mean square length of the joined rows' counts. Collective."""
    counts = Z[:, : width(space, "counts")]
    squares = np.einsum("ij,ij->", counts, counts, dtype=np.float64)
    return float(np.float32(comm.allreduce(squares) / comm.allreduce(len(Z)))) ** 0.5


def level_counts(Z: np.ndarray, space: Space) -> np.ndarray:
    """A short document lies near the centre, where it would be a neighbour of all. In place."""
    counts = Z[:, : width(space, "counts")]
    for rows in row_chunks(*counts.shape) if counts.size else ():
        counts[rows] = unit_rows(counts[rows].astype(np.float64)) * space["length"]
    return Z


def weights_and_kinds(space: Space) -> tuple[list[float], list[bool]]:
    """The weight of each of the `joined_views`, and whether it holds counts."""
    views = joined_views(space)
    are_counts = [space["maps"][v]["kind"] == "counts" for v in views]
    return [space["weights"][v] for v in views], are_counts


def completion_of(donors: dict[str, Any], space: Space) -> Completion:
    return Completion(donors, *weights_and_kinds(space))


def view_coordinates(X: Matrix, has: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """0 for the samples that lack the view."""
    return coordinates(stored_for(X, fitted), fitted, np.flatnonzero(has))


def joined(parts: Parts, space: Space) -> np.ndarray:
    """From the coordinates in each of the `joined_views`."""
    Z, weights = np.hstack(parts), np.array(space["weights"])[joined_views(space)]
    factors = np.repeat(np.sqrt(weights / weights.sum()), [part.shape[1] for part in parts])
    Z *= factors.astype(np.float32)
    return Z


def are_known(Z: np.ndarray, present: np.ndarray, space: Space) -> np.ndarray:
    """The samples that have a joined view or a mate. The others lie at 0."""
    return present[:, joined_views(space)].any(axis=1) | Z.any(axis=1)


def trust(present: np.ndarray, space: Space) -> np.ndarray:
    """About the share of each sample's joint coordinates that was seen, and not filled in."""
    views = joined_views(space)
    shares = np.array(space["weights"])[views]
    return np.einsum("iv,v->i", present[:, views], shares / shares.sum()) + _LEAST_TRUST


def moved_rows(Z: np.ndarray, means: dict[int, np.ndarray], space: Space) -> np.ndarray:
    """Each view of links takes its weight's share of the way to the `means` of its mates."""
    weights = space["weights"]
    moved = Z * np.float32(1 - sum(weights[v] for v in means))
    for v, mean in means.items():
        moved += mean * np.float32(weights[v])
    return level_counts(moved, space)
