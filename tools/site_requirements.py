"""List what pip must add to a site's own stack: site_requirements.py [EXTRA...] > FILE.

Left to itself, pip hides a site's h5py or petsc4py whose metadata it cannot find, and upgrades
the NumPy that they were compiled for.
"""

import configparser
import sys
from pathlib import Path

import numpy

BUILT_FOR_THE_SITES_MPI = ("mpi4py", "h5py", "petsc4py", "slepc4py")


def requirements(extras: list[str]) -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parent.parent / "setup.cfg")
    wanted = setup["options"]["install_requires"].split()
    for extra in extras:
        wanted += setup["options.extras_require"][extra].split()
    missing = [line for line in wanted if not line.startswith(BUILT_FOR_THE_SITES_MPI)]
    if numpy.__version__.startswith("1."):
        missing.append("pyarrow<26")  # Later ones need NumPy 2, but do not tell pip.
    return [f"numpy=={numpy.__version__}", *missing]


if __name__ == "__main__":
    print("\n".join(requirements(sys.argv[1:])))
