"""Schemas, and workers' tables as they come."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpcspec import DataWarning, InputError, collab
from tests.collab.studies import own, ward, whole

pytestmark = pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")
TELLING_NAMES = ("PatientID", "patient_no", "MRN", "dob", "Zip Code")
DAYS = ("2020-01-13", "2020年01月13日", "13.01.2020", "1/13/20", "13 Jan 2020")
RNG, N = np.random.default_rng(0), 60


def type_of(name, cells):
    table = {"a": RNG.random(N), "b": RNG.random(N), name: cells}
    return collab.describe(table, np.arange(N) % 2).columns[2].type


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, RNG.integers(9, size=N)) for name in TELLING_NAMES),
        ("k", RNG.integers(10**6, 10**7, N)),
        ("k", RNG.integers(10**6, 10**7, N // 2).repeat(2)),
        ("k", RNG.permutation(N) + 1),
        ("k", 3 * np.arange(N) + 100),
        ("k", RNG.integers(10**17, 10**18, N)),
        ("k", 20200101 + RNG.integers(5, size=N)),
        ("k", 1_600_000_000 + 86400 * RNG.integers(900, size=N)),
        *(("k", RNG.choice([day, day.replace("1", "2")], N)) for day in DAYS),
        ("k", np.datetime64("2020-01-01") + RNG.integers(3, size=N)),
        ("k", [f"P{i}" for i in range(N)]),
        ("k", RNG.choice(["none", "fell down the stairs at home"], N)),
        ("k", ["none"] * (N - 6) + list("uvwxyz")),
        ("k", [None] * N),
        ("k", [f"S-{i // 6:06}" for i in range(N)]),
        ("k", [f"Name{chr(65 + i // 4)}" for i in range(N)]),
        ("k", RNG.choice(["Dr A Smith", "Dr B Jones"], N)),
        ("k", RNG.integers(10**5, 10**6, N // 6).repeat(6)),
        ("k", 1.6e9 + 1e7 * RNG.random(N)),
        ("k", RNG.choice([f"{i}%" for i in range(10)], N)),
    ],
)  # fmt: skip
def test_what_must_stay_at_home(name, cells):
    assert type_of(name, cells) in ("id", "ignored")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("days", RNG.integers(8, 2600, N), "number"),
        ("platelets", 1000 * RNG.integers(150, 450, N), "number"),
        ("NO", RNG.random(N), "number"),
        ("load", np.exp(RNG.uniform(9, 17, N)).round(), "number"),
        ("stay", RNG.integers(9, size=N) * np.timedelta64(36, "h"), "number"),
        ("vaccines_up_to_date", RNG.choice(["yes", "no"], N), "category"),
        ("lipid", RNG.random(N), "number"),
        ("number of nodes", RNG.integers(20, size=N), "number"),
        ("k", RNG.random(N).astype(str), "number"),
        ("k", RNG.random(N) < 0.5, "number"),
        ("stage", RNG.choice(["1", "2", "3a"], N), "category"),
        ("age band", RNG.choice(["10-19", "20-29", None], N), "category"),
    ],
)
def test_what_is_a_feature(name, cells, expected):
    assert type_of(name, cells) == expected


def test_pixels_share_a_scale_and_other_units_do_not():
    pixels = RNG.integers(17, size=(N, 12)) * (RNG.random((N, 12)) < np.r_[0, 0.03, [0.8] * 10])
    X = np.column_stack([pixels, 1e-3 * RNG.standard_normal(N)])
    scales = [column.scale for column in collab.describe(X, np.arange(N) % 2).features]
    assert len(set(scales[:12])) == 1
    assert scales[12] == pytest.approx(X[:, 12].std(), rel=0.01)


@pytest.fixture(scope="module")
def study():
    return collab.init(own(ward(80, 0)), "relapse", dim=4)


def mapped(study, table):
    """What does not depend on the shuffle or the rotation, and the warnings."""
    message, _ = collab.share(table, study=study)
    return np.sort(np.square(whole(message.rows)).sum(axis=1)), " ".join(message.report["warnings"])


@pytest.mark.mpi
def test_order_case_and_extra_columns_do_not_matter(study):
    table = ward(50, 1)
    expected, warnings = mapped(study, own(table))
    assert not warnings and study.schema.names("id", "ignored") == ["ref", "seen", "letter"]
    other = {name.upper(): cells for name, cells in reversed(table.items())} | {
        "more": table["age"]
    }
    other |= {
        "GRADE": np.char.add(np.char.lower(table["grade"]), "."),
        "RELAPSE": np.char.upper(table["relapse"]),
    }
    np.testing.assert_allclose(mapped(study, own(other))[0], expected)
    frame = pd.DataFrame(own(table)).astype({"grade": "category", "pulse": "Int64"})
    np.testing.assert_allclose(mapped(study, frame)[0], expected)


@pytest.mark.mpi
def test_faults_are_named(study):
    table = {name: cells.astype(object) for name, cells in ward(50, 1).items()}
    table["grade"][[3, 49]], table["relapse"][7], table["age"][49] = "IV", None, np.nan
    table["weight"] *= 2.2
    table["marker"] /= 1000
    found, warnings = mapped(study, own(table))
    assert len(found) == 49
    for phrase in (
        "'grade' has unknown levels in 2 of 50 rows, such as 'IV'",
        "being row 8",
        "1 in 'age'",
    ):
        assert phrase in warnings
    units = warnings.partition("units?")[2].partition("X:")[0]
    assert [name for name in table if f"'{name}'" in units] == ["weight", "marker"]

    for change, cause in (
        ({"relapse": ["maybe"] * 50}, "labels hold 'maybe'"),
        ({"pulse": ["<40"] + [70] * 49}, "'pulse' must hold numbers, but holds '<40'"),
        ({"pulse": [70] * 49 + [np.inf]}, "row 50.*'pulse' is infinite"),
        ({"pulse": 1000 * table["pulse"]}, "'pulse' must be in other units"),
        ({"smoker": [0, 1] * 25}, "no row matches"),
    ):
        with pytest.raises(InputError, match=cause):
            mapped(study, own(table | change))
    del table["pulse"]
    with pytest.raises(InputError, match="lacks the study's column 'pulse'"):
        mapped(study, own(table))


def test_a_schema_survives_editing(study):
    assert collab.Schema.from_json(study.schema.to_json()) == study.schema
    text = study.schema.to_json()
    for old, new, cause in (
        ('"scale": ', '"scale": -', "scale of column 'age'"),
        ('"centre"', '"center"', "unknown entry 'center'"),
        ('"category"', '"factor"', "type of column 'grade'"),
        ('"weight"', '"age"', "distinct names"),
        ("},", "}", "not valid JSON"),
    ):
        with pytest.raises(InputError, match=cause):
            collab.Schema.from_json(text.replace(old, new, 1))


def test_outcomes_that_identify_are_refused():
    table = ward(80, 0)
    with pytest.raises(InputError, match="80 classes"):
        collab.init(table, "ref")
    with pytest.raises(InputError, match="dates"):
        collab.init(table, 20200101 + np.arange(80) % 20, event=np.ones(80))
    with pytest.raises(InputError, match="event_value="):
        collab.init(table, "pulse", event="relapse")
    with pytest.warns(DataWarning, match=r"left out.*'ref' \(id\)"):
        collab.init(table, "pulse", event="relapse", event_value="=ill")


def test_the_id_is_the_column_that_tells_patients_apart():
    table = {"Unnamed: 0": np.arange(N), "cost": RNG.integers(10**5, 10**6, N)}
    table |= {"site_id": np.arange(N) % 3, "patient_id": RNG.permutation(N), "a": RNG.random(N)}
    assert collab.describe(table, np.arange(N) % 2).names("id") == ["patient_id"]
    assert collab.describe(table, np.arange(N) % 2, id_column="cost").names("id") == ["cost"]


@pytest.mark.mpi
def test_a_wild_cell_steers_neither_the_scale_nor_the_message(study):
    table = ward(80, 0)
    table["weight"][79] = 9999
    clean, wild = (
        s.features[1].scale for s in (study.schema, collab.describe(own(table), "relapse"))
    )
    assert wild == pytest.approx(clean, rel=0.05)
    squares, warnings = mapped(study, own(table))
    assert "1 in 'weight', the first in row 80" in warnings and squares.max() < 26**2


@pytest.mark.mpi
def test_outcomes_in_another_unit_or_coding_are_refused():
    table = ward(80, 0)
    days, died = np.arange(80) * 11.5, np.arange(80) % 2
    study = collab.init(own(table | {"t": days, "e": died}), "t", event="e", event_value=1)
    for change, cause in (
        ({"t": days / 30}, "outcomes must be in other units"),
        ({"t": days * 1440}, "'t' must be in other units"),
        ({"e": died + 1}, "'1' for an event and '0' for none"),
    ):
        with pytest.raises(InputError, match=cause):
            collab.share(own(table | {"t": days, "e": died} | change), study=study)
    assert "units? 't'" in mapped(study, own(table | {"t": days / 7, "e": died}))[1]


def test_true_and_false_come_back_as_such():
    X = RNG.standard_normal((N, 6))
    study = collab.init(X, X[:, 0] > 0)
    papers = [collab.share(X + shift, X[:, 0] + shift > 0, study=study) for shift in (0, 0.1)]
    reply = collab.combine([message for message, _ in papers])[0]
    assert (
        collab.predict(X, private=papers[0][1], reply=reply).values == (X[:, 0] > 0)
    ).mean() > 0.9


@pytest.mark.mpi
def test_files_of_format_version_1_still_serve():
    folder = Path(__file__).with_name("version_1")
    papers = {"private": folder / "private.h5", "reply": folder / "reply.h5"}
    found = collab.predict(own(ward(3, 9)), **papers)
    np.testing.assert_allclose(whole(found.scores)[:, 0], [0.624532, 0.601634, 0.211596], atol=1e-6)
    assert found.report["holdout"]["rows"] == 6
    # A worker who has upgraded must still join the study, with the same anchor.
    message, private = collab.share(own(ward(30, 2)), study=folder / "study.key")
    np.testing.assert_allclose(private.anchor, collab.load(papers["private"]).anchor, atol=1e-12)
    assert collab.combine([folder / "message.h5", message])[0].n_rows == 54
