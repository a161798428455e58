import json
import shutil

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import hpcspec
from hpcspec import CMSE, InputError, SpectralClustering, gather_rows, load, local_rows, save
from hpcspec.core.saving import CLASSES, MULTIVIEW_CLASSES
from hpcspec.store.result import to_json
from tests.graphs import blobs, block_model, clique
from tests.helpers import lopsided

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")]

X, CODES = blobs([40, 30, 30], 5, distance=4)
NAMES = np.array(["a", "böse", "=c"])[CODES]
SOME = np.where(np.arange(100) % 4, np.nan, CODES)
TEXT = sp.random_array((100, 300), density=0.04, rng=np.random.default_rng(0), format="csr")
W = (
    block_model([200, 200], degree=6)[0] + sp.block_diag([clique(12), np.zeros((388, 388))])
).tocsr()
GRAPH = {"affinity": "precomputed"}
FITS = [
    ("SpectralClustering", {"n_clusters": [4, 2], "scale": "standard"}, X.astype("f4"), None),
    ("SpectralClustering", {"n_clusters": None, **GRAPH}, W, None),
    ("LaplacianEigenmap", {"metric": "cosine", "scale": "standard"}, TEXT, None),
    ("LaplacianEigenmap", {"weights": "gaussian", "neighbor_search": "approximate"}, X, None),
    ("ModularityClustering", {}, X, None),
    ("ModularityEmbedding", GRAPH, W, None),
    ("SubgraphAnomalies", {}, W, None),
    ("CMSE", {"pencil": "lfda", "interval": (0, 1)}, X, NAMES),
    ("CMSE", {"pencil": "lpp"}, X, SOME),
    ("CMSE", {"target": "numeric"}, X, X[:, :2]),
    ("CMSE", {"pencil": "laplacian"}, X, SOME),
    ("CMSE", {"kernel": "rbf", "f": "pole"}, X, NAMES),
    ("PCA", {"n_components": 0.9, "scale": "standard"}, X, None),
    ("PCA", {"kernel": "poly", "n_landmarks": 40}, TEXT, None),
    ("LPP", {"metric": "cosine"}, TEXT, None),
    ("FDA", {"kernel": "sigmoid", "scale": "standard"}, X.astype("f4"), NAMES),
    ("LFDA", {}, X, NAMES),
    ("SELF", {}, X, SOME),
    ("LADA", {}, X, CODES),
]


def test_every_estimator_can_be_saved():
    exported = {name for name in hpcspec.__all__ if hasattr(getattr(hpcspec, name), "fit")}
    assert exported == set(CLASSES) == {fit[0] for fit in FITS} | set(MULTIVIEW_CLASSES)


@pytest.mark.parametrize(("name", "options", "data", "y"), FITS)
def test_a_model_comes_back_whole_on_other_ranks(comm, mpi_tmp_path, name, options, data, y):
    model = getattr(hpcspec, name)(**options).fit(lopsided(data), y if y is None else lopsided(y))
    save(model, mpi_tmp_path / "model.h5", compress="affinity" in options)
    fewer = comm.Split(comm.rank > 0)
    back = load(str(mpi_tmp_path / "model.h5"), comm=fewer)
    assert (type(back), back.options(), back.comm) == (type(model), model.options(), fewer)
    assert back._fitted().keys() == model._fitted().keys()
    assert to_json(back.report_) == to_json(model.report_)
    for attribute, value in model._fitted().items():
        if attribute in model._row_attributes and value is not None:
            np.testing.assert_equal(getattr(back, attribute), local_rows(gather_rows(value), fewer))
        elif attribute not in ("_training_", "report_"):
            np.testing.assert_equal(getattr(back, attribute), value)
    new = (data[:30] + data[30:60]) / 2
    for method in ("predict", "transform"):
        if hasattr(model, method):
            ours = gather_rows(getattr(back, method)(local_rows(new, fewer)), fewer)
            theirs = gather_rows(getattr(model, method)(lopsided(new)))
            assert ours.reshape(-1).tolist() == pytest.approx(theirs.reshape(-1).tolist())
    fewer.Free()


def test_more_ranks_than_rows_and_a_second_save(mpi_tmp_path):
    rows, path = sp.csr_array(np.eye(3, 50) * [[1], [2], [9]]), mpi_tmp_path / "model.h5"
    save(SpectralClustering(2, n_neighbors=1).fit(local_rows(rows)), path)
    save(load(path), path)
    model = load(path)
    assert np.array_equal(model.predict(local_rows(rows * 1.01)), model.labels_)
    assert (hpcspec.read(f"{path}:/model/training/features") != local_rows(rows)).nnz == 0


def test_options_that_are_not_data_are_not_saved(mpi_tmp_path):
    model = CMSE(f=np.sqrt, random_state=np.random.default_rng(1), interval=(0, np.inf))
    save(model.fit(local_rows(X), local_rows(CODES)), mpi_tmp_path / "model.h5")
    back = load(mpi_tmp_path / "model.h5")
    assert (back.random_state, back.interval) == (model.report_["seed"], (0, np.inf))
    assert np.array_equal(back.predict(local_rows(X)), model.predict(local_rows(X)))
    with pytest.raises(InputError, match="functions are not saved"):
        clone(back).fit(local_rows(X), local_rows(CODES))


def test_what_cannot_be_saved_is_refused(comm, mpi_tmp_path):
    with pytest.raises(NotFittedError):
        save(SpectralClustering(), mpi_tmp_path / "model.h5")
    model = SpectralClustering(2).fit(local_rows(X))
    with pytest.raises(InputError, match="then a path, not a str"):
        save("model.h5", model)
    with pytest.raises(InputError, match="no folder"):
        save(model, mpi_tmp_path / "absent" / "model.h5")
    if comm.size > 1:
        with pytest.raises(InputError, match="all share one file"):
            save(model, mpi_tmp_path / f"{comm.rank}.h5")
    assert not list(mpi_tmp_path.iterdir())


def put(name, value):
    def change(file):
        file.pop(name, None)
        file[name] = np.bytes_(value) if isinstance(value, str) else value

    return change


def virtual(file):
    layout = h5py.VirtualLayout((100,), "i8")
    layout[:] = h5py.VirtualSource("good.h5", "labels", (100,))
    del file["labels"]
    file.create_virtual_dataset("labels", layout)


def remade(**settings):
    def change(file):
        del file["labels"]
        file.create_dataset("labels", **{"shape": (100,), "dtype": "i8", **settings})

    return change


def no_neighbours(file):
    values = json.loads(file["model/values"][()])
    values["_link_settings_"]["search"]["n_neighbors"] = 0
    put("model/values", json.dumps(values))(file)


FAULTS = [
    (lambda file: file.attrs.modify("format_version", 3), "version 3.*upgrade hpcspec"),
    (lambda file: file.attrs.pop("format"), "not written by hpcspec"),
    (put("model/class", "os.system"), "'os.system', which is no known model"),
    (put("model/class", "load"), "no known model"),
    (put("model/options", '{"comm": 1}'), "unknown option 'comm'"),
    (put("model/options", "{"), "damaged"),
    (put("model/arrays/__class__", 1), "no fitted attribute"),
    (put("model/arrays/predict", 1), "no fitted attribute"),
    (put("labels", h5py.ExternalLink("good.h5", "labels")), "/labels links to another"),
    (put("model", h5py.ExternalLink("good.h5", "model")), "/model links to another"),
    (put("model/class", h5py.SoftLink("/evidence")), "links to another"),
    (virtual, "values in other files"),
    (remade(external=[("good.h5", 0, 800)]), "values in other files"),
    (remade(compression="lzf"), "plug-in"),
    (remade(dtype=h5py.string_dtype()), "other things than numbers"),
    (remade(shape=(10**12,), chunks=(100,)), "more values than the file can hold"),
    (lambda file: file["model"].__setitem__("loop", file["model"]), "damaged"),
    (put("labels", np.zeros(99, int)), "has 100 rows, not 99"),
    (put("labels", np.r_[np.zeros(99, int), -5]), "not the numbers of clusters"),
    (put("model/training/features", np.zeros((100, 4))), "not 5 finite numbers"),
    (no_neighbours, "out of range"),
    (lambda file: file.pop("model/training/scales"), "scales is missing"),
    (lambda file: file["embedding"].__setitem__((99, 0), 7), "/embedding has changed"),
    (lambda file: file["eigenvalues"].__setitem__(0, 7), "/eigenvalues has changed"),
]


def test_a_faulty_file_is_refused_with_its_fault(comm, mpi_tmp_path):
    good = mpi_tmp_path / "good.h5"
    save(SpectralClustering(2).fit(local_rows(X)), good)
    if comm.rank == 0:
        for number, (change, _) in enumerate(FAULTS):
            with h5py.File(shutil.copy(good, mpi_tmp_path / f"{number}.h5"), "r+") as file:
                change(file)
        (mpi_tmp_path / "cut.h5").write_bytes(good.read_bytes()[:-100])
        heap = bytearray(good.read_bytes())
        heap[heap.index(b"hpcspec-result") - 8] = 99  # Its length, so that a walk meets zeros.
        (mpi_tmp_path / "heap.h5").write_bytes(heap)
        (mpi_tmp_path / "text.h5").write_text("id,label\n")
    comm.Barrier()
    others = [
        ("cut", "damaged"),
        ("heap", "damaged"),
        ("text", "not an HDF5 file"),
        ("absent", "No such file"),
    ]
    for name, message in [*enumerate(message for _, message in FAULTS), *others]:
        with pytest.raises(InputError, match=message):
            load(mpi_tmp_path / f"{name}.h5")


LATER_OPTIONS = (
    *("max_clusters", "regularisation", "assign_labels", "unit_rows"),
    *("beta", "group_size", "kernel", "kernel_gamma", "degree", "coef0", "n_landmarks"),
)


def write_version_1(comm, path, model):
    """The file that release 0.1.0 wrote for this fit, entry by entry."""
    labels = getattr(model, "labels_", getattr(model, "transduction_", None))
    rows = {"labels": labels, "embedding": model.embedding_}
    entries = {name: gather_rows(part) for name, part in rows.items() if part is not None}
    n = len(entries["embedding"])
    options = {k: v for k, v in model.options().items() if k not in LATER_OPTIONS}
    entries |= {
        "ids": np.array([f"s{i}" for i in range(n)]),
        "eigenvalues": model.eigenvalues_,
        "evidence": to_json({"input": {"source": "x.csv", "samples": n}, **model.report_}),
        "model/class": type(model).__name__,
        "model/options": to_json(options),
    }
    for name in ("n_features_in_", "classes_", "components_", "mean_", "coef_", "intercept_"):
        entries[f"model/arrays/{name}"] = getattr(model, name, None)
    if comm.rank == 0:
        with h5py.File(path, "w") as file:
            file.attrs.update({"format": "hpcspec-result", "format_version": 1})
            for name, value in entries.items():
                if np.asarray(value).dtype.kind == "U":
                    value = np.asarray(np.char.encode(value))
                    value = value.astype(h5py.string_dtype("utf-8", value.itemsize))
                if value is not None:
                    file[name] = value
    comm.Barrier()
    return load(path)


@pytest.mark.parametrize(
    ("options", "y", "predicts"),
    [
        ({"scale": "standard"}, NAMES, True),
        ({"target": "numeric"}, X[:, 0], True),
        ({"classifier": "least_squares"}, SOME, True),
        ({}, SOME, False),
    ],
)
def test_a_version_1_cmse_result_takes_new_rows(comm, mpi_tmp_path, options, y, predicts):
    model, new = CMSE(**options).fit(local_rows(X), local_rows(y)), local_rows(X + 0.3)
    back = write_version_1(comm, mpi_tmp_path / "old.h5", model)
    assert np.array_equal(back.transduction_, model.transduction_)
    assert np.array_equal(back.transform(new), model.transform(new))
    if predicts:
        assert np.array_equal(back.predict(new), model.predict(new))
    else:
        with pytest.raises(InputError, match="version 1 does not say which rows were labelled"):
            back.predict(new)


def test_version_1_results_of_graph_methods_open_whole(comm, mpi_tmp_path):
    model = SpectralClustering(3).fit(local_rows(X))
    back = write_version_1(comm, mpi_tmp_path / "features.h5", model)
    for name in ("labels_", "embedding_", "eigenvalues_", "n_clusters_", "n_features_in_"):
        np.testing.assert_equal(getattr(back, name), getattr(model, name))
    assert (gather_rows(back.ids_)[-1], back.report_["input"]["source"]) == ("s99", "x.csv")
    with pytest.raises(InputError, match="without its training rows.*--keep-model"):
        back.predict(local_rows(X))

    model, new = hpcspec.LaplacianEigenmap(**GRAPH).fit(local_rows(W)), local_rows(W[:9] + W[9:18])
    save(write_version_1(comm, mpi_tmp_path / "graph.h5", model), mpi_tmp_path / "new.h5")
    assert np.array_equal(load(mpi_tmp_path / "new.h5").transform(new), model.transform(new))
