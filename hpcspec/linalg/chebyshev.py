"""The block Chebyshev filter: the fastest way to a subspace when the graph mixes quickly."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcspec.linalg.laplacian import BFLOAT16, Laplacian, column_panels
from hpcspec.linalg.subspace import Problem, Subspace, dependence_cut
from hpcspec.linalg.tall import combine, gram
from hpcspec.parallel.simd import LANES

_FIRST_EDGE = 0.28 * Laplacian.UPPER_BOUND
_DEGREES = (2, 40)
_LEAST_GAIN = 5.0


def damp(
    operator: Laplacian, x: np.ndarray, y: np.ndarray, edge: float, degree: int,
    rhs: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Damp the part of panel x above `edge`; y is work space. Returns (result, work space).

    With `rhs`, what is damped is x's error as a solution of A x = rhs.
    """
    centre, radius = (operator.UPPER_BOUND + edge) / 2, (operator.UPPER_BOUND - edge) / 2
    ratio = radius / centre
    for step in range(degree):
        momentum = 0.0
        if step:
            following = 1 / (2 * centre / radius - ratio)
            momentum, ratio = ratio * following, following
        pull = (1 + momentum) / centre
        operator.step(x, y, -pull, 1 + momentum, -momentum, 0.0 if rhs is None else pull, rhs)
        x, y = y, x
    return x, y


def filter_block(
    operator: Laplacian, block: np.ndarray, edge: float, degree: int, rough: bool = False
) -> None:
    """Filter a block in place. `rough` takes float32 through bfloat16, at half the traffic."""
    x, y = (operator.panel(number, BFLOAT16 if rough else block.dtype) for number in (0, 1))
    stored = block.view(BFLOAT16)[:, 1::2] if rough else block
    for columns in column_panels(block.shape[1], x.shape[1]):
        used = (operator.own, slice(0, columns.stop - columns.start))
        x[used] = stored[:, columns]
        x, y = damp(operator, x, y, edge, degree)
        stored[:, columns] = x[used]


def first_round(problem: Problem) -> Subspace:
    """Filter a random block. Its Ritz values tell a mesh from an expander."""
    block = np.empty((len(problem.mass), problem.width), np.float32)
    problem.randomise(block, "start")
    problem.set_null_vectors(block)
    null = slice(0, problem.n_null)
    overlaps = gram(problem.comm, block[:, null], problem.mass, block)[0]
    deflation = np.eye(problem.width)
    deflation[null] -= overlaps / overlaps.diagonal()[:, None]
    combine(block, deflation)
    # An eigenvector starts as one part in sqrt(n), and grows by a fixed factor per product.
    degree = round(np.log(problem.operator.graph.layout.n))
    # Rounding noise is harmless while the block is still mostly random.
    filter_block(problem.operator, block, _FIRST_EDGE, degree, problem.width > LANES)
    return problem.rayleigh_ritz(block)


def _edge(subspace: Subspace) -> float:
    return min(subspace.values[-1], 0.9 * Laplacian.UPPER_BOUND)


def _growth_rate(edge: float, value: float) -> float:
    upper = Laplacian.UPPER_BOUND
    return max(float(np.arccosh(max((upper + edge - 2 * value) / (upper - edge), 1))), 1e-9)


def convergence_rate(subspace: Subspace) -> float:
    """The logarithm of the factor by which one product should cut the error."""
    return _growth_rate(_edge(subspace), subspace.values[subspace.problem.count - 1])


def next_round(subspace: Subspace, wanted_gain: float, dtype: Any) -> Subspace:
    """Filter again, above the block's last Ritz value, to cut the error by `wanted_gain`."""
    problem, edge = subspace.problem, _edge(subspace)
    block = np.ascontiguousarray(subspace.block, dtype)
    enough = np.arccosh(max(wanted_gain, _LEAST_GAIN)) / convergence_rate(subspace)
    # Beyond this the strongest directions would drown the rest in rounding.
    safe = np.arccosh(dependence_cut(block) ** -0.5) / _growth_rate(edge, 0)
    degree = int(np.clip(min(np.ceil(enough), safe), *_DEGREES))
    filter_block(problem.operator, block, edge, degree)
    return problem.rayleigh_ritz(block)
