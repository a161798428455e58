"""Ridge regression on features that are made a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg as la
from scipy.linalg import lapack

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.report import activities
from hpcspec.parallel.rows import RowLayout

BLOCK_ROWS = 2048
"""Where ranks hold whole blocks, even the float32 sums are the same on any number of them."""
_LEAST_PENALTY = 0.1
_PENALTY_STEP, _PENALTY_STEPS = 4, 12
_SINGLE_ROWS = 10_000
_SQUARE_COPIES, _WORTH_ASKING_BYTES = 4, 1 << 28

Features = Callable[[np.ndarray], np.ndarray]


def blocks(n_local: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, n_local, BLOCK_ROWS)]


def solved(
    inner: np.ndarray, right: np.ndarray, n: int, squares: float | None, penalty: float | None
) -> tuple[np.ndarray, float]:
    """Solve (inner + penalty I) x = right, from the lower triangle of `inner`.

    Without a penalty, it rises from the least one while generalised cross-validation improves.
    `squares` is that of the targets, or None if `inner` is of the rows and not of the features.
    """
    best: tuple[float, np.ndarray, float] | None = None
    floor = 1e-12 * inner.diagonal().max()
    for step in range(_PENALTY_STEPS):
        trial = max(_LEAST_PENALTY * _PENALTY_STEP**step if penalty is None else penalty, floor)
        shifted = np.array(inner, order="F")
        shifted.flat[:: len(inner) + 1] += trial
        factor, failed = lapack.dpotrf(shifted, lower=True, overwrite_a=True)
        if failed:  # The rounding of float32 sums can outweigh a small penalty.
            floor = _PENALTY_STEP**2 * trial
            continue
        x = la.cho_solve((factor, True), right, check_finite=False)
        if penalty is not None:
            return x, trial
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        freedom = n - 1 - len(inner) + trial * la.norm(inverse.reshape(-1, order="F")) ** 2
        length = trial * np.vdot(x, x)
        residual = trial * length if squares is None else squares - np.vdot(x, right) - length
        error = residual / max(freedom, 1e-9) ** 2
        if best and error >= best[0]:
            break
        best = error, x, trial
    assert best is not None
    return best[1:]


def _through_rows(
    features: np.ndarray, Y: np.ndarray, penalty: float | None
) -> tuple[np.ndarray, np.ndarray, float]:
    mean = features.mean(axis=0)
    features = features - mean
    x, penalty = solved(features @ features.T, Y, len(Y), None, penalty)
    return features.T @ x, mean, penalty


def require_room(layout: RowLayout, width: int) -> None:
    """For a model of so many columns. Collective."""
    needed = 8 * width * (_SQUARE_COPIES * min(layout.n, width) + BLOCK_ROWS)
    if needed > _WORTH_ASKING_BYTES:
        remedy = "use fewer, or omit holdout="
        require_memory(layout.comm, needed, f"a model of {width:,} columns", remedy)


def ridge(
    layout: RowLayout, Z: np.ndarray, targets: Callable[[slice], np.ndarray], features: Features,
    penalty: float | None,
) -> tuple[np.ndarray, np.ndarray, float]:  # fmt: skip
    """The weights, intercept and penalty for features(Z) against targets(rows). Collective."""
    comm, n, none = layout.comm, layout.n, features(Z[:0])
    width, own = none.shape[1], blocks(layout.n_local)
    offset = sum((targets(rows).sum(axis=0) for rows in own), targets(slice(0)).sum(axis=0))
    offset = reduced(comm, offset) / n
    require_room(layout, width)
    if n < width:
        whole, Y = all_rows(comm, Z), all_rows(comm, targets(slice(None)) - offset)
        weights, mean, penalty = on_first_rank(
            comm, lambda: _through_rows(features(whole).astype(float), Y, penalty)
        )
        return weights, offset - mean @ weights, penalty
    dtype = none.dtype if n > _SINGLE_ROWS else np.dtype(float)
    syrk = la.get_blas_funcs("syrk", dtype=dtype)
    inner, right, squares = (
        np.zeros((width, width), order="F"),
        np.zeros((width, len(offset) + 1)),
        0.0,
    )
    term = np.zeros((width, width), dtype, order="F")
    for rows in own:
        activities.note(f"{rows.start / layout.n_local:.0%}")
        block, Y = features(Z[rows]).astype(dtype, copy=False), targets(rows) - offset
        inner += syrk(1.0, block.T, c=term, lower=True, overwrite_c=True)
        right += (np.column_stack([Y, np.ones(len(Y))]).astype(dtype).T @ block).T
        squares += np.vdot(Y, Y)
    inner, right, squares = reduced(comm, inner.T).T, reduced(comm, right), comm.allreduce(squares)
    mean = right[:, -1] / n
    inner -= np.outer(n * mean, mean)
    weights, penalty = on_first_rank(comm, solved, inner, right[:, :-1], n, squares, penalty)
    return weights, offset - mean @ weights, penalty
