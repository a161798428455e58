"""The flags that stand for Python options."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcspec.cli import values


class Flag(NamedTuple):
    spellings: tuple[str, ...]
    settings: dict[str, Any]
    """The keywords of `add_argument`."""


def _value(flags: str, kind: Callable[[str], Any], metavar: Any, text: str, **more: Any) -> Flag:
    return Flag(tuple(flags.split()), {"type": kind, "metavar": metavar, "help": text, **more})


def _choice(flags: str, choices: str, text: str) -> Flag:
    return Flag(tuple(flags.split()), {"choices": choices.split(), "help": text})


INPUT_HELP = "FILE or FILE:NAME: CSV, Parquet, HDF5, AnnData, NumPy, MATLAB, edges and more"
LABELS_HELP = "a column or variable of INPUT, or FILE[:NAME]"
MASK_HELP = (
    "which views each sample has: a table of 1 (present) and 0, or MATLAB lists of samples; "
    "a variable of INPUT, or FILE[:NAME]"
)
READING_TITLE = "reading INPUT (what is not given is worked out from the file)"

READ_FLAGS = {
    "graph": Flag(
        ("--graph",),
        {"action": "store_true", "help": "INPUT is an edge list or an adjacency matrix"},
    ),
    "symmetrise": _choice("--symmetrise", "max sum", "how an edge's directions merge (max)"),
    "edge_weight": _value("--edge-weight", str, "COLUMN", "an edge list's weights, or none"),
    "id_column": _value("--id-column --id", str, "COLUMN", "the samples' ids, or none"),
    "ignore": _value("--ignore", str, "COLUMNS", "leave these out, as a,b,c", action="append"),
    "fill": _value("--fill", str, "mean|NUMBER", "what stands for a table's missing values"),
    "samples_in": _choice("--samples-in", "rows columns", "where a MATLAB matrix has its samples"),
    "header": _value(
        "--header", values.yes_or_no, "yes|no", "whether the first row names the columns"
    ),
    "skip_lines": _value("--skip-lines", int, "N", "lines to pass over at the top"),
    "separator": _value("--separator", values.separator, "CHAR", "one character, tab or space"),
    "decimal": _value("--decimal", str, ".|,", "the decimal mark"),
    "first_index": _value("--first-index", int, "0|1", "LIBSVM: the number of the first feature"),
    "n_features": _value("--n-features", int, "N", "LIBSVM: how many features there are"),
}

NEIGHBOR_FLAGS = {
    "n_neighbors": _value("--neighbors --n-neighbors", int, "N", "neighbours per sample (10)"),
    "metric": _choice("--metric", "euclidean cosine", "the distance (euclidean)"),
    "weights": _choice("--weights", "local connectivity gaussian", "edge weights (local)"),
    "gamma": _value("--gamma", float, "G", "gaussian weights are exp(-G * distance^2)"),
    "neighbor_search": _choice("--neighbor-search", "auto exact approximate", "(auto)"),
    "recall": _value("--recall", float, "R", "the recall that the approximate search must reach"),
    "scale": _value(
        "--scale",
        values.scalings,
        "KIND",
        "standard gives every feature mean 0 and variance 1. For all views, or a list for each: "
        "auto, none; multiview: counts, links, measurements; others: standard, unit_rows, range",
    ),
}

METHOD_FLAGS = {
    "n_clusters": _value(
        "-k --n-clusters", values.counts, "K", "how many, or a list as 8,12,16 (chosen)"
    ),
    "max_clusters": _value("--max-clusters", int, "K", "the most to choose without -k"),
    "regularisation": _value(
        "--regularisation --regularization",
        values.auto_or_number,
        "auto|NUMBER",
        "spectral: what is added to the degrees, in mean degrees (auto)",
    ),
    "assign_labels": _choice(
        "--assign-labels",
        "kmeans cluster_qr discretize modularity argmax",
        "kmeans; or spectral: cluster_qr, discretize; multiview: modularity; multi-nmf: argmax",
    ),
    "unit_rows": _value(
        "--unit-rows", values.yes_or_no, "yes|no", "spectral: rows at length 1 (yes)"
    ),
    "resolution": _value("--resolution", float, "R", "modularity: more gives smaller groups (1)"),
    "start": _choice("--start", "auto spectral multilevel", "modularity with -k: what is refined"),
    "n_eigenvectors": _value("--n-eigenvectors", int, "N", "how many to examine"),
    "threshold": _value("--threshold", float, "SCORE", "the least score that is reported"),
    "min_density": _value("--min-density", float, "D", "the least density that is reported"),
    "max_size": _value("--max-size", int, "N", "the most vertices in a subgraph"),
    "max_subgraphs": _value("--max-subgraphs", int, "N", "the most subgraphs that are reported"),
    "n_components": _value(
        "--dim --n-components", values.count_or_share, "D", "dimensions (2, or by the labels or -k)"
    ),
    "whiten": _value(
        "--whiten", values.yes_or_no, "yes|no", "pca: give each dimension variance 1 (no)"
    ),
    "kernel": _choice("--kernel", "rbf poly sigmoid linear", "the method's kernel form (none)"),
    "kernel_gamma": _value("--kernel-gamma", float, "G", "the kernel's scale (1 / total variance)"),
    "degree": _value("--degree", int, "N", "the poly kernel's power (3; multi-kernel 2)"),
    "coef0": _value("--coef0", float, "C", "the poly or sigmoid kernel's offset (1)"),
    "n_landmarks": _value("--n-landmarks", int, "N", "the most samples in a kernel or graph"),
    "ridge": _value("--ridge", float, "R", "regularises the pencil (0.1); opimc: the centres (1)"),
    "beta": _value("--beta", float, "B", "self: the share that is PCA of all samples (0.1)"),
    "group_size": _value("--group-size", int, "N", "lfda, self, lada: larger classes are cut up"),
    "solver": _value("--solver", str, "NAME", "the eigensolver (auto)"),
    "tol": _value("--tol", float, "TOL", "the solver's tolerance"),
    "max_iter": _value("--max-iter", int, "N", "the solver's iteration limit"),
    "pencil": _choice(
        "--pencil", "auto pca lpp fda lfda self lada laplacian", "cmse: the matrix pair (auto)"
    ),
    "grid": _value(
        "--grid", values.grid, "PxRxS", "contour: ranks over points, right-hand sides, rows"
    ),
    "interval": _value("--interval", float, ("LO", "HI"), "the eigenvalues to search", nargs=2),
    "n_eigenvalues": _value("--n-eigenvalues", int, "N", "cmse: or how many to use"),
    "mu": _value("--mu", float, "MU", "cmse: the weight of the labels (0.5)"),
    "f": _choice("--weight-function", "identity pole", "cmse: an eigenvalue's cost (identity)"),
    "target": _choice("--target", "classes numeric", "cmse: what --labels holds (classes)"),
    "unlabelled": _value(
        "--unlabelled", values.marker, "VALUE", "the label that means no class, or none"
    ),
    "classifier": _choice(
        "--classifier", "auto nearest least_squares", "cmse: infers labels (auto)"
    ),
    "n_points": _value("--n-points", int, "N", "contour: quadrature points (32)"),
    "block_size": _value(
        "--block-size", int, "L", "contour: right-hand sides; imc-oirg: samples in one graph"
    ),
    "n_moments": _value("--n-moments", int, "M", "contour: moments (8)"),
    "delta": _value("--delta", float, "D", "contour: where the SVD is cut (1e-12)"),
    "aspect": _value("--aspect", float, "A", "contour: the ellipse's height over width (0.1)"),
    "random_state": _value("--seed", int, "N", "one seed gives one result on any ranks (0)"),
}


VIEW_FLAGS = {
    "missing": _choice(
        "--missing", "auto zeros nan", "whether rows of zeros are missing views, as NaN rows are"
    ),
    "view_weights": _value("--view-weights", values.numbers, "W,W", "multiview: fixed weights"),
    "view_graph": _choice("--view-graph", "auto neighbors gaussian", "the graph of each view"),
    "width": _value("--width", values.width, "mean|median|W", "the Gaussian graphs' width"),
    "weight_power": _value("--weight-power", float, "R", "mse: more evens the weights out"),
    "coupling": _value("--coupling", float, "C", "co-regularised: how much the views agree"),
    "view_components": _value("--view-components", int, "N", "multi-kernel: per view (2k)"),
    "weighting": _choice("--weighting", "view sample", "multi-kernel: what has weights (view)"),
    "cluster_width": _value("--cluster-width", float, "W", "multi-kernel: the Gaussian's width"),
    "n_init": _value("--n-init", int, "N", "multi-kernel: starts of k-means"),
    "consensus": _value(
        "--consensus", values.one_or_each, "C", "imc-oirg, omvc, multi-nmf: the pull on the views"
    ),
    "updates": _choice("--updates", "hals multiplicative", "multi-nmf (hals)"),
    "form": _choice("--form", "auto exact landmark", "lrgo: all pairs, or landmarks (by size)"),
    "rank_penalty": _value("--rank-penalty", float, "P", "lrgo: more lowers the consensus's rank"),
    "noise_penalty": _value("--noise-penalty", float, "P", "lrgo, rmsc: more calls less noise"),
    "weight_penalty": _value("--weight-penalty", float, "P", "lrgo: more evens the weights out"),
    "schedule": _choice("--schedule", "constant published", "lrgo: ADMM's steps (constant)"),
    "svt": _choice("--svt", "auto gram partial", "lrgo: the route to singular values (auto)"),
    "chunk_size": _value("--chunk-size", int, "N", "imc-oirg, omvc, opimc: samples read at once"),
    "n_passes": _value("--n-passes", int, "N", "imc-oirg, omvc, opimc: passes that learn"),
    "n_rounds": _value("--n-rounds", int, "N", "imc-oirg, omvc, opimc: rounds on each chunk"),
    "init": _choice("--init", "kmeans random", "imc-oirg, omvc, opimc: the start (kmeans)"),
    "sparsity": _value("--sparsity", float, "B", "imc-oirg, omvc: the penalty on the codes"),
    "forgetting": _value("--forgetting", float, "F", "imc-oirg, omvc: how fast old chunks fade"),
    "missing_weight": _value("--missing-weight", float, "W", "imc-oirg, omvc: of filled-in rows"),
    "graph_weight": _value("--graph-weight", float, "G", "imc-oirg: of the reverse graph"),
    "component_weight": _value("--component-weight", float, "E", "imc-oirg: of its k components"),
    "keep_noise": Flag(
        ("--keep-noise",),
        {"action": "store_true", "help": "lrgo, rmsc: store the consensus and each view's noise"},
    ),
}

FLAGS = READ_FLAGS | NEIGHBOR_FLAGS | METHOD_FLAGS | VIEW_FLAGS
_SPELLINGS = {name: flag.spellings[0] for name, flag in FLAGS.items()}
_SPELLINGS |= {"eigen_solver": "--solver", "truth": "--truth", "labels": "--labels"}
_SPELLINGS |= {"mask": "--mask", "n_samples": "--samples"}
_SPELLINGS |= {"missing_rate": "--missing-rate", "inside": "--inside", "separation": "--separation"}
_OPTION = re.compile(rf"(?<![\w/'.-])({'|'.join(_SPELLINGS)})(?:(=)(True|False|None)?|\b(?![./']))")


def in_flags(message: str) -> str:
    """A message from the library, with `option=value` put as the flag that the user would type."""

    def as_flag(match: re.Match[str]) -> str:
        name, equals, word = match.groups()
        if not equals:
            return _SPELLINGS[name] if "_" in name else name
        value = {"True": "yes", "False": "no", "None": "none"}.get(word, "")
        return _SPELLINGS[name] if name == "graph" else f"{_SPELLINGS[name]} {value}"

    # The estimators' option, unlike the readers' graph=True.
    message = re.sub(r"\bgraph(?==['\"]| must be one of)", "view_graph", message)
    message = re.sub(r" \(n_features=\d+\)", "", message)  # Only scikit-learn's checks want it.
    message = _OPTION.sub(as_flag, message)
    return re.sub(r"(--missing|--mask) '(\w+)'", r"\1 \2", message)
