"""The Adler-32 checksum of an array's bytes, which ranks can compute in parts."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.store.zlibs import zlib

CHECKSUM = "adler32"
"""The name of the attribute that holds it."""

_MODULUS = 65521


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
