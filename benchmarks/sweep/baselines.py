"""The peers of the graph and multi-view estimators, as a skilled user would write them.

Each takes the rows, the labels and the count, and gives a model that pickles.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import peers
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.decomposition import NMF, PCA, TruncatedSVD
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

_FEW_ROWS, _SAMPLE, _BATCH = 10_000, 20_000, 16_384
_TOLERANCE = 1e-8  # That of hpcspec's embeddings.


class Model(NamedTuple):
    output: np.ndarray
    apply: Callable[[Any], np.ndarray] | None = None


def then(steps: list[Callable[[Any], Any]], X: Any) -> Any:
    for step in steps:
        X = step(X)
    return X


def neighbour_graph(X: Any) -> sp.csr_array:
    """The expert's, but by brute force where that is quicker."""
    if X.shape[0] > _FEW_ROWS or peers.is_low_dimensional(X):
        return peers.averaged_graph(peers.expert_neighbours(X, peers.N_NEIGHBORS))
    search = NearestNeighbors(n_neighbors=peers.N_NEIGHBORS, algorithm="brute").fit(X)
    return peers.averaged_graph(search.kneighbors(return_distance=False))


def links(X: Any, new: Any, k: int = peers.N_NEIGHBORS) -> sp.csr_array:
    """From each new row to its nearest rows of X, by the quickest of three searches."""
    if not sp.issparse(X) and X.shape[1] <= 12:
        found = cKDTree(X).query(new, k, workers=-1)[1]
    elif X.shape[0] <= _FEW_ROWS or X.size * new.shape[0] < 1e11:
        found = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(X).kneighbors(new)[1]
    else:
        from pynndescent import NNDescent

        index = NNDescent(X, n_neighbors=k + 1, n_jobs=-1, parallel_batch_queries=True)
        found = index.query(new, k)[0]
    parts = (np.full(found.size, 1 / k), found.ravel(), np.arange(0, found.size + 1, k))
    return sp.csr_array(parts, (len(found), X.shape[0]))


def one_hot(labels: np.ndarray) -> sp.csr_array:
    return sp.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))


def vote(labels: np.ndarray, W_new: sp.csr_array) -> np.ndarray:
    votes = (W_new @ one_hot(labels)).tocoo()
    order, winners = np.argsort(votes.data), np.zeros(W_new.shape[0], labels.dtype)
    winners[votes.row[order]] = votes.col[order]  # The last assignment stands.
    return winners


def _mean(embedding: np.ndarray, W_new: sp.csr_array) -> np.ndarray:
    return W_new @ embedding / np.maximum(W_new.sum(axis=1), 1e-30)[:, None]


def _after(first: Callable[[Any], Any], model: Model) -> Model:
    return Model(model.output, partial(then, [first, model.apply]))


def _topics() -> Any:
    return make_pipeline(TruncatedSVD(50, n_iter=2, random_state=0), Normalizer(copy=False))


def expert_on_graph(W: sp.csr_array, _y: Any, k: int, tau: float = 0) -> Model:
    labels = peers.expert(W, k, tau)
    return Model(labels, partial(vote, labels))


def expert(X: Any, y: Any, k: int) -> Model:
    """Many sparse rows are first reduced to 50 singular vectors."""
    if sp.issparse(X) and X.shape[0] > _FEW_ROWS:
        topics = _topics()
        return _after(topics.transform, expert(topics.fit_transform(X), y, k))
    labels = peers.expert(X if peers.is_low_dimensional(X) else neighbour_graph(X), k)
    return Model(labels, partial(then, [partial(links, X), partial(vote, labels)]))


def leiden(W: sp.csr_array, _y: Any, k: int) -> Model:
    labels = peers.leiden(W, k)
    return Model(labels, partial(vote, labels))


def eigenmap(X: np.ndarray, _y: Any, dim: int) -> Model:
    W = neighbour_graph(X)
    vectors = peers.expert_eigenvectors(W, dim + 1, peers.is_low_dimensional(X), _TOLERANCE)
    embedding = vectors[:, :-1] / np.sqrt(W.sum(axis=1))[:, None]
    return Model(embedding, partial(then, [partial(links, X), partial(_mean, embedding)]))


def modularity_vectors(W: sp.csr_array, _y: Any, dim: int, tol: float = _TOLERANCE) -> Model:
    W = W.astype(np.float64, copy=False)
    degrees = W.sum(axis=1)
    shares = degrees / degrees.sum()
    M = LinearOperator(W.shape, lambda x: W @ x - degrees * (shares @ x), dtype=np.float64)
    vectors = eigsh(M, dim, which="LA", tol=tol)[1]
    return Model(vectors, partial(_mean, vectors))


def eigenvector_norms(W: sp.csr_array, y: Any, _k: int) -> Model:
    """Miller, Bliss and Wolfe: the large entries of a top eigenvector of small L1 norm."""
    sizes = np.abs(modularity_vectors(W, y, 10, 1e-3).output)
    sizes = sizes[:, np.argmin(sizes.sum(axis=0))]
    return Model((sizes > sizes.max() / 2) - 1)


def label_spreading(X: np.ndarray, y: np.ndarray, k: int) -> Model:
    """30 rounds on the expert's graph."""
    W, known = neighbour_graph(X), np.flatnonzero(~np.isnan(y))
    scale = sp.diags_array(W.sum(axis=1) ** -0.5)
    step, scores = (0.99 * scale @ W @ scale).astype(np.float32), np.zeros((len(y), k), np.float32)
    for _ in range(30):
        scores = step @ scores
        scores[known, y[known].astype(int)] += 1
    labels = scores.argmax(axis=1)
    return Model(labels, partial(then, [partial(links, X), partial(vote, labels)]))


def _join(maps: list[tuple[Any, float]], views: list[Any]) -> np.ndarray:
    """A missing view gets the mean, which is 0."""
    parts = [weight * step.transform(X) for (step, weight), X in zip(maps, views, strict=True)]
    joined = np.hstack(parts, dtype=np.float32)
    joined[np.isnan(joined)] = 0
    return joined


def _joiner(views: list[Any], dense: Callable[[], Any] = StandardScaler) -> Callable[..., Any]:
    """Gives each view a total variance of 1, as measured on a sample."""
    maps = []
    for X in views:
        step = _topics() if sp.issparse(X) else dense()
        sample = step.fit_transform(X[:: max(X.shape[0] // _SAMPLE, 1)])
        maps.append((step, float(np.nanvar(sample, axis=0).sum() ** -0.5)))
    return partial(_join, maps)


def concatenation(views: list[Any], y: Any, k: int) -> Model:
    join = _joiner(views)
    return _after(join, expert(join(views), y, k))


def kernel_kmeans(views: list[Any], _y: Any, k: int) -> Model:
    """k-means on k principal components of 300 Nystroem features of each view."""
    kernel = partial(Nystroem, n_components=300, random_state=0)
    join = _joiner(views, lambda: make_pipeline(StandardScaler(), kernel(), PCA(k)))
    means = KMeans(k, n_init=3, random_state=0).fit(join(views))
    return _after(join, Model(means.labels_, means.predict))


def nmf(views: list[Any], _y: Any, k: int) -> Model:
    """k-means on the factors of the joined views, which are learnt from a sample."""
    join = _joiner(views, partial(MinMaxScaler, clip=True))
    X, factors = join(views), NMF(k, tol=1e-3, random_state=0)
    factors.fit(X[:: max(len(X) // _SAMPLE, 1)])
    means = KMeans(k, n_init=3, random_state=0).fit(factors.transform(X))
    return Model(means.labels_, partial(then, [join, factors.transform, means.predict]))


def mini_batch_kmeans(views: list[Any], _y: Any, k: int) -> Model:
    """One pass that learns and one that labels."""
    join, means = _joiner(views), MiniBatchKMeans(k, compute_labels=False, random_state=0)
    batches = [[X[i : i + _BATCH] for X in views] for i in range(0, views[0].shape[0], _BATCH)]
    for batch in batches:
        means.partial_fit(join(batch))
    labels = np.concatenate([means.predict(join(batch)) for batch in batches])
    return _after(join, Model(labels, means.predict))
