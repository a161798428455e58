"""Classes for the rows that have none, inferred on the neighbour graph.

A linear map cannot follow a few labels along curved clusters, but the graph can. So the default
CMSE first labels the rows by that, and then learns its map from them all. Very few labels go by the
graph's eigenvectors; more of them diffuse, which is quicker and resolves finer borders.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from mpi4py import MPI

from hpcspec.contour.options import ContourOptions
from hpcspec.graph.components import Components
from hpcspec.graph.neighbors import Neighbours, nearest_rows
from hpcspec.graph.weights import steep_graph
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.random import RowSample, substream
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout
from hpcspec.reduce.diffusion import Diffusion
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.left_out import (
    CLEAR_LEAD,
    FEWEST_TO_FOLD,
    lead,
    right_by_class_means,
    right_by_regression,
    right_in_folds,
)
from hpcspec.reduce.sample_search import graph_subspace, reached_part
from hpcspec.reduce.searched import Request, Subspace, low_window
from hpcspec.reduce.space import FeatureSpace
from hpcspec.reduce.subspace import SubspacePlan
from hpcspec.reduce.targets import Labelling

# An embedding has unit variance, and solvers or rank counts move it by far less than this.
_EQUAL_DISTANCES, _GRID = 1e-6, 2.0**-24
_LAST_WEIGHT, _LEAST_EIGENVALUE = 3.0, 1e-9
_TOLERANCE = 1e-8
_STANDARD_ERRORS = 0.5
# These bound the cost: more rows are sampled, and labels on over half as many are not few.
_MOST_ROWS, _MOST_VECTORS, _MOST_COMPONENTS = 20_000, 500, 1500
# Diffusion needs so many labels for a class, and one for so many rows.
_LABELS_PER_CLASS, _REACHED_ROWS = 20, 500

Search = Callable[[Matrix, RowLayout], Neighbours]


def nearest_codes(
    comm: MPI.Intracomm, queries: np.ndarray, embedding: np.ndarray, codes: np.ndarray, unit: float
) -> np.ndarray:
    """For each query, the class of the nearest embedded row that has one. Collective."""
    known = codes >= 0
    layout = RowLayout.of(comm, int(known.sum()))
    # Copies of a row may be more than the search compares, so rounding must not rank them.
    references = np.rint(embedding[known] / (unit * _GRID)) * _GRID
    _, nearest = nearest_rows(queries / unit, references, layout, _EQUAL_DISTANCES)
    return layout.fetch(codes[known], nearest)


def _graph_subspace(graph: Adjacency, given: Labelling, seed: int) -> tuple[Subspace, np.ndarray]:
    """The subspace, and which of this rank's rows it reaches."""
    pencil, is_reached = reached_part(graph, Components(graph, 1), given)
    count, n_zeros = low_window(given.targets.width).count or 0, pencil.components.count
    if count > _MOST_VECTORS or n_zeros > _MOST_COMPONENTS:
        raise InputError(f"that would take {count + n_zeros:,} eigenvectors")
    plan = SubspacePlan(None, "auto", ContourOptions(tol=_TOLERANCE))
    return graph_subspace(pencil, given, Request(plan, seed, Report(given.layout.comm))), is_reached


def _lead_of_the_graph(by_graph: np.ndarray, by_means: np.ndarray, report: Report) -> float:
    """Classes that are noisy clouds, and not curved sheets, have unreliable neighbours."""
    counts = reduced(report.comm, np.array([by_graph.sum(), by_means.sum()])).tolist()
    report.facts["cmse"]["right_when_left_out"] = {"graph": counts[0], "class_means": counts[1]}
    return lead(report.comm, by_graph, by_means)


def _spread(
    neighbours: Neighbours, samples: CentredRows, given: Labelling, seed: int, report: Report
) -> np.ndarray:
    """The codes of the rows, with more of them filled in if the graph suits the labels."""
    subspace, is_reached = _graph_subspace(steep_graph(neighbours), given, seed)
    # A large graph's eigenvalues are all tiny, and as they are would cost next to nothing.
    weights = _LAST_WEIGHT * subspace.values / max(subspace.values[-1], _LEAST_EIGENVALUE)
    codes, missing = given.y.copy(), is_reached & (given.y < 0)
    by_means = right_by_class_means(samples, subspace.labelling)
    by_graph = right_by_regression(subspace, weights)
    if _lead_of_the_graph(by_graph, by_means, report) >= -_STANDARD_ERRORS:
        embedding = subspace.vectors @ subspace.supervise(weights, 0.5, None, may_shrink=True).C
        codes[missing] = nearest_codes(report.comm, embedding[missing], embedding, given.y, 1.0)
    return codes


def _taking_part(given: Labelling, seed: int) -> np.ndarray:
    """This rank's labelled rows, and its share of a sample of the others."""
    layout, others = given.layout, np.flatnonzero(given.y < 0)
    room = _MOST_ROWS - given.targets.n
    sample = RowSample(layout.comm, substream(seed, "inference"), layout.start + others, room)
    return np.union1d(given.targets.rows, others[sample.local])


def _by_eigenvectors(space: FeatureSpace, given: Labelling, search: Search) -> np.ndarray:
    report, seed = space.report, space.seed
    picks, codes = _taking_part(given, seed), given.y.copy()
    part = Labelling(RowLayout.of(space.comm, len(picks)), given.y[picks], given.n_classes)
    neighbours = search(space.scaled[picks], part.layout)
    try:
        codes[picks] = _spread(neighbours, space.samples.take(picks), part, seed, report)
    except (ConvergenceError, InputError) as error:
        report.warn(f"the labels were not spread over the graph first: {error}")
    return codes


def _by_diffusion(space: FeatureSpace, given: Labelling, graph: Adjacency) -> np.ndarray:
    diffusion = Diffusion(graph, given.layout, given.n_classes)
    tested, by_graph = right_in_folds(given, space.seed, lambda codes, rows: diffusion(codes)[rows])
    by_means = right_by_class_means(space.samples, given, tested)
    # With this many labels, a linear rule serves unless the graph clearly beats it.
    is_better = _lead_of_the_graph(by_graph, by_means, space.report) > CLEAR_LEAD
    return diffusion(given.y) if is_better else given.y


def with_inferred_classes(
    space: FeatureSpace, given: Labelling, graph: Adjacency, search: Search
) -> Labelling:
    """Label the rows that neighbours join to a labelled one, if that suits them. Collective."""
    enough = max(
        FEWEST_TO_FOLD, _LABELS_PER_CLASS * given.n_classes, given.layout.n / _REACHED_ROWS
    )
    if given.targets.n >= min(enough, _MOST_ROWS / 2):
        codes = _by_diffusion(space, given, graph)
    else:
        codes = _by_eigenvectors(space, given, search)
    labelling = replace(given, y=codes)
    space.report.facts["cmse"]["inferred"] = labelling.targets.n - given.targets.n
    return labelling
