"""Scores of a clustering: against known classes, and on a graph.

Every function is collective: each rank passes its own rows' labels, of any type, and all get
the same score. Rows whose truth is unlabelled (NaN, None or "") are left out.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import InputError, raise_together, together
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.runtime import enter

__all__ = ["accuracy", "nmi", "ari", "modularity", "normalised_cut"]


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


def _encode(comm: MPI.Comm, labels: np.ndarray) -> np.ndarray:
    """Codes on which all ranks agree; 0 is unlabelled."""
    if labels.dtype.hasobject:
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(_key(label), len(seen)) for label in labels], np.intp)
        distinct = list(seen)
    else:
        values, codes = np.unique(labels, return_inverse=True)
        distinct = [_key(value) for value in values.tolist()]
    numbers: dict[Any, int] = {None: 0}
    for theirs in comm.allgather(distinct):
        for value in theirs:
            numbers.setdefault(value, len(numbers))
    return np.array([numbers[value] for value in distinct], np.int64)[codes]


def _contingency(truth: Any, labels: Any, comm: MPI.Intracomm | None) -> sp.coo_array:
    """How many rows each class shares with each cluster, without empty classes or clusters."""
    comm = enter(comm)
    with together(comm):
        truth, labels = _as_vector(truth, "truth"), _as_vector(labels, "labels")
        if len(truth) != len(labels):
            raise InputError(
                f"rank {comm.rank} has {len(truth)} rows of truth but {len(labels)} labels; "
                "each rank must pass both for the same rows"
            )
    classes, clusters = _encode(comm, truth), _encode(comm, labels)
    width = comm.allreduce(int(clusters.max(initial=0)), op=MPI.MAX) + 1
    cells, counts = np.unique((classes * width + clusters)[classes > 0], return_counts=True)
    cells, counts = all_rows(comm, cells), all_rows(comm, counts)
    if not len(cells):
        raise InputError("truth has no labelled rows, so there is nothing to score")
    rows, columns = (np.unique(part, return_inverse=True)[1] for part in np.divmod(cells, width))
    table = sp.coo_array((counts, (rows, columns)))
    table.sum_duplicates()
    return table


def accuracy(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """The share of rows that are right under the best one-to-one match of clusters to classes."""
    return _accuracy(_contingency(truth, labels, comm))


def _accuracy(counts: sp.coo_array) -> float:
    table = counts.tocsr()
    # The matching must place every class, so each gets a spare cluster of its own, and every
    # weight is raised by one to make the spare an edge.
    n_classes = table.shape[0]
    raised = table + (table > 0)
    weights = sp.hstack([raised, sp.eye_array(n_classes)], format="csr")
    rows, columns = sp.csgraph.min_weight_full_bipartite_matching(weights, maximize=True)
    return float((weights[rows, columns].sum() - n_classes) / table.sum())


def _entropy(counts: np.ndarray) -> float:
    shares = np.sort(counts) / counts.sum()  # Sorted, so that rounding ignores the numbering.
    return float(-(shares * np.log(shares)).sum())


def nmi(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """Mutual information over the arithmetic mean of the two entropies, from 0 to 1."""
    return _nmi(_contingency(truth, labels, comm))


def _nmi(table: sp.coo_array) -> float:
    separate = _entropy(table.sum(axis=0)) + _entropy(table.sum(axis=1))
    if separate == 0:
        return 1.0
    return min(max(2 * (separate - _entropy(table.data)) / separate, 0.0), 1.0)


def _pairs(counts: np.ndarray) -> int:
    return sum(count * (count - 1) // 2 for count in counts.tolist())  # int64 could overflow.


def ari(truth: Any, labels: Any, comm: MPI.Intracomm | None = None) -> float:
    """The adjusted Rand index: 1 for equal partitions, near 0 for unrelated ones."""
    return _ari(_contingency(truth, labels, comm))


def _ari(table: sp.coo_array) -> float:
    in_class, in_cluster = _pairs(table.sum(axis=1)), _pairs(table.sum(axis=0))
    in_both, total = _pairs(table.data), _pairs(table.data.sum(keepdims=True))
    attainable = total * (in_class + in_cluster) - 2 * in_class * in_cluster
    return 2 * (total * in_both - in_class * in_cluster) / attainable if attainable else 1.0


def scores_of_counts(counts: np.ndarray) -> dict[str, float]:
    """All three scores, from the number of rows in each class and cluster. Not collective."""
    table = sp.coo_array(counts[counts.any(axis=1)][:, counts.any(axis=0)])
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
    clusters, problem = _encode(comm, labels), None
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
