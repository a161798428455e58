"""Which columns of an edge list hold the ends and the weights."""

from __future__ import annotations

import re

import numpy as np

from hpcspec.io.cells import is_missing, plain_number, shown
from hpcspec.io.dialect import Dialect
from hpcspec.io.header import SOURCE_NAMES, TARGET_NAMES
from hpcspec.io.roles import counts_rows, is_named_id
from hpcspec.parallel.errors import InputError
from hpcspec.spelling import listed

_WEIGHT_NAMES = ("weight", "weights", "w")


def _named_ends(dialect: Dialect) -> list[int] | None:
    names = [dialect.name(column) for column in range(dialect.width)]
    ends = [
        [i for i, name in enumerate(names) if end.fullmatch(name)]
        for end in (SOURCE_NAMES, TARGET_NAMES)
    ]
    return [found[0] for found in ends] if all(ends) else None


def _numbers_its_lines(dialect: Dialect) -> bool:
    """Whether the first column is an index, as pandas and R write one."""
    unnamed = dialect.name(0) in ("", "index", "unnamed: 0")
    return dialect.width > 2 and (unnamed or (dialect.name(0) == "id" and counts_rows(dialect, 0)))


def end_columns(dialect: Dialect) -> list[int]:
    """Those of the sources and the targets."""
    return _named_ends(dialect) or ([1, 2] if _numbers_its_lines(dialect) else [0, 1])


def weight_column(
    dialect: Dialect, ends: list[int], chosen: str | None, warnings: list[str]
) -> int | None:
    path = dialect.body.path
    if chosen == "none":
        return None
    if chosen is not None:
        if dialect.find(chosen) in ends:
            raise InputError(f"{path}: column {shown(chosen)} holds vertices, not weights")
        return dialect.find(chosen)
    others = [column for column in range(dialect.width) if column not in ends]
    numeric = [column for column in others if dialect.kinds[column] == "number"]
    numeric = [column for column in numeric if not is_named_id(dialect, column)]
    weights = [column for column in others if dialect.name(column) in _WEIGHT_NAMES][:1] or numeric
    remedy = "give edge_weight=COLUMN, or edge_weight=none for an unweighted graph"
    if len(weights) > 1:
        raise InputError(
            f"{path} is neither a square matrix nor a plain edge list: any of the columns "
            f"{listed(map(dialect.title, weights), 5)} may be the weight; {remedy}"
        )
    if weights and _looks_like_times(dialect, weights[0]):
        raise InputError(
            f"{path}: column {dialect.title(weights[0])} seems to hold times; {remedy}"
        )
    if unused := [dialect.title(column) for column in others if column not in weights]:
        warnings.append(f"{path}: columns not used: {listed(unused)}")
    return weights[0] if weights else None


def _looks_like_times(dialect: Dialect, column: int) -> bool:
    if dialect.name(column) in _WEIGHT_NAMES:
        return False
    seconds = all(cell.isdigit() and len(cell) >= 9 for cell in dialect.cells(column))
    return seconds or dialect.name(column) in ("time", "timestamp", "date", "year", "ts")


def has_integer_ids(dialect: Dialect, column: int) -> bool:
    cells = [cell for cell in dialect.cells(column) if not is_missing(cell)]
    if re.fullmatch(r"(?:(?:0|[1-9][0-9]*)\0)*", "\0".join([*cells, ""])):
        return True
    numbers = [plain_number(cell, dialect.decimal) for cell in cells]
    if None in numbers or any(re.fullmatch(r"0\d+", cell) for cell in cells):
        return False
    fractions = [number for number in numbers if number and float(number) % 1 > 0]
    if fractions and not _named_ends(dialect):
        raise InputError(
            f"{dialect.body.path} is neither a square matrix nor an edge list: "
            f"{shown(fractions[0])} is no vertex id; omit graph=True if its rows are samples, "
            "or name the columns source and target"
        )
    return not fractions


def is_adjacency_table(dialect: Dialect) -> bool:
    """Whether the file is a square of numbers, as far as its first rows tell."""
    numeric = dialect.kinds.count("number")
    rows = len(dialect.sample)
    if numeric == rows == dialect.width == 3 and not _named_ends(dialect):
        # As edges, a symmetric 3 x 3 table with a zero diagonal would list one pair twice.
        cells = np.array(dialect.sample)
        return bool((cells == cells.T).all() and set("".join(cells.diagonal())) <= set("0.,"))
    wide = numeric > 3 and dialect.width - numeric <= 1 and not _named_ends(dialect)
    return wide and (numeric - 1 <= rows <= numeric or numeric > max(rows, 11))
