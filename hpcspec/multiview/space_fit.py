"""Fitting the joint space: each view's map and weight, missing views, and links."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI

from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview.axes import fit_axes
from hpcspec.multiview.by_kind import fit_kind, has_thin_rows, kind_of, sample_for, treatment
from hpcspec.multiview.completion import choose_donors, filled_donors
from hpcspec.multiview.joint_space import (
    Space,
    completion_of,
    counts_length,
    joined,
    joined_views,
    level_counts,
    link_views,
    moved_rows,
    view_coordinates,
    weights_and_kinds,
)
from hpcspec.multiview.mates import Mates
from hpcspec.multiview.profile import Profile
from hpcspec.multiview.scaled_chunks import as_csr, stored_for
from hpcspec.multiview.sharpening import dampings
from hpcspec.multiview.weighing import Judge, Pair, with_shuffled_columns
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout

_LEAST_LINK_AGREEMENT = 0.1
# Beyond the last, tight groups of mates become clusters of their own.
_LINK_SHARES = (0.0, 0.3, 0.6)


class SpaceFit:
    """Making it fits `space`, and leaves this rank's `rows` in it. Collective.

    New samples need the `donors`, and with views of links the rows while still `unlinked`.
    """

    def __init__(
        self, views: list[Matrix], present: np.ndarray, layout: RowLayout,
        kinds: list[str | None], weights: np.ndarray | None, k: int, seed: int, report: Report,
    ) -> None:  # fmt: skip
        self._views, self._layout, self._k, self._seed = views, layout, k, seed
        self._present, self._is_sharp = present, False
        self._given, self._report, self._facts = weights, report, report.facts["views"]
        self._judge, self._parts = Judge(layout, k, seed), dict[int, np.ndarray]()
        self.space: Space = {"maps": [None] * len(views), "weights": [0.0] * len(views)}
        with report.stage("reduce"):
            self._profiles = [Profile.of(X, layout, present[:, v]) for v, X in enumerate(views)]
            self._samples = [
                sample_for(X, has, layout, profile, seed)
                for X, has, profile in zip(views, present.T, self._profiles, strict=True)
            ]
        seeming = list(map(kind_of, self._profiles, self._samples))
        found = [own if kind == "auto" else kind for own, kind in zip(seeming, kinds, strict=True)]
        links = [v for v, kind in enumerate(found) if kind == "links"]
        self._reduce({v: kind for v, kind in enumerate(found) if v not in links})
        if not self._varying():  # Links need something to carry.
            self._reduce(dict.fromkeys(links, "counts"))
            links = []
        self.rows = self.unlinked = self._weighed()
        mates = self._agreeing({v: kinds[v] == "links" for v in links})
        if unrelated := [v for v in links if v not in mates]:
            self._reduce(dict.fromkeys(unrelated, "counts"))
            self.rows = self.unlinked = self._weighed()
        self._parts.clear()
        if mates:
            with report.stage("links"):
                self._follow(mates)

    def _reduce(self, kinds: dict[int, str | None]) -> None:
        with self._report.stage("reduce"):
            for v, kind in kinds.items():
                fitted = fit_kind(self._profiles[v], self._samples[v], kind)
                X, has = stored_for(self._views[v], fitted), self._present[:, v]
                fitted = fit_axes(X, has, self._layout, fitted, self._k, self._seed)
                self.space["maps"][v], self._parts[v] = fitted, view_coordinates(X, has, fitted)
                count = len(fitted["origin"])
                done = f"{treatment(fitted)}, {count} principal component{'s' * (count > 1)}"
                self._facts[v] |= {"kind": kind, "dimensions": count}
                self._facts[v]["treatment"] = done if count else "left out, as it is constant"

    def _varying(self) -> list[int]:
        wanted = (v for v in sorted(self._parts) if self._given is None or self._given[v] > 0)
        return [v for v in wanted if self._parts[v].shape[1]]

    def _shuffled(self, v: int) -> Pair | None:
        """For a sparse view, a sample and its shuffled self, each in axes of its own."""
        fitted = self.space["maps"][v]
        if "columns" not in fitted:
            return None
        X = self._judge.sparse_sample(as_csr(self._views[v]))
        X = X[np.flatnonzero(self._judge.sample(self._present[:, v]))]
        if X.shape[0] < 2:
            return None
        has, alone = np.ones(X.shape[0], bool), RowLayout.even(MPI.COMM_SELF, X.shape[0])
        fitted = fitted | {"columns": np.intersect1d(fitted["columns"], X.indices)}
        own, shuffled = (
            view_coordinates(rows, has, fit_axes(rows, has, alone, fitted, self._k, self._seed))
            for rows in (X, with_shuffled_columns(X, self._seed))
        )
        return unit_rows(own), unit_rows(shuffled)

    def _scores(self, views: list[int]) -> np.ndarray:
        present, seen = self._judge.sample(self._present[:, views]), []
        for v, has in zip(views, present.T, strict=True):
            Z = self._judge.sample(self._parts[v])[has]
            seen.append(unit_rows(Z) if self.space["maps"][v]["kind"] == "counts" else Z)
        thin = [has_thin_rows(self._profiles[v]) for v in views]
        scores, reasons = self._judge.scores(
            seen, present, thin, lambda i: self._shuffled(views[i])
        )
        for v, reason in zip(views, reasons, strict=True):
            self._facts[v] |= reason
        return scores

    def _sharpen(self, views: list[int]) -> None:
        """Once, and only where a view is missing."""
        maps, sample, comm = self.space["maps"], self._judge.sample, self._layout.comm
        if self._is_sharp or all(maps[v]["kind"] != "measurements" for v in views):
            return
        if len(views) == 1 or not any(self._facts[v].get("missing") for v in views):
            return
        seen = [sample(self._parts[v]) for v in views], sample(self._present[:, views])
        for v, by in on_first_rank(comm, dampings, *seen, self.space, self._k, self._seed).items():
            maps[v] = maps[v] | {name: maps[v][name] @ by for name in ("axes", "origin")}
            self._parts[v] = view_coordinates(self._views[v], self._present[:, v], maps[v])
            self._facts[v]["treatment"] += ", sharpened"
        self._is_sharp = True

    def _weighed(self) -> np.ndarray:
        views, space, layout = self._varying(), self.space, self._layout
        if not views:
            which = "every view" if self._given is None else "every view that has a weight"
            raise InputError(f"the samples are all the same in {which}; there are no clusters")
        with self._report.stage("weigh"):
            scores = self._scores(views) if self._given is None else self._given[views]
            for v, score in zip(views, scores, strict=True):
                space["weights"][v] = float(score / scores.sum())
        with self._report.stage("join"):
            views = joined_views(space)
            self._sharpen(views)
            parts, present = [self._parts[v] for v in views], self._present[:, views]
            for Z, has in zip(parts, present.T, strict=True):
                Z[~has] = 0  # An earlier attempt may have filled them.
            self.donors = choose_donors(parts, present, layout, self._k, self._seed)
            if layout.comm.allreduce(not present.all()):
                self.donors = filled_donors(layout.comm, self.donors, *weights_and_kinds(space))
                completion_of(self.donors, space).fill(parts, present)
            Z = joined(parts, space)
            space["length"] = counts_length(layout.comm, Z, space)
            return level_counts(Z, space)

    def _agreeing(self, is_declared: dict[int, bool]) -> dict[int, Mates]:
        """The views of links whose mates are alike in the other views."""
        agreeing: dict[int, Mates] = {}
        if not is_declared:
            return agreeing
        with self._report.stage("links"):
            variances = self._judge.sample(self.rows).var(axis=0, dtype=np.float64)
            leading = self.rows[:, np.argsort(-variances, kind="stable")[: self._k]]
            for v, declared in is_declared.items():
                mates = Mates(as_csr(self._views[v]), self._layout)
                agreement = self._facts[v]["link_agreement"] = mates.agreement(leading)
                if declared or agreement >= _LEAST_LINK_AGREEMENT:
                    agreeing[v] = mates
        return agreeing

    def _follow(self, mates: dict[int, Mates]) -> None:
        """Move the rows toward their mates, as far as makes the clusters clearest."""
        Z, sample, weights = self.unlinked, self._judge.sample, np.array(self.space["weights"])
        means = {v: one.means(Z, as_csr(self._views[v]), Z) for v, one in mates.items()}

        def with_shares(shares: np.ndarray) -> Space:
            new = weights * (1 - shares.sum())
            new[list(mates)] = shares
            return self.space | {"weights": new.tolist()}

        if self._given is None:
            spaces = [with_shares(np.full(len(mates), s / len(mates))) for s in _LINK_SHARES]
            seen, seen_means = sample(Z), {v: sample(mean) for v, mean in means.items()}
            versions = [moved_rows(seen, seen_means, space) for space in spaces]
            self.space = spaces[self._judge.clearest(versions)]
        else:
            given = self._given[list(mates)]
            self.space = with_shares(given / (given.sum() + self._given[weights > 0].sum()))
        for v in mates:
            used = "each sample moves toward those that share its columns"
            done = used if v in link_views(self.space) else "left out"
            self._facts[v] |= {"kind": "links", "treatment": f"links: {done}"}
        if used_means := {v: means[v] for v in link_views(self.space)}:
            self.rows = moved_rows(Z, used_means, self.space)
