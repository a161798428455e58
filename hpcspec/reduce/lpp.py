"""LPP. Its options are described in docs/reductions.md."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.graph_estimator import GraphEstimator
from hpcspec.reduce.family import Task
from hpcspec.reduce.reduction import Reduction
from hpcspec.reduce.space import FeatureSpace


class LPP(Reduction, GraphEstimator):
    """Locality preserving projections (He and Niyogi, 2003): graph neighbours stay close."""

    _pencil = "lpp"
    affinity = "nearest_neighbors"
    symmetrise = None

    ridge: float

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        ridge: float = 0.1,
        kernel: str | None = None,
        kernel_gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | None = None,
        scale: str | None = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "local",
        gamma: float | None = None,
        neighbor_search: str = "auto",
        recall: float | None = None,
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _check_options(self) -> None:
        super()._check_options()
        self._check_graph_options()

    def _task(self, space: FeatureSpace, codes: np.ndarray | None) -> Task:
        graph = self._graph(space.scaled, space.layout, space.seed, space.report)
        return replace(super()._task(space, codes), graph=graph)
