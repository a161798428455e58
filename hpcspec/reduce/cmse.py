"""Complex moment-based supervised eigenmaps (Imakura, Matsuda, Ye and Sakurai, 2019)."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scikit_learn import clone
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.cmse_search import SubspaceSearch
from hpcspec.reduce.eigenvalue_weights import (
    WeightFunction,
    check_weight_function,
    eigenvalue_weights,
)
from hpcspec.reduce.graph_rows import GraphRows, lifted
from hpcspec.reduce.searched import Request, Subspace
from hpcspec.reduce.subspace import SubspacePlan
from hpcspec.reduce.targets import Labelling

_STATIONARY = 1e-6


class CMSE(SubspaceSearch):
    """A supervised embedding within the span of a pencil's eigenvectors in an interval.

    With U those eigenvectors, T their eigenvalues and Z the whitened labels, the map is UC for

        minimise (1 - mu) tr(C' f(T) C) + mu/n |Z - XUC|^2   subject to   C'C = I.

    All methods are collective: every rank passes its own consecutive rows and their labels, and
    the same options. The options are described in docs/cmse.md.

    Attributes:
        embedding_: This rank's rows, shape (n_local, n_components).
        transduction_: The class or target of each of this rank's rows, given or inferred.
        label_codes_: For classes, the place in `classes_` of each of this rank's rows whose
            given label was learnt from, and -1 for the others.
        classes_: The distinct labels, sorted.
        eigenvalues_: The pencil's eigenvalues in the interval, ascending.
        components_, mean_: With a linear pencil, `transform(X)` is `(X - mean_) @ components_.T`.
        coef_, intercept_: The least-squares fit from the embedding to one-hot classes or targets.
        report_: Stage times, residuals, the grid's work and warnings, as plain JSON values.
    """

    _row_attributes = (*SubspaceSearch._row_attributes, "_lifted_")

    f: WeightFunction

    def __init__(
        self,
        n_components: int | None = None,
        *,
        pencil: str | tuple[Any, Any] = "auto",
        interval: tuple[float, float] | None = None,
        n_eigenvalues: int | None = None,
        mu: float = 0.5,
        f: WeightFunction = None,
        ridge: float = 0.1,
        beta: float = 0.1,
        group_size: int | None = None,
        kernel: str | None = None,
        kernel_gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | None = None,
        target: str = "classes",
        unlabelled: Any = "auto",
        classifier: str = "auto",
        scale: str | None = None,
        solver: str = "auto",
        grid: tuple[int, int, int] | None = None,
        n_points: int = 32,
        block_size: int | None = None,
        n_moments: int = 8,
        delta: float = 1e-12,
        aspect: float = 0.1,
        tol: float = 1e-10,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "local",
        gamma: float | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        symmetrise: str | None = None,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from this rank's rows and labels; NaN, None or "" leaves a row unlabelled."""
        self._finish(*self._search(X, y, [self]))
        return self

    def fit_transform(self, X: Any, y: Any) -> np.ndarray:
        """Fit, and return `embedding_`."""
        return self.fit(X, y).embedding_

    def sweep(
        self, X: Any, y: Any, *, n_components: Any = None, mu: Any = None, f: Any = None
    ) -> list[Self]:
        """A fitted copy for each combination of the listed values, all from one subspace.

        An option that is not listed stays as it is, and the last one varies fastest.
        """
        listed = {"n_components": n_components, "mu": mu, "f": f}
        lists = {name: _listed(name, given) for name, given in listed.items() if given is not None}
        models = [
            clone(self).set_params(**dict(zip(lists, values, strict=True)))
            for values in product(*lists.values())
        ]
        if len(set(enter(self.comm).allgather(len(models)))) > 1:
            raise InputError("sweep has lists of other lengths on some ranks; all must be the same")
        for model in models[1:]:
            model._begin_fit()
            model._check_options()
        subspace, given, request = models[0]._search(X, y, models)
        shared = models[0]._fitted()
        for model in models:
            vars(model).update(shared)
            report = copy.copy(request.report)
            report.facts = copy.deepcopy(report.facts)
            model._finish(subspace, given, replace(request, report=report))
        return models

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("classifier", self.classifier, ("auto", "nearest", "least_squares"))
        check_positive("beta", self.beta, maximum=1)
        check_weight_function(self.f)
        if self.ridge != 0:
            check_positive("ridge", self.ridge)
        for name, least in (("n_components", 1), ("group_size", 16)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if not (isinstance(self.mu, numbers.Real) and 0 <= self.mu <= 1):
            raise InputError(f"mu must be a number from 0 to 1, not {self.mu!r}")

    def _finish(self, subspace: Subspace, given: Labelling, request: Request) -> None:
        """Embed and label the rows, for this model's `n_components`, `mu` and `f`."""
        report, subspace = request.report, subspace.for_width(self.n_components)
        with report.stage("procrustes"):
            C, free = self._supervise(subspace, request.plan, report)
        with report.stage("embed"):
            C = self._embed(subspace, C, free, given.layout)
        with report.stage("transduction"):
            self._choose_classifier(subspace, C, request)
            self._transduce(given, subspace.labelling)
        self._cache: dict[str, GraphRows] = {}
        self.report_ = report.facts

    def _supervise(
        self, subspace: Subspace, plan: SubspacePlan, report: Report
    ) -> tuple[np.ndarray, np.ndarray]:
        upper = math.inf if plan.window is None else plan.window.upper
        weights = eigenvalue_weights(report.comm, self.f, subspace.values, upper)
        may_shrink = self.n_components is None and plan.window is None
        solution = subspace.supervise(weights, self.mu, self.n_components, may_shrink)
        report.facts["procrustes"] = {
            "iterations": solution.iterations,
            "residual": solution.residual,
        }
        if solution.residual > _STATIONARY:
            report.warn(
                f"the Procrustes solve stopped at a gradient of {solution.residual:.1e}, so the "
                "embedding is not quite stationary; a flatter f or a larger mu helps"
            )
        return solution.C, solution.free

    def _embed(
        self, subspace: Subspace, C: np.ndarray, free: np.ndarray, layout: RowLayout
    ) -> np.ndarray:
        """Returns C with the embedding's signs."""
        pencil, vectors, turn = subspace.pencil, subspace.vectors, np.eye(len(free))
        if pencil is None:
            self.embedding_ = vectors @ C
        else:
            self._keep_map(pencil.space, pencil.feature_map(vectors @ C))
        if free.size:  # No target orients these directions.
            signs = fix_signs(layout.comm, self.embedding_ @ free, layout.indices())
            turn += free * (signs - 1) @ free.T
            self.embedding_ = self.embedding_ @ turn
            if pencil is not None:
                self._turn_map(turn)
        if hasattr(self, "_training_"):
            self._lifted_ = lifted(subspace.values, vectors, C @ turn)
        self.eigenvalues_, self.n_components_ = subspace.values, len(free)
        fit = subspace.covariances.least_squares
        self.coef_, self.intercept_ = on_first_rank(
            layout.comm, fit, C @ turn, subspace.labelling.targets
        )
        return C @ turn

    def _graph_rows(self) -> GraphRows:
        if not hasattr(self, "_lifted_"):
            raise InputError(
                "this model is transductive: it embeds and labels only the rows it was fitted on "
                "(see embedding_ and transduction_). Fit with the new rows included and "
                "unlabelled, or with pencil='laplacian' or pencil='lpp'"
            )
        cache = self.__dict__.setdefault("_cache", {})  # A loaded model has none yet.
        if not cache or cache["rows"].comm is not self.comm:
            cache["rows"] = GraphRows(self)
        return cache["rows"]

    def _embedded(self, X: Any) -> np.ndarray:
        self._require_fit()
        if hasattr(self, "components_") or hasattr(self, "_kernel_"):
            return super()._embedded(X)
        return self._graph_rows().transform_rows(self._checked_new_rows(enter(self.comm), X))

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        if hasattr(self, "_lifted_"):
            GraphRows(self)._check_loaded(n)
            if self._lifted_.shape != self.embedding_.shape:
                raise ValueError("_lifted_ and the embedding differ in shape")


def _listed(name: str, values: Any) -> list[Any]:
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    if not (listed := [values] if is_single else list(values)):
        raise InputError(f"sweep has an empty list for {name}; give a value, or leave it out")
    return listed
