"""From neighbour lists to a symmetric weighted graph."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.graph.neighbors import Neighbours
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import Route, offsets_of
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.jit import kernel_unless_tiny

# An outlier beside a tight group keeps its edges: exp(-25) is far from underflow.
_LARGEST_LOCAL_EXPONENT = 25.0
_SMALLEST_WEIGHT = 1e-100
_STEEP_NEIGHBOURS, _STEEPNESS, _LEAST_SHARE_OF_SCALE = 3, 5.0, 0.25
# Copies must not cut themselves off by their weight, nor sparse rows by their lack of it.
_STEEP_EXPONENTS = (2.5, 14.5)

Places = tuple[np.ndarray, np.ndarray]
"""Rows, and places in their lists of neighbours."""


def _decay(squares: np.ndarray, widths: np.ndarray | float) -> np.ndarray:
    with np.errstate(over="ignore"):
        exponents = squares / np.maximum(widths, 1e-300)
    np.minimum(exponents, _LARGEST_LOCAL_EXPONENT, out=exponents)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)


def _local_decay(squares: np.ndarray, their_scales: np.ndarray) -> np.ndarray:
    own = np.sqrt(squares[:, -1:])
    # A row with only copies of itself for neighbours has no scale, and takes the asker's.
    return _decay(squares, np.where(their_scales > 0, their_scales, own) * own)


def _fixed_decay(squares: np.ndarray, gamma: float, exponent: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.maximum(np.exp(-np.ldexp(gamma * squares, 2 * exponent)), _SMALLEST_WEIGHT)


def outside_weights(
    squares: np.ndarray,
    their_scales: np.ndarray,
    weights: str,
    gamma: float | None,
    width: float,
    exponent: int,
) -> np.ndarray:
    """The weights from new rows to their neighbours, given the graph's mean squared scale."""
    if weights == "local":
        return _local_decay(squares, their_scales)
    if weights == "gaussian":
        return _decay(squares, width) if gamma is None else _fixed_decay(squares, gamma, exponent)
    return np.ones_like(squares)


def _local_weights(neighbours: Neighbours) -> np.ndarray:
    """exp(-d^2 / (s_i s_j)), with s the distance to the last neighbour."""
    layout, squares = neighbours.layout, neighbours.squares
    scales = np.sqrt(squares[:, -1])
    halo = Halo(layout, neighbours.positions.reshape(-1))
    all_scales, columns = halo.extend(scales), halo.columns.reshape(squares.shape)
    weights = np.empty_like(squares)
    for rows in row_chunks(*squares.shape):
        weights[rows] = _local_decay(squares[rows], all_scales.take(columns[rows]))
    return weights


def _gaussian_weights(neighbours: Neighbours, gamma: float | None) -> np.ndarray:
    """exp(-gamma d^2); by default gamma is 1 over the mean squared distance to the last one."""
    comm, squares = neighbours.layout.comm, neighbours.squares
    if gamma is None:
        return _decay(squares, comm.allreduce(squares[:, -1].sum()) / neighbours.layout.n)
    weights = _fixed_decay(squares, gamma, neighbours.exponent)
    emptied = neighbours.ids[weights[:, 0] <= _SMALLEST_WEIGHT]
    if count := comm.allreduce(len(emptied)):
        first = comm.allreduce(emptied.min(initial=neighbours.layout.n), op=MPI.MIN)
        raise InputError(
            f"gamma={gamma:g} is too large for these distances: it leaves {count:,} rows with no "
            f"weight, first row {first}. Lower gamma, or leave it unset"
        )
    return weights


@kernel_unless_tiny
def _match(
    positions: np.ndarray,
    weights: np.ndarray,
    start: int,
    arriving: np.ndarray,
    arriving_weights: np.ndarray,
    returned: np.ndarray,
    is_new: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Note each listed edge's weight back, flag the arriving edges not listed; size the rows."""
    n, k = positions.shape
    for i in range(n):
        for place in range(k):
            j = positions[i, place] - start
            if 0 <= j < n:
                back = 0
                for other in range(k):
                    back += (other + 1) * (positions[j, other] == start + i)
                if back:
                    returned[i, place] = weights[j, back - 1]
                lengths[j] += not back
    for e in range(len(arriving)):
        j = arriving[e, 1] - start
        for place in range(k):
            if positions[j, place] == arriving[e, 0]:
                returned[j, place], is_new[e] = arriving_weights[e], False
        lengths[j] += is_new[e]


@kernel_unless_tiny
def _fill(
    positions: np.ndarray,
    weights: np.ndarray,
    start: int,
    returned: np.ndarray,
    arriving: np.ndarray,
    arriving_weights: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    n, k = positions.shape
    free = indptr[:-1] + k
    for e in range(len(arriving)):
        j = arriving[e, 1] - start
        columns[free[j]], out[free[j]] = arriving[e, 0], arriving_weights[e] * 0.5
        free[j] += 1
    for i in range(n):
        for place in range(k):
            weight = (weights[i, place] + returned[i, place]) * 0.5
            columns[indptr[i] + place], out[indptr[i] + place] = positions[i, place], weight
            j = positions[i, place] - start
            if 0 <= j < n and not returned[i, place]:
                columns[free[j]], out[free[j]] = start + i, weight
                free[j] += 1


def directed_graph(neighbours: Neighbours, weights: np.ndarray) -> Adjacency:
    """(A + A^T) / 2, where A has a positive weight for each listed neighbour. Collective."""
    layout, positions = neighbours.layout, neighbours.positions
    k, flat = positions.shape[1], positions.reshape(-1)
    leaving = np.flatnonzero((flat < layout.start) | (flat >= layout.stop))
    route = Route(layout.comm, layout.owners(flat[leaving]))
    arriving = route.send(np.column_stack([leaving // k + layout.start, flat[leaving]]))
    arriving_weights = route.send(weights.reshape(-1)[leaving])

    returned, is_new = np.zeros(positions.shape), np.ones(len(arriving), bool)
    lengths = np.full(layout.n_local, k)
    _match(positions, weights, layout.start, arriving, arriving_weights, returned, is_new, lengths)
    indptr = offsets_of(lengths)
    columns, merged = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    _fill(
        positions, weights, layout.start, returned, arriving[is_new], arriving_weights[is_new],
        indptr, columns, merged,
    )  # fmt: skip
    return Adjacency(Halo(layout, columns), indptr, merged, neighbours.ids, neighbours.is_spatial)


def neighbour_graph(
    neighbours: Neighbours, weights: str, gamma: float | None, faint: Places | None = None
) -> Adjacency:
    """Join neighbours, at half weight where only one lists the other. Collective.

    The `faint` edges weigh no more than an outlier's.
    """
    if weights == "local":
        listed = _local_weights(neighbours)
    elif weights == "gaussian":
        listed = _gaussian_weights(neighbours, gamma)
    else:
        listed = np.ones_like(neighbours.squares)
    if faint:
        listed[faint] = np.minimum(listed[faint], np.exp(-_LARGEST_LOCAL_EXPONENT))
    return directed_graph(neighbours, listed)


def steep_graph(neighbours: Neighbours) -> Adjacency:
    """A graph for spreading labels, where all but the nearest edges are very light. Collective.

    A row's scale is the geometric mean of its own distance to its nearest few and the usual one.
    """
    layout, squares = neighbours.layout, neighbours.squares
    own = np.sqrt(squares[:, :_STEEP_NEIGHBOURS].mean(axis=1))
    usual = layout.comm.allreduce(own.sum()) / layout.n or 1.0
    scales = np.sqrt(np.maximum(own, _LEAST_SHARE_OF_SCALE * usual) * usual)
    halo = Halo(layout, neighbours.positions.reshape(-1))
    widths = halo.extend(scales)[halo.columns.reshape(squares.shape)] * scales[:, None]
    exponents = np.clip(_STEEPNESS * squares / widths, *_STEEP_EXPONENTS)
    return directed_graph(neighbours, np.exp(-exponents))
