"""`hpcspec cluster`."""

from __future__ import annotations

from hpcspec.cli.fitting import FittingJob
from hpcspec.cli.parser import Request
from hpcspec.cli.scores import Scorer


def run(request: Request) -> None:
    job = FittingJob(request)
    scorer = Scorer(job)
    model = job.fit()
    scorer.score(model.labels_, job.facts.get("sweep") or job.facts["clusters"])
    job.write(job.result, lambda: job.columns(None, model.labels_, model.n_clusters_))
    job.sum_up()
