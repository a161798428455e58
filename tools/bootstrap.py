"""Build a conda-forge environment with no conda tool: bootstrap.py ENVIRONMENT.yml PREFIX MPI."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


def for_mpi(packages: list[str], mpi: str) -> list[str]:
    """The same packages, built for `mpi` instead of Open MPI."""
    if mpi == "openmpi":
        return packages
    others = (package for package in packages if package.split()[0] != "openmpi")
    return [mpi, *(package.replace("openmpi", mpi) for package in others)]


async def build(spec_file: Path, prefix: Path, mpi: str) -> None:
    spec = yaml.safe_load(spec_file.read_text())
    packages = for_mpi(spec["dependencies"], mpi)
    print(f"Solving {spec_file} and installing it into {prefix}", flush=True)
    records = await rattler.solve(
        spec["channels"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3]))
