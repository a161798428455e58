import struct
import warnings

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from hpcspec import DataWarning, InputError, local_rows, read
from hpcspec.io import ReadOptions, by_columns, load_views, locate
from tests.io.matlab_files import write_v5, write_v73

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error::hpcspec.DataWarning")]

N = 11
RANDOM = np.random.default_rng(0)
DENSE, SQUARE = RANDOM.normal(size=(N, 4)), RANDOM.normal(size=(N, N))
SPARSE = sp.csr_array(RANDOM.poisson(0.3, (N, 17)).astype(float))
Y = np.arange(N) % 3 + 1


@pytest.fixture(params=[write_v5, write_v73])
def mat(request, saved):
    return lambda name="x.mat", **variables: saved(name, lambda p: request.param(p, **variables))


def assert_rows(found, whole):
    assert sp.issparse(found) == sp.issparse(whole)
    wanted = local_rows(whole)
    found, wanted = (x.toarray() if sp.issparse(x) else x for x in (found, wanted))
    np.testing.assert_array_equal(found, wanted, strict=True)


def assert_views(found, wholes):
    for pair in zip(found, wholes, strict=True):
        assert_rows(*pair)


@pytest.mark.parametrize("way", ["rows", "columns"])
def test_a_cell_of_dense_sparse_and_square_views(mat, comm, way, monkeypatch):
    monkeypatch.setattr(by_columns, "_TILE_ENTRIES", 6)
    monkeypatch.setattr(by_columns, "_STRIP_ENTRIES", 3)
    views = [DENSE, SPARSE, SQUARE]
    path = mat(X=[X.T if way == "columns" else X for X in views], Y=Y.astype(float))
    found = load_views(comm, [locate(comm, path)], ReadOptions(), {"y": locate(comm, f"{path}:Y")})
    assert_views([view.rows for view in found], views)
    assert_rows(found[0].labels["y"], Y)
    assert [len(view.warnings) for view in found] == [0, 0, 1]
    assert f"samples_in={way}" in found[2].warnings[0]
    assert_views(read(path, samples_in=way), views)
    assert_views(read(f"{path}:X{{2,1}}"), [SPARSE, DENSE])
    assert_views(read([f"{path}:X2", f"{path}:X{{1:2}}"]), [SPARSE, DENSE, SPARSE])
    assert_rows(read(f"{path}:X{{2}}"), SPARSE)


def test_orientation_is_not_guessed(mat):
    path = mat(S=SQUARE, squares=[SQUARE, SQUARE], alike=[DENSE, DENSE], K=SQUARE + SQUARE.T)
    for name in ("S", "squares", "alike"):
        with pytest.raises(InputError, match="may be the rows or the columns.*samples_in=rows"):
            read(f"{path}:{name}")
    assert_rows(read(f"{path}:S", samples_in="columns"), SQUARE.T)
    assert_rows(read(f"{path}:K"), SQUARE + SQUARE.T)


def test_labels_and_other_inputs_tell_the_orientation(mat, saved, comm):
    assert_views(read(mat(X=[DENSE.T, DENSE.T], truelabel=[Y, Y])), [DENSE, DENSE])
    assert_rows(read(mat(fea=DENSE.T, species=Y)), DENSE)
    assert_rows(read(mat(X=DENSE, means=DENSE.mean(axis=0), words=list("abcd"))), DENSE)
    assert_views(read(mat(X=[DENSE.T, SPARSE])), [DENSE, SPARSE])
    path = mat(X=DENSE.T)
    assert_rows(read([path, saved("b.npy", lambda p: np.save(p, SQUARE))])[0], DENSE)
    truth = locate(comm, saved("y.txt", "".join(f"{label}\n" for label in Y)))
    assert_rows(load_views(comm, [locate(comm, path)], ReadOptions(), {"y": truth})[0].rows, DENSE)
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as said:
        assert_rows(read(path), DENSE.T)
        assert_views(read([path, mat("b.mat", X=SPARSE.T)]), [DENSE, SPARSE])
    assert comm.allreduce(len(said)) == 2


def test_storage_types_give_floats(mat):
    gaps = np.where(np.arange(N)[:, None] == 9, np.nan, DENSE)
    counts = (SPARSE.toarray() * 50).astype(np.uint8)
    single, nothing = DENSE.astype(np.float32), sp.csr_array((N, 2))
    found = read(mat(X=[gaps, counts, DENSE > 0, single, SPARSE > 0, nothing, DENSE[:, :1]]))
    floats = [X.astype(float) for X in (counts, DENSE > 0, SPARSE > 0)]
    assert_views(found, [gaps, *floats[:2], single, floats[2], nothing, DENSE[:, :1]])


def test_fewer_samples_than_ranks(mat):
    views = [DENSE[:2], SPARSE[:2]]
    assert_views(read(mat(X=views)), views)
    assert_views(read(mat(X=[X.T for X in views])), views)


def test_the_forms_of_labels(mat):
    names, some = np.array(["cat", "żubr", ""])[Y - 1], np.where(Y > 1, Y, np.nan)
    path = mat(
        column=Y[:, None].astype(np.uint8), each=[Y, Y], names=names.tolist(), some=some,
        cells=Y.astype(float).tolist(), others=[Y, Y[::-1]], X=DENSE,
    )  # fmt: skip
    for name, wanted in {"column": Y, "each": Y, "cells": Y, "names": names, "some": some}.items():
        assert_rows(read(f"{path}:{name}"), wanted)
    assert_rows(read(path, id_column="names", return_ids=True)[1], names)
    with pytest.raises(InputError, match=r"others\{1\} and others\{2\} differ"):
        read(f"{path}:others")


def test_a_graph_in_a_struct(mat):
    W = sp.csr_array(np.triu(SQUARE > 0.5, 1).astype(float))
    path = mat(Problem={"name": "mesh", "A": W, "xy": DENSE})
    assert_rows(read(path, graph=True), W + W.T)
    assert_rows(read(f"{path}:Problem.xy"), DENSE)


def test_a_wrong_choice_says_what_there_is(mat):
    path = mat(X=[DENSE, SPARSE], Z=[DENSE, DENSE[1:]], y=Y, cube=np.ones((2, 2, 2)))
    for name, message in {
        ":W": r"no variable 'W'; it holds X \(1 x 2 cell\), Z .*y \(1 x 11\)",
        "": "needs the name of a variable, as in .*x.mat:X;",
        ":X{3}": "has the cells 1 to 2, not",
        ":X{0}": "has the cells 1 to 2, not",
        ":y{1}": "is no cell array",
        ":Z": r"same number of samples, but .*Z\{2\} \(10 x 4\)",
        ":cube": "2 x 2 x 2 array, not a matrix",
    }.items():
        with pytest.raises(InputError, match=message):
            read(f"{path}{name}")
    with pytest.raises(InputError, match="takes one matrix"):
        read(f"{path}:X", graph=True)


def test_a_truncated_file_is_refused(mat, saved):
    whole = mat(X=[DENSE, SPARSE]).read_bytes()
    for size in (0, 3, 100, 130, 200, len(whole) // 2, len(whole) - 9):
        with pytest.raises(InputError, match="cut.mat"):
            read(saved("cut.mat", whole[:size]))


@pytest.mark.parametrize(("compress", "place"), [(False, 176), (True, 300)])
def test_damage_that_would_crash_scipy(saved, compress, place):
    raw = bytearray(saved("x.mat", lambda p: write_v5(p, compress, X=DENSE)).read_bytes())
    raw[place] ^= 0x7F  # The type of the values, or a byte of the packed stream.
    with pytest.raises(InputError, match="not a whole MATLAB file"):
        read(saved("x.mat", bytes(raw)))


def test_an_object_does_not_hide_the_other_variables(saved):
    whole = saved("x.mat", lambda path: write_v5(path, X=DENSE)).read_bytes()
    opaque = struct.pack("<6I2H4s2H4s", 14, 32, 6, 8, 17, 0, 1, 1, b"T", 1, 4, b"MCOS")
    path = saved("x.mat", whole[:128] + opaque + whole[128:])
    assert_rows(read(path), DENSE)
    with pytest.raises(InputError, match="is an object.*table2array"):
        read(f"{path}:T")


def test_version_4(saved):
    variables = {"A": DENSE, "B": SPARSE, "y": Y.astype(float)}
    path = saved("x.mat", lambda path: scipy.io.savemat(path, variables, format="4"))
    assert_views(read(f"{path}:A,B"), [DENSE, SPARSE])
    assert_rows(read(f"{path}:y"), Y)


@pytest.mark.parametrize(
    ("name", "labels", "n", "widths"),
    [
        ("yaleA_3view.mat", "Y", 165, [9, 512, 50]),
        ("ORL_4views.mat", "y", 400, [512, 59, 864, 254]),
        ("gbs/NGs.mat", "truelabel", 500, [2000] * 3),
        ("gbs/BBCSport.mat", "truelabel", 544, [3183, 3203]),
        ("synthetic3d.mat", "Y", 600, [3] * 3),
    ],
)
def test_files_that_matlab_wrote(public_data, comm, name, labels, n, widths):
    path = public_data / "multiview" / name
    assert [(comm.allreduce(X.shape[0]), X.shape[1]) for X in read(path)] == [
        (n, width) for width in widths
    ]
    assert comm.allreduce(len(read(f"{path}:{labels}"))) == n
