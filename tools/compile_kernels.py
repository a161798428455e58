"""Fill numba's cache, so that a first real run does not wait for the compiler."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import hpcspec
from hpcspec.cluster.communities import moves
from hpcspec.graph.neighbors import sparse
from hpcspec.io import delimited
from hpcspec.io.streams.stream import _clear_nan_rows

print("Compiling the kernels", flush=True)
warnings.simplefilter("ignore", hpcspec.DataWarning)
rng = np.random.default_rng(0)
sparse._AFFORDABLE_BUDGETS = sparse._AFFORDABLE_ENTRIES = 0  # Reaches the bounded search.
for dtype in (np.float32, np.float64):
    for mixing in (np.eye(2), np.eye(3), rng.random((8, 128))):
        X = (rng.random((3000, len(mixing))) @ mixing).astype(dtype)
        hpcspec.SpectralClustering(16, neighbor_search="approximate").fit(X).predict(X[:50] + 1e-2)
    text = sp.random(300, 400, 0.03, "csr", dtype, rng)
    for search in ("exact", "approximate"):
        hpcspec.LaplacianEigenmap(neighbor_search=search).fit(text).transform(text[:50])
hpcspec.LaplacianEigenmap(affinity="precomputed", symmetrise="max").fit(rng.random((500, 500)))

W = sp.random(1000, 1000, 0.005, "lil", random_state=rng)
W[:12, :12] = 1
W = sp.csr_array(W + W.T).sign()
for dtype in (np.float32, np.float64):
    hpcspec.ModularityClustering(4, affinity="precomputed").fit(W.astype(dtype)).predict(W[:50])
for interval in (None, (9, 15)):
    hpcspec.SubgraphAnomalies(interval=interval).fit(W)
moves._SHARE_FOR_WHOLE_LEDGER = 2  # Reaches the kernels that only many ranks use.
hpcspec.ModularityClustering(n_neighbors=20).fit(rng.random((15000, 2)))

for dtype in (np.float32, np.float64):
    for reduction in (hpcspec.LFDA, hpcspec.LADA):
        for n in (300, 3000):  # Whole classes take float64, and cut ones float32.
            reduction().fit(rng.random((n, 128), dtype), np.arange(n) % 2)
    hpcspec.PCA().fit(sp.random(600, 600, 0.03, "csr", dtype, rng))
    hpcspec.CMSE(unlabelled=2).fit(rng.random((600, 4), dtype), np.arange(600) % 3)
    hpcspec.PCA().fit(rng.random((2100, 2100), dtype))
chain = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(20_000, 20_000))
hpcspec.eigenpairs_in_interval(chain, interval=(1, 1.003))

counts = sp.random(300, 400, 0.03, "csr", np.float64, rng)
for dtype in (np.float32, np.float64):
    views = [rng.random((300, 8), dtype), counts.astype(dtype)]
    hpcspec.MultiNMF(3).fit(views)
    hpcspec.MultiKernelKMeans(3).fit(views)
    for n in (300, 20_000):  # Their kernels work in float32 from the latter on.
        tall = [X[np.arange(n) % 300] for X in views]
        hpcspec.IMCOIRG(3).fit(tall)
        hpcspec.OPIMC(3).fit(tall)
    _clear_nan_rows(views[0])
hpcspec.MultiKernelKMeans(3, n_landmarks=50).fit([rng.random((20_000, 8))])
for method in ("late_fusion", "rank_aggregation"):
    hpcspec.fuse_scores(np.arange(20.0)[:, None] + rng.random((20, 3)), method)

words = sp.random(3000, 400, 0.04, "csr", np.float64, rng)
for dtype in (np.float32, np.float64):
    views = [rng.random((3000, 8), dtype), words.astype(dtype), words.toarray().astype(dtype)]
    hpcspec.MultiViewClustering(3, n_landmarks=2500).fit(views)
    hpcspec.MultiViewClustering(3).fit(views, mask=np.arange(9000).reshape(-1, 3) % 7 > 0)
    hpcspec.AMGL(3).fit([views[0], views[0][:, :5] ** 2])
    for n in (100, 12_000):
        hpcspec.LRGO(3).fit([rng.random((n, 4), dtype)] * 2)

times = np.arange(60.0)
hpcspec.collab.simulate(rng.random((60, 6)), times, event=times % 2, n_workers=2, repeats=1)
hpcspec.collab.simulate(rng.random((600, 40)), np.arange(600) % 3, novel=0, n_workers=2, repeats=1)

delimited._PLAIN_FROM_BYTES = 0
with tempfile.TemporaryDirectory() as folder:
    for lines in ("1,2\n2,3\n", "1,2,0.5\n2,3,1.5\n"):
        (path := Path(folder, "edges.csv")).write_text(lines)
        hpcspec.read(path, header=False)
        hpcspec.read(path, header=False, graph=True)
    for name, lines in (("a.graph", "2 1\n2\n1\n"), ("a.svm", "1 1:2\n")):
        (path := Path(folder, name)).write_text(lines)
        hpcspec.read(path, graph=name == "a.graph")
