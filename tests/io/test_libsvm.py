import bz2
import lzma

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from hpcspec import InputError, gather_rows, local_rows, read
from hpcspec.io import ReadOptions, load_views, locate
from tests.io.files import libsvm_text

X = np.random.default_rng(0).normal(size=(13, 12)).clip(0)
X[3] = 0
Y = np.arange(13) % 2 * 2 - 1


@pytest.mark.mpi
@pytest.mark.parametrize(("first", "pack"), [(0, bytes), (1, bz2.compress), (1, lzma.compress)])
def test_rows_and_labels(comm, saved, small_blocks, first, pack):
    source = locate(comm, saved("train", pack(f"# note\n{libsvm_text(X, Y, first)}".encode())))
    (data,) = load_views(comm, [source], ReadOptions(), {"y": locate(comm, "label", source)})
    assert np.array_equal(data.rows.toarray(), local_rows(X))
    assert gather_rows(data.labels["y"]).tolist() == Y.tolist()
    assert data.facts["first_index"] == first


@pytest.mark.mpi
def test_new_samples_get_the_fitted_columns(comm, saved):
    path = saved("new.svm", "1 qid:4 2:5 # note\r\n")
    (data,) = load_views(comm, [locate(comm, path)], ReadOptions(first_index=0), {}, widths=[4])
    assert gather_rows(data.rows).toarray().tolist() == [[0, 0, 5, 0]]
    assert gather_rows(read(path, n_features=3)).toarray().tolist() == [[0, 5, 0]]
    with pytest.raises(InputError, match="has the index 2, beyond the 1 features"):
        read(path, n_features=1)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 3:2", "line 14: its indices must rise"),
        ("1 1:0,5", "line 14: '1 1:0,5' is not of the form"),
        ("1 2:", "line 14: '1 2:' is not of the form"),
        ("1 99999999999:1", "line 14: an index is beyond"),
        ("1,2 3:1", "gives a sample several labels"),
    ],
)
def test_a_bad_line_is_named(saved, small_blocks, line, message):
    with pytest.raises(InputError, match=message):
        read(f"{saved('a.txt', libsvm_text(X, Y) + line)}:label")


def test_odd_lines_give_what_scikit_learn_gives(saved):
    lines = "+1 1:2 |-1 2:1e-3\r|1|1 007:.5|1  2:3|1\t2:3|1 2:+3|1 2:nan|1 2:1e999|1 1:1 # 2:2||2:5"
    for line in [*lines.split("|"), "1 2:9007199254740993", "1 3:0.12345678901234567890123"]:
        path = saved("a.svm", f"1 0:1 9:2\n{line}\n")
        wanted = load_svmlight_file(path, multilabel=True, zero_based=True)[0].toarray()
        assert np.array_equal(gather_rows(read(path)).toarray(), wanted, equal_nan=True), line


def test_times_of_day_are_no_pairs(comm, saved):
    for text in ("1 12:30\n2 13:45\n", "1\t10:00\t17:00\t3.5\n"):
        assert locate(comm, saved("t.txt", text)).format == "text"
    assert locate(comm, saved("t.txt", libsvm_text(np.ones((2, 30000)), [1, 2]))).format == "libsvm"
