"""The scaling of a stream's views, fitted on the present rows of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.core.scaling import column_moments
from hpcspec.multiview import scaling as published
from hpcspec.multiview.by_kind import kind_of, rarity, sample_for
from hpcspec.multiview.missing import without_absent
from hpcspec.multiview.online.products import aligned_block
from hpcspec.multiview.profile import Profile
from hpcspec.multiview.scaled_chunks import as_csr
from hpcspec.parallel.jit import summing_kernel
from hpcspec.parallel.rows import Matrix, RowLayout, dense
from hpcspec.parallel.simd import (
    LANES,
    add_product,
    convert,
    filled,
    lane_sum,
    load,
    load_part,
    multiply,
    scale,
    store,
    store_part,
    subtract,
)

KINDS = ("auto", "counts", "measurements", "standard", "unit_rows", "range", None)
TREATMENTS = {
    "counts": "counts: square roots, rare columns weighted up, unit-length rows",
    "measurements": "measurements: centred, columns divided by their range, lifted to a sphere",
    **published.TREATMENTS,
}
# Values are wild so many times the distance between these quantiles beyond them.
_TAIL, _FENCE = 0.05, 1.25
_USUAL_TAIL, _MOST_SHRINK = 2.0, 4.0
_CACHED_STRIPS = 128


def _tame_bounds(column: np.ndarray) -> tuple[float, float]:
    """Of the values that are not wild. Ties, such as a picture's blank pixels, show no spread."""
    ascending = np.sort(column).astype(np.float64)
    median = ascending[len(ascending) // 2]
    others = ascending[ascending != median]
    if not len(others):
        return median, median
    tail = round(_TAIL * (len(others) - 1))
    low, high = min(others[tail], median), max(others[-1 - tail], median)
    return low - _FENCE * (high - low), high + _FENCE * (high - low)


def _fit_measurements(X: np.ndarray, layout: RowLayout) -> dict[str, np.ndarray]:
    """A few wild values are left out of account, or they would flatten all the others."""
    tame = np.clip(X, *np.array([_tame_bounds(column) for column in X.T]).T)
    shift, factor = tame.mean(axis=0), Profile.of(tame, layout).inverse_ranges
    factor = factor / (np.sqrt(column_moments(tame * factor, layout)[1].sum()) or 1)
    # The sphere draws far rows together, which would lose small clusters beside a large one.
    with np.errstate(over="ignore"):
        radii = np.linalg.norm((X - shift) * factor, axis=1)
        most, nearly_all = np.quantile(radii, [0.8, 0.99], method="lower")
        shrink = np.clip((nearly_all / (_USUAL_TAIL * most or 1)) ** 3, 1, _MOST_SHRINK)
    return {"shift": shift, "factor": factor / shrink}


def fit_scaling(X: Matrix, kind: str | None) -> dict[str, Any]:
    """For the rows X, which all ranks hold. The result has no None, so that a state can hold it."""
    if not X.shape[0]:  # Until rows come, this view has no say.
        return {"kind": "counts", "factor": np.zeros(X.shape[1]), "is_signed": False}
    layout = RowLayout.even(MPI.COMM_SELF, X.shape[0])
    profile = Profile.of(X, layout)
    if kind == "auto":
        values = sample_for(X, np.ones(layout.n, bool), layout, profile, 0)
        kind = "measurements" if kind_of(profile, values) == "measurements" else "counts"
    if kind == "counts":
        factor = rarity(profile.filled, layout.n)
        return {"kind": kind, "factor": factor, "is_signed": not profile.is_non_negative}
    if kind == "measurements":
        return {"kind": kind, **_fit_measurements(dense(X), layout), "is_signed": True}
    is_signed = kind == "standard" or (kind != "range" and not profile.is_non_negative)
    fitted = published.fit_view_scaling(X, layout, kind)
    return fitted | {"kind": kind or "none", "is_signed": is_signed}


def treatment(fitted: dict[str, Any]) -> str:
    return TREATMENTS[None if fitted["kind"] == "none" else fitted["kind"]]


@summing_kernel
def _lift(
    X: np.ndarray, present: np.ndarray, shift: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    """Unit rows of (z, 1). Unlike those of z itself, they keep apart clusters on one ray.

    `shift` and `factor` have one row. Each step takes a few rows, so none waits for its own root.
    """
    n, width = X.shape
    n_strips = -(-width // LANES)
    step = min(max(_CACHED_STRIPS // n_strips, 1), 2 * LANES)
    Z, shrinks = aligned_block(step * n_strips, LANES, shift), np.empty(step)
    for first in range(0, n, step):
        has = present[first : first + step]
        for s in range(n_strips):
            middle, unit = load_part(shift, 0, s * LANES), load_part(factor, 0, s * LANES)
            for i in range(len(has)):
                x = convert(load_part(X, first + i, s * LANES), Z)
                store(Z, i * n_strips + s, multiply(subtract(x, middle), unit))
        for i in range(len(has)):
            squares = filled(0.0)
            for place in range(i * n_strips, (i + 1) * n_strips):
                squares = add_product(squares, load(Z, place), load(Z, place))
            shrinks[i] = lane_sum(squares)
        for i in range(len(has)):
            shrinks[i] = has[i] / np.sqrt(1 + shrinks[i])
        for i in range(len(has)):
            for s in range(n_strips):
                z = scale(shrinks[i], load(Z, i * n_strips + s))
                store_part(out, first + i, s * LANES, convert(z, out))
            out[first + i, width] = shrinks[i]


def scaled(X: Matrix, present: np.ndarray, fitted: dict[str, Any], dtype: Any) -> Matrix:
    """New rows, which are 0 where absent. Measurements gain a column."""
    if fitted["kind"] == "measurements":
        out = np.empty((X.shape[0], X.shape[1] + 1), dtype)
        shift, factor = (np.array([fitted[part]], np.float64) for part in ("shift", "factor"))
        _lift(np.ascontiguousarray(dense(X)), np.ascontiguousarray(present), shift, factor, out)
        return out
    if fitted["kind"] == "counts":
        X = as_csr(X)
        values = np.copysign(np.sqrt(np.abs(X.data), dtype=np.float64), X.data)
        values *= fitted["factor"][X.indices]
        X = sp.csr_array((values, X.indices, X.indptr), X.shape)
        published.normalise_rows(X)
    else:
        X = published.scaled_view(X.astype(np.float64), fitted)
    return without_absent(X.astype(dtype, copy=False), present)


def check_loaded(fitted: dict[str, Any], width: int) -> None:
    parts = {"counts": ["factor"], "unit_rows": [], "none": []}.get(
        fitted["kind"], ["shift", "factor"]
    )
    if not treatment(fitted) or any(np.shape(fitted[part]) != (width,) for part in parts):
        raise ValueError("a view's scaling does not fit its columns")
