"""The look that all the benchmarks' pictures share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from hpcspec.plot.colours import FAINT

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
        figure.savefig(path, metadata={"Date": None})
