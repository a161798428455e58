"""NumPy's .npy files."""

from __future__ import annotations

import tokenize

import numpy as np
from mpi4py import MPI

from hpcspec.io.by_columns import RawColumns
from hpcspec.io.source import Source, reading
from hpcspec.parallel.errors import InputError, together
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.planning import Size, announce
from hpcspec.parallel.rows import RowLayout


def pickled(where: object) -> InputError:
    return InputError(
        f"{where} holds pickled Python objects, which are never loaded; "
        "save an array of numbers or strings"
    )


def mapped(source: Source) -> np.memmap:
    """The array, of which nothing has been read yet."""
    if source.name:
        raise InputError(f"{source.path} holds one array, so it takes no :{source.name}")
    try:
        array = np.lib.format.open_memmap(source.path, mode="r")
    except (ValueError, SyntaxError, TypeError, OverflowError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise pickled(source.path) from None
        cause = str(error).splitlines()[0]
        raise InputError(f"{source.path} is not a whole npy file: {cause}") from None
    if not array.ndim:
        raise InputError(f"{source.path} holds a single value, not rows")
    return array


def read_npy(comm: MPI.Intracomm, source: Source) -> np.ndarray:
    """This rank's rows. Collective."""
    with together(comm), reading(source.path):
        array = mapped(source)
    if array.ndim == 2:
        announce(Size.once_checked(len(array), array.shape[1], array.dtype))
    layout = RowLayout.even(comm, len(array))
    mine = array[layout.start : layout.stop]
    require_memory(comm, mine.nbytes, f"reading {source.path}", "use more hosts")
    with together(comm), reading(source.path):
        if array.flags.c_contiguous and mine.size:
            # Copying from the map would count the rows twice in this rank's memory.
            offset = array.offset + layout.start * array[:1].nbytes
            rows = np.fromfile(source.path, array.dtype, mine.size, offset=offset)
        elif array.ndim == 2 and mine.size:
            columns = RawColumns(source.path, array.offset, array.shape[::-1], array.dtype)
            rows = columns.rows(layout.start, layout.stop)
        else:
            rows = np.array(mine, order="C")
    return rows.reshape(mine.shape)
