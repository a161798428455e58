import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout, local_rows
from hpcspec.reduce.kernel_features import fit_kernel_features
from hpcspec.reduce.kernels import KERNELS, LANDMARK_ATTRIBUTES, Kernel, KernelMap
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi

RBF = Kernel("rbf")


def fitted(comm, X, kernel=RBF, n_landmarks=None, split=lopsided):
    rows, report = split(X), Report(comm)
    layout = RowLayout.of(comm, rows.shape[0])
    return fit_kernel_features(rows, layout, kernel, n_landmarks, 0, report), report.facts["kernel"]


def products(features, X):
    Phi = features.features(X).astype(float)
    Phi -= Phi.mean(axis=0)
    return Phi @ Phi.T


def centred_kernel(X, name):
    """The positive part, by the textbook."""
    X = X - X.mean(axis=0)
    gamma = 1 / X.var(axis=0).sum()
    K = {
        "rbf": np.exp(-gamma * cdist(X, X, "sqeuclidean")),
        "poly": (gamma * X @ X.T + 1) ** 3,
        "sigmoid": np.tanh(gamma * X @ X.T + 1),
        "linear": X @ X.T,
    }[name]
    values, vectors = np.linalg.eigh(K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean())
    return (vectors * values.clip(0)) @ vectors.T


def table(kind):
    rng = np.random.default_rng(0)
    if kind == "sparse":
        X = sp.random_array((70, 300), density=0.03, rng=rng).toarray()
        X[:, 5] = 1e6 + rng.random(70)
        return X
    X = rng.normal(size=(70, 1 if kind == "line" else 12))
    X[60:] = X[0]
    return X


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("kind", ["dense", "line", "sparse"])
def test_few_rows_give_the_exact_kernel_and_a_map_folds_into_plain_arrays(comm, name, kind):
    X = table(kind)
    given = sp.csr_array(X) if kind == "sparse" else X
    features, facts = fitted(comm, given, Kernel(name))
    K = centred_kernel(X, name)
    assert facts["exact"] and facts["rank"] == features.width < len(X)
    np.testing.assert_allclose(products(features, given), K, atol=1e-7 * abs(K).max())

    Phi, new = features.features(given), X[:9] + 0.1 * (X[:9] != 0)
    B, mean = Phi[:3].T, Phi[7]
    final = KernelMap.from_attributes(features.fold(B, mean).attributes())
    for form in (new, sp.csr_array(new)):
        wanted = (features.features(new) - mean) @ B
        np.testing.assert_allclose(final.apply(form), wanted, atol=1e-7 * abs(K).max())


@pytest.mark.parametrize("name", ["rbf", "poly"])
@pytest.mark.parametrize("n_landmarks", [None, 25])
def test_order_owners_offset_and_unit_of_the_rows_do_not_matter(comm, name, n_landmarks):
    X = np.random.default_rng(1).integers(0, 4, size=(120, 4)).astype(float)
    wanted = products(fitted(comm, X, Kernel(name), n_landmarks)[0], X)
    for changed in (X + 1e9, X * 1e200, X * 1e-200):
        features, _ = fitted(comm, changed[::-1], Kernel(name), n_landmarks, local_rows)
        np.testing.assert_allclose(products(features, changed), wanted, atol=1e-5)


def test_landmarks_approximate_the_kernel_of_many_rows_also_in_single_precision(comm):
    X = np.random.default_rng(2).normal(size=(20_000, 8))
    features, facts = fitted(comm, X, n_landmarks=200, split=local_rows)
    assert (facts["landmarks"], facts["exact"], features.dtype) == (200, False, np.float32)
    assert facts["gamma"] == pytest.approx(1 / X.var(axis=0).sum())
    Phi, whole = features.features(X[:300]), features.fold(np.eye(199))
    landmarks = whole.attributes()["_landmarks_"]
    # A row's products with the landmarks are exact, up to a constant for each row and landmark.
    misfit = Phi @ features.features(landmarks).T
    misfit -= np.exp(-facts["gamma"] * cdist(X[:300], landmarks, "sqeuclidean"))
    assert abs(np.diff(np.diff(misfit).T)).max() < 1e-5
    assert abs(landmarks.std(axis=0) - 1).max() < 0.2
    np.testing.assert_allclose(Phi, whole.apply(X[:300]), atol=1e-4)


def test_a_far_row_maps_to_finite_numbers(comm):
    features, _ = fitted(comm, table("dense"))
    assert np.isfinite(features.features(np.full((1, 12), 1e308))).all()


def test_bad_kernels_are_refused(comm):
    X = table("dense")
    for options, message in [
        (("cosine",), "kernel must be one of"),
        (("rbf", 0), "kernel_gamma"),
        (("poly", None, 2.5), "degree"),
        (("poly", None, 2, np.nan), "coef0"),
        (("poly", 1e6, 90), "overflows"),
        (("rbf", 1e-30), "leave kernel_gamma unset"),
    ]:
        with pytest.raises(InputError, match=message):
            fitted(comm, X, Kernel(*options))
    with pytest.raises(InputError, match="do not differ"):
        fitted(comm, np.full((9, 3), 0.1))
    attributes = fitted(comm, X)[0].fold(np.ones((59, 1))).attributes()
    with pytest.raises(InputError, match="--keep-model"):
        KernelMap.from_attributes(
            {k: v for k, v in attributes.items() if k not in LANDMARK_ATTRIBUTES}
        )
