"""Class labels and numeric targets, of which some may be missing."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.report import Report, warn_once
from hpcspec.parallel.rows import RowLayout

UNLABELLED = -1
"""The code of a row that has no class."""

Label = int | float | str


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray
    """The distinct labels of all ranks, sorted."""
    codes: np.ndarray
    """Each local row's place in `classes`, or UNLABELLED."""


def _as_array(y: Any, layout: RowLayout, name: str) -> np.ndarray:
    if y is None and layout.n_local:
        raise InputError(
            f"{name} is missing: this method requires y to be passed, but the target y is None; "
            "give each row a label, or NaN or None if it has none"
        )
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data.astype(object))
    try:
        values = np.asarray([] if y is None else y)
    except ValueError:
        raise InputError(f"{name} must have entries of one length") from None
    if values.dtype.kind in "US" and not isinstance(y, np.ndarray):
        values = np.asarray(y, dtype=object)  # NumPy would turn a NaN among strings into "nan".
    if values.ndim not in (1, 2) or len(values) != layout.n_local:
        raise InputError(
            f"{name} has shape {values.shape} on rank {layout.comm.rank}, which has "
            f"{layout.n_local} rows of X; every rank passes the labels of its own rows"
        )
    return values


def plain_value(value: Any) -> Any:
    """A Python scalar, with None for everything that means no label."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return value if value.strip() else None
    is_nan = isinstance(value, float) and value != value
    return None if is_nan or type(value).__name__ == "NAType" else value


def _is_marker(label: Any, marker: Any) -> bool:
    # In a column of strings, a marker such as -1 has become a string too.
    return label == marker or (isinstance(label, str) and label == str(marker))


def _check_unlabelled(unlabelled: Any) -> Any:
    """The value that marks a row as unlabelled, if any."""
    if not (unlabelled is None or isinstance(unlabelled, str | numbers.Real)):
        raise InputError(f"unlabelled must be a number, a string or None, not {unlabelled!r}")
    return None if unlabelled == "auto" else plain_value(unlabelled)


def _unique(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse. Small whole numbers are counted, which beats sorting."""
    if values.dtype.kind in "iuf" and len(values):
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        if low.is_integer() and max(-low, high) <= len(values):
            offsets = np.fmin(values, np.float64(high + 1), dtype=np.float64)  # NaN comes last.
            places = offsets.astype(np.int64)
            if (places == offsets).all():
                places -= int(low)
                is_used = np.bincount(places) > 0
                distinct = np.flatnonzero(is_used) + low
                distinct[distinct > high] = np.nan
                return distinct.astype(values.dtype), (np.cumsum(is_used) - 1)[places]
    return np.unique(values, return_inverse=True)


def _distinct_labels(values: np.ndarray, marker: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """This rank's labels, None among them, and each row's place in that list."""
    if values.ndim == 2 and values.shape[1] != 1 and len(values):
        raise InputError(f"{name} has {values.shape[1]} columns; class labels take one")
    if values.dtype.hasobject:
        seen: dict[Any, int] = {}
        try:
            places = np.array(
                [seen.setdefault(plain_value(v), len(seen)) for v in values.flat], int
            )
        except TypeError:
            raise InputError(f"{name} must hold one integer or string for each row") from None
        labels = list(seen)
    else:
        distinct, places = _unique(values.reshape(-1))
        labels = [plain_value(value) for value in distinct]
    labels = [None if marker is not None and _is_marker(v, marker) else v for v in labels]
    for label in labels:
        if not (label is None or isinstance(label, int | str)) and not (
            isinstance(label, float) and label.is_integer()
        ):
            raise InputError(
                f"{name} holds {label!r}, but class labels are integers, whole-valued floats or "
                "strings; for continuous targets pass target='numeric'"
            )
    return labels, places


def _refuse_ambiguous(classes: list[Label], name: str) -> None:
    if any(_is_marker(c, -1) for c in classes) and not (
        len(classes) == 2 and any(c in (1, "1", "+1") for c in classes)
    ):
        raise InputError(
            f"{name} holds -1, which may be a class or may mark rows that have none; pass "
            "unlabelled=-1 if it marks them, or unlabelled=None if it is a class"
        )


def encode_classes(y: Any, layout: RowLayout, unlabelled: Any = "auto", name: str = "y") -> Labels:
    """Number the classes of this rank's labels, alike on all ranks. Collective.

    NaN, None, an empty string and the value `unlabelled` mean no class. Under "auto", -1 is
    refused as ambiguous unless the labels are exactly -1 and +1.
    """
    marker = _check_unlabelled(unlabelled)
    with together(layout.comm):
        values = _as_array(y, layout, name)
        labels, places = _distinct_labels(values, marker, name)
    if values.ndim == 2:
        from sklearn.exceptions import DataConversionWarning

        hint = "A column-vector y was passed when a 1d array was expected; it was flattened"
        warn_once(layout.comm, hint, DataConversionWarning)
    found = [v for theirs in layout.comm.allgather(labels) for v in theirs if v is not None]
    examples = {isinstance(label, str): label for label in found}
    if len(examples) > 1:
        raise InputError(
            f"{name} mixes numbers and strings, such as {examples[False]!r} and "
            f"{examples[True]!r}; use one kind, or name the one that means no class in unlabelled="
        )
    classes = sorted(set(found))
    if unlabelled == "auto":
        _refuse_ambiguous(classes, name)
    code_of = {label: code for code, label in enumerate(classes)}
    codes = np.array([code_of.get(label, UNLABELLED) for label in labels], np.int64)
    return Labels(np.array(classes), codes[places])


def _as_numbers(values: np.ndarray, marker: Any, layout: RowLayout, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        cells = [None if _is_marker(v, marker) else v for v in map(plain_value, values.flat)]
        try:
            values = np.array(cells, np.float64).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must hold real numbers for target='numeric': {error}"
            ) from None
    targets = np.array(values[:, None] if values.ndim == 1 else values, np.float64)
    if isinstance(marker, numbers.Real):
        targets[(targets == marker).all(axis=1)] = np.nan
    faulty = ~(np.isfinite(targets).all(axis=1) | np.isnan(targets).all(axis=1))
    if faulty.any():
        raise InputError(
            f"{name} is infinite or partly missing in row {layout.start + faulty.argmax()} "
            "(counting from 0); a row's targets must be all finite, or all NaN"
        )
    return targets


def numeric_targets(
    y: Any, layout: RowLayout, unlabelled: Any = "auto", name: str = "y"
) -> np.ndarray:
    """This rank's targets, shape (rows, targets), with NaN in unlabelled rows. Collective."""
    marker = _check_unlabelled(unlabelled)
    with together(layout.comm):
        targets = _as_numbers(_as_array(y, layout, name), marker, layout, name)
    widths = sorted({width for rows, width in layout.comm.allgather(targets.shape) if rows})
    if len(widths) > 1:
        raise InputError(f"{name} has {widths[0]} columns on one rank and {widths[-1]} on another")
    return targets.reshape(len(targets), widths[0] if widths else 1)


def warn_if_measurements(labels: Labels, report: Report, remedy: str) -> None:
    """Numbers that make very many classes were probably meant as targets. Collective."""
    count, n_labelled = len(labels.classes), report.comm.allreduce(int((labels.codes >= 0).sum()))
    if labels.classes.dtype.kind in "if" and count > max(n_labelled / 3, 50):
        report.warn(
            f"{n_labelled:,} labels make {count:,} classes; if they are measurements, {remedy}"
        )
