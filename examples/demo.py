"""Cluster and reduce handwritten digits: mpirun -n 2 python examples/demo.py PICTURE.png

The data is scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak).
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from mpi4py import MPI
from sklearn.datasets import load_digits

import hpcspec
from hpcspec import metrics

world = MPI.COMM_WORLD


def say(text):
    if world.rank == 0:
        print(text, flush=True)


def describe(title, model, scores):
    seconds = model.report_["seconds"]
    say(f"\n{title}\n  {scores}")
    say("  seconds: " + ", ".join(f"{stage} {time:.3f}" for stage, time in seconds.items()))
    for group in model.report_.get("contour", {}).get("groups", []):
        say(f"  ranks {group['ranks']} solved at quadrature points {group['points']}")


def draw(path, panels):
    figure = Figure(figsize=(5 * len(panels), 5), layout="constrained")
    for axes, (title, (points, colours)) in zip(
        figure.subplots(1, len(panels)), panels.items(), strict=True
    ):
        axes.scatter(*points[:, :2].T, c=colours, cmap="tab10", s=8, linewidths=0)
        for value in np.unique(colours):
            middle = np.median(points[colours == value, :2], axis=0)
            axes.annotate(value, middle, ha="center", va="center", size=14, weight="bold")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=110)


images, digits = load_digits(return_X_y=True)
X, y = hpcspec.local_rows(images), hpcspec.local_rows(digits)  # Each rank keeps its own share.
say(f"{len(images):,} digits of {images.shape[1]} pixels on {world.size} ranks")

clustering = hpcspec.SpectralClustering(n_clusters=10).fit(X)
accuracy, nmi = metrics.accuracy(y, clustering.labels_), metrics.nmi(y, clustering.labels_)
describe("Spectral clustering, no labels", clustering, f"accuracy {accuracy:.3f}, NMI {nmi:.3f}")

shuffled = np.random.default_rng(0).permutation(len(digits))
is_test = hpcspec.local_rows(shuffled < 0.3 * len(digits))
linear = hpcspec.CMSE(solver="contour").fit(X[~is_test], y[~is_test])
right = hpcspec.gather_rows(linear.predict(X[is_test]) == y[is_test])
describe("CMSE, 70% of the labels", linear, f"accuracy {right.mean():.3f} on the other 30%")

few = np.full(len(digits), np.nan)
for digit in range(10):
    few[shuffled[digits[shuffled] == digit][:3]] = digit
few = hpcspec.local_rows(few)
on_graph = hpcspec.CMSE(pencil="laplacian", solver="contour").fit(X, few)
right = hpcspec.gather_rows((on_graph.transduction_ == y)[np.isnan(few)])
describe(
    "CMSE on the graph, 3 labels a digit", on_graph, f"accuracy {right.mean():.3f} on the rest"
)

eigenmap = hpcspec.LaplacianEigenmap(n_components=2).fit_transform(X)
plane = hpcspec.CMSE(n_components=2, pencil="laplacian").fit_transform(X, few)
panels = {
    "Laplacian eigenmap, by spectral cluster": (eigenmap, clustering.labels_),
    "CMSE from 30 labels, by inferred digit": (plane, on_graph.transduction_.astype(int)),
    "Linear CMSE, by true digit": (hpcspec.CMSE(n_components=2).fit_transform(X, y), y),
}
panels = {title: [hpcspec.gather_rows(part) for part in parts] for title, parts in panels.items()}
if world.rank == 0:
    picture = sys.argv[1] if len(sys.argv) > 1 else "demo.png"
    draw(picture, panels)
    say(f"\nSaved {picture}")
