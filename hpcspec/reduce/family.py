"""The table of the family's pencils. A method is a function from a Task to its two forms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.memory import require_memory
from hpcspec.reduce.class_groups import ClassGroups
from hpcspec.reduce.coordinates import FORMED_ORDER, fewest_coordinates
from hpcspec.reduce.feature_pencil import FeaturePencil, FormedPencil, OperatorPencil
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.forms import (
    FLOAT32_SQUARES,
    Blend,
    FisherForms,
    Forms,
    GraphForms,
    TotalForms,
    labelled_rows,
)
from hpcspec.reduce.local_forms import LocalForms
from hpcspec.reduce.pair_weights import adaptive_weights, local_affinities
from hpcspec.reduce.space import FeatureSpace

_LADA_ROUNDS = 10
# A smaller ridge would let the rounding of float32 products show.
_RIDGE_FOR_FLOAT32 = 0.01


@dataclass(frozen=True)
class Task:
    """What a pencil may ask for. Each takes only what it needs."""

    space: FeatureSpace
    codes: np.ndarray | None = None
    """Each of this rank's rows' class, or -1. Every class must have a row on some rank."""
    n_classes: int = 0
    graph: Adjacency | None = None
    """The weights between the samples."""
    ridge: float = 0.1
    beta: float = 0.1
    group_size: int | None = None
    width: int | None = None
    """Of the embedding in which LADA learns its weights; by default one less than the classes."""


class _Builder:
    """The steps that several methods share. Collective."""

    def __init__(self, task: Task, regularisation: float) -> None:
        self.task, self.space, self.comm = task, task.space, task.space.comm
        self.coordinates = fewest_coordinates(task.space.features, task.space.layout)
        self.rows = self.coordinates.rows
        self.may_round = regularisation >= _RIDGE_FOR_FLOAT32
        is_given = self.rows is self.space.features
        self.dtype: Any = self.space.product_type if self.may_round and is_given else np.float64

    @property
    def codes(self) -> np.ndarray:
        assert self.task.codes is not None
        return self.task.codes

    def labelled(self) -> tuple[CentredRows, np.ndarray]:
        return labelled_rows(self.comm, self.rows, self.codes), self.codes[self.codes >= 0]

    def grouped(self) -> tuple[ClassGroups, CentredRows, CentredRows]:
        """The groups, and their rows as samples and as coordinates."""
        space, (rows, codes) = self.space, self.labelled()
        is_same = self.rows is space.samples
        samples = rows if is_same else labelled_rows(self.comm, space.samples, self.codes)
        groups = ClassGroups(
            self.comm, samples, codes, self.task.n_classes, self.task.group_size, space.seed
        )
        if self.task.group_size is not None:
            work = f"a group of {groups.largest:,} rows"
            require_memory(self.comm, 24 * groups.largest**2, work, "lower group_size")
        space.report.facts["groups"] = {
            "count": groups.count,
            "largest": groups.largest,
            "exact": not groups.is_cut.any(),
        }
        moved = groups.moved(rows)
        return groups, moved if is_same else groups.moved(samples), moved

    def local_forms(self) -> LocalForms:
        groups, samples, rows = self.grouped()
        may_round = self.may_round & groups.is_cut  # Cutting a class changes far more.

        def weights(members: np.ndarray) -> np.ndarray:
            return local_affinities(samples, members, may_round[groups.codes[members[0]]])

        return LocalForms(self.comm, rows, groups, weights, is_local=True)

    def pencil(self, forms: Forms | Blend, top: float, shift: float = 0.0) -> FeaturePencil:
        """With the task's ridge, unless a `shift` of both diagonals is given."""
        ridge = 0.0
        if isinstance(forms, Forms):
            ridge = self.task.ridge / max(min(self.space.features.width, forms.n - 1), 1)
        is_formed = self.rows.width <= FORMED_ORDER or self.space.kernel is not None
        kind = FormedPencil if is_formed else OperatorPencil
        return kind(self.space, self.coordinates, forms, top, ridge, shift)


def _pca(build: _Builder) -> FeaturePencil:
    """The ridge alone against the covariance, so the largest variances come first."""
    return build.pencil(TotalForms(build.comm, build.rows, build.dtype), top=1.0)


def _lpp(build: _Builder) -> FeaturePencil:
    assert build.task.graph is not None
    return build.pencil(GraphForms(build.rows, build.task.graph, build.space.layout), top=2.0)


def _fda(build: _Builder) -> FeaturePencil:
    forms = FisherForms(build.comm, *build.labelled(), build.task.n_classes, build.dtype)
    return build.pencil(forms, top=1.0)


def _lfda(build: _Builder) -> FeaturePencil:
    return build.pencil(build.local_forms(), top=1.0)


def _self(build: _Builder) -> FeaturePencil:
    """LFDA of the labelled rows, blended with PCA of all rows (Sugiyama et al., 2010)."""
    beta, total = build.task.beta, TotalForms(build.comm, build.rows, build.dtype)
    blend = Blend((1 - beta, build.local_forms()), (beta, total))
    return build.pencil(blend, top=1.0, shift=beta * total.trace() / build.space.features.width)


def _lada(build: _Builder) -> FeaturePencil:
    """From FDA on, weigh pairs by their distance in the last embedding (after Li et al., 2017)."""
    pencil, (groups, _, rows) = _fda(build), build.grouped()
    width = min(build.task.width or build.task.n_classes - 1, pencil.n)
    lowest, highest = FLOAT32_SQUARES
    may_round = build.may_round and lowest < build.comm.allreduce(pencil.b_diagonal.sum()) < highest
    dtypes = np.where(groups.is_cut & may_round, "float32", "float64")
    # FDA's further directions all have the eigenvalue 1, so any choice of them would be arbitrary.
    for count in [min(width, build.task.n_classes - 1)] + [width] * (_LADA_ROUNDS - 1):
        embedded = rows.times(all_rows(build.comm, pencil.lowest(count).vectors))

        def weights(members: np.ndarray, Y: np.ndarray = embedded) -> np.ndarray:
            return adaptive_weights(Y[members], dtypes[groups.codes[members[0]]])

        pencil = build.pencil(LocalForms(build.comm, rows, groups, weights, False), top=np.inf)
    return pencil


@dataclass(frozen=True)
class Method:
    build: Callable[[_Builder], FeaturePencil]
    needs_classes: bool = False
    needs_graph: bool = False


PENCILS = {
    "pca": Method(_pca),
    "lpp": Method(_lpp, needs_graph=True),
    "fda": Method(_fda, needs_classes=True),
    "lfda": Method(_lfda, needs_classes=True),
    "self": Method(_self, needs_classes=True),
    "lada": Method(_lada, needs_classes=True),
}


def build_pencil(name: str, task: Task) -> FeaturePencil:
    """The regularised pencil of the method `name`. Collective."""
    report = task.space.report
    with report.stage("pencil"):
        pencil = PENCILS[name].build(_Builder(task, task.beta if name == "self" else task.ridge))
    report.facts["pencil"] = {
        "name": name,
        "order": pencil.n,
        "coordinates": pencil.coordinates.name,
        "formed": pencil.formed is not None,
        "ridge": pencil.rho,
    }
    return pencil
