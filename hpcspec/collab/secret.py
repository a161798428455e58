"""The study's secret, and all that is derived from it. Only workers run this."""

from __future__ import annotations

import hashlib
import hmac
import secrets

import numpy as np
import scipy
from mpi4py import MPI

SECRET_BYTES = 32


def fresh_secret(comm: MPI.Comm) -> bytes:
    """256 bits from the operating system, the same on all ranks. Collective."""
    return comm.bcast(secrets.token_bytes(SECRET_BYTES))


def tag(secret: bytes, purpose: str, text: str = "") -> str:
    """A digest of `text` that nobody can make, or test a guess against, without the secret."""
    return hmac.new(secret, f"{purpose}\0{text}".encode(), hashlib.sha256).hexdigest()


def uniforms(secret: bytes, purpose: str, count: int) -> np.ndarray:
    """Numbers in (0, 1) from SHAKE-256, which no library version can change."""
    stream = hashlib.shake_256(secret + purpose.encode()).digest(8 * count)
    return ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) * 2.0**-52


def normals(secret: bytes, purpose: str, n_rows: int, n_columns: int) -> np.ndarray:
    draws = uniforms(secret, purpose, n_rows * n_columns)
    return scipy.special.ndtri(draws).reshape(n_rows, n_columns)


def orthonormalised(columns: np.ndarray) -> np.ndarray:
    """Q of the one QR factorisation whose R has a positive diagonal."""
    Q, R = np.linalg.qr(columns)
    return Q * np.where(R.diagonal() < 0, -1, 1)
