"""AMGL, MSE, the baselines, and co-regularised and co-trained clustering."""

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from sklearn.metrics import adjusted_rand_score

from hpcspec import (
    AMGL,
    MSE,
    ConcatenatedSpectral,
    CoRegularisedSpectral,
    CoTrainedSpectral,
    DataWarning,
    InputError,
    KernelAddition,
    gather_rows,
    load,
    local_rows,
    save,
)
from hpcspec.graph.neighbors import find_neighbours
from hpcspec.linalg.tall import unit_rows
from hpcspec.multiview import cotraining
from hpcspec.multiview.graphs import adaptive_weights, in_order_of, view_graph
from hpcspec.parallel import memory
from hpcspec.parallel.rows import RowLayout
from tests.helpers import lopsided
from tests.multiview import graph_oracles as oracle
from tests.multiview.inputs import blobs, quiet_fit, split

METHODS = [
    AMGL,
    MSE,
    ConcatenatedSpectral,
    KernelAddition,
    CoRegularisedSpectral,
    CoTrainedSpectral,
]
# The others differ from these only in steps that `test_methods_match_their_formulas` covers.
SOME_IN_PARALLEL = [
    pytest.param(method, marks=[pytest.mark.mpi] * (method in (AMGL, CoRegularisedSpectral)))
    for method in METHODS
]
GRAPHS = {"neighbors": oracle.neighbour_graph, "gaussian": oracle.gaussian_graph}
quietly = pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")


def views_of(n, k=3, apart=2.5, widths=(5, 6, 7), seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % k
    return [apart * np.eye(k, d)[y] + rng.normal(size=(n, d)) for d in widths], y


def fitted(method, views, k=3, split=local_rows, **options):
    return method(k, **{"scale": None, **options}).fit([split(X) for X in views])


def agreement(model, y):
    return adjusted_rand_score(y, gather_rows(model.labels_))


def assert_embeds_as(model, vectors, tolerance=1e-6):
    """Equal unit rows, up to a rotation."""
    ours, theirs = gather_rows(model.embedding_), unit_rows(vectors)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    assert np.sqrt(np.square(theirs @ left @ right - ours).mean()) < tolerance


def assert_same_on_one_rank(model, views):
    if MPI.COMM_WORLD.size == 1:
        return
    alone = type(model)(**model.options(), comm=MPI.COMM_SELF).fit(views)
    assert np.array_equal(gather_rows(model.labels_), alone.labels_)
    assert np.allclose(model.view_weights_, alone.view_weights_, atol=1e-4)


def warned(model, words):
    return any(words in message for message in model.report_["warnings"])


def test_adaptive_weights():
    squares = np.array([[1.0, 2, 5], [3, 3, 3], [0, 0, 0], [1, 4, 4], [1, 1 + 1e-9, 1 + 2e-9]])
    expected = [[4 / 7, 3 / 7], [0.5, 0.5], [0.5, 0.5], [1, 0], [0.5, 0.5]]
    assert np.allclose(adaptive_weights(squares), expected)


@pytest.mark.mpi
def test_view_graph_with_ties_in_any_order(comm):
    X = np.random.default_rng(0).integers(0, 4, (90, 5)).astype(float)
    layout = RowLayout.of(comm, len(lopsided(X)))
    lists = find_neighbours(
        lopsided(X), layout, 11, metric="euclidean", search="auto", recall=None, seed=0
    )
    expected = oracle.neighbour_graph(X)
    for neighbours in (lists, in_order_of(lists, layout, 89 - layout.indices())):
        graph = gather_rows(view_graph(neighbours, layout))
        assert np.allclose(graph.toarray(), expected)
        assert graph.nnz == np.count_nonzero(expected)


@pytest.mark.mpi
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("n", [90, pytest.param(420, id="iterative")])
def test_methods_match_their_formulas(graph, n):
    views, _ = views_of(n, widths=(5, 6, 7) if n < 100 else (5, 6))
    graphs = list(map(GRAPHS[graph], views))
    options = {"graph": graph, "split": lopsided if n < 100 else local_rows}
    for method, power in (AMGL, None), (MSE, 5):
        model = fitted(method, views, tol=0.01, **options)
        vectors, weights, objectives = oracle.weighted(graphs, 3, model.n_iter_, power)
        assert_embeds_as(model, vectors)
        assert np.allclose(model.view_weights_, weights)
        assert np.allclose(model.objective_, objectives)
        assert (np.diff(model.objective_) < 0).all()

    model = fitted(CoRegularisedSpectral, views, coupling=0.1, max_iter=2, **options)
    vectors, objective = oracle.coregularised(graphs, 3, 0.1, 2)
    assert_embeds_as(model, vectors)
    assert model.objective_[-1] == pytest.approx(objective)
    assert (np.diff(model.objective_) > 0).all()

    model = fitted(CoTrainedSpectral, views, max_iter=2, **options)
    assert_embeds_as(model, oracle.cotrained(graphs, 3, 2))
    added = oracle.normalised(sum(graphs))
    assert_embeds_as(fitted(KernelAddition, views, n_components=4, **options), oracle.top(added, 4))
    joined = GRAPHS[graph](np.hstack([X / np.sqrt(X.var(axis=0).sum()) for X in views]))
    model = fitted(ConcatenatedSpectral, views, **options)
    assert_embeds_as(model, oracle.top(oracle.normalised(joined), 3))


@pytest.mark.mpi
@pytest.mark.parametrize("method", [AMGL, CoRegularisedSpectral, CoTrainedSpectral])
def test_large_graphs_stop_once_labels_are_settled(method, monkeypatch):
    views, y = views_of(2100, apart=3.5, widths=(5, 6))
    monkeypatch.setattr(cotraining, "_MOST_GAUSSIAN_ROWS", 2000)
    model = fitted(method, views)
    assert model.report_["graph"]["kind"] == "neighbors"
    assert model.report_["eigensolver"]["solver"] == "filter"
    assert agreement(model, y) > 0.9
    assert_same_on_one_rank(model, views)
    if method is not CoTrainedSpectral:
        assert (np.diff(model.objective_) * (1 if method is AMGL else -1) < 1e-5).all()


def test_the_filter_comes_close_to_the_exact_solves(monkeypatch):
    views, _ = views_of(600, k=4)
    exact = [fitted(method, views, 4) for method in (AMGL, CoRegularisedSpectral)]
    for module in ("linalg.eigensolver", "multiview.spectra"):
        monkeypatch.setattr(f"hpcspec.{module}.ALWAYS_EXACT_VERTICES", 0)
    for model in exact:
        rough = fitted(type(model), views, 4)
        assert rough.report_["eigensolver"]["solver"] == "filter"
        assert_embeds_as(rough, model.embedding_, 0.02)
        assert rough.objective_[-1] == pytest.approx(model.objective_[-1], rel=1e-3)


@pytest.mark.mpi
@pytest.mark.parametrize("method", [AMGL, MSE])
def test_weights_of_identical_views_and_of_noise(method):
    views, _ = views_of(150, apart=3)
    assert np.allclose(fitted(method, [views[0]] * 3).view_weights_, 1 / 3)
    noise = 1000 * np.random.default_rng(1).normal(size=(150, 8))
    weights = fitted(method, [*views, noise]).view_weights_
    assert weights[-1] < 0.9 * weights[:-1].min()


@quietly
@pytest.mark.mpi
@pytest.mark.parametrize("method", [AMGL, MSE])
def test_a_view_that_falls_apart_is_reported(method):
    views, _ = views_of(120, apart=1)
    shattered = views[1] + 100 * np.eye(6)[np.arange(120) % 6]
    views = [np.ones((120, 2)), views[0], shattered]
    model = fitted(method, views)
    assert model.view_weights_[2] > 0.6
    assert warned(model, "views[2] makes up")
    assert warned(model, "6 components")
    assert_same_on_one_rank(model, views)


@quietly
@pytest.mark.parametrize("method", SOME_IN_PARALLEL)
def test_components_of_all_views_together(method):
    views, y = views_of(100, k=5, apart=60)
    for k in (3, 5, 7):
        model = fitted(method, views, k, graph="neighbors")
        pairs = set(zip(y, gather_rows(model.labels_), strict=True))
        assert len(pairs) == max(k, 5)  # Parts are merged whole, or split, but not both.
        assert len(model.report_["clusters"]["sizes"]) == k
        assert warned(model, "5 components") == (k != 5)


@quietly
@pytest.mark.parametrize("method", SOME_IN_PARALLEL)
def test_redundant_and_constant_views(method):
    (X, *_), _ = views_of(80)
    views = [X, X @ np.random.default_rng(1).normal(size=(5, 5)), np.full((80, 2), 7.0)]
    model = fitted(method, views, 6, lopsided, scale="auto")
    assert len(model.report_["clusters"]["sizes"]) == 6
    assert model.view_weights_[2] == 0
    assert warned(model, "views[2] is the same for all samples")
    assert_same_on_one_rank(model, views)
    assert not fitted(method, views[2:], split=lopsided).labels_.any()


@quietly
@pytest.mark.parametrize("method", SOME_IN_PARALLEL)
def test_copies_and_zero_rows(method):
    views, y = views_of(90)
    few = np.eye(3, 2)[y]
    model = fitted(method, [few, sp.csr_array(few)], 5, scale="auto")
    assert agreement(model, y) == 1
    assert warned(model, "found 3 clusters, not 5")
    mixed = [views[0], few[::-1]]
    assert_same_on_one_rank(fitted(method, mixed, 4), mixed)


@quietly
@pytest.mark.parametrize("method", SOME_IN_PARALLEL)
def test_tiny_inputs(method):
    for n, k in (2, 2), (3, 1), (3, 3):
        views, _ = views_of(n)
        model = fitted(method, views[: n - 1], k)
        assert len(set(gather_rows(model.labels_))) == k
        assert np.allclose(np.linalg.norm(model.embedding_, axis=1), 1)


def test_one_view_is_spectral_clustering_of_its_graph():
    (X, *_), _ = views_of(90)
    for method in METHODS:
        expected = oracle.top(oracle.normalised(oracle.neighbour_graph(X)), 3)
        assert_embeds_as(fitted(method, [X], graph="neighbors"), expected)


@pytest.mark.parametrize("method", SOME_IN_PARALLEL)
def test_saved_models_take_new_samples(method, comm, tmp_path):
    views, y = views_of(150, apart=3.5)
    views[1] = sp.csr_array(views[1])
    old, new = [X[:120] for X in views], [local_rows(X[120:]) for X in views]
    model, path = fitted(method, old, scale="auto"), comm.bcast(tmp_path) / "model.h5"
    save(model, path)
    loaded = load(path)
    assert np.array_equal(loaded.predict([local_rows(X) for X in old]), model.labels_)
    assert adjusted_rand_score(y[120:], gather_rows(loaded.predict(new))) > 0.85
    assert np.allclose(loaded.transform(new), model.transform(new))


@pytest.mark.mpi
def test_gaussian_graphs_that_cannot_fit_are_refused_at_once(monkeypatch):
    views, _ = views_of(1000)
    monkeypatch.setattr(memory, "memory_per_rank", lambda _: 10**6)
    monkeypatch.setattr(AMGL, "_scaled", None)
    with pytest.raises(InputError, match=r"1,000 x 1,000 matrices.*GB.*graph='neighbors'"):
        fitted(AMGL, views, graph="gaussian")


def test_unsettled_weights_are_reported():
    with pytest.warns(DataWarning, match="not settled after max_iter=2"):
        fitted(MSE, views_of(90)[0], max_iter=2)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (AMGL, "graph", "auto"),
        (AMGL, "tol", 0),
        (AMGL, "n_components", 31),
        (MSE, "weight_power", 1),
        (KernelAddition, "width", "widest"),
        (ConcatenatedSpectral, "n_neighbors", 0),
        (CoRegularisedSpectral, "coupling", -1),
        (CoTrainedSpectral, "max_iter", 0),
    ],
)
def test_bad_options(method, option, value):
    with pytest.raises(InputError, match=option):
        fitted(method, views_of(30)[0], **{option: value})


@pytest.mark.mpi
def test_samples_beyond_the_landmarks_get_what_new_ones_would(monkeypatch):
    monkeypatch.setattr("hpcspec.multiview.linked._CHUNK_ROWS", 256)
    views = split(blobs([300] * 3, [6, 9], 2)[0])
    model = quiet_fit(AMGL(3, n_landmarks=200), views)
    np.testing.assert_array_equal(model.predict(views, return_outliers=True)[0], model.labels_)
    embedding = model.transform(views, return_outliers=True)[0]
    np.testing.assert_allclose(embedding, model.embedding_, atol=1e-12)
