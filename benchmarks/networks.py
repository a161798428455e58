"""Public networks, found by file name under --data, and generated ones.

Each is a symmetric matrix without a diagonal, and its known classes: all 0 where there are none.
"""

from __future__ import annotations

import csv
from collections.abc import Callable
from functools import partial

import cases
import numpy as np
import scipy.io
import scipy.sparse as sp
from cases import Data, Sources, simple_graph

_SNAP = "snap.stanford.edu/data"
_MUSAE = "github.com/benedekrozemberczki/MUSAE, input"
_CORA = "github.com/altsoph/community_loglike, datasets/cora_full (renamed from cora.*)"
_METIS = "github.com/KarypisLab/METIS, graphs"
_NETWORKIT = "github.com/networkit/networkit, input"


def _labelled(edges: np.ndarray, vertices: np.ndarray, classes: np.ndarray) -> Data:
    order = np.argsort(vertices)
    ends = np.searchsorted(vertices[order], edges[:, :2])
    return simple_graph(ends[:, 0], ends[:, 1], len(vertices)), classes[order]


def _labelled_edge_list(edges: str, classes: str, origin: str, sources: Sources) -> Data:
    tables = [np.loadtxt(sources.find(name, origin), np.int64) for name in (edges, classes)]
    return _labelled(tables[0], *tables[1].T)


def _edge_list(name: str, origin: str, sources: Sources) -> Data:
    edges = np.loadtxt(sources.find(name, origin), np.int64)
    vertices = np.unique(edges)
    return _labelled(edges, vertices, np.zeros(len(vertices), np.int64))


def facebook_pages(sources: Sources) -> Data:
    path = sources.find("facebook_edges.csv", _MUSAE)
    edges = np.loadtxt(path, np.int64, delimiter=",", skiprows=1)
    with sources.find("facebook_target.csv", _MUSAE).open(encoding="utf-8", newline="") as file:
        pages = list(csv.DictReader(file))
    classes = np.unique([page["page_type"] for page in pages], return_inverse=True)[1]
    return _labelled(edges, np.array([int(page["id"]) for page in pages]), classes)


def _metis(name: str, origin: str, sources: Sources) -> Data:
    """After the header, line i has vertex i's weights, if any, and its neighbours from 1."""
    text = sources.find(name, origin).read_text()
    header, *lines = (line.split() for line in text.splitlines() if not line.startswith("%"))
    n, flags = int(header[0]), (header[2] if len(header) > 2 else "").zfill(3)
    skipped = int(flags[0]) + int(flags[1]) * (int(header[3]) if len(header) > 3 else 1)
    width = 1 + int(flags[2])
    entries = np.array([word for line in lines[:n] for word in line[skipped:]], np.int32)
    rows = np.repeat(np.arange(n, dtype=np.int32), [len(x[skipped:]) // width for x in lines[:n]])
    weights = entries[1::2].astype(np.float64) if width == 2 else np.ones(len(rows))
    return sp.csr_array((weights, (rows, entries[::width] - 1)), (n, n)), np.zeros(n, np.int64)


def _matrix_market(name: str, origin: str, sources: Sources) -> Data:
    W = sp.csr_array(scipy.io.mmread(sources.find(name, origin)), dtype=np.float64)
    return W, np.zeros(W.shape[0], np.int64)


def heavy_tailed_weights(sources: Sources, n: int = 50_000, blocks: int = 5) -> Data:
    """Edges fall anywhere, 40 to a vertex. Their Pareto weights are 30 times larger in a block."""
    rng = np.random.default_rng(sources.seed)
    classes = rng.integers(blocks, size=n)
    half = sp.triu(simple_graph(*rng.integers(n, size=(2, 20 * n)), n), format="coo")
    inside = classes[half.row] == classes[half.col]
    half.data = (1 + rng.pareto(1.5, half.nnz)) * np.where(inside, 30, 1)
    return sp.csr_array(half + half.T), classes


_SMALL_CHALLENGE = "simulated_blockmodel_graph_1000_nodes"
NETWORKS: dict[str, Callable[[Sources], Data]] = {
    "email-Eu-core": partial(
        _labelled_edge_list, "email-Eu-core.txt", "email-Eu-core-department-labels.txt", _SNAP
    ),
    "facebook": facebook_pages,
    "cora_full": partial(_labelled_edge_list, "cora_full.edges", "cora_full.clusters", _CORA),
    "com-dblp": partial(_edge_list, "com-dblp.ungraph.txt.gz", _SNAP),
    "facebook_combined": partial(_edge_list, "facebook_combined.txt", _SNAP),
    "netscience": partial(_matrix_market, "netscience.mtx", "sparse.tamu.edu/Newman/netscience"),
    "karate": partial(_metis, "karate.graph", _NETWORKIT),
    "lesmis": partial(_metis, "lesmis.graph", _NETWORKIT),
    "polblogs": partial(_metis, "polblogs.graph", _NETWORKIT),
    "power": partial(_metis, "power.graph", _NETWORKIT),
    "test.mgraph": partial(_metis, "test.mgraph", _METIS),
    "4elt": partial(_metis, "4elt.graph", _METIS),
    "mdual": partial(_metis, "mdual.graph", "Debian's libmetis-doc"),
    "challenge-1000": partial(
        _labelled_edge_list,
        f"{_SMALL_CHALLENGE}.tsv",
        f"{_SMALL_CHALLENGE}_truePartition.tsv",
        f"{cases.GRAPH_CHALLENGE}/static",
    ),
    "heavy-tailed": heavy_tailed_weights,
    "heavy-tailed-faint": partial(heavy_tailed_weights, blocks=25),
}
