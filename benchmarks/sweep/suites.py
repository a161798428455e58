"""The sweep's tables. Each suite first measures what its rows lack."""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from launcher import Launcher
from suites import saved_cases

from sweep import cells, commands
from sweep.calls import CALLS
from sweep.driver import PATIENCE, Driver
from sweep.inputs import KINDS
from sweep.machine import MACHINE, UNITS
from sweep.overview import Overview
from sweep.records import PEER, Figure, Records, Task, best

Row = list[str]
TASKS = [*CALLS, *commands.COMMANDS]
_STARTED = time.time()
_SIZES, _CAP = (1000, 100_000, 1_000_000), 16 * 10**9
_MOST_TIME, _MOST_MEMORY = 1.3, 1.1
"""The growth that is allowed, over that of the rows."""
# Below these, growth is lost in the noise of the clock and of the allocator.
_LEAST_SECONDS, _LEAST_MEGABYTES = 0.002, 2
_HOT_SHARE = 0.04


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the sweep, which resumes from its records").add_argument
    add("--rows", default="", help="a regular expression found in the names, as in 'PCA/.*:fit'")
    add("--sizes", nargs="+", type=lambda text: int(float(text)), help="not the suite's own")
    add("--sides", nargs="+", type=int, help="numbers of ranks, and 0 for the peers; or all")
    add("--budget", type=float, default=1e9, help="start no task after so many seconds")
    add("--forget", action="store_true", help="drop the chosen rows' figures first")
    text = f"a peer's time limit, or {PATIENCE} times hpcspec's time if that is more"
    add("--peer-seconds", type=float, default=45, help=text)
    folder = Path(__file__).parents[2] / ".bench" / "sweep"
    add("--sweep-folder", type=Path, default=folder, help="for the inputs and the records")


def _driver(arguments: argparse.Namespace, launcher: Launcher) -> Driver:
    (cache := arguments.sweep_folder.absolute() / f"seed-{arguments.seed}").mkdir(0o777, True, True)
    records, deadline = Records(cache / "records.jsonl"), _STARTED + arguments.budget
    return Driver(launcher, arguments.sources, cache, records, deadline, arguments.peer_seconds)


def _measured(
    arguments: argparse.Namespace,
    driver: Driver,
    tasks: list[Task],
    sizes: list[int],
    sides: list[int],
) -> list[tuple[Task, str]]:
    """The chosen rows. Choosing one runs the other steps of its task too."""
    rows = [(task, step) for task in tasks for step in task.steps]
    rows = [(task, step) for task, step in rows if re.search(arguments.rows, f"{task.name}:{step}")]
    if not rows:
        raise SystemExit(f"--rows {arguments.rows!r} matches none of this suite's rows")
    sides = [side for side in sides if side in (arguments.sides or sides)]
    for (task, step), size, side in product(rows, sizes, sides) if arguments.forget else []:
        # An earlier suite of this run may have measured it.
        if (driver.records.get(task, step, size, side) or {}).get("when", _STARTED) < _STARTED:
            driver.records.add(task, step, size, side, None)
    for size in sizes:
        driver.run(list({task.name: task for task, _ in rows}.values()), size, sides)
    return rows


def _share_of_limit(records: Records, figure: Figure, ranks: int) -> str:
    share, name = cells.nearest_limit(records, figure, ranks)
    return f"{share:.0%} of {name}" if name else ""


def _sides(launcher: Launcher) -> list[int]:
    return list(dict.fromkeys([launcher.cores, 1, PEER]))


def machine(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    sides, driver = _sides(launcher)[-2::-1], _driver(arguments, launcher)
    yield ["Limit", *(f"{ranks} core{'s' * (ranks > 1)}" for ranks in sides), "Unit"]
    _measured(arguments, driver, [MACHINE], [0], sides)
    for name, unit in UNITS.items():
        rates = [cells.rate(driver.records, name, ranks) for ranks in sides]
        yield [name, *(f"{rate / 1e9:.3g}" if rate else "not measured" for rate in rates), unit]


def hot_loops(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """The inner loops of cases A to D, beside the limit that binds each."""
    cores, driver = launcher.cores, _driver(arguments, launcher)
    yield ["Case", "Loop", "Milliseconds", "Share of the fit", "Rate", "Share of the limit"]
    _measured(arguments, driver, [MACHINE], [0], [cores])
    for case, path, _, classes in saved_cases("ABCD", arguments, launcher):
        metered = replace(launcher, worker=Path(__file__).parents[1] / "loops_worker.py")
        facts = metered.ours("loops", path, len(set(classes)), cores).facts
        for name, (limit, work, seconds) in facts["loops"].items():
            if seconds > _HOT_SHARE * facts["seconds"]:
                yield [
                    case, f"`{name}`", f"{1000 * seconds:.0f}", f"{seconds / facts['seconds']:.0%}",
                    f"{work / seconds / 1e9:.3g} {UNITS[limit]}",
                    f"{work / seconds / cells.rate(driver.records, limit, cores):.0%} of {limit}",
                ]  # fmt: skip


def sweep(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """Speeds are for each size, and bold if they miss the target. The rest is of the largest."""
    driver, sizes = _driver(arguments, launcher), arguments.sizes or _SIZES
    rows = _measured(arguments, driver, TASKS, sizes, _sides(launcher))
    overview = Overview(driver.records, rows, sizes, launcher.cores)
    yield from overview.table()
    overview.draw(arguments.plots / "sweep.svg")


def sweep_details(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """Memory is the peak above idle of all ranks; for a command, the whole of its processes."""
    cores, driver, sizes = launcher.cores, _driver(arguments, launcher), arguments.sizes or _SIZES
    yield [
        "Row", "Rows", f"{cores} ranks, seconds", "1 rank", "Peer's", "Speed", "Score", "Peer's",
        "Peak MB", "On 1 rank", "Peer's", "Share of the limit", "Peer",
    ]  # fmt: skip
    rows = _measured(arguments, driver, TASKS, sizes, _sides(launcher))
    for size in sizes:
        for task, step in rows:
            start = [f"{task.name}:{step}", f"{size:,}"]
            if size > task.largest[0]:
                yield [*start, f"not run: {task.largest[1]}"]
                continue
            figures = [
                driver.records.get(task, step, size, side) or {} for side in (cores, 1, PEER)
            ]
            ours, alone, peer = figures
            yield [
                *start,
                cells.seconds(ours),
                cells.seconds(alone),
                cells.seconds(peer) if task.peer else "none",
                cells.speed(ours, peer),
                ours.get("score", ""),
                peer.get("score", ""),
                *map(cells.memory, figures),
                _share_of_limit(driver.records, ours, cores),
                task.peer_name,
            ]


def sweep_inputs(_arguments: argparse.Namespace, _launcher: Launcher) -> Iterator[Row]:
    yield ["Input", "What", "Classes, at most one for 20 rows", "Largest over smallest", "Sorted"]
    for name, kind in KINDS.items():
        yield [name, kind.about, str(kind.k), f"{kind.skew:g}", "by class" * kind.is_sorted]


def growth(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """From the last size but one to the last, on every default path."""
    cores, driver = launcher.cores, _driver(arguments, launcher)
    if len(sizes := (arguments.sizes or _SIZES)[-2:]) < 2:
        raise SystemExit("growth needs two --sizes")
    small, large = sizes
    yield [
        "Row",
        f"Seconds at {small:,}",
        f"At {large:,}",
        "Ratio",
        "Peak MB",
        "Then",
        "Ratio",
        "Too steep",
    ]
    tasks = [task for task in TASKS if task.is_default and large <= task.largest[0]]
    for task, step in _measured(arguments, driver, tasks, sizes, [cores]):
        before, after = (driver.records.get(task, step, size, cores) or {} for size in sizes)
        row, steep = [f"{task.name}:{step}"], []
        for key, show, least, most in (
            ("seconds", cells.seconds, _LEAST_SECONDS, _MOST_TIME),
            ("megabytes", cells.memory, _LEAST_MEGABYTES, _MOST_MEMORY),
        ):
            ratio = after[key] / max(before[key], least) if key in before and key in after else None
            row += [show(before), show(after), "" if ratio is None else f"{ratio:.1f}"]
            steep += [key] if ratio and ratio > most * large / small else []
        yield [*row, ", ".join(steep)]


def whole_commands(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """Cases A to D from file to file, beside the expert's script."""
    driver = replace(_driver(arguments, launcher), always_repeats=True)
    yield [
        "Case", "File", "Ranks", "Seconds", "Of which MPI's start-up", "Expert's script", "Speed",
        "Without that start-up", "Score", "Expert's", "Peak MB in all", "Expert's",
    ]  # fmt: skip
    tasks = [task for task in commands.CASES if task.data in arguments.cases]
    driver.peer_seconds = launcher.time_limit
    rows = _measured(arguments, driver, tasks, [0], _sides(launcher))

    def seconds(code: str, side: int) -> float:
        return best(lambda: (driver.execute(["-c", code], side, 60, True), False), 5)["seconds"]

    for ranks in _sides(launcher)[:-1]:
        start_up = seconds("from mpi4py import MPI", ranks) - seconds("pass", PEER)
        for task, step in rows:
            ours, peer = (driver.records.get(task, step, 0, side) or {} for side in (ranks, PEER))
            yield [
                task.data, task.files[0].removeprefix("X."), str(ranks),
                cells.seconds(ours), f"{start_up:.2f}", cells.seconds(peer),
                cells.speed(ours, peer), cells.speed(ours, peer, start_up),
                ours.get("score", ""), peer.get("score", ""),
                cells.memory(ours), cells.memory(peer),
            ]  # fmt: skip


def ten_million(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    """`hpcspec cluster` on 32 columns, from file to file. Each rank gets its share of the cap."""
    cores, sizes = launcher.cores, arguments.sizes or [10_000_000]
    yield [
        "Input",
        "Rows",
        "Ranks",
        "Seconds",
        "Score",
        f"Peak MB in all, under {_CAP // 10**9} GB",
    ]
    patient = replace(launcher, time_limit=max(launcher.time_limit, 3600))
    driver = replace(_driver(arguments, patient), cap=_CAP)
    for task, step in _measured(arguments, driver, commands.LARGEST, sizes, [cores]):
        for size in sizes:
            figure = driver.records.get(task, step, size, cores) or {}
            start = [task.data, f"{size:,}", str(cores)]
            yield [*start, cells.seconds(figure), figure.get("score", ""), cells.memory(figure)]


SUITES = {
    suite.__name__: suite
    for suite in (
        machine,
        hot_loops,
        sweep_inputs,
        sweep,
        sweep_details,
        growth,
        whole_commands,
        ten_million,
    )
}
