"""The lines on how the method worked."""

from __future__ import annotations

from collections.abc import Sequence

from hpcspec.cli.summary.words import Facts, count, some


def landmarks(facts: Facts | int) -> str:
    if isinstance(facts, int):
        return f"{facts:,}"
    return (
        f"the graph is of {facts['count']:,} of the {facts['samples']:,} samples; "
        "the others follow their nearest"
    )


def neighbors(facts: Facts) -> str:
    recall = "" if facts.get("recall") is None else f", recall {facts['recall']:.3f}"
    return f"{facts['method']} search{recall}"


def searches(searches: list[Facts]) -> str:
    return "; ".join(dict.fromkeys(map(neighbors, searches)))


def solver(facts: Facts) -> str:
    state = "converged" if facts.get("converged", True) else "not converged"
    return f"{count(facts['rounds'], 'round')}, {state}"


def consensus(facts: Facts) -> str:
    form = f"{facts['form']} form, " if "form" in facts else ""
    sample = f"{count(facts['landmarks'], 'landmark')}, " if "landmarks" in facts else ""
    return f"{form}{sample}rank {facts['rank']:,}, {solver(facts)}"


def graph(facts: Facts) -> str:
    if "edges" not in facts:
        return facts.get("kind", "")
    line, components = count(facts["edges"], "edge"), facts.get("components")
    if "n_neighbors" in facts:
        line = f"{facts['n_neighbors']:,} neighbours each, {facts['weights']} weights, {line}"
    if "copies" in facts:
        line += f" between {count(facts['vertices'], 'distinct row')}"
    if components:
        line += f", {count(components, 'component')}"
    return f"{line} of sizes {some(facts['component_sizes'])}" if (components or 1) > 1 else line


def eigensolver(facts: Facts) -> str:
    state = "converged" if facts.get("converged", True) else "stopped once the labels were settled"
    residuals = [value for value in facts.get("residuals") or [] if value is not None]
    line = f"{facts['solver']}, {state}" + (f", residual {max(residuals):.1e}" if residuals else "")
    if facts.get("largest_magnitude", 0) > 1:  # Residuals are in the eigenvalues' units.
        line += f", or {max(residuals) / facts['largest_magnitude']:.1e} of the largest eigenvalue"
    return line


def _run(numbers: Sequence[int]) -> str:
    """Consecutive numbers by their ends, and others one by one."""
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]}-{numbers[-1]}"
    return some(numbers, 16) or "none"


def _ranks(group: Facts) -> str:
    return f"{'rank' if len(group['ranks']) == 1 else 'ranks'} {_run(group['ranks'])}"


def _filtered_contour(facts: Facts) -> str:
    if "count" in facts:
        return f"{count(facts['count'], 'eigenpair')} in the interval"
    return f"about {facts['count_estimate']:,.0f} eigenvalues in the interval, not told apart"


def krylov(facts: Facts) -> str:
    lines = [f"grid {'x'.join(map(str, facts['grid']))}, by {facts['linear_solver']}"]
    for group in facts["groups"]:
        lower, upper = group["interval"]
        lines.append(
            f"{_ranks(group)}: {count(group['solves'], 'solve')} "
            f"in {count(group['runs'], 'run')} from {lower:.4g} to {upper:.4g}"
        )
    return "\n".join(lines)


def contour(facts: Facts) -> str:
    if "grid" not in facts:
        return _filtered_contour(facts)
    lines = [f"grid {'x'.join(map(str, facts['grid']))} (points x right-hand sides x rows)"]
    for group in facts["groups"]:
        lines.append(
            f"{_ranks(group)}: "
            f"{count(group['solves'], 'solve')} at points {_run(group['points'])} "
            f"for columns {_run(group['columns'])}"
        )
    return "\n".join(lines)


def cmse(facts: Facts) -> str:
    return f"{facts['pencil']} pencil, {count(facts['labelled'], 'labelled sample')}"


def kernel(facts: Facts) -> str:
    scale = f", gamma {facts['gamma']:.4g}" if facts["gamma"] else ""
    rows = "exact" if facts["exact"] else count(facts["landmarks"], "landmark")
    rank = f", rank {facts['rank']:,}" if "rank" in facts else ""
    return f"{facts['name']}{scale}, {rows}{rank}"


def pencil(facts: Facts) -> str:
    ridge = f", with {facts['ridge']:.3g} I added" if facts.get("ridge") else ""
    return f"{facts['name']} of order {facts['order']:,}{ridge}"


def regularisation(facts: Facts) -> str:
    amount = f"by {facts['tau']:g} times the mean degree" if facts["tau"] else "no"
    return f"{amount}: {facts['reason']}"


def seconds(facts: Facts) -> str:
    return ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in facts.items())
