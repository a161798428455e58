"""MPI-parallel spectral data analysis on PETSc and SLEPc."""

import os
import sys
from importlib import import_module
from typing import Any

__version__ = "0.6.0"

# Ranks see a terminal even in a pipe, so numba would end the user's output with a colour code.
# It reads this on import, which any module may be the first to do.
os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")

_is_command = False
"""Whether this process runs one command and nothing else, so that it is ours to tune."""

# Imported on first use, so that `hpcspec --help` starts neither MPI nor NumPy.
_EXPORTS = {
    "AMGL": "hpcspec.multiview.weighted_graphs",
    "CMSE": "hpcspec.reduce.cmse",
    "CoRegularisedSpectral": "hpcspec.multiview.cotraining",
    "CoTrainedSpectral": "hpcspec.multiview.cotraining",
    "ConcatenatedSpectral": "hpcspec.multiview.baselines",
    "ConvergenceError": "hpcspec.parallel.errors",
    "DataWarning": "hpcspec.parallel.errors",
    "FDA": "hpcspec.reduce.discriminants",
    "IMCOIRG": "hpcspec.multiview.online.estimators",
    "InputError": "hpcspec.parallel.errors",
    "KernelAddition": "hpcspec.multiview.baselines",
    "LADA": "hpcspec.reduce.discriminants",
    "LFDA": "hpcspec.reduce.discriminants",
    "LPP": "hpcspec.reduce.lpp",
    "LRGO": "hpcspec.multiview.lrgo",
    "LaplacianEigenmap": "hpcspec.reduce.eigenmap",
    "MSE": "hpcspec.multiview.weighted_graphs",
    "ModularityClustering": "hpcspec.cluster.modularity",
    "ModularityEmbedding": "hpcspec.reduce.modularity",
    "MultiKernelKMeans": "hpcspec.multiview.kernel_kmeans",
    "MultiNMF": "hpcspec.multiview.nmf",
    "MultiViewClustering": "hpcspec.multiview.default",
    "OMVC": "hpcspec.multiview.online.estimators",
    "OPIMC": "hpcspec.multiview.online.estimators",
    "PCA": "hpcspec.reduce.pca",
    "RMSC": "hpcspec.multiview.rmsc",
    "SELF": "hpcspec.reduce.discriminants",
    "SpectralClustering": "hpcspec.cluster.spectral",
    "SubgraphAnomalies": "hpcspec.cluster.anomalies",
    "eigenpairs_in_interval": "hpcspec.core.intervals",
    "fuse_scores": "hpcspec.multiview.scores",
    "gather_rows": "hpcspec.parallel.rows",
    "load": "hpcspec.core.saving",
    "local_rows": "hpcspec.parallel.rows",
    "read": "hpcspec.io",
    "save": "hpcspec.core.saving",
}
__all__ = sorted(_EXPORTS)


def _imported(module: str) -> Any:
    try:
        return import_module(module)
    except BaseException:
        # The import may have started MPI, and may be failing on this rank alone.
        if "mpi4py" in sys.modules:
            import_module("hpcspec.parallel.aborting").abort_on_failure()
        raise


def __getattr__(name: str) -> Any:
    if name in ("collab", "datasets", "metrics", "plot"):
        return _imported(f"hpcspec.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'hpcspec' has no attribute {name!r}")
    return getattr(_imported(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
