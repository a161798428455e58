"""Columns of text as ids or classes, with one type on all ranks."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from mpi4py import MPI

from hpcspec.io.arrays import same_width
from hpcspec.io.arrow_views import as_arrow, as_numpy
from hpcspec.io.cells import MISSING, shown
from hpcspec.io.numbering import number_ids
from hpcspec.parallel.exchange import Route, reduced
from hpcspec.parallel.rows import RowLayout

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""What makes a spreadsheet compute a cell. CSV results put an apostrophe before these."""

_GUARDED = tuple("'" + start for start in FORMULA_STARTS)
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_NEEDS_NO_TIDYING = r"^([!-&(-~]([ -~]*[!-~])?)?$"


def _tidy(text: str | None) -> str:
    text = (text or "").strip()
    if text.startswith(_GUARDED):
        text = text[1:]
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _tidied(texts: pa.Array) -> np.ndarray:
    """Plain ASCII goes to NumPy without a Python string for each, as ids are many."""
    import pyarrow.compute as pc

    if texts.null_count or not pc.all(pc.match_substring_regex(texts, _NEEDS_NO_TIDYING)).as_py():
        return np.array(list(map(_tidy, texts.to_pylist())), dtype=str)
    width = max(pc.max(pc.binary_length(texts)).as_py(), 1)
    padded = pc.ascii_rpad(texts.cast(pa.large_string()), width, "\0")
    letters = np.frombuffer(padded.buffers()[2], np.uint8, len(texts) * width)
    return letters.astype(np.uint32).view(f"U{width}")


def factorise(comm: MPI.Comm, chunks: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """Trimmed values, each spelling once, and the position of each cell among them. Collective."""
    cells = pa.chunked_array(chunks, pa.string())
    coded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    return same_width(comm, _tidied(coded.dictionary)), as_numpy(coded.indices)


def _converted(comm: MPI.Comm, texts: np.ndarray, dtype: type) -> np.ndarray | None:
    """`texts` as numbers, or None if any rank has one that is not. Collective."""
    try:
        numbers = np.array(list(map(dtype, texts.tolist())), np.int64 if dtype is int else float)
        fine = not (np.char.find(texts, "_") >= 0).any()  # Python reads 1_2 as 12.
    except (ValueError, OverflowError):
        fine = False
    return numbers if comm.allreduce(fine, op=MPI.LAND) else None


def _integers(texts: np.ndarray) -> np.ndarray | None:
    import pyarrow.compute as pc

    letters = np.ascontiguousarray(texts).view(np.uint32)
    if letters.max(initial=0) > 127:
        return None
    padded = as_arrow(letters.astype(np.uint8).view(f"S{texts.itemsize // 4}"))
    cells = pc.ascii_rtrim(padded.cast(pa.large_string()), "\0")
    if not pc.all(pc.match_substring_regex(cells, _PLAIN_INTEGER), min_count=0).as_py():
        return None
    try:
        return as_numpy(cells.cast(pa.int64())).copy()
    except pa.ArrowInvalid:  # Beyond 64 bits.
        return None


def as_ids(comm: MPI.Comm, texts: np.ndarray) -> np.ndarray:
    """Integers if every id is written as one (007 is not), else the text. Collective."""
    numbers = None if _integers(texts[:16]) is None else _integers(texts)
    is_whole = comm.allreduce(numbers is not None, op=MPI.LAND)
    return numbers if is_whole and numbers is not None else texts


def as_labels(comm: MPI.Comm, texts: np.ndarray, decimal: str) -> np.ndarray:
    """Integers, or floats with NaN where missing, or text with "" where missing. Collective."""
    numbers = _converted(comm, texts, int)
    if numbers is not None:
        return numbers
    missing = np.array([text.lower() in MISSING for text in texts.tolist()], bool)
    written = np.array([text.replace(decimal, ".") for text in texts.tolist()], dtype=str)
    numbers = _converted(comm, np.where(missing, "nan", written), float)
    return np.where(missing, "", texts) if numbers is None else numbers


def _are_in_one_case(comm: MPI.Comm, texts: np.ndarray) -> bool:
    """Whether all ranks' texts are ASCII without stops, in just one case. Collective."""
    letters = np.ascontiguousarray(texts).view(np.uint32)
    is_odd = letters.max(initial=0) > 127 or (letters == ord(".")).any()
    found = np.array([is_odd, *((letters - np.uint32(a) < 26).any() for a in b"aA")], np.uint8)
    is_odd, has_lower, has_upper = reduced(comm, found, MPI.MAX)
    return not (is_odd or has_lower and has_upper)


def lookalikes(comm: MPI.Intracomm, texts: np.ndarray, what: str) -> list[str]:
    """A warning if two of all ranks' texts differ only in case or a final stop. Collective."""
    if texts.dtype.kind != "U" or _are_in_one_case(comm, texts):
        return []
    names = list(dict.fromkeys(texts.tolist()))
    folded = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names]
    if comm.allreduce(folded == names, op=MPI.LAND):
        return []
    spellings = same_width(comm, np.array(names, dtype=str))
    numbers, distinct = number_ids(comm, same_width(comm, np.array(folded, dtype=str)))
    route = Route(comm, RowLayout.of(comm, len(distinct)).owners(numbers))
    numbers, spellings = route.send(numbers), route.send(spellings)
    order = np.lexsort((spellings, numbers))
    numbers, spellings = numbers[order], spellings[order]
    clashes = np.flatnonzero((numbers[1:] == numbers[:-1]) & (spellings[1:] != spellings[:-1]))
    pairs = comm.allreduce([spellings[i : i + 2].tolist() for i in clashes[:1]])
    return [
        f"{shown(a)} and {shown(b)} count as two {what}; is one mistyped?" for a, b in pairs[:1]
    ]
