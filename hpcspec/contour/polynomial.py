"""The contour integral with no factorisation, for graphs whose factors would fill in.

Each shifted solve (z - A)^-1 V has a series in the Chebyshev polynomials of A applied to V. All
quadrature points share those vectors, so their weighted sum is one polynomial filter. The operator
is a `Laplacian` of even mass, and all values are its own, between 0 and 2.
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from hpcspec.contour.quadrature import Quadrature
from hpcspec.linalg.laplacian import Laplacian, column_panels
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.simd import LANES

_DENSITY_PRODUCTS = 32
_LEVELS = 512


def random_probes(operator: Laplacian, seed: int, purpose: str, width: int = LANES) -> np.ndarray:
    """Columns V with E[V V^T] = I."""
    centred = uniform(substream(seed, purpose), operator.graph.ids, width) - 0.5
    return (centred * math.sqrt(12 / width)).astype(np.float32)


class ContourFilter:
    """The trapezoidal rule on a circle through `lower` and `upper`, as a polynomial.

    Its gain is 1/2 at both ends, and falls by a factor of e for each `softness` beyond them. The
    series is cut where it is within about `ripple` of that.
    """

    def __init__(self, lower: float, upper: float, softness: float, ripple: float) -> None:
        self.n_points = 2 * max(round((upper - lower) / softness / 4), 2)
        rule = Quadrature(lower, upper, self.n_points, aspect=1.0)
        # The terms of a node's series shrink by the size of the Bernstein ellipse through it.
        decay = np.abs(np.arccos(1 - rule.nodes).imag).min()
        self.degree = max(math.ceil(math.log(1 / ripple) / decay), 2)
        self._rule = rule

    def _coefficients(self) -> np.ndarray:
        samples = 2 * self.degree + 2
        values = 1 - np.cos(np.pi * (np.arange(samples) + 0.5) / samples)
        return scipy.fft.dct(self._rule.gain(values))[: self.degree + 1] / samples

    def apply(self, operator: Laplacian, block: np.ndarray) -> np.ndarray:
        """Filter a block in place, in float32, by Clenshaw's recurrence. Collective."""
        x, y, z = (operator.panel(number, np.float32) for number in range(3))
        coefficients = self._coefficients()
        for columns in column_panels(block.shape[1]):
            z[operator.own] = block[:, columns]
            np.multiply(z, np.float32(coefficients[-1]), out=x)
            y[:] = 0
            for coefficient in coefficients[-2:0:-1]:
                operator.step(x, y, -2, 2, -1, coefficient, z)
                x, y = y, x
            operator.step(x, y, -1, 1, -1, coefficients[0] / 2, z)
            block[:, columns] = y[operator.own]
        return block


def _trace_moments(operator: Laplacian, seed: int) -> np.ndarray:
    """Estimates of the trace of T_k(I - A), two for each product."""
    x, y = operator.panel(0, np.float32), operator.panel(1, np.float32)
    x[operator.own] = random_probes(operator, seed, "density")

    def inner(left: np.ndarray, right: np.ndarray) -> float:
        rows = np.einsum("ij,ij->i", left[operator.own], right[operator.own])
        return operator.comm.allreduce(float(rows.sum(dtype=np.float64)))

    products = []
    for k in range(_DENSITY_PRODUCTS):
        operator.step(x, y, *((-2, 2, -1) if k else (-1, 1, 0)))
        products.append([inner(x, x), inner(x, y)])
        x, y = y, x
    return (2 * np.array(products) - products[0]).ravel()


def jackson_damping(n_terms: int) -> np.ndarray:
    """Factors for a Chebyshev series that keep a positive function's series positive."""
    k, step = np.arange(n_terms), np.pi / (n_terms + 1)
    return ((n_terms + 1 - k) * np.cos(k * step) + np.sin(k * step) / np.tan(step)) / (n_terms + 1)


def levels_below(operator: Laplacian, shares: np.ndarray, seed: int) -> np.ndarray:
    """For each share, a value that about so much of the spectrum lies below. Collective."""
    moments = _trace_moments(operator, seed)
    k = np.arange(len(moments))
    weights = moments * jackson_damping(len(moments)) / moments[0]
    angles = np.pi * np.arange(1, _LEVELS + 1) / _LEVELS
    below = (angles + 2 * np.sin(angles[:, None] * k[1:]) @ (weights[1:] / k[1:])) / np.pi
    return 1 - np.cos(angles[(below >= shares[:, None]).argmax(axis=1)])
