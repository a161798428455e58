"""New samples for methods that know only their own: they take after their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.core.footprint import GraphPlan, largest, planned
from hpcspec.core.new_points import LACKS_TRAINING_ROWS, EmbedsNewRows, LabelsNewRows
from hpcspec.core.numbering import names_and_sizes
from hpcspec.core.options import check_count
from hpcspec.core.training import Linker, Training
from hpcspec.graph.links import Links
from hpcspec.graph.neighbors import Neighbours, find_neighbours
from hpcspec.linalg.tall import row_chunks
from hpcspec.multiview.base import MultiViewEstimator
from hpcspec.multiview.linkers import LandmarkLinker, SpacesLinker, as_training, replicated
from hpcspec.multiview.sampling import sampled_views
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.planning import Bytes, Size, between
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

_LANDMARKS, _LANDMARKS_PER_CLUSTER = 200_000, 200
_LANDMARK_REACH = 0.6
_LINKS = 10
_CHUNK_ROWS = 1 << 15


def _usual_landmarks(k: int) -> int:
    return max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * k)


class LinkedViews(LabelsNewRows, EmbedsNewRows, MultiViewEstimator):
    """Gives `predict` and `transform` to a method that leaves `labels_` and `embedding_`.

    Its `fit` calls `_search` on each space in which samples are compared. Those are the scaled
    views, unless `_spaces` makes others. A neighbour search costs more than linear time, so a large
    fit may work on `_landmarks` alone and end with `_extend`, which treats the rest as new.
    """

    n_components: int | None
    n_landmarks: int | None
    _trainings_: list[Training]
    _link_settings_: list[dict[str, Any]]

    def _neighbours(
        self, X: Matrix, layout: RowLayout, count: int, seed: int, report: Report
    ) -> Neighbours:
        """Up to `count` nearest others of each row of X. Collective."""
        with report.stage("neighbors"):
            return find_neighbours(
                X, layout, min(count, layout.n - 1), metric="euclidean", seed=seed,
                search=getattr(self, "neighbor_search", "auto"),
                recall=getattr(self, "recall", None),
            )  # fmt: skip

    def _remember(self, X: Matrix, neighbours: Neighbours, seed: int) -> None:
        """Keep a further space for new rows. Collective."""
        if not hasattr(self, "_trainings_"):
            self._trainings_, self._link_settings_, self._cache = [], [], {}
        self._trainings_.append(Training.of(neighbours.layout.comm, X, neighbours))
        settings = {"metric": "euclidean", "weights": "local", "gamma": None, "seed": seed}
        self._link_settings_.append({**settings, "search": neighbours.facts})

    def _search(
        self, X: Matrix, layout: RowLayout, count: int, seed: int, report: Report
    ) -> Neighbours:
        """The `_neighbours` in a space that is kept for new rows. Collective."""
        neighbours = self._neighbours(X, layout, count, seed, report)
        self._remember(X, neighbours, seed)
        report.facts.setdefault("searches", []).append(neighbours.facts)
        return neighbours

    def _spaces(self, views: list[Matrix]) -> list[Matrix]:
        """New samples as `_search` saw the fitted ones, from what `_new_views` gives."""
        return views

    def _space_widths(self) -> list[int]:
        return self.n_features_per_view_

    def _bytes_for_spaces(self, spaces: Sequence[Size], count: int, ranks: int) -> Bytes:
        """A rank's need for the spaces, the graphs of `count` neighbours in each, and `_extend`."""
        n = spaces[0].rows
        k, held = self._planned_width(n), sum(space.nbytes for space in spaces)
        share = min(planned(self.n_landmarks, _usual_landmarks(k)) / n, 1)
        samples = [
            space._replace(
                rows=round(n * share), stored=space.stored and round(space.stored * share)
            )
            for space in spaces
        ]
        graphs = [GraphPlan.of_neighbours(sample, count, ranks) for sample in samples]
        others = between(16, 40) * sum(graph.entries for graph in graphs[1:])
        solve = between(graphs[0].eigensolve(k, False), graphs[0].eigensolve(k, True))
        if self.n_clusters is None:
            solve = largest(solve, graphs[0].choosing(getattr(self, "max_clusters", None)))
        fit = others + largest(solve, *(graph.making for graph in graphs))
        if share == 1:
            return held / ranks + fit
        # Every rank gets a copy of the landmarks, and an index of them.
        copies = between(2, 4) * held * share + between(8 * k, 200 + 8 * k) * n * share
        search = between(800, 1800)  # For each new row, in one space at a time.
        new_row = search + between(40, 60) * _LINKS * len(spaces) + held / n
        links = new_row * min(n / ranks, _CHUNK_ROWS)
        extension = copies + links + between(16 + 4 * k, 40 + 8 * k) * n / ranks
        return held * (1 + share) / ranks + largest(fit, extension)

    def _landmarks(
        self,
        spaces: list[Matrix],
        layout: RowLayout,
        k: int,
        seed: int,
        eligible: np.ndarray | None = None,
    ) -> tuple[list[Matrix], RowLayout, np.ndarray]:
        """The spaces' rows that the graph is made of, their layout and numbers. Collective."""
        count = _usual_landmarks(k)
        if (given := self.n_landmarks) is not None:
            count = check_count("n_landmarks", given, max(k, self.n_components or 0) + 1)
        parts = [*spaces, layout.indices()]
        if eligible is not None:
            parts = [part[eligible] for part in parts]
            layout = RowLayout.of(layout.comm, len(parts[-1]))
        (*spaces, ids), layout = sampled_views(parts, layout, count, seed)
        return spaces, layout, ids

    def _extend(
        self,
        spaces: list[Matrix],
        layout: RowLayout,
        ids: np.ndarray,
        report: Report,
        eligible: np.ndarray | None = None,
    ) -> None:
        """Turn a finished fit of the landmarks `ids` into one of all samples. Collective.

        Those that were not `eligible` join the largest cluster.
        """
        comm = layout.comm
        if (count := comm.allreduce(len(ids))) == layout.n:
            return
        report.facts["landmarks"] = {"count": count, "samples": layout.n}
        with report.stage("extend"):
            self._landmark_ids_ = all_rows(comm, ids)
            self._landmark_rows_ = [replicated(comm, training) for training in self._trainings_]
            del self._trainings_
            # A vote needs near rows, not the nearest, and several spaces make up for each other.
            share = _LANDMARK_REACH if len(self._link_settings_) == 1 else 0.0
            for settings in self._link_settings_:
                if "reach" in (search := settings["search"]):
                    settings["search"] = search | {"reach": share * search["reach"]}
            labels, k = self._taken_from_landmarks(spaces, layout, ids), self.n_clusters_
            if eligible is not None:
                labels[~eligible] = np.argmax(report.facts["clusters"]["sizes"])
                self.embedding_[~eligible] = 0
            names, report.facts["clusters"]["sizes"] = names_and_sizes(labels, k, layout, report)
            self.labels_ = names[labels]

    def _taken_from_landmarks(
        self, spaces: list[Matrix], layout: RowLayout, ids: np.ndarray
    ) -> np.ndarray:
        """This rank's labels; `embedding_` gets its rows too. Collective.

        With a copy of the landmarks' results, each rank goes on by itself, a chunk at a time.
        """
        labels, embedding = (layout.place(rows, ids) for rows in (self.labels_, self.embedding_))
        others = np.flatnonzero(~layout.place(np.ones(len(ids), bool), ids))
        self.labels_ = all_rows(layout.comm, self.labels_)
        self.embedding_ = all_rows(layout.comm, self.embedding_)
        linker = self._linker_among_landmarks()
        for chunk in row_chunks(len(others), 1, _CHUNK_ROWS):
            rows = others[chunk]
            links = linker.links([X[rows] for X in spaces])
            labels[rows], embedding[rows] = self._labels_along(links), self._embedding_along(links)
        self.embedding_ = embedding
        return labels

    def _landmark_trainings(self) -> list[Training]:
        pairs = zip(self._landmark_rows_, self._space_widths(), strict=True)
        return [as_training(*pair) for pair in pairs]

    def _spaces_linker(self, layout: RowLayout, trainings: list[Training]) -> SpacesLinker:
        weights = self.view_weights_ if len(trainings) > 1 else np.ones(1)
        return SpacesLinker(layout, trainings, self._link_settings_, weights)

    def _linker_among_landmarks(self) -> SpacesLinker:
        alone = RowLayout.even(MPI.COMM_SELF, len(self._landmark_ids_))
        return self._spaces_linker(alone, self._landmark_trainings())

    def _new_linker(self, layout: RowLayout) -> Linker:
        if hasattr(self, "_landmark_rows_"):
            return LandmarkLinker(layout, self._landmark_ids_, self._linker_among_landmarks())
        if not hasattr(self, "_trainings_"):
            raise InputError(LACKS_TRAINING_ROWS)
        return self._spaces_linker(layout, self._trainings_)

    def _links(self, X: Any) -> Links:
        return self._ready().links(self._spaces(self._new_views(X)[0]))

    def _check_loaded(self, n: int) -> None:
        super()._check_loaded(n)
        trainings = getattr(self, "_trainings_", [])
        if hasattr(self, "_landmark_rows_"):
            ids, trainings = self._landmark_ids_, self._landmark_trainings()
            counts = {len(rows["scales"]) for rows in self._landmark_rows_}
            if counts != {len(ids)} or ids.dtype.kind != "i" or not 0 <= ids.min() <= ids.max() < n:
                raise ValueError("the landmarks are not among the samples")
            n = len(ids)
        if trainings:
            spaces = zip(trainings, self._space_widths(), self._link_settings_, strict=True)
            for training, width, settings in spaces:
                training.check(n, width, settings)
