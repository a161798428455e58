"""What the launcher says about the job, before MPI has started."""

from __future__ import annotations

import os
from collections.abc import Mapping

# SLURM_NTASKS is left out: a serial command in a batch script inherits it.
_SIZE_AND_RANK = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def _size_and_rank(environment: Mapping[str, str]) -> tuple[int, int]:
    for size, rank in _SIZE_AND_RANK:
        in_a_shell = size.startswith("SLURM") and "SLURM_PTY_PORT" in environment  # srun --pty
        if environment.get(size, "").isdecimal() and not in_a_shell:
            return int(environment[size]), int(environment.get(rank) or 0)
    return 1, 0


def launched_ranks(environment: Mapping[str, str] = os.environ) -> int:
    return _size_and_rank(environment)[0]


def is_first_launched(environment: Mapping[str, str] = os.environ) -> bool:
    return _size_and_rank(environment)[1] == 0


def launch_problem(world_size: int, environment: Mapping[str, str] = os.environ) -> str | None:
    """Why this job must not run, if another MPI's launcher started it as one-rank copies."""
    launched = launched_ranks(environment)
    if world_size > 1 or launched == 1:
        return None
    return (
        f"the launcher started {launched} processes, but MPI sees each as a job of its own; "
        "use the mpirun of the MPI that mpi4py was built with, or srun --mpi=pmix"
    )
