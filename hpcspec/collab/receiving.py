"""Checking that messages belong together, and joining those that hold the same rows."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.files import opened
from hpcspec.collab.papers import Message
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.rows import RowLayout
from hpcspec.spelling import listed


@dataclass
class Sender:
    place: int
    title: str
    message: Message
    columns: slice = field(default_factory=lambda: slice(None))
    """Its own among those of its group."""


@dataclass
class RowGroup:
    """The workers who hold the same rows; most often one. The senders' messages lose their rows."""

    senders: list[Sender]
    rows: np.ndarray
    outcomes: np.ndarray
    image: np.ndarray
    n: int

    @property
    def title(self) -> str:
        return " with ".join(one.title for one in self.senders)


def _require_one_study(senders: list[Sender]) -> None:
    def settings(message: Message) -> tuple[Any, ...]:
        return message.study, message.target, message.n_classes, len(message.anchor_image)

    ((usual, _),) = Counter(settings(one.message) for one in senders).most_common(1)
    if strangers := [one.title for one in senders if settings(one.message) != usual]:
        member = next(one.title for one in senders if settings(one.message) == usual)
        raise InputError(
            f"{listed(strangers, 3)} and {member} are from different studies; "
            "all workers must share with the same study key"
        )


def _refuse_duplicates(senders: list[Sender]) -> None:
    seen: dict[str, Sender] = {}
    for one in senders:
        for key, how in (
            (one.message.id, "message"),
            (one.message.fingerprint, "table, shared twice"),
        ):
            if (first := seen.setdefault(key, one)) is not one:
                raise InputError(f"{one.title} is a duplicate of {first.title}: the same {how}")


def _common_outcomes(comm: MPI.Comm, title: str, given: list[np.ndarray]) -> np.ndarray:
    outcomes = given[0]
    for theirs in given[1:]:
        outcomes = np.where(np.isnan(outcomes), theirs, outcomes)
        if count := comm.allreduce(
            int(((outcomes != theirs) & ~np.isnan(theirs)).any(axis=1).sum())
        ):
            raise InputError(
                f"{title} disagree on the outcomes of {count:,} rows; are they matched by ids?"
            )
    return outcomes


def _joined(comm: MPI.Intracomm, senders: list[Sender]) -> RowGroup:
    title, messages = " and ".join(one.title for one in senders), [one.message for one in senders]
    layouts = [RowLayout.of(comm, len(message.rows)) for message in messages]
    if (
        len({(message.members, held.n) for message, held in zip(messages, layouts, strict=True)})
        > 1
    ):
        raise InputError(
            f"{title} are one group but hold different rows "
            f"({' and '.join(f'{held.n:,}' for held in layouts)}); all need the same ids, or none"
        )
    pairs, layout = list(zip(messages, layouts, strict=True)), layouts[0]
    rows = np.hstack([held.move(message.rows, layout) for message, held in pairs])
    given = [held.move(m.outcomes, layout) for m, held in pairs if m.outcomes is not None]
    if not given and messages[0].target != "novelty":
        raise InputError(f"{title}: no outcomes; one worker of a group must share them as labels=")
    outcomes = _common_outcomes(comm, title, given or [np.empty((len(rows), 0))])
    if not (is_known := ~np.isnan(outcomes).any(axis=1)).all():
        rows, outcomes = rows[is_known], outcomes[is_known]
    start = 0
    for one in senders:
        one.columns = slice(start, start := start + one.message.rows.shape[1])
        one.message = replace(one.message, rows=rows[:0].copy(), outcomes=None)
    image = np.hstack([message.anchor_image for message in messages])
    if not (n := comm.allreduce(len(rows))):
        raise InputError(f"{title}: no row has an outcome")
    return RowGroup(senders, rows, outcomes, image, n)


def receive(comm: MPI.Intracomm, messages: Sequence[Any]) -> list[RowGroup]:
    """Collective."""
    if not isinstance(messages, list | tuple) or len(messages) < 2:
        raise InputError("a collaboration needs the messages of two or more workers")
    senders = []
    for place, given in enumerate(messages):
        title = os.fspath(given) if isinstance(given, str | os.PathLike) else f"messages[{place}]"
        senders.append(Sender(place, title, opened(comm, given, Message)))
    _require_one_study(senders)
    _refuse_duplicates(senders)
    groups: dict[str, list[Sender]] = {}
    for one in senders:
        groups.setdefault(one.message.group or one.message.id, []).append(one)
    for one, *others in groups.values():
        if one.message.group and not others:
            raise InputError(
                f"{one.title} is alone in its group; wait for the others' messages, and check that "
                "all gave the same name as group="
            )
    return [_joined(comm, members) for members in groups.values()]
