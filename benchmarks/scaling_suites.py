"""The studies of jobs/scaling.py on this machine, as tables and pictures."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from launcher import Launcher
from scaling_plots import Run, accuracy_of, draw, runs_in

_ROOT = Path(__file__).parents[1]
_DRIVER = _ROOT / "jobs/scaling.py"
_LIMITS_PER_STUDY = 20
_DENSE = "cmse --n-features 16 -- --pencil lpp --kernel rbf --n-landmarks {}"
# The samples for a rank in weak scaling, and the study. Strong scaling takes twice as many in all.
_STUDIES = {
    "Spectral, points in the plane": (750_000, "blobs --n-features 2 --separation 5"),
    "Spectral, block model": (1_000_000, "block-model"),
    "Multi-view": (50_000, "views"),
    "CMSE, sparse pencil": (20_000, "cmse"),
}
# The order of this pencil, and so the work on it, does not grow with the samples.
_ONLY_STRONG = {"CMSE, dense pencil": (5_000, _DENSE.format(1500))}
_COUNTED = {"sparse": "4000 cmse --", "dense": f"2000 {_DENSE.format(400)}"}
# By the number of points on the contour, where None is the default.
_COUNTED_GRIDS = {None: "1x1x1,4x2x2,16x1x1,16x2x1", 16: "16x1x1", 40: "16x1x1"}


def add_scaling_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("scaling").add_argument
    add("--ranks", nargs="+", type=int, help="in place of 1, 2, 4, ... up to --cores")
    add(
        "--plots",
        type=Path,
        default=_ROOT / "build/scaling",
        help="for the pictures and their data",
    )


def _study(
    launcher: Launcher, folder: Path, mode: str, options: list[str], words: str
) -> list[Run]:
    cores = min(launcher.cores, len(os.sched_getaffinity(0)))
    command = [sys.executable, str(_DRIVER), f"--mode={mode}", f"--cores={cores}", *options]
    command += [f"--launcher={word}" for word in launcher.mpirun(1)[:-2]]
    patient = replace(launcher, time_limit=_LIMITS_PER_STUDY * launcher.time_limit)
    patient.execute([*command, str(folder), *words.split()], threads=1)
    return runs_in(folder / f"{mode}.csv")


def _timed(mode: str, arguments: argparse.Namespace, launcher: Launcher) -> Iterator[list[str]]:
    yield ["Study", "Ranks or grid", "Samples", "Seconds", "Efficiency", "Accuracy"]
    options = [f"--repeats={launcher.repeats}"]
    options += [f"--ranks={','.join(map(str, arguments.ranks))}"] if arguments.ranks else []
    studies = {}
    for title, (samples, words) in (_STUDIES | (_ONLY_STRONG if mode == "strong" else {})).items():
        size = samples * (2 if mode == "strong" else 1)
        studies[title] = _study(launcher, arguments.plots / title, mode, options, f"{size} {words}")
        for run in studies[title]:
            cells = ["more ranks than cores", ""]
            if run["seconds"]:
                cells = [f"{float(run['seconds']):.2f}", f"{float(run['efficiency']):.0%}"]
            shape = run.get("grid", run["ranks"])
            yield [title, shape, f"{int(run['samples']):,}", *cells, accuracy_of(run)]
    draw(arguments.plots / f"{mode}-scaling.svg", studies)


def strong_scaling(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[list[str]]:
    return _timed("strong", arguments, launcher)


def weak_scaling(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[list[str]]:
    return _timed("weak", arguments, launcher)


def grid_counts(_arguments: argparse.Namespace, launcher: Launcher) -> Iterator[list[str]]:
    yield [
        "Pencil", "N", "Grid", "Solves", "Busiest group's", "Its share", "Its factorisations",
        "Its inertias", "Accuracy",
    ]  # fmt: skip
    for pencil, words in _COUNTED.items():
        for n_points, grids in _COUNTED_GRIDS.items():
            fixed = f" --n-points {n_points}" if n_points else ""
            options = [f"--grids={grids}"]
            for run in _study(launcher, launcher.scratch, "strong", options, words + fixed):
                share = f"1/{int(run['solves']) / int(run['most solves']):.3g}"
                solves = [run["solves"], run["most solves"], share]
                factors = [run["most factorisations"], run["most inertias"]]
                n = str(n_points or "default")
                yield [pencil, n, run["grid"], *solves, *factors, accuracy_of(run)]


SUITES = {suite.__name__: suite for suite in (strong_scaling, weak_scaling, grid_counts)}
