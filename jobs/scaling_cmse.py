"""One run of a scaling study: read, fit CMSE by the contour solver with fixed work, and save.

A share of the labels is given to the fit, and the accuracy is that of the others.
"""

from __future__ import annotations

import argparse
import json
import sys

import numpy as np
from mpi4py import MPI

import hpcspec
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel.random import uniform
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.family import PENCILS


def parse() -> dict:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("input", help="the samples, as FILE or FILE:NAME")
    add("--labels", help="their classes, as FILE[:NAME] (INPUT's labels)")
    add("--labelled", type=float, default=0.02, help="the share that the fit sees (0.02)")
    add("--pencil", nargs="+", default=["laplacian"], help="a name, or the files of A1 [and A2]")
    add("--interval", nargs=2, type=float)
    add("--n-eigenvalues", type=int, default=50, help="if there is no --interval (50)")
    add("--kernel")
    add("--grid", type=lambda text: tuple(map(int, text.split("x"))))
    for name in ("--n-landmarks", "--n-components", "--n-points", "--block-size", "--n-moments"):
        add(name, type=int)
    add("-o", dest="output", required=True)
    add("--json", action="store_true", help="as for the commands, but here it is the only form")
    return {name: value for name, value in vars(parser.parse_args()).items() if value is not None}


def _pencil(words: list[str]) -> str | tuple:
    if words[0] in ("laplacian", *PENCILS):
        return words[0]
    A1, *A2 = map(hpcspec.read, words)
    return (A1, *(A2 or [None]))


def run(comm: MPI.Intracomm, options: dict) -> dict:
    source, output, share = map(options.pop, ("input", "output", "labelled"))
    labels = options.pop("labels", f"{source.partition(':')[0]}:labels")
    del options["json"]
    if "interval" in options:
        del options["n_eigenvalues"]
    load_petsc(comm)  # Starting up is not timed.
    model, report = hpcspec.CMSE(solver="contour", **options), Report(comm)
    with report.stage("read"):
        X, classes = hpcspec.read(source), np.ravel(hpcspec.read(labels))
        model.pencil = _pencil(options["pencil"])
    layout = RowLayout.of(comm, len(classes))
    is_hidden = uniform(0, layout.indices(), 1)[:, 0] > share
    with report.stage("other"):
        model.fit(X, np.ma.masked_array(classes, is_hidden))
    report.adopt(model.report_)
    seconds = report.facts["seconds"]
    seconds["other"] = max(seconds.pop("other") - sum(model.report_["seconds"].values()), 0.0)
    with report.stage("write"):
        hpcspec.save(model, output)
    right = comm.allreduce(int((model.transduction_ == classes)[is_hidden].sum()))
    lower, upper = report.facts["contour"]["interval"][0], model.eigenvalues_[-1]
    return report.facts | {
        "input": {"source": source, "samples": layout.n},
        "accuracy": right / max(comm.allreduce(int(is_hidden.sum())), 1),
        # As words for --interval, where a negative number with an exponent would be an option.
        "interval": [np.format_float_positional(end, trim="0") for end in (lower, upper)],
    }


if __name__ == "__main__":
    is_first = MPI.COMM_WORLD.rank == 0
    try:
        summary = run(MPI.COMM_WORLD, parse())
    except (hpcspec.InputError, hpcspec.ConvergenceError) as error:
        if is_first:
            print(f"hpcspec job: error: {error}", file=sys.stderr, flush=True)
        MPI.COMM_WORLD.Barrier()  # The first rank to leave may end the others.
        sys.exit(2 if isinstance(error, hpcspec.InputError) else 1)
    if is_first:
        print(json.dumps(summary))
