"""How a command ends: its warnings, and then its summary."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from hpcspec.cli.console import say, show
from hpcspec.cli.summary import summary_lines
from hpcspec.cli.summary.words import Facts
from hpcspec.parallel.planning import MAY_RUN_OUT
from hpcspec.parallel.report import Report
from hpcspec.store.result import to_json, versions


def sum_up(
    report: Report,
    as_json: bool,
    quiet: bool,
    lines: Callable[[Facts], Iterable[str]] = summary_lines,
) -> None:
    """Only the first rank speaks."""
    if report.comm.rank:
        return
    for message in report.facts["warnings"]:
        if not message.startswith(MAY_RUN_OUT):  # That one was told at once.
            say("warning", message)
    if as_json:
        show(to_json({**report.facts, "versions": versions()}))
    elif not quiet:
        show("\n".join(lines(report.facts)))
