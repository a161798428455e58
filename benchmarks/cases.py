"""The benchmark inputs. Each is a matrix (features or a graph) and its known classes."""

from __future__ import annotations

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

Data = tuple[np.ndarray | sp.csr_array, np.ndarray]
GRAPH_CHALLENGE = "github.com/graphchallenge/GraphChallenge, StochasticBlockPartition/data"


class MissingData(Exception):
    """A public data set is not where the options say."""


@dataclass(frozen=True)
class Sources:
    fashion: Path
    data: Path | None
    seed: int

    def find(self, name: str, origin: str) -> Path:
        """The file called `name` anywhere under the data folder."""
        path = next(self.data.rglob(name), None) if self.data else None
        if path is None:
            raise MissingData(f"--data must name a folder with {name}, from {origin}")
        return path


def _idx_bytes(folder: Path, kind: str, header: int) -> np.ndarray:
    files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    if not all(file.exists() for file in files):
        raise MissingData(
            f"Fashion-MNIST is not in {folder}: install Debian's dataset-fashion-mnist, or give "
            "--fashion the four .gz files of github.com/zalandoresearch/fashion-mnist"
        )
    parts = [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8) for file in files]
    return np.concatenate([part[header:] for part in parts])


def fashion_mnist(sources: Sources) -> Data:
    images = _idx_bytes(sources.fashion, "images-idx3", 16).reshape(-1, 784)
    return images.astype(np.float32), _idx_bytes(sources.fashion, "labels-idx1", 8)


def simple_graph(sources: np.ndarray, targets: np.ndarray, n: int) -> sp.csr_array:
    proper = sources != targets
    ends = (sources[proper].astype(np.int32), targets[proper].astype(np.int32))
    directed = sp.csr_array((np.ones(proper.sum()), ends), shape=(n, n))
    return ((directed + directed.T) > 0).astype(np.float64)


def block_model(sources: Sources, n: int = 1_000_000, blocks: int = 16, degree: int = 16) -> Data:
    """Equal blocks in random order; 70% of edges are drawn inside a block, the rest anywhere."""
    rng = np.random.default_rng(sources.seed)
    size, n_edges = n // blocks, n * degree // 2
    first = rng.integers(n, size=n_edges)
    inside = first // size * size + rng.integers(size, size=n_edges)
    second = np.where(rng.random(n_edges) < 0.7, inside, rng.integers(n, size=n_edges))
    name = rng.permutation(n)
    classes = np.empty(n, np.int64)
    classes[name] = np.arange(n) // size
    return simple_graph(name[first], name[second], n), classes


def gaussians_on_circle(sources: Sources, n: int = 500_000, count: int = 10) -> Data:
    """Unit Gaussians in the plane, with neighbouring centres 6 apart."""
    rng = np.random.default_rng(sources.seed)
    classes = rng.integers(count, size=n)
    angles = 2 * np.pi * classes / count
    centres = 3 / np.sin(np.pi / count) * np.column_stack([np.cos(angles), np.sin(angles)])
    return centres + rng.standard_normal((n, 2)), classes


def heavy_tailed_blocks(sources: Sources, n: int = 1_000_000, blocks: int = 16) -> Data:
    """Case B with degrees from a power law of exponent 2.5, and the hubs in the first rows."""
    rng = np.random.default_rng(sources.seed)
    first, second = (n * rng.random((2, 8 * n)) ** 3).astype(np.int64)
    inside = np.minimum(second // blocks, n // blocks - 1) * blocks + first % blocks
    W = simple_graph(first, np.where(rng.random(8 * n) < 0.7, inside, second), n)
    return W, np.arange(n) % blocks


def overlapping_blobs(sources: Sources, n: int = 500_000, count: int = 10) -> Data:
    """Unit Gaussians in 32 dimensions, with centres about 6 apart."""
    rng = np.random.default_rng(sources.seed)
    centres, classes = (
        0.75 * rng.standard_normal((count, 32), np.float32),
        rng.integers(count, size=n),
    )
    return centres[classes] + rng.standard_normal((n, 32), np.float32), classes


def graph_challenge(sources: Sources) -> Data:
    stem = "simulated_blockmodel_graph_50000_nodes_edgeSample"
    origin = f"{GRAPH_CHALLENGE}/streaming/emergingEdges, with its ten parts"
    truth = sources.find(f"{stem}_truePartition.tsv", origin)
    parts = [np.loadtxt(truth.with_name(f"{stem}_{i}.tsv"), np.int64) for i in range(1, 11)]
    edges = np.concatenate(parts) - 1
    vertices, classes = np.loadtxt(truth, np.int64).T
    return simple_graph(edges[:, 0], edges[:, 1], len(vertices)), classes[np.argsort(vertices)]


def square_pencil(sources: Sources, n: int = 100_000) -> Data:
    """Case E: L and the diagonal of D for the 10-neighbour graph of uniform points in a square."""
    from peers import N_NEIGHBORS, averaged_graph, expert_neighbours

    points = np.random.default_rng(sources.seed).random((n, 2))
    W = averaged_graph(expert_neighbours(points, N_NEIGHBORS))
    degrees = W.sum(axis=1)
    return sp.csr_array(sp.diags_array(degrees) - W), degrees


CASES: dict[str, Callable[[Sources], Data]] = {
    "A": fashion_mnist,
    "B": block_model,
    "C": gaussians_on_circle,
    "D": graph_challenge,
}


def save(path: Path, matrix: np.ndarray | sp.csr_array, classes: np.ndarray) -> None:
    if sp.issparse(matrix):
        parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    else:
        parts = {"features": matrix}
    np.savez(path, classes=classes, **parts)


def save_hdf5(path: Path, **arrays: np.ndarray) -> None:
    import h5py  # The peers' environment lacks it.

    with h5py.File(path, "w") as file:
        file.update(arrays)


def load(path: Path) -> Data:
    with np.load(path) as file:
        classes = file["classes"]
        if "features" in file:
            return file["features"], classes
        parts = (file["data"], file["indices"], file["indptr"])
        return sp.csr_array(parts, shape=(len(classes), len(classes))), classes
