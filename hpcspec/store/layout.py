"""Laying out an HDF5 file on one rank. h5py's own classes take several times as long for this."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from hpcspec.store.checksum import CHECKSUM, checksum
from hpcspec.store.compressed import set_compression
from hpcspec.store.utf8 import to_utf8


def storable(values: Any) -> np.ndarray:
    """Numbers as they are, and text as UTF-8 of a fixed length, so that rows have fixed places."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        return storable(np.array(array.tolist()).astype(np.float64))
    encoded = to_utf8(array.astype(str, copy=False))
    return encoded.astype(h5py.string_dtype("utf-8", max(encoded.itemsize, 1)))


def create_dataset(
    file: h5py.File, name: str, shape: tuple[int, ...], dtype: np.dtype, compress: bool = False
) -> h5d.DatasetID:
    """Unless it is compressed, its values have their place in the file from now on."""
    plan, link = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.LINK_CREATE)
    plan.set_obj_track_times(False)
    link.set_create_intermediate_group(True)
    link.set_char_encoding(h5t.CSET_ASCII if name.isascii() else h5t.CSET_UTF8)
    if compress and all(shape):
        set_compression(plan, shape, dtype)
    else:
        plan.set_fill_time(h5d.FILL_TIME_NEVER)
        plan.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    stored, space = h5t.py_create(dtype, logical=True), h5s.create_simple(shape)
    return h5d.create(file.id, name.encode(), stored, space, dcpl=plan, lcpl=link)


def note_checksum(dataset: h5d.DatasetID, value: int) -> None:
    attribute = h5a.create(dataset, CHECKSUM.encode(), h5t.STD_I64LE, h5s.create(h5s.SCALAR))
    attribute.write(np.array(value, np.int64), h5t.NATIVE_INT64)


def write_shared(file: h5py.File, shared: Mapping[str, Any]) -> None:
    for name, values in shared.items():
        stored = np.asarray(storable(values), order="C")
        dataset = create_dataset(file, name, stored.shape, stored.dtype)
        dataset.write(h5s.ALL, h5s.ALL, stored)
        note_checksum(dataset, checksum(stored))


def reserve(temporary: Path) -> None:
    """Claim the file's space now, so that a full disk shows before the work."""
    if hasattr(os, "posix_fallocate"):
        with open(temporary, "r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, temporary.stat().st_size)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise
