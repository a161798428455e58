import pytest
import scipy.sparse as sp

from hpcspec import InputError, gather_rows, read
from tests.graphs import cycle, hypercube, path
from tests.io.files import metis_text

STAR = sp.lil_array((90, 90))  # One line is longer than several blocks.
STAR[40, :40] = STAR[40, 41:] = 1
GRAPHS = [cycle(5), cycle(300), hypercube(3), sp.block_diag([path(9), sp.csr_array((2, 2))])]


@pytest.mark.mpi
@pytest.mark.parametrize("W", [*GRAPHS, STAR + STAR.T])
def test_a_metis_file_is_read_whatever_its_name(saved, small_blocks, W):
    for name, flags in [("a.graph", ""), ("a.txt", "0"), ("b.txt", "1"), ("b.graph", "111")]:
        weighted = sp.csr_array(W) * (2.5 if flags.endswith("1") else 1)
        rows = read(saved(name, metis_text(weighted, flags)), graph=True, symmetrise="sum")
        assert (gather_rows(rows) != weighted).nnz == 0


def test_comments_line_ends_and_several_vertex_weights(saved):
    text = "3 2 010 2\r\n7 8 2\r\n% the middle\r\n 7\t8  1 3 \r\n7 8 2\r\n\r\n"
    assert (gather_rows(read(saved("g.mgraph", text))) != path(3)).nnz == 0


@pytest.mark.parametrize("weight", ["+2", "1e-300", "9007199254740993", "0.1" + "3" * 30])
def test_weights_are_rounded_as_python_rounds_them(saved, weight):
    rows = read(saved("g.graph", f"2 1 1\n% é\n2.0 {weight}\n1 {weight}"))
    assert gather_rows(rows).data.tolist() == [float(weight)] * 2


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\n2\n1 4\n2\n", "line 3: '4' is not a vertex from 1 to 3"),
        ("3 2\n2\n1 x\n2\n", "line 3: 'x' is not a number"),
        ("3 2 1\n2 1\n1 1 3\n2 1\n", "line 3: its last neighbour has no weight"),
        ("3 2\n2\n1 3\n", "promises 3 vertices and 2 edges"),
        ("999999999999 1\n2\n1\n", "promises 999,999,999,999 vertices"),
        ("3 2\n2\n1 3\n1\n", "2 edges at only one of their ends"),
        ("a b\nb c\n", "if it is an edge list, give graph=True and header=False"),
    ],
)
def test_a_faulty_file_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved("g.graph", text), graph=True)


def test_an_edge_list_with_the_counts_or_suffix_of_a_metis_file_is_read(saved):
    for name, options in [("edges.txt", {}), ("edges.graph", {"header": False})]:
        rows = read(saved(name, "4 4\n2 3\n3 4\n4 1\n1 2\n"), graph=True, **options)
        assert (gather_rows(rows) != cycle(4)).nnz == 0
