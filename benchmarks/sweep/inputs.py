"""The generated inputs. Each is made once for a size, with a tenth as many new rows."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cases
import multiview_cases
import numpy as np
import scipy.sparse as sp

Generator = np.random.Generator
Maker = Callable[[Generator, np.ndarray], Any]
"""From the rows' classes to a matrix or a list of views."""
CLIQUE = 14
_DEGREE, _WORDS, _STEP = 14, 20_000, 1 << 16


def _mixture(
    rng: Generator, classes: np.ndarray, width: int, dtype: type, latent: int = 8, gap: float = 4.5
) -> np.ndarray:
    """Gaussians in `latent` dimensions, typically `gap` from the nearest, with a little noise."""
    centres = rng.standard_normal((classes.max() + 1, latent))
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    centres *= gap / np.median(np.sort(distances, axis=1)[:, 1])
    mixing = np.linalg.qr(rng.standard_normal((width, latent)))[0].T
    X = np.empty((len(classes), width), dtype)
    for start in range(0, len(X), _STEP):
        own = centres[classes[start : start + _STEP]]
        noise = rng.standard_normal((len(own), width), np.float32) / np.sqrt(width)
        X[start : start + _STEP] = (own + rng.standard_normal(own.shape)) @ mixing + noise
    return X


def _duplicates(rng: Generator, classes: np.ndarray) -> np.ndarray:
    """Half of the rows are copies of another in their class; some rows have thousands."""
    X = _mixture(rng, classes, 12, np.float32)
    for value in range(classes.max() + 1):
        originals, copies = np.array_split(rng.permutation(np.flatnonzero(classes == value)), 2)
        X[copies] = X[originals[(len(originals) * rng.random(len(copies)) ** 3).astype(int)]]
    return X


def _documents(rng: Generator, classes: np.ndarray, dtype: type = np.float32) -> sp.csr_array:
    """Unit rows of 40 words with skewed frequencies, of which half belong to the class's topic."""
    shape = (len(classes), 40)
    ranks = (_WORDS * rng.random(shape, np.float32) ** 4).astype(np.int32) % _WORDS
    topics = np.array([rng.permutation(_WORDS) for _ in range(classes.max() + 1)], np.int32)
    words = np.where(rng.random(shape, np.float32) < 0.5, topics[classes[:, None], ranks], ranks)
    starts = np.arange(0, words.size + 1, shape[1], dtype=np.int32)
    X = sp.csr_array((np.ones(words.size, dtype), words.ravel(), starts), (shape[0], _WORDS))
    X.sum_duplicates()
    X.data = np.log1p(X.data)
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X


def _network(
    rng: Generator, classes: np.ndarray, dtype: type, tail: float = np.inf, inside: float = 0.75
) -> sp.csr_array:
    """A block model whose degrees follow a Pareto law with the exponent `tail`."""
    n, order = len(classes), np.argsort(classes, kind="stable")
    mass = np.cumsum(np.minimum((1 - rng.random(n)) ** (-1 / tail), np.sqrt(n)))
    ends = np.r_[0, mass][np.r_[0, np.cumsum(np.bincount(classes))]]
    first = order[np.searchsorted(mass, np.sort(rng.uniform(0, mass[-1], n * _DEGREE // 2)))]
    is_inside, block = rng.random(len(first)) < inside, classes[first]
    low, high = np.where(is_inside, ends[block], 0), np.where(is_inside, ends[block + 1], mass[-1])
    second = order[np.searchsorted(mass, rng.uniform(low, high))]
    return cases.simple_graph(first, second, n).astype(dtype)


def _planted(rng: Generator, classes: np.ndarray) -> sp.csr_array:
    """A clique on the first vertices."""
    W, pairs = _network(rng, classes, np.float64, 3, inside=0), np.triu_indices(CLIQUE, 1)
    return W.maximum(cases.simple_graph(*pairs, len(classes)))


def _views(rng: Generator, classes: np.ndarray, missing: float = 0) -> list[np.ndarray]:
    views = [_mixture(rng, classes, width, np.float32, 5, 3) for width in (40, 20, 12)]
    kept = rng.integers(len(views), size=len(classes))
    for v, X in enumerate(views):
        X[(rng.random(len(X)) < missing) & (kept != v)] = np.nan
    return views


def _mixed_views(rng: Generator, classes: np.ndarray) -> list[Any]:
    return [_documents(rng, classes, np.float64), _mixture(rng, classes, 20, np.float64, 5, 3)]


def _scores(rng: Generator, classes: np.ndarray) -> np.ndarray:
    return classes[:, None] + 10 * rng.standard_t(2, (len(classes), 5))


@dataclass(frozen=True)
class Kind:
    about: str
    make: Maker
    k: int
    skew: float = 1
    """The largest class's size over the smallest's."""
    is_sorted: bool = False
    is_graph: bool = False


def _dense(width: int, dtype: type, k: int, latent: int = 8, **more: Any) -> Kind:
    about = f"{width} {dtype.__name__} columns, Gaussians in {latent} dimensions"
    return Kind(about, partial(_mixture, width=width, dtype=dtype, latent=latent), k, **more)


def _graph(about: str, k: int, dtype: type, tail: float = np.inf, **more: Any) -> Kind:
    make = partial(_network, dtype=dtype, tail=tail)
    return Kind(f"a {dtype.__name__} graph, {about}", make, k, is_graph=True, **more)


KINDS = {
    "dense": _dense(32, np.float32, 12),
    "two": _dense(16, np.float64, 2, skew=4),
    "many": _dense(24, np.float32, 200, latent=10),
    "plane": _dense(2, np.float64, 20, latent=2, skew=30),
    "sorted": _dense(64, np.float64, 8, is_sorted=True, skew=5),
    "wide": _dense(768, np.float32, 10, latent=16),
    "isotropic": _dense(32, np.float32, 10, latent=32),
    "duplicates": Kind("12 float32 columns; half of the rows are copies", _duplicates, 6),
    "sparse": Kind("20,000 sparse float32 columns, 40 words a row", _documents, 15, skew=3),
    "blocks": _graph("even degrees", 24, np.float32, skew=10, is_sorted=True),
    "hubs": _graph("Pareto degrees", 10, np.float64, tail=1.5),
    "blocks200": _graph("even degrees", 200, np.float64),
    "clique": Kind(f"a random graph with a {CLIQUE}-clique", _planted, 1, is_graph=True),
    "views": Kind("views of 40, 20 and 12 float32 columns", _views, 7, skew=4),
    "mixed": Kind("a sparse and a dense float64 view", _mixed_views, 9, is_sorted=True),
    "missing": Kind("the three views, 30% missing", partial(_views, missing=0.45), 7),
    "scores": Kind("5 lists with heavy-tailed noise", _scores, 50),
}
WHOLE = {**cases.CASES, "pencil": cases.square_pencil}
"""The inputs of other suites. The pencil has the diagonal of D in the place of classes."""


@dataclass(frozen=True)
class Input:
    cache: Path
    name: str
    size: int
    part: str = "fit"
    """Or "new"."""

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.name}-{self.size}" / self.part

    @property
    def new(self) -> Input:
        return Input(self.cache, self.name, self.size, "new")

    @property
    def k(self) -> int:
        if self.name in WHOLE:
            return len(np.unique(self.classes()))
        return min(KINDS[self.name].k, self.size // 20)

    def rows(self, rank: int = 0, ranks: int = 1) -> Any:
        """A matrix, or a list of views."""
        views = multiview_cases.load(self.folder / "rows", rank, ranks)
        return views if len(views) > 1 else views[0]

    def classes(self, rank: int = 0, ranks: int = 1) -> np.ndarray:
        return multiview_cases.load(self.folder / "classes", rank, ranks)[0]

    def _save(self, views: list[Any], classes: np.ndarray) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        multiview_cases.save(self.folder / "rows", views)
        multiview_cases.save(self.folder / "classes", [classes])

    def make(self, sources: cases.Sources) -> None:
        """Fill the cache, unless that is done."""
        if (done := self.folder.with_name("done")).exists():
            return
        if self.name in WHOLE:
            X, classes = WHOLE[self.name](sources, *([self.size] if self.size else []))
            self._save([X], classes)
        else:
            self._generate(KINDS[self.name], sources.seed)
        done.touch()

    def _generate(self, kind: Kind, seed: int) -> None:
        n, rng = self.size, np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        shares = np.geomspace(1, kind.skew, self.k)
        classes = rng.choice(self.k, n + n // 10, p=shares / shares.sum())
        if kind.is_sorted:
            classes[:n].sort()
        made = kind.make(rng.spawn(1)[0], classes)
        views = made if isinstance(made, list) else [made[:, :n] if kind.is_graph else made]
        self._save([X[:n] for X in views], classes[:n])
        self.new._save([X[n:] for X in views], classes[n:])
