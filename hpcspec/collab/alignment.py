"""From the workers' images of the anchor to common coordinates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.linalg as la

from hpcspec.linalg.procrustes import polar

ALIGNMENTS = ("svd", "eigenproblem", "weighted-eigenproblem", "orthogonal", "procrustes")
KEEP_DISTANCES = ("orthogonal", "procrustes")
_RANK_CUT = 1e-10
_SQUARED_RANK_CUT = 1e-12
_PROCRUSTES_ROUNDS = 20

Images = Sequence[np.ndarray]


def _leading(images: Images, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `dim` left singular vectors of the images side by side, and their values."""
    stacked = np.hstack(images)
    is_wide = stacked.shape[0] <= stacked.shape[1]
    inner = stacked @ stacked.T if is_wide else stacked.T @ stacked
    squares, vectors = la.eigh(inner, driver="evd")
    kept = np.flatnonzero(squares > _SQUARED_RANK_CUT * squares[-1])[::-1][:dim]
    values, vectors = np.sqrt(squares[kept]), vectors[:, kept]
    return vectors if is_wide else stacked @ vectors / values, values


def _by_eigenproblem(images: Images, dim: int, is_weighted: bool) -> np.ndarray:
    """The least disagreement between workers for a unit sum of squares, column by column."""
    U, sigma = _leading([la.orth(image, _RANK_CUT) for image in images], dim)
    eigenvalues = 2 * len(images) - 2 * sigma**2
    weights, span = 1 / sigma, np.ptp(eigenvalues)
    if is_weighted and span > _RANK_CUT * len(images):
        weights *= np.exp(-(eigenvalues - eigenvalues[0]) / span)
    return U * weights * np.sqrt(len(U) * len(images))


def _by_rotation(images: Images, rounds: int) -> list[np.ndarray]:
    maps = [polar(image.T @ images[0]) for image in images]
    for _ in range(rounds):
        target = sum(image @ G for image, G in zip(images, maps, strict=True))
        maps = [polar(image.T @ target) for image in images]
    return maps


def align(images: Images, method: str, dim: int) -> tuple[list[np.ndarray], np.ndarray | None]:
    """A matrix G for each image, and any target that every image @ G comes near."""
    if method in KEEP_DISTANCES:
        return _by_rotation(images, _PROCRUSTES_ROUNDS * (method == "procrustes")), None
    if method == "svd":
        U, sigma = _leading(images, dim)
        target = U * sigma / np.sqrt(len(images))
    else:
        target = _by_eigenproblem(images, dim, method != "eigenproblem")
    return [la.pinv(image, rtol=_RANK_CUT) @ target for image in images], target


def misfit(images: Images, maps: Sequence[np.ndarray]) -> float:
    """0 if the aligned images coincide, and near 1 if they have nothing in common."""
    mean = sum(image @ G for image, G in zip(images, maps, strict=True)) / len(images)
    squares = sum(np.square(image @ G).sum() for image, G in zip(images, maps, strict=True))
    return float(np.sqrt(max(1 - len(images) * np.square(mean).sum() / squares, 0)))


def is_isolated(images: Images) -> np.ndarray:
    """Which images are orthogonal to all others, as those of disjoint columns are."""
    # One fixed direction of each image tells, as any overlap is unlikely to cancel it.
    probes = np.column_stack(
        [image @ np.sqrt(np.arange(2, image.shape[1] + 2)) for image in images]
    )
    probes /= np.linalg.norm(probes, axis=0)
    overlaps = np.array(
        [np.linalg.norm(image.T @ probes, axis=0) / la.norm(image) for image in images]
    )
    np.fill_diagonal(overlaps, 0)
    return overlaps.max(axis=1) < np.sqrt(_SQUARED_RANK_CUT)
