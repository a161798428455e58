"""Numbers that do not fit the study's scales: other units, and wild cells such as 9999."""

from __future__ import annotations

import numpy as np

from hpcspec.collab.moments import Moments
from hpcspec.collab.scales import FEWEST_POOLED, WILDEST
from hpcspec.collab.schema import Column
from hpcspec.core.inputs import entry_position
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.spelling import listed

FEWEST_TO_JUDGE = 10
_SHIFT, _WIDER, _NARROWER = 3, 5, 6
_REMEDY = "convert the values, or start a study whose schema has a scale that suits all workers"


def stored_values(X: Matrix) -> np.ndarray:
    """A view, by which they can be changed."""
    return X.reshape(-1) if isinstance(X, np.ndarray) else X.data


def columns_of(X: Matrix, entries: np.ndarray) -> np.ndarray:
    return entries % max(X.shape[1], 1) if isinstance(X, np.ndarray) else X.indices[entries]


def _centres(columns: list[Column]) -> np.ndarray:
    return np.array([column.centre / column.scale for column in columns])


def tame(layout: RowLayout, X: Matrix, columns: list[Column], title: str, report: Report) -> None:
    """Pull wild cells of scaled rows in, as one would steer everybody's model. Collective."""
    centres, values = _centres(columns), stored_values(X)
    cells, middles = (X, centres) if isinstance(X, np.ndarray) else (values, centres[X.indices])
    wild = np.flatnonzero((cells > middles + WILDEST) | (cells < middles - WILDEST))
    places = columns_of(X, wild)
    counts = reduced(layout.comm, np.bincount(places, minlength=len(columns)))
    if names := [repr(columns[place].name) for place in np.flatnonzero(counts > layout.n / 2)]:
        raise InputError(
            f"{title}: {listed(names, 6)} must be in other units than the study's, as most values "
            f"lie over {WILDEST} times its scale from its centre; {_REMEDY}"
        )
    if counts.any():
        values[wild] = values[wild].clip(centres[places] - WILDEST, centres[places] + WILDEST)
        first = [entry_position(X, entry) for entry in wild[:1]]
        row, place = min(layout.comm.allreduce([(layout.start + i, j) for i, j in first]))
        names = [f"{counts[i]:,} in {columns[i].name!r}" for i in np.flatnonzero(counts)]
        report.warn(
            f"{title}: cells over {WILDEST} times the study's scale from its centre were cut back "
            f"to that: {listed(names, 6)}, the first in row {row + 1:,} of "
            f"{columns[place].name!r}; empty any that stand for a missing value"
        )


def _moments(layout: RowLayout, X: Matrix, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
    """How far each scaled column's mean is from the centre, and its variance. Collective."""
    moments = Moments.of(X, layout)
    return moments.mean - _centres(columns), moments.squares / layout.n


def doubt_units(
    layout: RowLayout, X: Matrix, columns: list[Column], title: str, report: Report
) -> None:
    """Name the scaled columns that lie or spread quite unlike the reference's. Collective."""
    shifts, variances = _moments(layout, X, columns)
    is_odd = np.abs(shifts) > _SHIFT * (1 + layout.n**-0.5)
    if layout.n >= FEWEST_TO_JUDGE:
        # Some pixels are dark in all of one worker's images, so a pool is judged as a whole.
        _, pool, sizes = np.unique(
            [c.scale for c in columns], return_inverse=True, return_counts=True
        )
        pooled = np.bincount(pool, variances)[pool] / sizes[pool]
        typical = np.where(sizes[pool] >= FEWEST_POOLED, pooled, variances)
        is_constant = typical <= 1e-12 * (1 + shifts**2)
        is_odd |= (variances > _WIDER**2) | ((typical < _NARROWER**-2) & ~is_constant)
    suspects = [
        f"{c.name!r} (mean {c.centre + shift * c.scale:.3g}, spread {variance**0.5 * c.scale:.2g}; "
        f"in the study {c.centre:.3g} and {c.scale:.2g})"
        for c, shift, variance, odd in zip(columns, shifts, variances, is_odd, strict=True)
        if odd
    ]
    if suspects:
        report.warn(f"{title}: are these in the study's units? {listed(suspects, 6)}")


def checked_outcomes(
    layout: RowLayout, values: np.ndarray, column: Column, is_time: bool, title: str, report: Report
) -> np.ndarray:
    """Numbers or times, whose unit matters to every worker's model. Collective."""
    is_known = ~np.isnan(values)
    known = RowLayout.of(layout.comm, int(is_known.sum()))
    scaled = np.where(is_known, values, column.centre)[:, None] / column.scale
    given = scaled.copy()
    tame(layout, scaled, [column], title, Report(layout.comm) if is_time else report)
    if known.n:
        doubt_units(known, scaled[is_known], [column], title, report)
        _, (variance,) = _moments(known, scaled[is_known], [column])
        if known.n >= FEWEST_TO_JUDGE and 1e-12 < variance < (WILDEST / 2) ** -2:
            raise InputError(
                f"{title}: the outcomes must be in other units than the study's, as they spread "
                f"{variance**-0.5:,.0f} times less; {_REMEDY}"
            )
    # Only the order of times matters, so a wild one does no harm.
    return (
        values
        if is_time
        else np.where(scaled != given, scaled * column.scale, values[:, None])[:, 0]
    )
