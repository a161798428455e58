"""Checks of option values. The ranks agree on their options, so these raise on all alike."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

from hpcspec.parallel.errors import InputError


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def check_positive(name: str, value: Any, maximum: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= maximum or value == math.inf:
        bound = "" if maximum == math.inf else f" and at most {maximum:g}"
        raise InputError(f"{name} must be a number above 0{bound}, not {value!r}")
    return float(value)
