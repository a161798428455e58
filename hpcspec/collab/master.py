"""The master's step: from messages to replies. Nothing here sees a secret, an anchor or a map."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.alignment import ALIGNMENTS, KEEP_DISTANCES, align, is_isolated, misfit
from hpcspec.collab.models import LINEAR_MODELS, MODELS_FOR, Model, fit_model, in_whole_blocks
from hpcspec.collab.moments import Moments
from hpcspec.collab.papers import Reply
from hpcspec.collab.receiving import RowGroup, receive
from hpcspec.core.options import begin_run, check_choice, check_count, check_positive
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.linalg.tall import fix_signs
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows, offsets_of
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from hpcspec.spelling import listed

RETURNS = ("common-map", "own-map", "anchor-scores")
_FEWEST_TO_BLEND = 3
_WIDENING = 2


def _what_returns(asked: str | None, groups: list[RowGroup], alignment: str, model: Any) -> str:
    anchor = groups[0].senders[0].message.anchor_kind
    if asked == "anchor-scores" and anchor != "smote":
        raise InputError("returns='anchor-scores' needs a study that was started with smote_from=")
    has_groups = any(len(group.senders) > 1 for group in groups)
    may_be_common = anchor == "whitened" and alignment not in KEEP_DISTANCES and not has_groups
    if asked == "common-map" and not may_be_common:
        raise InputError(
            "returns='common-map' needs a random anchor of up to 2,048 columns, no groups, and an "
            "alignment by svd or eigenproblem"
        )
    # Of two workers, each could work out the other's subspace from a common map.
    is_discreet = len(groups) >= _FEWEST_TO_BLEND or model == "linear"
    return asked or RETURNS[0 if may_be_common and is_discreet else 1]


def _common_dim(groups: list[RowGroup], method: str, dim: int | None) -> int:
    """By default the median over the rows, so that one small worker does not narrow all others."""
    widths = np.array([group.image.shape[1] for group in groups])
    if method in KEEP_DISTANCES and {*widths.tolist(), dim or widths[0]} != {widths[0]}:
        raise InputError(f"alignment={method!r} needs messages of one width, and keeps that width")
    order = np.argsort(widths, kind="stable")
    counted = np.cumsum([groups[place].n for place in order])
    return dim or int(widths[order][np.searchsorted(counted, counted[-1] / 2)])


def _aligned(
    groups: list[RowGroup], method: str, dim: int | None, is_widened: bool, report: Report
) -> tuple[list[np.ndarray], np.ndarray | None]:
    comm, images = report.comm, [group.image for group in groups]
    usual = _common_dim(groups, method, dim)
    alone = on_first_rank(comm, is_isolated, images) if len(groups) > 1 else [False]
    if names := [group.title for group, is_alone in zip(groups, alone, strict=True) if is_alone]:
        raise InputError(
            f"{listed(names, 3)} and the other messages have no feature in common; workers who "
            "hold other columns of the same rows must share with one group="
        )
    wanted = _WIDENING * usual if is_widened and dim is None else usual
    maps, target = on_first_rank(comm, align, images, method, wanted)
    if maps[0].shape[1] < usual:
        report.warn(f"the messages span {maps[0].shape[1]} dimensions, not {usual}")
    report.facts["alignment"] = {
        "name": method,
        "dim": maps[0].shape[1],
        "misfit": misfit(images, maps),
    }
    return maps, target


def _stacked(
    comm: MPI.Intracomm, groups: list[RowGroup], maps: list[np.ndarray]
) -> tuple[RowLayout, np.ndarray, np.ndarray]:
    """The aligned rows and their outcomes, in the order of the messages. Empties the groups."""
    starts = offsets_of([group.n for group in groups])
    layout = in_whole_blocks(comm, int(starts[-1]))
    Z = np.empty((layout.n_local, maps[0].shape[1]))
    outcomes = np.empty((layout.n_local, groups[0].outcomes.shape[1]))
    for group, G, start in zip(groups, maps, starts.tolist(), strict=False):
        held = RowLayout.of(comm, len(group.rows))
        target = RowLayout(comm, (layout.offsets - start).clip(0, group.n))
        first = start + target.start - layout.start
        Z[first : first + target.n_local] = held.move(group.rows @ G, target)
        outcomes[first : first + target.n_local] = held.move(group.outcomes, target)
        group.rows = group.rows[:0].copy()
    return layout, Z, outcomes


def _principal_turn(layout: RowLayout, Z: np.ndarray) -> np.ndarray:
    """Turn Z to its own axes, in place, so that no model depends on the secret or on a tie."""
    scatter = Moments.of(Z, layout, with_scatter=True).scatter
    axes = on_first_rank(layout.comm, np.linalg.eigh, scatter)[1][:, ::-1]
    Z[:] = Z @ np.ascontiguousarray(axes)
    return axes * fix_signs(layout.comm, Z, layout.indices())


@dataclass(frozen=True, eq=False)
class _Borrowed(Model):
    """A scikit-learn estimator, which never leaves the master."""

    estimator: Any
    n_classes: int

    name = "scikit-learn"

    def scores(self, comm: MPI.Intracomm, Z: np.ndarray) -> np.ndarray:
        values = np.reshape(self.estimator.predict(Z) if len(Z) else [], (-1, 1)).astype(float)
        return (values == np.arange(self.n_classes)).astype(float) if self.n_classes else values


def _fit_borrowed(
    comm: MPI.Intracomm, estimator: Any, n_classes: int, Z: np.ndarray, outcomes: np.ndarray
) -> Model:
    from sklearn.base import clone

    Z, y = all_rows(comm, Z), all_rows(comm, outcomes[:, 0].astype(int if n_classes else float))
    return _Borrowed(on_first_rank(comm, clone(estimator).fit, Z, y), n_classes)


def _check_model(model: Any, target: str, sends_model: bool, allow_rows: bool) -> None:
    if isinstance(model, str):
        if model == "nearest" and sends_model and not allow_rows:
            raise InputError(
                "model='nearest' would send every worker the others' rows, which it can decode; "
                "give allow_rows=True if all have agreed to that"
            )
    elif not hasattr(model, "fit") or sends_model or target not in ("classes", "numeric"):
        raise InputError(
            f"model must be {' or '.join(MODELS_FOR[target])}; for classes and numbers it may be "
            "a scikit-learn estimator if returns='anchor-scores'"
        )


def _anchor_scores(comm: MPI.Intracomm, model: Model, rows: np.ndarray) -> np.ndarray:
    layout = RowLayout.even(comm, len(rows))
    return all_rows(comm, model.scores(comm, rows[layout.start : layout.stop]))


def combine(
    messages: Sequence[Any],
    *,
    model: Any = None,
    alignment: str = "svd",
    dim: int | None = None,
    penalty: float | None = None,
    returns: str | None = None,
    allow_rows: bool = False,
    random_state: Any = 0,
    comm: MPI.Intracomm | None = None,
) -> list[Reply]:
    """One reply for each message, or path of one. Collective. docs/collab.md has the options."""
    options = {"model": model, "alignment": alignment, "dim": dim, "penalty": penalty}
    comm, seed, report = begin_run(
        comm, options | {"returns": returns, "random_state": random_state}
    )
    check_choice("alignment", alignment, ALIGNMENTS)
    check_choice("returns", returns, (None, *RETURNS))
    dim = None if dim is None else check_count("dim", dim)
    penalty = None if penalty is None else check_positive("penalty", penalty)
    with report.stage("read"):
        groups = receive(comm, messages)
    senders = sorted((one for group in groups for one in group.senders), key=lambda one: one.place)
    first = senders[0].message
    model = MODELS_FOR[first.target][0] if model is None else model
    returns = report.facts["returns"] = _what_returns(returns, groups, alignment, model)
    gets_model = [returns != "anchor-scores" and not one.message.lacks_map for one in senders]
    _check_model(model, first.target, any(gets_model), allow_rows)
    with report.stage("align"):
        # A linear model learns each direction from the workers who kept it, so it takes more.
        is_widened = returns == "common-map" and model in LINEAR_MODELS
        maps, target = _aligned(groups, alignment, dim, is_widened, report)
        layout, Z, outcomes = _stacked(comm, groups, maps)
        turn = _principal_turn(layout, Z)
    with report.stage("model"):
        if isinstance(model, str):
            fitted = fit_model(
                model, first.target, first.n_classes, Z, outcomes, seed, report, penalty
            )
        else:
            fitted = _fit_borrowed(comm, model, first.n_classes, Z, outcomes)
            report.facts["model"] = {"name": fitted.name, "penalty": None}
    report.facts |= {"workers": len(senders), "rows": layout.n, "target": first.target}
    everything = [[one.message.id for one in senders], alignment, dim, report.facts["model"], seed]
    common: dict[str, Any] = {
        "study": first.study,
        "run": hashlib.sha256(repr(everything).encode()).hexdigest()[:32],
        "model_name": fitted.name,
        "n_workers": len(senders),
        "n_rows": layout.n,
    }
    if returns == "common-map" and target is not None:
        image, sent = on_first_rank(comm, fitted.folded, target @ turn)
        common |= {"common_image": image, "model": sent, "report": report.facts}
        return [Reply(message=one.message.id, **common) for one in senders]
    replies = {}
    for group, G in zip(groups, (G @ turn for G in maps), strict=True):
        for one in group.senders:
            own: dict[str, Any]
            if gets_model[one.place]:
                own = {"alignment": G[one.columns], "model": fitted, "n_parts": len(group.senders)}
            else:
                own = {"anchor_scores": _anchor_scores(comm, fitted, group.image @ G)}
            replies[one.place] = Reply(message=one.message.id, report=report.facts, **common, **own)
    return [replies[place] for place in range(len(senders))]
