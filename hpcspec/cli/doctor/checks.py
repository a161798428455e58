"""The checks of the installation. Each imports what it needs, so that one fault hides no other.

Those after `mpi` are collective.
"""

from __future__ import annotations

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from hpcspec.cli.doctor.findings import Finding, one_line
from hpcspec.cli.launcher import launch_problem

_SLOW_START_SECONDS = 1.0
_ONE_MPI = "built with one MPI, from conda-forge or from your site's modules"
_BASICS = ("mpi", "numpy", "scipy", "threadpoolctl")
_PACKAGES = {
    "numpy": "numpy",
    "scipy": "scipy",
    "numba": "numba",
    "sklearn": "scikit-learn",
    "threadpoolctl": "threadpoolctl",
    "pyarrow": "pyarrow",
}


class Check(NamedTuple):
    topic: str
    run: Callable[[], Iterator[Finding]]
    remedy: str
    """For an exception or a crash."""
    needs: tuple[str, ...] = ()
    """The checks that must have found no fault."""
    is_optional: bool = False

    def failure(self, text: str) -> Finding:
        return Finding(self.topic, "note" if self.is_optional else "fault", text, self.remedy)

    def findings(self) -> list[Finding]:
        found: list[Finding] = []
        try:
            found += self.run()
        except Exception as error:
            found.append(self.failure(one_line(error)))
        return found


def _package(module: str, name: str) -> Iterator[Finding]:
    if module == "numba":
        import_module("hpcspec.parallel.jit")  # It must set numba up before anything imports it.
    yield Finding(name, "ok", import_module(module).__version__)


def _mpi() -> Iterator[Finding]:
    started = time.monotonic()
    import mpi4py
    from mpi4py import MPI

    seconds, (vendor, version) = time.monotonic() - started, MPI.get_vendor()
    library = f"{vendor} {'.'.join(map(str, version))} through mpi4py {mpi4py.__version__}"
    yield Finding("mpi", "ok", f"{library}, started in {seconds:.2f} s")
    if problem := launch_problem(MPI.COMM_WORLD.size):
        yield Finding("mpi", "fault", *problem.split("; "))
    elif seconds > _SLOW_START_SECONDS and vendor == "Open MPI" and not os.getenv("OMPI_MCA_pml"):  # noqa: SIM112
        remedy = "on one machine, export OMPI_MCA_pml=ob1; on a cluster that turns the network off"
        yield Finding("mpi", "note", "MPI is slow to start", remedy)


def _threads() -> Iterator[Finding]:
    import numpy  # noqa: F401  It loads the BLAS whose threads are counted.

    from hpcspec.parallel.runtime import enter
    from hpcspec.parallel.threads import cores_per_rank, thread_count

    comm = enter(None)
    threads, cores = max(comm.allgather((thread_count(), cores_per_rank(comm))), key=_excess)
    text = f"{threads} for each of {comm.size} rank(s), which have {cores} core(s) each"
    if threads > cores:
        remedy = "unset OMP_NUM_THREADS and its BLAS counterparts, or set them to "
        yield Finding("threads", "fault", text, f"{remedy}{cores}")
    else:
        yield Finding("threads", "ok", text)


def _excess(threads_and_cores: tuple[int, int]) -> int:
    return threads_and_cores[0] - threads_and_cores[1]


def _petsc() -> Iterator[Finding]:
    import numpy as np
    import scipy.sparse as sp

    from hpcspec.contour.petsc_system import direct_solver
    from hpcspec.linalg.petsc import load_petsc, petsc_matrix
    from hpcspec.parallel.rows import RowLayout
    from hpcspec.parallel.runtime import enter

    comm, n = enter(None), 40
    PETSc, SLEPc = load_petsc(comm)
    layout = RowLayout.even(comm, n)
    path = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")
    matrix, solver = (
        petsc_matrix(path[layout.start : layout.stop], layout),
        SLEPc.EPS().create(comm),
    )
    solver.setOperators(matrix)
    solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
    solver.solve()
    largest = solver.getEigenvalue(0).real
    for handle in (solver, matrix):
        handle.destroy()
    if not np.isclose(largest, 2 + 2 * np.cos(np.pi / (n + 1))):
        raise ArithmeticError(f"a trial eigensolve gave the wrong value {largest}")
    petsc, slepc = (".".join(map(str, one.Sys.getVersion())) for one in (PETSc, SLEPc))
    bits = np.iinfo(PETSc.IntType).bits
    text = f"{petsc} with SLEPc {slepc}, real, {bits}-bit indices; a trial eigensolve is right"
    yield Finding("petsc", "ok", text)
    if (direct_solver(PETSc, 2) or [None])[0] != "mumps":
        text = "without MUMPS, eigs and cmse cannot certify counts, and factorise more slowly"
        yield Finding("petsc", "note", text, "use a PETSc configured with MUMPS")


def _hdf5() -> Iterator[Finding]:
    import h5py
    import numpy as np

    from hpcspec.parallel.errors import InputError
    from hpcspec.parallel.runtime import enter
    from hpcspec.store.atomic import check_writable
    from hpcspec.store.hdf5 import write_hdf5

    comm, text = enter(None), f"{h5py.version.hdf5_version} through h5py {h5py.__version__}"
    path = Path(comm.bcast(f".hpcspec-doctor-{secrets.token_hex(4)}.h5"))
    try:
        check_writable(comm, path)
    except InputError as error:
        text += f"; not tried, as this folder takes no results: {str(error).partition(': ')[2]}"
        yield Finding("hdf5", "note", text, "run this in the folder where results are to go")
        return
    try:
        write_hdf5(comm, path, {"ranks": np.array([comm.rank])}, {}, {})
        with h5py.File(path, "r") as file:
            is_right = file["ranks"][:].tolist() == list(range(comm.size))
        comm.Barrier()
    finally:
        with suppress(OSError):
            path.unlink()
    if not is_right:
        raise OSError("a trial file came back with other values")
    yield Finding("hdf5", "ok", f"{text}; a trial file in this folder is right")


def _kernels() -> Iterator[Finding]:
    from hpcspec.parallel.jit import kernel

    trial = kernel(_excess)
    if trial((3, 1)) != 2:
        raise ArithmeticError("a trial kernel gave the wrong value")
    if folder := trial.stats.cache_path:  # type: ignore[attr-defined]
        is_beside = Path(folder).is_relative_to(Path(__file__).parent)
        place = "beside the package" if is_beside else f"in {Path(folder).parent}"
        yield Finding("kernels", "ok", f"they compile, and are kept {place}")
    else:
        text = "no cache folder is writable, so every run compiles them again"
        yield Finding("kernels", "note", text, "set NUMBA_CACHE_DIR to a folder of your own")


def _installing(name: str) -> str:
    return f"{sys.executable} -m pip install --upgrade {name}"


CHECKS = [
    *(
        Check(name, partial(_package, module, name), _installing(name))
        for module, name in _PACKAGES.items()
    ),
    Check(
        "matplotlib",
        partial(_package, "matplotlib", "matplotlib"),
        f"only hpcspec plot needs it: {_installing('matplotlib')}",
        is_optional=True,
    ),
    Check("mpi", _mpi, "load your site's MPI module, and install an mpi4py built with that MPI"),
    # Were these to fail on some ranks only, and within a collective check, the others would wait.
    *(
        Check(
            name, partial(_package, name, name), f"install {name} and mpi4py {_ONE_MPI}", ("mpi",)
        )
        for name in ("h5py", "petsc4py", "slepc4py")
    ),
    Check("threads", _threads, "reinstall NumPy and threadpoolctl", _BASICS),
    Check(
        "petsc",
        _petsc,
        f"install petsc4py and slepc4py for a real, double-precision PETSc, {_ONE_MPI}",
        (*_BASICS, "petsc4py", "slepc4py"),
    ),
    Check(
        "hdf5",
        _hdf5,
        f"install h5py and mpi4py {_ONE_MPI}; if a lock failed, export HDF5_USE_FILE_LOCKING=FALSE",
        (*_BASICS, "h5py"),
    ),
    Check("kernels", _kernels, "install a numba that supports this NumPy", ("numba",)),
]
