"""From a reference table to a schema."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.identifiers import (
    MOST_LEVELS,
    belies_name,
    reason_by_levels,
    reason_by_name,
    reason_by_numbers,
)
from hpcspec.collab.matching import column_named, numbers_in, spells_number
from hpcspec.collab.outcomes import agreed_classes, with_outcome_facts
from hpcspec.collab.scales import centres_and_scales
from hpcspec.collab.schema import MOST_COLUMNS, TARGETS, Column, Schema, folded
from hpcspec.core.frame import Frame, Texts, as_frame, as_text
from hpcspec.core.options import check_choice
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.random import RowSample
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout, dense
from hpcspec.parallel.runtime import enter
from hpcspec.spelling import listed

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 20_000_000
_MOST_NUMERIC_IDS, _MOST_CODES = 4, 10
_FIRST_ROWS, _MOST_LISTED = 1000, 50
_ASKED = "as asked"


def _level_counts(comm: MPI.Comm, column: Texts, most: int) -> dict[str, int] | None:
    """Over all ranks, under each level's commonest spelling; None above `most`. Collective."""
    own = np.bincount(column.codes, minlength=len(column.values)).tolist()
    filled = [(value, n) for value, n in zip(column.values, own, strict=True) if value and n]
    if comm.allreduce(len({value for value, _ in filled}) > most, op=MPI.LOR):
        return None
    spellings: Counter[str] = Counter()
    for value, count in comm.allreduce(filled):
        spellings[value] += count
    usual: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for value in sorted(spellings, key=lambda value: (-spellings[value], value)):
        counts[usual.setdefault(folded(value), value)] += spellings[value]
    return dict(sorted(counts.items())) if len(spellings) <= most else None


def _is_numeric(comm: MPI.Comm, column: Texts) -> bool:
    """Whether text is numbers, or so nearly that the rest must be faults. Collective."""
    counts = np.bincount(column.codes, minlength=len(column.values))
    filled = [(v, n) for v, n in zip(column.values, counts.tolist(), strict=True) if v and n]
    numeric = [(value, count) for value, count in filled if spells_number(value)]
    n_numeric, n_filled = (comm.allreduce(sum(n for _, n in cells)) for cells in (numeric, filled))
    distinct = set(comm.allreduce(sorted({value for value, _ in numeric})[: _MOST_CODES + 1]))
    return 0 < n_numeric == n_filled or (2 * n_numeric > n_filled and len(distinct) > _MOST_CODES)


def _left_out(name: str, reason: str) -> Column:
    return Column(name, "ignored", reason=reason)


def _first_cells(layout: RowLayout, frame: Frame, name: str) -> list[str]:
    """Those that are filled, on every rank. Collective."""
    first = frame.only([name]).take(np.flatnonzero(layout.indices() < _FIRST_ROWS))
    return [cell for cell in layout.comm.allreduce(first.text(name).cells().tolist()) if cell]


def _with_id(layout: RowLayout, frame: Frame, found: dict[str, Column]) -> dict[str, Column]:
    """One column matches rows: that of the ids which tells them apart best. Collective."""
    names = [name for name, column in found.items() if column.reason == "id"]
    names = [name for name in frame.names if name in names]
    names = [name for name in names if frame.is_named and reason_by_name(name)] or names
    if not names or any(column.type == "id" for column in found.values()):
        return found
    best = max(names, key=lambda name: len(set(_first_cells(layout, frame, name))))
    return found | {best: replace(found[best], type="id")}


def _text_column(comm: MPI.Comm, frame: Frame, name: str, is_declared: bool) -> Column:
    counts = _level_counts(comm, frame.text(name), MOST_LEVELS)
    if not is_declared and (reason := reason_by_levels(counts)):
        return _left_out(name, reason)
    if counts is None:
        raise InputError(f"column {name!r} has over {MOST_LEVELS} levels, the most for a category")
    total = sum(counts.values())
    shares = {level: float(f"{count / total:.3g}") for level, count in counts.items()}
    return Column(name, "category", levels=shares)


def _number_columns(
    layout: RowLayout, frame: Frame, names: list[str], declared: set[str]
) -> list[Column]:
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(names), 1))
    rows = RowSample(layout.comm, 0, layout.indices(), count).local
    sample = all_rows(layout.comm, dense(numbers_in(layout.comm, frame, names)[rows]).astype(float))
    if np.isinf(sample).any():
        name = names[np.isinf(sample).any(axis=0).argmax()]
        raise InputError(f"{frame.title}: column {name!r} holds an infinite value")
    reasons = [reason_by_numbers(values, layout.n) for values in np.asfortranarray(sample).T]
    n_suspects = sum(reason not in (None, "empty") for reason in reasons)
    are_counts = n_suspects > max(_MOST_NUMERIC_IDS, len(names) / 2)
    found = {
        name: _left_out(name, reason)
        for name, reason in zip(names, reasons, strict=True)
        if reason == "empty" or (reason and name not in declared and not are_counts)
    }
    kept = [place for place, name in enumerate(names) if name not in found]
    for place, (centre, scale) in zip(kept, centres_and_scales(sample[:, kept]), strict=True):
        found[names[place]] = Column(names[place], "number", centre, scale, centre)
    return list(found.values())


def _declared_types(frame: Frame, named: dict[str, Any]) -> dict[str, str]:
    types: dict[str, str] = {}
    for kind, names in named.items():
        for name in [names] if isinstance(names, str | int) else names or ():
            name = column_named(frame, name)
            if types.setdefault(name, kind) != kind:
                raise InputError(f"column {name!r} cannot be both {types[name]} and {kind}")
    return types


def _columns(layout: RowLayout, frame: Frame, types: dict[str, str]) -> tuple[Column, ...]:
    found, numeric = {}, []
    for name in frame.names:
        kind = types.get(name)
        reason = reason_by_name(name) if kind is None and frame.is_named else None
        if reason and not belies_name(reason, _first_cells(layout, frame, name)):
            found[name] = _left_out(name, reason)
        elif kind == "category" or (
            kind is None and name in frame.texts and not _is_numeric(layout.comm, frame.texts[name])
        ):
            found[name] = _text_column(layout.comm, frame, name, kind is not None)
        elif kind in (None, "number"):
            numeric.append(name)
        else:
            found[name] = Column(name, str(kind), reason=_ASKED * (kind in ("id", "ignored")))
    found |= {c.name: c for c in _number_columns(layout, frame, numeric, set(types))}
    found = _with_id(layout, frame, found)
    return tuple(found[name] for name in frame.names)


def _unasked(columns: Sequence[Column]) -> list[str]:
    left_out = (c for c in columns if c.type in ("id", "ignored") and c.reason not in ("", _ASKED))
    return [f"{column.name!r} ({column.reason})" for column in left_out]


def _target(target: str | None, labels: Any, event: Any) -> str:
    check_choice("target", target, (None, *TARGETS))
    target = target or ("classes" if event is None else "survival")
    if (target == "survival") != (event is not None):
        raise InputError("target='survival' goes with event=, and takes the times as labels=")
    if target == "novelty" and labels is not None:
        raise InputError("target='novelty' takes no labels; give only normal rows")
    return target


def describe(
    reference: Any,
    labels: Any = None,
    *,
    event: Any = None,
    event_value: Any = None,
    target: str | None = None,
    classes: Sequence[Any] | None = None,
    unlabelled: Any = "auto",
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
    comm: MPI.Intracomm | None = None,
) -> Schema:
    """The schema of this rank's rows of a matrix, a data frame or a dict of columns. Collective.

    `labels` and `event` are vectors, or names of columns. The other options are in docs/collab.md.
    """
    comm = enter(comm)
    frame, target = as_frame(comm, reference, "the reference"), _target(target, labels, event)
    layout = RowLayout.of(comm, frame.n_local)
    if layout.n < 2 or len(frame.names) > MOST_COLUMNS:
        raise InputError(
            f"a reference needs 2 or more rows and at most {MOST_COLUMNS:,} columns, but "
            f"{frame.title} is {layout.n:,} x {len(frame.names):,}"
        )
    outcomes = {"labels": labels, "event": event}
    named: dict[str, Any] = {kind: v for kind, v in outcomes.items() if isinstance(v, str)}
    named |= {"id": id_column, "ignored": ignore, "number": numbers, "category": categories}
    types = _declared_types(frame, named)
    columns = _columns(layout, frame, types)
    if not any(column.width for column in columns):
        raise InputError(f"{frame.title} has no feature; left out: {listed(_unasked(columns))}")
    agreed, marker = agreed_classes(layout, frame, target, labels, classes, unlabelled)
    event_value = None if event_value is None else as_text(event_value)
    schema = Schema(columns, target, agreed, marker, event_value, header=frame.is_named)
    return schema if labels is None else with_outcome_facts(layout, frame, schema, labels, event)


def warn_left_out(schema: Schema, report: Report) -> None:
    if names := _unasked(schema.columns):
        report.warn(
            f"left out of the study: {listed(names, _MOST_LISTED)}; to use a column, name it in "
            "numbers= or categories="
        )


def rescaled(comm: MPI.Intracomm, schema: Schema, reference: Frame) -> Schema:
    """With the centres and scales of another reference, where it has values. Collective."""
    names, layout = schema.names("number"), RowLayout.of(comm, reference.n_local)
    found = {c.name: c for c in _number_columns(layout, reference, names, set(names)) if c.width}
    return replace(schema, columns=tuple(found.get(c.name, c) for c in schema.columns))
