"""Gaussian clusters, in one view or several."""

from __future__ import annotations

import numpy as np

from hpcspec.core.options import check_count, check_positive
from hpcspec.datasets.recipe import CHUNK_ENTRIES, Recipe
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.random import substream
from hpcspec.parallel.rows import Matrix

_MOST_CLUSTERS, _MOST_CENTRE_ENTRIES = 5000, 20_000_000


class Gaussians(Recipe):
    def __init__(
        self, widths: dict[str, int], separation: float, missing_rate: float, n: int, k: int,
        seed: int,
    ) -> None:  # fmt: skip
        super().__init__(n, k, seed)
        self.widths = {name: check_count("n_features", width) for name, width in widths.items()}
        self.row_entries = sum(self.widths.values())
        self.chunk_rows = max(int(CHUNK_ENTRIES // self.row_entries), 1)
        if self.k > _MOST_CLUSTERS or self.k * self.row_entries > _MOST_CENTRE_ENTRIES:
            raise InputError(
                f"n_clusters must be at most {_MOST_CLUSTERS:,}, and times all features at most "
                f"{_MOST_CENTRE_ENTRIES:,}, as every rank holds the centres"
            )
        highest = 1 - 1 / len(widths)
        if not (
            isinstance(missing_rate, int | float | np.number)
            and 0 <= missing_rate <= highest + 1e-9
        ):
            raise InputError(
                f"missing_rate must be from 0 to {highest:.3g}, since every sample keeps one of "
                f"its {len(widths)} views; it is {missing_rate!r}"
            )
        self._chance_of_loss: float = missing_rate / highest if missing_rate else 0.0
        separation = check_positive("separation", separation, maximum=1e6)
        self.centres: list[np.ndarray] = [self._centres(name, separation) for name in self.widths]

    def _generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(substream(self.seed, purpose))

    def _centres(self, name: str, separation: float) -> np.ndarray:
        centres = self._generator(f"centres {name}").standard_normal((self.k, self.widths[name]))
        gaps = (centres[:i] - centres[i] for i in range(1, self.k))
        nearest = np.sqrt(min((np.einsum("ij,ij->i", g, g).min() for g in gaps), default=np.inf))
        return (centres * (separation / nearest)).astype(np.float32)

    def _missing(self, chunk: int, count: int) -> np.ndarray:
        generator, n_views = self._generator(f"missing {chunk}"), len(self.widths)
        missing = generator.random((count, n_views)) < self._chance_of_loss
        missing[np.arange(count), generator.integers(n_views, size=count)] = False
        return missing

    def chunk(self, chunk: int) -> list[Matrix]:
        labels, noise = self.labels(np.arange(*self.bounds(chunk))), self._generator(f"{chunk}")
        views = [centres[labels] for centres in self.centres]
        for X in views:
            X += noise.standard_normal(X.shape, np.float32)
        if self._chance_of_loss:
            for X, missing in zip(views, self._missing(chunk, len(labels)).T, strict=True):
                X[missing] = np.nan
        return views
