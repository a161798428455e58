"""The jobs that the trials interrupt, and what counts as their whole result."""

from dataclasses import dataclass

import h5py
import numpy as np
import scipy.sparse as sp

_STREAM = "cluster a.npy b.npy -k 4 --method imc-oirg --chunk-size 2000 --checkpoint-every 0"
_HEAD = "import sys, hpcspec\nX = hpcspec.read('a.npy')\n"
_SCRIPTS = {
    "save.py": _HEAD + "hpcspec.save(hpcspec.LaplacianEigenmap(3).fit(X), sys.argv[2])",
    # It has every fault that the trials look for but a hang, to show that they would notice.
    "careless.py": """
import sys, time, traceback
from mpi4py import MPI
try:
    if MPI.COMM_WORLD.rank == 0:
        with open(sys.argv[2], "wb", buffering=0) as file:
            for line in range(200):
                file.write(b"x\\n" + b"1\\n" * 5000)
                time.sleep(0.002)
except OSError:
    traceback.print_exc()
    traceback.print_exc()
    open(sys.argv[2] + ".part", "w").close()
""",
}
CHECKPOINT = "state.ckpt"


@dataclass(frozen=True)
class Workload:
    ranks: int
    line: str
    output: str = "out.h5"

    def words(self, folder):
        words = self.line.split()
        if "--checkpoint-every" in words:
            words += ["--checkpoint", folder / CHECKPOINT]
        program = [] if words[0] in _SCRIPTS else ["-m", "hpcspec"]
        return [*program, *words, "-o", folder / self.output]


WORKLOADS = {
    "points": Workload(3, "cluster a.npy -k 4 --keep-model"),
    "graph": Workload(2, "cluster graph.npz --graph -k 4", "out.csv"),
    "cmse": Workload(
        4, "embed a.npy --labels y.npy --method cmse --dim 3 --solver contour --grid 2x1x2"
    ),
    "eigs": Workload(2, "eigs mesh.npz --interval 0 0.05 --solver contour --grid 1x1x2 --compress"),
    "views": Workload(2, "cluster a.npy b.npy -k 4", "out.csv"),
    "stream": Workload(2, _STREAM),
    "stream-csv": Workload(2, _STREAM, "out.csv"),
    "resumable": Workload(2, "embed a.npy --dim 3 --checkpoint-every 0", "out.csv"),
    "convert": Workload(4, "convert wide.npy"),
    "compress": Workload(3, "convert wide.npy --compress"),
    "generate": Workload(3, "generate block-model --samples 1e5 -k 4"),
    "save": Workload(2, "save.py"),
}
CARELESS = Workload(2, "careless.py", "out.csv")


def write_inputs(folder):
    rng, n = np.random.default_rng(0), 12_000
    y = np.arange(n) % 4
    np.save(folder / "y.npy", y)
    for name in "ab":
        np.save(folder / f"{name}.npy", rng.normal(size=(n, 4)) + np.diag([4, 4.3, 4.6, 5])[y])
    np.save(folder / "wide.npy", rng.random((40_000, 16)).round(2))
    starts = np.repeat(np.arange(n), 10)
    ends = (starts + 4 * rng.integers(1, n // 4, 10 * n) + (rng.random(10 * n) < 0.1)) % n
    edges = sp.csr_array((np.ones(10 * n), (starts, ends)), shape=(n, n))
    sp.save_npz(folder / "graph.npz", edges + edges.T)
    paths = [sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(size, size)) for size in (50, 61)]
    sp.save_npz(folder / "mesh.npz", sp.csr_array(sp.kronsum(*paths)))
    for name, text in _SCRIPTS.items():
        (folder / name).write_text(text)


def _numbers(path):
    """By name. Texts, which hold the times of the run, only have to be there."""
    if path.suffix == ".csv":
        header, *lines = path.read_text().splitlines()
        return {header: np.loadtxt(lines, delimiter=",", comments="x")}
    found = {}

    def add(name, entry):
        if isinstance(entry, h5py.Dataset):
            found[name] = entry[()] if entry.dtype.kind in "biuf" else len(entry[()]) > 0

    with h5py.File(path) as file:
        file.visititems(add)
    return found


def is_same_result(path, reference):
    expected = _numbers(reference)
    try:
        found = _numbers(path)
    except Exception:
        return False
    return found.keys() == expected.keys() and all(
        np.shape(found[name]) == np.shape(values)
        and np.allclose(found[name], values, atol=1e-7, equal_nan=True)
        for name, values in expected.items()
    )
