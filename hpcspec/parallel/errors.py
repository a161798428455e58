"""Failing together: bad input raises on every rank. Anything else is left to `aborting`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mpi4py import MPI


class InputError(ValueError):
    """The data or an option is at fault. Raised on every rank with the same message."""


class InputTypeError(InputError, TypeError):
    """An InputError for entries of the wrong type, where scikit-learn expects a TypeError."""


class ConvergenceError(RuntimeError):
    """A solver did not reach its tolerance. Raised on every rank with the same message."""


class DataWarning(UserWarning):
    """The result is valid, but something in the data deserves a look."""


def raise_together(
    comm: MPI.Comm, problem: str | None, kind: type[InputError] = InputError
) -> None:
    """Raise the lowest rank's `problem`, if any rank has one, on all ranks. Collective."""
    first = comm.allreduce(comm.size if problem is None else comm.rank, op=MPI.MIN)
    if first < comm.size:
        kind, problem = comm.bcast((kind, problem), root=first)
        raise kind(problem)


@contextmanager
def together(comm: MPI.Comm) -> Iterator[None]:
    """Spread an InputError from any rank to all. Collective; the body must not communicate."""
    problem, kind = None, InputError
    try:
        yield
    except InputError as error:
        problem, kind = str(error), type(error)
    raise_together(comm, problem, kind)


@contextmanager
def releasing(comm: MPI.Comm) -> Iterator[ExitStack]:
    """A stack for collective clean-ups. A rank that may be failing alone would hang in them."""
    with ExitStack() as owned:
        try:
            yield owned
        except BaseException as error:
            if comm.size > 1 and not isinstance(error, InputError | ConvergenceError):
                owned.pop_all()
            raise
