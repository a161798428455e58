"""Reading a party's table, with its outcomes."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np

from hpcspec.cli.inputs import Inputs
from hpcspec.collab.identifiers import reason_by_name
from hpcspec.collab.matching import study_names
from hpcspec.collab.schema import Schema
from hpcspec.core.frame import Frame, Texts, as_frame
from hpcspec.io.cells import is_missing, plain_number
from hpcspec.io.dataset import Dataset, ReadOptions
from hpcspec.io.dialect import Dialect
from hpcspec.io.views import own_labels
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.report import Report

_OUTCOMES = ("labels", "truth", "event")


class Table:
    """Making it finds the files. All is collective."""

    ids: np.ndarray | None = None
    """Those of a file that is no table."""

    def __init__(
        self, request: Namespace, report: Report, text: str | None = None, has_outcomes: bool = True
    ) -> None:
        self.request, self.report, self.comm = request, report, report.comm
        given = {
            name: getattr(request, name) for name in _OUTCOMES if name in request and has_outcomes
        }
        self.inputs = Inputs("collab", [text or request.input], request.read_options, given, None)
        self.source, self.paths = self.inputs.source, self.inputs.input_paths
        self.outcomes: dict[str, Any] = {}
        """Vectors or the names of columns, under their options' names."""

    def read(self, schema: Schema | None = None) -> Frame:
        """By the `schema`'s types, or else as the columns look."""
        with self.report.stage("read"):
            return self._table(schema) if self.source.is_table else self._matrix()

    def _matrix(self) -> Frame:
        self.inputs.read(self.inputs.read_options)
        data, title = self.inputs.data, self.inputs.data.name
        if len(self.inputs.views) > 1:
            raise InputError(f"{self.source} holds several matrices; name one, as in {title}")
        self.report.facts["warnings"] += self.inputs.facts["warnings"]
        self.outcomes, self.ids = dict(data.labels), data.ids
        frame = as_frame(self.comm, data.rows, title)
        if not (names := data.columns.feature_names if data.columns else []):
            return frame
        ids = {} if data.ids is None or "id" in names else {"id": Texts.of(data.ids)}
        return Frame([*ids, *names], True, frame.numbers, ids, title)

    def _looks_numeric(self, dialect: Dialect, names: list[str], own: dict[str, str]) -> set[int]:
        """What is in doubt is read as text, which `describe` can still take for numbers."""
        request = vars(self.request)
        worded = [*own.values(), *request.get("categories", ()), *request.get("ignore", ())]
        worded += [request["id_column"]] if "id_column" in request else []
        taken = set(map(dialect.find, worded))
        return {
            place
            for place, kind in enumerate(dialect.kinds)
            if place not in taken
            and kind in ("number", "flag")
            and not reason_by_name(names[place])
            if kind == "flag"
            or all(is_missing(c) or plain_number(c, dialect.decimal) for c in dialect.cells(place))
        }

    def _table(self, schema: Schema | None) -> Frame:
        from hpcspec.io.frames import column_names, frame_dialect, read_frame  # With Arrow.

        if self.source.name:
            raise InputError(f"{self.source}: columns go by name, so give the table alone")
        options = ReadOptions(**self.request.read_options)
        own = own_labels(self.source, options, self.inputs.label_sources)
        known = schema.names() if schema and schema.header else []
        words = [name for name in own.values() if not name.lstrip("-").isdecimal()]
        dialect = frame_dialect(self.comm, self.source, options, known or words)
        self.report.facts["warnings"] += dialect.warnings
        names, title = column_names(dialect), str(self.source.path)
        self.outcomes = {option: names[dialect.find(name)] for option, name in own.items()}
        named_id = vars(self.request).get("id_column")
        ids = [] if named_id is None else [dialect.find(named_id)]
        if schema is None:
            ids += [place for place, name in enumerate(names) if reason_by_name(name) == "id"]
            advice = "; or name it in categories= or ignore="
            frame = read_frame(
                self.comm, dialect, self._looks_numeric(dialect, names, own), (), advice
            )
        else:
            theirs = study_names(schema, names, bool(dialect.names), title)
            if schema.header != bool(dialect.names):
                self.report.warn(f"{title} or the study has no header, so columns go by order")
            types = {column.name: column.type for column in schema.columns}
            kinds = [types.get(name, "ignored") for name in theirs]
            ids += [place for place, kind in enumerate(kinds) if kind == "id"]
            numbers = {place for place, kind in enumerate(kinds) if kind == "number"}
            skipped = {place for place, kind in enumerate(kinds) if kind == "ignored"}
            skipped -= {*ids, *map(dialect.find, own.values())}
            frame = read_frame(self.comm, dialect, numbers, skipped, "")
        self._join_outcomes(frame, names[ids[0]] if ids else None)
        return frame

    def _join_outcomes(self, frame: Frame, id_column: str | None) -> None:
        """Those in other files, by the ids if both have some."""
        from hpcspec.io.labels import read_labels
        from hpcspec.io.strings import as_ids

        apart = {k: v for k, v in self.inputs.label_sources.items() if k not in self.outcomes}
        if not apart:
            return
        data = Dataset(frame.numbers, name=frame.title)
        if id_column is not None:
            data.ids = as_ids(self.comm, frame.text(id_column).cells())
            data.id_name = id_column.casefold()
        self.outcomes |= {
            option: read_labels(self.comm, source, data) for option, source in apart.items()
        }
        self.report.facts["warnings"] += data.warnings
