"""The one place where numba kernels are declared."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numba.extending

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_TINY_ENTRIES, _TINY_CALLS = 3000, 4


def _compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # No cache folder is writable, so every process compiles for itself.
        return numba.njit(**_OPTIONS, **options)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk."""
    return _compiled(function)


def kernel_unless_tiny(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `kernel` that Python runs itself if that is quicker than compiling or loading it.

    Its first argument's size must measure its work, and both must round alike.
    """
    compiled: Any = _compiled(function)
    spent = 0

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        nonlocal spent
        spent += arguments[0].size
        # Many tiny calls together repay the loading as well as one large one.
        is_tiny = arguments[0].size <= _TINY_ENTRIES and spent <= _TINY_CALLS * _TINY_ENTRIES
        is_loaded = getattr(compiled, "signatures", True)
        return (function if is_tiny and not is_loaded else compiled)(*arguments)

    return run


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `kernel` whose sums the compiler may reorder in order to vectorise them."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper for kernels, pasted into its callers so that passing arrays costs nothing."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def intrinsic(generator: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels whose LLVM instructions `generator` writes."""
    return numba.extending.intrinsic(generator)
