import pytest

from hpcspec.io import blocks


@pytest.fixture
def saved(comm, mpi_tmp_path):
    """saved(name, content) writes text, or calls content(path), on one rank and gives the path."""

    def save(name, content):
        path = mpi_tmp_path / name
        comm.Barrier()
        if comm.rank == 0:
            path.parent.mkdir(exist_ok=True)
            if callable(content):
                content(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        comm.Barrier()
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file cross many block borders."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 97)
    monkeypatch.setattr(blocks, "_LOOKAHEAD_BYTES", 64)
