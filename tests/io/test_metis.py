import pytest
import scipy.sparse as sp

from hpcspec import InputError, read
from tests.graphs import cycle, hypercube, path


def metis_text(W, flags):
    lines = ["% a comment", f"{W.shape[0]} {W.nnz // 2} {flags}"]
    for row in sp.lil_array(W).rows:
        ends = [f"{j + 1} 2" if flags.endswith("1") else str(j + 1) for j in row]
        lines.append(" ".join(["5"] * (flags == "010") + ends))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("name", ["mesh.graph", "mesh.txt"])
@pytest.mark.parametrize("flags", ["", "0", "1", "010"])
@pytest.mark.parametrize(
    "W", [cycle(5), cycle(300), hypercube(3), sp.block_diag([path(9), sp.csr_array((2, 2))], "lil")]
)
def test_a_metis_file_is_never_read_as_edges(tmp_path, name, flags, W):
    (tmp_path / name).write_text(metis_text(W, flags))
    with pytest.raises(InputError, match="METIS files are not supported"):
        read(tmp_path / name, graph=True)


def test_an_edge_list_with_the_counts_of_a_metis_file_is_read(tmp_path):
    (tmp_path / "edges.txt").write_text("4 4\n2 3\n3 4\n4 1\n1 2\n")
    assert (read(tmp_path / "edges.txt", graph=True) != cycle(4)).nnz == 0
