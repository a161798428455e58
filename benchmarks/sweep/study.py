"""The peer of data collaboration: the published protocol in NumPy, with the same model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

DIM = 10
_WAVES, _ANCHOR_ROWS, _STEP = 2000, 1000, 4096


class Paper(NamedTuple):
    """A worker's map, and its message."""

    map: np.ndarray
    rows: np.ndarray
    anchor: np.ndarray
    labels: np.ndarray


def key(reference: np.ndarray) -> tuple[np.ndarray, ...]:
    anchor = np.random.default_rng(0).standard_normal((_ANCHOR_ROWS, reference.shape[1]))
    return reference.mean(axis=0), reference.std(axis=0), anchor


def share(X: np.ndarray, y: np.ndarray, key: tuple[np.ndarray, ...]) -> Paper:
    scaled = (X - key[0]) / key[1]
    F = np.linalg.eigh(scaled.T @ scaled)[1][:, -DIM:]
    order = np.random.default_rng().permutation(len(X))
    return Paper(F, (scaled @ F)[order], key[2] @ F, y[order])


def _features(Z: np.ndarray, waves: np.ndarray | None) -> np.ndarray:
    if waves is None:
        return np.column_stack([Z, np.ones(len(Z))])
    angles = Z.astype(np.float32) @ waves[1:]
    angles += waves[0]
    return np.cos(angles, out=angles)


def combine(papers: list[Paper], is_linear: bool = False) -> tuple[np.ndarray, ...]:
    """The first worker's way into the common coordinates, and a ridge regression on those."""
    U, sigma, _ = np.linalg.svd(np.hstack([paper.anchor for paper in papers]), full_matrices=False)
    ways = [np.linalg.pinv(paper.anchor) @ U[:, :DIM] * sigma[:DIM] for paper in papers]
    Z = np.vstack([paper.rows @ way for paper, way in zip(papers, ways, strict=True)])
    y, rng = np.concatenate([paper.labels for paper in papers]), np.random.default_rng(0)
    directions = rng.normal(0, np.sqrt(2 / Z.var(axis=0).sum()), (DIM, _WAVES))
    waves = np.vstack([rng.uniform(0, 2 * np.pi, _WAVES), directions], dtype=np.float32)
    waves, classes = None if is_linear else waves, np.eye(y.max() + 1, dtype=np.float32)
    gram, right = 0.0, 0.0
    for start in range(0, len(Z), _STEP):
        features = _features(Z[start : start + _STEP], waves)
        gram += (features.T @ features).astype(float)
        right += features.T @ classes[y[start : start + _STEP]]
    weights = np.linalg.solve(gram + 0.05 * len(gram) * np.eye(len(gram)), right)
    return ways[0], waves, weights.astype(np.float32)


def coordinates(X: np.ndarray, key: tuple, paper: Paper, reply: tuple) -> np.ndarray:
    return (X - key[0]) / key[1] @ (paper.map @ reply[0])


def predict(X: np.ndarray, key: tuple, paper: Paper, reply: tuple) -> np.ndarray:
    parts = np.split(coordinates(X, key, paper, reply), range(_STEP, len(X), _STEP))
    return np.concatenate([(_features(Z, reply[1]) @ reply[2]).argmax(axis=1) for Z in parts])
