"""A worker's use of its reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.encoding import encode
from hpcspec.collab.files import opened
from hpcspec.collab.matching import id_column_of, matched, under_new_name
from hpcspec.collab.moments import centred_times
from hpcspec.collab.ordering import group_places
from hpcspec.collab.outcomes import named_outcomes, read_outcomes
from hpcspec.collab.papers import Part, Private, Reply
from hpcspec.collab.scores import MEASURES, score
from hpcspec.collab.secret import tag
from hpcspec.collab.surrogates import surrogate
from hpcspec.core.frame import Frame, as_frame
from hpcspec.core.options import begin_run
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout, dense


@dataclass(frozen=True, eq=False)
class Prediction:
    """For this rank's rows."""

    values: np.ndarray
    """The class, the number, the log hazard ratio, or how novel the row is."""
    scores: np.ndarray
    """For classes, a column for each of the study's."""
    residuals: np.ndarray | None
    """For novelty, the row's distance from what the private map keeps."""
    ids: np.ndarray | None
    report: dict[str, Any]


def own_reply(comm: MPI.Intracomm, private: Any, reply: Any) -> tuple[Private, Reply]:
    """The two papers, if they belong together. Collective."""
    title = "the reply" if isinstance(reply, Reply) else str(reply)
    private, reply = opened(comm, private, Private), opened(comm, reply, Reply)
    if reply.study != private.study:
        raise InputError(f"{title} is from another study than the private file")
    if reply.message != private.message:
        raise InputError(
            f"{title} is meant for another worker, or answers another message than the one made "
            "with this private file"
        )
    pairs = ((reply.alignment, private.map, 1), (reply.common_image, private.anchor, 0))
    for theirs, ours, axis in pairs:
        if theirs is not None and (ours is None or ours.shape[axis] != len(theirs)):
            raise InputError(f"{title} is damaged: it does not fit the private file")
    return private, reply


class _NewRows:
    """A table in the study's scales. Making it is collective."""

    def __init__(self, X: Any, private: Private, id_column: str | None, report: Report) -> None:
        comm, self.private, self.report = report.comm, private, report
        self._table = as_frame(comm, X)
        self.frame: Frame = matched(self._table, private.schema)[0]
        self.layout = RowLayout.of(comm, self.frame.n_local)
        self.id_column = self.renamed(id_column) or id_column_of(self.frame, private.schema)
        self.rows = encode(self.layout, self.frame, private.schema, report)

    def renamed(self, given: Any) -> Any:
        return under_new_name(given, self._table, self.frame)

    def in_group(self) -> tuple[np.ndarray, str, str]:
        """Each row's place in the group's order, and the digests of the group and of the rows."""
        key = self.private.group_key
        if key is None:
            raise InputError("parts are for workers who shared with group=")
        places, members = group_places(self.layout, self.frame, self.id_column, key, self.report)
        return places, tag(bytes.fromhex(key), "group"), members


def part(
    X: Any, *, private: Any, reply: Any, id_column: str | None = None,
    comm: MPI.Intracomm | None = None,
) -> Part:  # fmt: skip
    """What the worker of a group who predicts needs of this one's columns. Collective."""
    comm, _, report = begin_run(comm, {"id_column": id_column, "random_state": 0})
    private, reply = own_reply(comm, private, reply)
    if (linear := reply.map_for(private)) is None:
        raise InputError("this reply has the anchor's scores, from which a worker predicts alone")
    new = _NewRows(X, private, id_column, report)
    places, group, members = new.in_group()
    terms = centred_times(new.rows, private.centre, linear)
    rows = RowLayout.even(comm, new.layout.n).place(terms, places)
    report.facts["rows"] = new.layout.n
    return Part(
        study=reply.study, message=reply.message, run=reply.run, group=group, members=members,
        rows=rows, report=report.facts,
    )  # fmt: skip


def _other_terms(new: _NewRows, reply: Reply, parts: Sequence[Any]) -> np.ndarray:
    comm, (places, group, members) = new.layout.comm, new.in_group()
    seen, terms = {reply.message}, []
    for place, given in enumerate(parts):
        title = f"parts[{place}]" if isinstance(given, Part) else str(given)
        theirs = opened(comm, given, Part)
        for is_at_fault, fault in (
            (theirs.group != group, "is from another study or group"),
            (theirs.run != reply.run, "was made with a reply from another run of the master"),
            (theirs.message in seen, "is this worker's own part, or is given twice"),
            (theirs.members != members, f"has other rows than {new.frame.title}; compare the ids"),
        ):
            if is_at_fault:
                raise InputError(f"{title} {fault}")
        seen.add(theirs.message)
        terms.append(RowLayout.of(comm, len(theirs.rows)).fetch(theirs.rows, places))
    return np.sum(terms, axis=0)


def _residuals(X: Matrix, centre: np.ndarray, F: np.ndarray) -> np.ndarray:
    if isinstance(X, np.ndarray):
        squares = np.square(X - centre).sum(axis=1)
    else:
        squares = X.multiply(X).sum(axis=1) - 2 * (X @ centre) + centre @ centre
    return np.sqrt((squares - np.square(centred_times(X, centre, F)).sum(axis=1)).clip(0))


def predict(
    X: Any,
    *,
    private: Any,
    reply: Any,
    parts: Sequence[Any] = (),
    truth: Any = None,
    event: Any = None,
    local_model: str | None = None,
    depth: int | None = None,
    id_column: str | None = None,
    comm: MPI.Intracomm | None = None,
) -> Prediction:
    """Apply the joint model to this rank's rows. Collective. docs/collab.md has the options."""
    comm, _, report = begin_run(
        comm, {"local_model": local_model, "depth": depth, "random_state": 0}
    )
    private, reply = own_reply(comm, private, reply)
    schema, facts = private.schema, report.facts
    is_local = reply.model is None or local_model is not None or depth is not None
    n_parts = 0 if is_local else reply.n_parts - 1
    if event is not None and truth is None:
        raise InputError("event= goes with the times, in truth=")
    if len(parts) != n_parts:
        raise InputError(
            f"this prediction needs {n_parts} part{'s' * (n_parts != 1)} from the other workers "
            f"who hold columns of these rows, but has {len(parts)} in parts="
        )
    with report.stage("encode"):
        new = _NewRows(X, private, id_column, report)
    with report.stage("predict"):
        if is_local:
            model, linear = surrogate(private, reply, local_model, depth, report), None
        else:
            assert reply.model is not None
            model, linear = reply.model, reply.map_for(private)

        def coordinates(rows: Matrix) -> np.ndarray:
            if linear is None:
                return dense(rows) - private.centre
            return centred_times(rows, private.centre, linear)

        Z = coordinates(new.rows)
        scores = model.scores(comm, Z + _other_terms(new, reply, parts) if parts else Z)
    facts |= {"rows": new.layout.n, "target": schema.target, "measure": MEASURES[schema.target]}
    facts["joint"] = {"model": reply.model_name, "workers": reply.n_workers, "rows": reply.n_rows}
    if truth is not None:
        _, event = named_outcomes(new.frame, schema, None, new.renamed(event))
        outcomes = read_outcomes(new.layout, new.frame, schema, new.renamed(truth), event)
        facts["score"] = score(comm, schema.target, scores, outcomes)
    if private.held_rows is not None and private.held_outcomes is not None:
        held = model.scores(comm, coordinates(private.held_rows))
        kinds = list(private.own_scores)
        own = reply.model_name if reply.model_name in kinds else kinds[0]
        facts["holdout"] = {
            "rows": comm.allreduce(len(held)),
            "joint": score(comm, schema.target, held, private.held_outcomes),
            "own": private.own_scores[own],
            "own_model": own,
        }
    F = private.map if schema.target == "novelty" else None
    return Prediction(
        np.array(schema.classes)[scores.argmax(axis=1)] if schema.classes else scores[:, 0],
        scores,
        None if F is None else _residuals(new.rows, private.centre, F),
        None if new.id_column is None else new.frame.text(new.id_column).cells(),
        facts,
    )
