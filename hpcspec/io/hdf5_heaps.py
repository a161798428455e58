"""Reading HDF5's text of variable length, which lies in heaps that the library trusts.

If an object in a damaged heap has the size zero, the library steps over it for ever, and cannot
be interrupted. So it gets such text through a file that checks each heap first.
"""

from __future__ import annotations

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

_HEADER_BYTES = 16
_index_and_size = struct.Struct("<H6xQ").unpack_from
# Objects of up to 64 bytes, over which Python would step several times more slowly.
_SHORT = (rb"[\x%02x-\x%02x]\0{7}.{%d}" % (size - 7, size, size) for size in range(8, 65, 8))
# The bound limits the matcher's stack. Early Pythons 3.11 end a possessive repeat at a wrong place.
_past_short_objects = re.compile(rb"(?s)(?:(?!\0\0).{8}(?:%b)){0,1000}" % b"|".join(_SHORT)).match


class _HeapCheckingFile(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        offset, count = self.tell(), super().readinto(buffer) or 0
        if count >= _HEADER_BYTES and bytes(memoryview(buffer)[:5]) == b"GCOL\1":
            size = min(_index_and_size(buffer)[1], os.fstat(self.fileno()).st_size)
            _check_heap(os.pread(self.fileno(), size, offset))
        return count


def _check_heap(heap: bytes) -> None:
    place, last = _HEADER_BYTES, len(heap) - _HEADER_BYTES
    while (place := _past_short_objects(heap, place).end()) <= last:  # type: ignore[union-attr]
        index, size = _index_and_size(heap, place)
        # The free space has the index 0, and its size includes its header.
        place += _HEADER_BYTES + (size + 7 & -8) if index else size
        if place > len(heap) or not (index or size):
            raise OSError("a heap of its text is damaged")


@contextmanager
def with_checked_heaps(node: Any) -> Iterator[Any]:
    """The same group or dataset, opened anew."""
    with _HeapCheckingFile(node.file.filename) as stream, h5py.File(stream, "r") as file:
        yield file[node.name]


def attribute(node: Any, name: str, default: Any = None) -> Any:
    if name not in node.attrs:
        return default
    with with_checked_heaps(node) as checked:
        return checked.attrs[name]
