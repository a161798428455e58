"""LRGO-MVDR: clusters and an embedding from a low-rank consensus of the views' graphs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.linalg.svt import ROUTES
from hpcspec.multiview import low_rank
from hpcspec.multiview.gaussian import require_square_matrices
from hpcspec.multiview.low_rank import SCHEDULES, Consensus, Schedule, noise_rows
from hpcspec.multiview.low_rank_steps import ViewGraphs
from hpcspec.multiview.lrgo_landmarks import LandmarkForm, Solver
from hpcspec.multiview.transitions import (
    TIGHTNESS_DIGITS,
    WHOLE_MATRICES,
    check_penalty,
    tightness,
)
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

FORMS = ("auto", "exact", "landmark")

_MOST_EXACT_ROWS = 800


class LRGO(LandmarkForm):
    """Low-rank graph optimisation (Qian, Yin, Kong, Wang and Gao, 2019).

    Each view's graph P_v is a shared, low-rank S plus sparse noise E_v, and a view weighs more the
    better S fits it. `fit` takes this rank's rows of each view, and is collective.

    Args:
        n_clusters: The number of clusters.
        n_components: The columns of `embedding_`; None means n_clusters.
        form: "exact" relates all pairs of samples, and "landmark" each sample to a few rows.
            "auto" is exact up to 800 samples.
        graph: "neighbors", or "gaussian" as in the paper. "auto" takes the neighbours, but if
            no two views share any beyond chance, it tries both and keeps the tighter clusters.
        n_neighbors: The neighbours of a sample, among all samples or among the landmarks.
        width: Of the Gaussian: the "mean" or "median" distance, or a number.
        n_landmarks: None means 20 for each cluster, and at least 200.
        rank_penalty: The paper's gamma, on the nuclear norm of S. None derives it from the graphs.
        noise_penalty: Its lambda: differences from S beyond this are noise. None likewise.
        weight_penalty: Its beta: the larger, the more even the weights. None likewise.
        schedule: "constant" keeps ADMM's step size; "published" takes several times the rounds.
        svt: The route to the singular values: "auto", "gram" or "partial".
        tol: The stopping tolerance; None means the schedule's own.
        max_iter: The most rounds; None means the schedule's own.
        keep_noise: Whether to leave `consensus_` and `noise_`.
        scale: "auto", "standard", "unit_rows", "range" or None, or one for each view.
        random_state: The seed.
        comm: The communicator; None means the world.

    Attributes:
        labels_, embedding_: For this rank's rows.
        view_weights_: They sum to 1.
        consensus_, noise_: This rank's rows of S, and of all E_v as (rows, views, columns).
        anchors_: In the landmark form, the samples that the columns of those stand for.
    """

    _graphs: ClassVar[tuple[str, ...]] = ("auto", "neighbors", "gaussian")

    form: str
    rank_penalty: float | None
    noise_penalty: float | None
    weight_penalty: float | None
    schedule: str
    svt: str
    tol: float | None
    max_iter: int | None

    def __init__(
        self, n_clusters: int = 8, *, n_components: int | None = None, form: str = "auto",
        graph: str = "auto", n_neighbors: int = 10, width: str | float = "mean",
        n_landmarks: int | None = None, rank_penalty: float | None = None,
        noise_penalty: float | None = None, weight_penalty: float | None = None,
        schedule: str = "constant", svt: str = "auto", tol: float | None = None,
        max_iter: int | None = None, keep_noise: bool = False, scale: Any = "auto",
        random_state: Any = 0, comm: MPI.Intracomm | None = None,
    ) -> None:  # fmt: skip
        self._store_options(locals())

    def _checked_schedule(self) -> Schedule:
        check_choice("form", self.form, FORMS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("svt", self.svt, ROUTES)
        check_penalty("rank_penalty", self.rank_penalty, may_be_zero=True)
        check_penalty("noise_penalty", self.noise_penalty)
        check_penalty("weight_penalty", self.weight_penalty, may_be_zero=True)
        if self.n_landmarks is not None:
            check_count("n_landmarks", self.n_landmarks, 2)
        schedule = SCHEDULES[self.schedule]
        if self.tol is not None:
            schedule = replace(schedule, tol=check_positive("tol", self.tol))
        if self.max_iter is not None:
            schedule = replace(schedule, max_iter=check_count("max_iter", self.max_iter))
        return schedule

    def fit(self, views: Any, y: None = None) -> Self:
        """Cluster and embed this rank's rows of each view, dense or CSR. Collective."""
        comm, seed, report = self._begin_fit()
        schedule = self._checked_schedule()
        views, layout = self._first_views(views, report)
        counts = self._checked_counts(layout.n)

        def solve(graphs: ViewGraphs) -> Consensus:
            given = (self.rank_penalty, self.noise_penalty, self.weight_penalty)
            with report.stage("consensus"):
                penalties = low_rank.default_penalties(comm, graphs, counts[0], *given)
                return low_rank.solve(comm, graphs, penalties, schedule, self.svt, seed)

        fit = self._fit_exact if self._is_exact(layout.n) else self._fit_landmarks
        labels, found, facts = fit(views, layout, counts, solve, seed, report)
        for name, value in asdict(found.penalties).items():
            facts[f"{name}_penalty"] = value if value < math.inf else None
        self._judge(
            report, max(counts), "lower rank_penalty or raise noise_penalty", **facts,
            rank=found.rank, rounds=found.rounds, converged=found.converged,
        )  # fmt: skip
        self._centre_labels_ = self._finish(labels, counts[0], found.weights, layout, report)
        return self

    def _is_exact(self, n: int) -> bool:
        return self.form == "exact" or (self.form == "auto" and n <= _MOST_EXACT_ROWS)

    def _working_bytes(self, sizes: Sequence[Size], ranks: int) -> Bytes:
        """The exact form's n x n matrices have a check of their own."""
        return 0 if self._is_exact(sizes[0].rows) else self._bytes_for_landmarks(sizes, ranks)

    def _fit_exact(
        self, views: list[Matrix], layout: RowLayout, counts: tuple[int, int], solve: Solver,
        seed: int, report: Report,
    ) -> tuple[np.ndarray, Consensus, dict[str, Any]]:  # fmt: skip
        """Leave the embedding; return the labels, the consensus and facts. Collective."""
        even, m = RowLayout.even(layout.comm, layout.n), len(views)
        spread = 5 + (2 * m + 3) * (self.graph != "neighbors") + 2 * m * bool(self.keep_noise)
        remedy = "use form='landmark', whose memory grows only in proportion to the samples"
        require_square_matrices(even, spread, "the exact form of LRGO", remedy, WHOLE_MATRICES)
        views, tries = self._scaled(views, layout, report), []
        for kind, rows in self._transitions(views, layout, even, seed, report):
            found = solve(graphs := ViewGraphs.of(rows))
            coordinates, labels = self._embedded(found.S, even, layout, counts, seed, report)
            score = round(
                tightness(even.comm, coordinates[:, : counts[0]], labels), TIGHTNESS_DIGITS
            )
            tries.append((score, kind, graphs, found, coordinates, labels))
        _, kind, graphs, found, coordinates, labels = max(tries, key=itemgetter(0))
        self.embedding_ = coordinates[:, : counts[1]].copy()
        if self.keep_noise:
            self.consensus_ = even.move(found.S.copy(), layout)
            self.noise_ = even.move(noise_rows(graphs, found.S, found.penalties.noise), layout)
        return labels, found, {"form": "exact", "graph": kind}
