"""Build a conda-forge environment with no conda tool: bootstrap.py ENVIRONMENT.yml PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def build(spec_file: Path, prefix: Path) -> None:
    spec = yaml.safe_load(spec_file.read_text())
    print(f"Solving {spec_file} and installing it into {prefix}", flush=True)
    records = await rattler.solve(
        spec["channels"], spec["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2]).resolve()))
