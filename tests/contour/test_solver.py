import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcspec import ConvergenceError, InputError
from hpcspec.contour import dense_factor, resolvent, solver
from hpcspec.contour.counting import probes
from hpcspec.contour.dense import dense_eigenpairs
from hpcspec.contour.dense_shifts import DenseShifts
from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Window
from hpcspec.contour.quadrature import Quadrature
from hpcspec.contour.sparse_shifts import SparseShifts
from hpcspec.parallel import memory
from hpcspec.parallel.grid import GridShape
from hpcspec.parallel.report import Report
from tests.contour.pencils import (
    all_shapes,
    assert_matches,
    cycles,
    dense_pencil,
    distributed,
    laplacian_pencil,
    petsc_options,
    random_graph,
    reference,
)

pytestmark = pytest.mark.mpi

SPREAD = np.linspace(0, 2, 90)
BOTH_KINDS = pytest.mark.parametrize(
    "matrices", [dense_pencil(SPREAD), random_graph(150)], ids=["dense", "sparse"]
)


def solve(comm, matrices, window, **options):
    report = Report(comm)
    pencil = distributed(comm, *matrices)
    pairs = solver.ContourSolver(pencil, window, ContourOptions(**options), 0, report).solve()
    return pairs, report.facts.get("contour")


@BOTH_KINDS
def test_every_grid_gives_the_dense_subspace(comm, matrices, monkeypatch):
    monkeypatch.setattr(dense_factor, "_PANEL_WIDTH", 7)
    for shape in all_shapes(comm.size):
        pairs, facts = solve(comm, matrices, Window(0.3, 0.7), grid=shape, block_size=11)
        assert_matches(pairs, matrices, 0.3, 0.7)
        groups = facts["groups"]
        assert [r for group in groups for r in group["ranks"]] == list(range(comm.size))
        assert len(groups) == shape.points * shape.blocks
        done = {(j, c) for g in groups for j in g["points"] for c in g["columns"]}
        assert done == {(j, c) for j in range(16) for c in range(11)}


@BOTH_KINDS
@pytest.mark.parametrize("n_points", [32, 26])
def test_the_groups_share_the_solves_equally(comm, matrices, n_points, monkeypatch):
    widths = []
    for shifts in (DenseShifts, SparseShifts):

        def counted(self, z, Y, solve=shifts.solve):
            widths.append(Y.shape[1])
            return solve(self, z, Y)

        monkeypatch.setattr(shifts, "solve", counted)
    for shape in all_shapes(comm.size):
        widths.clear()
        options = {"grid": shape, "block_size": 12, "n_points": n_points, "tol": 1e-6}
        _, facts = solve(comm, matrices, Window(0.3, 0.5), **options)
        group = facts["groups"][comm.rank // shape.rows]
        assert sum(widths) == group["solves"] == 12 * n_points / 2 / (shape.points * shape.blocks)
        assert len(widths) == group["factorisations"] == math.ceil(n_points / 2 / shape.points)


@BOTH_KINDS
def test_a_group_with_one_point_factorises_it_once(comm, matrices):
    pencil, rule = distributed(comm, *matrices), Quadrature(0.3, 0.7, 2 * comm.size, 0.5)
    V = probes(pencil, 0, 0, 3)
    with resolvent.resolvent_on_grid(pencil, GridShape(comm.size, 1, 1)) as shared:
        first, second = (shared.moments(rule, factor * V, 2, first=0) for factor in (1, 2))
        assert [(g["factorisations"], g["solves"]) for g in shared.groups()] == [(1, 6)] * comm.size
    np.testing.assert_allclose(second, 2 * first)


@BOTH_KINDS
def test_a_count_gives_the_lowest_eigenpairs(comm, matrices):
    upper = reference(*matrices, 0, 2)[0][11]
    assert_matches(solve(comm, matrices, Window(count=12))[0], matrices, 0, upper)
    by_lapack = dense_eigenpairs(distributed(comm, *matrices), Window(count=12))
    assert_matches(by_lapack, matrices, 0, upper)


def test_a_count_does_not_split_a_repeated_eigenvalue(comm):
    pairs, _ = solve(comm, cycles(20), Window(count=4))
    np.testing.assert_allclose(
        pairs.values, 1 - np.cos(np.pi / 10 * np.array([0, 1, 1, 2, 2])), atol=1e-12
    )


@pytest.mark.parametrize(
    ("lower", "upper", "count"), [(0, 0.5, 10), (0.5, 1, 8), (0, 0, 2), (1, 1, 4), (-5, 1e9, 24)]
)
def test_intervals_are_closed(comm, lower, upper, count):
    pairs, _ = solve(comm, cycles(12, copies=2), Window(lower, upper))
    assert len(pairs.values) == count
    assert_matches(pairs, cycles(12, copies=2), lower, upper)


@pytest.mark.parametrize("window", [Window(0.2, 0.4), Window(3, 4)])
def test_an_empty_interval_is_an_empty_result(comm, window):
    assert not len(solve(comm, cycles(12), window)[0].values)


@pytest.mark.parametrize("available", [("mumps",), ()], ids=["inertia", "no inertia"])
def test_the_block_grows_past_a_multiplicity_or_the_solve_raises(comm, packages, available):
    packages(*available)
    matrices = cycles(6, copies=11)
    pairs, facts = solve(comm, matrices, Window(0.3, 0.7))
    assert_matches(pairs, matrices, 0.3, 0.7)
    assert facts["block_size"] >= 22
    assert facts["count_certified"] == bool(available)
    with pytest.raises(ConvergenceError, match="found only 8; raise block_size"):
        solve(comm, matrices, Window(0.3, 0.7), block_size=8)


@pytest.mark.parametrize("available", [("mumps",), ()], ids=["inertia", "no inertia"])
def test_a_fixed_subspace_that_is_too_small_is_an_error(comm, packages, available):
    packages(*available)
    with pytest.raises(ConvergenceError, match="2 probes with 4 moments .* raise block_size"):
        solve(comm, random_graph(150), Window(0, 1), block_size=2, n_moments=4)


@BOTH_KINDS
def test_refinement_mends_a_coarse_rule(comm, matrices):
    options = {"n_points": 8, "n_moments": 4, "aspect": 0.5, "delta": 1e-6, "block_size": 12}
    pairs, facts = solve(comm, matrices, Window(0.3, 0.6), **options)
    assert_matches(pairs, matrices, 0.3, 0.6)
    assert facts["refinements"] > 0
    assert facts["block_size"] == 12


def test_groups_without_work_are_ordinary(comm):
    for matrices in (dense_pencil(np.array([0.2, 1.5])), random_graph(2)):
        for shape in all_shapes(comm.size):
            options = {"n_points": 4, "n_moments": 2, "block_size": 1, "grid": shape}
            pairs, facts = solve(comm, matrices, Window(0, 0.5), **options)
            assert_matches(pairs, matrices, 0, 0.5)
            assert sum(g["solves"] > 0 for g in facts["groups"]) <= 2


@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    copies=st.integers(1, 20),
    spread=st.sampled_from([0, 1e-11, 1e-7, 1e-3]),
)
def test_clusters_of_any_tightness_are_found_whole(comm, seed, copies, spread):
    rng = np.random.default_rng(seed)
    values = np.concatenate([2 * rng.random(40), 0.5 + spread * rng.random(copies)])
    matrices = dense_pencil(values, seed)
    assert_matches(solve(comm, matrices, Window(0.4, 0.8))[0], matrices, 0.4, 0.8)


@pytest.mark.parametrize(("available", "method"), [((), "petsc"), (("umfpack",), "umfpack")])
def test_without_a_parallel_factorisation_rows_are_not_split(comm, packages, available, method):
    packages(*available)
    matrices = random_graph(150)
    pairs, facts = solve(comm, matrices, Window(count=12))
    assert_matches(pairs, matrices, 0, reference(*matrices, 0, 2)[0][11])
    assert (facts["linear_solver"], facts["grid"][2]) == (method, 1)
    if comm.size > 1:
        with pytest.raises(InputError, match="neither MUMPS nor SuperLU_DIST"):
            solve(comm, matrices, Window(0, 0.3), grid=GridShape(1, 1, comm.size))


def test_superlu_dist_splits_rows_when_mumps_is_missing(comm, packages):
    packages("superlu_dist")
    matrices = random_graph(60)
    pairs, facts = solve(comm, matrices, Window(0.3, 0.6), grid=GridShape(1, 1, comm.size))
    assert_matches(pairs, matrices, 0.3, 0.6)
    assert facts["linear_solver"] == "superlu_dist"


def test_petsc_options_choose_an_iterative_solver(comm):
    matrices = random_graph(40)
    with petsc_options(comm, ksp_type="gmres", pc_type="none", ksp_gmres_restart=80, ksp_rtol=1e-7):
        pairs, facts = solve(comm, matrices, Window(0, 0.3))
    assert_matches(pairs, matrices, 0, 0.3)
    assert facts["linear_solver"] == "iterative"
    with (
        petsc_options(comm, ksp_type="gmres", pc_type="none", ksp_max_it=2),
        pytest.raises(ConvergenceError, match="could not solve the shifted system"),
    ):
        solve(comm, matrices, Window(0, 0.3), n_points=2, n_moments=2)


def test_scarce_memory_splits_the_rows_and_no_memory_is_refused(comm, monkeypatch):
    matrices = dense_pencil(SPREAD)
    monkeypatch.setattr(solver, "memory_per_rank", lambda _: 1000)
    assert solve(comm, matrices, Window(0, 0.2))[1]["grid"] == [1, 1, comm.size]
    monkeypatch.setattr(memory, "memory_per_rank", lambda _: 1000)
    with pytest.raises(InputError, match="factorising a shifted 90 x 90 pencil .* GB"):
        solve(comm, matrices, Window(0, 0.2))
    with pytest.raises(InputError, match="dense solve of a 90 x 90 pencil needs about .* GB"):
        dense_eigenpairs(distributed(comm, *matrices), Window())


def test_factors_that_fill_in_beyond_memory_are_refused(comm, monkeypatch):
    monkeypatch.setattr(resolvent, "memory_per_rank", lambda _: 10**6)
    with pytest.raises(InputError, match="1,500 x 1,500 pencil fill in to about .* GB"):
        solve(comm, random_graph(1500), Window(0, 0.3))


def test_a_shift_that_empties_the_diagonal_gets_the_workspace_it_needs(comm):
    parents = (np.random.default_rng(0).random(199) ** 4 * np.arange(1, 200)).astype(int)
    tree = sp.csr_array((np.ones(199), (np.arange(1, 200), parents)), (200, 200))
    matrices = laplacian_pencil(tree + tree.T)
    assert_matches(solve(comm, matrices, Window(1, 1))[0], matrices, 1, 1)
