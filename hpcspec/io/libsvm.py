"""LIBSVM files: lines of `label index:value ...`. Blocks that are not plain go to scikit-learn."""

from __future__ import annotations

import io
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from hpcspec.io.blocks import Block, Body, Head, bad_line, share_lines
from hpcspec.io.cells import LABEL_NAMES, shown
from hpcspec.io.dataset import Dataset, Reading, ReadOptions, whole_if_possible
from hpcspec.io.decimals import append_digits, as_lines, borrowed, count_of, number_at
from hpcspec.io.pieces import empty_piece, stack
from hpcspec.io.source import Source
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import csr_from_parts, offsets_of
from hpcspec.parallel.jit import kernel
from hpcspec.parallel.rows import RowLayout

_COLON, _POINT, _PLUS, _MINUS, _SPACE, _RETURN, _LINE_FEED = b":.+- \r\n"
_ONE = np.uint64(1)


class _Lines(NamedTuple):
    labels: np.ndarray
    lengths: np.ndarray
    indices: np.ndarray
    """As they are written."""
    values: np.ndarray
    has_lists: bool = False
    """Whether a line has several labels."""


@kernel
def _parse_plain(
    text: np.ndarray, labels: np.ndarray, lengths: np.ndarray, indices: np.ndarray,
    values: np.ndarray,
) -> bool:  # fmt: skip
    """Whether each line is a label and pairs with rising indices, between single spaces."""
    at, filled, text = np.uint64(0), 0, borrowed(text)
    for row in range(len(labels)):
        at += np.uint64(text[at] == _PLUS and text[at + _ONE] != _MINUS)
        at, labels[row] = number_at(text, at, _POINT)
        if np.isnan(labels[row]):
            return False
        start, last = filled, np.int64(-1)
        while text[at] == _SPACE and text[at + _ONE] > _SPACE:
            first = at + _ONE
            at, digits = append_digits(text, first, np.uint64(0))
            index = np.int64(digits)
            if not (0 < np.int64(at - first) < 10 and index > last and text[at] == _COLON):
                return False
            at, value = number_at(text, at + _ONE, _POINT)
            if np.isnan(value):
                return False
            indices[np.uint64(filled)], values[np.uint64(filled)] = index, value
            filled, last = filled + 1, index
        at += np.uint64(text[at] == _SPACE)
        at += np.uint64(text[at] == _RETURN)
        if text[at] != _LINE_FEED:
            return False
        lengths[row], at = filled - start, at + _ONE
    return True


def _parsed(data: bytes) -> _Lines:
    text = as_lines(data)
    n, pairs = count_of(text, _LINE_FEED) if data else 0, (count_of(text, _COLON),)
    plain = np.empty(n), np.empty(n, int), empty_piece(pairs, np.int32), empty_piece(pairs, float)
    if _parse_plain(text, *plain):
        return _Lines(*plain)
    from sklearn.datasets import load_svmlight_file

    rows, lists = load_svmlight_file(io.BytesIO(data), multilabel=True, zero_based=True)
    labels = np.array([one[0] if one else np.nan for one in lists])
    parts = np.diff(rows.indptr), rows.indices.astype(np.int32), rows.data
    return _Lines(labels, *parts, any(len(one) > 1 for one in lists))


def _problem(line: bytes) -> str | None:
    try:
        _parsed(line)
    except OverflowError:
        return "an index is beyond 2,147,483,647"
    except ValueError as error:
        if "sorted and unique" in str(error):
            return "its indices must rise, and none may be repeated"
        text = shown(line.decode(errors="replace").strip())
        return f"{text} is not of the form 'label index:value ...', in numbers with decimal points"
    return None


def _parse_block(body: Body, block: Block) -> _Lines:
    try:
        return _parsed(block.data)
    except (ValueError, OverflowError):
        lines = block.data.split(b"\n")
    first, stop = 0, len(lines)
    while stop - first > 1:  # By halves, as a call for each line would take long.
        middle = (first + stop) // 2
        is_early = _problem(b"\n".join(lines[first:middle]))
        first, stop = (first, middle) if is_early else (middle, stop)
    raise bad_line(body, block, first, str(_problem(lines[first])))


def _require_label(source: Source, name: str | None) -> None:
    if name and not LABEL_NAMES.fullmatch(name.lower()):
        raise InputError(
            f"{source.path} has no column {shown(name)}; the labels of a LIBSVM file are "
            "called label"
        )


def _columns(
    comm: MPI.Comm, indices: np.ndarray, source: Source, options: ReadOptions
) -> tuple[int, int]:
    """The index of the first feature, and the number of features. Collective."""
    low = comm.allreduce(int(indices.min(initial=1)), op=MPI.MIN)
    high = comm.allreduce(int(indices.max(initial=0)), op=MPI.MAX)
    first = low if options.first_index is None else options.first_index
    if low < first:
        raise InputError(f"{source.path} has the index 0, but its features are to count from 1")
    width = options.n_features or high + 1 - first
    if high - first >= width:
        raise InputError(f"{source.path} has the index {high:,}, beyond the {width:,} features")
    return first, width


def read_libsvm(comm: MPI.Intracomm, reading: Reading) -> Dataset:
    """CSR rows, and the labels under each key that asks for them. Collective."""
    source = reading.source
    reading.options.allow_only(("first_index", "n_features"), "a LIBSVM file")
    if source.name:
        raise InputError(f"{source.path} holds one matrix, so it takes no :{source.name}")
    for name in reading.labels.values():
        _require_label(source, name)
    with together(comm):
        body = Head(source.path, 2).body(0)
        parts = [_parse_block(body, block) for block in share_lines(comm, body)] or [_parsed(b"")]
    if reading.labels and comm.allreduce(any(part.has_lists for part in parts), op=MPI.LOR):
        raise InputError(f"{source.path} gives a sample several labels, but it can have only one")
    pieces = list(map(list, zip(*parts, strict=True)))[:-1]
    del parts
    labels, lengths, indices, values = map(stack, pieces)
    if not comm.allreduce(len(values)):
        raise InputError(f"{source.path} has no features")
    first, width = _columns(comm, indices, source, reading.options)
    indices -= first
    held = RowLayout.of(comm, len(labels))
    even = RowLayout.even(comm, held.n)
    data = Dataset(held.move(csr_from_parts(values, indices, offsets_of(lengths), width), even))
    data.facts["first_index"] = first
    data.labels = dict.fromkeys(reading.labels, whole_if_possible(comm, held.move(labels, even)))
    return data


def read_libsvm_labels(comm: MPI.Intracomm, source: Source) -> np.ndarray:
    """This rank's even share of the labels. Collective."""
    whole = Source(source.location, source.paths, None, source.format)
    return read_libsvm(comm, Reading(whole, ReadOptions(), {"": source.name or ""})).labels[""]
