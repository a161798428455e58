"""What is ordinary in a graph, by the pattern of its edges."""

from __future__ import annotations

import numpy as np

from hpcspec.linalg.adjacency import Adjacency
from hpcspec.parallel.exchange import Route, all_rows
from hpcspec.parallel.random import RowSample, substream, uniform

_SAMPLED_PAIRS = 4000


class Background:
    """Collective; the same on all ranks."""

    def __init__(self, graph: Adjacency, seed: int) -> None:
        comm, seed = graph.layout.comm, substream(seed, "background")
        self.n, self.volume = graph.layout.n, comm.allreduce(len(graph.weights))
        sample = RowSample(comm, seed, graph.ids, _SAMPLED_PAIRS)
        self.median_degree = float(np.median(sample.gather(np.diff(graph.indptr))))
        self.clustering = self._clustering(graph, sample.local, seed)
        """How much likelier two neighbours of a vertex are joined than their degrees imply."""

    def _clustering(self, graph: Adjacency, sample: np.ndarray, seed: int) -> float:
        layout, degrees = graph.layout, np.diff(graph.indptr)
        sample, repeats = sample[degrees[sample] >= 2], -(-_SAMPLED_PAIRS // self.n)
        first, choices = graph.indptr[sample, None], degrees[sample, None]
        draws = uniform(seed, graph.ids[sample], 2 * repeats)
        one = (draws[:, :repeats] * choices).astype(int)
        other = (one + 1 + (draws[:, repeats:] * (choices - 1)).astype(int)) % choices
        pairs = graph.columns[first + np.array([one, other])].reshape(2, -1)
        products = graph.halo.extend(degrees)[pairs].prod(axis=0)
        expected = np.minimum(np.sort(all_rows(layout.comm, products)) / self.volume, 1).sum()

        one, other = graph.halo.indices[pairs]
        route = Route(layout.comm, layout.owners(one))
        one, other = route.send(one) - layout.start, route.send(other)
        closed = int(np.count_nonzero(graph.rows()[one, other])) if len(one) else 0
        return (layout.comm.allreduce(closed) - expected) / (repeats * min(self.n, _SAMPLED_PAIRS))
