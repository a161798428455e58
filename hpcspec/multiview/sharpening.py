"""Teaching each view, from all of them, which of its directions tell samples apart.

A sample that lacks views must be placed by the rest alone, whose noise nothing then averages out.
Directions in which neighbours of the joint space differ, such as lighting or pose, are that noise.
"""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.multiview.completion import Parts, donors_from, near_count, nearest_among
from hpcspec.multiview.joint_graph import place_weights
from hpcspec.multiview.joint_space import (
    Space,
    completion_of,
    counts_length,
    joined,
    joined_views,
    level_counts,
)
from hpcspec.parallel.threads import one_thread


def damping(Z: np.ndarray, lists: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The symmetric map that shrinks the directions in which rows differ from those they list.

    Row i lists lists[i, j] with weights[i, j]. The view's say in the distances stays the same.
    """
    scatter = np.zeros((Z.shape[1],) * 2)
    for others, column in zip(lists.T, weights.T, strict=True):
        steps = Z - Z[others]
        scatter += steps.T @ (steps * column[:, None])
    values, axes = np.linalg.eigh(scatter)
    if values.sum() <= 0:
        return np.eye(len(values))
    # The mean keeps a direction from being blown up in which few neighbours happen to differ.
    damped, moments = (axes / np.sqrt(values / values.mean() + 1)) @ axes.T, Z.T @ Z
    return damped * np.sqrt(np.linalg.norm(moments) / np.linalg.norm(damped @ moments @ damped))


def dampings(
    parts: Parts, present: np.ndarray, space: Space, k: int, seed: int
) -> dict[int, np.ndarray]:
    """For each view of measurements, from a sample in the `joined_views`, whose gaps it fills."""
    with one_thread():
        completion_of(donors_from(parts, present, k, seed), space).fill(parts, present)
        rows = joined(parts, space)
        level_counts(rows, space | {"length": counts_length(MPI.COMM_SELF, rows, space)})
        lists = nearest_among(MPI.COMM_SELF, rows, near_count(len(rows), k), seed)[0]
        weights = place_weights(lists.shape[1])
        return {
            v: damping(Z * has[:, None].astype(float), lists, has[:, None] * has[lists] * weights)
            for v, Z, has in zip(joined_views(space), parts, present.T, strict=True)
            if space["maps"][v]["kind"] == "measurements" and has.sum() > Z.shape[1]
        }
