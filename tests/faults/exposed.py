"""`python exposed.py FOLDER ARGUMENT...` is `python ARGUMENT...`, for a rank that a trial may hit.

It leaves its process id in FOLDER, and on SIGUSR2 raises what FOLDER/raise names, wherever it is.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

RAISED = {
    "RuntimeError": RuntimeError("injected"),
    "MemoryError": MemoryError(),
    "KeyboardInterrupt": KeyboardInterrupt(),
    "SystemExit": SystemExit(3),
}


def main(folder, first, *rest):
    def fail(*_):
        raise RAISED[(folder / "raise").read_text()]

    signal.signal(signal.SIGUSR2, fail)
    rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]
    (folder / f"rank-{rank}").symlink_to(str(os.getpid()))  # Unlike a file, it is never empty.
    if first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__")
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
