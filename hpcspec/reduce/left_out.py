"""Which labelled rows a simple classifier gets right when they are left out.

The results are masks over this rank's labelled rows, and the functions are collective.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.random import row_hashes, substream
from hpcspec.reduce.features import CentredRows, summed_offsets
from hpcspec.reduce.searched import Subspace
from hpcspec.reduce.targets import Labelling

# Scores this close are a tie, which rounding must not turn into a win.
_TIE = 1e-6
_FOLDS = 5
# A thousand rows often miss a lead of two points, so more are tested where labels are plenty.
_FEWEST_TESTED, _MOST_TESTED, _LABELS_PER_TESTED = 1000, 4000, 50

FEWEST_TO_FOLD = 200
"""With fewer labels, folds can hardly tell two classifiers apart."""
CLEAR_LEAD = 1.5


def lead(comm: MPI.Comm, first: np.ndarray, second: np.ndarray) -> float:
    """By how many standard errors the first mask has more right answers (McNemar, 1947)."""
    won, lost = reduced(comm, np.array([(first & ~second).sum(), (second & ~first).sum()])).tolist()
    return (won - lost) / math.sqrt(max(won + lost, 1))


def right_in_folds(
    labelling: Labelling, seed: int, classify: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of this rank's tested rows, and the mask over those.

    `classify(codes, rows)` gives the classes of the `rows`, which `codes` leave out.
    """
    rows, n, y = labelling.targets.rows, labelling.targets.n, labelling.y
    wanted = min(max(n // _LABELS_PER_TESTED, _FEWEST_TESTED), _MOST_TESTED)
    count = max(_FOLDS, n // wanted)
    folds = row_hashes(substream(seed, "folds"), labelling.layout.start + rows) % np.uint64(count)
    tested = [rows[folds == fold] for fold in range(min(round(wanted * count / n), count))]
    right = []
    for part in tested:
        codes = y.copy()
        codes[part] = -1
        right.append(classify(codes, part) == y[part])
    return np.concatenate(tested), np.concatenate(right)


def _wins(scores: np.ndarray, codes: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
    own = np.arange(len(codes)), codes
    theirs, scores[own] = scores[own], -np.inf
    return theirs > scores.max(axis=1) + margin


def _squared_lengths(rows: CentredRows) -> np.ndarray:
    if not isinstance(rows.X, np.ndarray):
        return rows.X.multiply(rows.X).sum(axis=1) - 2 * rows.X @ rows.mean + rows.mean @ rows.mean
    chunks = row_chunks(rows.n_local, rows.width)
    return np.concatenate([[], *(np.square(rows.X[c] - rows.mean).sum(axis=1) for c in chunks)])


def right_by_class_means(
    samples: CentredRows, labelling: Labelling, tested: np.ndarray | None = None
) -> np.ndarray:
    """By the nearest mean of a class, for all labelled rows or those `tested`."""
    comm, targets = labelling.layout.comm, labelling.targets
    rows, codes = samples.take(targets.rows), labelling.y[targets.rows]
    sizes = np.rint(targets.mean * targets.n)
    means = reduced(comm, summed_offsets(rows.X, rows.mean, codes, len(sizes))) / sizes[:, None]
    if tested is not None:
        rows, codes = samples.take(tested), labelling.y[tested]
    lengths = _squared_lengths(rows)
    squares = lengths[:, None] - 2 * rows.times(means.T) + np.square(means).sum(axis=1)
    others = sizes[codes] - 1
    squares[np.arange(len(codes)), codes] *= np.square(sizes[codes] / np.maximum(others, 1))
    return _wins(-squares, codes, _TIE * lengths) & (others > 0)


def right_by_regression(subspace: Subspace, weights: np.ndarray) -> np.ndarray:
    """By least squares on a subspace over the samples, with a penalty for each of its vectors."""
    labelling, covariances = subspace.labelling, subspace.covariances
    targets, codes = labelling.targets, labelling.y[labelling.targets.rows]
    Y = subspace.vectors[targets.rows] - covariances.mean
    pulls = Y @ np.linalg.inv(covariances.of_coordinates + np.diag(weights + _TIE))
    scores = pulls @ covariances.with_targets + targets.mean
    scores[np.arange(len(codes)), codes] -= (np.einsum("ij,ij->i", pulls, Y) + 1) / targets.n
    return _wins(scores, codes, 1e-3 * _TIE)
