"""How unlikely a dense set of vertices is, as -log10 of the number that chance would make."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import gammaln, rel_entr


def _log_choose(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def surprise(n: int, size: Any, edges: Any, chance: Any, pool: Any) -> Any:
    """For `size` vertices with so many `edges`, where any two are joined with `chance`.

    The graph's n vertices are taken as groups of `pool`, any of which could hold such a set. The
    tail probability is Chernoff's bound.
    """
    pairs = size * (size - 1) / 2
    chance = np.clip(chance, 1e-12, 1 - 1e-9)
    density = np.maximum(edges / pairs, chance)
    evidence = pairs * (rel_entr(density, chance) + rel_entr(1 - density, 1 - chance))
    return (evidence - np.log(n / pool) - _log_choose(pool, size)) / math.log(10)


def local_surprise(n: int, size: Any, edges: Any, chance: Any, outside_degree: Any) -> Any:
    """`surprise` in a community of density `chance`, as large as the members' other edges allow."""
    pool = np.minimum(size + np.maximum(outside_degree, 1) / chance, n)
    return surprise(n, size, edges, chance, pool)
