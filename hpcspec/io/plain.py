"""Parsing blocks of full lines without quotes or padding, several times faster than Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hpcspec.io.careful import Column
from hpcspec.io.cells import EMPTY_CELLS, WHITESPACE
from hpcspec.io.decimals import MOST_DIGITS, append_digits, as_lines, borrowed, count_of, number_at
from hpcspec.io.dialect import Dialect
from hpcspec.io.pieces import empty_piece
from hpcspec.parallel.jit import kernel

_MINUS, _N, _A, _QUOTE, _SPACE, _RETURN, _LINE_FEED, _TAB = b'-na" \r\n\t'
_ONE = np.uint64(1)
_UNUSED = -1
"""The slot of a column that is skipped. Numbers have the slots above it, and texts those below."""


@kernel
def _parse(
    text: np.ndarray, separator: int, other: int, point: int, is_whole: bool, slots: np.ndarray,
    numbers: np.ndarray, letters: np.ndarray, offsets: np.ndarray, gaps: np.ndarray,
) -> bool:  # fmt: skip
    """Whether all is plain. Any `gaps` get each row's missing numbers, then its empty cells."""
    at, text = np.uint64(0), borrowed(text)
    for row in range(numbers.shape[1]):
        for column in range(len(slots)):
            slot, first = slots[column], at
            if slot <= _UNUSED:
                while text[at] >= _SPACE and text[at] != separator and text[at] != _QUOTE:
                    at += _ONE
                if at == first or text[first] == _SPACE:
                    return False
                if slot < _UNUSED:
                    which = _UNUSED - 1 - slot
                    end = np.int64(offsets[which, row])
                    for place in range(np.int64(first), np.int64(at)):
                        letters[which, end] = text[place]
                        end += 1
                    offsets[which, row + 1] = end
            elif is_whole:
                sign = 1
                if text[at] == _MINUS:  # Ids are seldom negative, so the digits need not wait.
                    first, sign = at + _ONE, -1
                    at, digits = append_digits(text, first, np.uint64(0))
                else:
                    at, digits = append_digits(text, first, np.uint64(0))
                if not 0 < np.int64(at - first) < MOST_DIGITS:
                    return False
                numbers[np.uint64(slot), row] = sign * np.int64(digits)
            else:
                at, value = number_at(text, at, point)
                if np.isnan(value):
                    if at != first or not len(gaps):
                        return False
                    if text[at] | 32 == _N and text[at + _ONE] | 32 == _A:
                        at += np.uint64(2 + (text[at + np.uint64(2)] | 32 == _N))
                    gaps[0, row] += 1
                    gaps[1, row] += at == first
                    value = np.nan  # Its sign is that of all other parsers.
                numbers[np.uint64(slot), row] = value
            if column == len(slots) - 1:
                at += np.uint64(text[at] == _RETURN)
                if text[at] != _LINE_FEED:
                    return False
            elif text[at] != separator and text[at] != other:
                return False
            at += _ONE
    return True


def _strings(letters: np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [pa.py_buffer(part.copy()) for part in (offsets, letters[: offsets[-1]])]
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, *buffers])
    strings.validate(full=True)
    return strings


class PlainParser:
    """For `columns` of numbers and of text. `is_whole` says that the numbers are integers."""

    def __init__(self, dialect: Dialect, columns: Sequence[Column], is_whole: bool) -> None:
        self._indices = [column.index for column in columns]
        texts = [column.index for column in columns if column.kind in ("text", "label")]
        numbers = [column for column in columns if column.index not in texts]
        self._n_texts, self._n_numbers, self._is_whole = len(texts), len(numbers), is_whole
        self._slots = np.full(dialect.width, _UNUSED)
        self._slots[texts] = _UNUSED - 1 - np.arange(len(texts))
        self._slots[[column.index for column in numbers]] = np.arange(len(numbers))
        self._are_features = all(column.is_any_number for column in numbers)
        self._may_lack = self._are_features and all(column.may_lack for column in numbers)
        self._may_be_empty = self._are_features and all(column.may_be_empty for column in numbers)
        self._has_empty_cells = dialect.separator != WHITESPACE and dialect.width > 1
        separator, point = ord(dialect.separator), ord(dialect.decimal)
        other = _TAB if dialect.separator == WHITESPACE else separator
        self._marks = separator, other, -1 if point == separator else point

    def _forms(self, missing: np.ndarray, empty: np.ndarray) -> np.ndarray:
        is_absent = missing == self._n_numbers
        if (
            (is_absent.any() and not self._may_lack)
            or (missing[~is_absent].any() and not self._may_be_empty)
            or (empty.any() and not self._has_empty_cells)
        ):
            raise pa.ArrowInvalid("a value is missing")
        return (empty == len(self._slots)) * np.int8(EMPTY_CELLS)

    def parse(self, data: bytes) -> tuple[list[Any], np.ndarray | None, np.ndarray]:
        """The columns, any features side by side, and the lines' forms; or else ArrowInvalid."""
        text = as_lines(data)
        n = count_of(text, _LINE_FEED)
        if not n * len(self._slots) <= len(text) < 2**31:
            raise pa.ArrowInvalid("cells are absent, or too long for 32-bit offsets")
        if self._are_features and self._n_numbers:
            numbers = (piece := empty_piece((n, self._n_numbers), np.float64)).T
        else:
            piece, numbers = None, np.empty((self._n_numbers, n), int if self._is_whole else float)
        letters = np.empty((self._n_texts, len(text)), np.uint8)
        offsets = np.zeros((self._n_texts, n + 1), np.int32)
        has_gaps = self._n_numbers and (self._may_lack or self._may_be_empty)
        gaps = np.zeros((2 if has_gaps else 0, n), np.int32)
        outputs = numbers, letters, offsets, gaps
        if not _parse(text, *self._marks, self._is_whole, self._slots, *outputs):
            raise pa.ArrowInvalid("a line is not plain")
        forms = self._forms(*gaps) if has_gaps else np.zeros(n, np.int8)
        texts = list(map(_strings, letters, offsets))
        slots = self._slots[self._indices].tolist()
        return [numbers[s] if s > _UNUSED else texts[_UNUSED - 1 - s] for s in slots], piece, forms
