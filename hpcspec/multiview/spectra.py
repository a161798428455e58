"""The views' normalised graphs N_v = D_v^-1/2 A_v D_v^-1/2, and the eigenvectors of their sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from hpcspec.graph.components import Components
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.linalg.certify import Eigenpairs
from hpcspec.linalg.eigensolver import ALWAYS_EXACT_VERTICES, lowest_eigenpairs
from hpcspec.linalg.graph_sum import GraphSum, normalised_terms
from hpcspec.linalg.laplacian import column_panels
from hpcspec.linalg.largest import basis_size, largest_pairs
from hpcspec.linalg.operators import column_products
from hpcspec.linalg.warm import MOST_ROUNDS, TOLERANCE, WarmSolver, lowest_of_rows
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout

_DENSE_ROWS = 300
_NEGLIGIBLE_ESTIMATE = 1e-4
NEGLIGIBLE = 1e-10
"""An eigenvalue below this share of the largest belongs to a vector that rounding has chosen."""


class Spectra:
    """Blocks are float64, with the rows `ids` of the input. All methods are collective."""

    layout: RowLayout
    ids: np.ndarray
    degrees: Sequence[np.ndarray]
    views: np.ndarray
    """Each graph's place among the user's views, for messages."""

    def __init__(self, count: int, seed: int, report: Report) -> None:
        self.count, self.seed, self.report, self.comm = count, seed, report, report.comm

    def __len__(self) -> int:
        return len(self.degrees)

    def times(self, view: int, block: np.ndarray) -> np.ndarray:
        """N_v block."""
        raise NotImplementedError

    def leading(
        self, weights: np.ndarray, pull: np.ndarray | None = None, near: np.ndarray | None = None,
        run: int = 0,
    ) -> np.ndarray:  # fmt: skip
        """The top `count` eigenvectors of sum_v weights[v] N_v + pull pull^T.

        The weights sum to 1. A solve starts from `near`, and from the last one of the same `run`.
        """
        raise NotImplementedError

    def graphs(self) -> list[Adjacency]:
        """The N_v, if they are sparse and so may fall apart."""
        return []

    def only(self, view: int) -> np.ndarray:
        """The weights that select one view."""
        return np.eye(len(self))[view]

    def cuts(self, block: np.ndarray) -> np.ndarray:
        """tr(block^T (I - N_v) block) for each view."""
        own = [np.vdot(block, block - self.times(v, block)) for v in range(len(self))]
        return reduced(self.comm, np.array(own))


class NeighbourSpectra(Spectra):
    """Of sparse graphs in one order, with no isolated vertex. They are normalised in place."""

    def __init__(self, graphs: Sequence[Adjacency], count: int, seed: int, report: Report) -> None:
        super().__init__(count, seed, report)
        self.layout, self.ids = graphs[0].layout, graphs[0].ids
        self.degrees = [graph.degrees for graph in graphs]
        self._terms = normalised_terms(graphs)
        self._solvers: dict[int, WarmSolver] = {}

    def graphs(self) -> list[Adjacency]:
        return [term.graph for term in self._terms]

    def _panels(self, block: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of columns, each in a panel with its ghost rows and zeros beside, and a spare."""
        first = self._terms[0]
        dtype = np.float32 if self.layout.n > ALWAYS_EXACT_VERTICES else np.float64  # As solved.
        x, y = (first.panel(number, dtype) for number in (0, 1))
        for columns in column_panels(block.shape[1]):
            x[:] = 0
            x[first.own, : columns.stop - columns.start] = block[:, columns]
            first.graph.halo.update(x)
            yield columns, x, y

    def times(self, view: int, block: np.ndarray) -> np.ndarray:
        term, product = self._terms[view], np.empty(block.shape)
        for columns, x, y in self._panels(block):
            term.local_step(x, y, -1, 1, 0, 0, None)
            product[:, columns] = y[term.own, : columns.stop - columns.start]
        return product

    def cuts(self, block: np.ndarray) -> np.ndarray:
        cuts = np.zeros(len(self))
        for _, x, y in self._panels(block):
            for v, term in enumerate(self._terms):
                term.local_step(x, y, 1, 0, 0, 0, None)
                cuts[v] += np.einsum("ij,ij->i", x[term.own], y[term.own]).sum(dtype=np.float64)
        return reduced(self.comm, cuts)

    def leading(
        self, weights: np.ndarray, pull: np.ndarray | None = None, near: np.ndarray | None = None,
        run: int = 0,
    ) -> np.ndarray:  # fmt: skip
        if pull is None and np.count_nonzero(weights) == 1:
            vectors = self._of_one_view(int(weights.argmax()))
            if vectors is not None:
                return vectors
        solver = self._solvers.setdefault(run, WarmSolver(self.count, self.seed, self.report))
        operator = GraphSum(self._terms, weights, pull)
        pairs = solver.lowest(operator, near, pull)
        return self._telling(pairs, operator.sum_values(pairs.values))

    def _telling(self, pairs: Eigenpairs, values: np.ndarray) -> np.ndarray:
        """The vectors, with 0 for those of eigenvalue 0, which only tell a row's copies apart."""
        is_small = self.layout.n <= 4 * self.count  # Then 0 is an eigenvalue like any other.
        least = NEGLIGIBLE if pairs.converged else _NEGLIGIBLE_ESTIMATE
        return pairs.vectors * ((values > least) | is_small).astype(np.float64)

    def _of_one_view(self, view: int) -> np.ndarray | None:
        """From its components and its Laplacian, where those are of help."""
        graph, roots = self._terms[view].graph, np.sqrt(self.degrees[view])
        components = Components(graph, self.count)
        if components.count >= self.count:  # Any of them would do, so take the largest.
            self.report.facts["eigensolver"] = {"solver": "components", "converged": True}
            vectors = components.rank[:, None] == np.arange(self.count)
        elif self.layout.n > ALWAYS_EXACT_VERTICES:
            pairs = lowest_eigenpairs(
                graph.scaled(roots), components.rank, self.count, seed=self.seed, tol=TOLERANCE,
                report=self.report, max_iter=MOST_ROUNDS, label_counts=[self.count],
            )  # fmt: skip
            vectors = self._telling(pairs, 1 - pairs.values)
        else:
            return None
        vectors = vectors * roots[:, None]
        lengths = np.sqrt(column_products(self.comm, vectors, vectors))
        return vectors / np.where(lengths > 0, lengths, 1)


class GaussianSpectra(Spectra):
    """Of positive semidefinite graphs in dense rows, which are normalised in place."""

    def __init__(
        self, graphs: list[np.ndarray], layout: RowLayout, count: int, seed: int, report: Report
    ) -> None:
        super().__init__(count, seed, report)
        self.layout, self.ids, self._rows = layout, layout.indices(), graphs
        self.degrees = [rows.sum(axis=1) for rows in graphs]
        for rows, degrees in zip(graphs, self.degrees, strict=True):
            rows *= degrees[:, None] ** -0.5
            rows *= all_rows(self.comm, degrees) ** -0.5

    def times(self, view: int, block: np.ndarray) -> np.ndarray:
        return self._rows[view] @ all_rows(self.comm, block)

    def leading(
        self, weights: np.ndarray, pull: np.ndarray | None = None, near: np.ndarray | None = None,
        run: int = 0,
    ) -> np.ndarray:  # fmt: skip
        layout, count = self.layout, self.count

        def times(block: np.ndarray) -> np.ndarray:
            parts = [weight * self.times(v, block) for v, weight in enumerate(weights) if weight]
            product = np.sum(parts, axis=0)
            return product if pull is None else product + pull @ reduced(self.comm, pull.T @ block)

        if layout.n <= max(_DENSE_ROWS, 2 * basis_size(count, count)):
            rows = times(np.eye(layout.n_local, layout.n, layout.start))
            pairs = lowest_of_rows(-rows, layout, self.ids, count, self.seed)
            values, vectors, facts = -pairs.values, pairs.vectors, {"solver": "dense"}
        else:
            found = largest_pairs(layout, times, count, count, self.seed)
            values, vectors, facts = found.values, found.vectors, found.facts("lanczos")
        self.report.facts["eigensolver"] = {"converged": True, **facts}
        return vectors * (values > NEGLIGIBLE * values[0])
