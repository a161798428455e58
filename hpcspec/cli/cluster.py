"""`hpcspec cluster`."""

from __future__ import annotations

from hpcspec import metrics
from hpcspec.cli.job import Job
from hpcspec.cli.parser import Request
from hpcspec.io.dataset import is_unlabelled
from hpcspec.parallel.errors import InputError


def run(request: Request) -> None:
    job = Job(request)
    truth = job.data.labels.get("truth")
    if truth is not None:
        labelled = job.comm.allreduce(int((~is_unlabelled(truth)).sum()))
        if not labelled:
            raise InputError(f"--truth {request.labels['truth']} gives no sample a class")
    estimator = job.fit()
    labels = estimator.labels_
    if truth is not None:
        scores = (metrics.accuracy, metrics.nmi, metrics.ari)
        job.facts["scores"] = {score.__name__: score(truth, labels, job.comm) for score in scores}
        job.facts["scores"]["labelled"] = labelled
    job.write(estimator, labels, {"label": labels})
    job.sum_up()
