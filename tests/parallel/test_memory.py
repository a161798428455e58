import numpy as np
import pytest

import hpcspec
from hpcspec import InputError
from hpcspec.parallel import cgroups, memory

MB = 10**6
JOB = "slurm/uid_7/job_12"
VERSIONS = {
    1: ("4:cpu,memory:", "cgroup cgroup rw,cpu,memory", "memory.limit_in_bytes", 2**63 - 4096),
    2: ("0::", "cgroup2 cgroup2 rw", "memory.max", "max"),
}
STATISTICS = {
    1: "rss 5\nshmem 5\ntotal_cache 999000000\ntotal_rss_huge 5\ntotal_rss {}\ntotal_shmem {}\n",
    2: "anon_thp 5\nanon {}\nfile 999000000\nshmem {}\n",
}


@pytest.fixture(params=VERSIONS)
def confine(request, tmp_path, monkeypatch, comm):
    """Puts this process in the last of some groups, each with its limit and its held bytes."""
    line, kind, limit_file, no_limit = VERSIONS[request.param]
    mount, process = comm.bcast(tmp_path / "mount"), tmp_path / f"process-{comm.rank}"

    def confine(groups, mounted_from="/"):
        for name, (limit, held) in groups.items():
            (mount / name).mkdir(parents=True, exist_ok=True)
            (mount / name / limit_file).write_text(f"{limit or no_limit}\n")
            statistics = STATISTICS[request.param].format(held * 3 // 4, held // 4)
            (mount / name / "memory.stat").write_text(statistics)
        process.mkdir()
        (process / "cgroup").write_text(f"5:pids:/elsewhere\n{line}{mounted_from}{name}\n")
        (process / "mountinfo").write_text(
            "1 0 0:1 / /nowhere rw - cgroup cgroup rw,pids\n"
            f"2 0 0:2 {mounted_from} {mount} rw shared:9 - {kind}\n"
        )
        monkeypatch.setattr(cgroups, "PROCESS", process)
        comm.Barrier()

    return confine


@pytest.mark.mpi
def test_ranks_share_what_is_left_of_a_jobs_limit(comm, confine):
    task = f"{JOB}/step_0/task_{comm.rank}"
    confine({"slurm": (9000 * MB, 0), JOB: (160 * MB, 40 * MB), task: (None, 8 * MB)})
    assert memory.memory_per_rank(comm) == 120 * MB // comm.size


@pytest.mark.mpi
def test_a_limit_for_each_task_is_not_divided(comm, confine):
    confine({JOB: (1000 * MB, 0), f"{JOB}/task_{comm.rank}": ((50 + comm.rank) * MB, 8 * MB)})
    assert memory.memory_per_rank(comm) == 42 * MB


@pytest.mark.parametrize("mounted_from", ["/", "/docker/abc/"])
def test_a_containers_limit_is_at_the_top_of_its_mount(comm, confine, mounted_from):
    confine({"": (100 * MB, 20 * MB), "inner": (None, 0)}, mounted_from)
    assert memory.memory_per_rank(comm) == 80 * MB


def test_without_a_limit_the_host_counts(confine):
    confine({JOB: (None, 40 * MB)})
    assert cgroups.room_in_groups() == {}


def test_reading_is_refused_under_a_jobs_limit(confine, tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((1000, 625)))
    confine({JOB: (10 * MB, 8 * MB)})
    with pytest.raises(
        InputError, match=r"0.005 GB on one rank, but 0.002 GB .* 3 ranks .* 3 hosts"
    ):
        hpcspec.read(tmp_path / "rows.npy")


def test_the_search_counts_its_copy_of_wide_rows(monkeypatch):
    monkeypatch.setattr(memory, "memory_per_rank", lambda _: MB)
    with pytest.raises(InputError, match="the work on 1,000 rows .* GB"):
        model = hpcspec.SpectralClustering(2, metric="cosine")
        model.fit(np.random.default_rng(0).random((1000, 2500)))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("replicated", "remedy", "advice"),
    [
        (0, "use more hosts", "at least 120 ranks with that much each, on {hosts} hosts"),
        (4 * MB, "use more hosts", "at least 200 ranks with that much each, on {more} hosts"),
        (10 * MB, "use more hosts", "however many there are"),
        (0, "ask for less", "; ask for less$"),
    ],
)
def test_a_refusal_names_the_ranks_that_would_serve(comm, monkeypatch, replicated, remedy, advice):
    monkeypatch.setattr(memory, "memory_per_rank", lambda _: 10 * MB)
    advice = advice.format(hosts=120 // comm.size, more=-(-200 // comm.size))
    needed = replicated + 1200 * MB / comm.size
    with pytest.raises(InputError, match=advice):
        memory.require_memory(comm, needed, "this", remedy, replicated=replicated)
