"""One rule for every graph file: an edge listed in either direction is one undirected edge."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.io.dataset import Dataset, ReadOptions
from hpcspec.linalg.assemble import entry_rows
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout


def merging_bytes(listed: float, weight_bytes: int) -> float:
    """What `graph_from_edges` needs beside so many edges, even if each is listed both ways."""
    return listed * (8 + 2 * weight_bytes)


def graph_from_edges(
    layout: RowLayout,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    options: ReadOptions,
) -> Dataset:
    """The symmetric rows, without a diagonal, of edges that any rank may hold. Collective."""
    from hpcspec.io.merging import merged_edges  # Their kernels take a while to load.
    from hpcspec.io.mirrored import rows_if_mirrored

    comm, listed = layout.comm, layout.comm.allreduce(len(sources))
    needed = merging_bytes(listed / comm.size, 0 if weights is None else weights.itemsize)
    require_memory(comm, needed, f"making a graph of {listed:,} edges", "use more hosts")
    rule = options.symmetrise or "max"
    if (rows := rows_if_mirrored(layout, sources, targets, weights)) is not None:
        loops, arcs, edges = 0, listed, listed // 2
        if rule == "sum":
            rows.data *= 2
    else:
        rows, (loops, listed, arcs, edges) = merged_edges(
            layout, sources, targets, weights, adds=rule == "sum"
        )
    facts = {
        "edges": edges,
        "reciprocal_edges": arcs - edges,
        "repeated_edges": listed - arcs,
        "self_edges": loops,
        "symmetrise": rule,
    }
    return Dataset(rows, facts=facts)


def require_square(shape: tuple[int, ...], where: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            f"{where} has shape {' x '.join(map(str, shape))}, but an adjacency matrix is square; "
            "omit graph=True if its rows are samples"
        )


def graph_from_rows(
    layout: RowLayout, rows: np.ndarray | sp.csr_array, where: str, options: ReadOptions
) -> Dataset:
    """`graph_from_edges` for this rank's rows of an adjacency matrix. Collective."""
    if rows.dtype.kind == "U":
        raise InputError(f"{where} holds text, not an adjacency matrix")
    require_square((layout.n, *rows.shape[1:]), where)
    directed = sp.csr_array(rows.astype(np.result_type(rows.dtype, np.float32), copy=False))
    directed.eliminate_zeros()
    sources, weights = entry_rows(directed, layout), directed.data
    problem = None
    if len(weights) and not 0 <= weights.min() <= weights.max() < np.inf:
        first = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[0]
        problem = (
            f"{where} has the weight {weights[first]:g} at row {sources[first]}, column "
            f"{directed.indices[first]} (counting from 0); weights must be finite and not negative"
        )
    raise_together(layout.comm, problem)
    return graph_from_edges(layout, sources, directed.indices, weights, options)
