"""Starting a study."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from hpcspec.collab.anchors import SMOTE_ROWS, smote_anchor
from hpcspec.collab.encoding import encode
from hpcspec.collab.maps import default_dim
from hpcspec.collab.matching import matched
from hpcspec.collab.papers import Study
from hpcspec.collab.reference import describe, warn_left_out
from hpcspec.collab.schema import Schema
from hpcspec.collab.secret import fresh_secret
from hpcspec.core.frame import as_frame
from hpcspec.core.options import begin_run, check_count
from hpcspec.linalg.replicated import on_first_rank
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.exchange import all_rows
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.random import RowSample
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout, dense

_FEWEST_PUBLIC_ROWS = 10


def _smote_rows(secret: bytes, schema: Schema, public: Any, report: Report) -> np.ndarray:
    comm = report.comm
    frame, _ = matched(as_frame(comm, public, "the public sample"), schema)
    layout = RowLayout.of(comm, frame.n_local)
    if layout.n < _FEWEST_PUBLIC_ROWS:
        raise InputError(f"a SMOTE anchor needs {_FEWEST_PUBLIC_ROWS} public rows, not {layout.n}")
    require_memory(comm, 48 * SMOTE_ROWS * schema.width, "a SMOTE anchor", "use the random one")
    picked = RowSample(comm, 0, layout.indices(), SMOTE_ROWS).local
    sample = all_rows(comm, dense(encode(layout, frame, schema, report)[picked]))
    return on_first_rank(comm, smote_anchor, secret, sample)


def start_study(
    secret: bytes, schema: Schema, dim: int | None, smote_from: Any, report: Report
) -> Study:
    """`init` with a given secret, which only a simulation may choose. Collective."""
    if dim is not None:
        dim = check_count("dim", dim)
    if (dim or 1) >= schema.freedom:
        raise InputError(
            f"a map of width {dim or 1} loses nothing, as the encoded features have rank "
            f"{schema.freedom} at most"
            + f"; give dim={schema.freedom - 1} or less"
            * (dim is not None)
        )
    anchor = None if smote_from is None else _smote_rows(secret, schema, smote_from, report)
    study = Study(secret=secret.hex(), schema=schema, dim=dim, anchor=anchor, report=report.facts)
    report.facts |= {"dim": dim or default_dim(schema), "anchor": study.anchor_kind}
    return study


def init(
    reference: Any,
    labels: Any = None,
    *,
    dim: int | None = None,
    smote_from: Any = None,
    comm: MPI.Intracomm | None = None,
    **options: Any,
) -> Study:
    """A new study with a fresh secret, for workers only. Collective.

    `reference` is a Schema, or a table that goes to `describe` with `labels` and the `options`.
    `smote_from` is a public table, near copies of whose rows become the anchor.
    """
    comm, _, report = begin_run(comm, {"dim": dim, "random_state": 0})
    if not isinstance(reference, Schema):
        reference = describe(reference, labels, comm=comm, **options)
    elif labels is not None or options:
        raise InputError(f"{next(iter(options), 'labels')}= does not apply to a schema; edit that")
    warn_left_out(reference, report)
    return start_study(fresh_secret(comm), reference, dim, smote_from, report)
