"""Classes cut into groups of bounded size, each held whole by one rank.

All pairs of a group are compared, so the cost is linear in the number of rows. A class is dealt
into its groups like cards, in the order of the rows' projections on a random direction. The
groups then depend neither on the rank count, nor on the rows' order, origin or unit.
"""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.parallel.exchange import Route, all_rows, offsets_of, reduced
from hpcspec.parallel.random import substream, uniform
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce.features import CentredRows

# By default a class stays whole up to the first size, and is else cut into groups of the second.
WHOLE_CLASS_ROWS = 1200
GROUP_ROWS = 400
_SAMPLED_KEYS = 256


def _by_kind(order: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """`order`, sorted stably by kinds from 0 to `count`. NumPy sorts narrow keys by radix."""
    return order[np.argsort(kinds[order].astype(np.min_scalar_type(count)), kind="stable")]


def _places_in_class(
    comm: MPI.Intracomm, samples: CentredRows, codes: np.ndarray, sizes: np.ndarray, seed: int
) -> np.ndarray:
    """Each row's place in its class, along the random direction, by a sample sort. Collective."""
    direction = uniform(substream(seed, "groups"), np.arange(samples.width), 1) - 0.5
    # Complex numbers sort by their real parts first, and then by their imaginary parts.
    keys = np.column_stack([codes, samples.times(direction)]).view(complex)[:, 0]
    few = np.sort(all_rows(comm, keys[:: 1 + sizes.sum() // (_SAMPLED_KEYS * comm.size)]))
    route = Route(comm, np.searchsorted(few[len(few) * np.arange(1, comm.size) // comm.size], keys))
    keys = route.send(keys)
    places = np.empty(len(keys), np.int64)
    order = _by_kind(np.argsort(keys.imag), keys.real, len(sizes))
    places[order] = np.arange(len(keys)) + RowLayout.of(comm, len(keys)).start
    return route.reply(places) - offsets_of(sizes)[codes]


class ClassGroups:
    """A plan that sends labelled rows to the ranks of their groups. Collective.

    `codes` and `members` refer to the rows as `moved` delivers them.
    """

    def __init__(
        self, comm: MPI.Intracomm, samples: CentredRows, codes: np.ndarray, n_classes: int,
        group_size: int | None, seed: int,
    ) -> None:  # fmt: skip
        sizes = reduced(comm, np.bincount(codes, minlength=n_classes))
        counts = -(-sizes // (group_size or GROUP_ROWS))
        self.is_cut = sizes > (group_size or WHOLE_CLASS_ROWS)
        """For each class, whether it has several groups."""
        counts[~self.is_cut] = 1
        places = np.zeros(len(codes), np.int64)
        if self.is_cut.any():
            places = _places_in_class(comm, samples, codes, sizes, seed)
        groups = offsets_of(counts)[codes] + places % counts[codes]

        lengths = np.repeat(sizes / counts, counts)
        self.largest, self.count = int(np.ceil(lengths.max())), len(lengths)
        work = lengths * (lengths + samples.width)
        owners = ((np.cumsum(work) - work / 2) * (comm.size / work.sum())).astype(np.int64)
        self._route = Route(comm, owners[groups])
        self.codes, groups, places = (self._route.send(a) for a in (codes, groups, places))
        order = np.argsort(places) if self.is_cut.any() else np.arange(len(places))
        order = _by_kind(order, groups, self.count)
        cuts = np.flatnonzero(np.diff(groups[order])) + 1
        self.members = np.split(order, cuts) if len(order) else []
        """The rows of each of this rank's groups."""

    def moved(self, rows: CentredRows) -> CentredRows:
        """The rows of this rank's groups. Collective."""
        send = self._route.send_sparse if rows.is_sparse else self._route.send
        return CentredRows(send(rows.X), rows.mean)
