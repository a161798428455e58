"""The closing summary: one line for each part of the facts that a run has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Facts = dict[str, Any]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _some(numbers: Sequence[int], limit: int = 10) -> str:
    return ", ".join(map(str, numbers[:limit])) + (", ..." if len(numbers) > limit else "")


def _input(facts: Facts) -> str:
    if "edges" not in facts:
        sizes = f"{_count(facts['samples'], 'sample')}, {_count(facts['features'], 'feature')}"
        ids = f", ids from column {facts['id_column'] or 1}" if "id_column" in facts else ""
        return f"{facts['source']}: {sizes}{ids}"
    weights = f", weights from column {facts['weight_column']}" if "weight_column" in facts else ""
    return (
        f"{facts['source']}: {facts['samples']:,} vertices, {_count(facts['edges'], 'edge')} "
        f"({facts['reciprocal_edges']:,} reciprocal and {facts['repeated_edges']:,} repeated, "
        f"merged by {facts['symmetrise']}; {_count(facts['self_edges'], 'self edge')} dropped)"
        f"{weights}"
    )


def _neighbors(facts: Facts) -> str:
    recall = "" if facts.get("recall") is None else f", recall {facts['recall']:.3f}"
    return f"{facts['method']} search{recall}"


def _graph(facts: Facts) -> str:
    line, components = _count(facts["edges"], "edge"), facts.get("components")
    if components:
        line += f", {_count(components, 'component')}"
    return f"{line} of sizes {_some(facts['component_sizes'])}" if (components or 1) > 1 else line


def _eigensolver(facts: Facts) -> str:
    state = "converged" if facts.get("converged", True) else "stopped once the labels were settled"
    residuals = [value for value in facts.get("residuals") or [] if value is not None]
    return f"{facts['solver']}, {state}" + (f", residual {max(residuals):.1e}" if residuals else "")


def _run(numbers: Sequence[int]) -> str:
    """Consecutive numbers by their ends, and others one by one."""
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]}-{numbers[-1]}"
    return _some(numbers, 16) or "none"


def _contour(facts: Facts) -> str:
    lines = [f"grid {'x'.join(map(str, facts['grid']))} (points x right-hand sides x rows)"]
    for group in facts["groups"]:
        lines.append(
            f"{'rank' if len(group['ranks']) == 1 else 'ranks'} {_run(group['ranks'])}: "
            f"{_count(group['solves'], 'solve')} at points {_run(group['points'])} "
            f"for columns {_run(group['columns'])}"
        )
    return "\n".join(lines)


def _cmse(facts: Facts) -> str:
    return f"{facts['pencil']} pencil, {_count(facts['labelled'], 'labelled sample')}"


def _clusters(facts: Facts) -> str:
    return f"{len(facts['sizes'])} of sizes {_some(facts['sizes'])}"


def _scores(facts: Facts) -> str:
    return (
        f"accuracy {facts['accuracy']:.4f}, NMI {facts['nmi']:.4f}, ARI {facts['ari']:.4f} "
        f"on {_count(facts['labelled'], 'labelled sample')}"
    )


def _seconds(facts: Facts) -> str:
    return ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in facts.items())


_PARTS: dict[str, Callable[[Any], str]] = {
    "input": _input,
    "cmse": _cmse,
    "neighbors": _neighbors,
    "graph": _graph,
    "eigensolver": _eigensolver,
    "contour": _contour,
    "clusters": _clusters,
    "dimensions": str,
    "scores": _scores,
    "seconds": _seconds,
    "output": str,
}


def summary_lines(facts: Facts) -> Iterator[str]:
    cores = f"{_count(facts['ranks'], 'rank')} with {_count(facts['threads'], 'thread')} each"
    yield f"hpcspec {facts['command']}: {facts['method']}, seed {facts['seed']}, {cores}"
    for name, describe in _PARTS.items():
        if facts.get(name):
            for number, line in enumerate(describe(facts[name]).splitlines()):
                yield f"  {'' if number else name:<12} {line}"
