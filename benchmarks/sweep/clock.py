"""Times the steps of a task inside a worker."""

from __future__ import annotations

import ctypes
import gc
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.event import Event, TimingListener, install_listener
from worker import forget_peak, megabytes_of

from sweep.inputs import Input
from sweep.records import Figure, best

# Compiling, or loading compiled code, may take this share of a run that counts.
_COMPILING_SHARE = 0.03
# A shorter run than this does not count if it imported anything.
_IMPORT_SECONDS = 10


class _Compiling(TimingListener):
    """Times the compiler, and holds the alarm meanwhile: a stopped peer must really be slow."""

    _left = 0.0

    def on_start(self, event: Event) -> None:
        self._left += signal.setitimer(signal.ITIMER_REAL, 0)[0]
        super().on_start(event)

    def on_end(self, event: Event) -> None:
        super().on_end(event)
        if self._depth == 0:
            signal.setitimer(signal.ITIMER_REAL, self._left)
            self._left = 0.0


@dataclass
class Clock:
    data: Input
    world: Any
    """The communicator, or None for a peer."""
    repeats: int
    limit: float
    """The seconds, compiling aside, after which a run ends this process, wherever it is."""
    record: Callable[[str, Figure], None] | None
    """None while warming up."""
    always_repeats: bool = False

    @property
    def share(self) -> tuple[int, int]:
        return (self.world.rank, self.world.size) if self.world else (0, 1)

    def _of_all(self, value: Any) -> list[Any]:
        return self.world.allgather(value) if self.world else [value]

    def time(
        self,
        step: str,
        run: Callable[..., Any],
        score: Callable[[Any], str] | None = None,
        needs: Callable[[], dict[str, float]] = dict,
        fresh: Callable[[], Any] | None = None,
    ) -> Any:
        """The result of `run`, which is given that of `fresh` if there is one.

        `needs` gives the least work, by the names of the machine's rates.
        """
        result = None

        def measure() -> tuple[Figure, bool]:
            nonlocal result
            result, given, compiling = None, [fresh()] if fresh else [], _Compiling()
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            forget_peak()
            idle, waiting = megabytes_of("VmRSS"), signal.setitimer(signal.ITIMER_REAL, self.limit)
            modules = len(sys.modules)
            with install_listener("numba:compiler_lock", compiling):
                self._of_all(None)
                started = time.perf_counter()
                result = run(*given)
                seconds = time.perf_counter() - started
            signal.setitimer(signal.ITIMER_REAL, *waiting)
            is_cold = len(sys.modules) > modules and seconds < _IMPORT_SECONDS
            is_cold |= compiling.done and compiling.duration > _COMPILING_SHARE * seconds
            own = (seconds, megabytes_of("VmHWM") - idle, is_cold)
            times, peaks, are_cold = zip(*self._of_all(own), strict=True)
            return {"seconds": max(times), "megabytes": sum(peaks)}, any(are_cold)

        if not self.record:
            return run(*([fresh()] if fresh else []))
        figure = best(measure, self.repeats, self.always_repeats)
        self.record(step, figure | {"score": score(result) if score else "", "needs": needs()})
        return result

    def scoring(
        self, score: Callable[..., str], data: Input, pick: Callable[[Any], Any] = np.asarray
    ) -> Callable[[Any], str]:
        """A score of all ranks' rows of what `pick` takes from a result."""
        return lambda result: score(np.concatenate(self._of_all(pick(result))), data)
