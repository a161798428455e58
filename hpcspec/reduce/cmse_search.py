"""The first half of a CMSE fit: from the rows to the pencil, and on to its subspace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from hpcspec.core.footprint import GraphPlan, planned
from hpcspec.core.graph_estimator import GraphEstimator, reported_components
from hpcspec.core.inputs import as_sparse
from hpcspec.core.options import check_choice
from hpcspec.core.pencil_input import given_pencil
from hpcspec.core.scaling import fit_scaling
from hpcspec.graph.neighbors import Neighbours, find_neighbours
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.planning import Bytes, Size
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.family import PENCILS, Task, build_pencil
from hpcspec.reduce.feature_search import feature_subspace
from hpcspec.reduce.given_features import GivenFeaturePencil
from hpcspec.reduce.graph_rows import GraphRows
from hpcspec.reduce.inference import with_inferred_classes
from hpcspec.reduce.prediction import Predictor
from hpcspec.reduce.sample_search import given_subspace, graph_subspace, reached_part
from hpcspec.reduce.searched import Request, Subspace, low_window
from hpcspec.reduce.subspace import SubspacePlan
from hpcspec.reduce.targets import Labelling

_PENCIL_BYTES_PER_ENTRY = 16
_PAIR = "a pair of matrices (matrices are not saved)"


class SubspaceSearch(Predictor, GraphEstimator):
    """Chooses the pencil by the options and the labels. All methods are collective."""

    n_components: int | None
    pencil: Any
    mu: float
    ridge: float
    beta: float
    group_size: int | None

    @property
    def _has_pair(self) -> bool:
        return isinstance(self.pencil, tuple | list) and len(self.pencil) == 2

    def options(self) -> dict[str, Any]:
        """With a name for a user's matrices, which are not compared, copied or saved."""
        return super().options() | ({} if isinstance(self.pencil, str) else {"pencil": _PAIR})

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(pencil=self.pencil)

    def _check_options(self) -> None:
        self._check_graph_options()
        if not self._has_pair:
            if not isinstance(self.pencil, str):
                raise InputError("pencil must be a name, such as 'lfda', or two matrices (A1, A2)")
            if self.pencil == _PAIR:
                raise InputError("a pencil's matrices are not saved; set pencil=(A1, A2) to refit")
            check_choice("pencil", self.pencil, ("auto", *PENCILS, "laplacian"))
        check_choice("target", self.target, ("classes", "numeric"))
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
        space, graph = self._feature_space(X, layout, seed, report), None
        if PENCILS[name].needs_graph:
            graph = self._graph(space.scaled, layout, seed, report)
        if self.pencil == "auto" and self.target == "classes" and given.is_partial:
            assert graph is not None
            with report.stage("inference"):
                search = partial(self._neighbours, seed)
                labelling = with_inferred_classes(space, given, graph, search)
        task = Task(
            space, given.codes, given.n_classes, graph, self.ridge, self.beta, self.group_size
        )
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
