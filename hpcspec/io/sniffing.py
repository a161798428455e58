"""Working out from its first lines how a delimited text file was saved."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from hpcspec.io.blocks import Head
from hpcspec.io.cells import (
    WHITESPACE,
    Record,
    fits,
    is_comment,
    is_missing,
    line_form,
    looks_numeric,
    records,
    shown,
)
from hpcspec.io.dataset import ReadOptions
from hpcspec.io.dialect import Dialect
from hpcspec.io.header import column_kinds, is_header
from hpcspec.parallel.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # The earlier one wins a tie.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _filled(lines: list[str], separator: str) -> list[Record]:
    try:
        return [record for record in records(lines, separator) if any(record.cells)]
    except csv.Error:  # A quote stays open or a cell is huge; reading the body will say where.
        cut = [line.replace('"', "")[: csv.field_size_limit()] for line in lines]
        return [record for record in records(cut, separator) if any(record.cells)]


def _usual_width(rows: list[Record]) -> int:
    """The commonest number of cells in the later rows, which are past any title."""
    counts = Counter(len(row.cells) for row in rows[(len(rows) - 1) // 2 :])
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _choose_separator(lines: list[str]) -> str:
    """The separator that splits the rows evenly, and into the most numbers."""
    scores, text = {}, "".join(lines)
    for separator in _SEPARATORS:
        if separator not in text and not (separator == WHITESPACE and "\t" in text):
            continue
        rows = _filled(lines, separator)
        width, later = _usual_width(rows), rows[len(rows) // 2 :]
        even = [row.cells for row in later if len(row.cells) == width]
        if width > 1 and 3 * len(even) >= 2 * len(later) - 1:
            cells = [cell for row in even[:20] for cell in row[:50]]
            numbers = sum(not cell or looks_numeric(cell) and cell[-1] != "," for cell in cells)
            scores[separator] = numbers / len(cells)
    explicit = {separator: score for separator, score in scores.items() if separator != WHITESPACE}
    # Names and dates hold spaces too, so whitespace must make far more sense to win.
    if explicit and scores.get(WHITESPACE, 0) < max(explicit.values()) + 0.3:
        scores = explicit
    if scores.get("\t") or scores.get(";"):
        scores.pop(",", None)  # Those commas are decimal, or within text.
    return max(scores, key=scores.__getitem__, default=",")


def _choose_decimal(dialect: Dialect) -> str:
    columns = [dialect.cells(i) for i, kind in enumerate(dialect.kinds) if kind == "number"]
    numbers = [cell for column in columns for cell in column]
    if dialect.separator != ";" and "," not in "".join(numbers):
        return "."
    marked = [cell for cell in numbers if "," in cell or "." in cell]
    telling = [cell for cell in marked if not _THOUSANDS.fullmatch(cell)]
    if telling:
        commas = sum(cell.rfind(",") > cell.rfind(".") and cell.count(",") == 1 for cell in telling)
        return "," if 2 * commas > len(telling) else "."
    doubtful = [cell for cell in marked if "," in cell or dialect.separator == ";"]
    if doubtful:
        raise InputError(
            f"{dialect.body.path}: {shown(doubtful[0])} may have a decimal or a thousands mark; "
            "remove thousands marks, or give decimal='.' or decimal=','"
        )
    return "."


def _is_title(cells: list[str], following: list[str], kinds: list[str]) -> bool:
    """Whether a leading row is a title or a note, rather than the header or a faulty row."""
    filled = [cell for cell in cells if cell]
    numbers = sum(map(looks_numeric, filled))
    if 2 * numbers > len(filled):
        return False
    if not fits(cells, len(kinds)):
        return True
    if len(filled) == 1 and len(kinds) > 2:  # Spreadsheets pad a title to the table's width.
        return True
    below = [cell for cell, kind in zip(following, kinds, strict=False) if kind == "number"]
    names_follow = not all(map(is_missing, below)) and not any(map(looks_numeric, below))
    return names_follow and len(filled) < len(kinds)


def _names_in_comment(lines: list[str], separator: str, width: int) -> list[str] | None:
    """Column names in the comment just above the data, as NumPy's savetxt writes them."""
    for line in lines[-1:]:
        for text in (line.lstrip("#% "), line):
            for row in _filled([text], separator):
                if fits(row.cells, width) and not any(map(looks_numeric, row.cells)):
                    return row.cells[:width]
    return None


def _blank_comments(lines: list[str], options: ReadOptions) -> tuple[list[str], str, list[str]]:
    """The lines with comments blanked, their separator, and the kinds of their columns."""
    plain = ["" if line.lstrip().startswith(("#", "%")) else line for line in lines]
    if sum(bool(line.strip()) for line in plain) < 2:  # Every row may start with a name like #12.
        plain = ["" if is_comment(line, "\0", 1, True) else line for line in lines]
    separator = options.separator or _choose_separator(plain)
    spaced = [line.split() for line in plain if " " in line.strip()]
    only_numbers_spaced = all(looks_numeric(word) for words in spaced for word in words)
    if options.graph and not options.separator and separator == "\t" and only_numbers_spaced:
        separator = WHITESPACE  # Edge lists mix tabs and spaces.
    rows = _filled(plain, separator)
    if not rows:
        return plain, separator, []
    width = _usual_width(rows)
    full = [row.cells for row in rows if len(row.cells) == width]
    while not any(row[width - 1] for row in full):
        width -= 1
    kinds = column_kinds(full[min(len(full) // 2, 5) :], width)
    blanked = ["" if is_comment(x, separator, width, kinds[0] == "text") else x for x in lines]
    return blanked, separator, kinds


def _refuse_lists(path: Path, lines: list[str]) -> None:
    """Lines of ever different numbers of integers would otherwise pass for one column of text."""
    rows = [words for words in map(str.split, lines) if words]
    if len(set(map(len, rows))) > 3 and all(word.isdecimal() for row in rows for word in row):
        raise InputError(
            f"{path} has lines of {min(map(len, rows)):,} to {max(map(len, rows)):,} numbers, "
            "like lists of neighbours or of communities; write one sample, edge or label on each"
        )


def sniff(
    path: Path, options: ReadOptions, expected: tuple[str, ...] = (), is_view: bool = False
) -> Dialect | None:
    """The dialect of a file, or None if it has no rows. `expected` are names of its columns.

    The first rows of a view may be empty, however many they are.
    """
    head = Head(path, 200 + (options.skip_lines or 0))
    start = min(options.skip_lines or 0, len(head.lines))
    lines = [""] * start + head.lines[start:]
    if lines and (told := re.fullmatch(r'"?sep=([,;|\t])"?\s*', lines[0])):  # Excel's convention.
        lines[0], start = "", 1
        options = replace(options, separator=options.separator or told[1])
    lines, separator, kinds = _blank_comments(lines, options)
    rows, width = _filled(lines, separator), len(kinds)
    if not rows:
        return None
    if width == 1:
        _refuse_lists(path, lines)

    titles: list[Record] = []
    while len(rows) > 1 and _is_title(rows[0].cells, rows[1].cells, kinds):
        titles.append(rows.pop(0))
    first, above = rows[0], head.lines[start : rows[0].first_line]
    sample = [row.cells[:width] for row in rows if fits(row.cells, width)]
    warnings: list[str] = []
    has_header, names = options.header, None
    if has_header is None and fits(first.cells, width):
        has_header = is_header(path, sample, expected, options.graph, warnings)
    if has_header and not fits(first.cells, width):
        raise _uneven_header(path, first, width)
    if has_header:
        names = sample.pop(0)
    elif titles and titles[-1].next_line == first.first_line and sample:
        names = _names_of_narrow_header(path, titles, sample, separator)
    elif options.header is None and not titles and separator != WHITESPACE:
        names = _names_in_comment(above, separator, width)
    if titles:
        warnings.append(
            f"{path}: skipped {len(titles)} title {'line' if len(titles) == 1 else 'lines'} "
            f"above the data, starting with {shown(lines[titles[0].first_line].strip())}"
        )
    if not sample and is_view and "".join(lines[first.next_line :]).strip():
        sample = [[""] * width]
    if not sample:
        return None

    start = first.next_line if has_header else first.first_line
    if width == 1 and not has_header and not "".join(above).strip():
        start -= len(above)  # In a single column, a blank line may be an empty cell.
    elif is_view and not (has_header or titles):
        start -= sum(1 for _ in takewhile(lambda x: line_form(x, separator), reversed(above)))
    kinds, padding = column_kinds(sample, width), max(_usual_width(rows) - width, 0)
    dialect = Dialect(head.body(start), separator, kinds, ".", padding, names, sample, warnings)
    dialect.decimal = options.decimal or _choose_decimal(dialect)
    return dialect


def _uneven_header(path: Path, header: Record, width: int) -> InputError:
    are_counts = width <= 3 and all(word.isdecimal() for word in " ".join(header.cells).split())
    return InputError(
        f"{path}, line {header.first_line + 1} has {len(header.cells)} cells but the rows below "
        f"have {width}; if it is a title, give skip_lines={header.next_line}"
        + ", or if it heads a list of edges, graph=True"
        * are_counts
    )


def _names_of_narrow_header(
    path: Path, titles: list[Record], sample: list[list[str]], separator: str
) -> list[str] | None:
    """Take the line just above the data off `titles` if it is R's header, which omits the ids."""
    header, width = titles[-1], len(sample[0])
    firsts = [row[0] for row in sample]
    counting = firsts == [str(number + 1) for number in range(len(firsts))]
    if len(header.cells) == width - 1 > 1 and (counting or not any(map(looks_numeric, firsts))):
        return ["", *titles.pop().cells]
    is_one_phrase = len(header.cells) == 1 and width > 2
    if separator != WHITESPACE and not is_one_phrase and not fits(header.cells, width):
        raise _uneven_header(path, header, width)  # Perhaps commas split the numbers.
    return None
