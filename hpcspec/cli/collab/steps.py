"""Each step checks its outputs, reads its inputs, calls the library, and writes."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hpcspec import collab
from hpcspec.cli.collab.tables import Table
from hpcspec.cli.collab_steps import DESCRIBING, STEPS
from hpcspec.collab.files import check_output, read
from hpcspec.collab.reference import warn_left_out
from hpcspec.io.opening import reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.report import Report
from hpcspec.store.atomic import check_writable, replacing, writing
from hpcspec.store.hdf5 import write_hdf5
from hpcspec.store.result import ATTRIBUTES, Result, entries

_PREDICTED = {"classes": "label", "numeric": "value", "survival": "risk", "novelty": "novelty"}
_FILES = ("study", "keep", "reply", "overwrite", "smote_from")


def _options(request: Namespace, names: Iterable[str] | None = None) -> dict[str, Any]:
    names = STEPS[request.step].options if names is None else names
    return {
        name: getattr(request, name) for name in names if name in request and name not in _FILES
    }


def _existing(report: Report, *texts: str) -> list[Path]:
    paths = [Path(text).expanduser() for text in texts]
    for path in paths:
        if not report.comm.bcast(path.exists()):
            raise InputError(f"there is no file {path}")
    return paths


def _columns(schema: collab.Schema) -> dict[str, Any]:
    levels = {c.name: list(c.levels) for c in schema.columns if c.type == "category"}
    found = {"numbers": schema.names("number"), "categories": levels, "classes": schema.classes}
    return found | {"id": schema.names("id"), "target": schema.target, "encoded": schema.width}


def _described(request: Namespace, table: Table) -> collab.Schema:
    return collab.describe(table.read(), **_options(request, DESCRIBING) | table.outcomes)


def schema(request: Namespace, report: Report) -> None:
    comm, table = report.comm, Table(request, report)
    if "overwrite" not in request and comm.bcast(request.output.exists()):
        raise InputError(f"{request.output} exists, and may have been edited; give overwrite=True")
    check_writable(comm, request.output, table.paths)
    found = _described(request, table)
    warn_left_out(found, report)
    with replacing(comm, request.output) as temporary, together(comm), writing(request.output):
        if comm.rank == 0:
            temporary.write_text(found.to_json(), "utf-8")
    report.facts["columns"] = _columns(found)


def _edited_schema(request: Namespace, report: Report, path: Path) -> collab.Schema:
    for option in _options(request, DESCRIBING):
        raise InputError(f"{option}= does not apply to a schema; edit {path} instead")
    with together(report.comm), reading(path):
        text = path.read_bytes()
    try:
        return collab.Schema.from_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def init(request: Namespace, report: Report) -> None:
    table = None if request.input.lower().endswith(".json") else Table(request, report)
    public = Table(request, report, request.smote_from, False) if "smote_from" in request else None
    paths = table.paths if table else _existing(report, request.input)
    inputs = [*paths, *(public.paths if public else ())]
    check_output(report.comm, request.output, collab.Study, "overwrite" in request, inputs)
    found = _described(request, table) if table else _edited_schema(request, report, paths[0])
    study = collab.init(
        found, smote_from=public and public.read(found), **_options(request, ["dim"])
    )
    collab.save(study, request.output, overwrite="overwrite" in request)
    report.adopt(study.report)
    report.facts |= {"columns": _columns(found), "study": study.digest[:8]}


def share(request: Namespace, report: Report) -> None:
    comm, table, keep = report.comm, Table(request, report), Path(request.keep).expanduser()
    (key,) = _existing(report, request.study)
    if os.path.realpath(keep) == os.path.realpath(request.output):
        raise InputError("the private file and the message need different names")
    check_output(comm, keep, collab.Private, "overwrite" in request, [*table.paths, key])
    check_output(comm, request.output, collab.Message, False, [*table.paths, key])
    study = read(comm, key, collab.Study)
    frame = table.read(study.schema)
    message, private = collab.share(frame, study=study, **_options(request) | table.outcomes)
    with report.stage("write"):
        collab.save(private, keep, overwrite="overwrite" in request)
        collab.save(message, request.output)
    report.adopt(message.report)
    report.facts |= {"study": study.digest[:8], "private": str(keep)}


def combine(request: Namespace, report: Report) -> None:
    comm, folder, paths = report.comm, request.output, _existing(report, *request.messages)
    distinct = {os.path.realpath(path): path.name.casefold() for path in paths}
    for name in (name for name, count in Counter(distinct.values()).items() if count > 1):
        raise InputError(
            f"two messages are named {name}, and so would their replies be; give each its own name"
        )
    is_new = comm.bcast(not folder.exists())
    with together(comm), writing(folder):
        if comm.rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
    try:
        for path in paths:
            check_output(comm, folder / path.name, collab.Reply, False, paths)
        replies = collab.combine(paths, **_options(request))
    except InputError:
        if is_new and comm.rank == 0:
            folder.rmdir()
        raise
    with report.stage("write"):
        for path, reply in zip(paths, replies, strict=True):
            collab.save(reply, folder / path.name)
    report.adopt(replies[0].report)
    report.facts |= {"study": replies[0].study[:8], "replies": [path.name for path in paths]}


def _answered(request: Namespace, report: Report, inputs: Iterable[Path] = ()) -> dict[str, Any]:
    keep, *others = _existing(report, request.keep, request.reply, *vars(request).get("parts", ()))
    check_writable(report.comm, request.output, [*inputs, keep, *others])
    return {"private": read(report.comm, keep, collab.Private), "reply": others[0]}


def predict(request: Namespace, report: Report) -> None:
    from hpcspec.io.csv_result import write_csv
    from hpcspec.io.strings import as_ids

    comm, table, path = report.comm, Table(request, report), request.output
    papers = _answered(request, report, table.paths)
    frame = table.read(papers["private"].schema)
    found = collab.predict(frame, **papers, **_options(request) | table.outcomes)
    report.adopt(found.report)
    ids = table.ids if found.ids is None else as_ids(comm, found.ids)
    with report.stage("write"):
        if path.suffix.lower() in (".csv", ".tsv"):
            name = _PREDICTED[report.facts["target"]]
            columns = {"id": ids, name: found.values, "residual": found.residuals}
            write_csv(comm, path, {name: v for name, v in columns.items() if v is not None})
        else:
            rows, shared = entries(Result(None, report.facts, labels=found.values, ids=ids))
            rows |= {} if found.residuals is None else {"residuals": found.residuals}
            write_hdf5(comm, path, rows | {"scores": found.scores}, shared, ATTRIBUTES)


def part(request: Namespace, report: Report) -> None:
    table = Table(request, report)
    papers = _answered(request, report, table.paths)
    check_output(report.comm, request.output, collab.Part, False)
    found = collab.part(table.read(papers["private"].schema), **papers, **_options(request))
    collab.save(found, request.output)
    report.adopt(found.report)
    report.facts["part"] = found.rows.shape[1]


def explain(request: Namespace, report: Report) -> None:
    from hpcspec.io.csv_result import write_csv

    found = collab.explain(**_answered(request, report), **_options(request))
    report.adopt(found.report)
    columns = {"feature": found.features, "importance": found.importances}
    if found.coefficients is not None:
        if classes := found.report["classes"]:
            columns = {name: values.repeat(len(classes)) for name, values in columns.items()}
            columns["class"] = np.tile(classes, len(found.features))
        columns["coefficient"] = found.coefficients.reshape(-1)
    if found.standard_errors is not None:
        columns["standard_error"] = found.standard_errors
    if found.coefficients is not None and found.report["target"] == "survival":
        columns["hazard_ratio"] = np.exp(columns["coefficient"])
    speaks = report.comm.rank == 0
    write_csv(report.comm, request.output, {n: v if speaks else v[:0] for n, v in columns.items()})
    ranking = zip(found.features.tolist(), found.importances.tolist(), strict=True)
    report.facts |= {"ranking": dict(ranking), "rules": found.rules}


def simulate(request: Namespace, report: Report) -> None:
    table = Table(request, report)
    frame = table.read()
    report.adopt(collab.simulate(frame, **_options(request) | table.outcomes))
