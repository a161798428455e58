"""Parts of the modularity matrix's spectrum, and the vertices that their eigenvectors sit on.

A part is held as rows Y with Y Y^T equal or near to its spectral projector. A vertex's *leverage*
is its row's squared length: its share of all those eigenvectors, however they have mixed. A dense
subgraph of s vertices has about 1 / s on each, and a large community far less.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hpcspec.contour.filtered import FilteredInterval
from hpcspec.contour.polynomial import ContourFilter, levels_below, random_probes
from hpcspec.graph.modularity import top_modularity_pairs
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.modularity_operator import ModularityOperator
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.simd import LANES

_TOP_TOLERANCE = 1e-2
# The shares of the spectrum, from the top, that the deeper search sketches.
_DEPTHS = np.array([0.001, 0.005, 0.025, 0.1])
_SOFTNESS, _RIPPLE = 0.02, 0.02
# With more of the spectrum, every vertex has the leverage of a dense subgraph.
_WIDEST_SHARE, _NEVER_TOO_MANY = 0.05, 500
# What one filtering may cost unasked: in edges times vector products, or in products alone.
_AFFORDABLE_WORK, _FEW_PRODUCTS = 1.5e10, 4000


@dataclass(frozen=True, eq=False)
class Part:
    rows: np.ndarray
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Descending eigenvalues if the columns of `rows` are eigenvectors; none for a sketch."""

    def leverages(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.rows, self.rows)


def top_part(graph: Adjacency, count: int, seed: int, report: Report) -> Part:
    """The eigenvectors of the `count` largest eigenvalues. Collective."""
    count = min(count, graph.layout.n)
    values, vectors = top_modularity_pairs(
        graph, count, seed=seed, report=report, tol=_TOP_TOLERANCE
    )
    return Part(vectors, values)


def _with_hubs_damped(graph: Adjacency) -> Adjacency:
    """Weights divided by sqrt((d_i + tau)(d_j + tau)), which leaves a hub no large eigenvalue."""
    tau = graph.layout.comm.allreduce(graph.degrees.sum()) / graph.layout.n
    return graph.scaled((graph.degrees + tau) ** -0.5)


def deeper_parts(graph: Adjacency, seed: int) -> list[Part]:
    """Sketches of ever more of the top of the spectrum, with hubs damped. Collective."""
    operator = ModularityOperator(_with_hubs_damped(graph), 1.0, seed)
    parts = []
    for depth, level in enumerate(levels_below(operator, _DEPTHS, seed)):
        probes = random_probes(operator, seed, f"depth {depth}")
        contour = ContourFilter(-level - 4 * _SOFTNESS, level, _SOFTNESS, _RIPPLE)
        parts.append(Part(contour.apply(operator, probes)))
    return parts


def interval_part(
    graph: Adjacency, interval: tuple[float, float], separable: int | None, seed: int,
    report: Report,
) -> Part:  # fmt: skip
    """The eigenvectors in a closed interval, or a sketch if there are over `separable`. Collective.

    None separates as many as takes little time.
    """
    layout, operator = graph.layout, ModularityOperator(graph, 1.0, seed, interval[0] < 0)
    # Past the spectrum's ends a contour may be round, which makes its filter short.
    upper, lower = operator.own_values(np.array(interval)).clip(-0.5, 2.5).tolist()
    if upper < 0 or lower > 2:
        report.facts["contour"] = {"count": 0, "separated": True}
        return Part(np.empty((layout.n_local, 0)))
    most = max(_WIDEST_SHARE * layout.n, _NEVER_TOO_MANY)
    affordable = max(_AFFORDABLE_WORK / layout.comm.allreduce(len(graph.weights)), _FEW_PRODUCTS)
    quick = affordable / LANES if separable is None else np.inf
    search = FilteredInterval(operator, lower, upper, seed, most=most, quick_degree=quick)
    named = f"interval=({interval[0]:g}, {interval[1]:g})"
    if search.count > most:
        raise InputError(
            f"{named} holds about {search.count:,.0f} eigenvalues, and no subgraph stands out "
            f"among more than {most:,.0f}; move it up, narrow it or leave it unset"
        )
    if separable is None:
        is_separable = search.width * search.filter.degree <= affordable
    else:
        is_separable = search.count <= separable
    pairs = search.eigenpairs() if is_separable else None
    report.facts["contour"] = {**search.facts(), "separated": pairs is not None}
    if pairs is not None:
        report.facts["contour"].update(
            count=len(pairs.values), residuals=(pairs.residuals * operator.radius).tolist()
        )
        return Part(pairs.vectors, operator.modularity_values(pairs.values))
    if search.radius > (upper - lower) / 2:
        ends = np.mean([lower, upper]) + np.array([search.radius, -search.radius])
        wider = ", ".join(f"{end:.4g}" for end in operator.modularity_values(ends))
        report.warn(f"{named} is narrower than this spectrum lets a filter be; searched ({wider})")
    return Part(search.sketch)
