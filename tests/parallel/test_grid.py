import numpy as np
import pytest
import scipy.sparse as sp

from hpcspec.parallel.errors import InputError
from hpcspec.parallel.grid import GridShape, ProcessGrid, check_shape, choose_shape
from hpcspec.parallel.rows import RowLayout
from tests.contour.pencils import all_shapes
from tests.helpers import lopsided


@pytest.mark.mpi
@pytest.mark.parametrize("n", [2, 23])
def test_every_group_gets_all_rows_and_each_point_and_column_comes_home_once(comm, n):
    whole = np.arange(5.0 * n).reshape(n, 5)
    mine = lopsided(whole)
    for shape in all_shapes(comm.size):
        with ProcessGrid(RowLayout.of(comm, len(mine)), shape) as grid:
            share = whole[grid.layout.start : grid.layout.stop]
            assert np.array_equal(grid.spread(mine), share)
            assert np.array_equal(grid.spread(sp.csr_array(mine)).toarray(), share)
            total = np.zeros((grid.n_relayed, 5))
            for tasks in grid.rounds(range(7), 5):
                point, columns = tasks[grid.group]
                shares = [columns for _, columns in tasks]
                for group, piece in grid.relayed(share[:, columns] * 2**point, shares):
                    total[:, shares[group]] += piece
            assert np.array_equal(grid.at_home(total), mine * (2**7 - 1))


@pytest.mark.parametrize(
    ("ranks", "needed", "useful", "shape"),
    [
        (1, 5, 1, (1, 1, 1)),
        (3, 1, 1, (3, 1, 1)),
        (16, 1, 100, (16, 1, 1)),
        (16, 3, 1, (4, 1, 4)),
        (16, 99, 1, (1, 1, 16)),
        (64, 1, 1, (16, 4, 1)),
        (64, 1, 100, (16, 1, 4)),
    ],
)
def test_points_are_split_first_unless_memory_needs_the_rows_split(ranks, needed, useful, shape):
    assert choose_shape(ranks, 16, rows_needed=needed, rows_useful=useful) == shape


def test_a_shape_must_match_the_rank_count():
    assert check_shape([2, 1, 2], 4) == GridShape(2, 1, 2)
    with pytest.raises(InputError, match="grid 2x2x2 takes 8 ranks, but the job has 4"):
        check_shape((2, 2, 2), 4)
    for grid in ("2x2x1", (4, 1), (4, 0, 1), (-2, -2, 1), (2.0, 2, 1), 4):
        with pytest.raises(InputError, match="three whole numbers"):
            check_shape(grid, 4)
