"""The benchmark sweep leaves nothing out, and counts the right runs."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import hpcspec
from hpcspec.cli.collab_steps import STEPS
from hpcspec.cli.commands import COMMANDS
from hpcspec.cli.tools import TOOLS
from hpcspec.io.formats import TITLES

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: import_module(f"sweep.{name}")


def test_every_export_has_its_rows(sweep):
    steps = {}
    for task in sweep("calls").CALLS:
        steps.setdefault(task.what.partition(",")[0], set()).update(task.steps)
    for name in hpcspec.__all__:
        export = getattr(hpcspec, name)
        if hasattr(export, "fit"):
            assert {"fit", "save", "load"} <= steps.get(name, set()), name
            for_new_rows = {"predict", "transform"} & set(dir(export))
            assert not for_new_rows or for_new_rows & steps[name], name
        elif not (isinstance(export, type) and issubclass(export, Exception)):
            assert name in set(steps).union(*steps.values())


def test_every_command_has_a_row(sweep):
    timed = [step for task in sweep("commands").COMMANDS for step in task.ours if step.name]
    words = [step.ours.split() for step in timed]
    assert {first for first, *_ in words} == {*COMMANDS, *TOOLS, "collab"}
    assert {rest[0] for first, *rest in words if first == "collab"} == set(STEPS)


def test_every_format_has_a_row(sweep):
    files = [file for task in sweep("calls").CALLS for file in task.files]
    assert {sweep("files").FORMATS[file.partition(".")[2]].family for file in files} == set(TITLES)


def test_no_two_tasks_share_a_name(sweep):
    names = [task.name for task in (*sweep("calls").CALLS, *sweep("commands").COMMANDS)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("runs", "counted"),
    [
        ([(0.3, False), (0.1, False), (0.2, False)], 0.1),
        ([(5, False)], 5),
        ([(9, True), (5, False)], 5),
        ([(9, True), (0.3, False), (0.2, False), (0.4, False)], 0.2),
    ],
)
def test_long_runs_count_once_and_compiling_never(sweep, runs, counted):
    left = iter([({"seconds": seconds}, has_compiled) for seconds, has_compiled in runs])
    assert sweep("records").best(left.__next__, 3)["seconds"] == counted
    assert next(left, None) is None


def test_the_peers_scripts_start_without_hpcspec_or_mpi():
    code = (
        "import sys; sys.modules.update(hpcspec=None, mpi4py=None);"
        "import worker, multiview_worker, reading_worker, reduction_worker, new_points_suite;"
        "import sweep.worker, sweep.scripts"
    )
    subprocess.run([sys.executable, "-c", code], cwd=BENCHMARKS, check=True, timeout=120)
