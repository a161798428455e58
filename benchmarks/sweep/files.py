"""Each file format: how an input is written in it, and how a skilled user reads it.

Libraries are imported late, so that a peer's script pays only for those that it uses.
"""

from __future__ import annotations

import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cases
import numpy as np
import scipy.sparse as sp

from sweep.inputs import Input

_PETSC_MATRIX = 1211216
_CSR = ("data", "indices", "indptr")


def _write_text(path: Path, columns: dict[str, Any], separator: str = ",") -> None:
    import pyarrow as pa
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(f"{separator.join(columns)}\n".encode())
        csv.write_csv(pa.table(columns), file, options)


def _columns(X: np.ndarray) -> dict[str, Any]:
    return {f"x{j}": column for j, column in enumerate(X.T)}


def _names(numbers: np.ndarray) -> np.ndarray:
    return np.char.add("s", numbers.astype(str))


def _write_table(path: Path, X: Any) -> None:
    _write_text(path, X if isinstance(X, dict) else _columns(X))


def _write_named_table(path: Path, X: np.ndarray) -> None:
    _write_text(path, {"id": _names(np.arange(len(X))), **_columns(X)}, "\t")


def _read_table(path: Path, **options: Any) -> np.ndarray:
    import pandas as pd

    return pd.read_csv(path, **options).to_numpy()


def _write_edges(path: Path, W: sp.csr_array, name: Callable[..., Any] = np.asarray) -> None:
    ends = sp.triu(W, format="coo").coords
    _write_text(path, {"source": name(ends[0]), "target": name(ends[1])})


def _read_edges(path: Path) -> sp.csr_array:
    import pandas as pd

    frame = pd.read_csv(path)
    if frame["source"].dtype.kind == "i":
        ends = frame.to_numpy().T
    else:
        ends = pd.factorize(pd.concat([frame["source"], frame["target"]]))[0].reshape(2, -1)
    return cases.simple_graph(*ends, ends.max() + 1)


def _write_parquet(path: Path, X: np.ndarray) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    parquet.write_table(pa.table(_columns(X)), path)


def _read_parquet(path: Path) -> np.ndarray:
    from pyarrow import parquet

    return parquet.read_table(path).to_pandas().to_numpy()


def _write_anndata(path: Path, X: sp.csr_array) -> None:
    import h5py

    def encoded(item: Any, kind: str, version: str, **more: Any) -> Any:
        item.attrs.update({"encoding-type": kind, "encoding-version": version, **more})
        return item

    with h5py.File(path, "w") as file:
        matrix = encoded(file, "anndata", "0.1.0").create_group("X")
        encoded(matrix, "csr_matrix", "0.1.0", shape=X.shape)
        matrix.update({part: getattr(X, part) for part in _CSR})
        for axis, count in zip(("obs", "var"), X.shape, strict=True):
            frame = encoded(file.create_group(axis), "dataframe", "0.2.0", _index="_index")
            frame.attrs["column-order"] = []
            frame["_index"] = _names(np.arange(count)).astype(h5py.string_dtype())
            encoded(frame["_index"], "string-array", "0.2.0")


def _read_anndata(path: Path) -> sp.csr_array:
    import anndata

    return anndata.read_h5ad(path).X


def _read_hdf5(path: Path) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        return file["X"][()]


def _write_matlab_73(path: Path, X: np.ndarray) -> None:
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"] = X.T
        file["X"].attrs["MATLAB_class"] = np.bytes_("single" if X.itemsize == 4 else "double")
    with path.open("r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _write_libsvm(path: Path, X: sp.csr_array) -> None:
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(X.astype(np.float64, copy=False), np.ones(X.shape[0]), str(path))


def _read_libsvm(path: Path) -> sp.csr_array:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(path, zero_based=True)[0]


def _write_metis(path: Path, W: sp.csr_array) -> None:
    with path.open("w") as file:
        print(W.shape[0], W.nnz // 2, file=file)
        for row in np.split(W.indices + 1, W.indptr[1:-1]):
            file.write(" ".join(map(str, row.tolist())) + "\n")


def _read_metis(path: Path) -> sp.csr_array:
    """Vertices count from 1, so a 0 can mark the end of each line."""
    numbers = np.fromstring(path.read_bytes().replace(b"\n", b" 0 "), np.int32, sep=" ")[2:]
    ends, columns = np.flatnonzero(numbers == 0), numbers[numbers > 0] - 1
    parts = (np.ones(len(columns)), columns, ends - np.arange(len(ends)))
    return sp.csr_array(parts, (len(ends) - 1,) * 2)


def _write_petsc(path: Path, X: sp.csr_array) -> None:
    with path.open("wb") as file:
        np.r_[_PETSC_MATRIX, X.shape, X.nnz, np.diff(X.indptr), X.indices].astype(">i4").tofile(
            file
        )
        X.data.astype(">f8").tofile(file)


def _read_petsc(path: Path) -> sp.csr_array:
    with path.open("rb") as file:
        _, n, width, stored = np.fromfile(file, ">i4", 4)
        starts = np.r_[np.int32(0), np.fromfile(file, ">i4", n).cumsum(dtype=np.int32)]
        columns = np.fromfile(file, ">i4", stored).astype(np.int32)
        return sp.csr_array((np.fromfile(file, ">f8").astype(float), columns, starts), (n, width))


def _scipy_io() -> Any:
    import scipy.io

    return scipy.io


class Format(NamedTuple):
    family: str
    """Its key in hpcspec's table of formats."""
    write: Callable[[Path, Any], Any]
    peer: str
    read: Callable[[Path], Any]
    is_binary: bool = False


_PANDAS_GRAPH = "pandas and SciPy"
FORMATS = {
    "npy": Format("npy", np.save, "numpy.load", np.load, True),
    "npz": Format(
        "npz", lambda path, X: np.savez(path, X=X), "numpy.load", lambda p: np.load(p)["X"], True
    ),
    "csr.npz": Format("npz", partial(sp.save_npz, compressed=False), "SciPy", sp.load_npz, True),
    "h5": Format("hdf5", lambda path, X: cases.save_hdf5(path, X=X), "h5py", _read_hdf5, True),
    "h5ad": Format("anndata", _write_anndata, "anndata", _read_anndata, True),
    "v5.mat": Format(
        "mat",
        lambda path, X: _scipy_io().savemat(path, {"X": X}),
        "SciPy",
        lambda path: _scipy_io().loadmat(path)["X"],
        True,
    ),
    "v73.mat": Format("mat", _write_matlab_73, "h5py", lambda path: _read_hdf5(path).T, True),
    "petsc": Format("petsc", _write_petsc, "NumPy", _read_petsc, True),
    "parquet": Format("parquet", _write_parquet, "Arrow", _read_parquet),
    "csv": Format("text", _write_table, "pandas", _read_table),
    "csv.gz": Format("text", _write_table, "pandas", _read_table),
    "ids.tsv": Format(
        "text", _write_named_table, "pandas", partial(_read_table, sep="\t", index_col=0)
    ),
    "edges.csv": Format("text", _write_edges, _PANDAS_GRAPH, _read_edges),
    "names.csv": Format("text", partial(_write_edges, name=_names), _PANDAS_GRAPH, _read_edges),
    "libsvm": Format("libsvm", _write_libsvm, "scikit-learn", _read_libsvm),
    "metis": Format("metis", _write_metis, "NumPy", _read_metis),
    "mtx": Format(
        "mtx",
        lambda path, X: _scipy_io().mmwrite(path, X, symmetry="general"),
        "SciPy",
        lambda path: _scipy_io().mmread(path, spmatrix=False).tocsr(),
    ),
}


def path_of(data: Input, file: str) -> Path:
    """`file` is WHAT.FORMAT, after "new/" for the new rows.

    WHAT is X, a view such as X1, the classes y, the pencil's D, or X's left or right columns.
    """
    return data.folder.parent / (file if "/" in file else f"fit/{file}")


def write(data: Input, file: str) -> None:
    """Put it in the cache, unless it is there."""
    if (path := path_of(data, file)).exists():
        return
    data, (what, _, suffix) = data.new if "/" in file else data, path.name.partition(".")
    if what in ("y", "D"):
        content = data.classes() if what == "y" else sp.diags_array(data.classes(), format="csr")
    elif what in ("left", "right"):
        columns = list(_columns(data.rows()).items())
        half = len(columns) // 2
        content = dict(columns[:half] if what == "left" else columns[half:])
    else:
        content = data.rows() if what == "X" else data.rows()[int(what[1:]) - 1]
    FORMATS[suffix].write(unfinished := path.with_name(f"part.{suffix}"), content)
    unfinished.rename(path)


def read(path: str | Path) -> Any:
    return FORMATS[Path(path).name.partition(".")[2]].read(Path(path))
