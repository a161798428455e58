"""Reads and clusters each input under the meter: counts_worker.py JOB. See worker.py."""

from __future__ import annotations

import ctypes
import gc
import json
import sys
import warnings
from typing import Any

import numpy as np
from counts_meter import METER, CountedComm, install

import hpcspec
from hpcspec.linalg.adjacency import Adjacency


def _rows_that_others_need(graph: Adjacency) -> int:
    """The pairs of a row here and another rank that holds a neighbour of it."""
    layout = graph.layout
    owners = np.searchsorted(layout.offsets[1:], graph.halo.indices[graph.columns], side="right")
    rows = np.repeat(np.arange(layout.n_local), np.diff(graph.indptr))
    return len(np.unique((rows * layout.comm.size + owners)[owners != layout.comm.rank]))


def _product_facts() -> dict[str, float]:
    """The last product with the whole graph, and how many there were."""
    row_bytes, sent = METER.products[-1]
    needed = row_bytes * _rows_that_others_need(METER.graph)
    most = row_bytes * len(METER.graph.columns)
    return {"count": len(METER.products), "sent": sent, "needed": needed, "most": most}


def _fitted(comm: CountedComm, path: str, count: int) -> Any:
    X = hpcspec.read(path, comm=comm)
    affinity = "precomputed" if path.endswith(".npz") else "nearest_neighbors"
    return hpcspec.SpectralClustering(count, affinity=affinity, comm=comm).fit(X)


def _counted(comm: CountedComm, path: str, small: str, count: int) -> Any:
    _fitted(comm, small, count)  # Idle memory includes the loaded kernels.
    METER.restart()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    METER.restart()
    model = _fitted(comm, path, count)
    METER.turn_to("end")
    stages = {name: dict(stage) for name, stage in METER.stages.items() if name != "end"}
    product = _product_facts()
    labels = hpcspec.gather_rows(model.labels_)
    if comm.rank == 0:
        np.save(f"{path}.labels.npy", labels)
    return comm.gather({"stages": stages, "product": product})


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    warnings.simplefilter("ignore", hpcspec.DataWarning)
    hpcspec.SpectralClustering, hpcspec.read  # noqa: B018  The meter wraps what is imported.
    world = install()
    facts = {"runs": [_counted(world, *each) for each in job["options"]["inputs"]]}
    if world.rank == 0:
        np.savez(job["output"], facts=json.dumps(facts), output=[])
