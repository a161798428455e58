"""Planted cliques and false flags, and the modularity eigensolve beside SciPy's.

Run as a script, this file is the worker of its own suites.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cases
import numpy as np
import scipy.sparse as sp
from launcher import Launcher
from scipy.sparse.linalg import LinearOperator, eigsh
from worker import Job, Outcome, best_of

Generator = np.random.Generator
Row = list[str]
_VERTICES, _DEGREE, _CLIQUE = 100_000, 12, 12
_PLANTED_GRAPHS, _PLAIN_GRAPHS, _INTERVAL_GRAPHS = 10, 20, 3
_INTERVAL = (10, 14)
_EMBEDDED = ("Erdos-Renyi", "Chung-Lu, exponent 2.5", "100 equal blocks", "200 unequal blocks")
_PAIRS = (2, 12, 60)


def erdos_renyi(rng: Generator, n: int) -> np.ndarray:
    return rng.integers(n, size=(2, n * _DEGREE // 2))


def chung_lu(exponent: float, rng: Generator, n: int) -> np.ndarray:
    weights = np.arange(1, n + 1) ** (-1 / (exponent - 1))
    return rng.choice(n, size=(2, n * _DEGREE // 2), p=weights / weights.sum())


def preferential_attachment(rng: Generator, n: int) -> np.ndarray:
    """Each edge of a new vertex goes to an end of an earlier edge."""
    edge = np.arange(n * _DEGREE // 2)
    new = edge // (_DEGREE // 2)
    copied = rng.integers(np.maximum(new * _DEGREE, 1))
    while (is_chained := copied % 2 == 1).any():
        copied[is_chained] = copied[copied[is_chained] // 2]
    return np.array([new, new[copied // 2]])


def communities(blocks: int, spread: float, rng: Generator, n: int) -> np.ndarray:
    """Nine edges in ten lie inside blocks, whose sizes and degrees vary by about e^`spread`."""
    sizes = rng.multinomial(n, (shares := rng.lognormal(0, spread, blocks)) / shares.sum())
    block, starts = np.repeat(np.arange(blocks), sizes), np.cumsum([0, *sizes])
    activity = rng.lognormal(0, spread, blocks)[block]
    first = rng.choice(n, n * _DEGREE // 2, p=activity / activity.sum())
    near = rng.integers(starts[block[first]], starts[block[first] + 1])
    is_inside = rng.random(len(first)) < 0.9
    return np.array([first, np.where(is_inside, near, rng.integers(n, size=len(first)))])


BACKGROUNDS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "Erdos-Renyi": erdos_renyi,
    "Chung-Lu, exponent 2.1": partial(chung_lu, 2.1),
    "Chung-Lu, exponent 2.5": partial(chung_lu, 2.5),
    "Chung-Lu, exponent 3": partial(chung_lu, 3.0),
    "preferential attachment": preferential_attachment,
    "100 equal blocks": partial(communities, 100, 0.0),
    "300 equal blocks": partial(communities, 300, 0.0),
    "200 unequal blocks": partial(communities, 200, 0.6),
}


def graph(background: str, seed: int, clique: int) -> tuple[sp.csr_array, set[int]]:
    """A background with a clique on `clique` random vertices, and those."""
    rng = np.random.default_rng(seed)
    edges = BACKGROUNDS[background](rng, _VERTICES)
    members = rng.choice(_VERTICES, clique, replace=False)
    edges = np.hstack([edges, members[np.array(np.triu_indices(clique, 1))]])
    return cases.simple_graph(edges[0], edges[1], _VERTICES), set(members.tolist())


def _searches(job: Job) -> Outcome | None:
    """For each seed: the strongest subgraph's Jaccard index, the subgraphs, and the seconds."""
    from mpi4py import MPI

    import hpcspec

    model, rows = hpcspec.SubgraphAnomalies(interval=job["options"]["interval"]), []
    for seed in job["options"]["seeds"]:
        W, members = graph(job["input"], seed, job["count"])
        fit = partial(model.fit, hpcspec.local_rows(W))
        seconds = best_of(1, fit, MPI.COMM_WORLD.Barrier)[1]
        found = set(model.subgraphs_[0]["members"]) if model.subgraphs_ else set()
        jaccard = len(found & members) / max(len(found | members), 1)
        rows.append([jaccard, len(model.subgraphs_), seconds])
    return ({}, np.array(rows)) if MPI.COMM_WORLD.rank == 0 else None


def _scipy_eigenvectors(job: Job) -> Outcome:
    W = cases.load(job["input"])[0].astype(np.float64)
    degrees = W.sum(axis=1)
    shares = degrees / degrees.sum()
    M = LinearOperator(W.shape, lambda x: W @ x - degrees * (shares @ x), dtype=np.float64)
    solve = partial(eigsh, M, job["count"], which="LA", tol=1e-8)
    (_, vectors), seconds = best_of(job["repeats"], solve, lambda: None)
    return {"seconds": seconds}, vectors


def _searched(
    launcher: Launcher, background: str, seeds: range, clique: int, interval: Any = None
) -> np.ndarray:
    own, options = (
        replace(launcher, worker=Path(__file__)),
        {"seeds": list(seeds), "interval": interval},
    )
    return own.ours("search", Path(background), clique, launcher.cores, **options).output


def anomalies(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield [
        "Background",
        f"Least Jaccard of {_PLANTED_GRAPHS}",
        "Median seconds",
        f"Flagged of {_PLAIN_GRAPHS} with nothing planted",
        f"Least Jaccard of {_INTERVAL_GRAPHS}, `interval={_INTERVAL}`",
        "Median seconds",
    ]
    seeds = range(100 * arguments.seed, 100 * arguments.seed + 100)
    for name in BACKGROUNDS:
        planted = _searched(launcher, name, seeds[:_PLANTED_GRAPHS], _CLIQUE)
        plain = _searched(launcher, name, seeds[-_PLAIN_GRAPHS:], 0)
        inside = _searched(launcher, name, seeds[:_INTERVAL_GRAPHS], _CLIQUE, _INTERVAL)
        yield [
            name,
            f"{planted[:, 0].min():.2f}",
            f"{np.median(planted[:, 2]):.2g}",
            str(np.count_nonzero(plain[:, 1])),
            f"{inside[:, 0].min():.2f}",
            f"{np.median(inside[:, 2]):.2g}",
        ]


def modularity_embedding(arguments: argparse.Namespace, launcher: Launcher) -> Iterator[Row]:
    yield ["Graph", "Pairs", "hpcspec, seconds", "SciPy `eigsh`", "Speed", "Largest angle's sine"]
    path = launcher.scratch / "case.npz"
    # SciPy is up to three times as fast at this in our environment as in the peers'.
    own = replace(launcher, worker=Path(__file__), peer_python=sys.executable)
    for name in _EMBEDDED:
        cases.save(path, graph(name, arguments.seed, 0)[0], np.zeros(_VERTICES))
        for count in _PAIRS:
            ours = launcher.ours("ModularityEmbedding", path, count, launcher.cores)
            peer = own.peer("eigsh", path, count)
            overlaps = ours.output.T @ peer.output
            yield [
                name,
                str(count),
                f"{ours.seconds:.3g}",
                f"{peer.seconds:.3g}",
                f"{peer.seconds / ours.seconds:.2f}x",
                f"{np.linalg.norm(peer.output - ours.output @ overlaps, 2):.0e}",
            ]


SUITES = {suite.__name__: suite for suite in (anomalies, modularity_embedding)}

if __name__ == "__main__":
    job = json.loads(sys.argv[-1])
    if result := (_searches if job["method"] == "search" else _scipy_eigenvectors)(job):
        np.savez(job["output"], facts=json.dumps(result[0]), output=result[1])
