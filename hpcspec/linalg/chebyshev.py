"""The block Chebyshev filter: the fastest way to a subspace when the graph mixes quickly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcspec.linalg.laplacian import BFLOAT16, Laplacian, column_panels
from hpcspec.linalg.subspace import Problem, Subspace, dependence_cut
from hpcspec.parallel.simd import LANES

_FIRST_EDGE = 0.28 * Laplacian.UPPER_BOUND
_HIGHEST_EDGE = 0.9 * Laplacian.UPPER_BOUND
_DEGREES = (2, 40)
_LEAST_GAIN = 5.0


def _recurrence(edge: float, degree: int) -> Iterator[tuple[float, float]]:
    """(pull, momentum) of x' = x - pull A x + momentum (x - earlier x), step by step.

    Together the steps make the Chebyshev polynomial that is 1 at 0 and least above `edge`.
    """
    centre, radius = (Laplacian.UPPER_BOUND + edge) / 2, (Laplacian.UPPER_BOUND - edge) / 2
    ratio, momentum = radius / centre, 0.0
    for _ in range(degree):
        yield (1 + momentum) / centre, momentum
        following = 1 / (2 * centre / radius - ratio)
        momentum, ratio = ratio * following, following


def damp(
    operator: Laplacian, x: np.ndarray, y: np.ndarray, edge: float, degree: int,
    rhs: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Damp the part of panel x above `edge`; y is work space. Returns (result, work space).

    With `rhs`, what is damped is x's error as a solution of A x = rhs.
    """
    for pull, momentum in _recurrence(edge, degree):
        operator.step(x, y, -pull, 1 + momentum, -momentum, 0.0 if rhs is None else pull, rhs)
        x, y = y, x
    return x, y


def respond(
    operator: Laplacian, x: np.ndarray, y: np.ndarray, edge: float, degree: int,
    rhs: np.ndarray, shifts: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Roughly (A - shifts)^-1 rhs, column by column, in the work panels x and y.

    For rhs = (A - s) v and the filter p, the result is exactly v - p(A) v / p(s).
    """
    at_shifts, earlier = [np.ones_like(shifts, np.float64)], np.zeros(())
    for pull, momentum in _recurrence(edge, degree):
        now = at_shifts[-1]
        at_shifts.append((1 + momentum - pull * shifts) * now - momentum * earlier)
        earlier = now
    for step, (pull, momentum) in enumerate(_recurrence(edge, degree)):
        of_rhs = pull * at_shifts[step] / at_shifts[-1]
        if step == 0:
            np.multiply(rhs, of_rhs.astype(rhs.dtype), out=y)
        else:
            operator.step(x, y, -pull, 1 + momentum, -momentum * (step > 1), of_rhs, rhs)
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


def first_degree(problem: Problem) -> int:
    """An eigenvector starts as one part in sqrt(n), and grows by a fixed factor per product."""
    return round(np.log(problem.operator.graph.layout.n))


def first_round(problem: Problem) -> Subspace:
    """Filter a random block. Its Ritz values tell a mesh from an expander."""
    block = np.empty((len(problem.mass), problem.width), np.float32)
    problem.randomise(block, "start")
    problem.deflate(block)
    # Rounding noise is harmless while the block is still mostly random.
    rough = problem.width > LANES and problem.operator.takes_bfloat16
    filter_block(problem.operator, block, _FIRST_EDGE, first_degree(problem), rough)
    return problem.rayleigh_ritz(block, rough_spares=True)


def _growth_rate(edge: float, value: float) -> float:
    upper = Laplacian.UPPER_BOUND
    return max(float(np.arccosh(max((upper + edge - 2 * value) / (upper - edge), 1))), 1e-9)


class Plan:
    """What a filter can do for the Ritz values `values` of a block of type `dtype`."""

    def __init__(self, problem: Problem, values: np.ndarray, dtype: Any) -> None:
        self._last_wanted = values[problem.count - 1]
        self._edge = min(values[-1], _HIGHEST_EDGE)
        self.rate = _growth_rate(self._edge, self._last_wanted)
        """The logarithm of the factor by which one product should cut the error."""
        # Beyond this degree the lowest directions would drown the rest in rounding.
        safe = np.arccosh(dependence_cut(dtype) ** -0.5) / _growth_rate(self._edge, 0)
        self.longest = int(np.clip(safe, *_DEGREES))

    def degree(self, wanted_gain: float) -> int:
        enough = np.ceil(np.arccosh(max(wanted_gain, _LEAST_GAIN)) / self.rate)
        return int(np.clip(enough, _DEGREES[0], self.longest))

    def edge(self, degree: int) -> float:
        """The last Ritz value, moved up if the wanted ones would not stand out from there."""
        stretch = np.cosh(1 / degree)
        clear = (2 * self._last_wanted + (stretch - 1) * Laplacian.UPPER_BOUND) / (stretch + 1)
        return min(max(self._edge, clear), 0.9999 * Laplacian.UPPER_BOUND)


def precondition(
    problem: Problem, residuals: np.ndarray, values: np.ndarray, columns: slice
) -> np.ndarray:
    """The filter's correction to LANES Ritz vectors. The result is a view of work space."""
    operator, plan = problem.operator, Plan(problem, values, np.float32)
    x, y, z = (operator.panel(number, np.float32) for number in range(3))
    z[operator.own] = residuals
    edge = plan.edge(plan.longest)
    shifts = np.minimum(values[columns], edge)
    return respond(operator, x, y, edge, plan.longest, z, shifts)[0][operator.own]


def _correct_block(
    operator: Laplacian, block: np.ndarray, values: np.ndarray, edge: float, degree: int
) -> None:
    """Filter float64 Ritz vectors at the cost of float32, which only their residuals go through."""
    residuals = np.empty(block.shape, np.float32)
    operator.residuals(block, values, residuals)
    x, y, z = (operator.panel(number, np.float32) for number in range(3))
    for columns in column_panels(block.shape[1]):
        z[operator.own] = residuals[:, columns]
        x, y = respond(operator, x, y, edge, degree, z, np.minimum(values[columns], edge))
        block[:, columns] -= x[operator.own]


def next_round(subspace: Subspace, wanted_gain: float, dtype: Any) -> Subspace:
    """Filter again, above the block's last Ritz value, to cut the error by `wanted_gain`."""
    problem, block = subspace.problem, np.ascontiguousarray(subspace.block, dtype)
    plan = Plan(problem, subspace.values, dtype)
    degree = plan.degree(wanted_gain)
    edge = plan.edge(degree)
    if block.dtype == np.float32:
        filter_block(problem.operator, block, edge, degree)
    else:
        _correct_block(problem.operator, block, subspace.values, edge, degree)
    return problem.rayleigh_ritz(block)
