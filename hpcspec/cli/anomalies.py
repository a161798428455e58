"""`hpcspec anomalies`."""

from __future__ import annotations

import numpy as np

from hpcspec.cli.fitting import FittingJob
from hpcspec.cli.parser import Request
from hpcspec.parallel.rows import RowLayout


def run(request: Request) -> None:
    job = FittingJob(request)
    model, ids = job.fit(), job.data.ids
    layout = RowLayout.of(job.comm, len(model.labels_))
    job.facts["anomalies"] = []
    for subgraph in model.subgraphs_:
        rows = np.asarray(subgraph["members"])
        members = rows if ids is None else layout.fetch(ids, rows)
        job.facts["anomalies"].append({**subgraph, "members": members.tolist()})
    job.write(job.result, lambda: job.columns(None, model.labels_))
    job.sum_up()
