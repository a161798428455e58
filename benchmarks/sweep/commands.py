"""The rows that go through the command line, from the start of the process to the written file.

In the words, @FILE is that file of the task's input, and {k}, {n} and {top} fit that input.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from sweep import scores
from sweep.records import Task


class Step(NamedTuple):
    name: str
    """Empty for one that only prepares another."""
    ours: str
    script: str = ""
    score: Callable[..., str] | None = None
    """Of the file that follows -o."""


def _task(what: str, data: str, peer: str, *steps: Step, **more: Any) -> Task:
    words = [word for step in steps for word in f"{step.ours} {step.script}".split()]
    files = tuple(sorted({word[1:] for word in words if word.startswith("@")}))
    names, name = tuple(step.name for step in steps if step.name), f"script: {peer}" * bool(peer)
    return Task(f"hpcspec,{what}", data, names, steps, peer and steps, name, files, **more)


def _one(what: str, data: str, peer: str, *step: Any, **more: Any) -> Task:
    return _task(what, data, peer, Step("run", *step), **more)


def _fit(words: str, data: str, peer: str, score: Any = scores.nmi, **more: Any) -> Task:
    """`words` are the command, its inputs and its options. `peer` is one of the estimators'."""
    command, *rest = words.split()
    values, output = dict(pairwise(rest)), "out.h5" if command == "embed" else "out.csv"
    what = ",".join(filter(None, [command, values.get("--method")]))
    paths = " ".join(word for word in rest if word.startswith("@"))
    script = f"fit {peer} {values.get('--dim', '{k}')} {output} {paths}"
    name = peer.partition(".")[2].replace("_", " ")
    return _one(what, data, name, f"{words} -o {output}", script, score, **more)


def _init(step: str, reference: str, theirs: str) -> Step:
    words = f"collab init {reference} --labels @new/y.npy --dim 10 --overwrite -o study.key"
    return Step(step, words, f"init {theirs}")


def _share(step: str, name: str, rows: str, labels: str, more: str = "") -> Step:
    words = f"collab share {rows} --labels {labels} --study study.key {more}"
    words += f" --keep {name}-private.h5 --overwrite -o {name}.h5"
    return Step(step, words, f"share {rows} {labels} {name}")


_MODEL = (
    Step(
        "cluster",
        "cluster @X.npy -k {k} --keep-model -o model.h5",
        "fit baselines.expert {k} model.h5 @X.npy",
        scores.nmi,
    ),
    Step(
        "predict",
        "predict model.h5 @new/X.npy -o out.csv",
        "predict @new/X.npy out.csv",
        scores.nmi,
    ),
    Step("plot", "plot model.h5 -o out.png", "plot @X.npy"),
)
_ANSWERED = "--keep a-private.h5 --reply replies/a.h5"
_STUDY = (
    Step(
        "schema",
        "collab schema @new/X.npy --labels @new/y.npy --overwrite -o schema.json",
        "init @new/X.npy",
    ),
    _init("init", "@new/X.npy", "@new/X.npy"),
    _share("share", "a", "@X.npy", "@y.npy"),
    _share("", "b", "@new/X.npy", "@new/y.npy"),
    Step("combine", "collab combine a.h5 b.h5 -o replies", "combine fourier a b"),
    Step(
        "predict",
        f"collab predict @new/X.npy {_ANSWERED} -o out.csv",
        "apply @new/X.npy out.csv",
        scores.accuracy,
    ),
)
# The peer needs only the first worker's columns for the two steps that are timed.
_GROUP = (
    _init("", "@new/X.csv", "@new/left.csv"),
    _share("", "a", "@new/left.csv", "@new/y.npy", "--group g"),
    _share("", "b", "@new/right.csv", "@new/y.npy", "--group g")._replace(script=""),
    _share("", "c", "@new/X.csv", "@new/y.npy")._replace(script=""),
    Step("", "collab combine a.h5 b.h5 c.h5 --model linear -o replies", "combine linear a"),
    Step("explain", f"collab explain {_ANSWERED} -o out.csv", "explain"),
    Step("part", f"collab part @left.csv {_ANSWERED} -o out.h5", "part @left.csv out.h5"),
)
_SIMULATE = Step(
    "simulate",
    "collab simulate @X.npy --labels @y.npy --workers 2 --repeats 1 --dim 10",
    "simulate @X.npy @y.npy",
)
_EDGES, _VIEWS = "@X.edges.csv --graph", "@X1.npy @X2.npy @X3.npy -k {k}"
COMMANDS = [
    _fit("cluster @X.csv -k {k}", "dense", "baselines.expert"),
    _fit(f"cluster {_EDGES} -k {{k}}", "blocks", "baselines.expert_on_graph"),
    _fit(f"cluster {_EDGES} --method modularity", "hubs", "baselines.leiden", scores.modularity),
    _fit(f"cluster {_VIEWS}", "views", "baselines.concatenation"),
    _fit(f"cluster {_VIEWS} --method imc-oirg", "missing", "baselines.mini_batch_kmeans"),
    _fit("embed @X.npy --dim 7", "dense", "baselines.eigenmap", scores.nearest),
    _fit("embed @X.h5 --dim 7 --method pca", "sorted", "linear_baselines.pca", scores.nearest),
    _fit(
        "embed @X.h5 --dim 5 --method cmse --labels @y.npy",
        "sorted",
        "linear_baselines.lfda",
        scores.nearest,
    ),
    _fit(
        f"anomalies {_EDGES}",
        "clique",
        "baselines.eigenvector_norms",
        scores.jaccard,
        in_our_environment=True,
    ),
    _task("model", "plane", "expert, pickle and matplotlib", *_MODEL),
    _one(
        "eigs",
        "pencil",
        "shift-invert eigsh",
        "eigs @X.csr.npz @D.csr.npz --interval 0 {top} -o out.h5",
        "eigs @X.csr.npz @D.csr.npz {top} out.h5",
        scores.eigenvalues,
    ),
    _one("graph", "two", "expert's graph", "graph @X.npy -o out.h5", "graph @X.npy out.h5"),
    _one("info", "dense", "pandas", "info @X.csv", "info @X.csv"),
    _one("convert", "dense", "pandas, h5py", "convert @X.csv -o out.h5", "convert @X.csv out.h5"),
    _one(
        "generate",
        "",
        "NumPy, h5py",
        "generate blobs --samples {n} --n-features 32 -o out.h5",
        "generate {n} out.h5",
    ),
    _one("doctor", "", "", "doctor", largest=(1000, "it has no input")),
    _task("collab", "dense", "NumPy study", *_STUDY),
    _task("collab,group", "dense", "NumPy study", *_GROUP),
    _task("collab", "two", "NumPy study", _SIMULATE),
]
CASES = [
    _one(
        "cluster",
        case,
        "expert",
        f"cluster {words} -k {{k}} -o out.csv",
        f"expert {words.split()[0]} {{k}} out.csv",
        scores.nmi,
    )
    for case, words in {"A": "@X.npy", "B": _EDGES, "C": "@X.csv", "D": _EDGES}.items()
]
LARGEST = [
    _one("capped", data, "", "cluster @X.npy -k {k} -o out.h5", "", scores.nmi)
    for data in ("dense", "isotropic")
]
