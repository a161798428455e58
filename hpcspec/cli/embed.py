"""`hpcspec embed`."""

from __future__ import annotations

from hpcspec.cli.fitting import FittingJob
from hpcspec.cli.parser import Request


def run(request: Request) -> None:
    job = FittingJob(request)
    model = job.fit(*job.data.labels.values())
    job.facts["dimensions"] = model.embedding_.shape[1]
    labels = getattr(model, "transduction_", None)
    job.write(job.result, lambda: job.columns(model.embedding_, labels))
    job.sum_up()
