import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import hpcspec
from tests.cli.inputs import CLASSES, HUGE, POINTS, rows_of

pytestmark = pytest.mark.mpi

CODES = np.arange(60) // 20
NEW = np.vstack([POINTS[[50, 5, 30]] + 0.2, [500, 500, 0, 0]])


@pytest.fixture
def table(comm):
    def write(name, columns, header=True):
        rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
        if comm.rank == 0:
            Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))

    return write


def named(points, order="abcd"):
    return {name: points[:, "abcd".index(name)] for name in order}


def column(name, path="new.csv"):
    return [row[name] for row in rows_of(path)]


def test_columns_are_matched_by_name(run, table):
    others = {"code": np.arange(60) * 7 % 60, "grade": 1000 * CODES, "mass": 1e4 * (CODES % 2)}
    table("fit.csv", {**others, **named(POINTS)})
    line = "cluster fit.csv -k 3 --id-column code --truth grade --ignore mass --keep-model -o m.h5"
    assert run(line)[0] == 0
    others = {"mass": [0, 1e5, 0, 0], "code": [9, 8, 70, 6], "grade": [2000, 0, 1000, ""]}
    table("more.csv", {**named(NEW, "dbca"), **others})
    status, output, errors = run("predict m.h5 more.csv -o new.csv")
    assert (status, list(rows_of("new.csv")[0])) == (0, ["id", "label", "outlier"])
    assert (column("id"), column("label")[:3]) == (["9", "8", "70", "6"], ["2", "0", "1"])
    assert column("outlier") == ["0", "0", "0", "1"]
    assert ("4 samples, 1 outlier" in output, "1 of 4 new rows" in errors) == (True, True)

    scores = json.loads(run("predict m.h5 more.csv --truth grade --json -o new.h5")[1])["scores"]
    assert scores == {"accuracy": 1, "nmi": 1, "ari": 1, "labelled": 3}
    with h5py.File("new.h5") as file:
        assert set(file) == {"ids", "labels", "embedding", "outliers", "evidence"}

    table("renamed.csv", {name.upper() * 2: values for name, values in named(NEW, "badc").items()})
    assert (
        "lacks columns that the model was fitted on" in run("predict m.h5 renamed.csv -o x.csv")[2]
    )
    for source in ("renamed.csv:AA,BB,CC,DD", "more.csv:d,c,b,a"):
        assert run(f"predict m.h5 {source} -o new.csv")[0] == 0
        assert column("label")[:3] == ["2", "0", "1"]


def test_columns_without_names_are_matched_by_place(run, table):
    table("fit.csv", {"truth": 1000 * CODES, **named(POINTS)}, header=False)
    assert run("cluster fit.csv -k 3,2 --truth 1 --keep-model -o m.h5")[0] == 0
    for columns in (named(NEW), {"truth": [0, 9000, 0, 0], **named(NEW)}):
        table("more.csv", columns, header=False)
        assert run("predict m.h5 more.csv -o new.csv")[0] == 0
        assert list(rows_of("new.csv")[0]) == ["label_3", "label_2", "outlier"]
        assert column("label_3")[:3] == ["2", "0", "1"]


@pytest.mark.parametrize("options", ["--ignore kind --keep-model", "--method cmse --labels kind"])
def test_the_training_table_gets_its_own_result_back(run, options):
    assert run(f"embed blobs.csv --neighbors 25 --scale standard {options} -o m.h5")[0] == 0
    assert run("predict m.h5 blobs.csv -o new.h5")[0] == 0
    with h5py.File("m.h5") as fitted, h5py.File("new.h5") as new:
        np.testing.assert_allclose(new["embedding"], fitted["embedding"], atol=1e-12)
        assert np.array_equal(new["ids"], fitted["ids"])
        assert "cmse" not in options or new["labels"].asstr()[:].tolist() == CLASSES.tolist()


def test_a_model_from_python_serves_the_command(run, comm):
    model = hpcspec.SpectralClustering(3).fit(hpcspec.local_rows(POINTS))
    hpcspec.save(model, "m.h5")
    assert "go by their order" in run("predict m.h5 blobs.csv -o new.csv")[2]
    assert column("label") == list(map(str, CODES))


def test_new_vertices_come_from_an_edge_list(run, comm):
    edges = [(7, HUGE + 1), (HUGE + 2, 7), (7, HUGE + 11), (HUGE + 8, 3), (3, 5), (HUGE, HUGE + 1)]
    if comm.rank == 0:
        np.savetxt("more.txt", edges, "%d")
        np.savetxt("strangers.txt", [(1, 2), (2, 3)], "%d")
        np.save("rows.npy", np.eye(12)[[11, 0]])
    assert run("cluster graph.txt --graph -k 2 -o m.h5")[0] == 0
    status, _, errors = run("predict m.h5 more.txt -o new.csv")
    assert (status, "two new vertices are not used: 1" in errors) == (0, True)
    found = [tuple(map(int, row.values())) for row in rows_of("new.csv")]
    assert found == [(3, 1, 0), (5, 0, 1), (7, 0, 0)]
    assert run("predict m.h5 rows.npy --graph -o new.csv")[0] == 0
    assert column("label") == ["1", "0"]
    assert "no new vertex" in run("predict m.h5 graph.txt --graph -o new.csv")[2]
    assert column("label") == ["0"] * 6 + ["1"] * 6
    assert "is among the model's" in run("predict m.h5 strangers.txt -o new.csv")[2]


def test_new_edges_are_weighed_as_the_fitted_ones_were(run, comm):
    if comm.rank == 0:
        triangles = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5), (2, 3)]
        np.savetxt("old.txt", [(*edge, 2) for edge in triangles], "%d")
        np.savetxt("more.txt", [(9, 0, 1), (9, 1, 1), (9, 5, 50)], "%d")
        np.savetxt("plain.txt", [(9, 0), (9, 1), (9, 5)], "%d")
    for flag, label in (("--edge-weight none", "0"), ("", "1")):
        assert run(f"cluster old.txt --graph -k 2 {flag} -o m.h5")[0] == 0
        assert run("predict m.h5 more.txt -o new.csv")[0] == 0
        assert column("label") == [label]
    assert "has no weights, unlike" in run("predict m.h5 plain.txt -o new.csv")[2]


def test_what_cannot_be_predicted_is_one_line(run):
    for line in ("cluster -k 3 -o bare.h5", "embed --keep-model -o map.h5", "graph -o graph.h5"):
        assert run(f"{line} blobs.csv")[0] == 0
    for line, message in [
        ("bare.h5 blobs.csv -o new.csv", "again with --keep-model"),
        ("graph.h5 blobs.csv -o new.csv", "holds no model"),
        ("old.h5 blobs.csv -o new.csv", "not an HDF5 file"),
        ("absent.h5 blobs.csv -o old.h5", "cannot read absent.h5"),
        ("map.h5 blobs.csv -o map.h5", "also an input"),
        ("map.h5 three.npy -o new.csv", "fitted on 4 features"),
        ("map.h5 nan.npy -o new.csv", "NaN at row 60"),
        ("map.h5 blobs.csv --truth kind -o new.csv", "no classes"),
        ("map.h5 graph.txt --graph -o new.csv", "--graph does not apply"),
    ]:
        status, output, errors = run(f"predict {line}")
        assert (status, output, errors.count("\n")) == (2, "", 1)
        assert message in errors
    assert not Path("new.csv").exists()
