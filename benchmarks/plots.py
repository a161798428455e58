"""The look that all the benchmarks' pictures share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from hpcspec.plot.colours import FAINT, PLAIN

_WIDTH_INCHES = 9.5
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 110,
    # Text stays text, which keeps an SVG small, and the same figures give the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "hpcspec",
}


@contextmanager
def picture(path: Path, heights: list[float], widths: list[float]) -> Iterator[np.ndarray]:
    """A table of axes with rows so many inches high, which is saved to `path` on leaving."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((_WIDTH_INCHES, sum(heights)), layout="constrained")
        shares = {"height_ratios": heights, "width_ratios": widths}
        yield figure.subplots(len(heights), len(widths), squeeze=False, **shares)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata={"Date": None})


def draw_times(path: Path, cases: dict[str, dict[str, float]]) -> None:
    """A panel of seconds for each case. Its first contender is the peer."""
    with picture(path, [1.5], [1] * len(cases)) as (panels,):
        for axes, (case, times) in zip(panels, cases.items(), strict=True):
            seconds = list(times.values())
            bars = axes.barh(list(times), seconds, color=[FAINT, *[PLAIN] * (len(times) - 1)])
            axes.bar_label(bars, [f" {each:.2f} s" for each in seconds])
            axes.set(title=case, xticks=[], xlim=(0, 1.4 * max(seconds)))
            axes.invert_yaxis()
            axes.label_outer()
