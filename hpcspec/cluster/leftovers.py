"""The rule for a graph whose components do not match the number of clusters."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.graph.components import Components
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.rows import Matrix, RowLayout

NOMINAL_CLUSTERS = 10
"""While the number of clusters is unknown, sizes are judged as if it were this."""
_MINOR_SHARE = 0.05


def major_components(components: Components, k: int, n: int) -> int:
    """How many components with an edge are of some size beside a k-th of the graph."""
    connected = components.count - components.isolated
    if not connected:
        raise InputError("the graph has no edges")
    sizes = components.sizes[:connected]
    return int((sizes >= _MINOR_SHARE * min(n / k, sizes[0])).sum())


def components_to_keep(components: Components, k: int, n: int, spare_minor: bool) -> int:
    """How many of the largest components the k clusters are drawn from."""
    if components.count == k and spare_minor:
        return k
    connected = components.count - components.isolated
    major = min(major_components(components, k, n), k)
    # A few tiny components may be real clusters; many would use up those that the bulk needs.
    kept = connected if spare_minor and connected <= k and connected - major <= k / 2 else major
    return kept if components.sizes[:kept].sum() > k or kept == k else min(connected, k)


def remedy_for(components: Components, k: int, how_to_connect: str, needs: str = "") -> str:
    """A warning's last sentence, where components share clusters."""
    if components.count < k:  # A cluster for each would be fewer than are wanted.
        return how_to_connect.capitalize()
    return f"To keep them apart, ask for {components.count:,} clusters{needs}; or {how_to_connect}"


def _distances_to_means(X: Matrix, labels: np.ndarray, k: int, layout: RowLayout) -> np.ndarray:
    """Each unlabelled row's squared distance to every cluster's mean, less a constant per row."""
    members = np.flatnonzero(labels >= 0)
    ones = np.ones(len(members))
    sums = sp.csr_array((ones, (labels[members], members)), (k, len(labels))) @ X
    sizes = reduced(layout.comm, np.bincount(labels[members], minlength=k))
    means = reduced(layout.comm, sums.toarray() if sp.issparse(sums) else sums)
    means /= np.maximum(sizes, 1)[:, None]
    origin = means[sizes.argmax()].copy()  # Keeps a large common offset from cancelling.
    means -= origin
    constants = np.einsum("ij,ij->i", means, means) + 2 * means @ origin
    return np.where(sizes > 0, constants, np.inf) - 2 * (X[np.flatnonzero(labels < 0)] @ means.T)


def adopt_leftovers(
    labels: np.ndarray,
    k: int,
    features: Matrix | None,
    layout: RowLayout,
    graph: Adjacency,
    components: Components,
) -> None:
    """Give each component labelled -1 to the nearest cluster, or else the largest. Collective.

    `labels` are in the graph's order, and `features` in `layout`'s.
    """
    left = labels < 0
    if features is None:
        labels[left] = reduced(layout.comm, np.bincount(labels[~left], minlength=k)).argmax()
        return
    placed = layout.place(labels, graph.ids)
    distances = np.zeros((len(placed), k))
    distances[placed < 0] = _distances_to_means(features, placed, k, layout)
    labels[left] = components.totals(layout.fetch(distances, graph.ids)).argmin(axis=1)[left]
