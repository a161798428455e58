import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcspec import InputError, gather_rows, local_rows, read
from hpcspec.io import ReadOptions, load_dataset, locate
from tests.graphs import cycle

X = np.random.default_rng(0).normal(size=(11, 3))
NAMES = [f"s{i}" for i in range(11)]


def writer(columns, **options):
    return lambda path: pq.write_table(pa.table(columns), path, **options)


@pytest.mark.mpi
@pytest.mark.parametrize("group", [1, 4, 100])
def test_columns_have_the_roles_of_a_csv_table(comm, saved, group):
    kinds = pa.array(["a", None, *"bbabababa"]).dictionary_encode()
    columns = {
        "name": NAMES,
        "u": X[:, 0],
        "flag": X[:, 1] > 0,
        "kind": kinds,
        "odd": [{"a": 1}] * 11,
    }
    source = locate(comm, saved("t.parquet", writer(columns, row_group_size=group)))
    data = load_dataset(comm, source, ReadOptions(), {"y": locate(comm, "kind", source)})
    assert np.array_equal(data.rows, local_rows(np.c_[X[:, 0], X[:, 1] > 0]))
    assert gather_rows(data.ids).tolist() == NAMES
    assert gather_rows(data.labels["y"]).tolist() == ["a", "", *"bbabababa"]
    assert "'odd' (text)" in data.warnings[0]
    assert np.array_equal(read(f"{source}:u"), local_rows(X[:, 0]))


def test_a_column_of_lists_is_a_matrix(saved):
    path = saved("t.parquet", writer({"u": X[:, 0], "embedding": X.tolist()}))
    assert np.array_equal(read(f"{path}:embedding"), local_rows(X))
    assert np.array_equal(read(path), local_rows(np.c_[X[:, 0], X]))


def test_a_late_column_of_floats_has_the_role_of_its_name(saved):
    wide = {f"x{j}": X[:, j % 3] for j in range(6)}
    path = saved("t.parquet", writer(wide | {"index": X[:, 0], "id": np.arange(11.0)[::-1]}))
    rows, ids = read(path, return_ids=True)
    assert np.array_equal(rows, local_rows(np.c_[X, X, X[:, 0]]))
    assert gather_rows(ids).tolist() == list(range(11))[::-1]


def test_the_index_of_a_data_frame_is_no_feature(saved):
    table = pa.table({"u": X[:, 0], "v": X[:, 1], "patient": [5, 3, 8, 1, 0, 2, 9, 7, 4, 6, 11]})
    table = table.replace_schema_metadata({"pandas": '{"index_columns": ["patient"]}'})
    rows, ids = read(saved("t.parquet", lambda path: pq.write_table(table, path)), return_ids=True)
    assert np.array_equal(rows, local_rows(X[:, :2]))
    assert gather_rows(ids).tolist() == table["patient"].to_pylist()


@pytest.mark.mpi
def test_shards_are_one_table(comm, saved):
    for part, rows in enumerate([X[:0], X[:2], X[2:]]):
        columns = {"u": rows[:, 0], "v": rows[:, 1], "y": rows[:, 2] > 0}
        path = saved(f"table/part-{part}.parquet", writer(columns))
    source = locate(comm, path.parent)
    data = load_dataset(comm, source, ReadOptions(), {"y": locate(comm, "y", source)})
    assert np.array_equal(data.rows, local_rows(X[:, :2]))
    assert np.array_equal(data.labels["y"] == "true", local_rows(X[:, 2] > 0))


@pytest.mark.mpi
@pytest.mark.parametrize("ids", [np.arange(5) * 2**40, np.array(list("abcde"))])
def test_an_edge_list(saved, ids):
    path = saved("e.parquet", writer({"weight": [2.0] * 5, "src": ids, "dst": np.roll(ids, 1)}))
    rows, found = read(path, graph=True, return_ids=True)
    assert (gather_rows(rows) != 2 * cycle(5)).nnz == 0
    assert np.array_equal(gather_rows(found), ids)


@pytest.mark.mpi
def test_a_row_of_nulls_is_a_missing_view(saved):
    gappy = saved("a.parquet", writer({"u": [0.5, None, 2.0], "v": [[1, 2], None, [3, 4]]}))
    first, _ = read([gappy, saved("b.csv", "w\n.5\n.6\n.7\n")])
    assert np.array_equal(gather_rows(first), [[0.5, 1, 2], [np.nan] * 3, [2, 3, 4]], True)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([0.5] * 10 + [None], "row 11, column 'v': the value is missing; .* ignore='v'"),
        ([0.5] * 10 + [np.inf], "row 11, column 'v': the value is not finite"),
        ([[1, 2]] * 10 + [[1]], r"row 11, column 'v\[0\]': the list does not have 2 values"),
    ],
)
def test_a_bad_value_is_named(saved, column, message):
    with pytest.raises(InputError, match=message):
        read(saved("t.parquet", writer({"u": X[:, 0], "v": column}, row_group_size=3)))


@pytest.mark.mpi
def test_ranks_share_the_columns_of_a_single_row_group(saved):
    wide = np.random.default_rng(0).normal(size=(70_000, 5)).astype(np.float32)
    names = pa.array(np.arange(len(wide)).astype(str))
    columns = {"id": names, **{f"x{j}": x for j, x in enumerate(wide.T)}, "n": [3] * len(wide)}
    rows, ids = read(saved("t.parquet", writer(columns)), return_ids=True)
    assert rows.tobytes() == local_rows(np.c_[wide, np.full(len(wide), 3.0)]).tobytes()
    assert np.array_equal(ids, local_rows(np.arange(len(wide))))
    wide[60_000, 3] = np.inf
    with pytest.raises(InputError, match="row 60001, column 'x3': the value is not finite"):
        read(saved("t.parquet", writer(columns | {"x3": wide[:, 3]})))
