"""The master's models, as plain arrays.

Each gives scores: one for each class, the number, the log hazard ratio, or how novel a row is.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy
from mpi4py import MPI

from hpcspec.collab.cox import DEFAULT_PENALTY, fit_cox
from hpcspec.collab.moments import Moments
from hpcspec.collab.ridge import BLOCK_ROWS, blocks, ridge
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.places import places_in_order
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout

MODELS_FOR = {
    "classes": ("fourier", "linear", "nearest"),
    "numeric": ("fourier", "linear", "nearest"),
    "survival": ("cox",),
    "novelty": ("prototypes", "nearest"),
}
"""The default first."""
LINEAR_MODELS = ("linear", "cox")
_FREQUENCIES = 1000
_CACHED_ROWS = 64
_ROWS_PER_PROTOTYPE, _FEWEST_IN_A_PROTOTYPE, _MOST_PROTOTYPES = 10, 5, 400
_LLOYD_PASSES = 10
_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Model:
    name: ClassVar[str]

    def scores(self, comm: MPI.Intracomm, Z: np.ndarray) -> np.ndarray:
        """For this rank's rows. Collective."""
        raise NotImplementedError

    def folded(self, common: np.ndarray) -> tuple[np.ndarray, Model]:
        """A map and a model with the same scores, that tell no more of `common` than they must."""
        return common, self

    def check(self, dim: int) -> None:
        """Raise a ValueError unless the arrays fit together, and rows of `dim` columns."""
        self.scores(MPI.COMM_SELF, np.zeros((1, dim)))


@dataclass(frozen=True, eq=False)
class Linear(Model):
    weights: np.ndarray
    intercept: np.ndarray

    name = "linear"

    def scores(self, comm: MPI.Intracomm, Z: np.ndarray) -> np.ndarray:
        return Z @ self.weights + self.intercept

    def folded(self, common: np.ndarray) -> tuple[np.ndarray, Model]:
        return common @ self.weights, Linear(np.eye(len(self.intercept)), self.intercept)


@dataclass(frozen=True, eq=False)
class Cox(Linear):
    covariance: np.ndarray

    name = "cox"

    def folded(self, common: np.ndarray) -> tuple[np.ndarray, Model]:
        basis, factor = np.linalg.qr(common)
        variances, axes = np.linalg.eigh(factor @ self.covariance @ factor.T)
        weights = axes.T @ factor @ self.weights
        return basis @ axes, Cox(weights, self.intercept, np.diag(variances))


def _waves(Z: np.ndarray, frequencies: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """Features whose inner products approach a Gaussian kernel, and then Z @ trend."""
    count, frequencies = frequencies.shape[1], frequencies.astype(np.float32, copy=False)
    features = np.empty((len(Z), 2 * count + trend.shape[1]), np.float32)
    for start in range(0, len(Z), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        phases, waves = Z[rows].astype(np.float32) @ frequencies, features[rows, : 2 * count]
        np.cos(phases, out=waves[:, :count])
        np.sin(phases, out=waves[:, count:])
        waves *= np.float32(count**-0.5)
    features[:, 2 * count :] = Z @ trend
    return features


@dataclass(frozen=True, eq=False)
class Fourier(Model):
    centre: np.ndarray
    frequencies: np.ndarray
    trend: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    name = "fourier"

    def scores(self, comm: MPI.Intracomm, Z: np.ndarray) -> np.ndarray:
        scores, weights = np.empty((len(Z), len(self.intercept))), self.weights.astype(np.float32)
        frequencies = self.frequencies.astype(np.float32)
        for start in range(0, len(Z), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            scores[rows] = _waves(Z[rows] - self.centre, frequencies, self.trend) @ weights
        return scores + self.intercept


@dataclass(frozen=True, eq=False)
class Nearest(Model):
    """The one model that holds every worker's rows. Without targets it gives the distance."""

    rows: np.ndarray
    targets: np.ndarray

    name = "nearest"

    def scores(self, comm: MPI.Intracomm, Z: np.ndarray) -> np.ndarray:
        from hpcspec.graph.neighbors import nearest_rows

        if Z.shape[1] != self.rows.shape[1] or len(self.rows) != len(self.targets):
            raise ValueError("the model's rows have another shape")
        layout = RowLayout.even(comm, len(self.rows))
        tie = _ROUNDING * np.abs(self.rows).max()
        distances, nearest = nearest_rows(Z, self.rows[layout.start : layout.stop], layout, tie)
        return self.targets[nearest] if self.targets.shape[1] else distances[:, None]


class Prototypes(Nearest):
    """Its rows are means of several rows each."""

    name = "prototypes"


MODEL_TYPES: dict[str, type[Model]] = {
    kind.name: kind for kind in (Linear, Cox, Fourier, Nearest, Prototypes)
}


def in_whole_blocks(comm: MPI.Intracomm, n: int) -> RowLayout:
    return RowLayout(comm, np.minimum(RowLayout.even(comm, len(blocks(n))).offsets * BLOCK_ROWS, n))


def _fit_fourier(
    layout: RowLayout, Z: np.ndarray, targets: Any, target: str, penalty: float | None, seed: int
) -> tuple[Fourier, float]:
    dim, moments = Z.shape[1], Moments.of(Z, layout)
    centre, variance = moments.mean, moments.squares.sum() / layout.n or 1.0
    draws = scipy.special.ndtri(uniform(substream(seed, "fourier"), np.arange(dim), _FREQUENCIES))
    frequencies = draws * np.sqrt(2 / variance)
    # Waves alone fall back to the mean away from the rows, which suits classes but not a trend.
    trend = np.eye(dim, dim * (target == "numeric")) / np.sqrt(variance)
    weights, intercept, penalty = ridge(
        layout, Z, targets, lambda rows: _waves(rows - centre, frequencies, trend), penalty
    )
    return Fourier(centre, frequencies, trend, weights, intercept), penalty


def _merged(Z: np.ndarray, targets: np.ndarray) -> Nearest:
    """Equal rows vote together, and come sorted, so that no worker's shuffle settles a tie."""
    from hpcspec.linalg.kmeans import cluster_totals

    cells = np.rint(Z / (_ROUNDING * (np.abs(Z).max() or 1))).astype(np.int64)
    _, firsts, which, counts = np.unique(cells, True, True, True, axis=0)
    sums = cluster_totals(targets, np.ones(len(Z)), which.reshape(-1), len(counts))[:, :-1]
    return Nearest(Z[firsts], sums / counts[:, None])


def _fit_prototypes(layout: RowLayout, Z: np.ndarray, seed: int) -> Prototypes:
    from hpcspec.linalg.kmeans import best_start, cluster_totals, lloyd

    comm, ones = layout.comm, np.ones(len(Z))
    count = min(max(layout.n // _ROWS_PER_PROTOTYPE, 1), _MOST_PROTOTYPES)
    ids = places_in_order(comm, Z[:, 0].copy())  # The workers' shuffles must not matter.
    start = best_start(comm, Z, ids, ones, count, substream(seed, "prototypes"), n_starts=1)
    labels, _ = lloyd(comm, Z, ones, start, _LLOYD_PASSES)
    totals = reduced(comm, cluster_totals(Z, ones, labels, count))
    sums, sizes = totals[:, :-1], totals[:, -1]
    if not (kept := sizes >= _FEWEST_IN_A_PROTOTYPE).any():
        raise InputError(f"a model of novelty needs {_FEWEST_IN_A_PROTOTYPE} or more rows")
    return Prototypes(sums[kept] / sizes[kept, None], np.empty((kept.sum(), 0)))


def as_targets(outcomes: np.ndarray, target: str, n_classes: int) -> np.ndarray:
    """What a regression is to give: for classes, a column of flags for each."""
    return (outcomes == np.arange(n_classes)).astype(float) if target == "classes" else outcomes


def fit_model(
    name: str, target: str, n_classes: int, Z: np.ndarray, outcomes: np.ndarray, seed: int,
    report: Report, penalty: float | None = None,
) -> Model:  # fmt: skip
    """From this rank's rows, and their outcomes as a message holds them. Collective."""
    comm = report.comm
    if name not in MODELS_FOR[target]:
        raise InputError(
            f"model={name!r} does not suit target={target!r}; use {' or '.join(MODELS_FOR[target])}"
        )
    if penalty is not None and name in ("nearest", "prototypes"):
        raise InputError(f"penalty= does not apply to model={name!r}")
    held = RowLayout.of(comm, len(Z))
    layout = in_whole_blocks(comm, held.n)
    Z, outcomes = held.move(Z, layout), held.move(outcomes, layout)

    def targets(rows: slice) -> np.ndarray:
        return as_targets(outcomes[rows], target, n_classes)

    model: Model
    if name == "nearest":
        needed = 8 * layout.n * (Z.shape[1] + n_classes)
        require_memory(comm, 2 * needed, "a model that holds all rows", "use model='fourier'")
        model = _merged(all_rows(comm, Z), all_rows(comm, targets(slice(None))))
    elif name == "prototypes":
        model = _fit_prototypes(layout, Z, seed)
    elif name == "fourier":
        model, penalty = _fit_fourier(layout, Z, targets, target, penalty, seed)
    elif name == "linear":
        centre = Moments.of(Z, layout).mean
        weights, intercept, penalty = ridge(layout, Z, targets, lambda rows: rows - centre, penalty)
        model = Linear(weights, intercept - centre @ weights)
    else:
        centre = Moments.of(Z, layout).mean
        penalty = DEFAULT_PENALTY if penalty is None else penalty
        b, covariance = fit_cox(comm, Z - centre, outcomes[:, 0], outcomes[:, 1], penalty)
        model = Cox(b[:, None], -centre @ b[:, None], covariance)
    report.facts["model"] = {"name": name, "penalty": penalty}
    return model
