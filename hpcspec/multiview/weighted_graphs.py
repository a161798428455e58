"""Methods that alternate between the views' weights and the eigenvectors of their graphs' sum."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.options import check_positive
from hpcspec.graph.components import Components
from hpcspec.multiview.fusion import IteratedFusion
from hpcspec.multiview.graphs import summed_graph
from hpcspec.multiview.spectra import Spectra
from hpcspec.parallel.errors import InputError

_LEAST_CUT = 1e-12
_NEARLY_ALL, _ALL = 0.9, 0.995
_HIGHEST_POWER = 100


class _WeightedGraphs(IteratedFusion):
    """Lowers a function of the views' cuts h_v = tr(F^T (I - N_v) F) over orthonormal F."""

    tol: float

    def _step(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The best weights for these cuts, the graphs' factors in the sum, and the objective."""
        raise NotImplementedError

    def _check_options(self) -> None:
        super()._check_options()
        check_positive("tol", self.tol, maximum=0.1)

    def _fuse(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        factors = np.full(len(spectra), 1 / len(spectra))
        objectives: list[float] = []
        for _ in range(self.max_iter):
            vectors = spectra.leading(factors)
            weights, factors, objective = self._step(np.maximum(spectra.cuts(vectors), _LEAST_CUT))
            factors = factors / factors.sum()
            fall = 1 - objective / objectives[-1] if objectives else np.inf
            objectives.append(objective)
            if fall < self.tol or len(spectra) == 1 or _has_collapsed(spectra, factors):
                break
        else:
            spectra.report.warn(
                f"the views' weights have not settled after max_iter={self.max_iter} rounds"
            )
        self.objective_, self.n_iter_ = np.array(objectives), len(objectives)
        _warn_of_collapse(spectra, factors)
        return vectors, weights


def _has_collapsed(spectra: Spectra, factors: np.ndarray) -> bool:
    """Whether a view with components to spare has all weight, so that rounding would pick some."""
    if not spectra.graphs() or factors.max() < _ALL:
        return False
    return Components(spectra.graphs()[factors.argmax()], 1).count > spectra.count


def _warn_of_collapse(spectra: Spectra, factors: np.ndarray) -> None:
    """Cutting a graph between its components is free, however little they mean."""
    heaviest = int(factors.argmax())
    if len(spectra.graphs()) < 2 or factors[heaviest] < _NEARLY_ALL:
        return
    components = Components(spectra.graphs()[heaviest], 8)
    if components.count > Components(summed_graph(spectra.graphs()), 1).count:
        spectra.report.warn(
            f"views[{spectra.views[heaviest]}] makes up {factors[heaviest]:.0%} of the fused graph "
            f"because it falls apart, which is no sign of its worth: {components.describe()}. "
            "Raise n_neighbors, or use MultiViewClustering"
        )


class AMGL(_WeightedGraphs):
    """Auto-weighted multiple graph learning (Nie, Li and Li 2016), which minimises sum_v sqrt(h_v).

    See `GraphFusion` for the other attributes, and docs/multiview-graphs.md for the options.

    Attributes:
        objective_: The objective after each of the `n_iter_` rounds.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        graph: str = "neighbors",
        n_neighbors: int = 10,
        n_landmarks: int | None = None,
        width: str | float = "mean",
        tol: float = 1e-5,
        max_iter: int = 30,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _step(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        weights = cuts**-0.5 / (cuts**-0.5).sum()
        return weights, weights, float(np.sqrt(cuts).sum())


class MSE(_WeightedGraphs):
    """Multiview spectral embedding (Xia, Tao, Mei and Zhang 2010).

    It minimises sum_v w_v^weight_power h_v over weights w on the simplex. See `GraphFusion` for
    the other attributes, and docs/multiview-graphs.md for the options.

    Attributes:
        objective_: The objective after each of the `n_iter_` rounds.
    """

    weight_power: float

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        weight_power: float = 5.0,
        graph: str = "neighbors",
        n_neighbors: int = 10,
        n_landmarks: int | None = None,
        width: str | float = "mean",
        tol: float = 1e-5,
        max_iter: int = 30,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _check_options(self) -> None:
        super()._check_options()
        power = self.weight_power
        if not isinstance(power, numbers.Real) or not 1 < float(power) <= _HIGHEST_POWER:
            raise InputError(
                f"weight_power must be a number above 1 and at most {_HIGHEST_POWER}, not {power!r}"
            )

    def _step(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        power = float(self.weight_power)
        relative = (cuts.min() / cuts) ** (1 / (power - 1))  # At most 1, so it cannot overflow.
        weights = relative / relative.sum()
        return weights, relative**power, float(weights**power @ cuts)
