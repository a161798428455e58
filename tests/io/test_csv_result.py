import csv

import numpy as np
import pytest

from hpcspec import gather_rows, read
from hpcspec.io.csv_result import write_csv
from tests.helpers import lopsided

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_rows_keep_their_order_and_text_stays_text(comm, mpi_tmp_path, name, separator):
    path = mpi_tmp_path / name
    classes = np.array(["=1+1", 'say "hi", twice', "@home", "née"])
    values = np.array([0.1, -1e-300, 1 / 3, -2])
    write_csv(comm, path, {"label": lopsided(classes), "dim_1": lopsided(values)})
    with open(path, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["label", "dim_1"]
    assert [row[0] for row in rows] == ["'=1+1", 'say "hi", twice', "'@home", "née"]
    assert [float(row[1]) for row in rows] == values.tolist()
    assert gather_rows(read(f"{path}:label")).tolist() == classes.tolist()
    assert [entry.name for entry in mpi_tmp_path.iterdir()] == [name]
