"""The accuracy that stands beside a time. Each takes all rows' output and their input."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import normalized_mutual_info_score

from sweep.inputs import CLIQUE, Input

_SAMPLE = 4000


def nmi(labels: np.ndarray, data: Input) -> str:
    return f"NMI {normalized_mutual_info_score(data.classes(), labels):.3f}"


def accuracy(labels: np.ndarray, data: Input) -> str:
    return f"ACC {np.mean(labels == data.classes()):.3f}"


def nearest(embedding: np.ndarray, data: Input) -> str:
    """How often, within a sample, the nearest row has the same class."""
    sample = np.random.default_rng(0).permutation(len(embedding))[:_SAMPLE]
    distances, classes = cdist(embedding[sample], embedding[sample]), data.classes()[sample]
    np.fill_diagonal(distances, np.inf)
    return f"1-NN {np.mean(classes[distances.argmin(axis=1)] == classes):.3f}"


def modularity_of(W: Any, labels: np.ndarray) -> float:
    inside = W.data[np.repeat(labels, np.diff(W.indptr)) == labels[W.indices]].sum(dtype=float)
    volumes = np.bincount(labels, W.sum(axis=1))
    return inside / volumes.sum() - np.square(volumes / volumes.sum()).sum()


def modularity(labels: np.ndarray, data: Input) -> str:
    return f"Q {modularity_of(data.rows(), labels):.4f}"


def jaccard(labels: np.ndarray, _data: Input) -> str:
    """Of the first subgraph and the planted clique."""
    found = np.flatnonzero(labels == 0)
    return f"Jaccard {np.sum(found < CLIQUE) / (CLIQUE + np.sum(found >= CLIQUE)):.2f}"


def correlation(fused: np.ndarray, data: Input) -> str:
    return f"Spearman {spearmanr(fused, data.classes()).statistic:.3f}"


def eigenvalues(values: np.ndarray, _data: Input) -> str:
    return f"{len(values)} of sum {values.sum():.7g}"


def total(sums: np.ndarray, _data: Input) -> str:
    """Both sides must have read, or worked out, the same."""
    return f"sum {np.sum(sums):.5g}"
