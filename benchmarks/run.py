"""Run each benchmark case beside its peers, and print Markdown tables."""

from __future__ import annotations

import argparse
import platform
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import cases
from launcher import Launcher
from networks import NETWORKS
from scaling_suites import add_scaling_arguments
from sweep.suites import add_arguments

# Each of these modules maps its suites' names to their functions, in SUITES.
SUITE_FILES = (
    "suites",
    "spectral_suites",
    "modularity_suite",
    "anomaly_suites",
    "new_points_suite",
    "reduction_accuracy",
    "reduction_speed",
    "interval_suite",
    "multiview_suites",
    "lrgo_paper",
    "online_accuracy",
    "stream_suite",
    "reading_suite",
    "collab_suites",
    "scaling_suites",
    "start_up_suite",
    "memory_suite",
    "counts_suites",
    "sweep.suites",
)
SUITES = {name: suite for file in SUITE_FILES for name, suite in import_module(file).SUITES.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="what to measure")
    add("--cases", default="ABCDEF", help="the letters of the cases to run")
    add("--networks", nargs="*", choices=NETWORKS, default=list(NETWORKS), help="networks to run")
    add("--data", type=Path, help="a folder with the Graph Challenge files and public networks")
    add("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist", help="Fashion-MNIST")
    add("--seed", type=int, default=0, help="the seed of the generated cases")
    add("--cores", type=int, default=2, help="ranks for hpcspec, threads for the peers")
    add("--repeats", type=int, default=3, help="timed runs, of which the best counts")
    add("--all-peers", action="store_true", help="also run the slow peers, once each")
    add("--time-limit", type=float, default=300, help="seconds for one contender")
    add("--peer-python", required=True, help="the Python of the peers' environment")
    add_scaling_arguments(parser)
    add_arguments(parser)
    arguments = parser.parse_args()
    arguments.sources = cases.Sources(arguments.fashion, arguments.data, arguments.seed)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    packages = ("hpcspec", "numpy", "scipy", "numba", "petsc4py", "slepc4py", "mpi4py")
    print(f"{processor.partition(': ')[2] or platform.machine()}, {arguments.cores} cores")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    with tempfile.TemporaryDirectory() as scratch:
        launcher = Launcher(
            Path(scratch),
            arguments.peer_python,
            arguments.cores,
            arguments.repeats,
            arguments.time_limit,
        )
        for name in arguments.suites:
            rows = SUITES[name](arguments, launcher)
            header = next(rows)
            print(f"\n## {name}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
            for row in rows:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
