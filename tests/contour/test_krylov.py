import numpy as np
import pytest
import scipy.sparse as sp

from hpcspec import ConvergenceError, InputError, gather_rows
from hpcspec.contour import (
    costs,
    counted_search,
    dense_factor,
    dense_shifts,
    krylov,
    petsc_system,
    resolvent,
    thin_factor,
)
from hpcspec.contour.front import eigenpairs
from hpcspec.contour.options import ContourOptions
from hpcspec.contour.pencil import Pencil, Window
from hpcspec.contour.petsc_system import Budget, Fill
from hpcspec.linalg import rowmatrix
from hpcspec.parallel import memory
from hpcspec.parallel.grid import GridShape
from hpcspec.parallel.report import Report
from hpcspec.parallel.rows import RowLayout
from tests.contour.pencils import (
    all_shapes,
    assert_matches,
    cycles,
    dense_pencil,
    distributed,
    grid_laplacian,
    laplacian_pencil,
    random_graph,
    reference,
)
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi

BOTH_KINDS = pytest.mark.parametrize(
    "matrices", [dense_pencil(np.linspace(0, 2, 150)), random_graph(200)], ids=["dense", "sparse"]
)


def solve(comm, matrices, window, **options):
    report = Report(comm)
    pencil = distributed(comm, *matrices)
    pairs = eigenpairs(pencil, window, "krylov", ContourOptions(**options), 0, report)
    return pairs, report.facts.get("krylov")


@pytest.fixture
def unfactorised(monkeypatch):
    monkeypatch.setattr(krylov, "surely_fills_in", lambda *_: True)


@BOTH_KINDS
def test_every_grid_gives_the_dense_subspace_and_a_slice_to_each_group(comm, matrices, monkeypatch):
    monkeypatch.setattr(dense_factor, "_PANEL_WIDTH", 7)
    for shape in all_shapes(comm.size):
        pairs, facts = solve(comm, matrices, Window(0.3, 1.1), grid=shape)
        assert_matches(pairs, matrices, 0.3, 1.1)
        counts = [group["count"] for group in facts["groups"]]
        assert len(counts) == shape.points * shape.blocks and sum(counts) == len(pairs.values)
        assert max(counts) <= np.mean(counts) + 12


@BOTH_KINDS
def test_a_count_gives_the_lowest_eigenpairs_in_one_run(comm, matrices):
    pairs, facts = solve(comm, matrices, Window(count=12))
    assert_matches(pairs, matrices, 0, reference(*matrices, 0, 2)[0][11])
    assert [group["runs"] for group in facts["groups"]] == [1]


@pytest.mark.parametrize("block_size", [None, 1])
def test_more_copies_than_the_block_has_vectors_are_all_found(comm, block_size):
    matrices = cycles(6, copies=25)
    assert_matches(
        solve(comm, matrices, Window(0, 0.7), block_size=block_size)[0], matrices, 0, 0.7
    )


def test_an_eigenvalue_on_the_border_of_two_slices_is_found_once(comm, monkeypatch):
    values = np.linspace(0.1, 1.9, 60)
    first_trial = []

    def on_an_eigenvalue(found, interval, parts, _rounds):
        if parts == 1:
            return [interval]
        first_trial.append(below := int(found.counts_below(values[30:31])[0]))
        cut = type(interval)
        return [cut(interval.lower, values[30], below), cut(values[30], interval.upper, 60 - below)]

    monkeypatch.setattr(krylov, "slices", on_an_eigenvalue)
    matrices = dense_pencil(values)
    pairs, _ = solve(comm, matrices, Window(0, 2), grid=GridShape(comm.size, 1, 1))
    assert_matches(pairs, matrices, 0, 2)
    assert len(first_trial) == (comm.size > 1)


def test_a_count_that_cannot_be_met_raises_on_every_rank(comm, monkeypatch):
    honest = dense_shifts.DenseShifts.count_below
    monkeypatch.setattr(
        dense_shifts.DenseShifts, "count_below", lambda own, at: honest(own, at) + (at > 0.55)
    )
    monkeypatch.setattr(counted_search, "_PATIENCE", 3)
    with pytest.raises(ConvergenceError, match="holds 4 eigenvalues, but .* found 3"):
        solve(comm, dense_pencil(np.linspace(0, 2, 21)), Window(0.35, 0.65))


def thin_factor_of(K, monkeypatch, order=None):
    monkeypatch.setattr(thin_factor, "_FEWEST_ROWS", 1)
    order = np.arange(K.shape[0]) if order is None else order
    ordered = sp.csr_array(K)[order][:, order]
    factor = thin_factor.ThinFactor.of(ordered, np.argsort(order).astype(np.int32), Budget(1e9))
    factor.factorise(ordered)
    return factor


@pytest.mark.parametrize("shift", [-1, 0.1, 2.37, 3.9])
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_a_thin_factor_counts_and_solves_blocks_of_any_width(monkeypatch, shift, seed):
    L, values = grid_laplacian(20)
    K = sp.block_diag([L - shift * sp.eye_array(400), [[2]], [[1, 0.5], [0.5, 1]]], "csr")
    order = None if seed is None else np.random.default_rng(seed).permutation(403)
    factor = thin_factor_of(K, monkeypatch, order)
    assert factor.negative_pivots() in [(values < shift).sum(), *[None] * (shift > 1)]
    assert factor.solves()
    for width in (1, 8, 11):
        X = np.random.default_rng(width).standard_normal((403, width))
        np.testing.assert_allclose(factor.solve(K @ X), X, atol=1e-8)


@pytest.mark.parametrize("shift", [4, 4 + 1e-11])
def test_a_thin_factor_that_needs_pivoting_neither_counts_nor_solves(monkeypatch, shift):
    factor = thin_factor_of(grid_laplacian(20)[0] - shift * sp.eye_array(400), monkeypatch)
    assert factor.negative_pivots() is None and not factor.solves()


@pytest.mark.parametrize("budget", [Budget(1e4), Budget(1e9, 1e4)])
def test_no_thin_factor_is_made_beyond_the_budget(budget):
    assert thin_factor.ThinFactor.of(grid_laplacian(50)[0], np.arange(2500), budget) is None


@pytest.mark.parametrize("window", [Window(0, 0.02), Window(0.99, 1), Window(1, 1.01)])
def test_a_grid_has_its_known_eigenvalues_with_or_without_pivoting(comm, window):
    L, values = grid_laplacian(50)
    found = solve(comm, (L, 4 * sp.eye_array(2500, format="csr")), window)[0].values
    np.testing.assert_allclose(4 * found, values[window.select(values / 4, 1e-12)], atol=1e-10)


def test_thin_factors_and_the_product_kernel_give_the_dense_answer(comm, monkeypatch):
    used = []
    monkeypatch.setattr(thin_factor, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(rowmatrix, "_ROWS_FOR_KERNEL", 1)
    honest = thin_factor._forward
    monkeypatch.setattr(thin_factor, "_forward", lambda *a: used.append(honest(*a)))
    matrices = random_graph(200)
    assert_matches(solve(comm, matrices, Window(0.2, 0.8))[0], matrices, 0.2, 0.8)
    assert comm.allreduce(len(used))


def test_solves_with_few_digits_are_refined(comm, monkeypatch):
    honest = dense_shifts.DenseShifts.inverse

    def rough(own, shift):
        inverse = honest(own, shift)
        return lambda Y: inverse(Y) * (1 + 1e-8 * np.cos(own.layout.indices()))[:, None]

    monkeypatch.setattr(dense_shifts.DenseShifts, "inverse", rough)
    matrices = dense_pencil(np.linspace(0, 2, 150))
    pairs, _ = solve(comm, matrices, Window(0.3, 0.5))
    assert_matches(pairs, matrices, 0.3, 0.5)
    assert pairs.residuals.max() < 1e-10


@pytest.mark.parametrize("interval", [(0, 0.3), (0.8, 1.2), (1.7, 2), (1e-9, 1e-4)])
def test_the_polynomial_needs_no_factors(comm, unfactorised, interval):
    matrices = random_graph(200)
    pairs, facts = solve(comm, matrices, Window(*interval))
    assert len(pairs.values) == len(reference(*matrices, *interval)[0])
    if len(pairs.values):
        assert_matches(pairs, matrices, *interval)
    assert (facts["linear_solver"], facts["count_certified"]) == ("chebyshev", False)


def test_fresh_blocks_find_the_copies_that_no_count_announces(comm, unfactorised):
    matrices = cycles(6, copies=25)
    pairs, facts = solve(comm, matrices, Window(0, 1.6))
    assert_matches(pairs, matrices, 0, 1.6)
    assert facts["groups"][0]["runs"] > 2


def test_a_dense_pencil_too_large_to_count_is_still_solved_in_shares(comm, monkeypatch):
    monkeypatch.setattr(resolvent, "memory_per_rank", lambda _: 1000)
    matrices = dense_pencil(np.linspace(0, 2, 150))
    pairs, facts = solve(comm, matrices, Window(0.3, 0.5))
    assert_matches(pairs, matrices, 0.3, 0.5)
    assert facts["grid"] == [1, 1, comm.size] and facts["count_certified"] == (comm.size == 1)


@pytest.mark.parametrize("limit", ["memory", "work"])
def test_factors_that_are_too_costly_give_way_to_the_polynomial(comm, monkeypatch, limit):
    if limit == "memory":
        monkeypatch.setattr(resolvent, "memory_per_rank", lambda _: 10**6)
    else:
        monkeypatch.setattr(petsc_system, "_LEAST_MEGABYTES", 1)
        monkeypatch.setattr(petsc_system, "_MODEST_BYTES", 0)
        monkeypatch.setattr(krylov, "worthwhile_flops", lambda *_: 1e7)
        monkeypatch.setattr(krylov, "surely_fills_in", lambda *_: False)
    pairs, facts = solve(comm, random_graph(1500), Window(0, 0.1))
    assert facts["linear_solver"] == "chebyshev"
    assert abs(pairs.values[0]) < 1e-12


def test_an_expander_is_told_from_a_mesh_and_from_a_star_without_an_analysis(comm):
    ends = np.random.default_rng(0).integers(0, 3600, (2, 20_000))
    expander = sp.csr_array((np.ones(20_000), ends), (3600, 3600))
    star = sp.csr_array((np.ones(3599), (np.zeros(3599, int), np.arange(1, 3600))), (3600, 3600))
    mesh = sp.triu(-grid_laplacian(60)[0], 1, "csr")
    verdicts = [
        costs.surely_fills_in(distributed(comm, *laplacian_pencil(W + W.T)), 1e8)
        for W in (expander, mesh, star)
    ]
    assert verdicts == [True, False, False]


def test_groups_slice_when_factors_are_thin_and_share_rows_when_they_are_fat():
    def best_rows(fill, count):
        return min(
            (1, 2, 4), key=lambda s: costs.krylov_seconds(10**5, fill, count, 4 // s, s, s > 1)
        )

    assert best_rows(Fill(5e6, 7e8), 200) == 1
    assert best_rows(Fill(2e8, 1e12), 20) == 4


def test_more_eigenvectors_than_fit_in_memory_are_refused_before_the_search(comm, monkeypatch):
    monkeypatch.setattr(memory, "memory_per_rank", lambda _: 1000)
    with pytest.raises(InputError, match=r"finding \d+ eigenvectors of 200 rows .* narrow"):
        solve(comm, random_graph(200), Window(0, 1))


def test_the_norms_of_a_pencil_do_not_depend_on_its_form(comm):
    A, B = (M.toarray() for M in random_graph(30))
    B += 0.1 * A
    layout = RowLayout.of(comm, len(lopsided(A)))
    scale = np.outer(*[B.diagonal() ** -0.5] * 2)
    for form in (np.array, sp.csr_array):
        pencil = Pencil(form(lopsided(A)), form(lopsided(B)), layout, (0, 2))
        assert pencil.b_norm == pytest.approx(abs(B * scale).sum(axis=1).max())
        low, high = np.linalg.eigvalsh(A * scale)[[0, -1]]
        assert pencil.discs[0] - 1e-14 <= low < high <= pencil.discs[1] <= 2
    np.testing.assert_allclose(gather_rows(pencil.balanced().A.rows).toarray(), A * scale)
