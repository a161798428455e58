"""What a graph estimator keeps of its input, in order to link new rows to the fitted ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from mpi4py import MPI

from hpcspec.core.inputs import as_sparse, first_non_finite
from hpcspec.core.scaling import Scaling
from hpcspec.graph.links import Ends, Links
from hpcspec.graph.neighbors import NeighbourIndex, Neighbours
from hpcspec.graph.precomputed import refuse_negative
from hpcspec.graph.signatures import RowFinder, row_signatures
from hpcspec.graph.weights import outside_weights
from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.rows import Matrix, RowLayout

_COPIED_BYTES = 1 << 25
_SAMPLED_SCALES = 4096
# Shares of the distance to a row's last neighbour.
_TWIN_DISTANCE = 1e-3
_OUTLIER_DISTANCE = 3.0
_RIGHT_ANGLE = 2 - 1e-5


@dataclass(eq=False)
class Training:
    """This rank's fitted rows, as plain arrays. A given graph has only `signatures`."""

    features: Matrix | None = None
    scales: np.ndarray | None = None
    """Each row's distance to its last neighbour."""
    signatures: np.ndarray | None = None
    scale_rows: np.ndarray | None = None
    """The rows that `scales` belong to, while those are still in the order of the search."""
    is_borrowed: bool = False
    """Whether `features` may be the caller's own array."""

    @classmethod
    def of(cls, comm: MPI.Comm, X: Matrix, neighbours: Neighbours | None) -> Training:
        """As cheaply as may be, since most fits never see a new row. Collective."""
        if neighbours is None:
            return cls(signatures=row_signatures(X))
        scales = np.sqrt(neighbours.squares[:, -1])
        if comm.allreduce(X.size * X.dtype.itemsize) <= _COPIED_BYTES:
            return cls(X.copy(), scales, None, neighbours.ids)
        return cls(X, scales, row_signatures(X), neighbours.ids, is_borrowed=True)

    def settle(self, comm: MPI.Intracomm, keep: bool) -> None:
        """Check borrowed rows, copy them to `keep` them, and order the scales. Collective."""
        if self.features is None or self.scales is None:
            return
        if self.is_borrowed:
            changed = row_signatures(self.features) != self.signatures
            if count := comm.allreduce(int(changed.sum())):
                raise InputError(
                    f"{count:,} rows of X were changed after fit, which does not copy a large "
                    "input; fit again, on X.copy() if X must change"
                )
            if keep:
                self.features, self.is_borrowed = self.features.copy(), False
        if self.scale_rows is not None:
            layout = RowLayout.of(comm, self.features.shape[0])
            self.scales, self.scale_rows = layout.place(self.scales, self.scale_rows), None

    def arrays(self, comm: MPI.Intracomm) -> dict[str, Any]:
        """What a file holds, under the names of the fields. Collective."""
        if self.features is None:
            return {"signatures": self.signatures}
        self.settle(comm, keep=False)
        return {"features": self.features, "scales": self.scales}

    def check(self, n: int, width: int, settings: dict[str, Any]) -> None:
        """Raise a ValueError for what a file could hold that kernels would take unchecked."""
        if self.signatures is not None and (self.signatures.dtype, self.signatures.ndim) != (
            "u8",
            1,
        ):
            raise ValueError("the signatures are not 64-bit words")
        if self.features is None:
            return
        X, scales, search = self.features, self.scales, settings["search"]
        if X.shape[1:] != (width,) or X.dtype not in ("f4", "f8") or first_non_finite(X, 0, ""):
            raise ValueError(f"the training rows are not {width} finite numbers each")
        if scales is None or (scales.dtype, scales.ndim) != ("f8", 1) or not (scales >= 0).all():
            raise ValueError("the training rows lack their scales")
        k = search["n_neighbors"]
        counts = (k, search.get("candidates", k), search.get("dimensions", 1))
        reach, share = search.get("reach", 1), search.get("index_share", 1)
        if not (all(isinstance(count, int) and count > 0 for count in counts) and k < n):
            raise ValueError("the neighbour search's sizes are out of range")
        if not (k <= counts[1] <= 10 * max(k, 10) and 0 <= reach < 2 and 0 < share <= 1):
            raise ValueError("the neighbour search's settings are out of range")
        if "index_budget" in search:
            budget, kept = search["index_budget"], search["index_neighbors"]
            if not (
                budget > 0 and isinstance(kept, int) and 0 <= kept <= k <= search["candidates"]
            ):
                raise ValueError("the sparse neighbour search's settings are out of range")


class Linker(Protocol):
    layout: RowLayout
    """That of the fitted rows."""

    def links(self, X: Any) -> Links: ...


class AffinityLinker:
    """Links new vertices, given as rows of affinities to the fitted ones. Collective."""

    def __init__(self, layout: RowLayout, training: Training) -> None:
        self.layout, signatures = layout, training.signatures
        self._finder = RowFinder(
            layout.comm, np.empty(0, np.uint64) if signatures is None else signatures
        )

    def links(self, X: Matrix) -> Links:
        comm = self.layout.comm
        rows = as_sparse(comm, X)
        refuse_negative(rows, RowLayout.of(comm, rows.shape[0]), rows.data.min(initial=0))
        indptr = rows.indptr.astype(np.int64)
        is_alone = np.diff(np.searchsorted(np.flatnonzero(rows.data), indptr)) == 0
        twins = self._finder.find(row_signatures(rows))
        weights = np.ascontiguousarray(rows.data, np.float64)
        return Links(self.layout, indptr, Ends(self.layout, rows.indices), weights, twins, is_alone)


class FeatureLinker:
    """Links new rows to their nearest fitted rows, by the `settings` of the fit. Collective."""

    def __init__(
        self, layout: RowLayout, training: Training, settings: dict[str, Any],
        scaling: Scaling | None,
    ) -> None:  # fmt: skip
        comm, seed, search = layout.comm, settings["seed"], settings["search"]
        training.settle(comm, keep=True)
        X, scales = training.features, training.scales
        assert X is not None and scales is not None
        self.layout, self._settings, self._scaling = layout, settings, scaling
        self._scales, self._dtype = scales, X.dtype
        self._index = NeighbourIndex(X, layout, settings["metric"], seed, search)
        self._finder = None
        if search["method"] != "exact":  # Such a search may miss even the row itself.
            known = row_signatures(X) if training.signatures is None else training.signatures
            self._finder = RowFinder(comm, known)
        self._width = comm.allreduce(float(np.square(scales).sum())) / layout.n
        sample = RowSample(comm, substream(seed, "scales"), layout.indices(), _SAMPLED_SCALES)
        usual = sample.gather(scales)
        self._usual_scale = float(np.median(usual[usual > 0])) if usual.any() else 0.0

    def like_the_features(self, X: Matrix) -> Matrix:
        """Scaled, and in the type of the fitted rows, whose range bounds the values."""
        if self._scaling is None and X.dtype.itemsize <= self._dtype.itemsize:
            return X.astype(self._dtype, copy=False)
        with np.errstate(over="ignore"):
            X = X.astype(np.result_type(X.dtype, self._dtype), copy=False)
            X = (X if self._scaling is None else self._scaling.apply(X)).astype(self._dtype)
        values, largest = X if isinstance(X, np.ndarray) else X.data, np.finfo(self._dtype).max
        np.clip(values, -largest, largest, out=values)
        return X

    def links(self, X: Matrix) -> Links:
        X, settings = self.like_the_features(X), self._settings
        neighbours, squares = self._index.search(X)
        ends = Ends(self.layout, neighbours.reshape(-1))
        scales, places = ends.table(self._scales), ends.places.reshape(squares.shape)
        weights, is_outlier = np.empty(squares.shape), np.empty(len(squares), bool)
        for rows in row_chunks(*squares.shape):
            theirs = scales.take(places[rows])
            weights[rows] = outside_weights(
                squares[rows], theirs, settings["weights"], settings["gamma"], self._width,
                self._index.space.exponent,
            )  # fmt: skip
            is_outlier[rows] = self._is_far(np.sqrt(squares[rows, 0]), theirs)
        if settings["metric"] == "cosine":
            is_outlier |= squares[:, 0] >= _RIGHT_ANGLE
        is_twin = squares[:, 0] <= _TWIN_DISTANCE**2 * squares[:, -1]
        twins = np.where(is_twin, neighbours[:, 0], -1)
        if self._finder is not None:
            found = self._finder.find(row_signatures(X))
            twins = np.where(found >= 0, found, twins)
        indptr = np.arange(len(squares) + 1) * squares.shape[1]
        return Links(
            self.layout, indptr, ends, weights.reshape(-1), twins, is_outlier & (twins < 0)
        )

    def _is_far(self, nearest: np.ndarray, their_scales: np.ndarray) -> np.ndarray:
        is_far = nearest > _OUTLIER_DISTANCE * self._usual_scale
        is_far[is_far] = nearest[is_far] > _OUTLIER_DISTANCE * their_scales[is_far].max(axis=1)
        return is_far
