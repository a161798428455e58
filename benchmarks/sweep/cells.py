"""How a figure of the sweep is judged, and shown in a table."""

from __future__ import annotations

from sweep.machine import MACHINE
from sweep.records import Figure, Records


def seconds(figure: Figure | None) -> str:
    if not figure:
        return "to do"
    if "failed" in figure:
        return f"failed: {' '.join(figure['failed'].replace('|', '/').split())[:200]}"
    return f"over {figure['over']:.0f}" if "over" in figure else f"{figure['seconds']:.3g}"


def lead(ours: Figure, peer: Figure, aside: float = 0) -> float | None:
    """The peer's time over ours. Of a peer that was stopped, this is a lower bound."""
    if "seconds" not in ours or not (theirs := peer.get("seconds") or peer.get("over")):
        return None
    return theirs / (ours["seconds"] - aside)


def speed(ours: Figure, peer: Figure, aside: float = 0) -> str:
    ratio = lead(ours, peer, aside)
    return "" if ratio is None else f"{'more than ' * ('over' in peer)}{ratio:.2f}x"


def memory(figure: Figure) -> str:
    return f"{figure['megabytes']:,.0f}" if "megabytes" in figure else ""


def rate(records: Records, name: str, ranks: int) -> float | None:
    figure = records.get(MACHINE, name, 0, ranks) or {}
    return figure["needs"][name] / figure["seconds"] if "seconds" in figure else None


def nearest_limit(records: Records, figure: Figure, ranks: int) -> tuple[float, str]:
    """The time that the scarcest resource must take, over the time taken, and its name."""
    rates = {name: rate(records, name, ranks) for name in figure.get("needs", ())}
    least = [(figure["needs"][name] / most, name) for name, most in rates.items() if most]
    return max(((time / figure["seconds"], name) for time, name in least), default=(0, ""))
