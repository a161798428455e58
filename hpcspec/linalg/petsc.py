"""Starting PETSc and SLEPc, and moving CSR rows into and out of PETSc matrices."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import petsc4py
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.threads import limit_new_pools


def load_petsc(comm: MPI.Comm) -> tuple[Any, Any]:
    """The PETSc and SLEPc modules, started if nobody has started them. Collective."""
    started = "petsc4py.PETSc" in sys.modules
    # Starting is collective over PETSc's world, so that can be MPI's only if all ranks are here.
    all_here = comm.allreduce(int(not started)) == MPI.COMM_WORLD.size
    if not started:
        # PETSc's signal handlers would turn a closed pipe into a crash report.
        world = MPI.COMM_WORLD if all_here else MPI.COMM_SELF
        petsc4py.init(["hpcspec", "-no_signal_handler"], comm=world)
    from petsc4py import PETSc
    from slepc4py import SLEPc

    if not started:
        limit_new_pools()  # A site's PETSc may have another BLAS or OpenMP than NumPy's.
    if np.dtype(PETSc.ScalarType) != np.float64:
        raise InputError(
            f"this PETSc computes in {np.dtype(PETSc.ScalarType)}; "
            "hpcspec needs a real, double-precision build"
        )
    return PETSc, SLEPc


@contextmanager
def failures_as(PETSc: Any, kind: type[Exception], what: str) -> Iterator[None]:
    """Turn an error that PETSc raises on all ranks into `kind`, with a message of one line."""
    try:
        yield
    except (PETSc.Error, SystemError) as error:  # slepc4py wraps some errors in a SystemError.
        reason = str(error.__cause__ or error).strip().splitlines()[-1].split("] ", 1)[-1]
        raise kind(f"{what}: {reason}") from None


def check_index_range(comm: MPI.Comm, n: int, nonzeros_local: int) -> None:
    """Refuse sizes that PETSc's index type would wrap, before any allocation. Collective."""
    PETSc, _ = load_petsc(comm)
    limit = int(np.iinfo(PETSc.IntType).max)
    wide_build = "a PETSc built with 64-bit indices"
    problem = None
    if n > limit:
        problem = f"{n:,} rows exceed this PETSc's limit of {limit:,}; use {wide_build}"
    elif nonzeros_local > limit:
        problem = (
            f"one rank would hold {nonzeros_local:,} non-zeros, above this PETSc's limit of "
            f"{limit:,} per rank; use more ranks or {wide_build}"
        )
    raise_together(comm, problem)


def petsc_matrix(rows: sp.csr_array, layout: RowLayout) -> Any:
    """A square AIJ matrix from this rank's rows. Collective; the caller destroys it."""
    PETSc, _ = load_petsc(layout.comm)
    check_index_range(layout.comm, layout.n, rows.nnz)
    if not rows.has_sorted_indices:
        rows = rows.sorted_indices()
    csr = (
        rows.indptr.astype(PETSc.IntType, copy=False),
        rows.indices.astype(PETSc.IntType, copy=False),
        rows.data.astype(np.float64, copy=False),
    )
    size = (layout.n_local, layout.n)
    return PETSc.Mat().createAIJ(size=(size, size), csr=csr, comm=layout.comm)


def with_low_rank(
    matrix: Any, columns: np.ndarray, gain: float, layout: RowLayout, owned: ExitStack
) -> Any:
    """matrix + gain columns columns^T, as an operator that `owned` destroys. Collective."""
    PETSc, _ = load_petsc(layout.comm)
    size = ((layout.n_local, layout.n), (PETSc.DECIDE, columns.shape[1]))
    factors = []
    for values in (columns, gain * columns):
        factors.append(PETSc.Mat().createDense(size, comm=layout.comm))
        owned.callback(factors[-1].destroy)
        factors[-1].setUp()
        factors[-1].getDenseArray()[:] = values
        factors[-1].assemble()
    whole = PETSc.Mat().createLRC(matrix, factors[0], None, factors[1])
    owned.callback(whole.destroy)
    return whole


def rows_of(matrix: Any) -> sp.csr_array | np.ndarray:
    """A copy of this rank's rows of an assembled PETSc matrix. Collective over its ranks."""
    kind = matrix.getType() if matrix.handle else None
    if not (kind and matrix.isAssembled()):
        raise InputError("the PETSc matrix is not assembled; call its assemble() first")
    if "dense" in kind:
        return np.array(matrix.getDenseArray())
    if "sbaij" in kind or kind == "nest":  # These do not hold whole rows.
        whole = matrix.convert("aij", type(matrix)())
        rows = rows_of(whole)
        whole.destroy()
        return rows
    if "aij" not in kind:
        raise InputError(f"a PETSc matrix of type {kind} does not hold its rows; convert to AIJ")
    indptr, indices, data = matrix.getValuesCSR()
    return sp.csr_array((data, indices, indptr), shape=(len(indptr) - 1, matrix.getSize()[1]))
