"""Decimal numbers in ASCII as correctly rounded floats, for kernels."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hpcspec.parallel.jit import inlined, intrinsic, kernel
from hpcspec.parallel.lowering import Lowering, array_data
from hpcspec.parallel.simd import lowest_one

MOST_DIGITS = 19
"""That always fit 64 bits."""
LARGEST_POWER = 250
"""Of ten. Within it, nothing here overflows or underflows."""

_EXACT_DIGITS, _EXACT_POWER = np.uint64(2**53), 22
_TENS = [Fraction(10) ** power for power in range(-LARGEST_POWER, LARGEST_POWER + 1)]
_HIGH = np.array([float(ten) for ten in _TENS])
_LOW = np.array([float(ten - Fraction(float(ten))) for ten in _TENS])
_DOUBT = 2.0**-85
_MINUS, _PLUS, _ZERO, _EXPONENT = b"-+0e"
_ONE, _EIGHT = np.uint64(1), np.uint64(8)
_SHIFTS = np.array([10**count for count in range(9)], np.uint64)


@intrinsic
def _fused(_typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, rounded once on any processor."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _context, builder, _signature, terms: builder.fma(*terms)


@intrinsic
def borrowed(_typing: Any, array: Any) -> Lowering:
    """An argument of a kernel, without the counting of references that can halve its speed."""

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), lower


@intrinsic
def _word_at(_typing: Any, text: Any, at: Any) -> Lowering:
    """Eight bytes, the first of them lowest."""

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        place = builder.gep(array_data(context, builder, text, arguments[0]), [arguments[1]])
        word = builder.load(builder.bitcast(place, ir.IntType(64).as_pointer()), align=1)
        return word if np.little_endian else builder.bswap(word)

    return types.uint64(text, types.uint64), lower


@kernel
def _digit_run(word: np.uint64) -> tuple[np.uint64, np.uint64]:
    """How many digits start the word, and their value. A branch on each would be mispredicted."""
    word ^= np.uint64(0x3030303030303030)
    others = ((word + np.uint64(0x7676767676767676)) | word) & np.uint64(0x8080808080808080)
    last = lowest_one(np.int64(others >> _ONE | _ONE << np.uint64(63)))
    count = np.uint64(last + 1) >> np.uint64(3)
    half = (_EIGHT - count) << np.uint64(2)
    word = word << half << half
    word = (word * np.uint64(10 << 8 | 1) >> _EIGHT) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return count, word * np.uint64(10_000 << 32 | 1) >> np.uint64(32)


@kernel
def _one_by_one(text: np.ndarray, at: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    while True:
        digit = np.uint64(text[at]) - np.uint64(_ZERO)
        if digit > np.uint64(9):
            return at, value
        at, value = at + _ONE, value * np.uint64(10) + digit


@kernel
def append_digits(text: np.ndarray, at: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Where the digits from `at` on end, and `value` followed by them."""
    while np.int64(at) + 8 < len(text):
        count, run = _digit_run(_word_at(text, at))
        at, value = at + count, value * _SHIFTS[count] + run
        if np.uint64(text[at]) - np.uint64(_ZERO) > np.uint64(9):
            return at, value
    return _one_by_one(text, at, value)


@kernel
def scaled(digits: np.uint64, power: int) -> float:
    """The float nearest to digits * 10**power, or NaN if that is too near a tie to tell."""
    if digits <= _EXACT_DIGITS and -_EXACT_POWER <= power <= 0:  # Only the quotient is rounded.
        return np.int64(digits) / _HIGH[np.uint64(LARGEST_POWER - power)]
    # With each factor as a sum of two floats, the product is right to about 93 bits.
    tail = digits & np.uint64(2047 if digits > _EXACT_DIGITS else 0)
    head, place = np.float64(digits - tail), np.uint64(LARGEST_POWER + power)
    product = head * _HIGH[place]
    rest = _fused(head, _HIGH[place], -product) + (head * _LOW[place] + tail * _HIGH[place])
    below, above = product + (rest - product * _DOUBT), product + (rest + product * _DOUBT)
    return below if below == above else np.nan


@inlined
def number_at(text: np.ndarray, at: np.uint64, point: int) -> tuple[np.uint64, float]:
    """Where a number ends, and its value; NaN if it is none, or needs more care."""
    is_negative = text[at] == _MINUS
    first = start = at + np.uint64(is_negative)
    at, digits = _one_by_one(text, first, np.uint64(0))
    count, power = np.int64(at - first), np.int64(0)
    if text[at] == point:
        first = at + _ONE
        at, digits = append_digits(text, first, digits)
        power = -np.int64(at - first)
    while count - power > MOST_DIGITS and text[start] in (_ZERO, point):
        count, start = count - (text[start] == _ZERO), start + _ONE
    is_plain = 0 < count - power <= MOST_DIGITS
    if text[at] | 32 == _EXPONENT:
        sign = text[at + _ONE]
        first = at + _ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        at, exponent = _one_by_one(text, first, np.uint64(0))
        is_plain &= 0 < np.int64(at - first) <= 3
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    value = scaled(digits, power) if is_plain and abs(power) <= LARGEST_POWER else np.nan
    return at, value * (1.0 - 2.0 * is_negative)


@kernel
def count_of(text: np.ndarray, letter: int) -> int:
    count = 0
    for start in range(0, len(text), 1 << 14):
        part, own = text[start : start + (1 << 14)], np.int16(0)  # Narrow sums fill the vectors.
        for at in range(len(part)):
            own = np.int16(own + (part[at] == np.uint8(letter)))
        count += int(own)
    return count


def as_lines(data: bytes) -> np.ndarray:
    """Text for kernels, whose loops all stop at the line feed in which it ends."""
    return np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
