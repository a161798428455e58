"""Small dense factorisations whose result all ranks must share to the last bit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from mpi4py import MPI
from mpi4py.util import pkl5

Result = TypeVar("Result")


def on_first_rank(comm: MPI.Intracomm, function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)` as the first rank computes it, on every rank. Collective.

    Ranks with other processors or thread counts could each choose other signs or bases.
    """
    result = function(*arguments) if comm.rank == 0 else None
    return pkl5.Intracomm(comm).bcast(result)
