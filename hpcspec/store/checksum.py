"""Checksums that ranks compute in parts: our own files' Adler-32, and the CRC-32 of zip files."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from mpi4py import MPI

from hpcspec.store.zlibs import zlib

CHECKSUM = "adler32"
"""The name of the attribute that holds it."""

_MODULUS = 65521
_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31


def checksum(array: np.ndarray, so_far: int = 1) -> int:
    """Of the little-endian bytes, so that it notices a damaged byte order too."""
    ordered = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return zlib.adler32(ordered.reshape(-1).view(np.uint8).data, so_far)


def checksum_of_rows(comm: MPI.Comm, rows: np.ndarray, so_far: int = 1) -> int:
    """`checksum` of all ranks' rows, joined. Collective."""
    high, low = divmod(so_far, 1 << 16)
    for theirs, length in comm.allgather((checksum(rows), rows.nbytes)):
        high = (high + (theirs >> 16) + length * (low - 1)) % _MODULUS
        low = (low + (theirs & 0xFFFF) - 1) % _MODULUS
    return high << 16 | low


def _product(left: int, right: int) -> int:
    """Of two polynomials, modulo that of CRC-32. Their constant terms are the highest bits."""
    product = 0
    for bit in range(32):
        product ^= right if left & _ONE >> bit else 0
        right = right >> 1 ^ (_POLYNOMIAL if right & 1 else 0)
    return product


@lru_cache
def _shift(length: int) -> int:
    """x to the power of the number of bits in `length` bytes."""
    if length < 2:
        return _ONE >> 8 * length
    return _product(_product(_shift(length // 2), _shift(length // 2)), _shift(length % 2))


def joined_crc32(parts: Iterable[tuple[int, int]]) -> int:
    """That of consecutive runs of bytes, from each one's CRC-32 and length."""
    whole = 0
    for crc, length in parts:
        whole = crc ^ (whole and _product(whole, _shift(length)))
    return whole
