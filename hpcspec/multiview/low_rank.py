"""The low-rank consensus of the views' graphs (Qian, Yin, Kong, Wang and Gao, 2019).

    minimise  sum_v w_v (|S + E_v - P_v|^2 / 2 + lambda |E_v|_1) + gamma |S|_* + beta |w|^2

over w and the rows of S on the simplex, by ADMM on the split S = Q. The best E_v is P_v - S less
its part within +-lambda, which makes the bracket a Huber sum, so E_v is never stored.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.simplex import project_rows
from hpcspec.linalg.svt import Thresholder, right_singular_pairs
from hpcspec.multiview.low_rank_steps import (
    ViewGraphs,
    consensus_step,
    misfits,
    start_from_mean,
    take_remainder,
)
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import dense

_LARGEST_MU = 1e10
_TIE = 1e-10


@dataclass(frozen=True)
class Penalties:
    rank: float
    """gamma"""
    noise: float
    """lambda. Entries lie in [0, 1], so from 1 on there is no noise."""
    weight: float
    """beta"""


@dataclass(frozen=True)
class Schedule:
    is_published: bool
    """Start at 0, not at the mean graph, and judge each entry of S - Q, not relative norms."""
    first_mu: float
    growth: float
    tol: float
    max_iter: int


SCHEDULES = {
    "constant": Schedule(False, 1.0, 1.0, 3e-3, 100),
    "published": Schedule(True, 1e-3, 1.1, 1e-6, 300),
}


@dataclass(frozen=True, eq=False)
class Consensus:
    S: np.ndarray
    multiplier: np.ndarray
    """Y"""
    weights: np.ndarray
    penalties: Penalties
    rank: int
    rounds: int
    converged: bool


def default_penalties(
    comm: MPI.Intracomm, graphs: ViewGraphs, k: int, rank: float | None, noise: float | None,
    weight: float | None,
) -> Penalties:  # fmt: skip
    """Those that are None, from the mean graph and the views' differences from it. Collective."""
    m, views = graphs.n_views, [graphs.view(v) for v in range(graphs.n_views)]
    mean = sum(views[1:], views[0]) / m
    if rank is None:
        rank = 0.1 * float(right_singular_pairs(comm, dense(mean))[0][k - 1])
    products, on_edges = np.zeros((m, m)), np.zeros(2)
    for u in range(m):
        difference = views[u] - mean
        products[u, : u + 1] = [(difference * (view - mean)).sum() for view in views[: u + 1]]
        is_edge = views[u] > 0
        on_edges += (difference * difference * is_edge).sum(), is_edge.sum()
    squares, edges = reduced(comm, on_edges)
    # From half of this on, the problem without noise is convex in w.
    disagreement = comm.bcast(float(np.linalg.eigvalsh(reduced(comm, products))[-1]))
    are_equal = disagreement <= _TIE**2 * comm.allreduce(float((mean * mean).sum()))
    if noise is None:
        noise = 1.0 if are_equal else 3 * math.sqrt(squares / edges)
    if weight is None:
        weight = math.inf if are_equal else disagreement
    return Penalties(float(rank), min(float(noise), 1.0), float(weight))


def best_weights(misfit: np.ndarray, penalty: float) -> np.ndarray:
    """The w on the simplex with the least w . misfit + penalty |w|^2. Ties share equally."""
    excess = misfit - misfit.min()
    excess[excess <= _TIE * misfit.max()] = 0
    if not penalty:
        return (excess == 0) / (excess == 0).sum()
    return project_rows(-np.minimum(excess, 2 * penalty) / (2 * penalty))


def solve(
    comm: MPI.Intracomm, graphs: ViewGraphs, penalties: Penalties, schedule: Schedule, svt: str,
    seed: int,
) -> Consensus:  # fmt: skip
    """The consensus, for this rank's rows of the graphs. Collective."""
    if svt == "auto" and not schedule.is_published:
        svt = "gram"  # So few rounds would leave the partial route's vectors behind.
    thresholded = Thresholder(comm, svt, seed)
    S, M, U = state = np.zeros((3, *graphs.shape))
    if not schedule.is_published:
        start_from_mean(graphs, state)
    weights = np.full(graphs.n_views, 1 / graphs.n_views)
    mu = last_mu = schedule.first_mu
    rounds, converged = 0, False
    while rounds < schedule.max_iter and not converged:
        # E starts at 0, so nothing is clipped in the first round.
        limit = penalties.noise if rounds or not schedule.is_published else 1.0
        moved = consensus_step(graphs, weights, limit, mu, last_mu / mu, state)
        thresholded(M, penalties.rank / mu, out=U)
        terms = [moved, *take_remainder(S, M, U, schedule.tol)]
        sums = reduced(comm, np.append(terms, misfits(*graphs, penalties.noise, S)))
        moved, apart, size, beyond = sums[:4]
        weights = best_weights(sums[4:], penalties.weight)
        if schedule.is_published:
            converged = not beyond
        else:
            converged = bool(max(moved, apart) <= schedule.tol**2 * size)
        rounds, last_mu, mu = rounds + 1, mu, min(schedule.growth * mu, _LARGEST_MU)
    U *= last_mu
    return Consensus(S, U, weights, penalties, thresholded.rank, rounds, converged)


def noise_rows(graphs: ViewGraphs, S: np.ndarray, limit: float) -> np.ndarray:
    """The matrices E_v, with shape (rows, views, columns)."""
    noise = np.empty((len(S), graphs.n_views, S.shape[1]), S.dtype)
    for v in range(graphs.n_views):
        np.subtract(dense(graphs.view(v)), S, out=noise[:, v])
        noise[:, v] -= noise[:, v].clip(-limit, limit)
    return noise
