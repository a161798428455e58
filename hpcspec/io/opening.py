"""Opening a file that may be compressed, or unreadable."""

from __future__ import annotations

import bz2
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpcspec.parallel.errors import InputError
from hpcspec.store import zlibs

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": zlibs.gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into an InputError."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, zlibs.zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read {path}: {' '.join(cause.split())}") from None
    except MemoryError:
        raise InputError(
            f"cannot read {path}: there is not enough memory; if it is small, it is damaged"
        ) from None


def read_into(descriptor: int, space: memoryview, place: int) -> None:
    """Fill `space` with the bytes of an open file from `place` on."""
    while (count := os.preadv(descriptor, [space], place)) < len(space):
        if not count:
            raise EOFError("it ends before its last row")
        space, place = space[count:], place + count


def _decompressor(path: Path) -> Callable[..., Any] | None:
    with open(path, "rb") as stream:
        start = stream.read(10)
    return next((one for mark, one in _DECOMPRESSORS.items() if re.match(mark, start)), None)


def is_compressed(path: Path) -> bool:
    return _decompressor(path) is not None


def open_bytes(path: Path) -> Any:
    """The file's bytes, decompressed as they are read."""
    return (_decompressor(path) or open)(path, "rb")


def plain_size(path: Path) -> int:
    """The number of bytes that `open_bytes` gives; an estimate if the file is compressed."""
    size, decompressor = path.stat().st_size, _decompressor(path)
    if decompressor is None:
        return size
    with open(path, "rb") as packed, decompressor(packed) as stream:
        return len(stream.read(1 << 21)) * size // packed.tell()
