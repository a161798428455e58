import pytest

from hpcspec.cli import main
from tests.cli.inputs import write_inputs


@pytest.fixture
def run(comm, mpi_tmp_path, monkeypatch, capsys):
    """run(line) gives the status, and what all ranks together printed."""
    if comm.rank == 0:
        write_inputs(mpi_tmp_path)
    comm.Barrier()
    monkeypatch.chdir(mpi_tmp_path)

    def run_line(line):
        status = main(line.split())
        return status, *map(comm.allreduce, capsys.readouterr())

    return run_line
