"""The parser and the merging that serve large files, on small ones."""

import numpy as np
import pytest
import scipy.sparse as sp

from hpcspec import InputError, gather_rows, read
from hpcspec.io import ReadOptions, delimited, merging, mirrored
from hpcspec.io.undirected import graph_from_edges
from hpcspec.parallel.rows import RowLayout
from tests.helpers import launch, lopsided


@pytest.fixture
def plain(monkeypatch):
    monkeypatch.setattr(delimited, "_PLAIN_FROM_BYTES", 0)


@pytest.fixture
def only_plain(plain, monkeypatch):
    monkeypatch.delattr(delimited._Parser, "_tidy_forms")


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:.3E}", "{:.6f}", "{:.21f}"])
def test_numbers_are_rounded_as_python_rounds_them(saved, only_plain, form):
    rng = np.random.default_rng(0)
    powers = rng.integers(-9, -3, 30_000) if "f" in form else rng.integers(-200, 9, 30_000)
    cells = [form.format(x) for x in (rng.standard_normal(30_000) * 10.0**powers).tolist()]
    cells[-6:] = "-0", ".5", "5.", "1e+200", "9999999999999999999", "9007199254740993.001"
    text = "\n".join(f"{a},{b}" for a, b in zip(cells[::2], cells[1::2], strict=True))
    assert read(saved("a.csv", text)).tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.mpi
@pytest.mark.parametrize(("separator", "point", "end"), [";,\n", ("\t", ".", "\r\n"), " .\n"])
def test_ids_and_unused_text_lie_among_the_numbers(
    saved, only_plain, small_blocks, separator, point, end
):
    rows = [["b", "id", "note", "a"], *([f"{i}.5", f"é{i}", "x", f"-{i * i}"] for i in range(40))]
    text = "".join(separator.join(row).replace(".", point) + end for row in rows)
    X, ids = read(f"{saved('a.csv', text)}:a,b", return_ids=True)
    assert gather_rows(X).tolist() == [[-i * i, i + 0.5] for i in range(40)]
    assert gather_rows(ids).tolist() == [f"é{i}" for i in range(40)]


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
@pytest.mark.parametrize("graph", [False, True])
def test_odd_lines_give_what_the_other_parsers_give(saved, monkeypatch, graph):
    def outcome(path, from_bytes):
        monkeypatch.setattr(delimited, "_PLAIN_FROM_BYTES", from_bytes)
        try:
            rows, ids = read(path, graph=graph, return_ids=True)
        except InputError as error:
            return str(error)
        return (rows.toarray() if graph else rows).tolist(), ids.tolist()

    cells = "|-|.|1e|1e999|5e-324|nan|1.5|-3|+4|007|1.2.3|#5|0x1|1,2|1\t1| 1|1\r2|1\n|\udcff"
    cells += '|"8"|9007199254740993|18446744073709551617'
    head = ("source,target,weight\n" if graph else "id,a,b\n") + "1,2,3.5\n4,5,6\n" * 101
    for cell in cells.split("|"):
        for line in (f"{cell},2,3", f"1,2,{cell}"):
            path = saved("a.csv", f"{head}{line}\n".encode(errors="surrogateescape"))
            assert outcome(path, 0) == outcome(path, 1 << 60), line


@pytest.mark.mpi
@pytest.mark.parametrize("has_ids", [False, True])
def test_missing_views_are_plain(saved, only_plain, has_ids):
    def table(name, lines):
        lines = [f"{i}," * has_ids + line for i, line in enumerate(lines)]
        return saved(name, "\n".join(["id," * has_ids + f"{name[0]}1,{name[0]}2", *lines]))

    gappy = table("a.csv", ["1.5,2", ",", "NA,NaN", "3,4.5", "nan,", "-7,0"])
    rows = gather_rows(read([gappy, table("b.csv", ["1.5,-2.5", "-1.5,2.5"] * 3)])[0])
    wanted = np.full((6, 2), np.nan)
    wanted[[0, 3, 5]] = [1.5, 2], [3, 4.5], [-7, 0]
    assert rows.tobytes() == wanted.tobytes()


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
@pytest.mark.parametrize("fill", [None, "mean"])
@pytest.mark.parametrize("n_views", [1, 2])
@pytest.mark.parametrize(("separator", "start"), [(",", ""), (",", "s,"), (" ", "")])
def test_gaps_give_what_the_other_parsers_give(saved, monkeypatch, fill, n_views, separator, start):
    def outcome(paths, from_bytes):
        monkeypatch.setattr(delimited, "_PLAIN_FROM_BYTES", from_bytes)
        try:
            return [rows.tobytes() for rows in read(paths, fill=fill)]
        except InputError as error:
            return str(error)

    def table(name, line):
        lines = ["a,b", *["1.5,2", "4,-5.5"] * 101, line, "7,8"]
        return saved(name, "".join(f"{start}{x}\n".replace(",", separator) for x in lines))

    other = table("b.csv", "1,1")
    for line in (",", ",1", "1,", "na,NA", "nan,2", "nano,", "n,n", "-,", "-nan,", "", ",,", ",\r"):
        paths = [table("a.csv", line), other][:n_views]
        assert outcome(paths, 0) == outcome(paths, 1 << 60), line


@pytest.mark.mpi
@pytest.mark.parametrize("rule", ["max", "sum"])
@pytest.mark.parametrize("flaw", [None, "order", "weight", "zero", "loop", "repeat", "mirror"])
def test_mirrored_rows_give_what_merging_gives(comm, monkeypatch, flaw, rule):
    upper = sp.triu(sp.random(30, 30, 0.3, random_state=0), 1)
    W = sp.csr_array(upper + upper.T).tocoo()
    edges = np.c_[W.row, W.col, W.data]
    pair = [0, np.flatnonzero((W.row == W.col[0]) & (W.col == W.row[0]))[0]]
    if flaw in ("weight", "zero"):
        edges[pair, 2] = (1, 2) if flaw == "weight" else 0
    elif flaw in ("loop", "repeat"):
        edges = np.r_[edges, edges[pair] if flaw == "repeat" else [[0, 0, 1], [0, 29, 1]]]
    elif flaw == "mirror":
        edges[0, 1] = np.setdiff1d(np.arange(1, 30), W.col[W.row == 0])[0]
    falling = np.lexsort((-edges[:, 1], edges[:, 0] * (-1 if flaw == "order" else 1)))
    i, j, weights = lopsided(edges[falling]).T
    given = RowLayout.even(comm, 30), i.astype(int), j.astype(int), weights
    assert (mirrored.rows_if_mirrored(*given) is None) == bool(flaw)
    found = graph_from_edges(*given, ReadOptions(symmetrise=rule))
    monkeypatch.setattr(mirrored, "rows_if_mirrored", lambda *_: None)
    wanted = graph_from_edges(*given, ReadOptions(symmetrise=rule))
    assert found.facts == wanted.facts
    for part in ("data", "indices", "indptr"):
        assert getattr(found.rows, part).tobytes() == getattr(wanted.rows, part).tobytes()


@pytest.mark.mpi
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("n", "is_weighted"), [(1, False), (50, False), (50, True), (10**6, True)])
def test_edges_are_merged_in_rounds(comm, monkeypatch, n, is_weighted, adds):
    for name, value in (("_BUCKET_ENTRIES", 99), ("_SPENT_BYTES", 999), ("_MOST_BUCKETS", 1)):
        monkeypatch.setattr(merging, name, value)
    rng = np.random.default_rng(0)
    vertices = np.sort(rng.choice(n, min(n, 30), replace=False))
    i, j = rng.integers(len(vertices), size=(2, 2000))
    weights = rng.random(2000) * (rng.random(2000) < 0.9) if is_weighted else np.ones(2000)
    directed = np.zeros((len(vertices),) * 2)
    (np.add if adds else np.maximum).at(directed, (i, j), weights * (i != j))
    wanted = directed + directed.T if adds else np.maximum(directed, directed.T)

    layout = RowLayout.of(comm, len(lopsided(np.empty(n, bool))))
    own = [part[comm.rank :: comm.size] for part in (vertices[i], vertices[j], weights)]
    rows, counts = merging.merged_edges(layout, *own[:2], own[2] if is_weighted else None, adds)
    assert sp.csr_array((rows.data, rows.indices, rows.indptr), rows.shape).has_canonical_format
    whole = gather_rows(rows)
    found = whole[vertices][:, vertices].toarray()
    np.testing.assert_allclose(found, wanted)
    assert np.array_equal(found, found.T)
    listed, arcs = np.count_nonzero(weights * (i != j)), np.count_nonzero(directed)
    assert counts == [(i == j).sum(), listed, arcs, whole.nnz // 2]
    assert whole.nnz == np.count_nonzero(wanted)


def test_reading_a_table_does_not_import_pandas(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,x,flag\n7,1.5,true\n9,2.5,false\n")
    script = f"import sys, hpcspec; hpcspec.read({str(path)!r}); assert 'pandas' not in sys.modules"
    job = launch(None, "-c", script)
    assert job.returncode == 0, job.stderr
