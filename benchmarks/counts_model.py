"""A model, not a measurement, of 100 million rows on 1,024 ranks, from counts on up to 32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

RANKS = 1024
ROWS_PER_RANK = 97_664
_FITTED_RANKS = (8, 16, 32)
# Assumed: 128 ranks share a link of 200 Gbit/s, and a message costs this much with Python's part.
_BYTES_PER_SECOND = 25e9 / 128
_MESSAGE_SECONDS = 5e-6


def _extended(runs: dict[int, Any], count: str, stage: str) -> float:
    """The count at RANKS, if it goes on growing by the same power of the rank count, up to 1."""
    values = np.array([runs[ranks].busiest(count, stage) for ranks in _FITTED_RANKS])
    if not values.all():
        return float(values[-1])
    power = np.clip(np.polyfit(np.log(_FITTED_RANKS), np.log(values), 1)[0], 0, 1)
    return float(values[-1] * (RANKS / _FITTED_RANKS[-1]) ** power)


def _seconds(runs: dict[int, Any], stage: str) -> tuple[float, float, float]:
    """Those of computing, of moving bytes, and of waiting for messages to start."""
    alone, widest, rounds = runs[1], runs[_FITTED_RANKS[-1]], math.log2(RANKS)
    rate = alone.busiest("operations", stage) / alone.busiest("seconds", stage)
    sent = _extended(runs, "sent", stage)
    if stage != "neighbors":  # Ghosts cannot outnumber edges, and the products grow as log n.
        ghosts = widest.product("most") / widest.product("sent")
        products = math.log(RANKS * ROWS_PER_RANK) / math.log(_FITTED_RANKS[-1] * ROWS_PER_RANK)
        sent = min(sent, widest.busiest("sent", stage) * ghosts * products)
    return (
        _extended(runs, "operations", stage) / rate,
        (sent + _extended(runs, "shared", stage)) / _BYTES_PER_SECOND,
        (_extended(runs, "messages", stage) + _extended(runs, "collectives", stage) * rounds)
        * _MESSAGE_SECONDS,
    )


def print_model(series: dict[int, dict[str, Any]], stages: Sequence[str]) -> None:
    print(f"\nA MODEL of {RANKS * ROWS_PER_RANK:,} rows on {RANKS:,} ranks, in seconds\n")
    print("| Input | Stage | Computing | Bytes | Latency |\n|---|---|---|---|---|")
    for name in series[1]:
        runs = {ranks: each[name] for ranks, each in series.items()}
        for stage in (stage for stage in stages if runs[1].busiest("operations", stage)):
            print(f"| {name} | {stage} |", *(f"{part:.2g} |" for part in _seconds(runs, stage)))
