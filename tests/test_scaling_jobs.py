"""The plan, the table and the plot of a scaling study. tests/slurm runs real ones."""

import csv
import importlib
import json
import math
import signal

import pytest

from tests.helpers import ROOT


@pytest.fixture
def scaling(monkeypatch):
    for folder in ("jobs", "benchmarks"):
        monkeypatch.syspath_prepend(ROOT / folder)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return importlib.import_module("scaling")


def made_up_run(_study, ranks, words):
    """Points scale ideally, blocks not at all, and rows by the square root."""
    if "--grid" not in words:
        return {"interval": ["0.0", "0.5"], "generated": {"clusters": 10}}
    assert words[words.index("--interval") + 2] == "0.5"
    grid = points, blocks, rows = [int(size) for size in words[-1].split("x")]
    group = {"solves": 256 // (points * blocks), "factorisations": 16 // points, "inertias": 1}
    return {
        "ranks": ranks,
        "input": {"samples": 100},
        "seconds": {"shifted solves": 8 / points / rows**0.5},
        "accuracy": 0.9,
        "eigensolver": {"count": 1, "residuals": [3e-14]},
        "contour": {"grid": grid, "groups": [group] * (points * blocks)},
    }


def test_each_level_has_its_efficiency_and_shared_cores_give_no_time(
    scaling, tmp_path, monkeypatch
):
    monkeypatch.setattr(scaling, "launch", made_up_run)
    grids = "--grids=16x1x1,2x1x4,1x1x1,2x1x1,2x2x1"
    scaling.main(["--cores=8", grids, str(tmp_path), "100", "cmse"])
    with open(tmp_path / "strong.csv") as file:
        runs = {run["grid"]: run for run in csv.DictReader(file)}
    names = ["efficiency", *(f"{level} efficiency" for level in ("points", "blocks", "rows"))]
    assert {grid: [run[name] for name in names] for grid, run in runs.items()} == {
        "1x1x1": ["1.0", "", "", ""],
        "2x1x1": ["1.0", "1.0", "", ""],
        "2x2x1": ["0.5", "", "0.5", ""],
        "2x1x4": ["0.5", "", "", "0.5"],
        "16x1x1": ["", "", "", ""],
    }
    widest = runs["16x1x1"]
    assert [widest[name] for name in ("seconds", "solves", "most solves")] == ["", "256", "16"]
    assert json.loads((tmp_path / "strong-16x1x1.json").read_text())["seconds"] == {}
    picture = (tmp_path / "strong.svg").read_text()
    assert "2x1x4" in picture and "90.0% right" in picture and "16x1x1" not in picture
    assert not list(tmp_path.glob("data-*"))


@pytest.mark.parametrize("cores", [1, 6, 64])
def test_the_default_grids_fit_their_ranks(scaling, cores):
    runs = scaling.planned_runs(scaling.parse([f"--cores={cores}", "out", "1e3", "cmse"]))
    assert (runs[0], runs[-1][0]) == ((1, (1, 1, 1)), cores)
    assert all(math.prod(grid) == ranks and grid[0] <= 16 for ranks, grid in runs)
    assert len(set(runs)) == len(runs)


@pytest.mark.parametrize(
    "words",
    [
        "out 1e3",
        "out 1e3 pencil",
        "--mode=weak out cells.h5 cmse",
        "--grids=2x1 out 1e3 cmse",
        "--grids=2x1x1 out 1e3 blobs",
        "--ranks=0 out 1e3 blobs",
        "2000 out blobs",
        "--no-more-ranks --grids=8x8x8 out 1e3 cmse",
    ],
)
def test_bad_arguments_are_refused(scaling, capsys, words):
    with pytest.raises(SystemExit, match="2"):
        scaling.parse(["--cores=2", *words.split()])
    assert "give FOLDER SAMPLES KIND" in capsys.readouterr().err
