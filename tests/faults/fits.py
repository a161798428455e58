"""Small fits of every family. Each takes a communicator and returns numbers that all ranks hold."""

import numpy as np
import pytest
import scipy.sparse as sp

import hpcspec
from hpcspec.core.saving import MULTIVIEW_CLASSES
from hpcspec.linalg.petsc import load_petsc
from tests import graphs

_RNG = np.random.default_rng(0)
Y = np.arange(90) % 3
X, OTHER_VIEW = (_RNG.normal(size=(90, 4)) + np.diag([3, 3.5, 4, 0])[Y] for _ in range(2))
SQUARE = _RNG.random((500, 2)) * [1.3, 1]  # Too large for a dense solve.
PATH = sp.csr_array(sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(80, 80)))
_STREAMS = ("IMCOIRG", "OMVC", "OPIMC")


def estimator(name, *data, **options):
    def fit(comm):
        own = [hpcspec.local_rows(part, comm) for part in data]
        own = [own] if name in MULTIVIEW_CLASSES else own
        model = getattr(hpcspec, name)(**options, comm=comm).fit(*own)
        model.itself = model  # So only the collector frees it, at another time on each rank.
        found = model.labels_ if hasattr(model, "labels_") else model.transform(own[0])
        return hpcspec.gather_rows(found, comm)

    return fit


def pairs(axis=None, matrix=PATH, **options):
    """All ranks lie along one `axis` of the grid."""

    def fit(comm):
        grid = None if axis is None else tuple(comm.size if i == axis else 1 for i in range(3))
        rows = hpcspec.local_rows(matrix, comm)
        chosen = {"solver": "contour", "n_points": 8, "grid": grid, "comm": comm, **options}
        return hpcspec.eigenpairs_in_interval(rows, interval=(0.1, 0.2), **chosen)[0]

    return fit


def slepc_cut_short(comm):
    options = load_petsc(comm)[0].Options()
    options["eps_max_it"], options["eps_tol"] = 1, 1e-30
    try:
        estimator("LaplacianEigenmap", SQUARE)(comm)
    finally:
        del options["eps_max_it"], options["eps_tol"]


def failing(kind, fit):
    def fail(comm):
        with pytest.raises(kind):
            fit(comm)
        return 0

    return fail


FAMILIES = {
    "graphs": [
        estimator("SpectralClustering", SQUARE, n_clusters=3, eigen_solver="slepc"),
        estimator("SpectralClustering", X, n_clusters=3),
        estimator("LaplacianEigenmap", SQUARE),
        estimator("ModularityEmbedding", SQUARE),
        estimator("ModularityClustering", X),
        estimator("SubgraphAnomalies", graphs.cycle(60)),
    ],
    "reductions": [
        estimator("CMSE", X, Y, solver="contour"),
        estimator("CMSE", X, Y, kernel="rbf"),
        estimator("CMSE", X, np.where(np.arange(90) < 30, Y, np.nan), pencil="laplacian"),
        *(estimator(name, X, Y) for name in ("PCA", "LPP", "FDA", "LFDA", "SELF", "LADA")),
    ],
    "intervals": [
        pairs(2),
        pairs(0),
        pairs(1),
        pairs(2, PATH.toarray()),
        pairs(solver="krylov"),
        pairs(solver="dense"),
    ],
    "views": [
        estimator(name, X, OTHER_VIEW, n_clusters=3)
        for name in sorted(MULTIVIEW_CLASSES, key=lambda name: name != "MultiViewClustering")
        if name not in _STREAMS
    ],
    "streams": [estimator(name, X, OTHER_VIEW, n_clusters=3, n_passes=2) for name in _STREAMS],
    "failures": [
        failing(hpcspec.ConvergenceError, pairs(2, block_size=1, n_moments=2)),
        failing(hpcspec.ConvergenceError, pairs(0, block_size=1, n_moments=2)),
        failing(hpcspec.ConvergenceError, slepc_cut_short),
        failing(hpcspec.InputError, estimator("SpectralClustering", np.where(X > 5, np.nan, X))),
        failing(hpcspec.InputError, estimator("CMSE", X, Y, solver="contour", interval=(-9, -8))),
        failing(
            ZeroDivisionError,
            estimator("CMSE", X, Y, pencil="laplacian", solver="contour", f=lambda _: 1 / 0),
        ),
    ],
}
