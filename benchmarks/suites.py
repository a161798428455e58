"""What is measured. Each suite yields a header and then the rows of one table."""

from __future__ import annotations

import argparse
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cases
import numpy as np
import peers
import scipy.linalg
import scipy.sparse as sp
from launcher import Launcher, Result
from networks import NETWORKS
from plots import draw_times
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

Row = list[str]
Case = tuple[str, Path, np.ndarray | sp.csr_array, np.ndarray]
_MEMORY_ROWS = 2_000_000
# Residuals this small are rounding, and count as equal.
_ROUNDING = 1e-13


def saved_cases(
    names: Iterable[str], arguments: argparse.Namespace, launcher: Launcher
) -> Iterator[Case]:
    """Those of the lettered cases and the networks in `names` that the options ask for."""
    for name in (name for name in names if name in [*arguments.cases, *arguments.networks]):
        try:
            X, classes = (cases.CASES | NETWORKS)[name](arguments.sources)
        except cases.MissingData as reason:
            print(f"| {name} | not run: {reason} |")
            continue
        cases.save(path := launcher.scratch / "case.npz", X, classes)
        yield name, path, X, classes


def clustering(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Case", "Method", "Seconds", "Speed against the expert", "NMI", "Peak MB in all"]
    ranks, once, times = launcher.cores, replace(launcher, repeats=1), {}
    for name, path, X, classes in saved_cases("ABCD", arguments, launcher):
        k = len(set(classes))
        results: dict[str, Result | None] = {
            "expert pipeline": (expert := launcher.peer("expert", path, k)),
            f"hpcspec, {ranks} ranks": launcher.ours("SpectralClustering", path, k, ranks),
            "hpcspec, 1 rank": launcher.ours("SpectralClustering", path, k, 1),
            f'hpcspec, {ranks} ranks, `eigen_solver="slepc"`': launcher.ours(
                "SpectralClustering", path, k, ranks, eigen_solver="slepc"
            ),
        }
        times[f"Case {name}"] = {label: results[label].seconds for label in list(results)[:3]}
        slow_peers = {"scikit-learn": "scikit_learn", "igraph Leiden": "leiden"}
        for label in list(slow_peers)[: (1 + sp.issparse(X)) * arguments.all_peers]:
            try:
                results[f"{label}, one run"] = once.peer(slow_peers[label], path, k)
            except subprocess.TimeoutExpired:
                results[label] = None
        for label, result in results.items():
            if result is None:
                yield [name, label, f"over {launcher.time_limit:.0f}", "", "", ""]
                continue
            yield [
                name,
                label,
                f"{result.seconds:.3g}",
                f"{expert.seconds / result.seconds:.2f}x",
                f"{normalized_mutual_info_score(classes, result.output):.3f}",
                f"{result.facts['megabytes']:.0f}",
            ]
    if times:
        draw_times(arguments.plots / "clustering.svg", times)


def largest_residual(W: sp.csr_array, vectors: np.ndarray) -> float:
    """The largest |N v - lambda v| over unit columns v, with N = D^-1/2 W D^-1/2."""
    scale = W.sum(axis=1)[:, None] ** -0.5
    vectors = vectors / np.linalg.norm(vectors, axis=0)
    images = scale * (W @ (scale * vectors))
    # Contiguous rows get NumPy's pairwise sums, which keep the eigenvalue's last digits.
    values = np.ascontiguousarray((images * vectors).T).sum(axis=1)
    return float(np.linalg.norm(images - vectors * values, axis=0).max())


def _eigenmap_rows(launcher: Launcher, W: sp.csr_array, count: int, invert: bool) -> Iterator[Row]:
    """The expert at two tolerances, each against the loosest `tol` that matches its residual."""
    path, root = launcher.scratch / "graph.npz", W.sum(axis=1)[:, None] ** 0.5
    cases.save(path, W, np.zeros(W.shape[0]))

    def ours(using: Launcher, tol: float) -> tuple[float, float]:
        result = using.ours("LaplacianEigenmap", path, count - 1, launcher.cores, tol=tol)
        return result.seconds, largest_residual(W, root * result.output)

    for their_tol, tol in ((1e-5, 1e-2), (1e-10, 1e-6)):
        expert = launcher.peer("expert_eigenvectors", path, count, invert=invert, tol=their_tol)
        goal = largest_residual(W, expert.output)
        while (residual := ours(replace(launcher, repeats=1), tol)[1]) > max(goal, _ROUNDING):
            if tol < 1e-16:
                break
            tol *= min(goal / residual, 0.5)
        seconds, residual = ours(launcher, tol)
        cells = [f"{expert.seconds:.3g}", f"{goal:.1e}", f"{seconds:.3g}", f"{residual:.1e}"]
        yield [str(count), f"{their_tol:g}", *cells, f"{expert.seconds / seconds:.2f}x"]


def eigenmap(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield [
        "Graph of", "Pairs", "Expert's tolerance", "Expert, seconds", "Residual",
        "hpcspec, seconds", "Residual", "Speed",
    ]  # fmt: skip
    for name, path, X, classes in saved_cases("AC", arguments, launcher):
        lists = replace(launcher, repeats=1).peer("expert_neighbours", path, peers.N_NEIGHBORS)
        W, k = peers.averaged_graph(lists.output), len(set(classes))
        for count in (k, k + 1):
            for row in _eigenmap_rows(launcher, W, count, peers.is_low_dimensional(X)):
                yield [name, *row]


def agreement(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Case", "Neighbour search", "Recall", *(f"ARI, 1 and {n} ranks" for n in (2, 3, 4))]
    once = replace(launcher, repeats=1)
    for name, path, _, classes in saved_cases("ABCD", arguments, launcher):
        first, *others = (
            once.ours("SpectralClustering", path, len(set(classes)), ranks) for ranks in range(1, 5)
        )
        search = first.facts["report"].get("neighbors")
        cells = [search["method"], f"{search['recall']:.3f}"] if search else ["", ""]
        yield [
            name,
            *cells,
            *(f"{adjusted_rand_score(first.output, o.output):.5f}" for o in others),
        ]


def memory(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Ranks", "Largest rank's peak above idle, MB", "Share of one rank's", "NMI"]
    X, classes = cases.gaussians_on_circle(arguments.sources, _MEMORY_ROWS)
    path = launcher.scratch / "points.h5"
    cases.save_hdf5(path, X=X, tiny=X[:5000])
    results = {n: launcher.ours("memory", path, len(set(classes)), n) for n in (1, 2, 4)}
    for ranks, result in results.items():
        used = result.facts["megabytes"]
        share = used / results[1].facts["megabytes"]
        nmi = normalized_mutual_info_score(classes, result.output)
        yield [str(ranks), f"{used:.0f}", f"{share:.0%}", f"{nmi:.3f}"]


def cmse(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Data", "Labels per class", "Draws", "Pencil", "Seconds", "Accuracy on the rest"]
    cases.save(digits := launcher.scratch / "digits.npz", *load_digits(return_X_y=True))
    fashion = [
        ("Fashion-MNIST", path, 10, 3) for _, path, *_ in saved_cases("A", arguments, launcher)
    ]
    for name, path, labelled, draws in [("digits", digits, 3, 10), *fashion]:
        for pencil in ("auto", "laplacian", "lpp"):
            options = {"draws": draws, "seed": arguments.seed, "pencil": pencil}
            result = launcher.ours("few labels", path, labelled, launcher.cores, **options)
            accuracy = f"{result.output.mean():.3f}"
            yield [name, str(labelled), str(draws), pencil, f"{result.seconds:.2f}", accuracy]


def grids(_arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Pencil on digits", "Interval", "Pairs", "Grid", "Solves by group", "Angle to dense"]
    cases.save(path := launcher.scratch / "digits.npz", *load_digits(return_X_y=True))
    for pencil, interval in (("lfda", (0, 0.9)), ("laplacian", (0, 0.05))):
        options = {"pencil": pencil, "interval": interval}
        dense = launcher.ours("subspace", path, 0, 1, solver="dense", **options).output
        for grid in ((4, 1, 1), (2, 2, 1), (1, 2, 2), (3, 1, 1)):
            found = launcher.ours("subspace", path, 0, int(np.prod(grid)), grid=grid, **options)
            solves = [group["solves"] for group in found.facts["report"]["contour"]["groups"]]
            angle = scipy.linalg.subspace_angles(dense, found.output).max()
            shape = "x".join(map(str, grid))
            yield [
                pencil,
                str(list(interval)),
                str(dense.shape[1]),
                shape,
                str(solves),
                f"{angle:.0e}",
            ]


SUITES = {s.__name__: s for s in (clustering, eigenmap, agreement, memory, cmse, grids)}
