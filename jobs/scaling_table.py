"""The --json summaries of a scaling study as one CSV table. The first is the baseline."""

from __future__ import annotations

import csv
import io

Grid = tuple[int, int, int]
_LEVELS = ("points", "blocks", "rows")


def name_of(grid: Grid | list[int]) -> str:
    return "x".join(map(str, grid))


def seconds_of(summary: dict) -> float:
    return sum(summary["seconds"].values())


def _samples(summary: dict) -> int:
    return (
        summary["matrices"]["A"]["order"] if "matrices" in summary else summary["input"]["samples"]
    )


def _efficiency(summary: dict, baseline: dict | None) -> float | None:
    """The baseline's rank-seconds for a sample over this run's, if both were timed."""
    if not (baseline and baseline["seconds"] and summary["seconds"]):
        return None
    ideal, real = (run["ranks"] * seconds_of(run) / _samples(run) for run in (baseline, summary))
    return ideal / real


def _grid_columns(summary: dict, summaries: list[dict]) -> dict:
    """A level's efficiency is against the grid that differs only by leaving that level unsplit."""
    by_grid = {name_of(run["contour"]["grid"]): run for run in summaries}
    contour, found = summary["contour"], summary["eigensolver"]
    grid, groups = contour["grid"], contour["groups"]
    columns = {
        "accuracy": summary.get("accuracy"),
        "eigenvalues": found["count"],
        "residual": max(found["residuals"], default=0.0),
        "grid": name_of(grid),
    }
    for place, level in enumerate(_LEVELS):
        unsplit = by_grid.get(name_of([*grid[:place], 1, *grid[place + 1 :]]))
        columns[f"{level} efficiency"] = _efficiency(summary, unsplit) if grid[place] > 1 else None
    for work in ("solves", "factorisations", "inertias"):
        done = [group[work] for group in groups]
        columns |= {work: sum(done), f"most {work}": max(done)}
    return columns


def _row_of(summary: dict, summaries: list[dict]) -> dict:
    row = {
        "ranks": summary["ranks"],
        "samples": _samples(summary),
        "seconds": seconds_of(summary) or None,
        "efficiency": _efficiency(summary, summaries[0]),
    }
    if "scores" in summary:
        scores = summary["scores"]
        row["nmi"] = (scores[0] if isinstance(scores, list) else scores)["nmi"]
    if "contour" in summary:
        row |= _grid_columns(summary, summaries)
    return row | {f"{stage} seconds": seconds for stage, seconds in summary["seconds"].items()}


def _cell(name: str, value: object) -> object:
    if not isinstance(value, float):
        return value
    return f"{value:.1e}" if name == "residual" else round(value, 4)


def table_of(summaries: list[dict]) -> str:
    rows, text = [_row_of(summary, summaries) for summary in summaries], io.StringIO()
    names = dict.fromkeys(name for row in rows for name in row)
    table = csv.DictWriter(text, names, lineterminator="\n")
    table.writeheader()
    table.writerows({name: _cell(name, value) for name, value in row.items()} for row in rows)
    return text.getvalue()
