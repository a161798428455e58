"""Random numbers as a hash of (seed, global row, column), so the rank count is invisible."""

from __future__ import annotations

import hashlib
import numbers
import secrets

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def shared_seed(comm: MPI.Comm, random_state: object) -> int:
    """One integer seed for all ranks, from a scikit-learn style `random_state`. Collective."""
    if isinstance(random_state, numbers.Integral):
        seed = int(random_state)
    elif isinstance(random_state, np.random.RandomState | np.random.Generator):
        seed = int.from_bytes(random_state.bytes(4), "little")
    elif random_state is None:
        seed = secrets.randbits(32)
    else:
        raise InputError(
            f"random_state must be an integer, a NumPy generator or None, not {random_state!r}"
        )
    return comm.bcast(seed)


def substream(seed: int, purpose: str) -> int:
    """An independent seed for one named use of `seed`."""
    digest = hashlib.blake2b(f"{seed}/{purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _scramble(state: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser, in place. It is a bijection, so distinct rows never tie."""
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def row_hashes(seed: int, rows: np.ndarray) -> np.ndarray:
    """One uint64 per global row number."""
    return _scramble(rows.astype(np.uint64) * _GOLDEN_RATIO + np.uint64(substream(seed, "row")))


def _words(seed: int, rows: np.ndarray, count: int) -> np.ndarray:
    steps = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN_RATIO
    return _scramble(row_hashes(seed, rows)[:, None] + steps)


def uniform(seed: int, rows: np.ndarray, n_columns: int) -> np.ndarray:
    """Numbers in (0, 1), shape (len(rows), n_columns). More columns keep the earlier ones."""
    return ((_words(seed, rows, n_columns) >> np.uint64(12)) + 0.5) * 2.0**-52


def bits(seed: int, rows: np.ndarray, n_columns: int) -> np.ndarray:
    """Zeros and ones as uint8, shape (len(rows), n_columns). More columns keep the earlier ones."""
    words = _words(seed, rows, -(-n_columns // 64)).astype("<u8", copy=False)
    return np.unpackbits(words.view(np.uint8), axis=1, count=n_columns)


def signs(seed: int, rows: np.ndarray, n_columns: int) -> np.ndarray:
    """`bits` as float64 values of +1 and -1."""
    return 1.0 - 2.0 * bits(seed, rows, n_columns)


class RowSample:
    """The `count` rows of lowest hash among all ranks' `rows` (global numbers). Collective."""

    def __init__(self, comm: MPI.Comm, seed: int, rows: np.ndarray, count: int) -> None:
        self.comm = comm
        hashes = row_hashes(seed, rows)
        # Hashes are uniform, so a cut a little above the expected one spares nearly all traffic.
        share = (count + 8 * count**0.5 + 32) / max(comm.allreduce(len(rows)), 1)
        cut = np.uint64(min(int(share * 2.0**64), 2**64 - 1))
        shortlist = np.flatnonzero(hashes <= cut)
        lowest = np.sort(all_rows(comm, hashes[shortlist]))[:count]
        self.local = shortlist[hashes[shortlist] <= lowest.max(initial=0)]
        """Positions of this rank's sampled rows."""
        self.order = np.argsort(all_rows(comm, hashes[self.local]))
        """What puts the sampled rows, gathered in rank order, into hash order."""

    def gather(self, values: np.ndarray) -> np.ndarray:
        """The sampled rows of `values` on every rank, in hash order. Collective."""
        return self.joined(values[self.local])

    def joined(self, sampled: np.ndarray) -> np.ndarray:
        """`gather` for an array of only this rank's sampled rows. Collective."""
        return all_rows(self.comm, sampled)[self.order]
