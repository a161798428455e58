"""Edges from new samples to fitted ones, in one space or in each view's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.core.training import FeatureLinker, Training
from hpcspec.graph.links import Ends, Links
from hpcspec.graph.signatures import RowFinder, row_signatures
from hpcspec.multiview.sampling import packed, unpacked
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import Matrix, RowLayout, all_sparse_rows


def _sample_signatures(spaces: list[Any]) -> np.ndarray:
    return np.sum([row_signatures(X) * np.uint64(2 * v + 1) for v, X in enumerate(spaces)], axis=0)


class SpacesLinker:
    """Links a new sample in each space, where its edges share that space's weight. Collective."""

    def __init__(
        self, layout: RowLayout, trainings: list[Training], settings: list[dict[str, Any]],
        weights: np.ndarray,
    ) -> None:  # fmt: skip
        self.layout, self._weights = layout, weights / weights.sum()
        self._linkers = [
            FeatureLinker(layout, *pair, None) for pair in zip(trainings, settings, strict=True)
        ]
        if len(trainings) > 1:
            known = _sample_signatures([training.features for training in trainings])
            self._finder = RowFinder(layout.comm, known)

    def links(self, X: list[Matrix]) -> Links:
        if len(self._linkers) == 1:
            return self._linkers[0].links(X[0])
        spaces = [one.like_the_features(rows) for one, rows in zip(self._linkers, X, strict=True)]
        parts = [one.links(rows) for one, rows in zip(self._linkers, spaces, strict=True)]
        n, columns, shares = spaces[0].shape[0], [], []
        for part, weight in zip(parts, self._weights, strict=True):
            lists = part.weights.reshape(n, part.indptr[-1] // max(n, 1))
            shares.append(lists * (weight / lists.sum(axis=1, keepdims=True)))
            columns.append(part.ends.columns.reshape(lists.shape))
        weights, ends = np.hstack(shares), Ends(self.layout, np.hstack(columns).reshape(-1))
        # Copies within one view are common, so a twin must be the same in all of them.
        twins = self._finder.find(_sample_signatures(spaces))
        is_shared = np.all([part.twins == parts[0].twins for part in parts], axis=0)
        twins = np.where((twins < 0) & is_shared, parts[0].twins, twins)
        is_outlier = (self._weights @ [part.is_outlier for part in parts] >= 0.5) & (twins < 0)
        return replace(
            parts[0], indptr=np.arange(n + 1) * weights.shape[1], ends=ends,
            weights=weights.reshape(-1), twins=twins, is_outlier=is_outlier,
        )  # fmt: skip


class LandmarkLinker:
    """Links to the fitted samples `ids` alone, which every rank holds and searches by itself."""

    def __init__(self, layout: RowLayout, ids: np.ndarray, among_them: SpacesLinker) -> None:
        self.layout, self._ids, self._linker = layout, ids, among_them

    def links(self, X: list[Matrix]) -> Links:
        """Collective."""
        found = self._linker.links(X)
        ends = Ends(self.layout, self._ids[found.ends.columns])
        twins = np.where(found.twins < 0, -1, self._ids[found.twins])
        return replace(found, layout=self.layout, ends=ends, twins=twins)


def replicated(comm: MPI.Intracomm, training: Training) -> dict[str, Any]:
    """All ranks' training rows on each, as plain arrays. Collective."""
    arrays = training.arrays(comm)
    X, scales = arrays["features"], all_rows(comm, arrays["scales"])
    needed = 3 * comm.allreduce(X.size * (X.dtype.itemsize + 4 * sp.issparse(X)))
    require_memory(comm, needed, f"a copy of {len(scales):,} landmarks", "lower n_landmarks")
    gather = all_rows if isinstance(X, np.ndarray) else all_sparse_rows
    return {"features": packed(gather(comm, X)), "scales": scales}


def as_training(arrays: dict[str, Any], width: int) -> Training:
    """What `replicated` gave. Raises a ValueError if the arrays do not fit together."""
    return Training(unpacked(arrays["features"], (len(arrays["scales"]), width)), arrays["scales"])
