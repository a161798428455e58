"""The master's models and their scores, against direct formulas."""

import numpy as np
import pytest
import scipy.linalg as la
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from sklearn.metrics import roc_auc_score

from hpcspec import collab
from hpcspec.collab import models, ridge
from hpcspec.collab.concordance import concordance
from hpcspec.collab.cox import fit_cox
from hpcspec.collab.scores import score
from hpcspec.parallel.places import places_in_order
from hpcspec.parallel.report import Report
from tests.collab.studies import whole
from tests.helpers import lopsided


def fitted(comm, name, target, Z, y, penalty=None):
    report, rows = Report(comm), (lopsided(part, comm) for part in (Z, y))
    return models.fit_model(name, target, 0, *rows, 0, report, penalty), report.facts["model"][
        "penalty"
    ]


@pytest.mark.mpi
@pytest.mark.parametrize("n", [12, 70])
def test_ridge_and_its_penalty_by_cross_validation(comm, monkeypatch, n):
    for module in (ridge, models):
        monkeypatch.setattr(module, "BLOCK_ROWS", 16)
    rng = np.random.default_rng(n)
    Z = rng.standard_normal((n, 20)) + 1e6
    centred = Z - Z.mean(axis=0)
    y = centred[:, :1] + rng.standard_normal((n, 1))
    model, penalty = fitted(comm, "linear", "numeric", Z, y)

    def fit(penalty):
        hat = centred @ la.solve(centred.T @ centred + penalty * np.eye(20), centred.T) + 1 / n
        return hat @ y, np.square(y - hat @ y).sum() / (n - hat.trace()) ** 2

    np.testing.assert_allclose(model.scores(comm, Z), fit(penalty)[0], atol=1e-7)
    assert fit(4 * penalty)[1] >= fit(penalty)[1]
    assert penalty == 0.1 or fit(penalty / 4)[1] > fit(penalty)[1]
    assert penalty > 0.1 or n < 20


@pytest.mark.mpi
def test_single_precision_sums_do_not_depend_on_the_ranks(comm, monkeypatch):
    monkeypatch.setattr(models, "_FREQUENCIES", 40)
    Z = np.random.default_rng(0).standard_normal((12_000, 2))
    y = np.sin(Z[:, :1]) + Z[:, 1:]
    ours, alone = (fitted(c, "fourier", "numeric", Z, y)[0] for c in (comm, MPI.COMM_SELF))
    np.testing.assert_allclose(ours.scores(comm, Z), alone.scores(comm, Z), atol=1e-5)
    assert np.std(ours.scores(comm, Z) - y) < 0.02


def efron(b, Z, times, events):
    risks, total = np.exp(Z @ b), (Z @ b) @ events
    for time in np.unique(times[events > 0]):
        tied = risks[(times == time) & (events > 0)]
        total -= np.log(
            risks[times >= time].sum() - np.arange(len(tied)) / len(tied) * tied.sum()
        ).sum()
    return total - b @ b / 4


@pytest.mark.mpi
@pytest.mark.parametrize("n_times", [1, 5, 1000])
def test_cox_maximises_efrons_likelihood(comm, n_times):
    rng = np.random.default_rng(n_times)
    Z, events = rng.standard_normal((50, 3)), (rng.random(50) < 0.7) * 1.0
    times = np.floor(n_times * rng.random(50) ** np.exp(Z[:, 0]))
    b, covariance = fit_cox(comm, *map(lopsided, (Z, times, events)), 0.5)
    steps = 1e-3 * np.eye(3)

    def slopes(at):
        return (
            np.array(
                [efron(at + h, Z, times, events) - efron(at - h, Z, times, events) for h in steps]
            )
            / 2e-3
        )

    np.testing.assert_allclose(slopes(b), 0, atol=1e-4)
    curvature = np.array([slopes(b - h) - slopes(b + h) for h in steps]) / 2e-3
    np.testing.assert_allclose(la.inv(covariance), curvature, atol=1e-3)


def test_cox_agrees_with_lifelines_on_gbsg2(public_data):
    path = public_data / "tables/gbsg2.csv"
    table = np.genfromtxt(path, None, delimiter=",", names=True, encoding="utf-8")
    columns = [table[name] for name in ("age", "tsize", "pnodes", "progrec", "estrec")]
    columns += [table["horTh"] == "yes", table["menostat"] == "Pre"]
    X = np.column_stack([*columns, table["tgrade"] == "II", table["tgrade"] == "III"]) * 1.0
    times, events = table["time"] * 1.0, table["cens"] * 1.0
    b, covariance = fit_cox(MPI.COMM_SELF, X, times, events, 1e-12)
    theirs = [
        -0.009459,
        0.007796,
        0.048789,
        -0.002217,
        0.000197,
        -0.346279,
        -0.258445,
        0.636112,
        0.779654,
    ]
    np.testing.assert_allclose(b, theirs, atol=5e-6)
    assert covariance[2, 2] ** 0.5 == pytest.approx(0.007447, abs=1e-6)
    assert concordance(X @ b, times, events) == pytest.approx(0.691851, abs=1e-6)
    columns = {name: table[name] for name in table.dtype.names}
    found = collab.simulate(columns, "time", event="cens", dim=6, rows_each=40, repeats=10)
    assert found["local"] + 0.03 < found["collaborative"] > found["centralised"] - 0.01


@given(st.integers(0, 999), st.integers(1, 30))
def test_concordance_counts_the_comparable_pairs(seed, n):
    risks, times, events = np.random.default_rng(seed).integers([[4], [6], [2]], size=(3, n)) * 1.0
    outlived = (times[:, None] < times) | ((times[:, None] == times) & (events == 0))
    agreement = (np.sign(risks[:, None] - risks) / 2 + 0.5)[outlived & (events[:, None] > 0)]
    assert concordance(risks, times, events) == (
        pytest.approx(agreement.mean()) if len(agreement) else None
    )
    if 0 < events.sum() < n:
        found = score(MPI.COMM_SELF, "novelty", risks[:, None], events[:, None])
        assert found == pytest.approx(roc_auc_score(events, risks))


@pytest.mark.mpi
def test_no_prototype_is_a_row_and_their_order_does_not_matter(comm):
    rng = np.random.default_rng(0)
    Z = np.vstack([rng.standard_normal((120, 3)), [[50, 0, 0], [0, 60, 0]]])
    first, second = (
        fitted(comm, "prototypes", "novelty", rows, Z[:, :0])[0] for rows in (Z, Z[::-1])
    )
    np.testing.assert_allclose(first.rows, second.rows, atol=1e-9)
    distances = whole(first.scores(comm, lopsided(Z)))[:, 0]
    assert distances.min() > 1e-3 and distances[-2:].min() > 40


@pytest.mark.mpi
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_places_are_those_of_a_stable_sort(comm, values):
    found = whole(places_in_order(comm, lopsided(np.array(values))))
    np.testing.assert_array_equal(found, np.argsort(np.argsort(values, kind="stable")))


@pytest.mark.mpi
def test_equal_rows_vote_together(comm):
    Z, y = np.array([[0.0], [1], [0], [1e-12]]), np.array([[3.0], [9], [4], [8]])
    model, _ = fitted(comm, "nearest", "numeric", Z, y)
    assert whole(model.scores(comm, lopsided(np.array([[0.1], [0.5], [0.9]])))).tolist() == [
        [5],
        [5],
        [9],
    ]
