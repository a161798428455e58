"""CMSE with few labels: the default's inference, many components, and new rows on a graph."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec import DataWarning, gather_rows, load, local_rows, save
from hpcspec.parallel.rows import RowLayout
from hpcspec.reduce import inference
from hpcspec.reduce.features import CentredRows
from hpcspec.reduce.left_out import right_by_class_means, right_by_regression
from hpcspec.reduce.searched import Subspace
from hpcspec.reduce.targets import Covariances, Labelling
from tests.helpers import lopsided
from tests.reduce.test_cmse import CULTIVARS, FEW_CULTIVARS, STANDARD, fitted
from tests.reduce.test_cmse_graph import DIGITS, NUMERALS, cycle, three_per_class

pytestmark = pytest.mark.mpi


def test_the_default_spreads_three_labels_per_digit_and_learns_a_linear_map(mpi_tmp_path):
    X, y = DIGITS[::2], three_per_class(NUMERALS[::2], 0)
    model, plain = fitted(X, y), fitted(X, y, pencil="lpp")
    assert model.report_["cmse"]["inferred"] == len(y) - 30
    assert np.array_equal(model.label_codes_, plain.label_codes_)
    new = local_rows(DIGITS[1::2]), local_rows(NUMERALS[1::2])
    assert model.score(*new) > 0.85 > plain.score(*new)
    np.testing.assert_allclose(
        (local_rows(X) - model.mean_) @ model.components_.T, model.embedding_, atol=1e-10
    )
    save(model, mpi_tmp_path / "few.h5")
    assert np.array_equal(load(mpi_tmp_path / "few.h5").predict(local_rows(X)), model.transduction_)


def test_classes_that_are_noisy_clouds_are_not_spread():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 60)) + 0.4 * y[:, None]
    few = np.where(np.arange(200) < 100, y, np.nan)
    model = fitted(X, few)
    assert model.report_["cmse"]["inferred"] == 0
    assert np.array_equal(model.components_, fitted(X, few, pencil="lpp").components_)


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
def test_spreading_that_would_cost_too_much_is_left_out_with_a_warning(monkeypatch):
    monkeypatch.setattr(inference, "_MOST_VECTORS", 5)
    assert "not spread over the graph" in fitted(y=FEW_CULTIVARS).report_["warnings"][0]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_leaving_a_row_out_is_like_fitting_without_it(comm, form):
    X, y, weights = STANDARD[::4, :3], CULTIVARS[::4], np.array([0.1, 0.2, 0.3])
    by_means, by_regression = [], []
    for i in range(len(y)):
        rest, codes = np.delete(X, i, axis=0), np.delete(y, i)
        means = np.array([rest[codes == k].mean(axis=0) for k in range(3)])
        by_means.append(np.square(means - X[i]).sum(axis=1).argmin() == y[i])
        design = np.c_[rest, np.ones(len(rest))]
        normal = design.T @ design + len(y) * np.diag([*weights, 0])
        scores = np.r_[X[i], 1] @ la.solve(normal, design.T @ np.eye(3)[codes])
        by_regression.append(scores.argmax() == y[i])
    rows = lopsided(X)
    labelling = Labelling(RowLayout.of(comm, len(rows)), lopsided(y), 3)
    found = right_by_class_means(CentredRows(form(rows), np.ones(3)), labelling)
    assert gather_rows(found).tolist() == by_means
    covariances = Covariances.over(comm, labelling.targets, rows.__getitem__, 3)
    found = right_by_regression(Subspace(weights, rows, labelling, covariances), weights)
    assert gather_rows(found).tolist() == by_regression


@pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
@pytest.mark.parametrize("pencil", ["auto", "laplacian"])
def test_tied_rows_get_the_one_rank_answer(pencil):
    X = np.random.default_rng(0).integers(0, 5, (300, 3))
    y = np.where(np.arange(300) % 9 == 0, (X[:, 0] + 1) // 2, np.nan)
    alone = fitted(X, y, lambda rows: rows, pencil=pencil, comm=MPI.COMM_SELF)
    model = fitted(X, y, pencil=pencil)
    np.testing.assert_allclose(model.embedding_, local_rows(alone.embedding_), atol=1e-6)
    assert np.array_equal(model.transduction_, local_rows(alone.transduction_))


@pytest.mark.parametrize("window", [{}, {"interval": (0, 0.05)}])
@pytest.mark.parametrize("largest", [9, 300])
def test_many_labelled_components_are_solved_one_by_one(largest, window):
    rng = np.random.default_rng(0)
    sizes = [largest, 2, *rng.integers(5, 30, 14)]
    blocks = [np.triu(cycle(n).toarray() * rng.random((n, n)), 1) for n in sizes]
    W, order = la.block_diag(*blocks), rng.permutation(sum(sizes))
    y = np.where(rng.random(len(W)) < 0.1, rng.integers(3, size=len(W)), np.nan)
    y[np.cumsum(sizes) - 1] = np.arange(len(sizes)) % 3
    W, y = sp.csr_array((W + W.T)[np.ix_(order, order)]), y[order]
    dense = fitted(W, y, affinity="precomputed", solver="dense", **window)
    model = fitted(W, y, lopsided, affinity="precomputed", **window)
    assert (model.report_["eigensolver"]["solver"] == "components") == (largest == 9)
    np.testing.assert_allclose(model.eigenvalues_, dense.eigenvalues_, atol=1e-10)
    np.testing.assert_allclose(
        gather_rows(model.embedding_), gather_rows(dense.embedding_), atol=1e-5
    )


def test_the_laplacian_form_labels_new_rows_also_when_loaded(comm, mpi_tmp_path):
    X, y = DIGITS[::2], three_per_class(NUMERALS[::2], 0)
    model = fitted(X, y, pencil="laplacian")
    new = local_rows(DIGITS[1::2])
    assert model.score(new, local_rows(NUMERALS[1::2])) > 0.85
    assert np.array_equal(model.transform(local_rows(X)), model.embedding_)
    save(model, mpi_tmp_path / "graph.h5")
    np.testing.assert_allclose(load(mpi_tmp_path / "graph.h5").transform(new), model.transform(new))
    far = np.full((1, 64), 1e6)[: comm.rank == 0]
    with pytest.warns(DataWarning, match="outliers") if comm.rank == 0 else nullcontext():
        assert np.isfinite(model.transform(far)).all()


def test_a_new_vertex_with_a_fitted_ones_edges_gets_its_coordinates():
    W = np.exp(-np.square(STANDARD[:, None] - STANDARD).sum(axis=2) / 2) - np.eye(178)
    model = fitted(W, FEW_CULTIVARS, affinity="precomputed")
    np.testing.assert_allclose(model.transform(local_rows(3 * W)), model.embedding_, atol=1e-8)


def test_among_many_rows_the_labels_spread_over_one_sample(monkeypatch):
    monkeypatch.setattr(inference, "_MOST_ROWS", 500)
    X, y = DIGITS[::2], three_per_class(NUMERALS[::2], 0)
    model, alone = fitted(X, y), fitted(X, y, lambda rows: rows, comm=MPI.COMM_SELF)
    assert model.report_["cmse"]["inferred"] == 470
    assert np.array_equal(model.transduction_, local_rows(alone.transduction_))
    assert (alone.transduction_ == NUMERALS[::2]).mean() > 0.85


def test_many_labels_diffuse_along_curved_classes_alike_on_any_ranks():
    rng = np.random.default_rng(0)
    y, angles = rng.integers(18, size=4000), rng.uniform(0, 1, 4000)
    radii = 1 + 0.04 * y + 0.002 * rng.normal(size=4000)
    X = radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    some = np.where(np.arange(4000) < 600, y, np.nan)
    model, alone = fitted(X, some, lopsided), fitted(X, some, lambda rows: rows, comm=MPI.COMM_SELF)
    assert model.report_["cmse"]["inferred"] > 3300
    assert np.array_equal(gather_rows(model.transduction_), alone.transduction_)
    assert (alone.transduction_ == y).mean() > 0.98


@pytest.mark.parametrize("labelled", [1000, 3000])
def test_overlapping_classes_get_fishers_rule_also_when_loaded(mpi_tmp_path, labelled):
    rng = np.random.default_rng(0)
    y = rng.choice(3, 6000, p=[0.2, 0.3, 0.5])
    X = rng.normal(size=(6000, 5)) + 1.5 * np.eye(5)[y]
    some, new = np.where(np.arange(3000) < labelled, y[:3000], np.nan), local_rows(X[3000:])
    model, nearest = fitted(X[:3000], some), fitted(X[:3000], some, classifier="nearest")
    assert model.report_["cmse"]["classifier"] == "discriminant"
    best = (1.5 * X[3000:, :3] + np.log([0.2, 0.3, 0.5])).argmax(axis=1)
    assert model.score(new, local_rows(best)) > 0.95 > nearest.score(new, local_rows(best))
    save(model, mpi_tmp_path / "clouds.h5")
    assert np.array_equal(load(mpi_tmp_path / "clouds.h5").predict(new), model.predict(new))


@pytest.mark.parametrize("seed", range(4))
def test_many_labels_reveal_a_small_lead_of_fishers_rule(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=200_000)
    # The rule errs on 1.4% of these, and the nearest row on about 2.2%.
    X = rng.normal(size=(len(y), 2)) + 3.1 * np.eye(2)[y]
    assert fitted(X, y).report_["cmse"]["classifier"] == "discriminant"


def test_classes_with_several_modes_keep_the_nearest_row():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    assert fitted(X, np.abs(X[:, 0]) > 0.5).report_["cmse"]["classifier"] == "nearest"
