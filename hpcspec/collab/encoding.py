"""From a worker's table to rows in the study's scales, with what looks amiss named."""

from __future__ import annotations

import math

import numpy as np

from hpcspec.collab.matching import joined, numbers_in, quoted
from hpcspec.collab.scales import FLAG_SCALE
from hpcspec.collab.schema import Column, Schema, places_among
from hpcspec.collab.units import FEWEST_TO_JUDGE, columns_of, doubt_units, stored_values, tame
from hpcspec.core.frame import Frame
from hpcspec.core.inputs import entry_position
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.spelling import listed

_FARTHEST = 1e12


def _level_rows(column: Column) -> np.ndarray:
    """A row for each level, and a last for none. Any two levels lie as far apart as 0 and 1."""
    count = len(column.levels)
    rows = np.eye(2)[:, 1:] if count == 2 else np.eye(count) / math.sqrt(2)
    shares = np.array(list(column.levels.values()), float)
    return np.vstack([rows, shares @ rows / shares.sum()]) / FLAG_SCALE


def encoded_centre(schema: Schema) -> np.ndarray:
    parts = [
        [c.centre / c.scale] if c.type == "number" else _level_rows(c)[-1] for c in schema.features
    ]
    return np.concatenate(parts)


def encoded_units(schema: Schema) -> np.ndarray:
    """How far each encoded column moves for one unit of a number, or for its level."""
    parts = [
        [1 / c.scale] if c.type == "number" else _level_rows(c).max(axis=0) for c in schema.features
    ]
    return np.concatenate(parts)


def _scaled_numbers(
    layout: RowLayout, frame: Frame, columns: list[Column]
) -> tuple[Matrix, np.ndarray]:
    """Also how many cells of each column are missing. Collective."""
    X = numbers_in(layout.comm, frame, [column.name for column in columns])
    scales, fills = (np.array([getattr(c, name) for c in columns]) for name in ("scale", "fill"))
    if isinstance(X, np.ndarray):
        X = np.divide(X, scales, order="C")
    else:
        X = X.astype(np.float64)
        X.data /= scales[X.indices]
    values = stored_values(X)
    with np.errstate(over="ignore", invalid="ignore"):
        is_usual = values @ values < _FARTHEST**2  # One BLAS pass clears nearly every table.
    odd = np.flatnonzero([] if is_usual else ~(np.abs(values) < _FARTHEST))
    places = columns_of(X, odd)
    with together(layout.comm):
        for index in odd[~np.isnan(values[odd])][:1]:
            row, place = entry_position(X, index)
            raise InputError(
                f"{frame.title}, row {layout.start + row + 1:,}: the value of column "
                f"{columns[place].name!r} is infinite, or far beyond the study's scale"
            )
    values[odd] = (fills / scales)[places]
    return X, reduced(layout.comm, np.bincount(places, minlength=len(columns)))


def _indicators(
    layout: RowLayout, frame: Frame, column: Column, report: Report
) -> tuple[np.ndarray, int]:
    """Also how many cells are missing. Collective."""
    values, codes = frame.text(column.name)
    places = np.array(places_among(values, list(column.levels)), int)
    counts = np.bincount(codes, minlength=len(values))
    is_empty = np.array([not value for value in values], bool)
    unknown = np.flatnonzero((places < 0) & ~is_empty & (counts > 0))
    n_empty, n_unknown = reduced(
        layout.comm, np.array([counts[is_empty].sum(), counts[unknown].sum()])
    )
    if n_unknown:
        first = sorted({values[place] for place in unknown})[:3]
        examples = dict.fromkeys(map(quoted, sorted(set(layout.comm.allreduce(first)))[:3]))
        problem = (
            f"{frame.title}: column {column.name!r} has unknown levels in {n_unknown:,} of "
            f"{layout.n:,} rows, such as {listed(examples)}; the study has "
            f"{listed(map(repr, column.levels), 6)}"
        )
        if n_unknown >= FEWEST_TO_JUDGE and n_unknown + n_empty == layout.n:
            raise InputError(f"{problem}. As no row matches, recode the column")
        report.warn(f"{problem}. They count as missing")
    return _level_rows(column)[places[codes]], int(n_empty)


def encode(
    layout: RowLayout, frame: Frame, schema: Schema, report: Report, for_learning: bool = False
) -> Matrix:
    """The scaled rows, not yet centred, of a table that has been `matched`. Collective."""
    features = schema.features
    numeric = [column for column in features if column.type == "number"]
    X, counts = _scaled_numbers(layout, frame, numeric)
    if layout.n and numeric:
        if for_learning:
            tame(layout, X, numeric, frame.title, report)
        doubt_units(layout, X, numeric, frame.title, report)
    levels = [_indicators(layout, frame, column, report) for column in features[len(numeric) :]]
    missing = zip(features, [*counts.tolist(), *(count for _, count in levels)], strict=True)
    if filled := [f"{count:,} in {column.name!r}" for column, count in missing if count]:
        report.warn(f"{frame.title}: missing cells got the study's fill: {listed(filled, 6)}")
    return joined(X, *(rows for rows, _ in levels)) if levels else X
