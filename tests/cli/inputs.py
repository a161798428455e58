"""The files that the tests of commands run on."""

import csv

import numpy as np

CLASSES = np.repeat(["=1+1", "b", "c"], 20)
POINTS = np.random.default_rng(0).normal(size=(60, 4)) + np.repeat(20 * np.eye(3, 4), 20, axis=0)
HUGE = 2**40


def write_inputs(folder):
    rows = [f"s{i},{','.join(map(str, POINTS[i]))},{CLASSES[i]}\n" for i in range(60)]
    (folder / "blobs.csv").write_text("".join(["id,a,b,c,d,kind\n", *rows]))
    (folder / "some.csv").write_text("".join(f"s{i},{CLASSES[i]}\n" for i in range(59, 0, -4)))
    cliques = [(i, j) for i in range(12) for j in range(i) if i // 6 == j // 6]
    edges = [*cliques, (5, 6), (6, 5), (0, 0)]
    (folder / "graph.txt").write_text("".join(f"{HUGE + i} {HUGE + j}\n" for i, j in edges))
    (folder / "sides.txt").write_text("".join(f"{HUGE + i} {i // 6}\n" for i in range(11, -1, -1)))
    np.save(folder / "nan.npy", np.vstack([POINTS, [1, 2, np.nan, 4]]))
    np.save(folder / "three.npy", [[0.0], [0.1], [9.0]])
    (folder / "old.h5").write_text("an earlier result")


def rows_of(name):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))
