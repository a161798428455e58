"""Spectral clusterings of an input that every rank holds whole."""

import scipy.sparse as sp
from mpi4py import MPI

from hpcspec import SpectralClustering, gather_rows, local_rows


def cluster(X, k, split=local_rows, **options):
    options.setdefault("affinity", "precomputed" if sp.issparse(X) else "nearest_neighbors")
    model = SpectralClustering(k, **options).fit(split(X))
    return model, gather_rows(model.labels_)


def alone(X, k, **options):
    options.setdefault("affinity", "precomputed" if sp.issparse(X) else "nearest_neighbors")
    return SpectralClustering(k, comm=MPI.COMM_SELF, **options).fit_predict(X)
