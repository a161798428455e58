"""What a supervised reduction regresses on: the labelled rows and their targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.linalg.tall import row_chunks
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import reduced
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.features import CHUNK_ENTRIES, column_means

_DEPENDENT = 1e-11
# These keep the rule finite for an absent class, and for classes that are single points.
_LEAST_SHARE, _LEAST_WITHIN = 1e-300, 1e-4


@dataclass(frozen=True)
class Targets:
    rows: np.ndarray
    """The numbers of this rank's labelled rows."""
    values: np.ndarray | sp.csr_array
    """Their one-hot classes, or their centred numbers."""
    n: int
    """The labelled rows of all ranks."""
    mean: np.ndarray
    whitening: np.ndarray
    """Turns centred values into the columns of Z, with Z'Z = n I."""

    @property
    def width(self) -> int:
        """The number of independent targets."""
        return self.whitening.shape[1]


def _whitening(covariance: np.ndarray, rank_limit: int) -> np.ndarray:
    """Gram-Schmidt in column order, which fixes the basis; dependent columns are passed over."""
    basis = np.zeros((rank_limit, len(covariance)))
    rank = 0
    for j, column in enumerate(covariance):
        overlaps = basis[:rank] @ column
        variance = column[j] - overlaps @ overlaps
        if rank < rank_limit and variance > _DEPENDENT * column[j]:
            basis[rank] = -overlaps @ basis[:rank]
            basis[rank, j] = 1
            basis[rank] /= np.sqrt(variance)
            rank += 1
    return basis[:rank].T


def class_targets(comm: MPI.Intracomm, codes: np.ndarray, n_classes: int) -> Targets:
    """From class codes, which are negative in rows without a label. Collective."""
    rows = np.flatnonzero(codes >= 0)
    sizes = reduced(comm, np.bincount(codes[rows], minlength=n_classes))
    if (present := np.count_nonzero(sizes)) < 2:
        raise InputError(
            f"the labelled rows hold {'1 class' if present else '0 classes'}; 2 or more are needed"
        )
    require_memory(
        comm,
        32 * n_classes**2,
        f"coding {n_classes:,} classes",
        "if the labels are measurements, pass target='numeric'",
    )
    one_hot = sp.csr_array(
        (np.ones(len(rows)), codes[rows], np.arange(len(rows) + 1)), (len(rows), n_classes)
    )
    shares = sizes / sizes.sum()
    whitening = _whitening(np.diag(shares) - np.outer(shares, shares), int(present) - 1)
    return Targets(rows, one_hot, int(sizes.sum()), shares, whitening)


def number_targets(comm: MPI.Intracomm, numbers: np.ndarray) -> Targets:
    """From numeric targets, which are NaN in rows without them. Collective."""
    rows = np.flatnonzero(~np.isnan(numbers).all(axis=1))
    layout = RowLayout.of(comm, len(rows))
    if layout.n < 2:
        raise InputError(f"{layout.n} of the rows have a target; at least 2 are needed")
    mean = column_means(numbers[rows], layout)
    centred = numbers[rows] - mean
    whitening = _whitening(reduced(comm, centred.T @ centred) / layout.n, len(mean))
    if not whitening.size:
        raise InputError("y is the same in every labelled row, so there is nothing to learn")
    return Targets(rows, centred, layout.n, mean, whitening)


@dataclass(frozen=True)
class Labelling:
    """What is known of this rank's rows."""

    layout: RowLayout
    y: np.ndarray
    """Class codes, negative where missing; or columns of numbers, NaN where missing."""
    n_classes: int = 0

    @property
    def codes(self) -> np.ndarray:
        """The classes, with numeric targets counted as one."""
        return self.y if self.y.ndim == 1 else np.where(np.isnan(self.y[:, 0]), -1, 0)

    @property
    def is_partial(self) -> bool:
        return self.targets.n < self.layout.n

    def only(self, usable: np.ndarray) -> Labelling:
        if self.y.ndim == 1:
            return replace(self, y=np.where(usable, self.y, -1))
        return replace(self, y=np.where(usable[:, None], self.y, np.nan))

    @cached_property
    def targets(self) -> Targets:
        """Collective, when first asked for."""
        if self.y.ndim == 1:
            return class_targets(self.layout.comm, self.y, self.n_classes)
        return number_targets(self.layout.comm, self.y)


@dataclass(frozen=True)
class Covariances:
    """Of coordinates Y and targets T over the labelled rows, each centred on its mean there."""

    mean: np.ndarray
    of_coordinates: np.ndarray
    with_targets: np.ndarray

    @classmethod
    def over(
        cls,
        comm: MPI.Comm,
        targets: Targets,
        coordinates: Callable[[np.ndarray], np.ndarray],
        width: int,
    ) -> Covariances:
        """`coordinates` maps local row numbers to those rows of Y. Collective."""
        total, square = np.zeros(width), np.zeros((width, width))
        cross = np.zeros((len(targets.mean), width))
        for chunk in row_chunks(len(targets.rows), width, CHUNK_ENTRIES):
            Y = coordinates(targets.rows[chunk])
            total += Y.sum(axis=0)
            square += Y.T @ Y
            cross += targets.values[chunk].T @ Y
        sums = (total, square, cross, targets.values.sum(axis=0))
        mean, square, cross, offset = (reduced(comm, part) / targets.n for part in sums)
        return cls(mean, square - np.outer(mean, mean), cross.T - np.outer(mean, offset))

    def subset(self, which: np.ndarray) -> Covariances:
        square = self.of_coordinates[np.ix_(which, which)]
        return Covariances(self.mean[which], square, self.with_targets[which])

    def discriminant(self, C: np.ndarray, targets: Targets) -> np.ndarray:
        """Fisher's rule for YC: a row of coefficients for each class, and last its intercept."""
        shares, total = targets.mean.clip(_LEAST_SHARE), C.T @ self.of_coordinates @ C
        means = self.with_targets.T @ C / shares[:, None] * (targets.mean > 0)[:, None]
        within = total * (1 + _LEAST_WITHIN) - (means.T * shares) @ means
        coefficients = means @ np.linalg.pinv(within, 1e-12, hermitian=True)
        intercepts = np.log(shares) - np.einsum("ij,ij->i", coefficients, means / 2 + self.mean @ C)
        return np.column_stack([coefficients, intercepts])

    def least_squares(self, C: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients, one row per target, and intercepts of the fit from YC to the targets."""
        inverse = np.linalg.pinv(C.T @ self.of_coordinates @ C, 1e-10, hermitian=True)
        coefficients = self.with_targets.T @ C @ inverse
        return coefficients, targets.mean - coefficients @ (self.mean @ C)
