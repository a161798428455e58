"""Run one scaling study, and write its summaries, its table and its plot to FOLDER.

Options after KIND go to `hpcspec generate`, and those after -- to the method.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from scaling_table import Grid, name_of, seconds_of, table_of

_HERE = Path(__file__).resolve().parent
_HPCSPEC = ["-P", "-m", "hpcspec"]  # With -P, files in the current folder cannot shadow a module.
_ON_GRIDS = ("cmse", "pencil")
# The default contour has this many points to solve at, and as many columns are held fixed.
_WIDEST_LEVEL = 16
# The graph of points in the plane has thin factors, so a large one still fits a single rank.
_CMSE_BLOBS = ["blobs", "--n-features", "2", "--separation", "4"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hpcspec job: error: give FOLDER SAMPLES KIND; {message}\n")


def count(text: str) -> int:
    if not (re.fullmatch(r"[\d.]+(e\d\d?)?", text) and float(text) >= 1):
        raise ValueError(text)
    return round(float(text))


def counts(text: str) -> list[int]:
    return sorted(set(map(count, text.split(","))))


def grids(text: str) -> list[Grid]:
    triples = (word.split("x") for word in text.split(","))
    return list(dict.fromkeys((count(p), count(r), count(s)) for p, r, s in triples))


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--mode", choices=("strong", "weak"), default="strong")
    add("--cores", type=count, required=True, help="runs on more ranks get counts, but no times")
    add("--no-more-ranks", action="store_true", help="refuse runs on more ranks than cores")
    add("--launcher", action="append", metavar="WORD", help="once for each of its words (mpirun)")
    add("--ranks", type=counts, metavar="N,N", help="(1, 2, 4, ... and the cores)")
    add("--grids", type=grids, metavar="PxRxS,PxRxS", help="(each rank count on each level)")
    add("--repeats", type=count, default=1, help="runs of each, of which the quickest counts (1)")
    add("folder", metavar="FOLDER", type=Path)
    add("samples", metavar="SAMPLES", help="in all, or for each rank if weak; or a file")
    add("kind", metavar="KIND", choices=("blobs", "block-model", "views", *_ON_GRIDS))
    add("making", metavar="OPTION", nargs=argparse.REMAINDER)
    split = words.index("--") if "--" in words else len(words)
    study = parser.parse_args(words[:split])
    study.options, study.input = words[split + 1 :], None
    try:
        study.samples = count(study.samples)
    except ValueError:
        if study.mode == "weak" or study.making:
            parser.error(
                "SAMPLES can be a file only in strong scaling, and with no options before --"
            )
        study.input, study.samples = study.samples, 0
        if re.fullmatch(r"[\d.e]+", str(study.folder)) and not Path(study.input).suffix:
            parser.error(f"the FOLDER comes before the SAMPLES, not after {study.folder}")
    if study.kind == "pencil" and not study.input:
        parser.error("a pencil takes the file of its first matrix in place of SAMPLES")
    if study.grids and (study.ranks or study.kind not in _ON_GRIDS):
        parser.error("--grids is for cmse and pencil, in place of --ranks")
    widest = planned_runs(study)[-1][0]
    if study.no_more_ranks and widest > study.cores:
        parser.error(f"a run takes {widest} ranks, but the job has {study.cores} tasks")
    return study


def _grids_of(ranks: int) -> list[Grid]:
    """All ranks on one level, or those that the points leave over on one of the others."""
    points = 1 if ranks <= _WIDEST_LEVEL else math.gcd(ranks, _WIDEST_LEVEL)
    rest = ranks // points
    first = [(ranks, 1, 1)] if ranks <= _WIDEST_LEVEL else []
    return list(dict.fromkeys([*first, (points, rest, 1), (points, 1, rest), (1, 1, ranks)]))


def planned_runs(study: argparse.Namespace) -> list[tuple[int, Grid | None]]:
    """The ranks and the grid of each run, fewest ranks first."""
    doublings = {2**power for power in range(study.cores.bit_length())}
    ranks = study.ranks or sorted(doublings | {study.cores})
    if study.kind not in _ON_GRIDS:
        return [(n, None) for n in ranks]
    shapes = study.grids or [grid for n in ranks for grid in _grids_of(n)]
    return [(math.prod(grid), grid) for grid in sorted(shapes, key=math.prod)]


def launch(study: argparse.Namespace, ranks: int, words: list[str]) -> dict:
    """The summary that Python prints for these arguments. A failure ends the study."""
    # Launchers take some words, such as --mca, for their own, so the command goes as one word.
    command = f"exec {shlex.join([sys.executable, *words, '--json'])}"
    with subprocess.Popen(
        [*(study.launcher or ["mpirun"]), "-n", str(ranks), "sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            printed = process.communicate()[0]
        finally:
            process.terminate()  # Unlike a kill, this lets the launcher end its ranks.
    if process.returncode:
        sys.exit(process.returncode)
    return json.loads(printed)


def method_on(study: argparse.Namespace, samples: int, scratch: Path) -> list[str]:
    """Make the data, and return the arguments of Python for a run on them."""
    data, k = study.input or str(scratch / "data.h5"), 10
    if not study.input:
        making = [*(_CMSE_BLOBS if study.kind == "cmse" else [study.kind]), *study.making]
        making += ["--samples", str(samples), "--quiet", "-o", data]
        made = launch(study, study.cores, [*_HPCSPEC, "generate", *making])
        k = made["generated"]["clusters"]
    clustering = [*_HPCSPEC, "cluster", "-k", str(k), "--truth", "labels"]
    fixed_block = ["--block-size", str(_WIDEST_LEVEL)]
    program = {
        "block-model": [*clustering, "--graph"],
        "cmse": [str(_HERE / "scaling_cmse.py"), *fixed_block],
        "pencil": [*_HPCSPEC, "eigs", "--solver", "contour", *fixed_block],
    }.get(study.kind, clustering)
    return [*program, data, *study.options, "-o", str(scratch / "result.h5")]


def measured(study: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, dict]]:
    """Each run's name and summary."""
    made, method = None, []
    for ranks, grid in planned_runs(study):
        samples = study.samples * (ranks if study.mode == "weak" else 1)
        if samples != made:
            method = method_on(study, samples, scratch)
            if study.kind == "cmse" and "--interval" not in method:
                # A contour around a number of eigenvalues would depend on the grid that counts.
                method += ["--interval", *launch(study, study.cores, method)["interval"]]
            elif made is None and study.repeats == 1:
                launch(study, study.cores, method)  # Compiling would flatter all later runs.
            made = samples
        words = [*method, "--grid", name_of(grid)] if grid else method
        repeats = study.repeats if ranks <= study.cores else 1
        summary = min((launch(study, ranks, words) for _ in range(repeats)), key=seconds_of)
        if grid and not summary["eigensolver"]["count"]:
            print("hpcspec job: error: the interval holds no eigenvalues", file=sys.stderr)
            sys.exit(2)
        if ranks > study.cores:
            summary["seconds"] = {}  # Ranks that share a core say nothing about scaling.
        yield name_of(grid) if grid else str(ranks), summary


def write_whole(path: Path, text: str) -> None:
    part = path.with_name(f"{path.name}.part")
    part.write_text(text)
    part.replace(path)


def draw(table: Path) -> None:
    """The plot needs matplotlib and the checkout's benchmarks/, and the study does not."""
    script, picture = _HERE.parent / "benchmarks/scaling_plots.py", table.with_suffix(".svg")
    done = subprocess.run([sys.executable, script, picture, table], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        print(f"hpcspec job: {picture.name} was not drawn: {reason}", file=sys.stderr)


def main(words: list[str]) -> None:
    study, summaries = parse(words), []
    # At a time limit, leave by an exception, which deletes the data.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    folder = study.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    table = folder / f"{study.mode}.csv"
    table.with_suffix(".svg").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="data-", dir=folder) as scratch:
        for name, summary in measured(study, Path(scratch)):
            summaries.append(summary)
            write_whole(folder / f"{study.mode}-{name}.json", json.dumps(summary) + "\n")
            # Renewed after each run, so that a job that runs out of time leaves what it measured.
            write_whole(table, table_of(summaries))
    print(table.read_text(), end="")
    draw(table)


if __name__ == "__main__":
    main(sys.argv[1:])
