"""The default's choice of a view's kind and scaling. A fitted one is a plain dict."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcspec.multiview.profile import Profile, inverse_of_ranges
from hpcspec.multiview.scaled_chunks import soften
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import Matrix, RowLayout, dense

KINDS = ("auto", "counts", "links", "measurements", None)

_SPARSE_ZEROS = 0.9
# Deep sequencing fills a fifth of the genes, and a drawing as many of its far fewer pixels.
_WIDE, _WIDE_SPARSE_ZEROS = 1000, 0.6
# In a row, and in a column: categories too have few entries in a row, but many in a column.
_FEW_LINKS = 10
_FEWEST_COUNTED, _DEPTH_RATIO = 20, 5
_SAMPLE_ENTRIES, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 18, 200, 1000
# In multiples of the distance between the 5% and 95% quantiles, which is 3.3 deviations.
_FENCE, _SOFTNESS = 1.25, 1 / 3
# Normal values have a range of so many deviations.
_FEW_LEVELS, _USUAL_RANGE = 6, 7
# The principal axes are on every rank, so their length needs a bound.
_MOST_COLUMNS = 1 << 16


def _has_few_zeros(profile: Profile) -> bool:
    is_wide = len(profile.filled) >= _WIDE
    return profile.zero_share <= (_WIDE_SPARSE_ZEROS if is_wide else _SPARSE_ZEROS)


def sample_for(
    X: Matrix, has: np.ndarray, layout: RowLayout, profile: Profile, seed: int
) -> np.ndarray:
    """Dense rows on every rank that show how the values are spread; none if most are 0."""
    if profile.zero_share > _SPARSE_ZEROS:
        return np.empty((0, X.shape[1]))
    count = int(np.clip(_SAMPLE_ENTRIES // X.shape[1], _FEWEST_SAMPLED, _MOST_SAMPLED))
    sample = RowSample(layout.comm, substream(seed, "spread"), layout.indices()[has], count)
    rows = dense(X[np.flatnonzero(has)[sample.local]])
    return all_rows(layout.comm, rows)[sample.order].astype(np.float64)


def _differ_in_depth(sample: np.ndarray) -> bool:
    """Whether the rows are whole numbers, of which some add up to far more than others."""
    if sample.shape[1] < _FEWEST_COUNTED or (sample != np.floor(sample)).any():
        return False
    low, high = np.quantile(sample.sum(axis=1), [0.1, 0.9])
    # One large column, such as an income, can do that too.
    return bool(high > _DEPTH_RATIO * low > 0 and sample.sum(axis=0).max() < sample.sum() / 2)


def has_thin_rows(profile: Profile) -> bool:
    return not _has_few_zeros(profile) and 0 < profile.filled.sum() < _FEW_LINKS * profile.n


def kind_of(profile: Profile, sample: np.ndarray) -> str:
    if _has_few_zeros(profile):
        return "counts" if profile.is_non_negative and _differ_in_depth(sample) else "measurements"
    is_thin = has_thin_rows(profile) and np.median(profile.filled[profile.filled > 0]) < _FEW_LINKS
    return "links" if is_thin and profile.is_non_negative else "counts"


def rarity(filled: np.ndarray, n: int) -> np.ndarray:
    """The inverse document frequency of columns with so many entries."""
    return 1 + np.log((1 + n) / (1 + filled))


def _roots(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(values)), values)


def _fences(ascending: np.ndarray) -> np.ndarray:
    """For each column, the bounds beyond which values grow only as a logarithm, and its unit."""
    low, high = ascending[[len(ascending) // 20, -1 - len(ascending) // 20]]
    spread = np.where(high > low, high - low, np.inf)
    return np.array([low - _FENCE * spread, high + _FENCE * spread, _SOFTNESS * spread])


def _fit_dense(bounds: np.ndarray, sample: np.ndarray) -> dict[str, Any]:
    """Ranges, unlike deviations, do not blow up a column that is nearly always 0."""
    ascending = np.sort(sample, axis=0)
    fences = _fences(ascending)
    for row in bounds:
        soften(row, fences)
    halves = bounds[1] / 2 - bounds[0] / 2
    # A flag fills its whole range, and would outweigh any measured column.
    has_levels = np.count_nonzero(np.diff(ascending, axis=0), axis=0) < _FEW_LEVELS
    has_levels &= halves > 0
    shares = (sample[:, has_levels] / halves[has_levels]).std(axis=0)
    halves[has_levels] *= np.maximum(_USUAL_RANGE / 2 * shares, 1)
    return {"factor": inverse_of_ranges(halves), "shift": bounds.mean(axis=0), "fences": fences}


def fit_kind(profile: Profile, sample: np.ndarray, kind: str | None) -> dict[str, Any]:
    """Entries become (root(x) - shift) * factor, and rows of counts then get length 1."""
    root = kind == "counts" or (kind == "measurements" and profile.is_non_negative)
    bounds = np.array([profile.lowest, profile.highest])
    bounds = _roots(bounds) if root else bounds
    fitted: dict[str, Any] = {"kind": kind, "root": root}
    if kind == "measurements" and len(sample):
        return fitted | _fit_dense(bounds, _roots(sample) if root else sample)
    halves = bounds[1] / 2 - bounds[0] / 2
    if kind == "counts":
        fitted["factor"] = rarity(profile.filled, profile.n)
    else:
        halves = halves if kind else np.where(halves > 0, halves.max(), 0)
        fitted["factor"] = inverse_of_ranges(halves)
    if kind is None and len(sample):
        fences = _fences(np.zeros((1, len(halves))))
        return fitted | {"shift": bounds.mean(axis=0), "fences": fences}
    fullest = np.argsort(-profile.filled, kind="stable")[:_MOST_COLUMNS]
    return fitted | {"columns": np.sort(fullest[profile.filled[fullest] > 0])}


def treatment(fitted: dict[str, Any]) -> str:
    if fitted["kind"] == "counts":
        return "counts: square roots, rare columns weighted up, unit-length rows"
    if fitted["kind"] is None:
        return "left as given"
    return f"measurements: {'square roots, ' * fitted['root']}columns divided by their range"
