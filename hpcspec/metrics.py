"""Scores of a clustering: against known classes, and on a graph.

Every function is collective: each rank passes its own rows' labels, of any type, and all get
the same score. Rows whose truth is unlabelled (NaN, None or "") are left out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import InputError, raise_together, together
from hpcspec.parallel.exchange import all_rows, csr_from_parts
from hpcspec.parallel.runtime import enter

__all__ = ["accuracy", "nmi", "ari", "modularity", "normalised_cut"]

_SHORT_RANGE = 1 << 10


class _Table(NamedTuple):
    """The filled cells of a contingency table, by rows. No class or cluster is empty."""

    classes: np.ndarray
    clusters: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray, clusters: np.ndarray, counts: np.ndarray) -> _Table:
        """From any numbers of the two, with cells that may repeat."""
        rows, columns = (np.cumsum(np.bincount(part) > 0)[part] - 1 for part in (classes, clusters))
        width = columns.max() + 1
        cells, which = np.unique(rows * width + columns, return_inverse=True)
        return cls(cells // width, cells % width, np.bincount(which, counts).astype(np.int64))

    @property
    def margins(self) -> list[np.ndarray]:
        return [np.bincount(part, self.counts).astype(np.int64) for part in self[:2]]


def _as_vector(values: Any, name: str) -> np.ndarray:
    # NumPy would turn the NaN in a list of strings into the text "nan".
    vector = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if vector.ndim == 0 or vector.size != len(vector):
        raise InputError(f"{name} must hold one label per row, but has shape {vector.shape}")
    return vector.reshape(-1)


def _key(value: Any) -> Any:
    """`value`, or None for every spelling of "unlabelled"."""
    try:
        return None if value != value or value in ("", b"") else value
    except TypeError:  # pandas.NA has no truth value.
        return None


def _listed(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Values that include this rank's labels, and each row's place among them."""
    if labels.dtype.hasobject:
        seen: dict[Any, int] = {}
        places = np.array([seen.setdefault(_key(label), len(seen)) for label in labels], np.intp)
        return list(seen), places
    if np.can_cast(labels.dtype, np.intp):  # Small integers need no sorting.
        low, high = int(labels.min(initial=0)), int(labels.max(initial=0))
        if high - low < _SHORT_RANGE:
            places = labels.astype(np.intp, copy=False)
            return list(range(low, high + 1)), places - low if low else places
    values, places = np.unique(labels, return_inverse=True)
    return [_key(value) for value in values.tolist()], places


def _codes(comm: MPI.Comm, values: list[Any]) -> np.ndarray:
    """Numbers for this rank's `values` on which all ranks agree; 0 is unlabelled."""
    numbers: dict[Any, int] = {None: 0}
    for theirs in comm.allgather(values):
        for value in theirs:
            numbers.setdefault(value, len(numbers))
    return np.array([numbers[value] for value in values], np.int64)


def _contingency(truth: Any, labels: Any, comm: MPI.Intracomm | None) -> _Table:
    """How many rows each class shares with each cluster."""
    comm = enter(comm)
    with together(comm):
        truth, labels = _as_vector(truth, "truth"), _as_vector(labels, "labels")
        if len(truth) != len(labels):
            raise InputError(
                f"rank {comm.rank} has {len(truth)} rows of truth but {len(labels)} labels; "
                "each rank must pass both for the same rows"
            )
    (classes, rows), (clusters, columns) = _listed(truth), _listed(labels)
    cells = rows * len(clusters)
    cells += columns
    if len(classes) * len(clusters) <= max(len(cells), _SHORT_RANGE):
        counts = np.bincount(cells)
        cells, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        cells, counts = np.unique(cells, return_counts=True)
    rows, columns = np.divmod(cells, max(len(clusters), 1))
    own = np.column_stack([_codes(comm, classes)[rows], _codes(comm, clusters)[columns], counts])
    filled = all_rows(comm, own[own[:, 0] > 0])
    if not len(filled):
        raise InputError("truth has no labelled rows, so there is nothing to score")
    return _Table.of(*filled.T)


def accuracy(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """The share of rows that are right under the best one-to-one match of clusters to classes."""
    return _accuracy(_contingency(truth, labels, comm))


def _accuracy(table: _Table) -> float:
    # The matching must place every class, so each gets a spare cluster of its own, and every
    # weight is raised by one to make the spare an edge.
    ends, width = np.cumsum(np.bincount(table.classes)), table.clusters.max() + 1
    spares = np.arange(len(ends))
    weights = csr_from_parts(
        np.insert(table.counts + 1.0, ends, 1), np.insert(table.clusters, ends, width + spares),
        np.append(0, ends + spares + 1), width + len(ends),
    )  # fmt: skip
    partners = sp.csgraph.min_weight_full_bipartite_matching(weights, maximize=True)[1]
    return float(table.counts[partners[table.classes] == table.clusters].sum() / table.counts.sum())


def _entropy(counts: np.ndarray) -> float:
    shares = np.sort(counts) / counts.sum()  # Sorted, so that rounding ignores the numbering.
    return float(-(shares * np.log(shares)).sum())


def nmi(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """Mutual information over the arithmetic mean of the two entropies, from 0 to 1."""
    return _nmi(_contingency(truth, labels, comm))


def _nmi(table: _Table) -> float:
    separate = sum(map(_entropy, table.margins))
    if separate == 0:
        return 1.0
    return min(max(2 * (separate - _entropy(table.counts)) / separate, 0.0), 1.0)


def _pairs(counts: np.ndarray) -> int:
    return sum(count * (count - 1) // 2 for count in counts.tolist())  # int64 could overflow.


def ari(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """The adjusted Rand index: 1 for equal partitions, near 0 for unrelated ones."""
    return _ari(_contingency(truth, labels, comm))


def _ari(table: _Table) -> float:
    in_class, in_cluster = map(_pairs, table.margins)
    in_both, total = _pairs(table.counts), _pairs(table.counts.sum(keepdims=True))
    attainable = total * (in_class + in_cluster) - 2 * in_class * in_cluster
    return 2 * (total * in_both - in_class * in_cluster) / attainable if attainable else 1.0


def scores_of_counts(counts: np.ndarray) -> dict[str, float]:
    """All three scores, from the number of rows in each class and cluster. Not collective."""
    classes, clusters = np.nonzero(counts)
    table = _Table.of(classes, clusters, counts[classes, clusters])
    return {"accuracy": _accuracy(table), "nmi": _nmi(table), "ari": _ari(table)}


def _on_graph(
    W_rows: Any, labels: Any, resolution: float, symmetrise: str | None, comm: MPI.Intracomm | None
) -> dict[str, float]:
    # Imported here, so that the other scores load neither the compiler nor the estimators' layer.
    from hpcspec.core.inputs import check_rows
    from hpcspec.core.options import check_choice, check_positive
    from hpcspec.graph.precomputed import SYMMETRISE_RULES, given_graph
    from hpcspec.graph.quality import partition_quality

    comm = enter(comm)
    with together(comm):
        resolution = check_positive("resolution", resolution)
        check_choice("symmetrise", symmetrise, SYMMETRISE_RULES)
        labels = _as_vector(labels, "labels")
    if len(set(comm.allgather((resolution, symmetrise)))) > 1:
        raise InputError("every rank must pass the same resolution and symmetrise")
    rows, layout = check_rows(comm, W_rows, name="W", is_graph=True)
    values, places = _listed(labels)
    clusters, problem = _codes(comm, values)[places], None
    if len(labels) != layout.n_local:
        problem = (
            f"rank {comm.rank} has {layout.n_local} rows of W but {len(labels)} labels; "
            "each rank must pass both for the same rows"
        )
    elif not clusters.all():
        row = layout.start + clusters.argmin()
        problem = f"row {row} (counting from 0) has no label; every vertex needs a cluster"
    raise_together(comm, problem)
    graph = given_graph(rows, layout, symmetrise)
    return partition_quality(graph, layout.move(clusters, graph.layout), resolution)


def modularity(
    W_rows: Any,
    labels: Any,
    resolution: float = 1.0,
    comm: MPI.Intracomm | None = None,
    *,
    symmetrise: str | None = None,
) -> float:
    """The share of weight inside clusters, less `resolution` times the share that chance gives.

    `W_rows` are this rank's rows of a graph, as for `affinity="precomputed"`.
    """
    return _on_graph(W_rows, labels, resolution, symmetrise, comm)["modularity"]


def normalised_cut(
    W_rows: Any, labels: Any, comm: MPI.Intracomm | None = None, *, symmetrise: str | None = None
) -> float:
    """The sum over clusters of the weight that leaves a cluster, over its total degree.

    `W_rows` are as for `modularity`. A cluster without edges adds 0.
    """
    return _on_graph(W_rows, labels, 1.0, symmetrise, comm)["normalised_cut"]
