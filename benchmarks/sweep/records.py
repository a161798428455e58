"""What a row is, and the file of figures to which a run appends."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PEER = 0
"""A side is this or a number of ranks."""
Figure = dict[str, Any]
"""`seconds`, `megabytes`, `score` and `needs`; or `over`, a time limit; or `failed`, a reason."""
_SHORT_SECONDS = 3


@dataclass(frozen=True)
class Task:
    """Steps that run in order on one input. Each is a row of the tables."""

    what: str
    data: str
    steps: tuple[str, ...]
    ours: Any
    """A function of a `Clock`, or for commands a tuple of `Step`."""
    peer: Any = None
    peer_name: str = ""
    files: tuple[str, ...] = ()
    largest: tuple[float, str] = (float("inf"), "")
    """The most rows that it is run on, and why."""
    in_our_environment: bool = False
    """Whether the peer runs there, since it is quicker there or needs Arrow."""
    is_default: bool = True

    @property
    def name(self) -> str:
        return f"{self.what}/{self.data}"

    def owner(self, side: int) -> str:
        """Tasks with one peer and one input share that peer's figures."""
        return f"{self.peer_name}/{self.data}/{self.files}" if side == PEER else self.name


def best(measure: Callable[[], tuple[Figure, bool]], repeats: int, always: bool = False) -> Figure:
    """A long run counts once, and short ones by their best. One that compiled does not count.

    `measure` gives a figure and whether it compiled. The memory is that of the last run.
    """
    figure, has_compiled = measure()
    if has_compiled:
        figure = measure()[0]
    for _ in range(repeats - 1 if always or figure["seconds"] < _SHORT_SECONDS else 0):
        again = measure()[0]
        figure = again | {"seconds": min(figure["seconds"], again["seconds"])}
    return figure


class Records:
    """JSON lines, of which a later one replaces an earlier one."""

    def __init__(self, path: Path) -> None:
        self.path, self._figures, self._read = path, {}, 0
        path.touch()

    def add(self, task: Task, step: str, size: int, side: int, figure: Figure | None) -> None:
        """None forgets the figure."""
        line = {"task": task.owner(side), "step": step, "size": size, "side": side}
        figure = figure and figure | {"when": time.time()}
        with self.path.open("a") as file:
            print(json.dumps(line | {"figure": figure}), file=file)

    def get(self, task: Task, step: str, size: int, side: int) -> Figure | None:
        with self.path.open("rb") as file:  # Workers append too.
            file.seek(self._read)
            for *key, figure in (json.loads(line).values() for line in file):
                self._figures[tuple(key)] = figure
            self._read = file.tell()
        return self._figures.get((task.owner(side), step, size, side))

    def missing(self, task: Task, size: int, side: int) -> list[str]:
        return [step for step in task.steps if not self.get(task, step, size, side)]
