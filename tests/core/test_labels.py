import numpy as np
import pytest

from hpcspec import InputError, gather_rows, local_rows
from hpcspec.core.labels import encode_classes, numeric_targets
from hpcspec.parallel.rows import RowLayout

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore:A column-vector")]


def encoded(comm, y, encode=encode_classes, **options):
    mine = local_rows(y)
    return encode(mine, RowLayout.of(comm, len(mine)), **options)


@pytest.mark.parametrize(
    ("y", "options", "classes", "codes"),
    [
        (np.array([7, 3, 7]), {}, [3, 7], [1, 0, 1]),
        (np.array([[7], [3], [7]]), {}, [3, 7], [1, 0, 1]),
        ([2.0, np.nan, 5.0, np.nan], {}, [2, 5], [0, -1, 1, -1]),
        ([None, None, 4, 1.0], {}, [1, 4], [-1, -1, 1, 0]),
        (["b", np.nan, "", "a", None], {}, ["a", "b"], [1, -1, -1, 0, -1]),
        (np.array([b"x", b"", b"long"]), {}, ["long", "x"], [1, -1, 0]),
        ([True, False, True], {}, [False, True], [1, 0, 1]),
        (np.ma.masked_equal([1, 9, 2], 9), {}, [1, 2], [0, -1, 1]),
        ([2.0, np.nan, 0.0, 2.0] * 4, {}, [0, 2], [1, -1, 0, 1] * 4),
        (np.tile(np.int8([-128, 127]), 300), {}, [-128, 127], [0, 1] * 300),
        ([-1, 1, 1], {}, [-1, 1], [0, 1, 1]),
        ([-1, 0, 1], {"unlabelled": -1}, [0, 1], [-1, 0, 1]),
        ([-1, 0, 1], {"unlabelled": None}, [-1, 0, 1], [0, 1, 2]),
        (np.array(["a", -1, "b"]), {"unlabelled": -1}, ["a", "b"], [0, -1, 1]),
        ([3, "?", 4], {"unlabelled": "?"}, [3, 4], [0, -1, 1]),
        ([2**62 + 1, 2**62], {}, [2**62, 2**62 + 1], [1, 0]),
    ],
)
def test_classes_are_numbered_alike_on_all_ranks(comm, y, options, classes, codes):
    labels = encoded(comm, y, **options)
    assert labels.classes.tolist() == classes
    assert gather_rows(labels.codes).tolist() == codes


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, -1], "unlabelled=-1 .* or unlabelled=None"),
        (["a", "b", "-1"], "unlabelled=-1"),
        ([1, 2, 2.5], "holds 2.5.*target='numeric'"),
        ([1, 2, np.inf], "holds inf"),
        ([1, 2, "a"], "mixes numbers and strings"),
        (np.eye(3), "3 columns"),
    ],
)
def test_unclear_labels_are_refused_on_all_ranks(comm, y, message):
    with pytest.raises(InputError, match=message):
        encoded(comm, y)


def test_labels_must_match_the_rows(comm):
    y = [0, 1, 1] if comm.rank == comm.size - 1 else [0, 1]
    with pytest.raises(InputError, match="which has 2 rows of X"):
        encode_classes(y, RowLayout.of(comm, 2))
    with pytest.raises(InputError, match="y is missing"):
        encode_classes(None, RowLayout.of(comm, 2))


def test_numeric_targets_keep_minus_one_unless_it_is_the_marker(comm):
    y = [0.5, None, -1]
    for marker, last in (("auto", -1), (-1, np.nan)):
        targets = gather_rows(encoded(comm, y, numeric_targets, unlabelled=marker))
        np.testing.assert_array_equal(targets, [[0.5], [np.nan], [last]])
    with pytest.raises(InputError, match="partly missing in row 1"):
        encoded(comm, np.array([[1, 2], [3, np.nan]]), numeric_targets)
    with pytest.raises(InputError, match="real numbers"):
        encoded(comm, [1, "high"], numeric_targets)
