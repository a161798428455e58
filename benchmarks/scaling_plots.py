"""Draw scaling studies: scaling_plots.py PICTURE TABLE..., with one row for each CSV table."""

from __future__ import annotations

import csv
import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from plots import picture

from hpcspec.plot.colours import FAINT, palette

Run = dict[str, str]
_LEVELS = ("points", "blocks", "rows")
# Stages below this share of every run are drawn as one.
_SLIGHT = 0.04


def runs_in(table: Path) -> list[Run]:
    with table.open() as file:
        return list(csv.DictReader(file))


def accuracy_of(run: Run) -> str:
    if run.get("nmi"):
        return f"NMI {float(run['nmi']):.3f}"
    return (
        f"{float(run['accuracy']):.1%} right" if run["accuracy"] else f"residual {run['residual']}"
    )


def _split_levels(run: Run) -> str:
    sizes = run["grid"].split("x") if "grid" in run else ["1"] * len(_LEVELS)
    return " and ".join(level for level, size in zip(_LEVELS, sizes, strict=True) if size != "1")


def _draw_efficiency(axes: Axes, runs: list[Run]) -> None:
    """On grids, a line from the baseline for each set of levels that is split."""
    axes.axhline(1, color=FAINT, linestyle="--")
    for levels in dict.fromkeys(map(_split_levels, runs[1:] or runs)):
        line = [runs[0], *(run for run in runs[1:] if _split_levels(run) == levels)]
        points = [(int(run["ranks"]), float(run["efficiency"])) for run in line]
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=levels)
    ranks = sorted({int(run["ranks"]) for run in runs})
    axes.set_xscale("log", base=2)
    axes.set_xticks(ranks, map(str, ranks))
    axes.minorticks_off()
    axes.set(xlabel="ranks", ylabel="efficiency", ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="lower left")


def _stages(runs: list[Run]) -> dict[str, np.ndarray]:
    def column(name: str) -> np.ndarray:
        return np.array([float(run[name] or 0) for run in runs])

    names = [name for name in runs[0] if name.endswith(" seconds") and name != "other seconds"]
    total = column("seconds")
    large = [name for name in names if (column(name) > _SLIGHT * total).any()]
    stages = {name.removesuffix(" seconds"): column(name) for name in large}
    return stages | {"the rest": total - sum(stages.values())}


def _draw_stages(axes: Axes, runs: list[Run], colours: dict[str, np.ndarray]) -> None:
    stages, ends = _stages(runs), np.zeros(len(runs))
    names = [f"{run.get('grid', run['ranks'])}: {int(run['samples']):,}" for run in runs]
    for stage, seconds in stages.items():
        axes.barh(names, seconds, left=ends, height=0.65, color=colours[stage], label=stage)
        ends = ends + seconds
    for place, (run, end) in enumerate(zip(runs, ends, strict=True)):
        axes.text(end, place, f" {end:.2f} s, {accuracy_of(run)}", va="center", fontsize=8)
    axes.invert_yaxis()
    ylabel = f"{'grid' if 'grid' in runs[0] else 'ranks'}: samples"
    axes.set(xlabel="seconds", ylabel=ylabel, xlim=(0, 1.55 * ends.max()))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.2)


def draw(path: Path, studies: dict[str, list[Run]]) -> None:
    """One row for each titled study. Runs without a time are left out."""
    timed = {title: [run for run in runs if run["seconds"]] for title, runs in studies.items()}
    if not (timed := {title: runs for title, runs in timed.items() if runs}):
        raise SystemExit("no run has a time")
    heights = [max(1.7, 0.8 + 0.22 * len(runs)) for runs in timed.values()]
    named = dict.fromkeys(stage for runs in timed.values() for stage in list(_stages(runs))[:-1])
    colours = dict(zip([*named, "the rest"], palette(len(named)), strict=True))
    with picture(path, heights, [1, 2.4]) as rows:
        for (left, right), (title, runs) in zip(rows, timed.items(), strict=True):
            _draw_efficiency(left, runs)
            _draw_stages(right, runs, colours)
            right.set_title(title, parse_math=False)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1].endswith(".csv"):
        sys.exit(__doc__)
    output, *tables = map(Path, sys.argv[1:])
    draw(
        output, {f"{table.resolve().parent.name}, {table.stem}": runs_in(table) for table in tables}
    )
