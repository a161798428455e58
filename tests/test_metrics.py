import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from hpcspec import InputError, local_rows
from hpcspec.metrics import accuracy, ari, nmi
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(0, 6)), min_size=1, max_size=60))
def test_scores_match_serial_references_on_any_split(pairs):
    truth, labels = np.array(pairs).T
    table = contingency_matrix(truth, labels)
    best = table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)
    for split in (local_rows, lopsided):
        mine = split(truth), split(labels)
        assert accuracy(*mine) == pytest.approx(best)
        assert nmi(*mine) == pytest.approx(normalized_mutual_info_score(truth, labels), abs=1e-12)
        assert ari(*mine) == pytest.approx(adjusted_rand_score(truth, labels), abs=1e-12)


@pytest.mark.parametrize(
    "truth",
    [
        ["cat", "cat", None, "dog", float("nan"), "dog"],
        np.array(["cat", "cat", "", "dog", "", "dog"]),
        np.array([1, 1, np.nan, 2, np.nan, 2]),
    ],
)
def test_unlabelled_rows_are_left_out(truth):
    labels = local_rows(np.array([5, 5, 5, 7, 9, 7]))
    assert [score(local_rows(truth), labels) for score in (accuracy, nmi, ari)] == [1, 1, 1]


def test_three_rows_on_any_rank_count():
    assert accuracy(local_rows(["a", "b", "b"]), local_rows([0, 0, 1])) == pytest.approx(2 / 3)


def test_pair_counts_do_not_overflow():
    truth = local_rows(np.arange(400_000) % 2)
    assert ari(truth, 1 - truth) == 1


def test_bad_input_raises_on_every_rank(comm):
    with pytest.raises(InputError, match="1 rows of truth but 2 labels"):
        nmi([0], [0, 1] if comm.rank == comm.size - 1 else [0])
    with pytest.raises(InputError, match="no labelled rows"):
        ari([None], [0])
