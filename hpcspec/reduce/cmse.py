"""Complex moment-based supervised eigenmaps (Imakura, Matsuda, Ye and Sakurai, 2019)."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from hpcspec.contour.pencil import Window
from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.core.labels import encode_classes, numeric_targets
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.core.scaling import fit_scaling
from hpcspec.graph.components import Components
from hpcspec.graph.neighbors import nearest_rows
from hpcspec.linalg.procrustes import Procrustes
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.parallel.runtime import enter
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.graph_pencil import GraphPencil
from hpcspec.reduce.lfda import lfda_matrices
from hpcspec.reduce.pencils import FeatureSpace, lpp_matrices, regularised
from hpcspec.reduce.subspace import SubspacePlan
from hpcspec.reduce.supervision import supervised_directions, visible_directions
from hpcspec.reduce.targets import Covariances, Targets, class_targets, number_targets

_EIGENVECTORS_PER_COMPONENT = 5
_STATIONARY = 1e-6
# The embedding has unit variance, and solvers or rank counts move it by far less than this.
_EQUAL_DISTANCES = 1e-6
_LARGEST_COORDINATE = 1e15


@dataclass(frozen=True)
class _Job:
    """What the stages of one fit share."""

    X: Matrix
    layout: RowLayout
    y: np.ndarray
    """Class codes, or numeric targets."""
    n_classes: int
    plan: SubspacePlan
    seed: int
    report: Report

    def targets(self, usable: np.ndarray | None = None) -> Targets:
        """The labelled rows, among the `usable` ones if given. Collective."""
        comm = self.layout.comm
        if self.y.ndim == 1:
            codes = self.y if usable is None else np.where(usable, self.y, -1)
            return class_targets(comm, codes, self.n_classes)
        return number_targets(
            comm, self.y if usable is None else np.where(usable[:, None], self.y, np.nan)
        )


class CMSE(GraphEstimator):
    """A supervised embedding within the span of a pencil's eigenvectors in an interval.

    With U those eigenvectors, T their eigenvalues and Z the whitened labels, the map is UC for

        minimise (1 - mu) tr(C' f(T) C) + mu/n |Z - XUC|^2   subject to   C'C = I.

    All methods are collective: every rank passes its own consecutive rows and their labels, and
    the same options. The options are described in docs/cmse.md.

    Attributes:
        embedding_: This rank's rows, shape (n_local, n_components).
        transduction_: The class or target of each of this rank's rows, given or inferred.
        label_codes_: For classes, the place in `classes_` of each of this rank's rows that was
            learnt from, and -1 for the others.
        classes_: The distinct labels, sorted.
        eigenvalues_: The pencil's eigenvalues in the interval, ascending.
        components_, mean_: With a linear pencil, `transform(X)` is `(X - mean_) @ components_.T`.
        coef_, intercept_: The least-squares fit from the embedding to one-hot classes or targets.
        report_: Stage times, residuals, the grid's work and warnings, as plain JSON values.
    """

    _row_attributes = ("transduction_", "embedding_", "label_codes_")

    n_components: int | None
    pencil: str
    mu: float
    f: Callable[[np.ndarray], Any] | None
    ridge: float
    target: str
    unlabelled: Any
    classifier: str

    def __init__(
        self,
        n_components: int | None = None,
        *,
        pencil: str = "auto",
        interval: tuple[float, float] | None = None,
        n_eigenvalues: int | None = None,
        mu: float = 0.5,
        f: Callable[[np.ndarray], Any] | None = None,
        ridge: float = 0.1,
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

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from this rank's rows and labels; NaN, None or "" leaves a row unlabelled."""
        comm, seed, report = self._begin_fit()
        self._check_options()
        plan = SubspacePlan.from_options(self.options(), comm.size)
        with report.stage("check"):
            X, layout = self._first_look(comm, X)
            if self.target == "classes":
                labels = encode_classes(y, layout, self.unlabelled)
                job = _Job(X, layout, labels.codes, len(labels.classes), plan, seed, report)
                self.classes_ = labels.classes
                n_labelled = comm.allreduce(int((labels.codes >= 0).sum()))
                if labels.classes.dtype.kind in "if" and job.n_classes > max(n_labelled / 3, 50):
                    report.warn(
                        f"{n_labelled:,} labels make {job.n_classes:,} classes; "
                        "if they are measurements, give target='numeric'"
                    )
            else:
                job = _Job(
                    X, layout, numeric_targets(y, layout, self.unlabelled), 0, plan, seed, report
                )
            targets = job.targets()
        pencil = self._chosen_pencil(partly_labelled=targets.n < layout.n)
        report.facts["cmse"] = {"pencil": pencil, "labelled": targets.n}
        if pencil == "laplacian":
            learnt_from = self._fit_graph(job, targets)
        else:
            learnt_from = self._fit_linear(job, targets, pencil)
        with report.stage("transduction"):
            self._transduce(job, targets.rows, learnt_from.rows)
        self.report_ = report.facts
        return self

    def fit_transform(self, X: Any, y: Any) -> np.ndarray:
        """Fit, and return `embedding_`."""
        return self.fit(X, y).embedding_

    def transform(self, X: Any) -> np.ndarray:
        """Embed this rank's new rows. Needs a linear pencil."""
        self._require_fit()
        if not hasattr(self, "components_"):
            raise InputError(
                "pencil='laplacian' is transductive: it embeds and labels only the rows it was "
                "fitted on (see embedding_ and transduction_). Fit with the new rows included "
                "and unlabelled, or use pencil='lpp'"
            )
        X = self._checked_new_rows(enter(self.comm), X)
        if not X.shape[0]:
            return np.empty((0, len(self.components_)))
        return CentredRows(X, self.mean_).times(self.components_.T)

    def predict(self, X: Any) -> np.ndarray:
        """The classes or targets of this rank's new rows. Needs a linear pencil."""
        embedded = self.transform(X)
        if hasattr(self, "classes_"):
            return self.classes_[self._classify(enter(self.comm), embedded)]
        return _as_given(self._regress(embedded))

    def _check_loaded(self, n: int) -> None:
        (_, width), (outputs,) = self.embedding_.shape, self.intercept_.shape
        if not (np.abs(self.embedding_) < _LARGEST_COORDINATE).all():
            raise ValueError("the embedding has values that no fit gives")
        shapes = {"coef_": (outputs, width), "classes_": (outputs,)}
        shapes |= {"components_": (width, self.n_features_in_), "mean_": (self.n_features_in_,)}
        for name, shape in shapes.items():
            if hasattr(self, name) and getattr(self, name).shape != shape:
                raise ValueError(f"{name} has the shape {getattr(self, name).shape}, not {shape}")

    def _check_options(self) -> None:
        self._check_graph_options()
        check_choice("pencil", self.pencil, ("auto", "lfda", "lpp", "laplacian"))
        check_choice("target", self.target, ("classes", "numeric"))
        check_choice("classifier", self.classifier, ("nearest", "least_squares"))
        check_positive("ridge", self.ridge)
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        if not (isinstance(self.mu, numbers.Real) and 0 <= self.mu <= 1):
            raise InputError(f"mu must be a number from 0 to 1, not {self.mu!r}")
        if not (self.f is None or callable(self.f)):
            raise InputError(f"f must be a function of an array of eigenvalues, not {self.f!r}")
        if self.pencil == "lfda" and self.target == "numeric":
            raise InputError("pencil='lfda' needs classes; use pencil='lpp' for numeric targets")
        if self.affinity == "precomputed" and self.pencil in ("lfda", "lpp"):
            raise InputError(
                f"pencil={self.pencil!r} needs features; a precomputed affinity takes "
                "pencil='laplacian'"
            )

    def _chosen_pencil(self, partly_labelled: bool) -> str:
        if self.pencil != "auto":
            return self.pencil
        if self.affinity == "precomputed":
            return "laplacian"
        return "lpp" if partly_labelled or self.target == "numeric" else "lfda"

    def _default_window(self, targets: Targets, n_zeros: int = 0) -> Window:
        width = int(self.n_components or targets.whitening.shape[1])
        count = _EIGENVECTORS_PER_COMPONENT * width
        # Copies of a row repeat one eigenvalue as often as themselves, and say nothing of labels.
        return Window(count=n_zeros + count, most=n_zeros + 2 * count)

    def _fit_linear(self, job: _Job, targets: Targets, name: str) -> Targets:
        layout, comm, report = job.layout, job.layout.comm, job.report
        with report.stage("pencil"):
            scaling = fit_scaling(job.X, layout, self.scale)
            X = scaling.apply(job.X)
            space = FeatureSpace(X, layout)
        W = self._affinity_rows(X, layout, job.seed, report) if name == "lpp" else None
        with report.stage("pencil"):
            if W is None:
                A1, A2 = lfda_matrices(comm, space.rows, job.y, job.n_classes)
                pencil = regularised(comm, A1, A2, self.ridge, targets.n, top=1.0)
            else:
                A1, A2 = lpp_matrices(space.rows, W, layout)
                pencil = regularised(comm, A1, A2, self.ridge, layout.n, top=2.0)
        default = self._default_window(targets) if targets.n < layout.n else Window()
        pairs = job.plan.solve(pencil, default, job.seed, report)
        with report.stage("procrustes"):
            solution = self._supervise(job, targets, pairs.values, space.projector(pairs.vectors))
        with report.stage("embed"):
            B = space.feature_map(pairs.vectors @ solution.C) * scaling.factor[:, None]
            self.mean_ = scaling.shift + space.mean / scaling.factor
            self.embedding_ = CentredRows(job.X, self.mean_).times(B)
            self.components_ = self._fix_free_signs(layout, solution.free) @ B.T
        return targets

    def _fit_graph(self, job: _Job, targets: Targets) -> Targets:
        layout, report = job.layout, job.report
        space = self._labelled_graph(job, targets)
        ids = space.graph.ids
        if space.pencil.n < layout.n:
            targets = job.targets(usable=layout.place(np.ones(len(ids), bool), ids))
        default = self._default_window(targets, space.components.count)
        pairs = job.plan.solve(space.pencil, default, job.seed, report, space.low_end)
        with report.stage("procrustes"):
            U = layout.place(pairs.vectors, ids)
            solution = self._supervise(job, targets, pairs.values, lambda rows: U[rows])
        with report.stage("embed"):
            self.embedding_ = U @ solution.C
            self._fix_free_signs(layout, solution.free)
        return targets

    def _labelled_graph(self, job: _Job, targets: Targets) -> GraphPencil:
        """The pencil of the components that have an edge and a label; no other can learn."""
        layout, comm, report = job.layout, job.layout.comm, job.report
        X = fit_scaling(job.X, layout, self.scale).apply(job.X)
        graph = self._graph(X, layout, job.seed, report)
        components = self._components(graph, 1, report)
        with report.stage("pencil"):
            if components.count > 1:
                has_label = layout.fetch(
                    np.bincount(targets.rows, minlength=layout.n_local), graph.ids
                )
                reached = (components.totals(has_label) > 0) & (graph.degrees > 0)
                unreached = comm.allreduce(int((~reached).sum()))
                if unreached == layout.n:
                    raise InputError("no labelled row has an edge, so the labels cannot spread")
                if unreached:
                    report.warn(
                        f"{components.describe()}; {unreached:,} rows have no edge or no path to "
                        "a labelled row, so they are embedded at 0 and their inferred labels mean "
                        f"nothing. Label a row in each component, or {self._how_to_connect()}"
                    )
                    graph = graph.restricted(reached)
                report.facts["cmse"]["unreached"] = unreached
                components = Components(graph, components.count)
            return GraphPencil(graph, components)

    def _eigenvalue_weights(self, comm: MPI.Comm, values: np.ndarray) -> np.ndarray:
        if self.f is None:
            return values
        with np.errstate(all="ignore"):
            weights = np.asarray(self.f(values.copy()))
        problem = None
        if weights.shape not in ((), values.shape) or weights.dtype.kind not in "biuf":
            problem = f"f must return one real number for each of the {len(values)} eigenvalues"
        elif not np.isfinite(weights).all():
            problem = (
                f"f is not finite at the eigenvalue {values[np.isfinite(weights).argmin()]:.6g}"
            )
        raise_together(comm, problem)
        return np.broadcast_to(weights, values.shape)

    def _width(self, job: _Job, targets: Targets, found: int, usable: int) -> int:
        """The embedding's width. Only a default shrinks to what the data have to offer."""
        width = int(self.n_components or targets.whitening.shape[1])
        if self.n_components is None and job.plan.window is None:
            width = max(min(width, usable), 1)
        if usable < width:
            advice = "widen it with n_eigenvalues or interval"
            advice += ", or lower n_components" if usable else ", or look for extreme outliers"
            raise InputError(
                f"{width} components are wanted, but the searched part of the spectrum holds "
                f"{found} eigenvectors, of which {usable} vary over the labelled rows; {advice}"
            )
        return width

    def _supervise(
        self,
        job: _Job,
        targets: Targets,
        values: np.ndarray,
        coordinates: Callable[[np.ndarray], np.ndarray],
    ) -> Procrustes:
        comm, report = job.layout.comm, job.report
        weights = self._eigenvalue_weights(comm, values)
        covariances = Covariances.over(comm, targets, coordinates, len(values))
        visible = on_first_rank(comm, visible_directions, values, covariances)
        width = self._width(job, targets, *visible.shape)
        solution = on_first_rank(
            comm,
            supervised_directions,
            visible,
            weights,
            covariances,
            targets.whitening,
            self.mu,
            width,
        )
        report.facts["procrustes"] = {
            "iterations": solution.iterations,
            "residual": solution.residual,
        }
        if solution.residual > _STATIONARY:
            report.warn(
                f"the Procrustes solve stopped at a gradient of {solution.residual:.1e}, so the "
                "embedding is not quite stationary; a flatter f or a larger mu helps"
            )
        self.eigenvalues_ = values
        self.coef_, self.intercept_ = on_first_rank(
            comm, covariances.least_squares, solution.C, targets
        )
        return solution

    def _fix_free_signs(self, layout: RowLayout, free: np.ndarray) -> np.ndarray:
        """Orient the directions that no target orients; return the reflection that does so."""
        reflection = np.eye(len(free))
        if free.size:
            signs = fix_signs(layout.comm, self.embedding_ @ free, layout.indices())
            reflection += free * (signs - 1) @ free.T
            self.embedding_, self.coef_ = self.embedding_ @ reflection, self.coef_ @ reflection
        return reflection

    def _regress(self, embedded: np.ndarray) -> np.ndarray:
        return embedded @ self.coef_.T + self.intercept_

    def _classify(self, comm: MPI.Intracomm, embedded: np.ndarray) -> np.ndarray:
        """Class codes for embedded rows. Collective."""
        if self.classifier == "least_squares" or not comm.allreduce(len(embedded)):
            return self._regress(embedded).argmax(axis=1)
        if not hasattr(self, "label_codes_"):
            raise InputError(
                "this result of format version 1 does not say which rows were labelled "
                "(label_codes_), which the nearest-row classifier needs; fit it again"
            )
        known = self.label_codes_ >= 0
        layout = RowLayout.of(comm, int(known.sum()))
        _, nearest = nearest_rows(embedded, self.embedding_[known], layout, _EQUAL_DISTANCES)
        return layout.fetch(self.label_codes_[known], nearest)

    def _transduce(self, job: _Job, labelled: np.ndarray, learnt_from: np.ndarray) -> None:
        inferred = np.ones(job.layout.n_local, bool)
        inferred[labelled] = False
        filled = job.y.copy()
        if self.target == "numeric":
            filled[inferred] = self._regress(self.embedding_[inferred])
            self.transduction_ = _as_given(filled)
            return
        self.label_codes_ = np.full(len(filled), -1)
        self.label_codes_[learnt_from] = filled[learnt_from]
        filled[inferred] = self._classify(job.layout.comm, self.embedding_[inferred])
        self.transduction_ = self.classes_[filled]


def _as_given(targets: np.ndarray) -> np.ndarray:
    """A single numeric target as a vector."""
    return targets[:, 0] if targets.shape[1] == 1 else targets
