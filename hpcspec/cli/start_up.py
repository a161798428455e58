"""Loading a command quickly. More ranks do not shorten this part of a run."""

from __future__ import annotations

import atexit
import gc
from importlib import import_module
from types import ModuleType

import hpcspec


def claim_process() -> None:
    """Declare, before any library is loaded, that this process runs only one command."""
    hpcspec._is_command = True
    # Libraries stay to the end, so searching them for garbage is in vain: now, later and at exit.
    gc.disable()
    atexit.register(gc.freeze)


def load_command(name: str) -> ModuleType:
    """The module `hpcspec.cli.name`."""
    module = import_module(f"hpcspec.cli.{name}")
    if hpcspec._is_command:
        gc.freeze()
        gc.enable()
    return module
