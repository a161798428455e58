"""An interval of a graph's spectrum, by the polynomial form of the contour integral."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hpcspec.contour.pencil import Eigenpairs
from hpcspec.contour.polynomial import ContourFilter, random_probes
from hpcspec.linalg.gram import gram
from hpcspec.linalg.laplacian import Laplacian
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import combine, ritz_pairs
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.simd import LANES

_FIRST_POINTS = 8
_SHORT_DEGREE, _HIGHEST_DEGREE = 300, 2500
_NONE = 0.01
_RIPPLE = 2e-3
# While sharper edges lower the count to less than this share, eigenvalues outside are leaking in.
_LEAKING = 0.7
# A wanted eigenvector passes the filter with a gain of 1/2 or more; a blend of others does not.
_GENUINE_GAIN = 0.3
# A block whose weakest direction passes with more has no room to spare.
_SPARE_GAIN = 0.05
_MAX_ROUNDS = 20
_TOLERANCE, _FLOAT32_RESIDUAL = 1e-4, 3e-6


class FilteredInterval:
    """Sketches the spectral projector P of [lower, upper], and counts its eigenvalues. Collective.

    Only a count above `most` is refined by filters of more than `quick_degree`.
    """

    def __init__(
        self, operator: Laplacian, lower: float, upper: float, seed: int, *, most: float,
        quick_degree: float,
    ) -> None:  # fmt: skip
        self.operator, self.lower, self.upper, self.seed = operator, lower, upper, seed
        self._centre, self.radius = (lower + upper) / 2, max((upper - lower) / 2, 1e-9)
        """The contour's radius, which is wider than an interval too narrow for any filter."""
        self.rounds = 0
        while self._filter_of(_FIRST_POINTS).degree > _HIGHEST_DEGREE:
            self.radius *= 1.25
        self._sketch(_FIRST_POINTS)
        earlier = math.inf
        while self._needs_sharper_edges(earlier, most, quick_degree):
            earlier = self.count
            self._sketch(2 * self.filter.n_points)

    def _filter_of(self, n_points: int) -> ContourFilter:
        ends = (self._centre - self.radius, self._centre + self.radius)
        return ContourFilter(*ends, self.radius / n_points, _RIPPLE)

    def _needs_sharper_edges(self, earlier_count: float, most: float, quick_degree: float) -> bool:
        degree, is_falling = 2 * self.filter.degree, self.count < _LEAKING * earlier_count
        if self.count > most:  # A short filter can leak in a crowd that lies well outside.
            return degree <= (_HIGHEST_DEGREE if is_falling else _SHORT_DEGREE)
        return is_falling and self.count > _NONE and degree <= min(quick_degree, _HIGHEST_DEGREE)

    def _sketch(self, n_points: int) -> None:
        self.filter = self._filter_of(n_points)
        probes = random_probes(self.operator, self.seed, "sketch")
        self.sketch = self.filter.apply(self.operator, probes)
        """This rank's rows of Y, with E[Y Y^T] near P."""
        squares = float(np.square(self.sketch).sum(dtype=np.float64))
        count = self.operator.comm.allreduce(squares) / (1 - 1 / n_points)
        self.count = min(count, float(self.operator.graph.layout.n))

    @property
    def width(self) -> int:
        """The columns that `eigenpairs` starts with."""
        return LANES * math.ceil((1.4 * self.count + 8) / LANES)

    def eigenpairs(self) -> Eigenpairs | None:
        """Every pair in the interval by filtered subspace iteration, or None if that stalls."""
        target = max(_TOLERANCE * self.radius, _FLOAT32_RESIDUAL)
        block = self._widened(np.empty((len(self.sketch), 0)), self.width)
        is_random = True
        for self.rounds in range(1, _MAX_ROUNDS + 1):
            pairs, gains = self._ritz_pairs(self.filter.apply(self.operator, block))
            beyond = np.maximum(self.lower - pairs.values, pairs.values - self.upper)
            unsettled = (gains > _GENUINE_GAIN) & (beyond <= pairs.residuals)
            is_full = len(gains) == block.shape[1] and gains.min() > _SPARE_GAIN
            if is_random:  # Gains are only known for an orthonormal block.
                is_random = False
            elif is_full:
                block, is_random = self._widened(block, block.shape[1] * 3 // 2), True
            elif pairs.residuals[unsettled].max(initial=0) <= target:
                return pairs.subset(unsettled)
        return None

    def _widened(self, block: np.ndarray, width: int) -> np.ndarray:
        operator, width = self.operator, LANES * math.ceil(width / LANES)
        work = f"separating about {self.count:,.0f} eigenvectors"
        require_memory(operator.comm, 32 * width * len(block), work, "narrow the interval")
        wider = random_probes(operator, self.seed, "subspace", width).astype(np.float64)
        wider[:, : block.shape[1]] = block
        return wider

    def _ritz_pairs(self, block: np.ndarray) -> tuple[Eigenpairs, np.ndarray]:
        """Rayleigh-Ritz in place, and how strongly the block held each vector."""
        operator, products = self.operator, np.empty_like(block)
        operator.apply(block, products)
        inner, energy = gram(operator.comm, block, operator.unit_mass, block, products)
        values, coefficients = on_first_rank(operator.comm, ritz_pairs, inner, energy, 0, 1e-9)
        kept, spare = len(values), block.shape[1] - len(values)
        combine(block, np.pad(coefficients, ((0, 0), (0, spare))))
        residuals = operator.residuals(block, np.pad(values, (0, spare)), products)[:kept]
        gains = 1 / np.linalg.norm(coefficients, axis=0)
        return Eigenpairs(values, block[:, :kept], residuals), gains

    def facts(self) -> dict[str, Any]:
        return {
            "linear_solver": "chebyshev",
            "count_estimate": round(self.count, 1),
            "n_points": self.filter.n_points,
            "degree": self.filter.degree,
            "refinements": self.rounds,
        }
