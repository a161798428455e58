"""The tagged elements of a version 5 file, as far as SciPy needs a guard.

SciPy cannot list a file that holds an object, such as a table, and a damaged tag can crash it.
"""

from __future__ import annotations

import math
import os
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from hpcspec.io.matlab.variables import Variable
from hpcspec.store.zlibs import zlib

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMBERS = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_DATA_TYPES = frozenset([*_NUMBERS, 16, 17, 18])
_KINDS = {1: "cell", 2: "struct", 4: "char", 5: "sparse"} | dict.fromkeys(range(6, 16), "dense")
_OPAQUE, _COMPLEX_FLAG = 17, 1 << 11
_BLOCK_BYTES = 1 << 18


class Element(NamedTuple):
    """Where a variable lies in the file."""

    start: int
    stop: int
    byte_order: str
    is_compressed: bool
    unpacked_bytes: int
    values: tuple[int, np.dtype] | None
    """Their place in it and their type, if it is a dense matrix that is not compressed."""


def _tag(raw: bytes, order: str) -> tuple[int, int, int]:
    """The element's type, where its data starts, and their length."""
    kind, length = struct.unpack_from(f"{order}II", raw)
    return (kind & 0xFFFF, 4, kind >> 16) if kind >> 16 else (kind, 8, length)


def _padded(length: int) -> int:
    return length + -length % 8


def _described(head: bytes, order: str) -> tuple[Variable, int]:
    """The variable whose element starts with `head`, and where its contents start."""
    fields: list[bytes] = []
    place = 8
    while len(fields) < 3:  # The flags, the shape and the name.
        _, start, length = _tag(head[place:], order)
        fields.append(head[place + start : place + start + length])
        place += _padded(start + length)
    flags = struct.unpack_from(f"{order}I", fields[0])[0]
    if flags & 0xFF == _OPAQUE:  # It has no shape.
        return Variable((fields[1].decode("latin1"),), "object"), place
    kind = "complex" if flags & _COMPLEX_FLAG else _KINDS.get(flags & 0xFF, "object")
    shape = struct.unpack(f"{order}{len(fields[1]) // 4}i", fields[1])
    return Variable((fields[2].decode("latin1"),), kind, shape), place


def _values(
    head: bytes, order: str, place: int, shape: tuple[int, ...]
) -> tuple[int, np.dtype] | None:
    """The place and type of the numbers under the tag at `place`, if they fill the shape."""
    kind, offset, length = _tag(head[place : place + 8].ljust(8, b"\0"), order)
    if kind not in _NUMBERS or len(shape) != 2 or min(shape) < 1:
        return None
    dtype, is_inside = (
        np.dtype(order + _NUMBERS[kind]),
        place + offset + length <= 8 + _tag(head, order)[2],
    )
    return (
        (place + offset, dtype)
        if is_inside and length == math.prod(shape) * dtype.itemsize
        else None
    )


def list_elements(stream: BinaryIO) -> dict[Variable, Element]:
    """Every variable, from its first bytes alone."""
    order = "<" if stream.read(_HEADER_BYTES).endswith(b"IM") else ">"
    found, start, end = {}, _HEADER_BYTES, stream.seek(0, os.SEEK_END)
    while start < end:
        stream.seek(start)
        head = stream.read(_BLOCK_BYTES)
        kind, _, length = _tag(head.ljust(8, b"\xff"), order)
        stop = start + 8 + length
        if stop > end:
            raise ValueError("it ends within a variable")
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(head[8:], 1024)
        inner, _, unpacked = _tag(head, order)
        if inner != _MATRIX:
            raise ValueError(f"no variable starts at byte {start}")
        variable, place = _described(head, order)
        is_raw = kind == _MATRIX and variable.kind == "dense"
        values = _values(head, order, place, variable.shape) if is_raw else None
        if variable.steps[0]:  # The one without a name is the workspace of objects.
            found[variable] = Element(start, stop, order, kind == _COMPRESSED, unpacked, values)
        start = stop
    return found


def _check_sum(stream: BinaryIO, element: Element) -> None:
    unpacker = zlib.decompressobj()
    stream.seek(element.start + 8)
    while not unpacker.eof:
        packed = unpacker.unconsumed_tail or stream.read(_BLOCK_BYTES)
        if not unpacker.decompress(packed, _BLOCK_BYTES) and not packed:
            raise ValueError("it ends within a variable")


def _check_tags(stream: BinaryIO, start: int, stop: int, order: str, nests: bool = True) -> int:
    """Check the elements from `start` to `stop`, and count them."""
    count = 0
    while start < stop:
        stream.seek(start)
        head = stream.read(32)
        kind, offset, length = _tag(head, order)
        end = start + offset + length
        if end > stop or not (kind in _DATA_TYPES or (kind == _MATRIX and nests)):
            raise ValueError(f"the element at byte {start} makes no sense")
        if kind == _MATRIX and length:
            flags = struct.unpack_from(f"{order}I", head, 16)[0]
            if flags & 0xFF != _OPAQUE and _tag(head[24:], order)[2] < 8:
                raise ValueError(f"the matrix at byte {start} lacks its shape")
            values = {"char": 1, "dense": 1, "sparse": 3}.get(_KINDS.get(flags & 0xFF, ""))
            found = _check_tags(stream, start + offset, end, order, nests=not values)
            if values and found < 3 + values + bool(flags & _COMPLEX_FLAG):
                raise ValueError(f"the matrix at byte {start} lacks its values")
        start, count = start + _padded(offset + length), count + 1
    return count


def check_element(stream: BinaryIO, element: Element) -> None:
    """Raise a built-in error, or zlib's, if the variable is damaged."""
    if element.is_compressed:
        _check_sum(stream, element)
    else:
        _check_tags(stream, element.start, element.stop, element.byte_order)
