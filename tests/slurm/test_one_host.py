import csv
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.slurm.submitting import AWKWARD, evidence_of, run_here, stored

K = ["-k", "3"]
CMSE = ["--labels", "labels", "--dim", "2"]
STREAM = [*K, "--chunk-size", "100", "--n-passes", "2"]
COLONS = ["colons.txt", "--separator=:", "--header", "no", *K]
WORDS = {
    "cluster": [*COLONS, "-o", f"{AWKWARD}.h5"],
    "multiview": ["views.h5", *K, "-o", "multiview.h5"],
    "cmse": ["blobs.h5", *CMSE, "--grid", "2x1x1", "-o", "cmse.h5"],
    "sweep": [AWKWARD, "--neighbors", "5", "12", "--", "cluster", "blobs.h5", *K],
    "strong-scaling": [AWKWARD, "1e3", "block-model", "--degree", "30"],
    "weak-scaling": [AWKWARD, "500", "blobs", "-k", "4", "--", "-k", "4"],
}
# With the number of the save during which each is signalled.
INTERRUPTED = {
    "stream": (["views.h5", *STREAM, "--checkpoint-every", "0"], 10),
    "resumable": (["cluster", "blobs.h5", *K], 1),
}


@pytest.fixture(scope="module")
def interrupted(sites):
    """These go first, so that the other jobs work while they wait to be started again."""
    pausing, jobs = str(ROOT / "tests/slurm/pausing"), {}
    with ThreadPoolExecutor(len(sites) * len(INTERRUPTED)) as pool:
        for site in sites.values():
            for script, (words, save) in INTERRUPTED.items():
                result = f"{script}.h5"
                job = site.submit(
                    script, *words, "-o", result, PYTHONPATH=pausing, PAUSE_AT_SAVE=str(save)
                )
                jobs[site, script] = pool.submit(job.interrupt, result)
        yield jobs


@pytest.fixture(scope="module")
def queued(sites, data, interrupted):
    """All are submitted at once, so that one works while another starts."""
    jobs = {}
    for site in sites.values():
        np.savetxt(site.folder / "colons.txt", stored(data / "blobs.h5", "X"), delimiter=":")
        for script, words in WORDS.items():
            array = ["--array=1-2"] if script == "sweep" else []
            jobs[site, script] = site.submit(script, *words, options=["-n", "2", *array])
        missing = ["missing.h5", *K, "-o", "refused.h5"]
        jobs[site, "refused"] = site.submit("stream", *missing)
    return jobs


def test_every_script_is_submitted():
    assert {path.stem for path in ROOT.glob("jobs/*.sbatch")} == {*WORDS, *INTERRUPTED}


@pytest.mark.usefixtures("queued")
def test_a_signalled_stream_is_requeued_and_ends_as_an_unbroken_one(site, interrupted, tmp_path):
    unbroken = run_here(
        tmp_path, "cluster", site.folder / "views.h5", *STREAM, "--method", "imc-oirg"
    )
    job, result = interrupted[site, "stream"].result(), site.folder / "stream.h5"
    assert job.expect().field("Restarts") == ["1"]
    assert "hpcspec: stopped: after chunk" in job.log()
    assert evidence_of(result)["checkpoint"]["resumed_at"] > 0
    assert evidence_of(result)["ranks"] == 2
    np.testing.assert_array_equal(stored(result), unbroken)
    assert not (site.folder / f"hpcspec-{job.id}.ckpt").exists()


def test_one_clustering(site, queued, tmp_path):
    expected = run_here(tmp_path, "cluster", site.folder / COLONS[0], *COLONS[1:])
    assert queued[site, "cluster"].expect().field("Comment") == ["a site"]
    result = site.folder / f"{AWKWARD}.h5"
    assert (evidence_of(result)["ranks"], evidence_of(result)["threads"]) == (2, 1)
    np.testing.assert_array_equal(stored(result), expected)


def test_several_views(site, queued, tmp_path):
    expected = run_here(tmp_path, "cluster", site.folder / "views.h5", *K)
    queued[site, "multiview"].expect()
    assert evidence_of(site.folder / "multiview.h5")["ranks"] == 2
    np.testing.assert_array_equal(stored(site.folder / "multiview.h5"), expected)


def test_cmse_on_a_grid(site, queued, tmp_path):
    words = ["embed", site.folder / "blobs.h5", *CMSE, "--method", "cmse", "--solver", "dense"]
    expected = run_here(tmp_path, *words, name="embedding")
    assert "2x1x1" in queued[site, "cmse"].expect().log().replace(" ", "")
    np.testing.assert_allclose(stored(site.folder / "cmse.h5", "embedding"), expected, atol=1e-6)


def test_a_signalled_batch_method_is_requeued_and_keeps_its_steps(site, interrupted, tmp_path):
    expected = run_here(tmp_path, "cluster", site.folder / "blobs.h5", *K)
    job, result = interrupted[site, "resumable"].result(), site.folder / "resumable.h5"
    assert job.expect().field("Restarts") == ["1"]
    kept = {"file": f"hpcspec-{job.id}.ckpt", "resumed": ["neighbours"]}
    assert evidence_of(result)["checkpoint"] == kept
    np.testing.assert_array_equal(stored(result), expected)
    assert not (site.folder / f"hpcspec-{job.id}.ckpt").exists()


def test_a_sweep(site, queued):
    queued[site, "sweep"].expect()
    for task, neighbours in ((1, 5), (2, 12)):
        run = site.folder / AWKWARD / f"run-{task}"
        for facts in json.loads(run.with_suffix(".json").read_text()), evidence_of(f"{run}.h5"):
            assert (facts["ranks"], facts["neighbors"]["n_neighbors"]) == (2, neighbours)


@pytest.mark.parametrize(
    ("mode", "sizes", "ideal"), [("strong", [1000, 1000], 0.5), ("weak", [500, 1000], 1)]
)
def test_scaling(site, queued, mode, sizes, ideal):
    queued[site, f"{mode}-scaling"].expect()
    with open(site.folder / AWKWARD / f"{mode}.csv") as file:
        one, two = ({name: float(row[name] or 0) for name in row} for row in csv.DictReader(file))
    assert [one["ranks"], two["ranks"], one["samples"], two["samples"]] == [1, 2, *sizes]
    assert two["efficiency"] == pytest.approx(ideal * one["seconds"] / two["seconds"], rel=0.02)
    assert min(one["nmi"], two["nmi"]) > 0.9


def test_bad_input_ends_a_stream_with_one_message_and_no_requeue(site, queued):
    job = queued[site, "refused"].expect(status=2)
    assert job.log().count("hpcspec: error:") == 1
    assert job.field("Restarts") == ["0"]


def test_the_scripts_refuse_their_own_bad_arguments(sites):
    site = sites["srun"]
    sweep = site.submit("sweep", *WORDS["sweep"])
    scaling = site.submit("weak-scaling", "unmade", "a[$(touch run-as-code)]", "blobs")
    with pytest.raises(AssertionError, match='a lone ":"'):
        site.submit("cluster", "colons.txt", "--separator", ":")
    assert "2 values need --array=1-2" in sweep.expect(status=2).log()
    assert "give FOLDER SAMPLES KIND" in scaling.expect(status=2).log()


def test_a_mismatched_launcher_is_stopped_but_a_serial_command_runs(sites):
    site = sites["srun"]
    line = """
        source ./site.sh
        srun --mpi=none "$PYTHON" -P -m hpcspec cluster blobs.h5 -k 3 -o copies.h5
        [ $? = 2 ] && "$PYTHON" -P -m hpcspec cluster blobs.h5 -k 3 -o serial.h5
    """
    (site.folder / "the jobs/own.sbatch").write_text(f"#!/bin/bash{line}")
    assert site.submit("own").expect().log().count("srun --mpi=pmix") == 1
    assert not (site.folder / "copies.h5").exists()
    assert evidence_of(site.folder / "serial.h5")["ranks"] == 1
