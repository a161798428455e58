"""Methods in which every view has eigenvectors of its own, which the other views' correct."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.options import check_positive
from hpcspec.linalg.dense import serial_eigh
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.ties import settled_first, with_copies
from hpcspec.multiview.bases import factored
from hpcspec.multiview.fusion import IteratedFusion
from hpcspec.multiview.spectra import NEGLIGIBLE, Spectra
from hpcspec.parallel.exchange import reduced

_STRONGEST_COUPLING = 1000
_MOST_GAUSSIAN_ROWS = 5000
_LEAST_DEGREE = 1e-12


def _top_vectors(spectra: Spectra, rows: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """The eigenvectors of rows middle rows^T; 0 for an eigenvalue of 0. Collective."""
    comm, count = spectra.comm, spectra.count
    basis, change, R = factored(comm, rows)
    values, rotation = on_first_rank(comm, serial_eigh, -R @ middle @ R.T)
    values /= np.abs(values).max() or 1
    vectors = basis @ (change @ rotation[:, : with_copies(values + 2, count)])
    vectors = settled_first(comm, values, vectors, spectra.ids, count, spectra.seed)
    vectors[:, np.abs(values[:count]) <= NEGLIGIBLE] = 0
    return vectors


def _consensus(spectra: Spectra, own: list[np.ndarray]) -> np.ndarray:
    """The leading left singular vectors of the views' vectors side by side. Collective."""
    return _top_vectors(spectra, np.hstack(own), np.eye(len(own) * spectra.count))


def _others(own: list[np.ndarray], view: int) -> np.ndarray:
    return np.hstack(own[:view] + own[view + 1 :])


class _OwnVectors(IteratedFusion):
    def _rounds(self, spectra: Spectra, own: list[np.ndarray]) -> None:
        """Make `n_iter_` rounds, which replace the views' vectors in `own`. Collective."""
        raise NotImplementedError

    def _fuse(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        m = len(spectra)
        own = [spectra.leading(spectra.only(v), run=v) for v in range(m)]
        self.n_iter_ = self.max_iter if m > 1 else 0
        self._rounds(spectra, own)
        return _consensus(spectra, own) if m > 1 else own[0], np.ones(m)


class CoRegularisedSpectral(_OwnVectors):
    """Pairwise co-regularised spectral clustering (Kumar, Rai and Daume 2011).

    It raises sum_v tr(U_v^T N_v U_v) + coupling sum_{u<v} |U_u^T U_v|^2 in `max_iter` sweeps. See
    `GraphFusion` for the other attributes, and docs/multiview-graphs.md for the options.

    Attributes:
        objective_: The objective at the start, and after each of the `n_iter_` sweeps.
    """

    coupling: float

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        coupling: float = 0.5,
        graph: str = "neighbors",
        n_neighbors: int = 10,
        n_landmarks: int | None = None,
        width: str | float = "mean",
        max_iter: int = 3,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _check_options(self) -> None:
        super()._check_options()
        check_positive("coupling", self.coupling, maximum=_STRONGEST_COUPLING)

    def _objective(self, spectra: Spectra, own: list[np.ndarray]) -> float:
        total = 0.0
        for v, U in enumerate(own):
            total += spectra.comm.allreduce(np.vdot(U, spectra.times(v, U)))
            for other in own[:v]:
                total += self.coupling * np.square(reduced(spectra.comm, other.T @ U)).sum()
        return float(total)

    def _rounds(self, spectra: Spectra, own: list[np.ndarray]) -> None:
        objectives = [self._objective(spectra, own)]
        for _ in range(self.n_iter_):
            for v in range(len(own)):
                pull = _others(own, v)
                pull *= self.coupling**0.5
                own[v] = spectra.leading(spectra.only(v), pull, near=own[v], run=v)
            objectives.append(self._objective(spectra, own))
        self.objective_ = np.array(objectives)


def _cotrained(spectra: Spectra, view: int, others: np.ndarray) -> np.ndarray:
    """The top vectors of the normalised (O B^T + B O^T) / 2, where B = A_v O. Collective."""
    comm, width, roots = spectra.comm, others.shape[1], np.sqrt(spectra.degrees[view])[:, None]
    images = spectra.times(view, roots * others)
    images *= roots
    both = np.hstack([others, images])
    degrees = np.abs(both @ np.roll(reduced(comm, np.ones(len(both)) @ both), width))
    floor = _LEAST_DEGREE * comm.allreduce(degrees.max(initial=0), op=MPI.MAX)
    both *= 1 / np.sqrt(np.maximum(degrees, floor or 1))[:, None]
    return _top_vectors(spectra, both, np.roll(np.eye(2 * width), width, axis=0))


class CoTrainedSpectral(_OwnVectors):
    """Co-trained spectral clustering (Kumar and Daume 2011), in `max_iter` rounds.

    Each round projects every view's graph on the other views' eigenvectors. See `GraphFusion` for
    the attributes, and docs/multiview-graphs.md for the options.
    """

    _GRAPHS = ("auto", *IteratedFusion._GRAPHS)

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        graph: str = "auto",
        n_neighbors: int = 10,
        n_landmarks: int | None = None,
        width: str | float = "mean",
        max_iter: int = 5,
        scale: Any = "auto",
        random_state: Any = 0,
        comm: MPI.Intracomm | None = None,
    ) -> None:
        self._store_options(locals())

    def _is_gaussian(self, n: int) -> bool:
        return n <= _MOST_GAUSSIAN_ROWS if self.graph == "auto" else super()._is_gaussian(n)

    def _rounds(self, spectra: Spectra, own: list[np.ndarray]) -> None:
        for _ in range(self.n_iter_):
            own[:] = [_cotrained(spectra, v, _others(own, v)) for v in range(len(own))]
