import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI

from hpcspec import InputError, gather_rows, local_rows
from hpcspec.parallel import random
from hpcspec.parallel.errors import together
from hpcspec.parallel.grouping import order_by_group
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.rows import RowLayout
from hpcspec.parallel.runtime import enter
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


def random_layout(comm, n, seed):
    borders = np.sort(np.random.default_rng(seed).integers(n + 1, size=comm.size - 1))
    return RowLayout(comm, np.r_[0, borders, n])


@pytest.mark.parametrize(
    "whole",
    [np.arange(7.0), np.arange(6).reshape(3, 2), np.array(["a", "bcd"]), np.array([None, 1, "x"])],
)
def test_gather_rows_undoes_local_rows(whole):
    np.testing.assert_array_equal(gather_rows(local_rows(whole)), whole)
    np.testing.assert_array_equal(gather_rows(list(lopsided(whole))), whole)


@given(st.integers(0, 200), st.integers(0, 1000))
def test_rows_move_between_any_layouts(comm, n, seed):
    source, target = random_layout(comm, n, seed), random_layout(comm, n, seed + 1)
    whole = np.arange(3 * n).reshape(n, 3) % 4
    mine, expected = whole[source.start : source.stop], whole[target.start : target.stop]
    np.testing.assert_array_equal(source.move(mine, target), expected)
    np.testing.assert_array_equal(source.move(sp.csr_array(mine), target).toarray(), expected)
    order = np.random.default_rng(seed).permutation(n)[target.start : target.stop]
    np.testing.assert_array_equal(source.fetch(mine, order), whole[order])
    np.testing.assert_array_equal(source.place(whole[order], order), mine)


@given(st.integers(1, 300), st.sampled_from([0, 0.1, 1, 5]), st.integers(0, 1000))
def test_a_halo_reads_and_adds_to_other_ranks_rows(comm, n, density, seed):
    layout = random_layout(comm, n, seed)
    columns = np.random.default_rng([seed, comm.rank]).integers(n, size=int(density * n))
    halo = Halo(layout, columns)
    np.testing.assert_array_equal(halo.extend(layout.indices() * 2.0)[halo.columns], columns * 2.0)
    counts = halo.accumulate(np.bincount(halo.columns, minlength=halo.size))
    np.testing.assert_array_equal(gather_rows(counts), np.bincount(gather_rows(columns), None, n))


def test_random_numbers_depend_on_the_global_row_alone(comm):
    rows = np.arange(20_000)
    for draw in (random.uniform, random.signs):
        np.testing.assert_array_equal(gather_rows(draw(3, lopsided(rows), 70)), draw(3, rows, 70))
        both = np.hstack([draw(3, rows, 70), draw(4, rows, 70)])
        assert np.abs(np.corrcoef(both.T) - np.eye(140)).max() < 0.04
    assert random.uniform(3, rows, 5).mean() == pytest.approx(0.5, abs=0.005)
    sample = random.RowSample(comm, 3, lopsided(rows), 100).gather(lopsided(rows))
    np.testing.assert_array_equal(sample, np.argsort(random.row_hashes(3, rows))[:100])
    assert len(set(comm.allgather(random.shared_seed(comm, None)))) == 1


def test_one_ranks_bad_input_is_raised_on_all(comm):
    with pytest.raises(InputError, match="from the last"), together(comm):
        if comm.rank == comm.size - 1:
            raise InputError("from the last")


def test_a_communicator_is_copied_once_and_freed_with_its_original():
    original = MPI.COMM_WORLD.Dup()
    private = enter(original)
    assert private != original and enter(original) == private == enter(private)
    original.Free()
    assert private == MPI.COMM_NULL


def test_order_by_group_is_a_stable_sort():
    groups = np.random.default_rng(0).integers(200_000, size=300_000)
    np.testing.assert_array_equal(order_by_group(groups), groups.argsort(kind="stable"))
