"""The `hpcspec` command. Nothing imports MPI or NumPy until the arguments have been parsed."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        from hpcspec.cli.dispatch import dispatch

        return dispatch(arguments)
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            _fail_with_all_ranks()
        raise


def _fail_with_all_ranks() -> None:
    """Start MPI if need be: a launcher may wait for ever if a rank leaves before it has joined."""
    from hpcspec.cli.launcher import launched_ranks

    if launched_ranks() > 1:
        from hpcspec.parallel.aborting import abort_on_failure

        abort_on_failure()
