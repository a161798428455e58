"""Writing HDF5 where the disk may fill up, or files may have a size limit.

After a failed write the library can neither close the file nor forget it, and may crash. So it is
never told: the failure is raised once the file is closed.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _UncomplainingFile(io.FileIO):
    failure: OSError | None = None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = OSError(*error.args)  # Its traceback would hold the library's buffer.

    def write(self, buffer: Any) -> int:
        view, written = memoryview(buffer), 0
        with self._noting_failure():
            while written < len(view) and not self.failure:
                written += super().write(view[written:])
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0


class ShelteredFile(h5py.File):
    def __init__(self, stream: _UncomplainingFile, mode: str) -> None:
        super().__init__(stream, mode)
        self._stream = stream

    def raise_if_failed(self) -> None:
        """For a long write, which should not go on in vain."""
        if self._stream.failure:
            raise self._stream.failure


@contextmanager
def sheltered(path: Path, mode: str) -> Iterator[ShelteredFile]:
    """An existing file, for one rank to write as `h5py.File(path, mode)` would."""
    with _UncomplainingFile(path, "r+") as stream:
        try:
            with ShelteredFile(stream, mode) as file:
                yield file
        except Exception:  # As when the library reads back what was never written.
            if not stream.failure:
                raise
        if stream.failure:
            raise stream.failure
