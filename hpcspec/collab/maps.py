"""A worker's private map, and how much of the rows it keeps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg as la

import hpcspec
from hpcspec.collab.cox import steepest_rise
from hpcspec.collab.models import as_targets
from hpcspec.collab.moments import Moments, centred_times
from hpcspec.collab.ridge import blocks, require_room, solved
from hpcspec.collab.schema import Schema
from hpcspec.collab.secret import fresh_secret, normals, orthonormalised
from hpcspec.core.options import check_choice
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

MAPS = ("auto", "pca", "lpp", "fda", "lfda", "self", "lada", "cmse")
_MOST_DEFAULT_DIMENSIONS = 20
_ROWS_PER_FEATURE = 5
"""With fewer, a worker's own linear model is mostly noise."""
_WIDEST_FOR_A_MODEL = 4096
_WIDEST_FOR_SCATTER = 160
_RANK_CUT = 1e-9
"""Of the largest variance. Below it lies what rounding a derived column to text leaves."""


def default_dim(schema: Schema) -> int:
    return min(_MOST_DEFAULT_DIMENSIONS, math.ceil(schema.freedom / 3))


def _allowed_dim(dim: int, is_default: bool, rank: int, report: Report) -> int:
    if not rank:
        raise InputError("the encoded rows do not differ, so there is nothing to share")
    if rank < 2:
        raise InputError(f"the encoded rows have rank {rank}, so no map could hide anything")
    if is_default and dim > (half := math.ceil(rank / 2)):
        report.warn(f"the encoded rows have rank {rank}, so the map has width {half}, not {dim}")
        return half
    if dim >= rank:
        raise InputError(
            f"a map of width {dim} loses nothing, as the encoded rows have rank {rank}; "
            f"share with dim={rank - 1} or less"
        )
    return dim


def _ridge_weights(
    layout: RowLayout, X: np.ndarray, outcomes: np.ndarray, schema: Schema, moments: Moments
) -> np.ndarray:
    """Those of the linear model, for rows whose scatter is at hand. Collective."""
    comm, kind = layout.comm, (schema.target, len(schema.classes))
    if schema.target != "classes":
        outcomes = outcomes - Moments.of(outcomes, layout).mean
    width = as_targets(outcomes[:0], *kind).shape[1]
    right, sums = np.zeros((X.shape[1], width)), np.zeros(width)
    for rows in blocks(len(X)):
        Y = as_targets(outcomes[rows], *kind)
        right += (X[rows] - moments.mean).T @ Y
        sums += np.ones(len(Y)) @ np.square(Y)
    right, sums = reduced(comm, right), reduced(comm, sums)
    # The squares of flags are their counts, from which their means are still to be taken.
    squares = sums.sum() - (schema.target == "classes") * (sums @ sums) / layout.n
    return on_first_rank(comm, solved, moments.scatter, right, layout.n, squares, None)[0]


def _completed(first: np.ndarray, spread: np.ndarray, dim: int) -> np.ndarray:
    """With the leading directions of what it leaves of the columns of `spread`."""
    first = la.orth(first) if first.size else first
    rest = la.svd(spread - first @ (first.T @ spread), full_matrices=False)[0]
    return np.hstack([first, rest[:, : dim - first.shape[1]]])


def _reduction(
    method: Any, target: str, outcomes: np.ndarray | None, dim: int, layout: RowLayout, seed: int
) -> Any:
    if not isinstance(method, str):
        from sklearn.base import clone

        if not (hasattr(method, "transform") and hasattr(method, "comm")):
            raise InputError(f"map must be one of {', '.join(MAPS)} or an hpcspec reduction")
        if getattr(method, "kernel", None):
            raise InputError("a private map must be linear, as the alignment is; omit kernel=")
        return clone(method).set_params(n_components=dim, comm=layout.comm)
    options = {"n_components": dim, "random_state": seed, "comm": layout.comm}
    if method == "lpp":
        return hpcspec.LPP(**options)
    if outcomes is None or not (target == "classes" or (target, method) == ("numeric", "cmse")):
        raise InputError(f"map={method!r} learns from classes, which this worker's rows lack")
    if method == "cmse":
        options["target"] = target
    return getattr(hpcspec, method.upper())(**options)


class Mapper:
    """For a worker's encoded rows. All is collective, and narrow rows are read only once."""

    def __init__(
        self, layout: RowLayout, X: Matrix, outcomes: np.ndarray | None, schema: Schema
    ) -> None:
        if layout.n < 3:
            raise InputError(f"a worker needs 3 or more rows with an outcome, not {layout.n}")
        self.layout, self._X, self._outcomes, self._schema = layout, X, outcomes, schema
        self._moments = Moments.of(X, layout, X.shape[1] <= _WIDEST_FOR_SCATTER)

    def _principal(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The largest variances, and their directions."""
        comm, scatter = self.layout.comm, self._moments.scatter
        if scatter is None:
            pca = hpcspec.PCA(count, random_state=seed, comm=comm).fit(self._X)
            return pca.eigenvalues_, pca.components_.T
        values, axes = on_first_rank(comm, np.linalg.eigh, scatter / self.layout.n)
        return values[::-1][:count], axes[:, ::-1][:, :count]

    def _predictive(self, count: int) -> np.ndarray:
        """Up to `count` directions of the worker's own linear model, if its rows support one."""
        X, outcomes, schema, moments = self._X, self._outcomes, self._schema, self._moments
        comm, width = self.layout.comm, X.shape[1]
        if outcomes is None or not isinstance(X, np.ndarray) or width > _WIDEST_FOR_A_MODEL:
            return np.empty((width, 0))
        if not (is_known := ~np.isnan(outcomes).any(axis=1)).all():
            X, outcomes = X[is_known], outcomes[is_known]
        if schema.target == "survival":
            # The likelihood's gradient disturbs the joint coefficients less than its maximum would.
            return steepest_rise(comm, X, outcomes[:, 0], outcomes[:, 1])[:, None]
        if (known := RowLayout.of(comm, len(X))).n < _ROWS_PER_FEATURE * width:
            return np.empty((width, 0))
        if moments.scatter is None or known.n < self.layout.n:
            require_room(known, width)
            moments = Moments.of(X, known, with_scatter=True)
        assert moments.scatter is not None
        weights = _ridge_weights(known, X, outcomes, schema, moments)
        variances, axes = on_first_rank(comm, la.eigh, weights.T @ moments.scatter @ weights)
        return weights @ axes[:, variances > _RANK_CUT * variances[-1]][:, ::-1][:, :count]

    def _of_reduction(
        self, method: Any, dim: int, is_default: bool, seed: int, report: Report
    ) -> np.ndarray:
        comm, outcomes = self.layout.comm, self._outcomes
        if method == "fda" and outcomes is not None and is_default:
            held = set(comm.allreduce(np.unique(outcomes[outcomes == outcomes]).tolist()))
            dim = min(dim, max(len(held) - 1, 1))
        model = _reduction(method, self._schema.target, outcomes, dim, self.layout, seed)
        model.fit(self._X, None if outcomes is None or outcomes.shape[1] != 1 else outcomes[:, 0])
        if not hasattr(model, "components_"):
            raise InputError("a private map must be linear in the features, as the alignment is")
        report.facts["warnings"] += model.report_["warnings"]
        report.facts["map"] = type(model).__name__.lower()
        return on_first_rank(comm, la.orth, model.components_.T)

    def private_map(
        self, centre: np.ndarray, method: Any, dim: int | None, seed: int, report: Report
    ) -> np.ndarray:
        """Orthonormal columns, in a basis that nobody else can guess."""
        comm, wanted = self.layout.comm, dim or default_dim(self._schema)
        if isinstance(method, str):
            check_choice("map", method, MAPS)
        variances, axes = self._principal(min(2 * wanted, self.layout.n - 1, len(centre)), seed)
        rank = int((variances > _RANK_CUT * variances[0]).sum())
        wanted = _allowed_dim(wanted, dim is None, rank, report)
        if method in ("auto", "pca"):
            first = self._predictive(math.ceil(wanted / 2)) if method == "auto" else axes[:, :0]
            # About the study's centre, as a worker's offset may be that of its classes.
            spread = np.column_stack([axes * variances.clip(0) ** 0.5, self._moments.mean - centre])
            basis = on_first_rank(comm, _completed, first, spread, wanted)
            report.facts["map"] = "outcomes and pca" if first.size else "pca"
        else:
            basis = self._of_reduction(method, wanted, dim is None, seed, report)
        width = basis.shape[1]
        return basis @ orthonormalised(normals(fresh_secret(comm), "rotation", width, width))

    def retained(self, F: np.ndarray) -> tuple[float, np.ndarray]:
        """The share of the variance, and of each column's, that a linear decoder gets back."""
        moments, totals = self._moments, self._moments.squares
        if moments.scatter is None:
            Z = centred_times(self._X, moments.mean, F)
            cross = reduced(self.layout.comm, self._X.T @ Z - np.outer(moments.mean, Z.sum(axis=0)))
        else:
            cross = moments.scatter @ F
        explained = ((cross @ la.pinvh(F.T @ cross)) * cross).sum(axis=1).clip(0, totals)
        return float(explained.sum() / totals.sum()), explained / np.where(
            totals > 0, totals, np.inf
        )
