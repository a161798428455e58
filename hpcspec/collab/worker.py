"""A worker's message."""

from __future__ import annotations

import numbers
import secrets
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.anchors import plain_anchor_times, whitened_anchor
from hpcspec.collab.encoding import encode
from hpcspec.collab.files import opened
from hpcspec.collab.intake import lacking_features, shared_outcomes, with_outcome
from hpcspec.collab.maps import Mapper
from hpcspec.collab.matching import id_column_of, matched, under_new_name
from hpcspec.collab.models import MODELS_FOR, fit_model
from hpcspec.collab.moments import centred_times
from hpcspec.collab.ordering import fingerprint, fresh_places, group_places
from hpcspec.collab.papers import Message, Private, Study
from hpcspec.collab.schema import Schema
from hpcspec.collab.scores import score
from hpcspec.collab.secret import tag
from hpcspec.core.frame import as_frame
from hpcspec.core.options import begin_run, check_count
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.places import places_in_order
from hpcspec.parallel.random import row_hashes, substream
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import Matrix, RowLayout, dense

_EXPOSED_COLUMNS = 5


def _check_options(study: Study, group: Any, holdout: Any, discard_map: bool) -> None:
    if not (holdout is None or isinstance(holdout, numbers.Real) and 0 < float(holdout) < 1):
        raise InputError(f"holdout must be a share between 0 and 1, not {holdout!r}")
    if holdout and (group is not None or study.schema.target == "novelty"):
        raise InputError("holdout= needs outcomes and no group=; score a prediction instead")
    if discard_map and study.anchor is None:
        raise InputError("discard_map=True needs a study that was started with smote_from=")
    if discard_map and group is not None:
        raise InputError("a group's shuffle can be repeated, so discard_map=True would not hide it")


def _held_out(layout: RowLayout, is_known: np.ndarray, share: float, seed: int) -> np.ndarray:
    hashes = row_hashes(substream(seed, "holdout"), layout.indices()[is_known])
    count = max(round(share * layout.comm.allreduce(len(hashes))), 1)
    is_held = is_known.copy()
    is_held[is_known] = places_in_order(layout.comm, hashes) < count
    return is_held


def _own_scores(
    X: Matrix, outcomes: np.ndarray, is_sent: np.ndarray, is_held: np.ndarray, schema: Schema,
    centre: np.ndarray, report: Report,
) -> dict[str, float | None]:  # fmt: skip
    comm = report.comm
    require_memory(comm, 24 * X.shape[0] * X.shape[1], "a worker's own model", "omit holdout=")
    rows, target, scores = dense(X) - centre, schema.target, {}
    training = (target, len(schema.classes), rows[is_sent], outcomes[is_sent])
    for name in (name for name in MODELS_FOR[target] if name != "nearest"):
        held = fit_model(name, *training, 0, Report(comm)).scores(comm, rows[is_held])
        scores[name] = score(comm, target, held, outcomes[is_held])
    return scores


def _anchor_and_image(
    study: Study, own: np.ndarray, F: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The worker's `own` columns of the anchor, unless it is too large, and their image."""
    if study.anchor_kind == "plain":
        padded = np.zeros((len(own), F.shape[1]))
        padded[own] = F
        return None, plain_anchor_times(study.key, padded)
    if study.anchor is None:
        anchor = whitened_anchor(study.key, len(own), len(own) + 1)[:, own]
    else:
        anchor = (study.anchor - study.centre)[:, own]
    return anchor, anchor @ F


def _disclosure(mapper: Mapper, F: np.ndarray, schema: Schema) -> dict[str, Any]:
    share, shares = mapper.retained(F)
    names = schema.encoded_names
    best = np.argsort(-shares.round(9), kind="stable")[:_EXPOSED_COLUMNS]
    return {
        "rows": mapper.layout.n,
        "features": len(schema.features),
        "encoded": schema.width,
        "dim": F.shape[1],
        "retained": share,
        "most_exposed": {names[place]: float(shares[place]) for place in best},
    }


def share(
    X: Any,
    labels: Any = None,
    *,
    study: Any,
    event: Any = None,
    dim: int | None = None,
    map: Any = "auto",
    holdout: float | None = None,
    partial: bool = False,
    group: str | None = None,
    id_column: str | None = None,
    discard_map: bool = False,
    random_state: Any = 0,
    comm: MPI.Intracomm | None = None,
) -> tuple[Message, Private]:
    """The message for the master, and what stays here. Collective.

    `X` is this rank's rows of a matrix, a data frame or a dict of columns. `labels` and `event`
    are vectors or names of columns, by default those of the study. `message.report` says what
    the message discloses. `random_state` picks the held-out rows, and never anything secret.
    """
    options = {"dim": dim, "map": map, "holdout": holdout, "partial": partial, "group": group}
    options |= {"discard_map": discard_map, "random_state": random_state}
    comm, seed, report = begin_run(comm, options)
    study = opened(comm, study, Study)
    _check_options(study, group, holdout, discard_map)
    dim = study.dim if dim is None else check_count("dim", dim)
    with report.stage("encode"):
        table = as_frame(comm, X)
        frame, schema = matched(table, study.schema, partial or group is not None)
        layout = RowLayout.of(comm, frame.n_local)
        lacking = lacking_features(frame, study.schema, report)
        labels, event, id_column = (
            under_new_name(name, table, frame) for name in (labels, event, id_column)
        )
        if id_column in schema.names("number", "category"):
            raise InputError(
                f"the study takes column {id_column!r} for a feature, and would send it; "
                "start a new study, and name it in id_column= there"
            )
        outcomes = shared_outcomes(layout, frame, schema, labels, event, group is None, report)
        encoded = encode(layout, frame, schema, report, for_learning=True)
    is_known = with_outcome(layout, outcomes, report)
    is_held = _held_out(layout, is_known, holdout, seed) if holdout else np.zeros_like(is_known)
    # Only the master can drop a row for a whole group.
    is_sent = is_known & ~is_held if group is None else np.ones_like(is_known)
    sent = encoded if is_sent.all() else encoded[is_sent]
    sent_outcomes = None if outcomes is None else outcomes[is_sent]
    sending = RowLayout.of(comm, sent.shape[0])

    own = np.repeat(
        [column.name in frame.names for column in study.schema.features],
        [column.width for column in study.schema.features],
    )
    centre = study.centre[own]
    with report.stage("map"):
        mapper = Mapper(sending, sent, sent_outcomes, schema)
        F = mapper.private_map(centre, map, dim, seed, report)
        rows = centred_times(sent, centre, F)
        anchor, image = on_first_rank(comm, _anchor_and_image, study, own, F)
    group_key = members = None
    if group is None:
        places = fresh_places(comm, sending.n_local)
    else:
        group_key = tag(study.key, "group", str(group).strip().casefold())
        id_column = id_column or id_column_of(frame, schema)
        places, members = group_places(layout, frame, id_column, group_key, report)
    report.facts["message"] = _disclosure(mapper, F, schema) | {
        "target": schema.target if outcomes is not None else None,
        "held_out": comm.allreduce(int(is_held.sum())),
        "lacking": lacking,
        "matched_by": None if group is None else id_column or "order",
    }
    if schema.target == "survival" and sent_outcomes is not None:
        report.facts["message"]["events"] = comm.allreduce(int(np.nansum(sent_outcomes[:, 1])))
    even = RowLayout.even(comm, sending.n)
    message = Message(
        study=study.digest,
        id=comm.bcast(secrets.token_hex(16)),
        fingerprint=fingerprint(comm, study.key, encoded, [str(group_key), *schema.encoded_names]),
        target=schema.target,
        n_classes=len(schema.classes),
        rows=even.place(rows, places),
        outcomes=None if sent_outcomes is None else even.place(sent_outcomes, places),
        anchor_image=image,
        group=group_key and tag(bytes.fromhex(group_key), "group"),
        members=members,
        anchor_kind=study.anchor_kind,
        lacks_map=bool(discard_map),
        report=report.facts,
    )
    held: dict[str, Any] = {}
    if holdout and outcomes is not None:
        with report.stage("own model"):
            scores = _own_scores(encoded, outcomes, is_sent, is_held, schema, centre, report)
        held = {
            "held_rows": encoded[is_held],
            "held_outcomes": outcomes[is_held],
            "own_scores": scores,
        }
    return message, Private(
        study=message.study, message=message.id, schema=schema, centre=centre,
        map=None if discard_map else F, anchor_kind=study.anchor_kind, anchor=anchor,
        group_key=group_key, **held,
    )  # fmt: skip
