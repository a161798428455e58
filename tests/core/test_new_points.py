import copy
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError

import hpcspec
from hpcspec import InputError, LaplacianEigenmap, SpectralClustering, gather_rows, local_rows
from hpcspec.core import training
from tests.graphs import blobs, block_model
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore:the graph has")]


def flagged(method, X, split=local_rows):
    return tuple(map(gather_rows, method(split(X), return_outliers=True)))


def test_moons_are_labelled_after_a_load_on_fewer_ranks(comm, mpi_tmp_path):
    X, classes = make_moons(1000, noise=0.06, random_state=0)
    fitted = SpectralClustering(2).fit(local_rows(X[:800]))
    labels, embedding = gather_rows(fitted.labels_), gather_rows(fitted.embedding_)
    hpcspec.save(fitted, mpi_tmp_path / "moons.h5")
    fewer = comm.Split(comm.rank == 3)
    model = hpcspec.load(mpi_tmp_path / "moons.h5", fewer)

    def apply(method, rows):
        results = method(local_rows(rows, fewer), return_outliers=True)
        return [gather_rows(part, fewer) for part in results]

    new = np.vstack([X[800:], [[300.0, -400.0]]])
    predicted, is_outlier = apply(model.predict, new)
    embedded, _ = apply(model.transform, new)
    assert np.array_equal(predicted[:-1] == labels[0], classes[800:] == classes[0])
    assert np.flatnonzero(is_outlier).tolist() == [200]
    assert np.isfinite(embedded).all()
    for i in range(170, 201):
        assert apply(model.predict, new[i : i + 1]) == [predicted[i], is_outlier[i]]
        assert np.array_equal(apply(model.transform, new[i : i + 1])[0][0], embedded[i])
    assert np.array_equal(apply(model.predict, X[:800])[0], labels)
    assert np.array_equal(apply(model.transform, X[:800])[0], embedding)
    fewer.Free()


def dense_weights(X, new, k, metric, weights, gamma):
    """The weights from the new rows to the fitted ones, by the rules of the manual."""
    if metric == "cosine":
        X, new = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (X, new))
    scales, distances = np.sort(cdist(X, X), axis=1)[:, k], cdist(new, X)
    own = np.sort(distances, axis=1)[:, k - 1 : k]
    widths = {"local": own * scales, "gaussian": np.mean(scales**2), "connectivity": np.inf}
    return np.exp(-(distances**2) / (1 / gamma if gamma else widths[weights])) * (distances <= own)


@pytest.mark.parametrize(
    ("width", "form", "options"),
    [
        (2, np.asarray, {}),
        (3, np.asarray, {"weights": "gaussian", "scale": "standard"}),
        (8, np.asarray, {"weights": "gaussian", "gamma": 0.01}),
        (8, np.asarray, {"metric": "cosine", "weights": "connectivity"}),
        (100, sp.csr_array, {"metric": "cosine"}),
        (100, sp.csr_array, {"scale": "standard"}),
    ],
)
def test_new_rows_follow_the_formulas(width, form, options):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(330, width)) * rng.uniform(1, 3, width)
    points[:, 2:] *= rng.random((330, width - 2)) < (0.07 if width == 100 else 1)
    X, new = points[:300], points[300:]
    embedder = LaplacianEigenmap(3, **options).fit(lopsided(form(X)))
    clusterer = SpectralClustering([2, 5], **options).fit(local_rows(form(X)))
    factor = 1 / X.std(axis=0) if "scale" in options else 1
    rules = (embedder.metric, embedder.weights, embedder.gamma)
    W = dense_weights(X * factor, new * factor, 10, *rules)
    means = W @ gather_rows(embedder.embedding_) / W.sum(axis=1)[:, None]
    for given in (np.asarray, sp.csr_array):
        embedded, _ = flagged(embedder.transform, given(new))
        np.testing.assert_allclose(embedded, means / (1 - embedder.eigenvalues_), atol=1e-12)
    predicted, _ = flagged(clusterer.predict, form(new), lopsided)
    for ours, labels in zip(predicted.T, gather_rows(clusterer.labels_).T, strict=True):
        votes = W @ np.eye(5)[labels]
        np.testing.assert_allclose(votes[np.arange(30), ours], votes.max(axis=1))
    assert np.array_equal(embedder.transform(lopsided(form(X))), embedder.embedding_)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_training_rows_are_known_again_after_an_approximate_search(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 256))
    X[::50] += 2 * rng.normal(size=(40, 256))  # The projection leaves out much of these rows.
    if form is sp.csr_array:
        X = np.maximum(X - np.quantile(X, 0.93, axis=1)[:, None], 0)
    rows = local_rows(form(X.astype(np.float32)))
    model = SpectralClustering(9, neighbor_search="approximate", scale="standard").fit(rows)
    assert np.array_equal(model.predict(rows.astype(np.float64)), model.labels_)
    assert np.array_equal(model.transform(rows), model.embedding_)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e25])
@pytest.mark.parametrize(("width", "scale"), [(2, None), (9, None), (9, "standard")])
def test_outliers_of_any_size_are_flagged_and_finite(width, scale, unit):
    X, _ = blobs([400, 400], width, distance=5)
    model = LaplacianEigenmap(scale=scale).fit(local_rows((unit * X[:600]).astype(np.float32)))
    far = np.outer([50 * unit, 1e12 * unit, -3e38, 1.7e308], np.ones(width))
    embedded, is_outlier = flagged(model.transform, np.vstack([unit * X[600:], far]))
    assert is_outlier.tolist() == [False] * 200 + [True] * 4
    assert np.abs(embedded).max() < 2 * np.abs(gather_rows(model.embedding_)).max()


def test_cmse_gives_even_a_huge_row_a_class():
    X, classes = blobs([50, 50], 3)
    model = hpcspec.CMSE().fit(local_rows(X), local_rows(classes))
    predicted = gather_rows(model.predict(local_rows(np.array([[100, 0, 0], [1e200, 0, 0]]))))
    assert predicted[0] == 1
    assert predicted[1] in (0, 1)


def test_only_directions_count_under_the_cosine_metric():
    X = np.pad(np.random.default_rng(0).random((100, 3)), ((0, 0), (0, 3)))
    model = LaplacianEigenmap(metric="cosine").fit(local_rows(X))
    new = np.vstack([X[0] * 1e200, X[1] * 1e-200, np.zeros(6), np.eye(6)[5]])
    embedded, is_outlier = flagged(model.transform, new)
    assert np.array_equal(embedded[:2], gather_rows(model.embedding_)[:2])
    assert (is_outlier.tolist(), np.isfinite(embedded).all()) == ([False, False, True, True], True)


def test_outliers_get_one_warning_with_their_count(comm):
    X, _ = blobs([50, 50])
    model = SpectralClustering(2).fit(local_rows(X))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(local_rows(X + 0.01))
        model.predict(local_rows(np.array([[0, 0], [0, 1e3], [0, -1e3]])))
    messages = comm.allreduce([str(warning.message) for warning in caught])
    assert ["2 of 3 new rows" in message for message in messages] == [True]


@pytest.mark.parametrize("name", ["SpectralClustering", "ModularityClustering"])
def test_new_vertices_join_their_neighbours(name):
    W, classes = block_model([300, 200, 100], degree=20, inside=0.9)
    old, new = W[:550][:, :550], sp.vstack([W[550:][:, :550], sp.csr_array((1, 550))]).tocsr()
    model = getattr(hpcspec, name)(3, affinity="precomputed").fit(lopsided(old))
    labels = gather_rows(model.labels_)
    predicted, is_outlier = flagged(model.predict, new)
    assert hpcspec.metrics.ari(classes, np.r_[labels, predicted[:-1]], MPI.COMM_SELF) > 0.97
    assert (predicted[-1], is_outlier.sum(), is_outlier[-1]) == (np.bincount(labels).argmax(), 1, 1)
    assert np.array_equal(flagged(model.predict, new.toarray(), lopsided)[0], predicted)
    assert flagged(model.predict, new[:1])[0] == predicted[0]
    with pytest.raises(InputError, match="row 50, column 3 .* is negative"):
        model.predict(local_rows(new - sp.csr_array(([1.0], ([50], [3])), new.shape)))
    with pytest.raises(InputError, match="600 features.*affinity to each fitted"):
        model.predict(local_rows(W))


def test_a_graphs_own_rows_keep_their_results_even_against_the_vote():
    W, _ = block_model([60, 60], inside=0.3)
    rows = local_rows((W + 3 * sp.eye_array(120)).tocsr())
    model = SpectralClustering(7, affinity="precomputed").fit(rows)
    assert np.array_equal(model.predict(rows), model.labels_)
    assert np.array_equal(model.transform(rows.toarray()), model.embedding_)


@pytest.mark.parametrize("name", ["LaplacianEigenmap", "ModularityEmbedding"])
def test_the_extension_is_the_eigenvector_equation(name):
    rows = local_rows(block_model([60, 60, 60])[0])
    model = getattr(hpcspec, name)(2, affinity="precomputed").fit(rows)
    nearly = model.transform(rows * (1 + 1e-12))  # No longer known as the fitted rows.
    np.testing.assert_allclose(nearly, model.embedding_, atol=1e-9)


def test_changing_x_after_fit_is_harmless_or_refused(monkeypatch, mpi_tmp_path):
    X, _ = blobs([50, 50], 6)
    rows, new = local_rows(X).copy(), local_rows(X + 0.1)
    small = SpectralClustering(2).fit(rows)
    monkeypatch.setattr(training, "_COPIED_BYTES", 0)
    used, unused = (SpectralClustering(2).fit(rows) for _ in range(2))
    assert np.shares_memory(unused._training_.features, rows)
    expected = used.predict(new)
    rows[:, :2] = rows[:, 1::-1]
    assert np.array_equal(small.predict(new), expected)
    assert np.array_equal(used.predict(new), expected)
    for use in (lambda: unused.predict(new), lambda: hpcspec.save(unused, mpi_tmp_path / "m.h5")):
        with pytest.raises(InputError, match="100 rows of X were changed after fit"):
            use()


def test_a_model_survives_copies_and_refits():
    X, _ = blobs([50, 50])
    model, new = SpectralClustering(2), local_rows(X + 0.1)
    with pytest.raises(NotFittedError):
        model.predict(new)
    expected = model.fit(local_rows(X)).predict(new)
    assert model.predict([]).shape == (0,)
    assert model.transform(np.empty((0, 2))).shape == (0, 2)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(twin.predict(new), expected)
    assert np.array_equal(model.fit(local_rows(X[:, ::-1])).predict(new[:, ::-1]), expected)


def frame(rows, columns):
    """As much of a data frame as the checks look at."""
    return SimpleNamespace(columns=columns, __array_interface__=rows.__array_interface__, keep=rows)


def test_other_columns_are_refused():
    X = local_rows(blobs([50, 50])[0])
    model = SpectralClustering(2).fit(frame(X, ["a", "b"]))
    assert np.array_equal(model.predict(frame(X, ["a", "b"])), model.predict(X))
    for given, message in [
        (frame(X, ["b", "a"]), "column 0 of X is 'b'"),
        (X[:, :1], "X has 1 features"),
        (X * np.nan, "NaN at row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(given)
