"""From the words of a command line to a checked request."""

from __future__ import annotations

import argparse
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from hpcspec import __version__
from hpcspec.cli.launcher import is_first_launched
from hpcspec.cli.options import (
    CONTOUR_OPTIONS,
    FLAGS,
    METHOD_FLAGS,
    METHODS,
    NEIGHBOR_FLAGS,
    READ_FLAGS,
    SEARCH_OPTIONS,
    Method,
)

HDF5_SUFFIXES = (".h5", ".hdf5")
_TEXT_SUFFIXES = (".csv", ".tsv")

_PURPOSES = {
    "cluster": "put samples, or a graph's vertices, into K clusters",
    "embed": "give samples, or a graph's vertices, a few coordinates",
}
_EXAMPLES = {
    "cluster": (
        "hpcspec cluster flowers.csv -k 3 --truth species -o clusters.csv",
        "mpirun -n 4 hpcspec cluster edges.txt.gz --graph -k 40 -o clusters.h5",
    ),
    "embed": (
        "mpirun -n 2 hpcspec embed cells.h5:/X --dim 3 -o map.h5",
        "hpcspec embed digits.csv --method cmse --labels digit -o reduced.csv",
    ),
}
_PETSC_OPTION = re.compile(r"-[a-z][a-z0-9]+(_\w+)+|-info")


class UsageError(Exception):
    """The command line is at fault."""


@dataclass
class Request:
    command: str
    input: str
    output: Path
    method_name: str
    method: Method
    options: dict[str, Any]
    """For the estimator, under their Python names."""
    read_options: dict[str, Any]
    labels: dict[str, str]
    """The inputs given as --truth and --labels."""
    petsc_options: dict[str, str | None]
    compress: bool
    json: bool
    quiet: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        if is_first_launched():
            super().print_help(file)


def _style(examples: Iterable[str], note: str) -> dict[str, Any]:
    return {
        "epilog": "examples:\n" + "".join(f"  {line}\n" for line in examples) + f"\n{note}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # Or a later option could break a user's script.
    }


def _add_command(commands: Any, name: str) -> None:
    methods = METHODS[name]
    parser = commands.add_parser(
        name,
        help=_PURPOSES[name],
        description=f"{_PURPOSES[name][0].upper()}{_PURPOSES[name][1:]}.",
        usage=f"hpcspec {name} INPUT {'-k K ' * (name == 'cluster')}-o OUT [options]",
        **_style(_EXAMPLES[name], "PETSc options such as -eps_type krylovschur pass through."),
    )
    add = parser.add_argument
    add("input", metavar="INPUT", help="FILE or FILE:NAME: HDF5, npy, CSV, Matrix Market or edges")
    add("-o", "--output", required=True, metavar="OUT", help="the result: .h5, .csv or .tsv")
    add("--method", choices=list(methods), default=next(iter(methods)), help="(%(default)s)")
    place = "a column of INPUT, or FILE[:NAME]"
    if name == "cluster":
        add("--truth", metavar="LABELS", help=f"known classes to score against: {place}")
    else:
        add("--labels", metavar="LABELS", help=f"cmse: classes of some or all samples: {place}")
    add("--compress", action="store_true", help="compress an HDF5 result with gzip")
    add("--json", action="store_true", help="print the summary as one JSON object")
    add("--quiet", action="store_true", help="print only warnings and errors")

    taken = {option for method in methods.values() for option in method.options}
    groups = {
        "the method": {option: flag for option, flag in METHOD_FLAGS.items() if option in taken},
        "the neighbour graph (not with --graph)": NEIGHBOR_FLAGS,
        "reading INPUT (what is not given is worked out from the file)": READ_FLAGS,
    }
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for option, flag in flags.items():
            settings = dict(flag.settings)
            if option == "solver":
                solvers = [solver for method in methods.values() for solver in method.solvers]
                settings |= {"choices": list(dict.fromkeys(solvers)), "metavar": None}
            group.add_argument(*flag.spellings, dest=option, default=argparse.SUPPRESS, **settings)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hpcspec",
        description="Spectral clustering and embedding, on one core or under mpirun.",
        **_style((lines[0] for lines in _EXAMPLES.values()), "hpcspec COMMAND --help says more."),
    )
    parser.add_argument("--version", action="version", version=f"hpcspec {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in METHODS:
        _add_command(commands, name)
    return parser


def _split_off_petsc(words: Sequence[str]) -> tuple[list[str], dict[str, str | None]]:
    """Our own words, and the PETSc options: those with one dash and an underscore."""
    ours: list[str] = []
    petsc: dict[str, str | None] = {}
    waiting = None
    for word in words:
        if _PETSC_OPTION.fullmatch(word) and word[1:] not in FLAGS:
            petsc[word], waiting = None, word
            continue
        if waiting and not re.match(r"--|-[a-zA-Z]", word):
            petsc[waiting] = word
        else:
            ours.append(word)
        waiting = None
    return ours, petsc


def _refuse_unknown(word: str, command: str) -> NoReturn:
    if not word.startswith("-"):
        raise UsageError(
            f"unexpected {word!r}: {command} takes one INPUT; put a pattern of shards in quotes"
        )
    known = [spelling for flag in FLAGS.values() for spelling in flag.spellings]
    known += ["--output", "--method", "--truth", "--labels", "--compress", "--json", "--quiet"]
    name = word.partition("=")[0]
    if name in known:
        raise UsageError(f"{name} does not apply to hpcspec {command}")
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]}?" if close else f"see hpcspec {command} --help"
    raise UsageError(f"unknown option {name}; {hint}")


def _inapplicable(given: dict[str, Any], method: Method) -> Iterator[tuple[Iterable[str], str]]:
    """Options that would have no effect, each group with the reason."""
    yield set(METHOD_FLAGS) - set(method.options), f"to --method {given['method']}"
    if "graph" in given:
        yield NEIGHBOR_FLAGS, "with --graph, which gives the graph"
    else:
        yield ["symmetrise", "edge_weight"], "without --graph"
    if given.get("weights") != "gaussian":
        yield ["gamma"], "without --weights gaussian"
    if given.get("neighbor_search") == "exact":
        yield ["recall"], "to --neighbor-search exact"
    if given.get("pencil") == "lfda":
        yield SEARCH_OPTIONS, "to --pencil lfda"
    if given.get("pencil") == "laplacian" or "graph" in given:
        yield ["ridge"], "to a graph's Laplacian"
    if given.get("solver") == "dense":
        yield CONTOUR_OPTIONS, "to --solver dense"


def _check_applies(given: dict[str, Any], method: Method) -> None:
    for options, reason in _inapplicable(given, method):
        for option in given:
            if option in options:
                raise UsageError(f"{FLAGS[option].spellings[0]} does not apply {reason}")
    chosen = f"--method {given['method']}"
    if method.needs_labels and given.get("labels") is None:
        raise UsageError(f"{chosen} needs --labels")
    if given.get("labels") is not None and not method.needs_labels:
        raise UsageError(f"--labels does not apply to {chosen}; --ignore leaves a column out")


def _check_output(output: Path, compress: bool) -> None:
    if output.suffix.lower() not in HDF5_SUFFIXES + _TEXT_SUFFIXES:
        raise UsageError(f"the output must end in .h5, .csv or .tsv, unlike {str(output)!r}")
    if compress and output.suffix.lower() not in HDF5_SUFFIXES:
        raise UsageError("--compress applies only to an .h5 output")


def parse(words: Sequence[str]) -> Request:
    ours, petsc = _split_off_petsc(words)
    namespace, unknown = build_parser().parse_known_args(ours)
    given = vars(namespace)
    if unknown:
        _refuse_unknown(
            next((w for w in unknown if w.startswith("-")), unknown[0]), given["command"]
        )
    method, output = METHODS[given["command"]][given["method"]], Path(given["output"]).expanduser()
    _check_applies(given, method)
    _check_output(output, given["compress"])
    options = {
        method.solver_option if option == "solver" else option: value
        for option, value in given.items()
        if option in METHOD_FLAGS or option in NEIGHBOR_FLAGS
    }
    return Request(
        command=given["command"],
        input=given["input"],
        output=output,
        method_name=given["method"],
        method=method,
        options=options | ({"affinity": "precomputed"} if "graph" in given else {}),
        read_options={option: given[option] for option in READ_FLAGS if option in given},
        labels={key: given[key] for key in ("truth", "labels") if given.get(key) is not None},
        petsc_options=petsc,
        compress=given["compress"],
        json=given["json"],
        quiet=given["quiet"],
    )
