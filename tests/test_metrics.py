import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from hpcspec import InputError, local_rows
from hpcspec.metrics import accuracy, ari, modularity, nmi, normalised_cut
from tests import graphs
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


@given(st.integers(0, 10**6), st.integers(2, 30), st.sampled_from([0.3, 1.0, 2.5]))
def test_graph_scores_match_their_dense_definitions(seed, n, resolution):
    rng = np.random.default_rng(seed)
    W = np.triu(rng.lognormal(size=(n, n)) * (rng.random((n, n)) < 0.2), 1)
    W[0, 1] = 1
    W += W.T
    labels = rng.integers(-2, rng.integers(n), size=n)
    degrees, members = W.sum(axis=1), labels == np.unique(labels)[:, None]
    M = W - resolution * np.outer(degrees, degrees) / W.sum()
    expected_q = np.trace(members @ M @ members.T) / W.sum()
    expected_cut = sum(W[m][:, ~m].sum() / degrees[m].sum() for m in members if degrees[m].any())
    with_loops = sp.csr_array(W + np.eye(n))
    for split, rows, names in ((local_rows, W, labels), (lopsided, with_loops, labels.astype(str))):
        assert modularity(split(rows), split(names), resolution) == pytest.approx(expected_q)
        assert normalised_cut(split(rows), split(names)) == pytest.approx(expected_cut)


def test_graph_scores_in_closed_form():
    pair, halves = local_rows(sp.block_diag([graphs.clique(4)] * 2)), local_rows(np.arange(8) // 4)
    assert (modularity(pair, halves), normalised_cut(pair, halves)) == (0.5, 0)
    assert (modularity(0 * pair, halves), normalised_cut(0 * pair, halves)) == (0, 0)
    assert modularity(1e308 * pair, halves) == pytest.approx(0.5)
    ring, singles = local_rows(graphs.cycle(5000)), local_rows(np.arange(5000) * 10**12)
    assert modularity(ring, singles) == pytest.approx(-1 / 5000)
    assert normalised_cut(ring, singles) == 5000


@pytest.mark.parametrize(
    ("entry", "label", "message"),
    [
        (-1, 0, "row 5, column 0 .* is negative"),
        (np.nan, 0, "NaN at row 5, column 0"),
        (2, 0, "not symmetric"),
        (1, np.nan, "row 5 .* has no label"),
    ],
)
def test_a_bad_graph_or_label_raises_on_every_rank(entry, label, message):
    W, labels = graphs.cycle(6).toarray(), np.array([0, 0, 0, 1, 1, label])
    W[5, 0] = entry
    with pytest.raises(InputError, match=message):
        modularity(local_rows(W), local_rows(labels))


def test_graph_scores_check_their_options_and_lengths(comm):
    arrows, labels = local_rows(sp.triu(graphs.path(6))), local_rows(np.arange(6) // 3)
    assert normalised_cut(arrows, labels, symmetrise="max") == pytest.approx(2 / 5)
    with pytest.raises(InputError, match="resolution must be"):
        modularity(arrows, labels, -1 if comm.rank == comm.size - 1 else 1)
    with pytest.raises(InputError, match="rows of W but 7 labels"):
        modularity(arrows, np.zeros(7) if comm.rank == comm.size - 1 else labels)
