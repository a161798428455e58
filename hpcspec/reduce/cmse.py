"""Complex moment-based supervised eigenmaps (Imakura, Matsuda, Ye and Sakurai, 2019)."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.graph_estimator import GraphEstimator, reported_components
from hpcspec.core.inputs import as_sparse
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.pencil_input import given_pencil
from hpcspec.core.scaling import fit_scaling
from hpcspec.core.scikit_learn import clone
from hpcspec.graph.neighbors import Neighbours, find_neighbours
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.eigenvalue_weights import (
    WeightFunction,
    check_weight_function,
    eigenvalue_weights,
)
from hpcspec.reduce.family import PENCILS, Task, build_pencil
from hpcspec.reduce.feature_search import feature_subspace
from hpcspec.reduce.given_features import GivenFeaturePencil
from hpcspec.reduce.graph_rows import GraphRows, lifted
from hpcspec.reduce.inference import with_inferred_classes
from hpcspec.reduce.prediction import Predictor
from hpcspec.reduce.sample_search import given_subspace, graph_subspace, reached_part
from hpcspec.reduce.searched import Request, Subspace, low_window
from hpcspec.reduce.subspace import SubspacePlan
from hpcspec.reduce.targets import Labelling

_STATIONARY = 1e-6
_PENCIL_BYTES_PER_ENTRY = 16
_PAIR = "a pair of matrices (matrices are not saved)"


class CMSE(Predictor, GraphEstimator):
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

    _row_attributes = (*Predictor._row_attributes, "_lifted_")

    n_components: int | None
    pencil: Any
    mu: float
    f: WeightFunction
    ridge: float
    beta: float
    group_size: int | None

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
        classifier: str = "nearest",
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

    @property
    def _has_pair(self) -> bool:
        return isinstance(self.pencil, tuple | list) and len(self.pencil) == 2

    def options(self) -> dict[str, Any]:
        """With a name for a user's matrices, which are not compared, copied or saved."""
        return super().options() | ({} if isinstance(self.pencil, str) else {"pencil": _PAIR})

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(pencil=self.pencil)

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
        self._check_graph_options()
        if not self._has_pair:
            if not isinstance(self.pencil, str):
                raise InputError("pencil must be a name, such as 'lfda', or two matrices (A1, A2)")
            if self.pencil == _PAIR:
                raise InputError("a pencil's matrices are not saved; set pencil=(A1, A2) to refit")
            check_choice("pencil", self.pencil, ("auto", *PENCILS, "laplacian"))
        check_choice("target", self.target, ("classes", "numeric"))
        check_choice("classifier", self.classifier, ("nearest", "least_squares"))
        check_positive("beta", self.beta, maximum=1)
        check_weight_function(self.f)
        if self.ridge != 0:
            check_positive("ridge", self.ridge)
        for name, least in (("n_components", 1), ("group_size", 16)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if not (isinstance(self.mu, numbers.Real) and 0 <= self.mu <= 1):
            raise InputError(f"mu must be a number from 0 to 1, not {self.mu!r}")
        self._check_pencil_fits()

    def _check_pencil_fits(self) -> None:
        name = self._pencil_name(lacks_labels=True)
        if self._checked_kernel() is not None and name not in PENCILS:
            raise InputError(
                "a kernel needs a pencil that is built from features, such as pencil='lpp'"
            )
        if name in PENCILS and PENCILS[name].needs_classes and self.target == "numeric":
            raise InputError(f"pencil={name!r} needs classes; use pencil='lpp' for numeric targets")
        if name in PENCILS and self.affinity == "precomputed":
            raise InputError(
                f"pencil={name!r} needs features; a precomputed affinity takes pencil='laplacian'"
            )

    def _pencil_name(self, lacks_labels: bool) -> str:
        if self._has_pair:
            return "given"
        if self.pencil != "auto":
            return self.pencil
        if self.affinity == "precomputed":
            return "laplacian"
        return "lpp" if lacks_labels or self.target == "numeric" else "lfda"

    def _working_bytes(
        self, sizes: Sequence[Size], ranks: int, name: str | None = None, width: int = 0
    ) -> Bytes:
        """Until the labels tell the pencil's `name` and the `width`, the least is assumed."""
        size, name = sizes[0], name or self._pencil_name(lacks_labels=False)
        width = min(width or planned(self.n_components, 1), size.rows)
        if name in PENCILS:
            return self._bytes_for_map(size, ranks, name, width)
        if name != "laplacian":
            return 0
        # How many eigenvalues lie in an interval is found, and checked, as the solver goes.
        usual = low_window(width, 1).count if self.interval is None else None
        count = planned(self.n_eigenvalues or usual, 1, size.rows)

        def on_graph(graph: GraphPlan, _: int) -> Bytes:
            return graph.eigensolve(count, is_exact=True) + _PENCIL_BYTES_PER_ENTRY * graph.entries

        return self._bytes_with_graph(sizes, ranks, on_graph)

    def _search(self, X: Any, y: Any, models: list[Self]) -> tuple[Subspace, Labelling, Request]:
        """The subspace for all the `models`, which is nearly all the work of a fit."""
        comm, seed, report = self._begin_fit()
        self._check_options()
        plan = SubspacePlan.from_options(self.options(), comm.size)
        widths = tuple(model.n_components for model in models)
        request = Request(plan, seed, report, widths, any(model.mu == 0 for model in models))
        with report.stage("check"):
            X, layout = self._first_look(comm, X, self.affinity == "precomputed")
            given = self._labelling(y, layout, report)
            name = self._pencil_name(lacks_labels=given.is_partial)
            if self.affinity == "precomputed":
                X = as_sparse(comm, X)
            working = partial(self._working_bytes, name=name, width=request.widest(given))
            self._require_memory([Size.of(comm, X)], report, working=working)
        report.facts["cmse"] = {"pencil": name, "labelled": given.targets.n}
        if name in PENCILS:
            return self._search_features(X, given, request, name), given, request
        search = self._search_graph if name == "laplacian" else self._search_given
        return search(X, given, request), given, request

    def _search_features(
        self, X: Matrix, given: Labelling, request: Request, name: str
    ) -> Subspace:
        layout, seed, report, labelling = given.layout, request.seed, request.report, given
        space, W = self._feature_space(X, layout, seed, report), None
        if PENCILS[name].needs_graph:
            W = self._affinity_rows(space.scaled, layout, seed, report)
        if self.pencil == "auto" and self.target == "classes" and given.is_partial:
            with report.stage("inference"):
                labelling = with_inferred_classes(space, given, partial(self._neighbours, seed))
        task = Task(space, given.codes, given.n_classes, W, self.ridge, self.beta, self.group_size)
        return feature_subspace(build_pencil(name, task), labelling, request, given.is_partial)

    def _neighbours(self, seed: int, X: Matrix, layout: RowLayout) -> Neighbours:
        count = min(int(self.n_neighbors), layout.n - 1)
        options = {"metric": self.metric, "search": self.neighbor_search}
        return find_neighbours(X, layout, count, recall=self.recall, seed=seed, **options)

    def _search_graph(self, X: Matrix, given: Labelling, request: Request) -> Subspace:
        layout, report, rows = given.layout, request.report, GraphRows(self)
        scaling = fit_scaling(X, layout, self.scale)
        if self.scale is not None:
            self._shift_, self._factor_ = scaling.shift, scaling.factor
        graph = rows._graph(scaling.apply(X), layout, request.seed, report)
        self.__dict__.update(rows._fitted())
        components = reported_components(graph, 1, report)
        with report.stage("pencil"):
            pencil, is_reached = reached_part(graph, components, given)
        unreached = layout.n - pencil.pencil.n
        if components.count > 1:
            report.facts["cmse"]["unreached"] = unreached
        if unreached:
            report.warn(
                f"{components.describe()}; {unreached:,} rows have no edge or no path to a "
                "labelled row, so they are embedded at 0 and their inferred labels mean nothing. "
                f"Label a row in each component, or {self._how_to_connect()}"
            )
        return graph_subspace(pencil, given.only(is_reached) if unreached else given, request)

    def _search_given(self, X: Matrix, given: Labelling, request: Request) -> Subspace:
        layout, report, m = given.layout, request.report, X.shape[1]
        with report.stage("pencil"):
            pencil = given_pencil(self.pencil[0], self.pencil[1], layout.comm)
        if pencil.n == m and self.affinity != "precomputed":
            space = self._feature_space(X, layout, request.seed, report)
            over_features = GivenFeaturePencil(space, pencil, request.plan)
            subspace = feature_subspace(over_features, given, request, given.is_partial)
            self._unit_ = float(subspace.covariances.of_coordinates.diagonal().max()) ** 0.5 or 1.0
            return replace(subspace, unit=self._unit_)
        if pencil.n != layout.n:
            raise InputError(
                f"the pencil's matrices have {pencil.n:,} rows, but need one for each of the "
                f"{m:,} features, or for each of the {layout.n:,} samples"
            )
        return given_subspace(pencil, given, request)

    def _finish(self, subspace: Subspace, given: Labelling, request: Request) -> None:
        """Embed and label the rows, for this model's `n_components`, `mu` and `f`."""
        report, subspace = request.report, subspace.for_width(self.n_components)
        with report.stage("procrustes"):
            C, free = self._supervise(subspace, request.plan, report)
        with report.stage("embed"):
            self._embed(subspace, C, free, given.layout)
        with report.stage("transduction"):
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
    ) -> None:
        pencil, vectors, turn = subspace.pencil, subspace.vectors, np.eye(len(free))
        if pencil is None:
            self.embedding_ = vectors @ C
        else:
            self._keep_map(pencil.space, pencil.feature_map(vectors @ C))
        if free.size:  # No target orients these directions.
            signs = fix_signs(layout.comm, self.embedding_ @ free, layout.indices())
            turn += free * (signs - 1) @ free.T
            if pencil is None:
                self.embedding_ = self.embedding_ @ turn
            else:
                self._turn_map(turn)
        if hasattr(self, "_training_"):
            self._lifted_ = lifted(subspace.values, vectors, C @ turn)
        self.eigenvalues_, self.n_components_ = subspace.values, len(free)
        fit = subspace.covariances.least_squares
        self.coef_, self.intercept_ = on_first_rank(
            layout.comm, fit, C @ turn, subspace.labelling.targets
        )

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
