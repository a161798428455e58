"""Robust multi-view spectral clustering (Xia, Pan, Du and Yin, 2014).

    minimise  |S|_* + lambda sum_v |E_v|_1   with  P_v = S + E_v  and S's rows on the simplex

by ADMM on the split S = Q, with the multipliers Z and Y_v.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.options import check_count, check_positive
from hpcspec.linalg.simplex import project_rows
from hpcspec.linalg.svt import Thresholder
from hpcspec.linalg.tall import row_chunks
from hpcspec.multiview.gaussian import require_square_matrices
from hpcspec.multiview.transitions import WHOLE_MATRICES, ConsensusEstimator, check_penalty
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import RowLayout, dense

_FIRST_MU, _GROWTH, _LARGEST_MU = 1e-3, 1.9, 1e10
_RESTART = 0.01
_WALK_ERROR = 1e-13


@dataclass(frozen=True, eq=False)
class Split:
    S: np.ndarray
    noise: np.ndarray
    """The E_v, with shape (rows, views, n)."""
    rank: int
    rounds: int
    converged: bool


def split_graphs(
    comm: MPI.Intracomm, P: np.ndarray, penalty: float, tol: float, max_iter: int
) -> Split:
    """Solve for this rank's rows of the graphs, with shape (rows, views, n). Collective."""
    n_local, m, n = P.shape
    S, Q, Z, M = np.zeros((4, n_local, n))
    E, Y = np.zeros(P.shape), np.zeros(P.shape)
    # mu grows too fast for the partial route's vectors to follow.
    thresholded = Thresholder(comm, "gram", 0)
    mu, rounds, residual = _FIRST_MU, 0, math.inf
    while rounds < max_iter and residual > tol:
        residual = 0.0
        for rows in row_chunks(n_local, m * n):
            aims = P[rows] - Y[rows] / mu
            S[rows] = project_rows((Q[rows] - Z[rows] / mu + (aims - E[rows]).sum(1)) / (m + 1))
            M[rows] = S[rows] + Z[rows] / mu
            aims -= S[rows, None]
            E[rows] = aims - aims.clip(-penalty / mu, penalty / mu)
            gaps = S[rows, None] + E[rows] - P[rows]
            Y[rows] += mu * gaps
            residual = max(residual, np.abs(gaps).max())
        # In the first third of the rounds, Q stays 0, as all singular values are too small.
        if thresholded.rank or comm.allreduce(np.vdot(M, M)) > mu**-2:
            thresholded(M, 1 / mu, out=Q)
        gaps = np.subtract(S, Q, out=M)
        residual = comm.allreduce(max(residual, np.abs(gaps).max(initial=0)), op=MPI.MAX)
        Z += mu * gaps
        rounds, mu = rounds + 1, min(_GROWTH * mu, _LARGEST_MU)
    return Split(S, E, thresholded.rank, rounds, bool(residual <= tol))


def stationary(S: np.ndarray, layout: RowLayout) -> np.ndarray:
    """This rank's share of where a walk on S dwells, if it restarts now and then. Collective."""
    own, shares = slice(layout.start, layout.stop), np.full(layout.n, 1 / layout.n)
    # Each step shrinks the error by the chance of a restart at least.
    for _ in range(math.ceil(math.log(_WALK_ERROR) / math.log1p(-_RESTART))):
        earlier = shares
        shares = (1 - _RESTART) * reduced(layout.comm, shares[own] @ S) + _RESTART / layout.n
        if layout.comm.allreduce(np.abs(shares - earlier)[own].sum()) < _WALK_ERROR:
            break
    return shares[own]


class RMSC(ConsensusEstimator):
    """Spectral clustering of the low-rank transition matrix that all views share, but for noise.

    It holds 3 m + 6 matrices of n x n for its m views, so it suits a few thousand samples. `fit`
    takes this rank's rows of each view, and is collective.

    Args:
        n_clusters: The number of clusters.
        n_components: The columns of `embedding_`; None means n_clusters.
        graph: "gaussian" or "neighbors".
        n_neighbors: The neighbours of a sample in that graph, and of a new sample.
        width: Of the Gaussian: the "mean" or "median" distance, or a number.
        noise_penalty: The paper's lambda; None means 1 / (m sqrt(n)).
        tol: The largest violation of a constraint at which to stop.
        max_iter: The most rounds.
        keep_noise: Whether to leave `consensus_` and `noise_`.
        scale: "auto", "standard", "unit_rows", "range" or None, or one for each view.
        random_state: The seed.
        comm: The communicator; None means the world.

    Attributes:
        labels_, embedding_: For this rank's rows.
        view_weights_: Equal, since the method does not weigh views.
        consensus_, noise_: This rank's rows of S, and of all E_v as (rows, views, n).
    """

    noise_penalty: float | None
    tol: float
    max_iter: int

    def __init__(
        self, n_clusters: int = 8, *, n_components: int | None = None, graph: str = "gaussian",
        n_neighbors: int = 10, width: str | float = "mean", noise_penalty: float | None = None,
        tol: float = 1e-6, max_iter: int = 100, keep_noise: bool = False, scale: Any = "auto",
        random_state: Any = 0, comm: MPI.Intracomm | None = None,
    ) -> None:  # fmt: skip
        self._store_options(locals())

    def fit(self, views: Any, y: None = None) -> Self:
        """Cluster and embed this rank's rows of each view, dense or CSR. Collective."""
        comm, seed, report = self._begin_fit()
        check_penalty("noise_penalty", self.noise_penalty)
        limits = check_positive("tol", self.tol), check_count("max_iter", self.max_iter)
        views, layout = self._first_views(views, report)
        counts, m = self._checked_counts(layout.n), len(views)
        even = RowLayout.even(comm, layout.n)
        remedy = "use LRGO or MultiViewClustering, which need no such matrices"
        require_square_matrices(even, 3 * m + 6, "RMSC", remedy, WHOLE_MATRICES)

        views = self._scaled(views, layout, report)
        graphs = next(self._transitions(views, layout, even, seed, report))[1]
        P = np.stack([dense(graph) for graph in graphs], axis=1)
        graphs.clear()
        penalty = min(float(self.noise_penalty or 1 / (m * math.sqrt(layout.n))), 1e100)
        with report.stage("consensus"):
            found = split_graphs(comm, P, penalty, *limits)
            flows = stationary(found.S, even)[:, None] * found.S
        self._judge(
            report, max(counts), "raise noise_penalty", noise_penalty=penalty, rank=found.rank,
            rounds=found.rounds, converged=found.converged,
        )  # fmt: skip
        if self.keep_noise:
            self.consensus_ = even.move(found.S.copy(), layout)
            self.noise_ = even.move(found.noise, layout)
        coordinates, labels = self._embedded(flows, even, layout, counts, seed, report)
        self.embedding_ = coordinates[:, : counts[1]].copy()
        self._finish(labels, counts[0], np.full(m, 1 / m), layout, report)
        return self
