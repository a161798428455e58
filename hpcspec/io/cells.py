"""Lines of delimited text as cells, and what a cell's text means."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hpcspec.spelling import NUMBER

WHITESPACE = " "
"""As a separator, any run of spaces and tabs."""

MISSING = frozenset(["", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"])
FILLED, EMPTY_CELLS, BLANK_LINE = range(3)
"""The forms of a line, ever emptier."""

FLAGS = {"true": 1.0, "false": 0.0}
ID_NAMES = re.compile(
    r"|#|id|ids|idx|index|name|node|vertex|row|sample|barcode|uuid|unnamed: 0"
    r"|.*[ _.-]id|id[ _.-].*|(row|sample|node|vertex|user|cell|patient|subject|customer)id"
)
LABEL_NAMES = re.compile(r"(label|target|cluster|truth)s?|class|category|community")

# Also badly written numbers, so that their column is complained about rather than left out.
_NUMBER_LIKE = re.compile(
    r"[-+−(]?[$€£]?[-−]?[.,]?\d[\d.,'\u00a0\u202f]*([eEdD][-+]?\d+)? ?[-)%€]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


class Record(NamedTuple):
    first_line: int
    next_line: int
    cells: list[str]


def records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Record]:
    """Trimmed cells with the lines that they span, counted from 0."""
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first_line = 0
    for cells in reader:
        yield Record(first_line, reader.line_num, list(map(str.strip, cells)))
        first_line = reader.line_num


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def line_form(line: str, separator: str) -> int:
    if line.strip(' \t\r\n"' + separator):
        return FILLED
    has_cells = '"' in line or (separator != WHITESPACE and separator in line)
    return EMPTY_CELLS if has_cells else BLANK_LINE


def looks_numeric(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def plain_number(cell: str, decimal: str) -> str | None:
    """The number as Python writes it, or None if `cell` is not one."""
    if decimal == ",":
        if "." in cell:
            return None
        cell = cell.replace(",", ".")
    cell = cell.replace("−", "-")
    return cell if NUMBER.fullmatch(cell) else None


def fits(cells: list[str], width: int) -> bool:
    """Whether a row has `width` cells, not counting empty ones after them."""
    return len(cells) >= width and not any(cells[width:])


def is_comment(line: str, separator: str, width: int, starts_with_text: bool) -> bool:
    """Whether `line` is a comment, rather than a row that starts with #N/A or a name like #12."""
    line = line.lstrip()
    if not line.startswith(("#", "%")) or _SPREADSHEET_ERROR.match(line):
        return False
    if not starts_with_text or not line[1:2].strip("#% \t\r\n"):
        return True
    return not fits(next(records([line], separator)).cells, width)


def shown(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
