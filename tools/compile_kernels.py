"""Fill numba's cache, so that a first real run does not wait for the compiler."""

import warnings

import numpy as np

import hpcspec

print("Compiling the kernels", flush=True)
warnings.simplefilter("ignore", hpcspec.DataWarning)
rng = np.random.default_rng(0)
for dtype in (np.float32, np.float64):
    for mixing in (np.eye(2), np.eye(3), rng.random((8, 128))):
        X = (rng.random((3000, len(mixing))) @ mixing).astype(dtype)
        hpcspec.SpectralClustering(16, neighbor_search="approximate").fit(X)
hpcspec.LaplacianEigenmap(affinity="precomputed", symmetrise="max").fit(rng.random((500, 500)))
