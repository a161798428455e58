"""A centre and a scale for each column of numbers, from a sample of the reference."""

from __future__ import annotations

import math

import numpy as np

FLAG_SCALE = 0.5
"""Gives an even split of 0 and 1 the variance of a scaled measurement."""
FEWEST_POOLED = 8
WILDEST = 25
"""In scales from the centre. A cell beyond it is more likely a code or a slip than a value."""

_LIKE_RANGE = 1.5
_LONGEST_TAIL = 10
_DIGITS = 3


def _pooled(is_idle: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The columns in one unit, such as pixels, whose spreads say how much each matters."""
    ranges = high - low
    varies = ranges > 0
    if varies.sum() < FEWEST_POOLED:
        return np.zeros(len(ranges), bool)
    usual = np.quantile(ranges[varies], 0.75)
    is_like = (ranges >= usual / _LIKE_RANGE) & (ranges <= usual * _LIKE_RANGE)
    if not is_like.any():
        return is_like
    is_idle = is_idle & (ranges < usual) & (low == np.median(low[is_like]))
    pooled = is_like | is_idle
    return pooled & (pooled.sum() >= max(FEWEST_POOLED, 2 * len(ranges) / 3))


def _rounded(value: float, unit: float) -> float:
    return round(float(value), _DIGITS - 1 - math.floor(math.log10(unit)))


def _without_wild_cells(X: np.ndarray) -> np.ndarray:
    """Each column sorted, and stored in one piece, as NumPy is slow across short rows."""
    X = np.sort(np.asfortranarray(X), axis=0)
    last = (~np.isnan(X)).sum(axis=0) - 1
    low, high = (
        X[np.rint(share * last).astype(int), np.arange(X.shape[1])] for share in (0.1, 0.9)
    )
    reach = np.where(high > low, WILDEST / 2 * (high - low), np.inf)
    X[(low - reach > X) | (high + reach < X)] = np.nan
    return X


def centres_and_scales(X: np.ndarray) -> list[tuple[float, float]]:
    """Rounded, as they are shown to others. Every column must have a value that is not NaN."""
    X = _without_wild_cells(X)
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    sizes = np.maximum(np.maximum(high, -low), np.finfo(float).tiny)  # Squares must not overflow.
    means, spreads = np.nanmean(X / sizes, axis=0) * sizes, np.nanstd(X / sizes, axis=0) * sizes
    # A column that is mostly at its floor has not shown its range, and its spread belittles it.
    is_idle = (low == X).sum(axis=0) > len(X) / 2
    scales = np.maximum(spreads, is_idle * (high - low) / _LONGEST_TAIL)
    scales = np.where(high > low, scales, np.where(low == 0, 1, np.abs(low)))
    if (pooled := _pooled(is_idle, low, high)).any():
        largest = spreads[pooled].max()
        scales[pooled] = largest * np.sqrt(np.mean(np.square(spreads[pooled] / largest)))
    is_two_valued = (high > low) & ((low == X) | (high == X) | np.isnan(X)).all(axis=0)
    scales = np.where(is_two_valued & ~pooled, FLAG_SCALE * (high - low), scales)
    return [(_rounded(m, s), _rounded(s, s)) for m, s in zip(means, scales, strict=True)]
