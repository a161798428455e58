import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import hpcspec
from hpcspec import DataWarning, InputError, MultiViewClustering, gather_rows, local_rows
from hpcspec.linalg.adjacency import Adjacency
from hpcspec.multiview import completion
from hpcspec.multiview.completion import Completion, donors_from
from hpcspec.multiview.sharpening import damping
from hpcspec.multiview.voting import voted_labels
from hpcspec.parallel.rows import RowLayout
from tests.helpers import lopsided
from tests.multiview.inputs import alone, blobs, citations, quiet_fit, score, split, together, words

mpi = pytest.mark.mpi


def three_views(size=50):
    views, y = blobs([size] * 3, [6, 9], 2)
    return [*views, words(y)], y


def random_mask(n, m, rate=0.5):
    rng = np.random.default_rng(0)
    mask = rng.random((n, m)) >= rate
    mask[np.arange(n), rng.integers(m, size=n)] |= ~mask.any(axis=1)
    return mask


def filled(views, mask, value):
    dense = (X.toarray() if sp.issparse(X) else X for X in views)
    return [np.where(has[:, None], X, value) for X, has in zip(dense, mask.T, strict=True)]


@mpi
def test_masked_values_have_no_effect_and_the_rate_is_reported():
    views, y = three_views()
    mask = random_mask(150, 3)
    mask[-1] = True, False, True  # On three or four ranks, one of them then lacks a whole view.
    serial = alone(filled(views, mask, np.nan), 3)
    assert score(y, serial) > 0.95
    assert serial.report_["missing"] == {"rate": (~mask).mean(), "complete": mask.all(axis=1).sum()}
    assert [view["missing"] for view in serial.report_["views"]] == (~mask).sum(axis=0).tolist()
    listed = [np.flatnonzero(has) for has in mask.T]
    for model in (
        together(filled(views, mask, 1e9), 3, mask),
        together(filled(views, mask, 0), 3, missing="zeros"),
        quiet_fit(MultiViewClustering(3), split(views), mask=listed),
    ):
        assert gather_rows(model.labels_).tolist() == serial.labels_.tolist()
        np.testing.assert_allclose(gather_rows(model.embedding_), serial.embedding_, atol=1e-4)


@mpi
@pytest.mark.parametrize("fitted_with_gaps", [False, True])
def test_new_samples_may_lack_views(fitted_with_gaps, mpi_tmp_path):
    views, y = three_views()
    mask = random_mask(150, 3)
    model = together(views, 3, mask if fitted_with_gaps else None)
    hpcspec.save(model, mpi_tmp_path / "model.h5")
    loaded, own = hpcspec.load(mpi_tmp_path / "model.h5"), gather_rows(model.labels_)
    labels, _ = loaded.predict(
        [local_rows(X) for X in views], mask=local_rows(mask), return_outliers=True
    )
    assert (gather_rows(labels) == own).mean() >= (1 if fitted_with_gaps else 0.95)
    only_words = filled(views, np.tile([False, False, True], (150, 1)), np.nan)
    assert (
        gather_rows(loaded.predict(split(only_words), return_outliers=True)[0]) == own
    ).mean() > 0.95


@pytest.mark.parametrize("k", [4, None])
def test_clusters_follow_the_classes_when_a_batch_lacks_a_view(k):
    views, y = blobs([100] * 4, [10, 30], 1.5)
    mask = np.column_stack([np.ones(400, bool), np.arange(400) % 2 == 0])
    assert score(y, alone(views, k, mask)) > 0.98


def test_views_that_meet_only_through_a_third_are_joined():
    views, y = blobs([90] * 3, [8, 8, 8], 2)
    mask = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], bool)[np.arange(270) % 4]
    assert score(y, alone(views, 3, mask)) > 0.98


def test_damping_shrinks_the_direction_in_which_neighbours_differ():
    Z = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    lists = np.array([[1, 2], [0, 3], [3, 0], [2, 1]])
    by = damping(Z, lists, np.tile([1.0, 0], (4, 1)))
    # The scatter is 0 and twice its mean; the variances 1 and 1/3 then get their norm back.
    np.testing.assert_allclose(by, np.diag([1, 3**-0.5]) * (2 / (1 + 1 / 9)) ** 0.25)
    assert damping(Z, lists, np.zeros((4, 2))).tolist() == np.eye(2).tolist()


def test_only_measurements_are_sharpened_and_only_beside_a_gap():
    views, _ = three_views(20)

    def sharpened(mask, **options):
        facts = alone(views, 3, mask, **options).report_["views"]
        return ["sharpened" in view["treatment"] for view in facts]

    assert sharpened(random_mask(60, 3), scale=["auto", None, "auto"]) == [True, False, False]
    assert sharpened(None) == [False] * 3


@mpi
def test_the_vote_moves_strays_but_neither_ties_nor_a_small_cluster():
    W = np.zeros((11, 11))
    W[:4, :4] = W[4:8, 4:8] = 1
    W[8, [0, 4]] = 1, 2  # A stray,
    W[9, [0, 1, 4]] = 0.1, 0.2, 0.3  # a tie up to rounding,
    W[10, 0] = 1  # and a cluster of one.
    W = np.triu(np.maximum(W, W.T), 1)
    rows, labels = lopsided(sp.csr_array(W + W.T)), np.array([0] * 4 + [1] * 4 + [0, 1, 2])
    layout = RowLayout.of(MPI.COMM_WORLD, rows.shape[0])
    voted = voted_labels(Adjacency.from_rows(rows, layout, layout.indices()), lopsided(labels), 3)
    assert gather_rows(voted).tolist() == [0] * 4 + [1] * 4 + [1, 1, 2]


def test_edges_count_by_the_views_that_their_ends_have():
    views, _ = blobs([30] * 2, [4, 4], 1)
    mask = random_mask(60, 2)
    model = alone(views, 2, mask, view_weights=[3, 1], n_neighbors=8)
    Z, W = model._trainings_[0].features.astype(float), np.zeros((60, 60))
    nearest = np.argsort(np.square(Z[:, None] - Z).sum(axis=2), axis=1)[:, 1:9]
    np.put_along_axis(W, nearest, np.arange(8.0, 0, -1), axis=1)
    trust, members = mask @ [0.75, 0.25] + 0.05, np.eye(2)[model.labels_]
    between = members.T @ ((W + W.T) * np.outer(trust, trust)) @ members
    cut = (between[0, 1] / between.sum(axis=1)).sum()
    assert model.report_["clusters"]["normalised_cut"] == pytest.approx(cut)


@mpi
def test_many_donors_fill_alike_on_any_ranks_and_after_loading(mpi_tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "_MANY_DONORS", 100)
    views, y = blobs([700] * 3, [6, 9], 2)
    mask = random_mask(len(y), 2, 0.3)
    serial, model = alone(views, 3, mask), together(views, 3, mask)
    assert score(y, serial) > 0.95
    assert gather_rows(model.labels_).tolist() == serial.labels_.tolist()
    assert max(model._landmark_donors_["reaches"]) < 1
    hpcspec.save(model, mpi_tmp_path / "model.h5")
    again = hpcspec.load(mpi_tmp_path / "model.h5").transform(split(views), mask=lopsided(mask))
    np.testing.assert_array_equal(gather_rows(again), gather_rows(model.embedding_))


def test_donors_of_earlier_files_keep_their_broad_neighbourhoods():
    line = np.arange(40, dtype=np.float32)[:, None]
    donors = donors_from([line, line], np.ones((40, 2), bool), 2, 0)
    earlier = {name: donors[name] for name in ("parts", "present", "seed")} | {"k": 2}
    for given, count in ((donors, 10), (earlier, 20)):
        parts = [-line[1:2], 0 * line[:1]]
        Completion(given, [1, 1], [False, False]).fill(parts, np.array([[True, False]]))
        assert parts[1].item() == pytest.approx((count - 1) / 3)


def test_samples_with_only_links_follow_their_mates():
    y = np.arange(300) // 100
    mask = np.column_stack([np.arange(300) % 4 > 0, np.ones(300, bool)])
    assert score(y, alone([words(y), citations(y, 3, 0.95)], 3, mask)) > 0.97


@mpi
def test_samples_of_which_nothing_is_known_join_the_largest_cluster():
    (X,), y = blobs([30, 60, 20], [5], 4)
    views, mask = [X, np.ones((110, 2))], np.column_stack([np.arange(110) >= 5, np.ones(110, bool)])
    model = together(views, 3, mask)
    labels = gather_rows(model.labels_)
    assert labels.tolist() == np.r_[[0] * 5, np.array([1, 0, 2])[y[5:]]].tolist()
    again, is_outlier = model.predict(split(views), mask=lopsided(mask), return_outliers=True)
    assert gather_rows(again).tolist() == labels.tolist()
    assert gather_rows(is_outlier).tolist() == (~mask[:, 0]).tolist()


def test_rows_of_zeros_do_not_become_a_cluster_unless_they_are_data():
    views, y = blobs([60] * 3, [5, 12], 2)
    views[1] = (views[1] + 20) * (np.arange(180) % 3 > 0)[:, None]
    with pytest.warns(DataWarning, match=r"views\[1\] has 60 rows of only zeros"):
        assert score(y, MultiViewClustering(3).fit(views)) > 0.95
    assert "missing" not in alone(views, 3, missing="nan").report_
    with pytest.warns(DataWarning, match="may become a cluster.*MultiViewClustering"):
        hpcspec.MultiNMF(3).fit(views)


def test_zero_rows_that_chance_explains_are_data():
    views, _ = blobs([60] * 3, [5], 2)
    flags = np.random.default_rng(0).random((180, 3)) < 0.3
    assert "missing" not in alone([*views, flags], 3).report_


@mpi
def test_what_cannot_be_taken_is_named():
    views, _ = three_views(10)
    mask = np.ones((30, 3), bool)
    mask[29, 1] = False
    with pytest.raises(InputError, match=r"AMGL cannot take; MultiViewClustering"):
        hpcspec.AMGL(3).fit(split(filled(views, mask, np.nan)))
    mask[29] = False
    with pytest.raises(InputError, match=r"row 29 .* has no view"):
        together(views, 3, mask)
    mask[29], mask[:, 2] = True, False
    with pytest.raises(InputError, match=r"views\[2\] is missing for every sample"):
        together(views, 3, mask)
    with pytest.raises(InputError, match="subtract 1"):
        MultiViewClustering(3).fit(split(views), mask=[np.arange(1, 31)] * 3)
    with pytest.raises(InputError, match="a column for each of the 3 views"):
        MultiViewClustering(3).fit(split(views), mask=lopsided(mask[:, :2]))


@mpi
def test_views_that_no_sample_joins_are_refused_and_a_thin_join_is_told():
    views, _ = blobs([20] * 3, [4, 4], 3)
    mask = np.eye(2, dtype=bool)[np.arange(60) % 2]
    with pytest.raises(InputError, match=r"no sample joins views\[1\] to views\[0\]"):
        together(views, 3, mask)
    mask[:2] = True
    assert "few samples join" in together(views, 3, mask).report_["warnings"][0]


def test_masked_arrays_hide_their_values():
    views, _ = blobs([20] * 3, [4, 4], 3)
    hidden = np.ma.array(views[1], mask=np.arange(240).reshape(60, 4) < 40)
    assert alone([views[0], hidden], 3).report_["views"][1]["missing"] == 10
    with pytest.raises(InputError, match="NaN at row 0"):
        hpcspec.PCA().fit(hidden)


def test_data_frames_with_gaps_or_in_another_order():
    pandas = pytest.importorskip("pandas")
    first, second = map(pandas.DataFrame, blobs([20] * 3, [4, 4], 3)[0])
    with pytest.raises(InputError, match="index of views.0. in another order"):
        alone([first, second[::-1]], 3)
    second = second.astype("Float64")
    second.iloc[:5] = pandas.NA
    assert alone([first, second], 3).report_["views"][1]["missing"] == 5


def test_a_view_of_one_or_two_samples_does_no_harm():
    views, y = three_views()
    for count in (1, 2):
        mask = np.ones((150, 3), bool)
        mask[count:, 0] = False
        model = MultiViewClustering(3, comm=MPI.COMM_SELF)
        assert score(y, quiet_fit(model, views, mask=mask)) > 0.95


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_mask_in_the_place_of_y_is_told_and_a_constant_view_is_quiet():
    views = [np.random.default_rng(0).standard_normal((60, 4)), np.ones((60, 3))]
    for call in ("fit", "fit_predict", "fit_transform"):
        with pytest.warns(DataWarning) as told:
            getattr(MultiViewClustering(2), call)(views, np.ones((60, 2), bool))
        assert any("pass a mask as mask=" in str(warning.message) for warning in told)
        assert all(warning.category is DataWarning for warning in told)
