"""From the words of a command to the code that carries it out."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence

from hpcspec import _imported
from hpcspec.cli.arguments import UsageError
from hpcspec.cli.launcher import launched_ranks
from hpcspec.cli.parser import parse
from hpcspec.cli.start_up import claim_process
from hpcspec.cli.stream_signal import listen_if_checkpointing


def dispatch(arguments: Sequence[str] | None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    listen_if_checkpointing(words)
    try:
        request = parse(words)
    except UsageError as error:
        if launched_ranks() == 1:
            print(f"hpcspec: error: {error}", file=sys.stderr)
            return 2
        return _imported("hpcspec.cli.session").fail(error, 2)
    if isinstance(request, Namespace) and request.command == "doctor":
        from hpcspec.cli import doctor  # It must work where MPI does not.

        return doctor.run(request)
    if arguments is None and "numpy" not in sys.modules:  # Otherwise the process is a script's.
        claim_process()
    return _imported("hpcspec.cli.session").run(request)
