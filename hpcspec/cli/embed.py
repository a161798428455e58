"""`hpcspec embed`."""

from __future__ import annotations

from hpcspec.cli.job import Job
from hpcspec.cli.parser import Request


def run(request: Request) -> None:
    job = Job(request)
    estimator = job.fit(*job.data.labels.values())
    embedding = estimator.embedding_
    job.facts["dimensions"] = embedding.shape[1]
    columns = {f"dim_{number}": column for number, column in enumerate(embedding.T, start=1)}
    labels = getattr(estimator, "transduction_", None)
    if labels is not None:
        columns["label"] = labels.reshape(-1)
    job.write(estimator, labels, columns)
    job.sum_up()
