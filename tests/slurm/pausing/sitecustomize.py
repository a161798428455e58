"""On PYTHONPATH, this holds a job at a checkpoint until it is signalled, so it cannot end first."""

import os
import sys
import time
from pathlib import Path

saves_to_go = int(os.environ["PAUSE_AT_SAVE"])


def pause(event, arguments):
    global saves_to_go
    if event == "os.rename" and str(arguments[1]).endswith(".ckpt"):
        saves_to_go -= 1
        if saves_to_go == 0:
            Path(f"paused-{os.environ['SLURM_JOB_ID']}").touch()
            while not sys.modules["hpcspec.cli.stream_signal"].was_heard():
                time.sleep(0.02)


if "SLURM_RESTART_COUNT" not in os.environ:
    sys.addaudithook(pause)
