"""What the estimators of streams share: the start, the passes, the state and the labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from hpcspec.core.options import check_choice, check_count
from hpcspec.multiview.base import MultiViewEstimator
from hpcspec.multiview.factorisation import stored_values
from hpcspec.multiview.online import scaling
from hpcspec.multiview.online.centres import Centres
from hpcspec.multiview.online.chunks import Chunk, Reader, spread_sample
from hpcspec.multiview.online.factors import Factors
from hpcspec.multiview.online.start import column_slices, first_centres
from hpcspec.multiview.online.stream import Plan, Progress, State
from hpcspec.multiview.overlap import warn_of_loose_views
from hpcspec.multiview.scaling import kinds_per_view
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import require_memory
from hpcspec.parallel.report import Report

_SAMPLE_ROWS, _PROBE_ROWS = 4096, 256
_SMALL_CHUNK, _LARGE_CHUNK, _CHUNK_ENTRIES = 2048, 16_384, 1 << 23
_ROWS_PER_CLUSTER, _FEWEST_PER_CLUSTER = 50, 8
_WANTED_CHUNKS, _MOST_PASSES = 16, 2
_SINGLE_ROWS = 20_000
_CACHED_ROWS = 4112  # Rows whose length is a power of 2 would compete for the same cache lines.
# Sums of squares must stay within the range of float32.
_FARTHEST = 1e12


class Learning(MultiViewEstimator):
    """Learns from a reader's chunks. All that it has learnt is in the flat `_state_`."""

    _takes_missing = True
    _most_rounds: ClassVar[int]

    init: str
    n_passes: int | None
    n_rounds: int | None
    chunk_size: int | None
    _state_: State

    def _learner(self) -> Factors | Centres:
        """The method's own steps, which work on `_state_`."""
        raise NotImplementedError

    def _block_size(self) -> int | None:
        """None if the samples of a chunk need not meet in blocks."""
        return None

    def _check_options(self) -> None:
        k = check_count("n_clusters", self.n_clusters)
        check_choice("init", self.init, ("kmeans", "random"))
        for name, least in (("n_passes", 1), ("n_rounds", 1), ("chunk_size", k + 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)

    def _scalings(self) -> list[dict[str, Any]]:
        fitted: list[dict[str, Any]] = [{} for _ in self.n_features_per_view_]
        for name, value in self._state_.items():
            if name.startswith("scaling."):
                _, v, part = name.split(".")
                fitted[int(v)][part] = value
        return fitted

    def _columns(self) -> list[slice]:
        """Each view's among those of the state's "components"."""
        pairs = zip(self.n_features_per_view_, self._scalings(), strict=True)
        return column_slices(
            [width + (fitted["kind"] == "measurements") for width, fitted in pairs]
        )

    def _prepared(self, chunk: Chunk, dtype: Any = None) -> Chunk:
        parts = zip(chunk.views, chunk.present.T, self._scalings(), strict=True)
        dtype = dtype or self._state_["precision"]
        return chunk._replace(views=[scaling.scaled(*part, dtype) for part in parts])

    def _sample(self, reader: Reader, seed: int) -> tuple[Chunk, int]:
        """Samples from all over, and the most rows that a chunk should hold. Collective."""
        k, probe = self.n_clusters, spread_sample(reader, _PROBE_ROWS, 0, seed)
        entries = sum(X.size for X in probe.views) / len(probe.present)  # Those that are stored.
        most = max(int(_CHUNK_ENTRIES / max(entries, 1)), _PROBE_ROWS, _FEWEST_PER_CLUSTER * k)
        size = min(max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * k), most)
        m, rows = len(probe.views), min(max(size, self.chunk_size or 0), reader.n)
        needed = 8 * (3 * rows * (entries + m * k) + k * (6 * self.n_features_in_ + 4 * m * k))
        needed += 32 * min(self._block_size() or 0, rows) ** 2
        remedy = "lower n_clusters, chunk_size or block_size"
        require_memory(
            reader.comm, needed, f"a chunk of {rows:,} samples in {k:,} clusters", remedy
        )
        return spread_sample(reader, size, min(_ROWS_PER_CLUSTER * k, size // 8), seed), most

    def _start(self, reader: Reader, sample: Chunk, most_rows: int, report: Report) -> None:
        """Make the state before the first chunk. Collective."""
        n, k, m, seed = reader.n, int(self.n_clusters), len(sample.views), report.facts["seed"]
        warn_of_loose_views(sample.present, k, report)
        state = self._state_ = {
            "seed": str(seed),  # It may have any number of digits.
            "n": n, "widths": np.array(self.n_features_per_view_), "most_rows": most_rows,
            "absent_zeros": np.array(self._absent_zeros_, int),
        }  # fmt: skip
        self._suit_sizes(n)
        n_chunks = -(-n // state["chunk_size"])
        n_passes = self.n_passes or min(-(-_WANTED_CHUNKS // n_chunks), _MOST_PASSES)
        state.update(done=0, total=int(n_passes * n_chunks))
        for v, kind in enumerate(kinds_per_view(self.scale, m, scaling.KINDS)):
            rows = sample.views[v][np.flatnonzero(sample.present[:, v])]
            fitted = scaling.fit_scaling(rows, kind)
            state |= {f"scaling.{v}.{part}": value for part, value in fitted.items()}
        learner, is_random = self._learner(), self.init == "random"
        sample = self._prepared(sample, np.float64)
        for v, X in enumerate(sample.views):
            largest = np.abs(stored_values(X)).max(initial=0)
            if largest and not 1 / _FARTHEST < largest < _FARTHEST:
                raise InputError(
                    f"the largest entry of views[{v}] is {largest:.3g}, too far from 1; scale it"
                )
        learner.start(first_centres(reader.comm, sample, k, seed, is_random), is_random)

    def _suit_sizes(self, n: int) -> None:
        """Choose the chunk size and the precision for `n` samples in all."""
        state, least = self._state_, max(_SMALL_CHUNK, _ROWS_PER_CLUSTER * self.n_clusters)
        usual = max(min(n // _WANTED_CHUNKS, _LARGE_CHUNK), least)
        state["chunk_size"] = int(self.chunk_size or min(usual, state["most_rows"]))
        state["precision"] = "float32" if n >= _SINGLE_ROWS else "float64"

    def _plan(self, n: int) -> Plan:
        state = self._state_
        runs = max(Plan.fewest_runs, _FEWEST_PER_CLUSTER * len(state["components"]))
        return Plan(n, state["chunk_size"], self._block_size() or 64, int(state["seed"]), runs)

    def _learn(self, reader: Reader, plan: Plan, pass_index: int, index: int, left: float) -> None:
        """From one chunk. Collective."""
        state, in_blocks = self._state_, self._block_size() is not None
        chunk = self._prepared(reader.chunk(plan, pass_index, index, in_blocks))
        # The later a chunk, the less it moves the model, and the sooner the two agree.
        rounds = self.n_rounds or max(self._most_rounds // (state["done"] + 1), 1 + in_blocks)
        size = reader.comm.allreduce(len(chunk.present))
        self._learner().learn(reader.comm, chunk, size, rounds, left)
        state["done"] += 1

    def _passes(self, reader: Reader, on_chunk: Callable[[Progress], None] | None = None) -> None:
        """Learn from the chunks that the state has yet to see. Collective."""
        state, plan = self._state_, self._plan(reader.n)
        while state["done"] < state["total"]:
            pass_index, index = divmod(state["done"], plan.n_chunks)
            self._learn(reader, plan, pass_index, index, 1 - (index + 1) / plan.n_chunks)
            if on_chunk is not None:
                on_chunk(Progress(state["done"], state["total"]))

    def _labelled(self, held: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The labels, as the learner numbers them, and the codes of this rank's samples."""
        state, learner, n = self._state_, self._learner(), len(held.present)
        codes = np.empty((n, len(state["components"])), state["precision"])
        labels, step = np.empty(n, np.intp), min(state["chunk_size"], _CACHED_ROWS)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            labels[rows], codes[rows] = learner.label(self._prepared(held.take(rows)))
        return labels, codes
