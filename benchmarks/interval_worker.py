"""Times one eigensolver on one interval of a saved pencil: interval_worker.py JOB.

The file holds L, with the diagonal of D in the place of the classes. As D is diagonal, the peers
solve for the one matrix D^-1/2 L D^-1/2, which spares them all products with D.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import cases
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from worker import Job, Outcome, best_of, megabytes_of

Pairs = tuple[np.ndarray, np.ndarray]
TOLERANCE = 1e-10


def shift_invert(L: sp.csr_array, degrees: np.ndarray, count: int, shift: float) -> Pairs:
    """The `count` eigenpairs nearest to `shift`, by ARPACK and SuperLU."""
    scale = sp.diags_array(degrees**-0.5)
    scaled = scale @ L @ scale
    factors = splu(
        (scaled - shift * sp.eye_array(len(degrees))).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    inverse = LinearOperator(L.shape, factors.solve, dtype=np.float64)
    values, vectors = eigsh(scaled, count, sigma=shift, OPinv=inverse, tol=TOLERANCE)
    return values, scale @ vectors


def by_slepc(rows: sp.csr_array, degrees: np.ndarray, interval: list[float], options: str) -> Pairs:
    """From this rank's rows and degrees. The interval's ends fill the braces in the `options`."""
    from petsc4py import PETSc
    from slepc4py import SLEPc

    PETSc.Options().insertString(options.format(*interval))
    with ExitStack() as owned:
        csr = (rows.indptr, rows.indices, rows.data)
        matrix = PETSc.Mat().createAIJ((rows.shape, rows.shape), csr=csr)
        eps, vector = SLEPc.EPS().create(), matrix.createVecRight()
        for made in (matrix, vector, eps):
            owned.callback(made.destroy)
        vector.setArray(scale := degrees**-0.5)
        matrix.diagonalScale(vector, vector)
        matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
        eps.setOperators(matrix)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setTolerances(TOLERANCE)
        eps.setFromOptions()
        eps.solve()
        values, vectors = np.empty(eps.getConverged()), np.empty((eps.getConverged(), len(scale)))
        for i in range(len(values)):
            values[i] = eps.getEigenpair(i, vector).real
            vectors[i] = vector.getArray(readonly=True) * scale
    return values, vectors.T


def _on_ranks(job: Job, L: sp.csr_array, degrees: np.ndarray) -> Outcome | None:
    from mpi4py import MPI

    import hpcspec

    world = MPI.COMM_WORLD
    A, B = (hpcspec.local_rows(M).copy() for M in (L, sp.diags_array(degrees)))
    run: Callable[[], Any]
    if job["method"] == "slepc":
        from slepc4py import SLEPc  # noqa: F401  Started before the clock is.

        run = partial(by_slepc, A, hpcspec.local_rows(degrees), **job["options"])
    else:
        run = partial(hpcspec.eigenpairs_in_interval, A, B, return_report=True, **job["options"])
        if job["repeats"] > 1:
            run()
    (values, vectors, *report), seconds = best_of(job["repeats"], run, world.Barrier)
    facts = {"seconds": seconds, "megabytes": world.allreduce(megabytes_of("VmHWM"))}
    facts |= {"values": values.tolist(), "report": report[0] if report else None}
    vectors = hpcspec.gather_rows(vectors)
    return (facts, vectors) if world.rank == 0 else None


def _by_scipy(job: Job, L: sp.csr_array, degrees: np.ndarray) -> Outcome:
    run = partial(shift_invert, L, degrees, job["count"], **job["options"])
    (values, vectors), seconds = best_of(job["repeats"], run, lambda: None)
    return {
        "seconds": seconds,
        "megabytes": megabytes_of("VmHWM"),
        "values": values.tolist(),
    }, vectors


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if outcome := (_by_scipy if job["kind"] == "peer" else _on_ranks)(
        job, *cases.load(job["input"])
    ):
        np.savez(job["output"], facts=json.dumps(outcome[0]), output=outcome[1])
