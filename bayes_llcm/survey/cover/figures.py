"""`plot_cover`: stacked bars, and classes over time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.plots import COLOURS, figure_of, finish, new_panels, shown

MOST_BARS = 100
_NAME = "name of the group"
# Paul Tol's muted colours, which colour-blind readers can tell apart.
_FILLS = ("#332288", "#CC6677", "#DDCC77", "#117733", "#88CCEE", "#882255", "#44AA99", "#999933", "#AA4499")
_MOST_PANELS = 6


def plot_cover(cover: pd.DataFrame, over: str | None = None, classes: Sequence[Any] | None = None) -> Figure:
    """Cover as a stacked bar for each group, or each class's cover over time with its intervals.

    Args:
        cover: What `survey_cover` returns without `versus`, or some of its rows. Bars are for at most 100 groups.
        over: One of its `by` columns, such as "year", to plot along. The others give a line each.
        classes: Those to show. By default the nine commonest in bars, where the rest are grey, and six over time.

    Returns:
        A new figure.

    Examples:
        >>> import pandas as pd
        >>> import bayes_llcm as bl
        >>> labels = pd.DataFrame({"image": list("abcdefgh"), "label": ["kelp", "sand"] * 4})
        >>> labels["year"] = [2020] * 4 + [2024] * 4
        >>> bl.plot_cover(bl.survey_cover(labels, by="year"), over="year").savefig("cover.png")
    """
    if not isinstance(cover, pd.DataFrame) or not {"class", "share"} <= set(cover) or not len(cover):
        raise InputError("cover must be what survey_cover returns without versus, with at least one row.")
    by, known = list(cover.columns[: list(cover).index("class")]), list(cover["class"].unique())
    chosen = known[: len(_FILLS) if over is None else _MOST_PANELS] if classes is None else classes
    for name in (chosen := [chosen] if isinstance(chosen, str) else list(chosen)) or [None]:
        check_choice("Each of classes", name, known)
    if over is not None:
        check_choice("over", over, by)
    others = [name for name in by if name != over]
    names = [", ".join(str(value) or "(none)" for value in row) or "All" for row in cover[others].to_numpy(object)]
    cover = cover[[*[over] * (over is not None), "class", "share", "low", "high"]].assign(**{_NAME: names})
    return _bars(cover, chosen) if over is None else _lines(cover, chosen, over)


def _in_two_lines(name: str) -> str:
    """What tells two long names apart is often in their middle."""
    return "\n".join(map(shown, filter(None, (name[:40], name[40:]))))


def _bars(cover: pd.DataFrame, classes: list[Any]) -> Figure:
    if len(names := list(cover[_NAME].unique())) > MOST_BARS:
        raise InputError(f"There are {len(names):,} groups, and bars are for at most {MOST_BARS}. Select some rows.")
    shares = cover.pivot_table("share", _NAME, "class", "sum").reindex(names).fillna(0)
    parts = [(shown(name), shares[name], fill) for name, fill in zip(classes, itertools.cycle(_FILLS))]
    if len(classes) < shares.shape[1]:
        parts.append(("The other classes", shares.drop(columns=classes).sum(axis=1), "#CCCCCC"))
    (axes,) = new_panels(1, 1, (9, max(0.9 + 0.38 * len(names), 0.9 + 0.22 * len(parts))))
    left = np.zeros(len(names))
    for _, values, fill in parts:
        axes.barh(range(len(names)), values, 0.75, left, color=fill, edgecolor="white", linewidth=0.5)
        left = left + values.to_numpy()
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    axes.set_yticks(range(len(names)), map(_in_two_lines, names), parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend = [Line2D([], [], color=fill, linewidth=8, label=name) for name, _, fill in parts]
    finish(axes, "Cover", "", legend, (1.03, 0))
    return figure_of(axes)


def _lines(cover: pd.DataFrame, classes: list[Any], over: str) -> Figure:
    times, columns = sorted(cover[over].unique(), key=str), min(len(classes), 3)
    places = pd.to_numeric(pd.Series(times), errors="coerce").to_numpy(float)
    places = np.arange(len(times)) if np.isnan(places).any() else places  # Years keep their spacing.
    place_of, names = dict(zip(times, places, strict=True)), list(cover[_NAME].unique())
    # Lines stand a little apart, so that their intervals do not hide each other.
    gap = 0.15 * min(np.diff(np.unique(places)), default=1) / len(names)
    looks = list(zip(names, itertools.cycle(itertools.product("osD^", COLOURS))))
    panels = new_panels(len(classes), columns, (3 * columns + 1.5, 2.6 * -(-len(classes) // columns)))
    for axes, label in zip(panels, classes, strict=True):
        for number, (name, (marker, colour)) in enumerate(looks):
            rows = cover[(cover["class"] == label) & (cover[_NAME] == name)]
            across = rows[over].map(place_of).to_numpy(float) + gap * (number - (len(names) - 1) / 2)
            axes.plot(across, rows["share"], marker=marker, color=colour, markersize=4)
            axes.vlines(across, rows["low"], rows["high"], colour, linewidth=1)
        axes.set_title(shown(label), loc="left", size=11, parse_math=False)
        axes.set_xticks(places, map(shown, times), rotation=90 * (len(times) > 4), parse_math=False)
        axes.margins(x=0.15)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        finish(axes, "", "Cover, with its 90% interval" * (axes in panels[::columns]))
    if 1 < len(names) <= 12:
        legend = [
            Line2D([], [], color=colour, marker=marker, label=_in_two_lines(name)) for name, (marker, colour) in looks
        ]
        finish(last := panels[columns - 1], "", last.get_ylabel(), legend, (1.03, 0))
    return figure_of(panels[0])
