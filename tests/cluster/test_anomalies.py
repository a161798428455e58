import json

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import hpcspec
from hpcspec import InputError, SubgraphAnomalies
from hpcspec.cluster.subgraphs.proposals import proposals
from hpcspec.graph.precomputed import given_graph
from hpcspec.parallel.rows import RowLayout
from tests import graphs
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]

N = 3000
BACKGROUNDS = {
    "random": lambda seed, n=N: graphs.random_graph(n, seed=seed),
    "hubs": lambda seed, n=N: graphs.heavy_tailed(n, 2.2, seed=seed),
    "blocks": lambda seed, n=N: (
        (graphs.block_model([150] * (n // 150), 18, 0.9, seed)[0] > 0) * 1.0
    ),
}


def planted(W, sizes, density=1.0, weight=1.0, seed=0):
    """W with dense subgraphs on random vertices, and their sorted members."""
    rng = np.random.default_rng(seed)
    groups = np.split(rng.permutation(W.shape[0]), np.cumsum(sizes))[:-1]
    for group in groups:
        pairs = group[np.array(np.triu_indices(len(group), 1))]
        pairs = pairs[:, rng.random(pairs.shape[1]) < density]
        W = W.maximum(graphs.symmetric(*pairs, W.shape[0], weight))
    return sp.csr_array(W), [sorted(group.tolist()) for group in groups]


def fit(W, split=hpcspec.local_rows, **options):
    return SubgraphAnomalies(**options).fit(split(sp.csr_array(W)))


def members(model):
    return [subgraph["members"] for subgraph in model.subgraphs_]


@pytest.mark.parametrize("interval", [None, (9, 15)])
@pytest.mark.parametrize("background", BACKGROUNDS)
def test_a_planted_clique_is_found(background, interval):
    W, cliques = planted(BACKGROUNDS[background](1), [12])
    model = fit(W, lopsided, interval=interval, n_eigenvectors=None if interval else 3)
    assert members(model) == cliques
    labels = hpcspec.gather_rows(model.labels_)
    assert np.flatnonzero(labels == 0).tolist() == cliques[0] and set(labels) == {-1, 0}
    [listed] = json.loads(json.dumps(model.report_))["anomalies"]
    assert {**listed, "members": cliques[0]} == model.subgraphs_[0]
    assert (listed["size"], listed["density"]) == (12, 1) and 11 < listed["eigenvalue"] < 14
    if interval is None and background != "random":  # The clique lies below those three.
        assert model.eigenvalues_.min() > listed["eigenvalue"] + 1


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_nothing_planted_raises_no_flag(background):
    assert [members(fit(BACKGROUNDS[background](seed, 1500))) for seed in range(2)] == [[], []]


def test_equal_subgraphs_are_told_apart_and_ranked_as_on_one_rank():
    W, cliques = planted(BACKGROUNDS["random"](2), [40, 12, 12, 12, 12, 8])
    model, alone = fit(W), fit(W, lambda rows: rows, comm=MPI.COMM_SELF)
    assert sorted(members(model)) == sorted(cliques) and members(model)[0] == cliques[0]
    assert members(model) == members(alone)
    assert [s["score"] for s in model.subgraphs_] == [s["score"] for s in alone.subgraphs_]
    assert (
        members(fit(W, max_size=20, threshold=1e-3 + model.subgraphs_[-1]["score"]))
        == (members(model)[1:-1])
    )
    capped = fit(W, max_subgraphs=2)
    assert (
        members(capped) == members(model)[:2] and "max_subgraphs=2" in capped.report_["warnings"][0]
    )


def test_hubs_of_higher_leverage_do_not_lead_every_proposal_astray(comm):
    hubs, clique, rng = np.arange(40), np.arange(40, 52), np.random.default_rng(0)
    W = graphs.random_graph(N).toarray()
    W[:52, :40] = rng.random((52, 40)) < np.repeat([0.4, 0.1], [40, 12])[:, None]
    W[52:, :40] = rng.random((N - 52, 40)) < 0.01
    W[np.ix_(clique, clique)] = 1 - np.eye(12)
    rows = hpcspec.local_rows(sp.csr_array(np.tril(W, -1) + np.tril(W, -1).T))
    graph = given_graph(rows, RowLayout.of(comm, rows.shape[0]), None)
    proposed = proposals(graph, np.r_[hubs, clique], 0.25, 200, 20)
    assert any(np.isin(clique, found).all() and len(found) < 15 for found in proposed)


@pytest.mark.parametrize("size", [150, 195])
def test_a_clique_with_most_of_the_edges_is_found(size):
    W, cliques = planted(graphs.random_graph(600), [size])
    assert members(fit(W)) == cliques


@pytest.mark.parametrize("size, density, option", [(230, 1, "max_size"), (90, 0.4, "min_density")])
def test_a_lone_set_beyond_the_limits_is_not_passed_over_in_silence(size, density, option):
    W, groups = planted(graphs.random_graph(N), [size], density)
    model = fit(W)
    assert not model.subgraphs_
    value = json.loads(model.report_["warnings"][0].partition(f"{option}=")[2].split()[0])
    assert members(fit(W, **{option: value})) == groups


def test_identical_components_tie_alike_on_any_ranks():
    W = sp.block_diag([graphs.path(900), *[graphs.clique(9)] * 12, sp.csr_array((7, 7))])
    assert members(fit(W)) == np.arange(900, 1008).reshape(12, 9).tolist()


def test_a_loose_subgraph_is_found_unless_min_density_forbids():
    W, groups = planted(BACKGROUNDS["random"](3), [30], density=0.4)
    assert members(fit(W)) == groups
    assert members(fit(W, min_density=0.9)) == []


def test_small_communities_are_no_anomalies_unless_min_density_says_so():
    W = (graphs.block_model([40] * 12, 20, 0.9)[0] > 0) * 1.0
    assert members(fit(W)) == []
    assert len(members(fit(W, min_density=0.25))) >= 6


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_heavy_weights_show_a_subgraph_in_a_complete_graph(unit):
    half = np.triu(np.random.default_rng(0).random((150, 150)), 1)
    W, cliques = planted(sp.csr_array(half + half.T), [10], weight=1.5)
    assert members(fit(W * unit)) == cliques


def test_an_interval_reports_only_its_own_subgraphs():
    W, cliques = planted(BACKGROUNDS["random"](4, 800), [25, 12])
    values = np.linalg.eigvalsh(graphs.modularity_matrix(W))[::-1]
    model = fit(W, interval=(10, 14))
    assert members(model) == cliques[1:]
    assert model.subgraphs_[0]["eigenvalue"] == pytest.approx(values[1])
    sketched = fit(W, interval=(6, 14), n_eigenvectors=1)
    assert members(sketched) == cliques[1:] and len(sketched.eigenvalues_) == 0
    assert members(fit(W, interval=(20, np.inf))) == cliques[:1]
    for empty in [(15, 20), (100, 200)]:
        model = fit(W, interval=empty)
        assert members(model) == [] and len(model.eigenvalues_) == 0


@pytest.mark.parametrize(
    ("W", "interval"),
    [
        (graphs.random_graph(600), (5.5, 6.5)),
        (graphs.cycle(300), (1.0, 1.4)),  # Every eigenvalue twice, and one on the lower end.
        (graphs.hypercube(7), (2, 4)),  # One eigenvalue 21 times.
        (graphs.heavy_tailed(300, 2.1), (-1000, -8)),
    ],
)
def test_an_interval_has_every_eigenvalue_of_a_dense_solve(W, interval):
    values = np.linalg.eigvalsh(graphs.modularity_matrix(W))[::-1]
    inside = values[(values >= interval[0] - 1e-12) & (values <= interval[1])]
    model = fit(W, interval=interval, n_eigenvectors=100)
    np.testing.assert_allclose(model.eigenvalues_, inside, atol=1e-6)


def test_a_wide_interval_above_a_crowd_is_not_refused():
    W, cliques = planted(sp.block_diag([graphs.star(20_000), graphs.random_graph(300)]), [12])
    assert members(fit(W, interval=(9, np.inf))) == cliques


def test_a_crowded_interval_is_refused_with_its_count():
    with pytest.raises(InputError, match=r"holds about [23],\d+ eigenvalues"):
        fit(BACKGROUNDS["random"](0), interval=(-6, 6))


@pytest.mark.parametrize(
    "W",
    [
        sp.csr_array((5, 5)),
        graphs.clique(2),
        graphs.clique(40),
        graphs.star(600),
        graphs.ring_of_cliques(10, 8),
    ],
)
def test_graphs_without_a_background_have_no_anomaly(W):
    labels = SubgraphAnomalies().fit_predict(lopsided(W))
    assert hpcspec.gather_rows(labels).tolist() == [-1] * W.shape[0]


@pytest.mark.parametrize(
    "option",
    [
        {"interval": (3, 1)},
        {"interval": (1, np.nan)},
        {"interval": 3},
        {"threshold": -1},
        {"min_density": 2},
        {"max_size": 3},
        {"max_subgraphs": 0},
        {"n_eigenvectors": 0},
        {"symmetrise": "min"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        fit(graphs.path(9), **option)


def test_a_saved_search_loads_again(comm, tmp_path):
    W, cliques = planted(BACKGROUNDS["random"](5, 300), [12])
    model, path = fit(sp.triu(W), symmetrise="max"), comm.bcast(tmp_path / "model.h5")
    hpcspec.save(model, path)
    loaded = hpcspec.load(path)
    assert members(loaded) == cliques and loaded.subgraphs_ == model.subgraphs_
    assert (hpcspec.gather_rows(loaded.labels_) == hpcspec.gather_rows(model.labels_)).all()
