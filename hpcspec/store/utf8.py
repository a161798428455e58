"""Arrays of strings to and from UTF-8. Ids are many, so ASCII needs no Python string for each."""

from __future__ import annotations

import numpy as np

_LAST_ASCII = 127


def _recoded(texts: np.ndarray, unit: type, new_unit: type, kind: str) -> np.ndarray | None:
    """The same letters in units of another size, if all are ASCII."""
    letters: np.ndarray = np.ascontiguousarray(texts).reshape(-1).view(unit)
    if not letters.size or letters.max() > _LAST_ASCII:
        return None
    width = max(int(np.char.str_len(texts).max()), 1)
    letters = letters.reshape(texts.size, -1)[:, :width]
    return letters.astype(new_unit).view(f"{kind}{width}").reshape(texts.shape)


def to_utf8(values: np.ndarray) -> np.ndarray:
    """Strings as bytes of the least fixed length, and anything else as it is."""
    if values.dtype.kind not in "UO":
        return values
    texts = values.astype(str, copy=False)
    if (plain := _recoded(texts, np.uint32, np.uint8, "S")) is not None:
        return plain
    return np.array([text.encode() for text in texts.ravel().tolist()], "S").reshape(texts.shape)


def from_utf8(values: np.ndarray, errors: str = "strict") -> np.ndarray:
    """Bytes of a fixed length as strings, and anything else as it is."""
    if values.dtype.kind != "S":
        return values
    if (plain := _recoded(values, np.uint8, np.uint32, "U")) is not None:
        return plain
    texts = [text.decode(errors=errors) for text in values.ravel().tolist()]
    return np.array(texts, str).reshape(values.shape)
