"""One table dealt to imagined parties, to see what a study would gain. It protects nothing."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.dealing import Deal, Dealing, seed_of_deal
from hpcspec.collab.encoding import encode, encoded_centre
from hpcspec.collab.master import combine
from hpcspec.collab.matching import column_named
from hpcspec.collab.models import MODELS_FOR, fit_model
from hpcspec.collab.outcomes import read_outcomes
from hpcspec.collab.prediction import part, predict
from hpcspec.collab.reference import describe, rescaled, warn_left_out
from hpcspec.collab.schema import Schema, places_among
from hpcspec.collab.scores import MEASURES, score
from hpcspec.collab.study import start_study
from hpcspec.collab.worker import share
from hpcspec.core.frame import Frame, as_frame
from hpcspec.core.inputs import are_copies
from hpcspec.core.options import begin_run, check_choice, check_count
from hpcspec.parallel.errors import DataWarning, InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout, dense


@dataclass(frozen=True, eq=False)
class _Trial:
    """One deal of the rows. The methods are collective."""

    comm: MPI.Intracomm
    frame: Frame
    outcomes: np.ndarray
    """As a message holds them; for novelty, 1 marks a novel row."""
    schema: Schema
    deal: Deal
    model: str
    seed: int

    def _score(self, scores: np.ndarray) -> float:
        found = score(self.comm, self.schema.target, scores, self.outcomes[self.deal.test])
        return np.nan if found is None else found

    def alone(self, rows: np.ndarray, names: list[str]) -> float:
        """The score of the same model on raw rows."""
        schema, quiet = self.schema.only(names), Report(self.comm)
        train, test = (
            dense(
                encode(RowLayout.of(self.comm, len(picked)), self.frame.take(picked), schema, quiet)
            )
            - encoded_centre(schema)
            for picked in (rows, self.deal.test)
        )
        outcomes = self.outcomes[rows, : 0 if schema.target == "novelty" else None]
        model = fit_model(
            self.model, schema.target, len(schema.classes), train, outcomes, self.seed, quiet
        )
        return self._score(model.scores(self.comm, test))

    def _labels(self, rows: np.ndarray) -> dict[str, Any]:
        target, outcomes = self.schema.target, self.outcomes[rows]
        if target == "classes":
            return {"labels": np.array(self.schema.classes)[outcomes[:, 0].astype(int)]}
        return (
            {} if target == "novelty" else dict(zip(("labels", "event"), outcomes.T, strict=False))
        )

    def together(
        self, dim: int | None, anchor: str, sharing: dict[str, Any], combining: dict[str, Any]
    ) -> dict[str, Any]:
        comm, deal, facts = self.comm, self.deal, {}
        public = self.frame.take(deal.reference) if anchor == "smote" else None
        secret = hashlib.sha256(f"simulation {self.seed}".encode()).digest()
        study = start_study(secret, self.schema, dim, public, Report(comm))
        papers = [
            share(
                self.frame.take(rows).only(names), **self._labels(rows), study=study, partial=True,
                group=str(place) if deal.is_split else None, random_state=self.seed, comm=comm,
                **sharing,
            )
            for place, (rows, blocks) in enumerate(deal.holdings)
            for names in blocks
        ]  # fmt: skip
        messages, privates = zip(*papers, strict=True)
        replies = combine(
            messages,
            model=self.model,
            allow_rows=True,
            random_state=self.seed,
            comm=comm,
            **combining,
        )
        test, scores = self.frame.take(deal.test), []
        own = iter(
            {"private": p, "reply": r, "comm": comm} for p, r in zip(privates, replies, strict=True)
        )
        for _, blocks in deal.holdings:
            first, *others = (next(own) for _ in blocks)
            parts = [part(test, **theirs) for theirs in others if replies[0].model]
            scores.append(self._score(predict(test, parts=parts, **first).scores))
        facts["retained"] = np.mean([m.report["message"]["retained"] for m in messages])
        return facts | replies[0].report["alignment"] | {"collaborative": np.mean(scores)}

    def compare(self, *options: Any) -> dict[str, Any]:
        holdings = self.deal.holdings
        local = [self.alone(rows, names) for rows, blocks in holdings for names in blocks]
        pooled = np.sort(np.concatenate([rows for rows, _ in holdings]))
        central = self.alone(pooled, [column.name for column in self.schema.features])
        return self.together(*options) | {"local": np.nanmean(local), "centralised": central}


def _novelty_flags(schema: Schema, codes: np.ndarray, novel: Any) -> np.ndarray:
    (place,) = places_among([novel], schema.classes)
    if place < 0:
        raise InputError(f"novel={novel!r} is none of the classes")
    return np.where(np.isnan(codes), np.nan, codes == place)


def _summed_up(trials: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    means = {}
    for name in ("local", "collaborative", "centralised", "retained", "misfit"):
        means[name] = float(np.mean([trial[name] for trial in trials]))
    yield from means.items()
    gap = means["centralised"] - means["local"]
    yield "gap_closed", (means["collaborative"] - means["local"]) / gap if gap > 0 else None
    yield "dim", trials[0]["dim"]
    yield (
        "trials",
        [{k: float(t[k]) for k in ("local", "collaborative", "centralised")} for t in trials],
    )


def simulate(
    X: Any,
    labels: Any = None,
    *,
    event: Any = None,
    novel: Any = None,
    n_workers: int = 10,
    rows_each: int | None = None,
    classes_each: int | None = None,
    blocks: int = 1,
    common: float | None = None,
    repeats: int = 3,
    dim: int | None = None,
    map: Any = "auto",
    anchor: str = "random",
    alignment: str = "svd",
    model: str | None = None,
    returns: str | None = None,
    random_state: Any = 0,
    comm: MPI.Intracomm | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The mean local, collaborative and centralised score, as plain JSON values. Collective.

    docs/collab.md has the options; the other keywords go to `describe`.
    """
    dealing = Dealing(n_workers, rows_each, classes_each, blocks, common)
    given = vars(dealing) | {"dim": dim, "map": map, "model": model, "random_state": random_state}
    comm, seed, report = begin_run(comm, given)
    check_choice("anchor", anchor, ("random", "smote"))
    if labels is None or options.get("target") == "novelty":
        raise InputError("a simulation needs labels=; to detect novelty, name a class in novel=")
    frame = as_frame(comm, X)
    if are_copies(comm, frame.numbers):
        raise InputError("every rank passed the same rows; each must pass hpcspec.local_rows(X)")
    layout = RowLayout.of(comm, frame.n_local)
    schema = describe(frame, labels, event=event, comm=comm, **options)
    warn_left_out(schema, report)
    outcomes = read_outcomes(layout, frame, schema, labels, event)
    named = [column_named(frame, name) for name in (labels, event) if isinstance(name, str)]
    frame = replace(frame.only([n for n in frame.names if n not in named]), is_named=True)
    schema = replace(
        schema.only(c.name for c in schema.features),
        header=True,
        unlabelled=None,
        event_value=None,
        censored_value=None,
    )
    if novel is not None:
        outcomes = _novelty_flags(schema, outcomes, novel)
        schema = replace(schema, target="novelty", classes=())
    model, trials = model or MODELS_FOR[schema.target][0], []
    for repeat in range(check_count("repeats", repeats)):
        own_seed = seed_of_deal(seed, repeat)
        deal = dealing.deal(layout, outcomes, schema, own_seed)
        public = rescaled(comm, schema, frame.take(deal.reference))
        with report.stage("simulate"), warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # No imagined worker can act on them.
            trial = _Trial(comm, frame, outcomes, public, deal, model, own_seed)
            trials.append(
                trial.compare(
                    dim, anchor, {"map": map}, {"alignment": alignment, "returns": returns}
                )
            )
    report.facts |= {"measure": MEASURES[schema.target], "model": model, **deal.sizes}
    return report.facts | dict(_summed_up(trials))
