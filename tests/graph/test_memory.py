import json

from hpcspec.parallel.memory import gigabytes
from tests.helpers import launch

ONE_FEATURE = """
import json, resource, tracemalloc, warnings
import numpy as np
from mpi4py import MPI
import hpcspec

warnings.simplefilter("ignore")
world, rng = MPI.COMM_WORLD, np.random.default_rng(0)
X = rng.normal(size=(57_600, 1))
hpcspec.SpectralClustering(4).fit(hpcspec.local_rows(X))  # Imports and compiles.

def peak_bytes(comm):
    tracemalloc.start()
    model = hpcspec.SpectralClustering(4, comm=comm).fit(hpcspec.local_rows(X, comm))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(comm.allgather(peak)), model.report_["graph"]["edges"]

alone, shared = peak_bytes(MPI.COMM_SELF) if world.rank == 0 else None, peak_bytes(world)

kernel = hpcspec.local_rows(np.exp(-np.square(X[:4000] - X[:4000].T), dtype=np.float32))
with open("/proc/self/statm") as status:
    mapped = int(status.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 10**8, resource.getrlimit(resource.RLIMIT_AS)[1]))
refusals = []
for options, rows in [
    ({"n_neighbors": 57_599, "weights": "gaussian"}, hpcspec.local_rows(X)),
    ({"affinity": "precomputed"}, kernel),
]:
    try:
        hpcspec.SpectralClustering(4, **options).fit(rows)
    except hpcspec.InputError as error:
        refusals.append(str(error))
if world.rank == 0:
    print(json.dumps([alone, shared, refusals]))
"""


def test_defaults_stay_sparse_and_a_dense_kernel_is_refused_with_its_size():
    job = launch(4, "-c", ONE_FEATURE)
    assert job.returncode == 0, job.stderr
    (alone, edges), (shared, _), (neighbours, kernel) = json.loads(job.stdout)
    assert edges <= 10 * 57_600
    assert alone < 2000 * 57_600  # A dense kernel takes 460,800 bytes a row.
    assert shared < 0.4 * alone
    assert "n_neighbors=57599 needs about 39.9 GB on one rank" in neighbours
    assert "a dense affinity matrix needs about 0.16 GB on one rank" in kernel


def test_sizes_in_messages_have_no_exponent():
    sizes = map(gigabytes, (3.5249e12, 999.9e9, 1.6e8, 2e4, 0))
    assert list(sizes) == ["3,520 GB", "1,000 GB", "0.16 GB", "0.00002 GB", "0 GB"]
