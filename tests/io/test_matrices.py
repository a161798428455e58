import gzip

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from hpcspec import InputError, gather_rows, local_rows, read

pytestmark = pytest.mark.mpi

X = np.random.default_rng(0).integers(-2, 3, (7, 5)) * 0.5
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def dense(rows):
    return rows.toarray() if sp.issparse(rows) else rows


def write_hdf5(path, **changes):
    matrix = sp.csr_array(X)
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr} | changes
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X.astype(">f4"), compression="gzip")
        file["obs/names"] = ["a", "bb", "é", "d", "e", "f", "long name"]
        file["few"] = X[:2]
        for name, values in parts.items():
            file[f"counts/{name}"] = values
        file["counts"].attrs["shape"] = X.shape


def test_hdf5(saved):
    path = saved("c.h5", write_hdf5)
    rows, ids = read(f"{path}:/X", id_column="obs/names", return_ids=True)
    assert np.array_equal(rows, local_rows(X))
    assert rows.dtype == np.float32
    assert gather_rows(ids).tolist() == ["a", "bb", "é", "d", "e", "f", "long name"]
    assert np.array_equal(read(f"{path}:counts").toarray(), local_rows(X))
    assert np.array_equal(read(f"{path}:few"), local_rows(X[:2]))


def test_columns_in_hdf5(saved):
    by_columns = sp.csc_array(X)
    parts = {name: getattr(by_columns, name) for name in ("data", "indices", "indptr")}
    path = saved("c.h5", lambda path: write_hdf5(path, **parts))
    assert np.array_equal(read(f"{path}:counts").toarray(), local_rows(X))
    path = saved("10x.h5", lambda path: write_hdf5(path, **parts, barcodes=list("abcde")))
    assert np.array_equal(read(f"{path}:counts").toarray(), local_rows(X.T))


@pytest.mark.parametrize("name", ["", ":/Y", ":obs"])
def test_a_missing_or_wrong_name_lists_those_present(saved, name):
    with pytest.raises(InputError, match="it holds /X, /counts, /few, /obs/names$"):
        read(f"{saved('c.h5', write_hdf5)}{name}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": sp.csr_array(X).indices + 1}, "a column is not in 0 to 4"),
        ({"indptr": sp.csr_array(X).indptr[::-1]}, "indptr does not rise"),
        ({"indptr": [0, 1]}, "its arrays do not fit its shape"),
    ],
)
def test_an_invalid_csr_group_is_refused(saved, changes, message):
    with pytest.raises(InputError, match=message):
        read(f"{saved('c.h5', lambda path: write_hdf5(path, **changes))}:counts")


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f8"), X[:2], X[:, 0]])
def test_npy(saved, array):
    assert np.array_equal(
        read(saved("x.npy", lambda path: np.save(path, array))), local_rows(array)
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays(saved, save):
    arrays = {"X": X, "F": np.asfortranarray(X), "few": X[:2].astype(">f4"), "ids": list("abcdefg")}
    path = saved("x.npz", lambda path: save(path, **arrays, objects=X.astype(object)))
    for name, array in arrays.items():
        assert np.array_equal(read(f"{path}:{name}"), local_rows(array))
    assert gather_rows(read(f"{path}:F", id_column="ids", return_ids=True)[1])[-1] == "g"
    with pytest.raises(InputError, match="needs a name.*it holds X, F, few, ids, objects$"):
        read(path)
    with pytest.raises(InputError, match="pickled"):
        read(f"{path}:objects")


@pytest.mark.parametrize(
    "form",
    [
        sp.csr_array,
        sp.csc_matrix,
        sp.coo_array,
        sp.dia_array,
        lambda A: sp.bsr_array(A, blocksize=(2, 5)),
    ],
)
@pytest.mark.parametrize("matrix", [X[:6], np.tile(X[:2], 3).astype(int), 0 * X[:4]])
def test_npz_sparse_matrices(saved, form, matrix):
    rows = read(saved("x.npz", lambda path: sp.save_npz(path, form(matrix))))
    assert np.array_equal(rows.toarray(), local_rows(matrix))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (7, 4)}, "outside the matrix"),
        ({"data": [1.0]}, "do not fit"),
        ({"format": "lil"}, "no sparse format"),
        ({"data": sp.csr_array(X).data * 1j}, "complex"),
    ],
)
def test_an_invalid_npz_matrix_is_refused(saved, changes, message):
    matrix = sp.csr_array(X)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    with pytest.raises(InputError, match=message):
        read(saved("x.npz", lambda path: np.savez(path, **parts | {"format": "csr"} | changes)))


def test_pickles_and_complex_numbers_are_refused(saved):
    with pytest.raises(InputError, match="pickled"):
        read(saved("x.npy", lambda path: np.save(path, X.astype(object))))
    with pytest.raises(InputError, match="complex"):
        read(saved("x.npy", lambda path: np.save(path, X * 1j)))


@pytest.mark.parametrize("form", [np.array, sp.coo_array])
@pytest.mark.parametrize(
    ("symmetry", "matrix"),
    [("general", X), ("symmetric", X[:5] + X[:5].T), ("skew-symmetric", X[:5] - X[:5].T)],
)
def test_matrix_market(saved, small_blocks, form, symmetry, matrix):
    rows = read(
        saved("x.mtx", lambda path: scipy.io.mmwrite(path, form(matrix), symmetry=symmetry))
    )
    assert sp.issparse(rows) == (form is sp.coo_array)
    assert np.array_equal(dense(rows), local_rows(matrix))


def test_a_free_form_pattern(saved):
    text = b"%%MatrixMarket  MATRIX Coordinate Pattern Symmetric\r\n"
    text += b"%\r\n\r\n 3 3 2\r\n2   1\r\n\r\n 3 3 "
    path = saved("x.mtx.gz", gzip.compress(text))
    assert gather_rows(read(path)).toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert gather_rows(read(path, graph=True)).nnz == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "2 2 3\n1 1 1\n2 2 1\n", "2 entries, but its header promises 3"),
        (BANNER + "2 2 2\n1 1 1\n3 2 1\n", "line 4 .* 3 is above 2"),
        (BANNER + "2 2 1\n0 1 1\n", "indices run from 1"),
        (BANNER + f"{10**15} 2 1\n1 1 1\n", "GB"),
        (BANNER + "2 2\n", "rows, columns and entries"),
        (BANNER.replace("real", "complex") + "1 1 1\n1 1 1 1\n", "complex"),
        ("1 1 1\n", "banner"),
        (BANNER.replace("general", "symmetric") + "3 3 2\n2 3 1\n3 2 1\n", "both 3 2 and 2 3"),
        (BANNER.replace("general", "upper") + "1 1 0\n", "'upper' in its banner, not one of gen"),
    ],
    ids=range(9),
)
def test_a_faulty_matrix_market_file_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved("x.mtx", text))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.npy", lambda path: np.save(path, X)),
        ("x.npz", lambda path: np.savez(path, X)),
        ("c.h5", write_hdf5),
    ],
)
def test_a_file_cut_short_is_refused(saved, name, write):
    whole = saved(name, write).read_bytes()
    for size in (0, 20, len(whole) - 30):
        with pytest.raises(InputError, match=name):
            read(saved(name, whole[:size]))


def test_what_cannot_apply_is_refused(saved):
    path = saved("x.npy", lambda path: np.save(path, X))
    with pytest.raises(InputError, match="header=True does not apply to an npy file"):
        read(path, header=True)
    with pytest.raises(InputError, match="there is no file"):
        read(path.with_name("y.npy"))
    with pytest.raises(InputError, match="Excel files are not supported"):
        read(saved("x.xlsx", "PK"))


@pytest.mark.mpi
@pytest.mark.parametrize("place", [5, 20_000, -1])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_changed_value_in_an_npz_file_is_noticed_on_any_ranks(saved, place, is_sparse):
    values = np.random.default_rng(0).random((5000, 7))

    def write(path):
        if is_sparse:
            sp.save_npz(path, sp.csr_array(values), compressed=False)
        else:
            np.savez(path, X=values)
        path.write_bytes(path.read_bytes().replace(values.flat[place].tobytes(), bytes(8)))

    with pytest.raises(InputError, match="not a whole npz file"):
        read(saved("a.npz", write))
