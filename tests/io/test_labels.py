import numpy as np
import pytest

from hpcspec import InputError, gather_rows
from hpcspec.io import ReadOptions, load_dataset, locate

pytestmark = pytest.mark.mpi

RING = "1 2\n2 3\n3 10\n10 1\n"
COLOURS = ["red", "blue", "blue", "red"]


def labels_of(comm, samples, truth):
    options = ReadOptions(graph=samples.suffix == ".txt")
    data = load_dataset(comm, locate(comm, samples), options, {"truth": locate(comm, truth)})
    assert len(data.labels["truth"]) == data.rows.shape[0]
    return gather_rows(data.labels["truth"]).tolist(), data.warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10 red\n3 blue\n1 red\n2 blue\n2 blue\n", COLOURS),
        ("Class;Note;Node\nred;;10\nblue;x;3\nred;;1.0\nblue;;002\n", COLOURS),
        ("10,red\n77,green\n2,blue\n", ["", "blue", "", "red"]),
        ("10 7\n1 5\n2 5\n3 -1\n", [5, 5, -1, 7]),
        ("red\nblue\nblue\nred\n\n", COLOURS),
        ("colour\nred\nblue\n\nblue\nred\n", COLOURS),
        ("\nblue\n?\nred\n", ["", "blue", "", "red"]),
        ("type A\ntype B\ntype B\ntype A\n", ["type A", "type B", "type B", "type A"]),
        ("0\n5\n0\n5\n7\n", [5, 0, 5, 7]),
    ],
    ids=range(9),
)
def test_labels_are_matched_by_id_or_by_position(comm, saved, text, expected):
    assert labels_of(comm, saved("g.txt", RING), saved("y.csv", text))[0] == expected


@pytest.mark.parametrize("base", [0, 1])
def test_ids_count_the_rows_of_samples_that_have_none(comm, saved, base):
    samples = saved("x.npy", lambda path: np.save(path, np.eye(4)))
    text = "".join(f"{base + row},{COLOURS[row]}\n" for row in (2, 0, 3, 1))
    assert labels_of(comm, samples, saved("y.csv", text))[0] == COLOURS
    with pytest.raises(InputError, match="from 0 or from 1"):
        labels_of(comm, samples, saved("y.csv", "1,red\n2,blue\n"))


def test_a_table_is_joined_on_its_names(comm, saved):
    samples = saved("x.csv", "name,x\nbo,1\nal,2\ncy,3\n")
    labels, warnings = labels_of(comm, samples, saved("y.csv", "name,y\nal,1\nzed,9\nbo,2\n"))
    np.testing.assert_array_equal(labels, [2, 1, np.nan])
    assert "no sample has 1 of its ids, such as 'zed'" in warnings[0]


def test_labels_in_an_array(comm, saved):
    truth = saved("y.npy", lambda path: np.save(path, np.array(COLOURS, "S")))
    assert labels_of(comm, saved("g.txt", RING), truth)[0] == COLOURS


def test_classes_that_differ_in_case_are_pointed_out(comm, saved):
    _, warnings = labels_of(comm, saved("g.txt", RING), saved("y.csv", "red\nblue\nblue\nRed\n"))
    assert warnings == ["'Red' and 'red' count as two classes; is one mistyped?"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 a\n2 a\n1 b\n", "gives the id 1 two labels"),
        ("50 a\n60 b\n", "no id in"),
        ("a\nb\na\n", "3 labels for 4 samples"),
        ("9\n1\n1\n2\n2\n", "5 labels for 4 samples"),
        ("id,u,v\n1,a,b\n2,a,b\n", "name the one with the labels"),
    ],
    ids=range(5),
)
def test_labels_that_do_not_fit_are_refused(comm, saved, text, message):
    with pytest.raises(InputError, match=message):
        labels_of(comm, saved("g.txt", RING), saved("y.csv", text))
