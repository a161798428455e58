"""The entry to every collective call."""

from __future__ import annotations

import sys

import mpi4py
from mpi4py import MPI

from hpcspec.parallel.aborting import abort_on_failure, keep_a_channel
from hpcspec.parallel.threads import cores_per_rank, limit_threads

_PRIVATE_COPY = MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, copy: copy.Free())
_CORES = MPI.Comm.Create_keyval()

if mpi4py.__version__.startswith("3."):
    # It finds no MPI type for an array that spells out the native byte order, as h5py's do.
    _types, _order = vars(MPI)["_typedict"], "<" if sys.byteorder == "little" else ">"
    _types.update({_order + code: _types[code] for code in "hiqHIQfd"})


def enter(comm: MPI.Intracomm | None) -> MPI.Intracomm:
    """Return our private copy of `comm` (None is the world). Collective.

    The copy keeps our messages apart from the caller's, and is freed with the original.
    Entering also makes a failure end the whole job, and limits the thread pools.
    """
    if comm is None:
        comm = MPI.COMM_WORLD
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py communicator or None, not {type(comm).__name__}")
    abort_on_failure()
    private = comm if comm.Get_attr(_CORES) else comm.Get_attr(_PRIVATE_COPY)
    if private is None:
        private = comm.Dup()
        keep_a_channel(private)
        private.Set_attr(_CORES, cores_per_rank(private))
        comm.Set_attr(_PRIVATE_COPY, private)
    assert isinstance(private, MPI.Intracomm)
    if MPI.COMM_WORLD.size > 1:
        limit_threads(private.Get_attr(_CORES) or 1)
    return private
