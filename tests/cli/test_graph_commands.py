import json

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

import hpcspec
from tests.cli.inputs import HUGE, rows_of
from tests.graphs import block_model, clique

pytestmark = pytest.mark.mpi


def test_without_k_the_count_is_chosen_and_shown(run):
    status, output, _ = run("cluster blobs.csv --truth kind --max-clusters 6 -o out.csv")
    assert status == 0
    for part in ("choice       3 clusters: ", "candidates 3 (gap", "ARI 1.0000", "normalised cut"):
        assert part in output


def test_a_list_of_counts_gives_a_column_and_scores_for_each(run):
    line = "cluster blobs.csv -k 4,3 --truth kind --assign-labels discretize"
    assert run(f"{line} -o out.csv")[1].count("k = ") == 2
    scores = json.loads(run(f"{line} --json -o out.h5")[1])["scores"]
    assert [(one["n_clusters"], one["nmi"] == 1) for one in scores] == [(4, False), (3, True)]
    assert scores[0]["normalised_cut"] > scores[1]["normalised_cut"] == 0
    rows = rows_of("out.csv")
    assert list(rows[0]) == ["id", "label_4", "label_3"]
    with h5py.File("out.h5") as file:
        assert file["labels"][:].tolist() == [[int(r["label_4"]), int(r["label_3"])] for r in rows]


@pytest.mark.parametrize("count", ["", "-k 2"])
def test_communities_by_modularity(run, count):
    line = f"cluster graph.txt --graph --method modularity {count} --truth sides.txt -o out.h5"
    status, output, _ = run(line)
    assert status == 0
    assert f"ARI 1.0000 on 12 labelled samples; modularity {30 / 31 - 1 / 2:.4f}" in output


@pytest.mark.parametrize(
    "line", ["cluster {} -k 5", "cluster {} --method modularity", "embed {} --method modularity"]
)
def test_a_saved_graph_gives_the_result_of_the_features(run, line):
    features = "blobs.csv --ignore kind --neighbors 25"
    assert run(f"graph {features} -o graph.h5")[0] == 0
    assert run(f"{line.format(features)} -o direct.csv")[0] == 0
    assert run(f"{line.format('graph.h5 --graph')} -o reused.csv")[0] == 0
    for direct, reused in zip(rows_of("direct.csv"), rows_of("reused.csv"), strict=True):
        assert direct.pop("id") == reused.pop("id")
        assert list(map(float, direct.values())) == pytest.approx(list(map(float, reused.values())))


def test_a_saved_graph_is_read_with_its_ids_and_as_an_edge_list(run):
    for output in ("graph.h5", "edges.csv"):
        assert run(f"graph blobs.csv --ignore kind -o {output}")[0] == 0
    graphs = (hpcspec.read(name, graph=True, return_ids=True) for name in ("graph.h5", "edges.csv"))
    (W, ids), (listed, sorted_ids) = (map(hpcspec.gather_rows, graph) for graph in graphs)
    order = np.argsort(ids)
    assert (ids.tolist(), sorted_ids.tolist()) == ([f"s{i}" for i in range(60)], sorted(ids))
    assert (W[order][:, order] != listed).nnz == 0
    assert "none found" in run("anomalies graph.h5 --threshold 1e9 -o out.csv")[1]
    assert "give --graph" in run("cluster graph.h5 -k 3 -o out.csv")[2]


def test_anomalies_are_listed_by_the_users_ids(run, comm):
    W = block_model([1500], degree=8)[0] + sp.block_diag([clique(12), sp.csr_array((1488, 1488))])
    if comm.rank == 0:
        np.savetxt("network.txt", HUGE + 3 * np.column_stack(W.nonzero()).astype(int), "%d")
    members = [HUGE + 3 * i for i in range(12)]
    (found,) = json.loads(run("anomalies network.txt --json -o out.h5")[1])["anomalies"]
    assert (sorted(found["members"]), found["size"], found["density"]) == (members, 12, 1)
    output = run("anomalies network.txt --graph --interval 9 14 -o out.csv")[1]
    assert "0: size 12, density 1.00, score " in output
    assert all(str(member) in output for member in members)
    assert [int(row["label"]) for row in rows_of("out.csv")] == [0] * 12 + [-1] * 1488
    assert "takes no new vertices" in run("predict out.h5 network.txt -o new.csv")[2]
