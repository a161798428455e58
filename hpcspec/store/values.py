"""Nested values as strict JSON, from which their arrays and infinities come back as they were."""

from __future__ import annotations

from typing import Any

import numpy as np


def encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"$array": encoded(value.tolist()), "dtype": value.dtype.name}
    if isinstance(value, dict):
        return {key: encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encoded(item) for item in value]
    if isinstance(value, float | np.floating) and not np.isfinite(value):
        return {"$float": str(value)}
    return value


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$array" in value:
        if np.dtype(value["dtype"]).kind not in "biuf":
            raise ValueError("a nested array does not hold numbers")
        return np.array(decoded(value["$array"]), value["dtype"])
    return {key: decoded(item) for key, item in value.items()}
