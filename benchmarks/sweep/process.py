"""python -m sweep.process BYTES MODULE ARGUMENTS: a command that notes its peak memory.

A parent's own figure would cover only the largest rank. BYTES, unless 0, caps the memory.
"""

import os
import resource
import runpy
import sys

if __name__ == "__main__":
    cap, module, *arguments = sys.argv[1:]
    if int(cap):
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        with open("/proc/self/status") as status, open(f"peak-{os.getpid()}", "w") as note:
            note.write(status.read().partition("VmHWM:")[2].split()[0])
