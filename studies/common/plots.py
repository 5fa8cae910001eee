"""The studies' figures: one style, and two common plots."""

import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#000000")
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def dots(axes: Axes, rows: Mapping[str, Any], shift: float = 0, **looks: Any) -> None:
    """A row for each name, from the top. An interval, or a deviation over the seeds, is a line through its dot."""
    places = np.arange(len(rows)) + shift
    value, low, high = _bounds(list(rows.values()))
    (line,) = axes.plot(value, places, **{"marker": "o", "linestyle": "none", "markersize": 5, **looks})
    axes.hlines(places, low, high, line.get_color())
    axes.set_yticks(range(len(rows)), [name.replace("`", "") for name in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)


def curve(axes: Axes, x: Sequence[float], y: Sequence[Any], **looks: Any) -> None:
    """A line, in a band where its values have intervals or deviations over the seeds."""
    value, low, high = _bounds(y)
    (line,) = axes.plot(np.array(x, dtype=float), value, **{"marker": "o", "markersize": 3, **looks})
    axes.fill_between(np.array(x, dtype=float), low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def _bounds(entries: Sequence[Any]) -> np.ndarray:
    def of(entry: Any) -> list[Any]:
        if isinstance(entry, dict):
            return [entry["value"], entry["low"], entry["high"]]
        deviation = getattr(entry, "deviation", 0)
        return [None] * 3 if entry is None else [entry, entry - deviation, entry + deviation]

    return np.array([of(entry) for entry in entries], dtype=float).reshape(-1, 3).T


def png(figure: Figure, **metadata: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={**metadata, "Software": None})
    return content.getvalue()


def pdf(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()
