"""The options that say which eigenvectors a reduction searches, and by which solver."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcspec.contour.dense import dense_eigenpairs
from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.contour.solver import contour_eigenpairs
from hpcspec.core.options import check_choice, check_count, check_positive
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.grid import check_shape
from hpcspec.parallel.report import Report

# Up to this order, LAPACK is done before a sparse solver has started.
_DENSE_ORDER = 600
# A sparse pencil is solved densely too when this share of its spectrum is wanted.
_DENSE_SHARE = 1 / 12
# Up to this order, a low end too long for the graph eigensolver is more than that share.
_DENSE_FALLBACK_ORDER = 6000

LowEndSolver = Callable[[Window, float, int, Report], Eigenpairs | None]


def _checked_window(interval: Any, n_eigenvalues: Any) -> Window | None:
    if interval is None:
        return (
            None
            if n_eigenvalues is None
            else Window(count=check_count("n_eigenvalues", n_eigenvalues))
        )
    if n_eigenvalues is not None:
        raise InputError("interval and n_eigenvalues both choose the eigenvectors; give only one")
    ends = list(interval) if isinstance(interval, list | tuple | np.ndarray) else []
    if (
        len(ends) != 2
        or not all(isinstance(end, numbers.Real) for end in ends)
        or not ends[0] <= ends[1]
    ):
        raise InputError(f"interval must be two numbers, the lower one first, not {interval!r}")
    return Window(float(ends[0]), float(ends[1]))


def _checked_contour(options: dict[str, Any], n_ranks: int) -> ContourOptions:
    n_points = check_count("n_points", options["n_points"], minimum=2)
    n_moments = check_count("n_moments", options["n_moments"])
    if n_points % 2 or n_moments > n_points:
        raise InputError(
            f"n_points must be even and at least n_moments ({n_moments}), not {n_points}"
        )
    block_size, grid = options["block_size"], options["grid"]
    return ContourOptions(
        n_points=n_points,
        block_size=None if block_size is None else check_count("block_size", block_size),
        n_moments=n_moments,
        delta=check_positive("delta", options["delta"], maximum=0.01),
        aspect=check_positive("aspect", options["aspect"], maximum=1),
        tol=check_positive("tol", options["tol"], maximum=0.1),
        grid=None if grid is None else check_shape(grid, n_ranks),
    )


@dataclass(frozen=True)
class SubspacePlan:
    window: Window | None
    """None leaves the choice to the method."""
    solver: str
    contour: ContourOptions

    @classmethod
    def from_options(cls, options: dict[str, Any], n_ranks: int) -> SubspacePlan:
        """Check an estimator's options."""
        solver, has_grid = options["solver"], options["grid"] is not None
        check_choice("solver", solver, ("auto", "contour", "dense"))
        if has_grid and solver == "dense":
            raise InputError("grid applies only to the contour solver, not to solver='dense'")
        window = _checked_window(options["interval"], options["n_eigenvalues"])
        return cls(window, "contour" if has_grid else solver, _checked_contour(options, n_ranks))

    def _prefers_dense(self, pencil: Pencil, window: Window) -> bool:
        is_whole = (
            window.count is None
            and window.lower <= pencil.bounds[0]
            and window.upper >= pencil.bounds[1]
        )
        is_much = is_whole or (window.count or 0) > _DENSE_SHARE * pencil.n
        return not pencil.is_sparse or pencil.n <= _DENSE_ORDER or is_much

    def solve(
        self,
        pencil: Pencil,
        default: Window,
        seed: int,
        report: Report,
        low_end: LowEndSolver | None = None,
    ) -> Eigenpairs:
        """The eigenpairs in the window, of which there must be some. Collective."""
        window, solver, pairs = self.window or default, self.solver, None
        if solver == "dense" or (solver == "auto" and self._prefers_dense(pencil, window)):
            with report.stage("eigensolve"):
                solver, pairs = "dense", dense_eigenpairs(pencil, window)
        elif solver == "auto" and low_end is not None:
            with report.stage("eigensolve"):
                solver, pairs = "slepc", low_end(window, self.contour.tol, seed, report)
                if pairs is None and window.lower <= 0 and pencil.n <= _DENSE_FALLBACK_ORDER:
                    report.facts.pop("eigensolver", None)
                    solver, pairs = "dense", dense_eigenpairs(pencil, window)
        if pairs is None:
            report.facts.pop("eigensolver", None)
            solver, pairs = (
                "contour",
                contour_eigenpairs(pencil, window, self.contour, seed, report),
            )
        if not len(pairs.values):
            raise InputError(
                f"the interval [{window.lower:g}, {window.upper:g}] holds no eigenvalue; this "
                f"pencil's lie within [{pencil.bounds[0]:g}, {pencil.bounds[1]:g}], so widen it, "
                "or use n_eigenvalues"
            )
        facts = report.facts.setdefault("eigensolver", {"solver": solver})
        facts.update(converged=True, count=len(pairs.values), residuals=pairs.residuals.tolist())
        return pairs
