"""A reduction's regularised pencil A1 t = lambda A2 t, formed by rows or known by its products."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import scipy.linalg as la

from hpcspec.contour.dense import dense_eigenpairs
from hpcspec.contour.dense_factor import DenseFactor
from hpcspec.contour.pencil import Eigenpairs, Pencil, Window
from hpcspec.linalg.operators import (
    IteratedPairs,
    Operator,
    conjugate_gradients,
    lowest_pairs,
)
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall_svd import tall_qr
from hpcspec.linalg.ties import with_copies
from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import all_rows, reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.random import signs, substream, uniform
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.coordinates import Coordinates, SpanCoordinates
from hpcspec.reduce.forms import Blend, FisherForms, Forms, Pair
from hpcspec.reduce.space import FeatureSpace, require_variance

_TOLERANCE = 1e-8
_SOLVE_TOLERANCE = 1e-10
_MOST_STEPS = 5000
_MOST_FACTORED_STEPS = 60
# LAPACK is quicker than an iteration up to this order, and for more than this share of the pairs.
_LAPACK_ORDER = 1200
_LAPACK_SHARE = 1 / 40
_FORMED_COPIES = 5
_BLOCK_COPIES = 18
_DEFLATED = 48
_SINGULAR = 1e-12
_LEAST_GAIN = 1e-4


class FeaturePencil(ABC):
    """Blocks of vectors hold this rank's rows of `layout`. All methods are collective.

    Both matrices carry `ridge` times the trace of A2, plus `shift`, on their diagonals.
    Directions in which the data do not vary then have the uninformative eigenvalue 1; a ridge on
    A2 alone would give them 0, and they would be chosen first. Eigenvalues lie in [0, top].
    """

    formed: Pencil | None = None
    """The matrices, if their order is small enough."""
    rho: float
    """What was added to the diagonals."""
    b_diagonal: np.ndarray
    """The diagonal of A2, or an estimate of it."""

    def __init__(self, space: FeatureSpace, coordinates: Coordinates, top: float) -> None:
        self.space, self.coordinates, self.top = space, coordinates, top
        self.comm, self.n = space.comm, coordinates.rows.width
        self.layout = RowLayout.even(self.comm, self.n)

    @abstractmethod
    def times(self, V: np.ndarray) -> Pair:
        """A1 V and A2 V."""

    @abstractmethod
    def times_b(self, V: np.ndarray) -> np.ndarray:
        """A2 V."""

    @abstractmethod
    def solve(self, Y: np.ndarray) -> np.ndarray:
        """The V for which A2 V = Y."""

    @abstractmethod
    def lowest(self, count: int) -> Eigenpairs:
        """The lowest `count` pairs, for count <= n. The evidence goes into the report."""

    def embedded(self, V: np.ndarray) -> np.ndarray:
        """XV, for this rank's samples."""
        return self.coordinates.rows.times(all_rows(self.comm, V))

    def pulled_back(self, Z: np.ndarray) -> np.ndarray:
        """X'Z, from a row of Z for each of this rank's samples."""
        return self.layout.summed(self.coordinates.rows.transposed_times(Z))

    def feature_map(self, V: np.ndarray) -> np.ndarray:
        """The vectors as a whole map of the space's features, on every rank."""
        return self.coordinates.to_features(all_rows(self.comm, V))

    def _random(self, purpose: str, width: int) -> np.ndarray:
        return signs(substream(self.space.seed, purpose), self.layout.indices(), width)

    def _iterated(self, count: int, precondition: Operator, max_iter: int) -> IteratedPairs:
        width = min(count + max(count // 4, 4), self.n)
        require_memory(
            self.comm,
            8 * width * (_BLOCK_COPIES * self.layout.n_local + 4 * self.n),
            f"a block of {width:,} eigenvectors of length {self.n:,}",
            "ask for fewer, or use more hosts",
            replicated=8 * width * 4 * self.n,
        )
        start = self._random("start", width)
        return lowest_pairs(
            self.comm, self.times, precondition, self.b_diagonal, start, count, _TOLERANCE, max_iter
        )

    def _reported(self, solver: str, pairs: IteratedPairs, count: int) -> Eigenpairs:
        """The first `count` pairs, with one choice among the vectors of equal eigenvalues."""
        seed = substream(self.space.seed, "probes")
        if isinstance(self.coordinates, SpanCoordinates):  # Rounding may rotate these.
            probes = self.pulled_back(uniform(seed, self.space.layout.indices(), count) - 0.5)
        else:
            probes = uniform(seed, self.layout.indices(), count) - 0.5
        pairs = pairs.settled(self.comm, probes)
        self.space.report.facts["eigensolver"] = pairs.facts(solver)
        return Eigenpairs(pairs.values, pairs.vectors, pairs.residuals)


def _is_singular(B: np.ndarray) -> bool:
    if not (B.diagonal() > 0).all():
        return True
    scale = B.diagonal() ** -0.5
    return la.lapack.dpstrf(B * scale * scale[:, None], tol=_SINGULAR)[2] < len(B)


class FormedPencil(FeaturePencil):
    formed: Pencil

    def __init__(
        self, space: FeatureSpace, coordinates: Coordinates, forms: Forms | Blend, top: float,
        ridge: float, shift: float,
    ) -> None:  # fmt: skip
        super().__init__(space, coordinates, top)
        layout = self.layout
        require_memory(
            self.comm,
            _FORMED_COPIES * 8 * self.n * layout.n_local,
            f"the {self.n:,} x {self.n:,} pencil of a reduction",
            "use fewer features or landmarks, or more hosts",
        )
        with np.errstate(over="ignore", invalid="ignore"):
            A1, A2 = forms.matrices(layout)
        diagonal = (np.arange(layout.n_local), layout.indices())
        trace = self.comm.allreduce(float(A2[diagonal].sum()))
        require_variance(trace)
        self.rho = ridge * trace + shift
        A1[diagonal] += self.rho
        A2[diagonal] += self.rho
        first_only = RowLayout.first_only(self.comm, self.n)
        if self.rho < _SINGULAR * trace and on_first_rank(
            self.comm, _is_singular, layout.move(A2, first_only)
        ):
            raise InputError(
                "the features are constant or depend on each other, which leaves the pencil "
                "singular; give a larger ridge, such as ridge=0.1"
            )
        self.formed = Pencil(A1, A2, layout, (0.0, top))
        self.b_diagonal, self._is_clear = self.formed.b_diagonal, self.rho > _SINGULAR * trace
        self._spread = forms.spread if isinstance(forms, FisherForms) else None

    def times(self, V: np.ndarray) -> Pair:
        return self.formed.A.times(V), self.formed.B.times(V)

    def times_b(self, V: np.ndarray) -> np.ndarray:
        return self.formed.B.times(V)

    @cached_property
    def _factor(self) -> DenseFactor:
        return DenseFactor(self.formed.B.rows, self.layout)

    def solve(self, Y: np.ndarray) -> np.ndarray:
        return self._factor.solve(Y)

    def _by_class_means(self, count: int) -> IteratedPairs | None:
        """FDA's A2 - A1 is S'S with a row for each class, so A2^-1 S' spans all below 1."""
        if self._spread is None or not (self._is_clear and count < len(self._spread) < self.n / 4):
            return None
        S = self._spread[:, self.layout.start : self.layout.stop]
        V = self.solve(S.T)
        gains, mix = on_first_rank(self.comm, np.linalg.eigh, reduced(self.comm, S @ V))
        wanted = slice(-1, -1 - with_copies(1 - gains[::-1], count), -1)
        if gains[wanted][-1] < _LEAST_GAIN:
            return None
        values, V = (1 - gains[wanted]).clip(0), V @ (mix[:, wanted] / np.sqrt(gains[wanted]))
        return IteratedPairs(values, V, self.formed.residuals(values, V), 0)

    def lowest(self, count: int) -> Eigenpairs:
        if direct := self._by_class_means(count):
            return self._reported("class means", direct, count)
        if self.n > _LAPACK_ORDER and count < _LAPACK_SHARE * self.n and self._is_clear:
            factor = DenseFactor(self.formed.A.rows, self.layout)
            try:
                pairs = self._iterated(count, factor.solve, _MOST_FACTORED_STEPS)
                return self._reported("lobpcg", pairs, count)
            except ConvergenceError:
                del factor  # The eigenvalues crowd together, which does not slow LAPACK.
        exact = dense_eigenpairs(self.formed, Window(count=count))
        pairs = IteratedPairs(exact.values.clip(0, self.top), exact.vectors, exact.residuals, 0)
        return self._reported("dense", pairs, count)


class OperatorPencil(FeaturePencil):
    """Every product passes over the rows; nothing square is formed."""

    def __init__(
        self, space: FeatureSpace, coordinates: Coordinates, forms: Forms | Blend, top: float,
        ridge: float, shift: float,
    ) -> None:  # fmt: skip
        super().__init__(space, coordinates, top)
        with np.errstate(over="ignore", invalid="ignore"):
            self._forms, trace = forms, forms.trace()
        require_variance(trace)
        self.rho = ridge * trace + shift
        if self.rho < _SINGULAR * trace:
            raise InputError(
                f"a pencil of order {self.n:,} is solved by iteration, which needs a larger "
                "ridge, such as ridge=0.1"
            )
        variances = self.layout.summed(coordinates.rows.squares()[:, None])[:, 0]
        self.b_diagonal = variances * (trace / self.comm.allreduce(variances.sum())) + self.rho

    def _products(self, V: np.ndarray, sides: slice) -> np.ndarray:
        return self.layout.summed(self._forms.products(all_rows(self.comm, V), sides))

    def times(self, V: np.ndarray) -> Pair:
        A1V, A2V = np.hsplit(self._products(V, slice(0, 2)), 2)
        return A1V + self.rho * V, A2V + self.rho * V

    def times_b(self, V: np.ndarray) -> np.ndarray:
        return self._products(V, slice(1, 2)) + self.rho * V

    @cached_property
    def _precondition(self) -> Operator:
        """Scale A2 to a unit diagonal, and level the largest eigenvalues that remain."""
        comm, scale = self.comm, self.b_diagonal[:, None] ** -0.5
        Y = self._random("preconditioner", min(_DEFLATED, self.n))
        for _ in range(3):
            U = tall_qr(comm, Y)[0]
            Y = scale * self.times_b(scale * U)
        values, rotation = on_first_rank(comm, np.linalg.eigh, reduced(comm, U.T @ Y))
        U = scale * (U @ rotation) * np.sqrt(1 - values[0] / values)
        return lambda R: scale**2 * R - U @ reduced(comm, U.T @ R)

    def solve(self, Y: np.ndarray) -> np.ndarray:
        return conjugate_gradients(
            self.comm, self.times_b, self._precondition, Y, _SOLVE_TOLERANCE, _MOST_STEPS
        )

    def lowest(self, count: int) -> Eigenpairs:
        try:
            pairs = self._iterated(count, self._precondition, _MOST_STEPS)
        except ConvergenceError as error:
            raise ConvergenceError(f"{error}; a larger ridge makes the pencil easier") from None
        return self._reported("lobpcg", pairs, count)
