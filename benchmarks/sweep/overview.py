"""The whole sweep in a line for each fit, command or reader, and in one picture."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from plots import picture

from hpcspec.plot.colours import ACCENT, FAINT, PLAIN
from sweep import cells
from sweep.records import PEER, Figure, Records, Task

_LARGE_ROWS, _LEAD, _NEAR_LIMIT, _NOTICEABLE_SECONDS = 100_000, 2, 0.75, 0.05
_AFTER_A_FIT = {"predict": "New rows", "transform": "New rows", "save": "Save", "load": "Load"}
_GROUPS = ("Fit", "New rows", "Save", "Load", "Functions", "Readers", "Commands")


def _group(task: Task, step: str) -> str:
    if "fit" in task.steps:
        return _AFTER_A_FIT.get(step, "Fit")
    if not callable(task.ours):
        return "Commands"
    return "Readers" if step == "read" else "Functions"


@dataclass(frozen=True)
class Overview:
    records: Records
    rows: list[tuple[Task, str]]
    sizes: list[int]
    cores: int

    def _figures(self, task: Task, step: str, size: int) -> list[Figure]:
        """On all cores, of the peer, and on one rank."""
        return [self.records.get(task, step, size, side) or {} for side in (self.cores, PEER, 1)]

    def _verdict(self, task: Task, step: str, size: int) -> tuple[float, bool] | None:
        """The lead, and whether the row meets its target. None if there is nothing to compare."""
        ours, peer, _ = self._figures(task, step, size)
        if (lead := cells.lead(ours, peer)) is None:
            return None
        if size < _LARGE_ROWS:
            return lead, ours["seconds"] * (1 - lead) < _NOTICEABLE_SECONDS
        share = cells.nearest_limit(self.records, ours, self.cores)[0]
        return lead, lead >= _LEAD or share >= _NEAR_LIMIT

    def _speed(self, task: Task, step: str, size: int) -> str:
        if not (verdict := self._verdict(task, step, size)):
            return "-"
        lead, is_met = verdict
        text = ">" * ("over" in self._figures(task, step, size)[1])
        shown = lead if lead >= _LEAD else min(lead, _LEAD - 0.1)  # A miss must not round to a hit.
        text += f"{shown:.2g}" if lead < 10 else f"{lead:.0f}"
        return text if is_met else f"**{text}**"

    def _line(self, task: Task, step: str) -> list[str]:
        def speeds(of: str) -> str:
            return " / ".join(self._speed(task, of, size) for size in self.sizes)

        largest = max((size for size in self.sizes if size <= task.largest[0]), default=0)
        ours, peer, alone = self._figures(task, step, largest)
        scores = filter(None, [ours.get("score"), peer.get("score", "").rpartition(" ")[2]])
        later = {_group(task, other): speeds(other) for other in task.steps if step == "fit"}
        return [
            task.name if step in ("fit", "run", "read", "call") else f"{task.name}:{step}",
            task.peer_name.removeprefix("script: "),
            f"{cells.seconds(ours)} ({cells.seconds(alone)})",
            " / ".join(scores),
            speeds(step),
            *(later.get(group, "") for group in _GROUPS[1:4]),
        ]

    def table(self) -> Iterator[list[str]]:
        seconds = f"Seconds on {self.cores} ranks (on 1)"
        yield ["Row", "Peer", seconds, "Score / peer's", "Speed", *_GROUPS[1:4]]
        for task, step in self.rows:
            if _group(task, step) not in _GROUPS[1:4]:
                yield self._line(task, step)

    def draw(self, path: Path) -> None:
        """A dot for each row, and beside each group the count of those that meet the target."""
        with picture(path, [3], [1] * len(self.sizes)) as (panels,):
            for axes, size in zip(panels, self.sizes, strict=True):
                for place, group in enumerate(_GROUPS):
                    own = [row for row in self.rows if _group(*row) == group]
                    verdicts = list(filter(None, (self._verdict(*row, size) for row in own)))
                    leads, are_met = np.reshape(verdicts, (-1, 2)).T
                    heights = place + np.linspace(-0.3, 0.3, len(leads))
                    colours = np.where(are_met, PLAIN, ACCENT)
                    axes.scatter(np.clip(leads, 0.01, 100), heights, 9, colours)
                    axes.text(150, place, f"{are_met.sum():.0f}/{len(leads)}", va="center")
                axes.axvline(1, color=FAINT, zorder=0)
                axes.set(title=f"{size:,} rows", xscale="log", xlim=(0.008, 1500))
                axes.set_xticks([0.01, 0.1, 1, 10, 100], ["0.01", "0.1", "1", "10", "100"])
                axes.set_yticks(range(len(_GROUPS)), _GROUPS)
                axes.set(xlabel="The peer's time over hpcspec's", ylim=(len(_GROUPS) - 0.5, -0.5))
                axes.minorticks_off()
                axes.label_outer()
