"""Sharing text files among ranks as blocks of whole records."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpi4py import MPI

from hpcspec.io.opening import is_compressed, open_bytes, plain_size, reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.exchange import offsets_of
from hpcspec.parallel.rows import RowLayout

BLOCK_BYTES = 2 << 20
_LOOKAHEAD_BYTES = 1 << 18
_WORTH_PROBING_BYTES, _PROBES = 16 << 20, 8
# Both the size and the lines of a compressed file are known only from its start.
_SURE_SHARE_OF_PACKED = 0.6


@dataclass(frozen=True)
class Body:
    """The data lines of a file, from byte `start` on."""

    path: Path
    start: int
    size: int
    """An estimate if compressed. It only balances the ranks, as the last one reads to the end."""
    line_end: bytes
    line_bytes: int
    """The longest of the first lines."""


class Block(NamedTuple):
    file: int
    offset: int
    data: bytes


class _Part(NamedTuple):
    file: int
    start: int
    stop: int


class Head:
    """The first lines of a text file: enough for `n_rows` rows, or fewer of very long ones."""

    def __init__(self, path: Path, n_rows: int = 200) -> None:
        self.path = path
        self.lines: list[str] = []
        rows = size = 0
        with reading(path), io.TextIOWrapper(open_bytes(path), "utf-8", newline="") as stream:
            while rows < n_rows and (rows < 12 or size < 1 << 17):
                line = stream.readline(1 << 28)
                if not line:
                    break
                self.lines.append(line)
                if line.strip(",;| \t\r\n") and line[0] not in "#%":
                    rows, size = rows + 1, size + len(line)
                elif len(self.lines) > 100_000:
                    break
        self._ends = offsets_of([len(line.encode()) for line in self.lines])
        if self.lines and self.lines[0].startswith("\ufeff"):
            self.lines[0], self._ends[0] = self.lines[0][1:], 3
        if self.lines and "\0" in self.lines[0].strip("\0\r\n"):
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")

    def body(self, first_line: int) -> Body:
        start = int(self._ends[first_line])
        old_mac = len(self.lines) > 1 and not any(line.endswith("\n") for line in self.lines)
        with reading(self.path):
            size = max(plain_size(self.path) - start, 1)
        longest = max(map(len, self.lines), default=0)
        return Body(self.path, start, size, b"\r" if old_mac else b"\n", longest)


def _lines_per_byte(body: Body) -> float:
    # Lines grow with their ids, so a file that can seek is sampled all along.
    is_packed = is_compressed(body.path)
    starts = [body.start + body.size * i // _PROBES for i in range(1 if is_packed else _PROBES)]
    probes = b"".join(next(_chunks(body.path, at, at + _LOOKAHEAD_BYTES), b"") for at in starts)
    share = _SURE_SHARE_OF_PACKED if is_packed else 1
    return share * probes.count(body.line_end) / max(len(probes), 1)


def estimated_lines(comm: MPI.Comm, bodies: Sequence[Body]) -> int:
    """Their number, judged by samples of the largest file; 0 if it cannot matter. Collective."""
    size = sum(body.size for body in bodies)
    if size < _WORTH_PROBING_BYTES:
        return 0
    largest = max(bodies, key=lambda body: body.size)
    with together(comm), reading(largest.path):
        lines = round(size * _lines_per_byte(largest)) if comm.rank == 0 else None
    return comm.bcast(lines)


def _parts(comm: MPI.Intracomm, bodies: Sequence[Body]) -> list[_Part]:
    """This rank's byte ranges when the bodies are laid end to end."""
    edges = offsets_of([body.size for body in bodies]).tolist()
    share = RowLayout.even(comm, edges[-1])
    parts = []
    for file, body in enumerate(bodies):
        start, stop = max(share.start - edges[file], 0), share.stop - edges[file]
        if start < min(stop, body.size):
            stop = body.start + stop if stop < body.size else sys.maxsize
            parts.append(_Part(file, body.start + start, stop))
    return parts


def _chunks(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with reading(path), open_bytes(path) as stream:
        stream.seek(start)
        while chunk := stream.read(min(BLOCK_BYTES, stop - stream.tell())):
            yield chunk


def _odd_quotes(data: bytes, stop: int | None = None) -> bool:
    return b'"' in data and data.count(b'"', 0, stop) % 2 == 1


def _starts_in_quotes(comm: MPI.Comm, bodies: Sequence[Body], parts: list[_Part]) -> bool:
    """Whether an odd number of quotes precedes this rank's first byte in its file. Collective."""
    odd = {}
    with together(comm):
        for file, start, stop in parts[-1:]:
            if stop != sys.maxsize:
                odd[file] = sum(map(_odd_quotes, _chunks(bodies[file].path, start, stop)))
    earlier = comm.allgather(odd)[: comm.rank]
    return bool(parts) and sum(theirs.get(parts[0].file, 0) for theirs in earlier) % 2 == 1


def _record_end(body: Body, ahead: bytes, in_quotes: bool, quoted: bool, at_end: bool) -> int:
    """Where the record that is under way at the start of `ahead` ends."""
    first = ahead.find(body.line_end) + 1
    if not first and not at_end:
        raise InputError(f"{body.path} has a line far longer than its first ones; is it damaged?")
    start, end = 0, first
    while quoted and end:
        in_quotes ^= _odd_quotes(ahead[start:end])
        if not in_quotes:
            return end
        start, end = end, ahead.find(body.line_end, end) + 1
    # A quote that stays open this long is a stray one, as in 5" disk.
    return len(ahead) if at_end else first


def _read_part(body: Body, part: _Part, in_quotes: bool, quoted: bool) -> Iterator[Block]:
    """The records that end after the part's start, up to the one under way at its stop.

    Where a block ends depends on the position alone, so neighbouring ranks agree on it.
    """
    lookahead = _LOOKAHEAD_BYTES + 8 * body.line_bytes
    # The parser has a cost per column and block, so wide tables get larger blocks.
    block_bytes = BLOCK_BYTES * min(1 + body.line_bytes // 4096, 16)
    with reading(body.path), open_bytes(body.path) as stream:
        position, skip = part.start, 0
        stream.seek(position)
        ahead = stream.read(lookahead)
        if position > body.start:
            skip = _record_end(body, ahead, in_quotes, quoted, len(ahead) < lookahead)
        while ahead and position < part.stop:
            step = min(block_bytes, part.stop - position)
            # Joining the two first would copy every byte once more.
            old, new, within = ahead, stream.read(step), max(step - len(ahead), 0)
            in_quotes ^= quoted and _odd_quotes(old, step) != _odd_quotes(new, within)
            ahead = old[step:] + new[within:]
            end = _record_end(body, ahead, in_quotes, quoted, len(ahead) < lookahead)
            rest = memoryview(new)[: max(step + end - len(old), 0)]
            if data := b"".join([old[skip : step + end], rest]):
                yield Block(part.file, position + skip, data)
            position, skip = position + step, end


def share_blocks(comm: MPI.Intracomm, bodies: Sequence[Body], quoted: bool) -> Iterator[Block]:
    """This rank's blocks, in order. The call is collective; iterating is not.

    `quoted` says that cells may hold line ends within quotes.
    """
    parts = _parts(comm, bodies)
    in_quotes = quoted and _starts_in_quotes(comm, bodies, parts)
    return (
        block
        for part in parts
        for block in _read_part(bodies[part.file], part, in_quotes and part is parts[0], quoted)
    )


def share_lines(comm: MPI.Intracomm, body: Body) -> Iterator[Block]:
    """This rank's blocks of lines, which may be of any length and end in a line feed."""
    for _, position, stop in _parts(comm, [body]):
        with reading(body.path), open_bytes(body.path) as stream:
            stream.seek(position)
            if position > body.start:  # The line under way belongs to the rank before.
                position += len(stream.readline())
            while position <= stop:
                data = stream.read(min(BLOCK_BYTES, stop - position)) + stream.readline()
                if not data:
                    break
                is_usual = body.line_end == b"\n"
                yield Block(0, position, data if is_usual else data.replace(body.line_end, b"\n"))
                position += len(data)


def bad_line(body: Body, block: Block, line: int, problem: str) -> InputError:
    """The error for a line of a block, which counts from 0."""
    return InputError(f"{body.path}, line {lines_before(body, block.offset) + line + 1}: {problem}")


def lines_before(body: Body, offset: int) -> int:
    return sum(chunk.count(body.line_end) for chunk in _chunks(body.path, 0, offset))
