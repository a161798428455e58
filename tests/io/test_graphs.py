import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcspec import InputError, gather_rows, local_rows, read
from hpcspec.io import ReadOptions, load_dataset, locate

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]

EDGES = "1 2 0.5\n2 10 1.5\n10 3 2\n3 1 4\n2 1 3\n"
W = [[0, 3, 4, 0], [3, 0, 0, 1.5], [4, 0, 0, 2], [0, 1.5, 2, 0]]
SAVED_OTHERWISE = {
    "clean": EDGES,
    "comments": "# a graph\n% of four\n" + EDGES.replace("10 3", "# more\n10 3"),
    "header": "id_1,id_2,strength\n" + EDGES.replace(" ", ","),
    "columns by name": "Weight;Target;Source\n0,5;2;1\n1,5;10;2\n2;3;10\n4;1;3\n3;1;2\n",
    "an index column": ",u,v,x\n0,1,2,0.5\n1,2,10,1.5\n2,10,3,2\n3,3,1,4\n4,2,1,3\n",
    "ragged spaces": EDGES.replace(" ", " \t ").replace("\n", " \r\n  "),
    "tabs and spaces": EDGES.replace(" ", "\t").replace("\t", " ", 1),
    "ids as floats": "1.0 2e0 0.5\n2.0 1e1 1.5\n10.0 3.0 2\n3.0 1.0 4\n2.0 1.0 3\n",
    "gzip": gzip.compress(EDGES.encode()),
}


def load(comm, path, truth=None, **options):
    labels = {"truth": locate(comm, truth)} if truth else {}
    return load_dataset(comm, locate(comm, path), ReadOptions(graph=True, **options), labels)


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_an_edge_list_saved_another_way_gives_the_clean_graph(saved, form):
    rows, ids = read(saved("g.txt", SAVED_OTHERWISE[form]), graph=True, return_ids=True)
    assert gather_rows(rows).toarray().tolist() == W
    assert ids.tolist() == local_rows([1, 2, 3, 10])


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(0, 3)), min_size=2),
    st.sampled_from(["max", "sum"]),
    st.sampled_from([(0, 1), (-3, 2), (2**31 - 2, 1), (5, 2**40), (2**64, 10**19)]),
)
def test_merging_and_counts_follow_the_rule(comm, saved, small_blocks, edges, rule, spacing):
    first, step = spacing
    text = "".join(f"{first + step * i} {first + step * j} {w}\n" for i, j, w in edges)
    data = load(comm, saved("g.txt", text), symmetrise=rule, header=False)
    vertices = sorted({end for edge in edges for end in edge[:2]})
    expected = np.zeros((8, 8))
    arcs = [(i, j, w) for i, j, w in edges if i != j and w]
    for i, j, w in arcs:
        merged = max(expected[i, j], w) if rule == "max" else expected[i, j] + w
        expected[i, j] = expected[j, i] = merged
    distinct = {arc[:2] for arc in arcs}
    assert np.array_equal(gather_rows(data.rows).toarray(), expected[np.ix_(vertices, vertices)])
    assert list(map(int, gather_rows(data.ids))) == [first + step * v for v in vertices]
    assert data.facts["self_edges"] == sum(i == j for i, j, _ in edges)
    assert data.facts["repeated_edges"] == len(arcs) - len(distinct)
    assert data.facts["reciprocal_edges"] == sum((j, i) in distinct for i, j in distinct) // 2


def test_ids_above_32_bits_are_not_wrapped(saved):
    ids = [1, 2**31, 2**32 + 1, 2**63 - 1]
    text = f"{ids[0]} {ids[1]}\n{ids[2]} {ids[3]}\n"
    rows, found = read(saved("g.txt", text), graph=True, return_ids=True)
    assert gather_rows(found).tolist() == ids
    assert gather_rows(rows).indices.tolist() == [1, 0, 3, 2]


def test_names_as_ids(comm, saved):
    data = load(comm, saved("g.csv", "from,to\nzoë,Al B\n#tag,zoe\u0308\nAl B,007\nal b,007\n"))
    assert gather_rows(data.ids).tolist() == ["#tag", "007", "Al B", "al b", "zoë"]
    assert data.facts["edges"] == 4
    assert "'Al B' and 'al b'" in data.warnings[0]


def test_a_late_name_among_numbers_is_kept_and_pointed_out(comm, saved):
    data = load(comm, saved("g.txt", "".join(f"{i} {i + 1}\n" for i in range(300)) + "7 smith97"))
    assert data.facts["edges"] == 301
    assert "'smith97'" in data.warnings[0]


def test_shards_are_one_graph(comm, saved):
    lines = EDGES.splitlines(keepends=True)
    saved("parts/part-1.txt", "src dst w\n" + "".join(lines[:3]).rstrip())
    saved("parts/part-2.txt", "")
    saved("parts/_SUCCESS", "done")
    folder = saved("parts/part-10.txt.gz", gzip.compress("".join(lines[3:]).encode())).parent
    assert gather_rows(read(folder, graph=True)).toarray().tolist() == W
    truth = saved("parts/truth.txt", "1 a\n2 a\n3 b\n10 b\n")
    assert gather_rows(read(folder / "part-*", graph=True)).toarray().tolist() == W
    assert gather_rows(load(comm, folder, truth).rows).toarray().tolist() == W
    with pytest.raises(InputError, match="truth.txt has other columns"):
        read(folder, graph=True)


def test_a_line_of_sizes_is_not_an_edge(comm, saved):
    ring = "".join(f"{20 + i} {20 + (i + 1) % 9}\n" for i in range(9))
    data = load(comm, saved("g.txt", "9 9\n" + ring))
    assert gather_rows(data.ids).tolist() == list(range(20, 29))
    assert "numbers of vertices and edges" in data.warnings[0]


def test_adjacency_matrices_follow_the_same_rule(comm, saved):
    A = np.triu(W) + np.diag([1, 0, 0, 0])
    for path in (
        saved("a.npy", lambda p: np.save(p, A)),
        saved("a.txt", lambda p: np.savetxt(p, A)),
    ):
        data = load(comm, path)
        assert gather_rows(data.rows).toarray().tolist() == W
        assert data.facts["self_edges"] == 1
    with pytest.raises(InputError, match="weight -2 at row 2, column 3"):
        load(comm, saved("a.npy", lambda p: np.save(p, np.where(A == 2, -2, A))))
    with pytest.raises(InputError, match="4 x 3"):
        load(comm, saved("a.npy", lambda p: np.save(p, A[:, :3])))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EDGES + "3 2 -1\n", r"line 6 \(row 6\), column 3: -1 is below 0"),
        (EDGES + "3 2\n", "line 6 .* has 2"),
        (EDGES + "NA 2 1\n", "line 6 .* missing"),
        ("1 2 1700000000\n2 3 1700000050\n", "seems to hold times"),
        ("0.5 1.5\n2.5 1\n", "no vertex id"),
        ("1 2 1 7\n2 3 1 9\n", "may be the weight"),
        ("follower followed\nann bob\nbob cy\ncy ann\n", "column names or data"),
        ("# nothing\n", "no edges"),
        ("1\n2\n", "one column"),
    ],
    ids=range(9),
)
def test_a_faulty_or_ambiguous_edge_list_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved("g.txt", text), graph=True)


def test_the_weight_column_can_be_chosen(saved):
    path = saved("g.txt", "1 2 5 1700000000\n2 3 6 1700000050\n")
    assert gather_rows(read(path, graph=True, edge_weight=3)).data.tolist() == [5, 5, 6, 6]
    assert gather_rows(read(path, graph=True, edge_weight="none")).data.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("name", "truth", "vertices", "edges", "loops", "classes"),
    [
        ("csv/facebook_edges.csv", "csv/facebook_target.csv:page_type", 22470, 170823, 179, 4),
        (
            "snap/email-Eu-core.txt",
            "snap/email-Eu-core-department-labels.txt",
            1005,
            16064,
            642,
            42,
        ),
        ("graphchallenge/50000_nodes", "graphchallenge/50000_nodes/*true*", 50000, 1011755, 0, 44),
        ("snap/CA-GrQc.txt", None, 5242, 14484, 12, None),
        ("snap/com-dblp.ungraph.txt.gz", None, 317080, 1049866, 0, None),
        ("mtx/netscience.mtx", None, 1589, 2742, 0, None),
    ],
)
def test_public_graphs(comm, public_data, name, truth, vertices, edges, loops, classes):
    data = load(comm, public_data / "graphs" / name, truth and public_data / "graphs" / truth)
    assert (data.rows.shape[1], data.facts["edges"]) == (vertices, edges)
    assert data.facts["self_edges"] == loops
    if truth:
        assert len(set(gather_rows(data.labels["truth"]))) == classes
