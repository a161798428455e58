"""A few of the trials of `python -m tests.faults`."""

import pytest

from tests.helpers import launch


def trials(*words):
    job = launch(None, "-m", "tests.faults", *words)
    if job.returncode == 77:
        pytest.skip("there is no mount namespace for a small disk")
    return job


def test_a_compressed_file_survives_a_kill_an_exception_and_a_full_disk():
    job = trials("--workloads", "compress", "--trials", "3", "--seed", "1")
    assert job.returncode == 0, job.stdout + job.stderr
    assert "3 trials, 0 with a problem" in job.stdout


def test_the_trials_notice_a_careless_program():
    job = trials("--workloads", "careless", "--trials", "1", "--kinds", "fill")
    assert job.returncode == 1
    for problem in ("2 tracebacks", "a damaged result", "left ['out.csv.part']"):
        assert problem in job.stdout
