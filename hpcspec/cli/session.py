"""Running a command under MPI, so that every kind of failure ends the whole job."""

from __future__ import annotations

import os
import time
import warnings
from argparse import Namespace
from collections.abc import Callable

from mpi4py import MPI

from hpcspec.cli.console import say
from hpcspec.cli.launcher import is_first_launched, launch_problem
from hpcspec.cli.parser import Request
from hpcspec.cli.progress import showing_progress
from hpcspec.cli.start_up import load_command
from hpcspec.cli.stream_signal import STOPPED_STATUS, Stopped
from hpcspec.parallel.aborting import PATIENCE_SECONDS, abort, abort_on_failure, all_ranks_arrive
from hpcspec.parallel.errors import ConvergenceError, DataWarning, InputError


def fail(error: object, status: int, kind: str = "error") -> int:
    """Report once an error that every rank should have, and return `status`."""
    world = MPI.COMM_WORLD
    if not all_ranks_arrive():
        abort(status, lambda: say(kind, error))
    is_copy = launch_problem(world.size) is not None and not is_first_launched()
    if is_copy:
        time.sleep(PATIENCE_SECONDS)  # A launcher may kill the first copy when another fails.
    elif world.rank == 0:
        say(kind, error)
    world.Barrier()
    return status


def _pass_to_petsc(options: dict[str, str | None]) -> None:
    # PETSc would list unused options on stdout, after the JSON; the summary names them instead.
    words = ["-options_left 0", os.environ.get("PETSC_OPTIONS", "")]
    for name, value in options.items():
        words += [name] if value is None else [name, f'"{value}"' if " " in value else value]
    os.environ["PETSC_OPTIONS"] = " ".join(words).strip()


def guarded(work: Callable[[], object], quiet: bool) -> int:
    """Do a command's `work` and return the exit status. Unforeseen exceptions abort the job."""
    abort_on_failure()
    if problem := launch_problem(MPI.COMM_WORLD.size):
        return fail(problem, 2)
    speaks = MPI.COMM_WORLD.rank == 0 and not quiet
    try:
        with warnings.catch_warnings(), showing_progress(speaks):
            warnings.simplefilter("ignore", DataWarning)  # The summary lists them.
            work()
    except Stopped as stop:
        return fail(stop, STOPPED_STATUS, "stopped")
    except InputError as error:
        return fail(error, 2)
    except ConvergenceError as error:
        return fail(error, 1)
    return 0


def run(request: Request | Namespace) -> int:
    """Carry out `request` and return the exit status."""
    module = request.command
    if isinstance(request, Request):
        module = "stream_fit" if request.method.streams else module
        if request.petsc_options:
            _pass_to_petsc(request.petsc_options)
    return guarded(lambda: load_command(module).run(request), request.quiet)
