"""The machine's limits. Every rank does the same work at once, so their rates add up."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sweep.clock import Clock
from sweep.records import Task

_ORDER, _BYTES = 2048, 1 << 28
UNITS = {
    "GEMM float32": "GFLOP/s",
    "GEMM float64": "GFLOP/s",
    "memory read": "GB/s",
    "memory copy": "GB/s, read and written",
    "file write": "GB/s, with fsync",
    "file read": "GB/s, from the page cache into new memory",
}


def _measure(clock: Clock) -> None:
    clock = replace(clock, repeats=5, always_repeats=True)
    (rank, ranks), rng = clock.share, np.random.default_rng(0)

    def timed(step: str, work: int, run: Callable[..., Any], **more: Any) -> None:
        clock.time(step, run, needs=lambda: {step: work * ranks}, **more)

    for dtype in ("float32", "float64"):
        A, B, C = rng.random((3, _ORDER, _ORDER), dtype)
        timed(f"GEMM {dtype}", 2 * _ORDER**3, lambda A=A, B=B, C=C: np.matmul(A, B, out=C))
    source, target = rng.random(_BYTES // 8), np.ones(_BYTES // 8)
    timed("memory read", 2 * _BYTES, lambda: source @ target)
    timed("memory copy", 2 * _BYTES, lambda: np.copyto(target, source))
    path = Path(f"bytes-{rank}")

    def write(_: None) -> None:
        with path.open("wb") as file:
            source.tofile(file)
            os.fsync(file.fileno())

    timed("file write", _BYTES, write, fresh=lambda: path.unlink(missing_ok=True))
    timed("file read", _BYTES, lambda: np.fromfile(path))
    path.unlink()


MACHINE = Task("machine", "", tuple(UNITS), _measure)
