"""Telling a row of column names from a row of data."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcspec.io.cells import (
    FLAGS,
    ID_NAMES,
    LABEL_NAMES,
    is_missing,
    looks_numeric,
    plain_number,
    shown,
)
from hpcspec.parallel.errors import InputError

SOURCE_NAMES = re.compile(
    r"(source|src|from|start|(node|vertex|id)[ _]?[1a])([ _]?(node)?[ _]?(id)?)"
)
TARGET_NAMES = re.compile(
    r"(target|dst|dest|destination|to|end|(node|vertex|id)[ _]?[2b])([ _]?(node)?[ _]?(id)?)"
)
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9][0-9.]*+(?:e[-+]?[0-9]++)?\0)++")


def _kind(cells: list[str]) -> str:
    if _PLAIN_NUMBERS.fullmatch("\0".join([*cells, ""])):  # A match for each takes far longer.
        return "number"
    present = [cell for cell in cells if not is_missing(cell)]
    if not present:
        return "empty"
    if 2 * sum(map(looks_numeric, present)) >= len(present):
        return "number"
    return "flag" if all(cell.lower() in FLAGS for cell in present) else "text"


def column_kinds(rows: list[list[str]], width: int) -> list[str]:
    """What most cells of each column are, so that one bad cell does not make its column text."""
    return [_kind([row[column] for row in rows]) for column in range(width)]


def undecided(path: Path, cells: list[str], other: str = "column names") -> InputError:
    return InputError(
        f"{path}: the first row, {shown(' '.join(cells))}, may be {other} or data; "
        "give header=True or header=False"
    )


def _is_ruler(cells: list[str]) -> bool:
    """Whether the cells are numbers in equal steps, like column numbers, years or wavelengths."""
    numbers = [plain_number(cell, ".") for cell in cells]
    if len(numbers) < 2 or None in numbers:
        return False
    steps = np.diff(np.array(numbers, float))
    return bool(steps[0] > 0 and np.allclose(steps, steps[0]))


def _rises(cells: list[str]) -> bool:
    numbers = [plain_number(cell, ".") for cell in cells]
    return None not in numbers and bool((np.diff(np.array(numbers, float)) > 0).all())


def _numbers_are_names(path: Path, numbers: list[list[str]]) -> bool:
    """Whether the first row of the numeric columns is unlike the rest in the way that names are."""
    first, rest = numbers[0], numbers[1:]
    whole = all(cell.isdigit() for cell in first)
    unlike = whole and not any(cell.lstrip("-").isdigit() for row in rest for cell in row)
    if not _is_ruler(first):
        if unlike and len(first) > 2 and len(rest) > 2 and _rises(first):
            raise undecided(path, first)
        return False
    if len(first) > 2 and _is_ruler(rest[0]):
        return False
    telling = len(first) > 2 or first == ["0", "1"]
    if (whole and len(first) >= 8) or (unlike and telling):
        return True
    if len(first) >= 5 or first[:3] == ["0", "1", "2"] or (unlike and len(rest) > 3):
        raise undecided(path, first)
    return False


def _has_known_name(rows: list[list[str]], expected: tuple[str, ...], graph: bool) -> bool:
    """Whether the first row holds a usual column name that is not also a value below it."""
    wanted = {name.strip().casefold() for name in expected}
    cells = [cell for cell in rows[0] if cell[:1].isalpha()]

    def has(is_known: Callable[[str], object]) -> bool:
        known = (cell for cell in cells if is_known(cell.casefold()))
        return any(all(cell not in row for row in rows[1:]) for cell in known)

    if graph and len(rows[0]) <= 3:
        return has(SOURCE_NAMES.fullmatch) and has(TARGET_NAMES.fullmatch)
    return has(
        lambda n: n in wanted or LABEL_NAMES.fullmatch(n) or n.isalpha() and ID_NAMES.fullmatch(n)
    )


def is_header(
    path: Path, rows: list[list[str]], expected: tuple[str, ...], graph: bool, warnings: list[str]
) -> bool:
    """Whether the first of `rows` names the columns; an InputError if it may or may not."""
    first, known = rows[0], _has_known_name(rows, expected, graph)
    if len(rows) == 1:
        return known or not (graph or any(map(looks_numeric, first)))
    kinds = column_kinds(rows[1:], len(first))
    numeric = [column for column, kind in enumerate(kinds) if kind in ("number", "flag")]
    above = [first[column] for column in numeric if not is_missing(first[column])]
    numbers = [cell for cell in above if looks_numeric(cell) or cell.lower() in FLAGS]
    words = len(above) - len(numbers)
    if known and (words or not numbers):
        return True
    if 2 * words > len(above):
        return True
    over_gaps = [cell for cell, kind in zip(first, kinds, strict=True) if kind == "empty"]
    if not numeric and over_gaps and not any(is_missing(c) or looks_numeric(c) for c in over_gaps):
        return True
    if words or (known and not _rises(numbers)):
        raise undecided(path, first)
    if graph and len(first) <= 3:
        return False
    # pandas and R leave the name of the id column empty.
    ids = [row[0] for row in rows[1:]]
    unnamed_ids = not first[0] and all(first[1:]) and (kinds[0] == "text" or _is_ruler(ids))
    if (
        known
        or unnamed_ids
        or _numbers_are_names(path, [[row[c] for c in numeric] for row in rows])
    ):
        warnings.append(
            f"{path}: took the first row, {shown(' '.join(first))}, for column names; "
            "give header=False if it is data"
        )
        return True
    return False
